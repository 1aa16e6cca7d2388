//! What one request leaves for the next, and the snapshot of it that a decision is made from.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::facts::Profile;
pub use super::facts::showing::PinnedFacts;
use super::fingerprint::Fingerprint;
use super::memory::addition::Addition;
use super::overview::Notes;
use crate::model::{Counted, Digest, Reference, Replacements, Request, Spans, Tags, Zone};
use crate::text::tokens::Tokens;

/// All that is stored and bears on one request.
#[derive(Clone, Default)]
pub struct Snapshot {
    /// Link `n` names the first `n` messages, for this owner, route and format alone.
    pub chain: Arc<[Digest]>,
    pub has_user: bool,
    /// The request's own.
    pub tags: Tags,
    pub zone: Zone,
    pub erased: ErasedText,
    /// `None` for the first request of a conversation.
    pub prefix: Option<PrefixState>,
    pub checkpoint: Option<Arc<Checkpoint>>,
    pub pinned_facts: Option<Arc<PinnedFacts>>,
    pub facts: StoredFacts,
    /// The hidden rounds to replay, in order.
    pub rounds: Vec<PlacedRound>,
    /// A reply in the history followed a hidden round, or an addition, that cannot be replayed.
    pub has_lost_round: bool,
    pub notes: StoredNotes,
    /// What memory has added to this history, in order.
    pub additions: Vec<Addition>,
}

/// What a history holds that was erased, and that its client only sends again.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
pub struct ErasedText {
    /// Some of its text was erased, so whatever is made from it is held in memory alone.
    pub is_present: bool,
    /// The messages before this one were erased whole. No passage, fact or title is drawn from them.
    pub until: usize,
}

impl ErasedText {
    pub fn is_absent(&self) -> bool {
        !self.is_present
    }

    pub fn extend_to(&mut self, message: usize) {
        self.is_present = true;
        self.until = self.until.max(message);
    }
}

#[derive(Clone, Default)]
pub enum StoredFacts {
    /// There is no user, or nothing is stored about them.
    #[default]
    Absent,
    Known(Arc<Profile>),
    /// The store did not answer, so what is pinned stays.
    Unavailable,
}

/// Only a compaction needs the notes, so they are fetched once a decision asks for them.
#[derive(Clone, Default)]
pub enum StoredNotes {
    #[default]
    NotFetched,
    Fetched(Option<Arc<Notes>>),
}

/// What shapes the prefix of a conversation's requests, and stays as it is until the next compaction.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(default)]
pub struct PrefixState {
    /// The system prompt and tools that it was set for.
    pub fixed_digest: Digest,
    /// Those have changed in this conversation.
    pub fixed_part_varies: bool,
    pub is_structured: bool,
    /// The room at that time, and its [base](super::limits::Limits::base). Previews go by them.
    pub room: Tokens,
    pub base: Tokens,
    pub checkpoint: Option<Digest>,
    pub facts: Option<Digest>,
    pub facts_revision: Digest,
    pub offers_tools: bool,
    /// How many requests in a row have passed only without weir's tools.
    pub tool_refusals: u8,
    pub stale_before: usize,
    /// Of the latest request with this prefix: its time in Unix milliseconds, and its size as sent and as forwarded.
    pub at: i64,
    pub received: Tokens,
    pub forwarded: Tokens,
    /// The number of its messages, its model and its system prompt.
    pub messages: usize,
    pub model: Digest,
    pub system_digest: Digest,
    /// How many messages the history had when weir first met it.
    pub met_at: usize,
    pub is_hands_off: bool,
    /// When a ping last renewed the provider's cache of it.
    pub warmed_at: i64,
    /// What the client alone would have replaced with summaries by now.
    pub dropped: Tokens,
    /// The standing text and the user's words that the latest attempt at a cut would have kept.
    pub core: Tokens,
    /// What keeping the history has cost since the last cut, in tokens of plain input.
    pub rent: i64,
    /// What weir may stake on a cut or a ping, in the same unit.
    pub credit: i64,
}

/// The result of a compaction.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Checkpoint {
    pub gone: Spans,
    /// The link that names the history up to the last message that is gone.
    pub made_from: Option<Digest>,
    pub overview: Option<Counted>,
    /// Names the list of all that is gone.
    pub reference: Reference,
    pub notes: Option<Notes>,
    /// The parts that had to be shortened beyond their previews.
    pub replacements: Replacements,
    /// Hidden rounds before this message are no longer replayed.
    pub rounds_from: usize,
    /// The keys of the latest of those, which can still be searched.
    pub retired_rounds: Vec<Digest>,
    /// Its texts point to weir's tools.
    pub recall: bool,
    /// The overview had to give up its space to the newest messages.
    pub is_squeezed: bool,
}

/// What passed between weir and the model before one reply.
#[derive(Debug, Default, Deserialize, Serialize)]
pub struct HiddenRound {
    /// In the conversation's wire format, as they were sent.
    pub messages: Arc<[String]>,
    /// How many of them, from the first, have lost their signed reasoning.
    #[serde(default)]
    pub stale: usize,
    /// They include the reply itself, and take the place of the client's echo of it.
    pub replaces_reply: bool,
    pub tokens: Tokens,
    pub calls: Vec<AnsweredCall>,
    /// See [`Snapshot::binding`].
    pub bound_to: Option<Digest>,
    #[serde(default)]
    pub echo: Fingerprint,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct AnsweredCall {
    pub tool: String,
    pub arguments: String,
    pub result: String,
}

#[derive(Clone)]
pub struct PlacedRound {
    /// The index of its reply.
    pub at: usize,
    pub key: Digest,
    pub round: Arc<HiddenRound>,
}

impl Snapshot {
    /// Hidden rounds before this message have left with a cut.
    pub fn rounds_from(&self) -> usize {
        self.checkpoint
            .as_ref()
            .filter(|checkpoint| checkpoint.recall)
            .map_or(0, |checkpoint| checkpoint.rounds_from)
    }

    /// Leaves out all that came from the store and may hold a user's words.
    pub fn forget(&mut self) {
        let Self {
            chain,
            has_user,
            tags,
            zone,
            erased,
            prefix,
            ..
        } = std::mem::take(self);
        *self = Self {
            chain,
            has_user,
            tags,
            zone,
            erased,
            prefix,
            has_lost_round: true,
            ..Self::default()
        };
    }

    /// What a model's output has to stay with. Without a user, the system prompt and the tools
    /// that the model saw may be all that tells two people apart.
    pub fn binding(&self, request: &Request) -> Option<Digest> {
        (!self.has_user).then_some(request.fixed_digest)
    }
}

/// Whether something with this [binding](Snapshot::binding) may serve `request`.
pub fn may_serve(bound_to: Option<Digest>, request: &Request) -> bool {
    bound_to.is_none_or(|seen| seen == request.fixed_digest || seen == request.system_digest)
}

impl PrefixState {
    /// Two requests in which this is the same begin with the same bytes.
    pub fn opening(&self) -> impl Eq + use<> {
        (
            self.checkpoint,
            self.facts,
            self.offers_tools,
            self.stale_before,
            self.is_hands_off,
        )
    }

    /// When the provider's cache of it was last used.
    pub fn used_at(&self) -> i64 {
        self.at.max(self.warmed_at)
    }
}

impl Checkpoint {
    /// How many messages its notes cover.
    pub fn noted(&self) -> usize {
        self.notes.as_ref().map_or(0, |notes| notes.covers)
    }

    /// The key that it is stored under. Requests that compact alike agree on it.
    pub fn key(&self, seed: Digest) -> Digest {
        seed.then(Digest::of([serde_json::to_vec(self).unwrap_or_default()]))
    }

    pub fn serves(&self, request: &Request, chain: &[Digest]) -> bool {
        let end = self.gone.end();
        end < request.conversation.len()
            && !request
                .fixed_messages
                .iter()
                .any(|index| self.gone.contains(*index))
            && self.made_from.is_none_or(|link| chain[end] == link)
            && may_serve(
                self.notes.as_ref().and_then(|notes| notes.bound_to),
                request,
            )
    }
}
