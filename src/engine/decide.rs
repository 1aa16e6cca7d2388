//! The one decision about a request: its room, its tools, its facts, and whether it is compacted.

use std::sync::Arc;

use super::limits::Limits;
use super::memory::addition;
use super::overview::Notes;
use super::pinning;
use super::plan::{self, Plan, PlanInput};
use super::state::{Checkpoint, PinnedFacts, PlacedRound, PrefixState, Snapshot, StoredFacts, StoredNotes};
use super::tools;
use crate::model::{Counted, Insertion, Kind, Level, Request, Tool, View};
use crate::text::tokens::Tokens;

/// With less room than this, or than a fifth of the budget, there is no use in shortening a user's message.
const LEAST_ROOM: Tokens = 200;
/// A compaction of a request that fits as it is must save this share of the room, to be worth the lost cache.
const LEAST_SAVING: f64 = 0.15;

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
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Cause {
    /// The history does not fit its room.
    OverBudget,
    /// It fits, but has passed `compaction.trigger`.
    PastTrigger,
    /// The upstream refused the body's size, and old attachments can go.
    TooManyAttachments,
    /// The overview points to tools that this request lacks, or the other way round.
    ToolsChanged,
    /// The overview was squeezed for a large message that the client has since taken back.
    RoomRegained,
    /// The provider's cache has expired, so the whole request is paid for anew in any case.
    CacheExpired,
    /// Notes have been written that allow a deep cut, and waiting for the trigger would only cost more.
    NotesReady,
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
pub fn decide(request: &Request, snapshot: &Snapshot, limits: &Limits<'_>, now: i64) -> Result<Decision, NeedsNotes> {
    let frame = Frame::new(request, snapshot, limits);
    // The cheapest request extends the one before it, since the provider has that in its cache.
    let extended = frame.extend();
    let chosen = if frame.leaves_no_room(&extended) {
        frame.smallest(extended)
    } else if let Some((cause, notes)) = due(&extended.input, &extended.plan, snapshot, now)? {
        let compacted = frame.compact(&extended, cause, notes);
        if is_worth_it(cause, &extended.plan, &compacted.plan, extended.input.room) { compacted } else { extended }
    } else {
        extended
    };
    Ok(frame.conclude(chosen, now))
}

impl<'a> Frame<'a> {
    fn new(request: &'a Request, snapshot: &'a Snapshot, limits: &'a Limits<'a>) -> Self {
        let (settings, before, budget) = (limits.settings, snapshot.prefix.unwrap_or_default(), limits.budget(request));
        let left = budget.saturating_sub(request.fixed_tokens);
        let wanted = tools::set(settings.learns_facts && snapshot.has_user, settings.memory && snapshot.has_user);
        let tools = tools::available(request, limits, wanted, before.tool_refusals, left);
        let mut additions = addition::texts(&snapshot.additions);
        // They were given a tenth of a room that may have shrunk since.
        let drops_additions = addition::tokens(&additions) > left / 5;
        additions.retain(|_| !drops_additions);
        // A budget that nobody chose gives way to a newest message that the model could not read back.
        let keeps_tail = settings.is_default_budget && (tools.is_empty() || request.envelope.pins_tool_choice);
        let whole_from = if keeps_tail { request.conversation.settled() } else { request.conversation.len() };
        let is_prefix_lost = snapshot.has_lost_round
            || drops_additions
            || (before.checkpoint.is_some() && snapshot.checkpoint.is_none());
        Self { request, snapshot, limits, before, budget, left, tools, additions, whole_from, is_prefix_lost }
    }

    /// What weir's tools, the facts, recalled passages and a hidden round leave for the history.
    fn room(&self, facts: &Option<Arc<PinnedFacts>>) -> Tokens {
        let tail = self.request.conversation.tokens(self.whole_from..self.request.conversation.len());
        let spare = self.limits.ceiling(self.request.envelope.max_output).saturating_sub(self.budget);
        let taken =
            tools::cost(self.tools) + pinning::tokens(facts) + addition::tokens(&self.additions) + self.limits.reserve;
        (self.left + tail.saturating_sub(self.left / 2).min(spare)).saturating_sub(taken)
    }

    fn extend(&self) -> Choice<'a> {
        let Self { request, snapshot, limits, .. } = *self;
        let facts = pinning::in_force(snapshot, limits, self.left);
        let (room, is_all_stale) = (self.room(&facts), limits.retry.without_reasoning || self.is_prefix_lost);
        let input = PlanInput {
            request,
            settings: limits.settings,
            chain: &snapshot.chain,
            room,
            prefix_room: snapshot.prefix.map_or(room, |prefix| prefix.room),
            recall: !self.tools.is_empty(),
            checkpoint: snapshot.checkpoint.as_ref(),
            rounds: if self.tools.is_empty() { &[] } else { &snapshot.rounds },
            stale_before: if is_all_stale { request.conversation.len() } else { self.before.stale_before },
            drops_reasoning: !limits.model.needs_reasoning,
            most_attachments: limits.retry.attachments,
            whole_from: self.whole_from,
        };
        let plan = if request.envelope.is_continuation { plan::untouched(request) } else { plan::extend(&input) };
        Choice { input, plan, facts, compaction: None, has_no_room: false }
    }

    fn leaves_no_room(&self, Choice { input, plan, .. }: &Choice<'_>) -> bool {
        input.room < LEAST_ROOM.min(self.budget / 5)
            && plan.tokens > input.room
            && !self.request.envelope.is_continuation
    }

    fn smallest(&self, extended: Choice<'a>) -> Choice<'a> {
        let plan = plan::smallest(&extended.input, (self.budget / 4).max(LEAST_ROOM));
        let input = PlanInput { rounds: &[], stale_before: self.request.conversation.len(), ..extended.input };
        Choice { input, plan, has_no_room: true, ..extended }
    }

    fn compact(&self, extended: &Choice<'a>, cause: Cause, notes: Option<&Notes>) -> Choice<'a> {
        let facts = pinning::fresh(self.snapshot, self.limits, self.left);
        let input = PlanInput { room: self.room(&facts), ..extended.input }.after_compaction();
        Choice { plan: plan::compact(&input, notes), input, facts, compaction: Some(cause), has_no_room: false }
    }

    /// Once offered, the tools stay, because they open the prompt.
    fn offers_tools(&self, chosen: &Choice<'_>) -> bool {
        let (settings, has_more_facts) =
            (self.limits.settings, chosen.facts.as_ref().is_some_and(|facts| facts.is_partial()));
        let has_use = (self.snapshot.has_user && (settings.learns_facts || settings.memory))
            || has_more_facts
            || !self.request.envelope.tools.is_empty()
            || chosen.plan.leaves_out_anything();
        chosen.input.recall && (self.before.offers_tools || has_use)
    }

    fn conclude(&self, chosen: Choice<'_>, now: i64) -> Decision {
        let Self { request, snapshot, limits, budget, .. } = *self;
        let checkpoint = if chosen.has_no_room { &snapshot.checkpoint } else { &chosen.plan.checkpoint }.clone();
        let mut prefix = self.prefix(&chosen, checkpoint.as_deref(), now);
        let mut view = self.view(&chosen, &prefix);
        let added = addition::tokens(&view.additions) + pinning::tokens(&chosen.facts) + tools::cost(view.tools);
        let tokens = request.fixed_tokens + added + chosen.plan.tokens;
        (prefix.forwarded, view.max_output) = (tokens, limits.lowered_output(tokens, request.envelope.max_output));
        let Choice { compaction, facts, has_no_room, input, plan } = chosen;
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
        }
    }

    fn prefix(&self, chosen: &Choice<'_>, checkpoint: Option<&Checkpoint>, now: i64) -> PrefixState {
        let (Self { request, snapshot, before, .. }, offers_tools) = (self, self.offers_tools(chosen));
        let facts = chosen.facts.as_ref().map(|facts| snapshot.chain[0].with(&facts.0.text));
        let has_new_opening = snapshot.prefix.is_some() && (facts, offers_tools) != (before.facts, before.offers_tools);
        PrefixState {
            fixed_digest: request.fixed_digest,
            is_structured: request.envelope.wants_structure,
            room: chosen.input.prefix_room,
            checkpoint: checkpoint.and_then(|new| {
                if chosen.compaction.is_some() { Some(new.key(snapshot.chain[0])) } else { before.checkpoint }
            }),
            facts,
            facts_revision: if let StoredFacts::Known(profile) = &snapshot.facts {
                profile.revision
            } else {
                before.facts_revision
            },
            offers_tools,
            tool_refusals: if offers_tools {
                0
            } else {
                before.tool_refusals.saturating_add(self.limits.retry.tool_refusals)
            },
            stale_before: if has_new_opening { request.conversation.len() } else { chosen.input.stale_before },
            at: now,
            received: request.tokens,
            ..*before
        }
    }

    fn view(&self, Choice { input, plan, facts, .. }: &Choice<'_>, prefix: &PrefixState) -> View {
        let blank = Checkpoint::default();
        let Checkpoint { gone, overview, rounds_from, .. } = plan.checkpoint.as_deref().unwrap_or(&blank);
        let replayed = input.rounds.iter().filter(|placed| placed.at >= *rounds_from);
        View {
            gone: gone.clone(),
            overview: overview.clone(),
            insertions: replayed.map(|placed| insertion(self.request, placed, input.drops_reasoning)).collect(),
            additions: self.additions.iter().filter(|(message, _)| !gone.contains(*message)).cloned().collect(),
            stale_before: if input.drops_reasoning { prefix.stale_before } else { 0 },
            facts: facts.as_ref().map(|facts| facts.0.clone()),
            tools: if prefix.offers_tools { self.tools } else { &[] },
            ..View::default()
        }
    }
}

/// The cause for a compaction, if there is one, and the notes for it.
fn due<'a>(
    input: &PlanInput<'_>,
    plan: &Plan,
    snapshot: &'a Snapshot,
    now: i64,
) -> Result<Option<(Cause, Option<&'a Notes>)>, NeedsNotes> {
    let has_expired = snapshot.prefix.is_some_and(|before| before.has_expired(input.settings, input.request, now));
    let Some(cause) = cause(input, plan, has_expired) else { return Ok(None) };
    let StoredNotes::Fetched(notes) = &snapshot.notes else {
        return Err(NeedsNotes { is_pressing: !matches!(cause, Cause::CacheExpired | Cause::NotesReady) });
    };
    Ok(Some((cause, notes.as_deref())).filter(|(_, notes)| cause != Cause::NotesReady || input.has_fresh(*notes)))
}

/// Why the request should not go on as `plan` has it.
fn cause(input: &PlanInput<'_>, plan: &Plan, has_cache_expired: bool) -> Option<Cause> {
    let (shares, checkpoint) = (&input.settings.compaction, input.checkpoint);
    if input.request.envelope.is_continuation {
        None
    } else if input.most_attachments.is_some_and(|most| plan.attachments(input.request) > most) {
        Some(Cause::TooManyAttachments)
    } else if checkpoint.is_some_and(|checkpoint| checkpoint.recall != input.recall) {
        Some(Cause::ToolsChanged)
    } else if plan.tokens > input.room {
        Some(Cause::OverBudget)
    } else if plan.tokens > shares.trigger.of(input.room) {
        Some(Cause::PastTrigger)
    } else if has_cache_expired && plan.tokens as f64 > (shares.target.0 + LEAST_SAVING) * input.room as f64 {
        Some(Cause::CacheExpired)
    } else if input.settings.writes_notes
        && plan.tokens > shares.trigger_with_notes(input.request.fixed_tokens, input.room)
    {
        Some(Cause::NotesReady)
    } else {
        let is_squeezed = checkpoint.is_some_and(|checkpoint| checkpoint.is_squeezed);
        (is_squeezed && plan.tokens < shares.overview.of(input.room)).then_some(Cause::RoomRegained)
    }
}

fn is_worth_it(cause: Cause, extended: &Plan, compacted: &Plan, room: Tokens) -> bool {
    let saving = extended.tokens.saturating_sub(compacted.tokens);
    match cause {
        Cause::OverBudget => saving > 0,
        Cause::PastTrigger | Cause::CacheExpired | Cause::NotesReady => saving as f64 >= LEAST_SAVING * room as f64,
        Cause::TooManyAttachments | Cause::ToolsChanged | Cause::RoomRegained => true,
    }
}

fn insertion(request: &Request, PlacedRound { at, round, .. }: &PlacedRound, drops_reasoning: bool) -> Insertion {
    Insertion {
        at: *at,
        replaces: if round.replaces_reply { request.conversation.reply_at(*at).len() } else { 0 },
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
            Self::NotesReady => "notes-ready",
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
        let opening =
            |prefix: &PrefixState| (prefix.checkpoint, prefix.facts, prefix.offers_tools, prefix.stale_before);
        !self.has_no_room && opening(&self.prefix) == opening(before)
    }

    pub fn attachments(&self, request: &Request) -> usize {
        plan::attachments(request, &self.view.gone, &self.view.replacements)
    }

    pub fn has_previews(&self) -> bool {
        self.view.replacements.iter().any(|replacement| replacement.level != Level::Gone)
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
            && self.view.kept(entries.len()).all(|index| entries[index].measure.is_all_text)
    }
}
