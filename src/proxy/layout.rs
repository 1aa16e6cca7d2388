//! Gathers what the planner needs, acts on its decisions, and writes the request that results.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;

use super::exchange::{Arrival, Exchange, Facts};
use super::tools;
use super::trail::{PinnedFacts, SavedCheckpoint};
use crate::config::OverviewMode;
use crate::conversation::{Digest, Kind};
use crate::jobs;
use crate::overview::Written;
use crate::plan::room::Allowance;
use crate::plan::{self, Insertion, Plan, Situation};
use crate::text::tokens::{self, Tokens};
use crate::wire::write::{self, Additions, Piece};
use crate::wire::{Api, Tool};

/// With less room than this, or than a fifth of the budget, there is no use in shortening a user's message.
const LEAST_ROOM: Tokens = 200;
/// weir's tools are worth their place only where the history has several times their cost.
const LEAST_ROOM_FOR_TOOLS: Tokens = 900;
const MOST_TOOLS: usize = 128;
const MOST_RETIRED_ROUNDS: usize = 64;

/// What this request has run into so far.
#[derive(Clone, Copy, Default)]
pub struct Restraints {
    /// After an overflow.
    pub input_limit: Option<Tokens>,
    pub without_tools: bool,
    /// Held free for the hidden round in progress.
    pub reserve: Tokens,
}

#[derive(Clone, Default)]
pub struct Layout {
    pub plan: Plan,
    pub tools: &'static [Tool],
    /// All input as planned, without the hidden round in progress.
    pub tokens: Tokens,
    pub budget: Tokens,
    pub room: Tokens,
    pub replays_rounds: bool,
    pub has_no_room: bool,
}

impl Exchange {
    pub fn allowance(&self) -> Allowance {
        let route = &self.arrival.route;
        Allowance {
            budget: route.budget(),
            window: route.window.map(|window| window.0).into_iter().chain(self.model.window()).min(),
            scale: self.model.scale(),
            default_reserve: route.reply_reserve.0,
            reserve_limit: route.reply_reserve_limit,
        }
    }

    /// Plans the request, and compacts it where that is due.
    pub async fn lay_out(&mut self) {
        let (app, request) = (self.arrival.app.clone(), self.arrival.request.clone());
        let limits = [self.model.input_limit, self.restraints.input_limit];
        let budget =
            limits.into_iter().flatten().fold(self.allowance().input(request.envelope.max_output), Tokens::min);
        let left = budget.saturating_sub(request.fixed_tokens);
        let tools = if self.can_offer_tools(left) { tools::offered(self.learns_facts()) } else { &[] };
        let (recall, pins_before) = (!tools.is_empty(), self.state.trail.pins);
        let shared_room = left.saturating_sub(cost(tools) + self.restraints.reserve);
        let room_with = |facts: &Option<Arc<PinnedFacts>>| shared_room.saturating_sub(facts_tokens(facts));

        let is_first = pins_before.room == 0;
        let mut facts =
            if is_first || self.facts_are_outdated(left) { self.fresh_facts(left) } else { self.state.facts.clone() };
        let room = room_with(&facts);
        let rounds = if recall { self.insertions() } else { Vec::new() };
        let checkpoint = self.state.checkpoint.as_ref().map(|saved| saved.checkpoint.clone());
        let route = self.arrival.route.clone();
        let situation = Situation {
            conversation: &request.conversation,
            policy: route.policy(),
            room,
            pinned_room: if is_first { room } else { pins_before.room },
            recall,
            checkpoint: checkpoint.as_ref(),
            rounds: &rounds,
            stale_before: pins_before.stale_before,
            drops_reasoning: !self.model.needs_reasoning,
        };
        let unseen = request.conversation.entries[self.parent.as_ref().map_or(0, |(length, _)| *length)..]
            .iter()
            .map(|entry| entry.raw.len())
            .sum();
        let mut plan = app.compute(unseen, || plan::carry_on(&situation)).await;
        let mut pins = super::trail::Pins { room: situation.pinned_room.max(1), ..pins_before };
        let has_no_room = room < LEAST_ROOM.min(budget / 5) && plan.tokens > room;
        let is_worded_wrongly = checkpoint.as_ref().is_some_and(|checkpoint| checkpoint.recall != recall);

        if request.envelope.is_continuation {
            plan = Plan { tokens: request.conversation.tokens(0..request.conversation.len()), ..Plan::default() };
        } else if has_no_room {
            plan = app.compute(request.size, || plan::smallest(&situation, (budget / 4).max(LEAST_ROOM))).await;
            pins.stale_before = request.conversation.len();
        } else if plan.is_due(&situation) || is_worded_wrongly {
            let new_facts = self.fresh_facts(left);
            let situation = Situation { room: room_with(&new_facts), ..situation };
            let written = self.written_overview().await;
            let compacted = app.compute(request.size, || plan::compact(&situation, written.as_deref())).await;
            if is_worded_wrongly || plan.yields_to(&compacted, room) {
                let saved = self.agree_on(compacted, situation.room).await;
                let stale_before = request.conversation.len();
                plan = plan::carry_on(&Situation {
                    checkpoint: Some(&saved.1.checkpoint),
                    pinned_room: situation.room,
                    stale_before,
                    ..situation
                });
                (pins.room, pins.stale_before, facts) = (situation.room.max(1), request.conversation.len(), new_facts);
                self.state.rounds.retain(|(at, ..)| *at >= saved.1.checkpoint.rounds_from);
                (self.state.trail.checkpoint, self.state.checkpoint) = (Some(saved.0), Some(saved.1));
                self.state.trail.compacted = true;
            }
        }

        let has_left_out = plan.cut().removes_any() || !plan.edits.is_empty();
        pins.offers_tools =
            recall && (pins.offers_tools || has_left_out || self.learns_facts() || !request.envelope.tools.is_empty());
        self.state.trail.pins = pins;
        self.pin_facts(facts);
        let pins = &mut self.state.trail.pins;
        if !is_first && (pins.facts, pins.offers_tools) != (pins_before.facts, pins_before.offers_tools) {
            pins.stale_before = request.conversation.len();
        }
        let tools = if pins.offers_tools { tools } else { &[] };
        let tokens = request.fixed_tokens + facts_tokens(&self.state.facts) + cost(tools) + plan.tokens;
        self.layout = Layout {
            plan,
            tools,
            tokens,
            budget,
            room: room + self.restraints.reserve,
            replays_rounds: recall && !has_no_room,
            has_no_room,
        };
    }

    pub fn learns_facts(&self) -> bool {
        self.arrival.route.learns_facts() && !self.origin.owner.user.is_empty()
    }

    /// The body for the upstream: the client's own bytes where nothing changes.
    pub fn body(&self) -> Option<Bytes> {
        let additions = self.additions();
        let pieces = self.pieces();
        let entries = &self.arrival.request.conversation.entries;
        let is_untouched = |piece: &Piece<'_>| piece.edits.is_empty() && piece.head.is_none() && !piece.is_stale;
        let is_same = pieces.len() == entries.len()
            && pieces
                .iter()
                .zip(entries)
                .all(|(piece, entry)| is_untouched(piece) && std::ptr::eq(piece.raw, &*entry.raw));
        (!self.arrival.route.observe && !(is_same && additions.is_empty()))
            .then(|| write::write(&self.arrival.request, &pieces, &additions).into())
    }

    pub fn additions(&self) -> Additions<'_> {
        let Arrival { route, request, endpoint, .. } = &self.arrival;
        Additions {
            facts: self.state.facts.as_ref().map(|facts| &*facts.0.text),
            tools: if self.pending.withholds_tools() { &[] } else { self.layout.tools },
            forbids_tools: self.pending.forbids_tools(),
            max_output: self
                .allowance()
                .lowered_output(self.layout.tokens + self.pending.tokens, request.envelope.max_output)
                .filter(|_| !endpoint.counts_only),
            marks_cache: route.cache_markers,
            instruction: None,
            continues: self.alias.as_ref().map(|alias| &*alias.id),
        }
    }

    pub fn pieces(&self) -> Vec<Piece<'_>> {
        let conversation = &self.arrival.request.conversation;
        let Layout { plan, replays_rounds, .. } = &self.layout;
        let stale_before = match self.pending.withholds_tools() {
            _ if self.model.needs_reasoning => 0,
            true => usize::MAX,
            false => self.state.trail.pins.stale_before,
        };
        let overview = plan.overview();
        let cut = plan.cut();
        let mut pieces: Vec<Piece<'_>> = Vec::with_capacity(conversation.len() - cut.resume + 2);
        pieces.extend(self.alias.iter().flat_map(|alias| own_pieces(&alias.results, false)));
        if cut.anchor.is_none() && overview.is_some() {
            pieces.push(Piece { head: overview, ..Piece::default() });
        }
        let mut rounds = self.state.rounds.iter().filter(|(at, ..)| *replays_rounds && *at >= cut.resume).peekable();
        let mut replaced_until = 0;
        for index in cut.kept(conversation.len()) {
            if let Some((_, _, round)) = rounds.next_if(|(at, ..)| *at == index) {
                pieces.extend(own_pieces(&round.messages, index < stale_before));
                replaced_until = if round.replaces_reply { index + conversation.reply_at(index).len() } else { 0 };
            }
            let entry = &conversation.entries[index];
            if index >= replaced_until {
                let is_stale = index < stale_before && entry.measure.has(Kind::BoundReasoning);
                pieces.push(Piece {
                    raw: &entry.raw,
                    edits: plan.edits_of(index),
                    head: overview.filter(|_| cut.anchor == Some(index)),
                    is_stale,
                });
            }
        }
        pieces.extend(own_pieces(&self.pending.messages, stale_before == usize::MAX));
        pieces
    }

    fn can_offer_tools(&self, left: Tokens) -> bool {
        let envelope = &self.arrival.request.envelope;
        let is_refused = self.restraints.without_tools
            || self.state.trail.refuses_tools
            || (self.model.refuses_tools && envelope.tools.is_empty());
        self.arrival.route.recall.enabled
            && !is_refused
            && !envelope.excludes_tools
            && !envelope.wants_structure
            && !envelope.is_continuation
            && left >= LEAST_ROOM_FOR_TOOLS
            && envelope.tools.len() + tools::offered(self.learns_facts()).len() <= MOST_TOOLS
            && !envelope.tools.iter().any(|name| tools::NAMES.contains(&&**name))
    }

    fn insertions(&self) -> Vec<Insertion> {
        let replaced = |at: usize| self.arrival.request.conversation.reply_at(at).len();
        self.state
            .rounds
            .iter()
            .map(|(at, _, round)| Insertion {
                at: *at,
                replaces: if round.replaces_reply { replaced(*at) } else { 0 },
                tokens: round.tokens,
            })
            .collect()
    }

    /// A person has edited the facts, or the pinned copy is gone or no longer fits.
    fn facts_are_outdated(&self, left: Tokens) -> bool {
        let pins = &self.state.trail.pins;
        let is_edited = match &self.facts {
            Facts::Known(profile) => profile.revision != pins.facts_revision,
            Facts::Absent => pins.facts.is_some(),
            Facts::Unavailable => false,
        } || self.model.refuses_system;
        is_edited || pins.facts.is_some() != self.state.facts.is_some() || facts_tokens(&self.state.facts) > left / 2
    }

    /// The user's facts as they are now, in at most a quarter of what the system prompt and the tools leave.
    fn fresh_facts(&self, left: Tokens) -> Option<Arc<PinnedFacts>> {
        match &self.facts {
            _ if self.model.refuses_system => None,
            Facts::Known(profile) => {
                profile.block(&self.arrival.route.facts, left / 4).map(|block| Arc::new(PinnedFacts(block.into())))
            }
            Facts::Absent => None,
            Facts::Unavailable => self.state.facts.clone().filter(|facts| facts.0.tokens <= left / 2),
        }
    }

    fn pin_facts(&mut self, facts: Option<Arc<PinnedFacts>>) {
        let is_new = facts.as_ref().map(Arc::as_ptr) != self.state.facts.as_ref().map(Arc::as_ptr);
        let key = facts.as_ref().map(|facts| self.chain[0].with(&facts.0.text));
        if let (Some(key), Some(facts), true) = (key, &facts, is_new && self.stores()) {
            self.arrival.app.store.put(&Arc::new(self.origin.owner.pinned_facts()), key, facts.clone());
        }
        if let Facts::Known(profile) = &self.facts {
            self.state.trail.pins.facts_revision = profile.revision;
        }
        (self.state.trail.pins.facts, self.state.facts) = (key, facts);
    }

    /// The newest written overview of this history, after the wait that the route allows.
    async fn written_overview(&self) -> Option<Arc<Written>> {
        let in_use = self.state.checkpoint.as_ref().and_then(|saved| saved.checkpoint.written.clone()).map(Arc::new);
        if self.arrival.route.overview() == OverviewMode::Extract || self.arrival.route.observe {
            return in_use;
        }
        jobs::overview::for_compaction(self.job_context(), in_use, self.stores()).await
    }

    /// Stores the checkpoint, unless another request made one from the same inputs first.
    async fn agree_on(&self, compacted: Plan, room: Tokens) -> (Digest, Arc<SavedCheckpoint>) {
        let checkpoint = compacted.checkpoint.unwrap_or_default();
        let mut retired_rounds =
            self.state.checkpoint.as_ref().map(|saved| saved.retired_rounds.clone()).unwrap_or_default();
        retired_rounds
            .extend(self.state.rounds.iter().filter(|(at, ..)| *at < checkpoint.rounds_from).map(|(_, key, _)| *key));
        retired_rounds.drain(..retired_rounds.len().saturating_sub(MOST_RETIRED_ROUNDS));
        let Arrival { app, route, request, .. } = &self.arrival;
        let system = self.origin.owner.user.is_empty().then_some(request.system_digest);
        let rounds: Vec<Digest> = self.state.rounds.iter().map(|(_, key, _)| *key).collect();
        let inputs =
            (room, checkpoint.recall, system, rounds, self.model.needs_reasoning, &route.compaction, &route.previews);
        let key = self.head().with(&format!("checkpoint {inputs:?}"));
        let saved = Arc::new(SavedCheckpoint { checkpoint, retired_rounds });
        (key, if self.stores() { app.store.agree(&self.origin, key, saved).await } else { saved })
    }
}

fn own_pieces(messages: &[String], is_stale: bool) -> impl Iterator<Item = Piece<'_>> {
    messages.iter().map(move |raw| Piece { raw, is_stale, ..Piece::default() })
}

fn facts_tokens(facts: &Option<Arc<PinnedFacts>>) -> Tokens {
    facts.as_ref().map_or(0, |facts| facts.0.tokens + crate::conversation::FRAME_TOKENS)
}

/// What the first `tools.len()` of weir's tools cost in the wordiest format.
fn cost(tools: &[Tool]) -> Tokens {
    static COSTS: LazyLock<Vec<Tokens>> = LazyLock::new(|| {
        let dearest = |tool| Api::ALL.iter().map(|api| tokens::count(&api.format().tool(tool)) + 2).max().unwrap_or(0);
        tools::offered(true).iter().map(dearest).collect()
    });
    COSTS[..tools.len()].iter().sum()
}
