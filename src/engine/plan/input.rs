//! Everything that a plan is made from: the request, its room, and what earlier requests left.

use std::sync::Arc;

use crate::engine::agents::Outputs;
use crate::engine::overview::{Notes, transcript};
use crate::engine::settings::Settings;
use crate::engine::state::{Checkpoint, PlacedRound};
use crate::engine::tools;
use crate::model::{Conversation, Digest, Entry, Request};
use crate::text::tokens::Tokens;

/// Notes are fresh while the history after them takes less than this share of the base.
///
/// A lower share waits for newer notes before a cut, and so pays for more of them.
const MOST_UNNOTED: f64 = 0.5;
/// The share of the room that is filled in a conversation that goes on without recall.
///
/// The rest lets the next requests extend this one. With none, each would be cut anew and miss the
/// cache.
const FILLED_WHILE_GROWING: f64 = 0.75;

#[derive(Clone, Copy)]
pub struct PlanInput<'a> {
    pub request: &'a Request,
    pub settings: &'a Settings,
    /// The hash of each opening of the history, by its length.
    pub chain: &'a [Digest],
    /// The tokens that this request has for its history.
    pub room: Tokens,
    /// The tokens that the shares in the settings are taken of.
    pub base: Tokens,
    /// The room and the base when the prefix was last set. Previews go by these two, so that they
    /// do not change between compactions.
    pub prefix_room: Tokens,
    pub prefix_base: Tokens,
    /// Whether the model can read back what leaves.
    pub recall: bool,
    /// The result of the last compaction.
    pub checkpoint: Option<&'a Arc<Checkpoint>>,
    /// The hidden rounds, in the order of their places.
    pub rounds: &'a [PlacedRound],
    /// Bound reasoning before this message is dropped.
    pub stale_before: usize,
    /// False for a model that insists on its reasoning whatever precedes it.
    pub drops_reasoning: bool,
    /// A limit that was learned when the upstream refused the size of a body.
    pub most_attachments: Option<usize>,
    /// From this message on, the model asked for its files while weir was there, so they arrive
    /// whole. Earlier files are outputs like any other.
    pub reads_from: usize,
    /// No message from this one on is shortened.
    pub whole_from: usize,
}

impl<'a> PlanInput<'a> {
    /// The input as a compaction leaves it: with a new prefix, and with no signature still valid.
    pub fn after_compaction(&self) -> Self {
        Self {
            prefix_room: self.room,
            prefix_base: self.base,
            stale_before: self.conversation().len(),
            ..*self
        }
    }

    /// Whether `notes` are newer than those in use, and reach up to the newest steps.
    pub fn has_fresh(&self, notes: Option<&Notes>) -> bool {
        let Some(notes) = notes else {
            return false;
        };
        let in_use = self.checkpoint.and_then(|earlier| earlier.notes.as_ref());
        if in_use.is_some_and(|in_use| in_use.covers >= notes.covers) {
            return false;
        }
        let length = self.conversation().len();
        let unnoted = notes.covers.min(length)..length;
        transcript::weight(self.conversation(), unnoted) < self.share_of_base(MOST_UNNOTED)
    }

    /// Whether the request's own form rules out recall, so that as little leaves as the room
    /// allows.
    pub fn rules_out_recall(&self) -> bool {
        tools::are_ruled_out(&self.request.envelope)
    }

    /// How much a compaction without recall may keep. The first takes the whole room, since it is
    /// often a run's last call.
    pub(super) fn limit_without_recall(&self) -> Tokens {
        match self.checkpoint {
            Some(earlier) if !earlier.recall => self.share_of_room(FILLED_WHILE_GROWING),
            _ => self.room,
        }
    }

    /// The first message whose hidden round the last compaction left in view.
    pub(super) fn rounds_from(&self) -> usize {
        self.checkpoint.map_or(0, |earlier| earlier.rounds_from)
    }

    pub(super) fn conversation(&self) -> &'a Conversation {
        &self.request.conversation
    }

    pub(super) fn entries(&self) -> &'a [Entry] {
        &self.request.conversation.entries
    }

    pub(super) fn outputs(&self) -> Outputs<'a> {
        Outputs::of(self.conversation(), self.settings)
    }

    pub(super) fn share_of_room(&self, share: f64) -> Tokens {
        (self.room as f64 * share) as Tokens
    }

    pub(super) fn share_of_base(&self, share: f64) -> Tokens {
        (self.base as f64 * share) as Tokens
    }
}
