//! How a history is brought into its room: previews, a cut, what is carried over it, and shortening.

mod carried;
mod cut;
mod fit;
mod previews;

use std::sync::Arc;

use cut::{Cut, Cuts};

use super::overview::{self, Material, Notes, transcript};
use super::settings::Settings;
use super::state::{Checkpoint, PlacedRound};
use crate::model::{
    Counted, Digest, FRAME_TOKENS, Level, PartMeasure, Replacements, Request, Spans,
};
use crate::text::tokens::Tokens;

/// Each is a read from the store at every search.
const MOST_RETIRED_ROUNDS: usize = 64;
/// Notes are fresh while the history after them takes less than this share of the base.
const MOST_UNNOTED: f64 = 0.5;
/// Where weir cuts by price, a cut leaves at least this share of the base: 12,000 tokens.
const LEAST_KEPT: f64 = 0.375;
/// The share of the target that the newest steps and the record take beside much standing text.
const BESIDE_THE_CORE: f64 = 0.6;
/// The share of the room that is filled in a conversation that goes on without recall.
///
/// The rest lets the next requests extend this one. With none, each would be cut anew and miss the cache.
const FILLED_WHILE_GROWING: f64 = 0.75;

#[derive(Clone, Copy)]
pub struct PlanInput<'a> {
    pub request: &'a Request,
    pub settings: &'a Settings,
    pub chain: &'a [Digest],
    /// What this request has for its history.
    pub room: Tokens,
    /// What the shares in the settings are taken of.
    pub base: Tokens,
    /// Those two when the prefix was last set. Previews go by them.
    pub prefix_room: Tokens,
    pub prefix_base: Tokens,
    /// The model can read back what leaves.
    pub recall: bool,
    pub checkpoint: Option<&'a Arc<Checkpoint>>,
    pub rounds: &'a [PlacedRound],
    /// Bound reasoning before this message is dropped.
    pub stale_before: usize,
    /// False for a model that insists on its reasoning whatever precedes it.
    pub drops_reasoning: bool,
    pub most_attachments: Option<usize>,
    /// The model asked for the files from this message on while weir was there. Earlier ones are outputs like any other.
    pub reads_from: usize,
    /// No message from this one on is shortened.
    pub whole_from: usize,
}

#[derive(Default)]
pub struct Plan {
    pub checkpoint: Option<Arc<Checkpoint>>,
    pub replacements: Replacements,
    /// What the history costs as planned, without the fixed part.
    pub tokens: Tokens,
    /// Of a compaction: what it keeps of standing text and the user's words.
    pub core: Tokens,
}

impl PlanInput<'_> {
    /// As a compaction leaves it: with a new prefix, and with no signature still valid.
    pub fn after_compaction(&self) -> Self {
        Self {
            prefix_room: self.room,
            prefix_base: self.base,
            stale_before: self.request.conversation.len(),
            ..*self
        }
    }

    /// Whether `notes` are newer than those in use, and reach up to the newest steps.
    pub fn has_fresh(&self, notes: Option<&Notes>) -> bool {
        let (conversation, in_use) = (
            &self.request.conversation,
            self.checkpoint
                .and_then(|checkpoint| checkpoint.notes.as_ref()),
        );
        notes.is_some_and(|notes| {
            Some(notes.covers) > in_use.map(|notes| notes.covers)
                && transcript::weight(
                    conversation,
                    notes.covers.min(conversation.len())..conversation.len(),
                ) < self.share_of_base(MOST_UNNOTED)
        })
    }

    /// Whether the request's own form rules out recall, so that as little leaves as the room allows.
    pub fn fills_room(&self) -> bool {
        super::tools::are_ruled_out(&self.request.envelope)
    }

    /// How much a compaction without recall may keep. The first takes the whole room, since it is often a run's last call.
    fn fill(&self) -> Tokens {
        match self.checkpoint {
            Some(earlier) if !earlier.recall => self.share(FILLED_WHILE_GROWING),
            _ => self.room,
        }
    }

    fn share(&self, share: f64) -> Tokens {
        (self.room as f64 * share) as Tokens
    }

    fn share_of_base(&self, share: f64) -> Tokens {
        (self.base as f64 * share) as Tokens
    }
}

impl Plan {
    pub fn leaves_out_anything(&self) -> bool {
        !self.replacements.is_empty()
            || self
                .checkpoint
                .as_ref()
                .is_some_and(|checkpoint| !checkpoint.gone.is_empty())
    }

    pub fn attachments(&self, request: &Request) -> usize {
        let gone = self
            .checkpoint
            .as_ref()
            .map(|checkpoint| checkpoint.gone.clone())
            .unwrap_or_default();
        attachments(request, &gone, &self.replacements)
    }
}

/// How many attachments are in view.
pub fn attachments(request: &Request, gone: &Spans, replacements: &Replacements) -> usize {
    let entries = &request.conversation.entries;
    let parts = gone.others(entries.len()).flat_map(|index| {
        entries[index]
            .measure
            .parts
            .iter()
            .map(move |part| (index, part))
    });
    let has_them = |(index, part): &(usize, &PartMeasure)| {
        matches!(
            replacements.level(*index, part),
            None | Some(Level::Shortened(_))
        )
    };
    parts
        .filter(has_them)
        .map(|(_, part)| part.attachments)
        .sum()
}

/// The history as the client sent it.
pub fn untouched(request: &Request) -> Plan {
    Plan {
        tokens: request.tokens - request.fixed_tokens,
        ..Plan::default()
    }
}

/// The plan that extends the one before it: the same checkpoint, and previews for what is new.
pub fn extend(input: &PlanInput<'_>) -> Plan {
    let blank = Checkpoint::default();
    let checkpoint = input.checkpoint.map_or(&blank, |checkpoint| checkpoint);
    let replacements =
        previews::replacements(input, &checkpoint.gone).overlaid(&checkpoint.replacements);
    let costs = Costs {
        input,
        replacements: &replacements,
        rounds_from: checkpoint.rounds_from,
    };
    let tokens = costs.kept(&checkpoint.gone) + overview_tokens(checkpoint.overview.as_ref());
    Plan {
        checkpoint: input.checkpoint.cloned(),
        replacements,
        tokens,
        core: 0,
    }
}

/// What comes before the first reply, most of which a cut keeps.
pub fn opening_tokens(input: &PlanInput<'_>) -> Tokens {
    let conversation = &input.request.conversation;
    let opening = (0..conversation.first_reply().unwrap_or(0))
        .filter(|index| !input.request.is_fixed(*index));
    opening
        .map(|index| conversation.entries[index].measure.tokens)
        .sum::<Tokens>()
        .min(input.room / 2)
}

/// What a compaction is likely to leave, without the work of making it.
pub fn expected_size(input: &PlanInput<'_>, core: Tokens) -> Tokens {
    let target = input.settings.compaction.target.of(input.base);
    target.max(core + (target as f64 * BESIDE_THE_CORE) as Tokens)
}

/// Cuts down to the target, and shortens what cannot be cut until it fits.
pub fn compact(input: &PlanInput<'_>, notes: Option<&Notes>) -> Plan {
    let blank = Checkpoint::default();
    let earlier = input.checkpoint.map_or(&blank, |checkpoint| checkpoint);
    // What left while it could be read back returns, if it no longer can.
    let stays_gone = if input.fills_room() && earlier.recall {
        &blank.gone
    } else {
        &earlier.gone
    };
    let previews = previews::with_previews(input, stays_gone);
    let costs = Costs {
        input,
        replacements: &previews,
        rounds_from: earlier.rounds_from,
    };
    let material = Material::gather(input.request, notes, input.settings, input.room, input.base);
    let cuts = Cuts::new(&costs, stays_gone.end());
    if input.fills_room() {
        return make(
            input,
            &material,
            notes,
            cuts.shallowest_within(input.fill(), &material),
            0,
        );
    }
    let noted = notes.map_or(0, |notes| notes.covers);
    let (mut cut, yielded) = cuts.choose(
        &material,
        noted,
        input.settings.policy.cuts_by_price() && input.has_fresh(notes),
    );
    let least = if input.settings.policy.cuts_by_price() {
        input.share_of_base(LEAST_KEPT)
    } else {
        0
    };
    loop {
        let plan = make(input, &material, notes, cut, yielded);
        match cuts.keeping_more(cut, least.saturating_sub(plan.tokens)) {
            Some(shallower) => cut = shallower,
            None => return plan,
        }
    }
}

/// The overview gives up `yielded` tokens.
fn make(
    input: &PlanInput<'_>,
    material: &Material<'_>,
    notes: Option<&Notes>,
    cut: Cut,
    yielded: Tokens,
) -> Plan {
    let blank = Checkpoint::default();
    let earlier = input.checkpoint.map_or(&blank, |checkpoint| checkpoint);
    let mut draft = fit::Draft::new(input, cut, &carried::choose(input, cut));
    let claim = material.claim(&draft.gone);
    let in_place = draft
        .gone
        .others(cut.resume)
        .filter(|index| !input.request.is_fixed(*index));
    let core = claim.core
        + in_place
            .map(|index| input.request.conversation.entries[index].measure.tokens)
            .sum::<Tokens>();
    (draft.overview_core, draft.overview_limit) = (
        claim.core,
        claim.whole.saturating_sub(yielded).max(claim.core),
    );
    draft.rounds_from = earlier.rounds_from.max(cut.resume);
    draft.fit(input);

    let reference = overview::reference(&input.request.conversation, &draft.gone);
    let source = overview::Source {
        conversation: &input.request.conversation,
        gone: &draft.gone,
        replacements: &draft.replacements,
        reference,
        recall: input.recall,
    };
    let overview =
        (!draft.gone.is_empty()).then(|| material.compose(&source, draft.overview_limit).into());
    let retiring = input
        .rounds
        .iter()
        .filter(|placed| placed.at < draft.rounds_from)
        .map(|placed| placed.key);
    let mut retired_rounds: Vec<Digest> = earlier
        .retired_rounds
        .iter()
        .copied()
        .chain(retiring)
        .collect();
    retired_rounds.drain(..retired_rounds.len().saturating_sub(MOST_RETIRED_ROUNDS));
    let checkpoint = Checkpoint {
        made_from: Some(input.chain[draft.gone.end()]),
        is_squeezed: overview.is_some() && draft.overview_limit < claim.core.max(claim.whole / 2),
        gone: draft.gone,
        overview,
        reference,
        notes: notes.cloned(),
        replacements: draft.frozen,
        rounds_from: draft.rounds_from,
        retired_rounds,
        recall: input.recall,
    };
    Plan {
        core,
        ..extend(&PlanInput {
            checkpoint: Some(&Arc::new(checkpoint)),
            ..*input
        })
    }
}

/// The least that is still a valid request: the fixed part, the newest user message whole, and the newest step.
/// For when the fixed part leaves no room.
pub fn smallest(input: &PlanInput<'_>, step_limit: Tokens) -> Plan {
    let conversation = &input.request.conversation;
    let input = PlanInput {
        checkpoint: None,
        rounds: &[],
        recall: false,
        stale_before: conversation.len(),
        ..*input
    };
    let cut = cut::candidates(&input).last().copied().unwrap_or_default();
    let mut draft = fit::Draft::new(&input, cut, &carried::required(&input, cut));
    draft.fit_step(&input, step_limit);
    let reference = overview::reference(conversation, &draft.gone);
    let opens_with_user = cut.anchor.is_some_and(|anchor| {
        draft
            .gone
            .others(anchor)
            .all(|index| input.request.is_fixed(index))
    });
    let overview =
        (!draft.gone.is_empty() && !opens_with_user).then(|| overview::stub(reference).into());
    let checkpoint = Checkpoint {
        gone: draft.gone,
        overview,
        reference,
        replacements: draft.frozen,
        ..Checkpoint::default()
    };
    extend(&PlanInput {
        checkpoint: Some(&Arc::new(checkpoint)),
        ..input
    })
}

fn overview_tokens(overview: Option<&Counted>) -> Tokens {
    overview.map_or(0, |overview| overview.tokens + FRAME_TOKENS)
}

/// What messages take of the room under a set of replacements.
pub(super) struct Costs<'a> {
    input: &'a PlanInput<'a>,
    replacements: &'a Replacements,
    rounds_from: usize,
}

impl Costs<'_> {
    fn kept(&self, gone: &Spans) -> Tokens {
        gone.others(self.input.request.conversation.len())
            .map(|index| self.message(index))
            .sum()
    }

    /// With the hidden round before it, if there is one.
    fn message(&self, index: usize) -> Tokens {
        let PlanInput {
            request,
            rounds,
            drops_reasoning,
            stale_before,
            ..
        } = self.input;
        let latest = rounds[..rounds.partition_point(|placed| placed.at <= index)].last();
        let placed = latest.filter(|placed| placed.at >= self.rounds_from);
        let inserted = placed
            .filter(|placed| placed.at == index)
            .map_or(0, |placed| placed.round.tokens);
        let is_replaced = placed.is_some_and(|placed| {
            placed.round.replaces_reply
                && index < placed.at + request.conversation.reply_at(placed.at).len()
        });
        if is_replaced || request.is_fixed(index) {
            return inserted;
        }
        let measure = &request.conversation.entries[index].measure;
        inserted
            + self
                .replacements
                .tokens(index, measure, *drops_reasoning && index < *stale_before)
    }
}
