//! Planning: a conversation, a policy and the last checkpoint in, decisions out.
//! It knows no socket, clock, store or wire format.

mod cut;
mod fit;
pub mod policy;
mod previews;
pub mod room;

use std::sync::Arc;

use policy::Policy;
use serde::{Deserialize, Serialize};

use crate::engine::overview::{self, Written};
use crate::model::{Conversation, FRAME_TOKENS, Kind, Reference, StandIn};
use crate::text::tokens::Tokens;

/// A compaction that leaves the request fitting as it did must save this share of the room.
const LEAST_SAVING: f64 = 0.15;

#[derive(Clone, Copy)]
pub struct Situation<'a> {
    pub conversation: &'a Conversation,
    pub policy: Policy<'a>,
    /// What this request has for its history.
    pub room: Tokens,
    /// The room when the prefix was last laid down. Previews go by it.
    pub pinned_room: Tokens,
    /// The model can read back what leaves.
    pub recall: bool,
    pub checkpoint: Option<&'a Arc<Checkpoint>>,
    pub rounds: &'a [Insertion],
    /// Bound reasoning before this message is dropped.
    pub stale_before: usize,
    /// False for a model that insists on its reasoning whatever precedes it.
    pub drops_reasoning: bool,
}

impl Situation<'_> {
    /// As a compaction leaves it: pinned afresh, and with no signature still valid.
    pub fn laid_anew(&self) -> Self {
        Self { pinned_room: self.room, stale_before: self.conversation.len(), ..*self }
    }
}

/// A hidden round that is replayed before the reply at `at`.
#[derive(Clone, Copy, Debug)]
pub struct Insertion {
    pub at: usize,
    /// How many of the client's messages it stands in for.
    pub replaces: usize,
    pub tokens: Tokens,
}

/// A cut and its overview. Whatever it holds stays as it is until the next compaction.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Checkpoint {
    pub cut: Cut,
    pub overview: Option<StandIn>,
    /// Names the list of all that was cut.
    pub reference: Reference,
    pub written: Option<Written>,
    pub edits: Vec<Edit>,
    /// Hidden rounds before this message are no longer replayed.
    pub rounds_from: usize,
    /// Its texts point to weir's tools.
    pub recall: bool,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
pub struct Cut {
    /// The user message that is kept before `resume`, and that carries the overview.
    pub anchor: Option<usize>,
    /// Every message from here on is kept.
    pub resume: usize,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Edit {
    pub message: usize,
    pub part: usize,
    pub change: Change,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    /// Replaces the text, and keeps attachments.
    Text(StandIn),
    Whole(StandIn),
    /// Takes out a result whose call was cut.
    Remove,
}

#[derive(Clone, Default)]
pub struct Plan {
    pub checkpoint: Option<Arc<Checkpoint>>,
    /// In the order of their messages and parts.
    pub edits: Vec<Edit>,
    /// What the history costs as planned.
    pub tokens: Tokens,
}

/// The plan that extends the one before it: the same checkpoint, and previews for what is new.
pub fn carry_on(situation: &Situation<'_>) -> Plan {
    let blank = Checkpoint::default();
    let checkpoint = situation.checkpoint.map_or(&blank, |checkpoint| checkpoint);
    let edits = overlay(previews::edits(situation, checkpoint.cut), &checkpoint.edits);
    let costs = Costs { situation, edits: &edits, rounds_from: checkpoint.rounds_from };
    let tokens = costs.kept(checkpoint.cut) + overview_tokens(checkpoint.overview.as_ref());
    Plan { checkpoint: situation.checkpoint.cloned(), edits, tokens }
}

impl Plan {
    pub fn cut(&self) -> Cut {
        self.checkpoint.as_ref().map(|checkpoint| checkpoint.cut).unwrap_or_default()
    }

    pub fn overview(&self) -> Option<&str> {
        Some(&self.checkpoint.as_ref()?.overview.as_ref()?.text)
    }

    pub fn is_due(&self, situation: &Situation<'_>) -> bool {
        self.tokens > situation.policy.compaction.trigger.of(situation.room)
    }

    /// Whether `compacted` is worth the loss of the provider's cache.
    pub fn yields_to(&self, compacted: &Self, room: Tokens) -> bool {
        let saving = self.tokens.saturating_sub(compacted.tokens);
        if self.tokens > room { saving > 0 } else { saving as f64 >= LEAST_SAVING * room as f64 }
    }

    pub fn edits_of(&self, message: usize) -> &[Edit] {
        edits_of(&self.edits, message)
    }
}

/// Cuts down to the target, and shortens what cannot be cut until it fits.
pub fn compact(situation: &Situation<'_>, written: Option<&Written>) -> Plan {
    let settings = situation.policy.compaction;
    let fresh = situation.laid_anew();
    let earlier = situation.checkpoint.map(|checkpoint| checkpoint.cut).unwrap_or_default();
    let rounds_from = situation.checkpoint.map_or(0, |checkpoint| checkpoint.rounds_from);
    let previews = previews::edits(&fresh, earlier);
    let overview_limit = settings.overview.of(fresh.room).min(settings.overview_limit.0);
    let (cut, overview_limit) =
        cut::choose(&Costs { situation: &fresh, edits: &previews, rounds_from }, earlier, overview_limit);
    let mut draft = fit::Draft {
        cut,
        edits: previews::edits(&fresh, cut),
        overview_limit,
        rounds_from: rounds_from.max(cut.resume),
    };
    let frozen = draft.fit(&fresh);
    let reference = overview::reference(fresh.conversation, cut);
    let source = overview::Source {
        conversation: fresh.conversation,
        cut,
        edits: &draft.edits,
        reference,
        recall: fresh.recall,
        observations: fresh.policy.observations,
    };
    let overview = cut
        .removes_any()
        .then(|| overview::compose(&source, written, draft.overview_limit, settings.section_limit.0).into());
    let checkpoint = Checkpoint {
        cut,
        overview,
        reference,
        written: written.cloned(),
        edits: frozen,
        rounds_from: draft.rounds_from,
        recall: fresh.recall,
    };
    carry_on(&Situation { checkpoint: Some(&Arc::new(checkpoint)), ..fresh })
}

/// The least that is still a valid request: the newest user message whole, and the newest step.
/// For when the system prompt and the tools leave no room.
pub fn smallest(situation: &Situation<'_>, step_limit: Tokens) -> Plan {
    let situation = Situation {
        checkpoint: None,
        rounds: &[],
        recall: false,
        stale_before: situation.conversation.len(),
        ..*situation
    };
    let cut = cut::candidates(&situation).last().copied().unwrap_or_default();
    let mut draft = fit::Draft { cut, edits: previews::edits(&situation, cut), overview_limit: 0, rounds_from: 0 };
    let edits = draft.fit_step(&situation, step_limit);
    let reference = overview::reference(situation.conversation, cut);
    let overview = (cut.removes_any() && cut.anchor.is_none()).then(|| overview::stub(reference).into());
    let checkpoint = Checkpoint { cut, overview, reference, edits, ..Checkpoint::default() };
    carry_on(&Situation { checkpoint: Some(&Arc::new(checkpoint)), ..situation })
}

impl Cut {
    pub fn removes_any(self) -> bool {
        self.resume > usize::from(self.anchor.is_some())
    }

    pub fn keeps(self, message: usize) -> bool {
        message >= self.resume || self.anchor == Some(message)
    }

    pub fn kept(self, length: usize) -> impl Iterator<Item = usize> {
        self.anchor.into_iter().chain(self.resume..length)
    }
}

impl Change {
    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Text(stand_in) | Self::Whole(stand_in) => Some(&stand_in.text),
            Self::Remove => None,
        }
    }
}

pub fn edits_of(edits: &[Edit], message: usize) -> &[Edit] {
    &edits[edits.partition_point(|edit| edit.message < message)..edits.partition_point(|edit| edit.message <= message)]
}

/// `over` replaces what `under` has for the same part.
fn overlay(under: Vec<Edit>, over: &[Edit]) -> Vec<Edit> {
    let mut edits = [over.to_vec(), under].concat();
    edits.sort_by_key(|edit| (edit.message, edit.part));
    edits.dedup_by_key(|edit| (edit.message, edit.part));
    edits
}

fn overview_tokens(overview: Option<&StandIn>) -> Tokens {
    overview.map_or(0, |overview| overview.tokens + FRAME_TOKENS)
}

/// What messages cost under a set of edits.
struct Costs<'a> {
    situation: &'a Situation<'a>,
    edits: &'a [Edit],
    rounds_from: usize,
}

impl Costs<'_> {
    fn kept(&self, cut: Cut) -> Tokens {
        cut.kept(self.situation.conversation.len()).map(|index| self.message(index)).sum()
    }

    /// With the hidden round before it, if there is one.
    fn message(&self, index: usize) -> Tokens {
        let rounds = self.situation.rounds;
        let round = rounds[..rounds.partition_point(|round| round.at <= index)]
            .last()
            .filter(|round| round.at >= self.rounds_from);
        let inserted = round.filter(|round| round.at == index).map_or(0, |round| round.tokens);
        if round.is_some_and(|round| index < round.at + round.replaces) {
            return inserted;
        }
        let measure = &self.situation.conversation.entries[index].measure;
        let mut tokens = inserted + measure.tokens;
        for (edit, part) in
            edits_of(self.edits, index).iter().filter_map(|edit| Some((edit, measure.parts.get(edit.part)?)))
        {
            tokens = match &edit.change {
                Change::Text(stand_in) => tokens + stand_in.tokens - part.text_tokens,
                Change::Whole(stand_in) => tokens + stand_in.tokens - part.text_tokens - part.attachment_tokens,
                Change::Remove => tokens - part.text_tokens - part.attachment_tokens,
            };
        }
        if self.situation.drops_reasoning && index < self.situation.stale_before {
            tokens -= measure
                .parts
                .iter()
                .filter(|part| part.kind == Kind::BoundReasoning)
                .map(|part| part.text_tokens)
                .sum::<Tokens>();
        }
        tokens
    }
}
