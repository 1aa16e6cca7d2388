//! The one decision about a request: its room, its tools, its facts, and whether it is compacted.

use std::sync::Arc;

use super::limits::Limits;
use super::memory::addition;
use super::overview::Notes;
use super::pinning;
use super::plan::{self, Plan, PlanInput};
use super::state::{Checkpoint, PinnedFacts, PlacedRound, PrefixState, Snapshot, StoredFacts, StoredNotes};
use super::tools;
use crate::model::{Insertion, Kind, Level, Request, View};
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

/// `now` is in Unix milliseconds.
pub fn decide(request: &Request, snapshot: &Snapshot, limits: &Limits<'_>, now: i64) -> Result<Decision, NeedsNotes> {
    let (length, before) = (request.conversation.len(), snapshot.prefix.unwrap_or_default());
    let learns_facts = limits.settings.learns_facts && snapshot.has_user;

    // The room is what the fixed part, weir's tools, the facts and recalled passages leave of the budget.
    let budget = limits.budget(request);
    let left = budget.saturating_sub(request.fixed_tokens);
    let remembers = limits.settings.memory && snapshot.has_user;
    let tools = tools::available(request, limits, tools::set(learns_facts, remembers), before.tool_refusals, left);
    let mut additions = addition::texts(&snapshot.additions);
    // They were given a tenth of a room that may have shrunk since.
    let drops_additions = addition::tokens(&additions) > left / 5;
    additions.retain(|_| !drops_additions);
    let added = addition::tokens(&additions);
    // A budget that nobody chose gives way to a newest message that the model could not read back.
    let keeps_tail = limits.settings.is_default_budget && (tools.is_empty() || request.envelope.pins_tool_choice);
    let whole_from = if keeps_tail { request.conversation.settled() } else { length };
    let tail = request.conversation.tokens(whole_from..length);
    let spare = limits.ceiling(request.envelope.max_output).saturating_sub(budget);
    let stretched = left + tail.saturating_sub(left / 2).min(spare);
    let room_beside =
        |facts: &_| stretched.saturating_sub(tools::cost(tools) + pinning::tokens(facts) + added + limits.reserve);
    let mut facts = pinning::in_force(snapshot, limits, left);
    let room = room_beside(&facts);

    // The cheapest request extends the one before it, since the provider has that in its cache.
    let rounds = if tools.is_empty() { &[][..] } else { &snapshot.rounds };
    let is_prefix_lost =
        snapshot.has_lost_round || drops_additions || (before.checkpoint.is_some() && snapshot.checkpoint.is_none());
    let mut input = PlanInput {
        request,
        settings: limits.settings,
        chain: &snapshot.chain,
        room,
        prefix_room: snapshot.prefix.map_or(room, |prefix| prefix.room),
        recall: !tools.is_empty(),
        checkpoint: snapshot.checkpoint.as_ref(),
        rounds,
        stale_before: if limits.retry.without_reasoning || is_prefix_lost { length } else { before.stale_before },
        drops_reasoning: !limits.model.needs_reasoning,
        most_attachments: limits.retry.attachments,
        whole_from,
    };
    let mut plan = if request.envelope.is_continuation { plan::untouched(request) } else { plan::extend(&input) };

    // It is compacted only for a cause, and only where that helps.
    let has_no_room = room < LEAST_ROOM.min(budget / 5) && plan.tokens > room && !request.envelope.is_continuation;
    let mut compaction = None;
    if has_no_room {
        plan = plan::smallest(&input, (budget / 4).max(LEAST_ROOM));
        input = PlanInput { rounds: &[], stale_before: length, ..input };
    } else if let Some((cause, notes)) = due(&input, &plan, snapshot, now)? {
        let new_facts = pinning::fresh(snapshot, limits, left);
        let anew = PlanInput { room: room_beside(&new_facts), ..input }.laid_anew();
        let compacted = plan::compact(&anew, notes);
        if is_worth_it(cause, &plan, &compacted, room) {
            (compaction, plan, facts, input) = (Some(cause), compacted, new_facts, anew);
        }
    }

    // Once offered, the tools stay, because they open the prompt.
    let has_use_for_tools = learns_facts
        || remembers
        || facts.as_ref().is_some_and(|facts| facts.is_partial())
        || !request.envelope.tools.is_empty()
        || plan.leaves_out_anything();
    let offers_tools = input.recall && (before.offers_tools || has_use_for_tools);
    let tools = if offers_tools { tools } else { &[] };
    let facts_key = facts.as_ref().map(|facts| snapshot.chain[0].with(&facts.0.text));
    let has_new_opening = snapshot.prefix.is_some() && (facts_key, offers_tools) != (before.facts, before.offers_tools);
    let stale_before = if has_new_opening { length } else { input.stale_before };
    additions.retain(|(message, _)| !plan.checkpoint.as_ref().is_some_and(|laid| laid.gone.contains(*message)));
    let tokens = request.fixed_tokens
        + addition::tokens(&additions)
        + pinning::tokens(&facts)
        + tools::cost(tools)
        + plan.tokens;

    let checkpoint = if has_no_room { snapshot.checkpoint.clone() } else { plan.checkpoint.clone() };
    let prefix = PrefixState {
        fixed_digest: request.fixed_digest,
        fixed_part_varies: before.fixed_part_varies,
        is_structured: request.envelope.wants_structure,
        room: input.prefix_room,
        checkpoint: match compaction {
            Some(_) => checkpoint.as_ref().map(|checkpoint| checkpoint.key(snapshot.chain[0])),
            None => before.checkpoint.filter(|_| checkpoint.is_some()),
        },
        facts: facts_key,
        facts_revision: match &snapshot.facts {
            StoredFacts::Known(profile) => profile.revision,
            _ => before.facts_revision,
        },
        offers_tools,
        tool_refusals: if offers_tools { 0 } else { before.tool_refusals.saturating_add(limits.retry.tool_refusals) },
        stale_before,
        at: now,
        received: request.tokens,
        forwarded: tokens,
    };
    let laid = plan.checkpoint.as_deref();
    let replayed = input.rounds.iter().filter(|placed| placed.at >= laid.map_or(0, |laid| laid.rounds_from));
    let view = View {
        gone: laid.map(|laid| laid.gone.clone()).unwrap_or_default(),
        overview: laid.and_then(|laid| laid.overview.clone()),
        insertions: replayed.map(|placed| insertion(request, placed, input.drops_reasoning)).collect(),
        additions,
        replacements: plan.replacements,
        stale_before: if input.drops_reasoning { stale_before } else { 0 },
        facts: facts.as_ref().map(|facts| facts.0.clone()),
        tools,
        forbids_tools: false,
        max_output: limits.lowered_output(tokens, request.envelope.max_output),
    };
    Ok(Decision {
        view,
        compaction,
        prefix,
        checkpoint,
        facts,
        tokens,
        budget,
        room: room + limits.reserve,
        has_no_room,
    })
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
        const LARGE: Tokens = 2000;
        let (envelope, entries) = (&request.envelope, &request.conversation.entries);
        self.tokens >= LARGE.min(self.budget / 2)
            && !(envelope.has_hosted_tools || envelope.has_unseen_input || envelope.is_continuation)
            && self.view.kept(entries.len()).all(|index| entries[index].measure.is_all_text)
    }
}
