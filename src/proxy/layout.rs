//! Works out a request's room, asks the planner, and pins what shapes the prefix.

use std::sync::{Arc, LazyLock};

use super::exchange::Exchange;
use super::pinning::facts_tokens;
use super::tools;
use super::trail::{PinnedFacts, Pins};
use crate::engine::plan::room::Allowance;
use crate::engine::plan::{self, Insertion, Plan, Situation};
use crate::text::tokens::{self, Tokens};
use crate::wire::{Api, Tool};

/// With less room than this, or than a fifth of the budget, there is no use in shortening a user's message.
const LEAST_ROOM: Tokens = 200;
/// weir's tools are worth their place only where the history has several times their cost.
const LEAST_ROOM_FOR_TOOLS: Tokens = 900;
const MOST_TOOLS: usize = 128;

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
        let mut pins = Pins { room: situation.pinned_room.max(1), ..pins_before };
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
            let is_worth = |compacted: &Plan| is_worded_wrongly || plan.yields_to(compacted, room);
            if let Some(compacted) = self.compact(&situation, is_worth).await {
                (plan, facts) = (compacted, new_facts);
                (pins.room, pins.stale_before) = (situation.room.max(1), request.conversation.len());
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
}

/// What the first `tools.len()` of weir's tools cost in the wordiest format.
fn cost(tools: &[Tool]) -> Tokens {
    static COSTS: LazyLock<Vec<Tokens>> = LazyLock::new(|| {
        let dearest = |tool| Api::ALL.iter().map(|api| tokens::count(&api.format().tool(tool)) + 2).max().unwrap_or(0);
        tools::offered(true).iter().map(dearest).collect()
    });
    COSTS[..tools.len()].iter().sum()
}
