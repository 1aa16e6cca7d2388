//! The one decision about a request: its room, its tools, its facts, and whether it is compacted.

use std::sync::Arc;

use super::catalog;
use super::economy::Economy;
use super::forecast::{self, Forecast, Miss};
use super::limits::Limits;
use super::memory::addition;
use super::overview::{Notes, transcript};
use super::pinning;
use super::plan::{self, Plan, PlanInput};
use super::state::{
    Checkpoint, PinnedFacts, PlacedRound, PrefixState, Snapshot, StoredFacts, StoredNotes,
};
use super::tools;
use crate::cost::Terms;
use crate::model::{Counted, Insertion, Kind, Level, Request, Tool, View};
use crate::text::tokens::Tokens;

/// With less room than this, or than a fifth of the budget, there is no use in shortening a user's message.
const LEAST_ROOM: Tokens = 200;
/// A compaction of a request that fits as it is must save this share of the base.
const LEAST_SAVING: f64 = 0.15;
/// Where weir cuts by price, it leaves a history alone below this share of the base: 24,000 tokens.
const LEFT_ALONE: f64 = 0.75;
/// In a conversation that pauses, notes are due at this share of the history that a cold cache would cut.
const BEFORE_A_COLD_CUT: f64 = 0.8;

#[derive(Clone, Default)]
pub struct Decision {
    pub view: View,
    /// Why this request is compacted, if it is.
    pub compaction: Option<Cause>,
    /// The state for the next request, to be stored once the upstream has accepted this one.
    pub prefix: PrefixState,
    pub checkpoint: Option<Arc<Checkpoint>>,
    pub facts: Option<Arc<PinnedFacts>>,
    /// All input as planned, without the hidden round in progress.
    pub tokens: Tokens,
    pub budget: Tokens,
    /// What the fixed part, facts and weir's tools leave of the budget.
    pub room: Tokens,
    /// Not even the newest message fits beside the fixed part.
    pub has_no_room: bool,
    /// See [`Limits::base`].
    pub base: Tokens,
    pub forecast: Forecast,
    /// As this request leaves it.
    pub economy: Economy,
    /// Notes that are asked for now would serve the next cut.
    pub is_cut_near: bool,
    /// The next request would be cut if it found the cache cold.
    pub would_cut_cold: bool,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Cause {
    /// The history does not fit its room.
    OverBudget,
    /// It fits, but has passed `compaction.trigger`, and the cut repays itself.
    PastTrigger,
    /// The upstream refused the body's size, and old attachments can go.
    TooManyAttachments,
    /// The overview points to tools that this request lacks, or the other way round.
    ToolsChanged,
    /// The overview was squeezed for a large message that the client has since taken back.
    RoomRegained,
    /// The provider's cache has expired, so the whole request is paid for anew in any case.
    CacheExpired,
    /// Under `--history auto`, keeping has cost as much as cutting does.
    Price,
}

/// A compaction is due, and the snapshot lacks the notes that it would use.
#[derive(Debug)]
pub struct NeedsNotes {
    /// It cannot be put off, so they may be worth a wait.
    pub is_pressing: bool,
}

/// What is settled before the history is looked at.
struct Frame<'a> {
    request: &'a Request,
    snapshot: &'a Snapshot,
    limits: &'a Limits<'a>,
    before: PrefixState,
    budget: Tokens,
    /// What the fixed part leaves of it.
    left: Tokens,
    /// weir's tools, if the request can have them.
    tools: &'static [Tool],
    additions: Vec<(usize, Counted)>,
    /// No message from this one on is shortened.
    whole_from: usize,
    /// What preceded the signed reasoning so far cannot be shown again.
    is_prefix_lost: bool,
    /// What has emptied the provider's cache, whatever is decided.
    miss: Option<Miss>,
    now: i64,
}

/// One way to show the history.
struct Choice<'a> {
    input: PlanInput<'a>,
    plan: Plan,
    facts: Option<Arc<PinnedFacts>>,
    compaction: Option<Cause>,
    has_no_room: bool,
}

/// `now` is in Unix milliseconds.
pub fn decide(
    request: &Request,
    snapshot: &Snapshot,
    limits: &Limits<'_>,
    now: i64,
) -> Result<Decision, NeedsNotes> {
    let mut frame = Frame::new(request, snapshot, limits, now);
    // The cheapest request extends the one before it, since the provider has that in its cache.
    let extended = frame.extend();
    let economy = frame.economy(&extended, frame.terms_now(), &frame.before);
    let chosen = if frame.leaves_no_room(&extended) {
        frame.smallest(extended)
    } else if let Some((cause, notes)) = frame.due(&extended, &economy)? {
        let compacted = frame.compact(&extended, cause, notes);
        frame.before.core = compacted.plan.core;
        if is_worth_it(cause, &extended, &compacted.plan, &economy) {
            compacted
        } else {
            extended
        }
    } else {
        extended
    };
    Ok(frame.conclude(chosen, &economy))
}

impl<'a> Frame<'a> {
    fn new(request: &'a Request, snapshot: &'a Snapshot, limits: &'a Limits<'a>, now: i64) -> Self {
        let first = PrefixState {
            met_at: request.conversation.len(),
            is_hands_off: limits.settings.policy.is_window_only(),
            ..PrefixState::default()
        };
        let (settings, before, budget) = (
            limits.settings,
            snapshot.prefix.unwrap_or(first),
            limits.budget(request),
        );
        let left = budget.saturating_sub(request.fixed_tokens);
        let wanted = tools::set(
            settings.learns_facts && snapshot.has_user,
            settings.memory && snapshot.has_user,
        );
        let tools = tools::available(request, limits, wanted, before.tool_refusals, left);
        let mut additions = addition::texts(&snapshot.additions);
        // They were given a tenth of a room that may have shrunk since.
        let drops_additions = addition::tokens(&additions) > left / 5;
        additions.retain(|_| !drops_additions);
        // A budget that nobody chose gives way to a newest message that the model could not read back.
        let keeps_tail = settings.policy.has_default_budget()
            && (tools.is_empty() || request.envelope.pins_tool_choice);
        let whole_from = if keeps_tail {
            request.conversation.settled()
        } else {
            request.conversation.len()
        };
        let is_prefix_lost = snapshot.has_lost_round
            || drops_additions
            || before.is_hands_off != settings.policy.is_window_only()
            || (before.checkpoint.is_some() && snapshot.checkpoint.is_none());
        let miss = forecast::miss(request, &before, limits, before.used_at(), now);
        Self {
            request,
            snapshot,
            limits,
            before,
            budget,
            left,
            tools,
            additions,
            whole_from,
            is_prefix_lost,
            miss,
            now,
        }
    }

    /// weir has been paused, or resumed, since the last request. Nothing of that one's view holds.
    fn has_switched(&self) -> bool {
        self.before.is_hands_off != self.limits.settings.policy.is_window_only()
    }

    /// Where the cache does not serve, the history is paid for in full.
    fn terms_now(&self) -> Terms {
        let terms = self.limits.terms;
        if self.miss.is_some() || terms.lifetime.is_zero() {
            Terms {
                read: terms.write,
                ..terms
            }
        } else {
            terms
        }
    }

    fn economy(
        &self,
        Choice { input, plan, .. }: &Choice<'_>,
        terms: Terms,
        sums: &PrefixState,
    ) -> Economy {
        let core = if sums.core > 0 {
            sums.core
        } else {
            plan::opening_tokens(input)
        };
        Economy {
            terms,
            fixed: self.request.fixed_tokens,
            history: plan.tokens,
            kept: plan::expected_size(input, core),
            writes_notes: input.settings.writes_notes,
            rent: sums.rent as f64,
            credit: sums.credit as f64,
        }
    }

    /// The cause for a compaction, if there is one, and the notes for it.
    fn due(
        &self,
        extended: &Choice<'_>,
        economy: &Economy,
    ) -> Result<Option<(Cause, Option<&'a Notes>)>, NeedsNotes> {
        let Some(cause) = self.cause(extended, economy) else {
            return Ok(None);
        };
        let StoredNotes::Fetched(notes) = &self.snapshot.notes else {
            return Err(NeedsNotes {
                is_pressing: !matches!(cause, Cause::CacheExpired | Cause::Price),
            });
        };
        let can_wait = cause == Cause::Price
            && self.limits.settings.writes_notes
            && !economy.has_waited_enough();
        Ok(Some((cause, notes.as_deref()))
            .filter(|(_, notes)| !can_wait || extended.input.has_fresh(*notes)))
    }

    /// Why the request should not go on as it is.
    fn cause(&self, Choice { input, plan, .. }: &Choice<'_>, economy: &Economy) -> Option<Cause> {
        let (settings, checkpoint) = (input.settings, input.checkpoint);
        // Of a history that weir meets halfway, the cache holds nothing in the form that weir sends.
        let is_cold = matches!(self.miss, Some(Miss::Pause | Miss::Model))
            || self.has_switched()
            || (settings.policy.cuts_by_price()
                && self.snapshot.prefix.is_none()
                && self.request.conversation.settled() > 0);
        if input.request.envelope.is_continuation {
            None
        } else if input
            .most_attachments
            .is_some_and(|most| plan.attachments(input.request) > most)
        {
            Some(Cause::TooManyAttachments)
        } else if checkpoint.is_some_and(|checkpoint| checkpoint.recall != input.recall) {
            Some(Cause::ToolsChanged)
        } else if plan.tokens > input.room {
            Some(Cause::OverBudget)
        } else if settings.policy.is_window_only() {
            None
        } else if is_cold && plan.tokens > least_to_cut(input) {
            Some(Cause::CacheExpired)
        } else if !input.fills_room()
            && plan.tokens > settings.compaction.trigger.of(input.room)
            && economy.repays_a_cut()
        {
            Some(Cause::PastTrigger)
        } else if is_due_by_price(input, economy) {
            Some(Cause::Price)
        } else {
            let is_squeezed = checkpoint.is_some_and(|checkpoint| checkpoint.is_squeezed);
            (is_squeezed && plan.tokens < settings.compaction.overview.of(input.base))
                .then_some(Cause::RoomRegained)
        }
    }

    fn is_cut_near(
        &self,
        Choice {
            input,
            plan,
            compaction,
            ..
        }: &Choice<'_>,
        economy: &Economy,
    ) -> bool {
        let (settings, least) = (input.settings, least_to_cut(input));
        let by_price = is_due_by_price(input, economy);
        let by_pause = self.miss == Some(Miss::Pause)
            && plan.tokens as f64 > BEFORE_A_COLD_CUT * least as f64
            && (!settings.policy.cuts_by_price() || economy.credit >= economy.price_of_notes());
        // Notes on a long history that came all at once take many calls, and have to be begun early.
        let has_backlog = settings.writes_notes
            && !settings.policy.cuts_by_price()
            && compaction.is_some()
            && plan.checkpoint.as_ref().is_some_and(|checkpoint| {
                let end = checkpoint.gone.end();
                transcript::weight(&self.request.conversation, checkpoint.noted().min(end)..end)
                    > input.base
            });
        has_backlog
            || (compaction.is_none()
                && (by_price
                    || by_pause
                    || plan.tokens >= settings.compaction.write_at.of(input.room)))
    }

    /// A history that is cut now has fewer such calls, and no more than its room holds.
    fn wrapping(&self) -> Tokens {
        let first = self
            .snapshot
            .checkpoint
            .as_ref()
            .map_or(0, |checkpoint| checkpoint.gone.end());
        catalog::wrapping(self.request, first).min(self.left / 3)
    }

    /// What weir's tools, the facts, recalled passages and a hidden round leave for the history.
    fn room(&self, facts: &Option<Arc<PinnedFacts>>) -> Tokens {
        let tail = self
            .request
            .conversation
            .tokens(self.whole_from..self.request.conversation.len());
        let spare = self
            .limits
            .ceiling(self.request.envelope.max_output)
            .saturating_sub(self.budget);
        let taken = tools::cost(self.tools)
            + pinning::tokens(facts)
            + addition::tokens(&self.additions)
            + self.limits.reserve
            + self.wrapping();
        (self.left + tail.saturating_sub(self.left / 2).min(spare)).saturating_sub(taken)
    }

    fn extend(&self) -> Choice<'a> {
        let Self {
            request,
            snapshot,
            limits,
            ..
        } = *self;
        let facts = pinning::in_force(snapshot, limits, self.left);
        let (room, is_all_stale) = (
            self.room(&facts),
            limits.retry.without_reasoning || self.is_prefix_lost,
        );
        let prefix = snapshot.prefix.filter(|_| !self.has_switched());
        let input = PlanInput {
            request,
            settings: limits.settings,
            chain: &snapshot.chain,
            room,
            base: limits.base(room),
            prefix_room: prefix.map_or(room, |prefix| prefix.room),
            // Format 2 had no base apart from the room.
            prefix_base: prefix.map_or(limits.base(room), |prefix| {
                if prefix.base > 0 {
                    prefix.base
                } else {
                    prefix.room
                }
            }),
            recall: !self.tools.is_empty(),
            checkpoint: snapshot
                .checkpoint
                .as_ref()
                .filter(|_| !self.has_switched()),
            reads_from: self.before.met_at,
            rounds: if self.tools.is_empty() && request.catalog.is_none() {
                &[]
            } else {
                &snapshot.rounds
            },
            stale_before: if is_all_stale {
                request.conversation.len()
            } else {
                self.before.stale_before
            },
            drops_reasoning: !limits.model.needs_reasoning,
            most_attachments: limits.retry.attachments,
            whole_from: self.whole_from,
        };
        let plan = if request.envelope.is_continuation {
            plan::untouched(request)
        } else {
            plan::extend(&input)
        };
        Choice {
            input,
            plan,
            facts,
            compaction: None,
            has_no_room: false,
        }
    }

    fn leaves_no_room(&self, Choice { input, plan, .. }: &Choice<'_>) -> bool {
        input.room < LEAST_ROOM.min(self.budget / 5)
            && plan.tokens > input.room
            && !self.request.envelope.is_continuation
    }

    fn smallest(&self, extended: Choice<'a>) -> Choice<'a> {
        let plan = plan::smallest(&extended.input, (self.budget / 4).max(LEAST_ROOM));
        let input = PlanInput {
            rounds: &[],
            stale_before: self.request.conversation.len(),
            ..extended.input
        };
        Choice {
            input,
            plan,
            has_no_room: true,
            ..extended
        }
    }

    fn compact(&self, extended: &Choice<'a>, cause: Cause, notes: Option<&Notes>) -> Choice<'a> {
        let facts = pinning::fresh(self.snapshot, self.limits, self.left);
        let room = self.room(&facts);
        let input = PlanInput {
            room,
            base: self.limits.base(room),
            ..extended.input
        }
        .after_compaction();
        Choice {
            plan: plan::compact(&input, notes),
            input,
            facts,
            compaction: Some(cause),
            has_no_room: false,
        }
    }

    /// Once offered, the tools stay, because they open the prompt.
    fn offers_tools(&self, chosen: &Choice<'_>) -> bool {
        let (settings, has_more_facts) = (
            self.limits.settings,
            chosen
                .facts
                .as_ref()
                .is_some_and(|facts| facts.is_partial()),
        );
        let has_use = (self.snapshot.has_user && (settings.learns_facts || settings.memory))
            || has_more_facts
            || !(self.request.envelope.tools.is_empty() || settings.policy.is_window_only())
            || chosen.plan.leaves_out_anything();
        chosen.input.recall && (self.before.offers_tools || has_use)
    }

    fn conclude(&self, chosen: Choice<'_>, economy: &Economy) -> Decision {
        let Self {
            request,
            snapshot,
            limits,
            budget,
            ..
        } = *self;
        let checkpoint = if chosen.has_no_room {
            &snapshot.checkpoint
        } else {
            &chosen.plan.checkpoint
        }
        .clone();
        let mut prefix = self.prefix(&chosen, checkpoint.as_deref());
        let mut view = self.view(&chosen, &prefix);
        let added = addition::tokens(&view.additions)
            + pinning::tokens(&chosen.facts)
            + tools::cost(view.tools);
        let tokens = request.fixed_tokens
            + added
            + chosen.plan.tokens
            + catalog::wrapping(request, view.gone.end());
        (prefix.forwarded, view.max_output) = (
            tokens,
            limits.lowered_output(tokens, request.envelope.max_output),
        );
        let extends = !chosen.has_no_room && prefix.opening() == self.before.opening();
        let forecast = Forecast::of(
            request,
            snapshot.prefix.as_ref(),
            limits,
            tokens,
            extends,
            self.now,
        );
        economy.settle(
            &limits.terms,
            &forecast,
            chosen.compaction.is_some(),
            &mut prefix,
        );
        prefix.dropped = forecast.dropped;
        // A pause says nothing of the next request, while a prompt that is never cached does.
        let economy = self.economy(
            &chosen,
            if self.miss == Some(Miss::Pause) {
                limits.terms
            } else {
                self.terms_now()
            },
            &prefix,
        );
        let (is_cut_near, would_cut_cold) = (
            self.is_cut_near(&chosen, &economy),
            chosen.plan.tokens > least_to_cut(&chosen.input),
        );

        let Choice {
            compaction,
            facts,
            has_no_room,
            input,
            plan,
        } = chosen;
        view.replacements = plan.replacements;
        Decision {
            view,
            compaction,
            prefix,
            checkpoint,
            facts,
            tokens,
            budget,
            room: input.room + limits.reserve,
            has_no_room,
            base: limits.base(input.room + limits.reserve),
            forecast,
            economy,
            is_cut_near,
            would_cut_cold,
        }
    }

    fn prefix(&self, chosen: &Choice<'_>, checkpoint: Option<&Checkpoint>) -> PrefixState {
        let (
            Self {
                request,
                snapshot,
                before,
                ..
            },
            offers_tools,
        ) = (self, self.offers_tools(chosen));
        let facts = chosen
            .facts
            .as_ref()
            .map(|facts| snapshot.chain[0].with(&facts.0.text));
        let has_new_opening = snapshot.prefix.is_some()
            && (facts, offers_tools) != (before.facts, before.offers_tools);
        PrefixState {
            fixed_digest: request.fixed_digest,
            is_structured: request.envelope.wants_structure,
            room: chosen.input.prefix_room,
            base: chosen.input.prefix_base,
            is_hands_off: self.limits.settings.policy.is_window_only(),
            messages: request.conversation.len(),
            model: forecast::model_digest(request),
            system_digest: request.system_digest,
            checkpoint: checkpoint.and_then(|new| {
                if chosen.compaction.is_some() {
                    Some(new.key(snapshot.chain[0]))
                } else {
                    before.checkpoint
                }
            }),
            facts,
            facts_revision: if let StoredFacts::Known(profile) = &snapshot.facts {
                profile.revision
            } else {
                before.facts_revision
            },
            offers_tools,
            tool_refusals: if offers_tools || request.catalog.is_some() {
                0
            } else {
                before
                    .tool_refusals
                    .saturating_add(self.limits.retry.tool_refusals)
            },
            stale_before: if has_new_opening {
                request.conversation.len()
            } else {
                chosen.input.stale_before
            },
            at: self.now,
            received: request.tokens,
            ..*before
        }
    }

    fn view(
        &self,
        Choice {
            input, plan, facts, ..
        }: &Choice<'_>,
        prefix: &PrefixState,
    ) -> View {
        let blank = Checkpoint::default();
        let Checkpoint {
            gone,
            overview,
            rounds_from,
            ..
        } = plan.checkpoint.as_deref().unwrap_or(&blank);
        let replayed = input
            .rounds
            .iter()
            .filter(|placed| placed.at >= *rounds_from);
        View {
            gone: gone.clone(),
            overview: overview.clone(),
            insertions: replayed
                .map(|placed| insertion(self.request, placed, input.drops_reasoning))
                .collect(),
            additions: self
                .additions
                .iter()
                .filter(|(message, _)| !gone.contains(*message))
                .cloned()
                .collect(),
            stale_before: if input.drops_reasoning {
                prefix.stale_before
            } else {
                0
            },
            facts: facts.as_ref().map(|facts| facts.0.clone()),
            tools: if prefix.offers_tools { self.tools } else { &[] },
            ..View::default()
        }
    }
}

/// A smaller history is not cut for its price, nor for a cold cache.
fn least_to_cut(input: &PlanInput<'_>) -> Tokens {
    if input.fills_room() {
        return input.room;
    }
    let share = if input.settings.policy.cuts_by_price() {
        LEFT_ALONE
    } else {
        input.settings.compaction.target.0 + LEAST_SAVING
    };
    (share * input.base as f64) as Tokens
}

fn is_due_by_price(input: &PlanInput<'_>, economy: &Economy) -> bool {
    input.settings.policy.cuts_by_price()
        && economy.history > least_to_cut(input)
        && economy.repays_a_cut()
}

fn is_worth_it(cause: Cause, extended: &Choice<'_>, compacted: &Plan, economy: &Economy) -> bool {
    let saving = extended.plan.tokens.saturating_sub(compacted.tokens);
    let is_enough = saving as f64 >= LEAST_SAVING * extended.input.base as f64;
    match cause {
        Cause::OverBudget => saving > 0,
        Cause::CacheExpired => is_enough,
        Cause::PastTrigger | Cause::Price => is_enough && 2 * saving >= economy.removable(),
        Cause::TooManyAttachments | Cause::ToolsChanged | Cause::RoomRegained => true,
    }
}

fn insertion(
    request: &Request,
    PlacedRound { at, round, .. }: &PlacedRound,
    drops_reasoning: bool,
) -> Insertion {
    Insertion {
        at: *at,
        replaces: if round.replaces_reply {
            request.conversation.reply_at(*at).len()
        } else {
            0
        },
        messages: round.messages.clone(),
        stale: if drops_reasoning { round.stale } else { 0 },
    }
}

impl Cause {
    pub fn name(self) -> &'static str {
        match self {
            Self::OverBudget => "over-budget",
            Self::PastTrigger => "past-trigger",
            Self::TooManyAttachments => "too-many-attachments",
            Self::ToolsChanged => "tools-changed",
            Self::RoomRegained => "room-regained",
            Self::CacheExpired => "cache-expired",
            Self::Price => "price",
        }
    }
}

impl Decision {
    pub fn has_newer_notes_than(&self, before: Option<&Checkpoint>) -> bool {
        let covered = |checkpoint: Option<&Checkpoint>| Some(checkpoint?.notes.as_ref()?.covers);
        covered(self.checkpoint.as_deref()) > covered(before)
    }

    /// Whether the provider's cache of the request that left `before` still serves.
    pub fn extends(&self, before: &PrefixState) -> bool {
        !self.has_no_room && self.prefix.opening() == before.opening()
    }

    pub fn attachments(&self, request: &Request) -> usize {
        plan::attachments(request, &self.view.gone, &self.view.replacements)
    }

    /// Whether something is left out that the model has no way to read back.
    pub fn cuts_beyond_recall(&self, request: &Request) -> bool {
        self.view.leaves_out_anything()
            && (self.view.tools.is_empty() || request.envelope.pins_tool_choice)
    }

    pub fn has_previews(&self) -> bool {
        self.view
            .replacements
            .iter()
            .any(|replacement| replacement.level != Level::Gone)
    }

    /// Whether signed reasoning that the client sent is left out.
    pub fn drops_reasoning(&self, request: &Request) -> bool {
        let entries = &request.conversation.entries;
        self.view
            .kept(self.view.stale_before.min(entries.len()))
            .any(|index| entries[index].measure.has(Kind::BoundReasoning))
    }

    /// Whether the upstream's count of this request says how it counts text.
    pub fn is_scale_sample(&self, request: &Request) -> bool {
        /// In a smaller request, the provider's own framing outweighs how it counts text.
        const LARGE: Tokens = 2000;
        let (envelope, entries) = (&request.envelope, &request.conversation.entries);
        self.tokens >= LARGE.min(self.budget / 2)
            && !(envelope.has_hosted_tools || envelope.has_unseen_input || envelope.is_continuation)
            && self
                .view
                .kept(entries.len())
                .all(|index| entries[index].measure.is_all_text)
    }
}
