//! What one request leaves for the next, stored under the hash of its history.
//!
//! A request takes up the trail of the longest earlier request that it extends. Retries, edits and
//! branches need nothing more: they extend a shorter one.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::engine::plan::Checkpoint;
use crate::model::{Conversation, Digest, StandIn};
use crate::state::{Record, Store};
use crate::text::tokens::Tokens;

/// A request that branches off further back than this many requests starts afresh.
const MOST_CANDIDATES: usize = 1024;
/// A request may have ended on any of the last few messages, if it got no reply.
const UNANSWERED: usize = 3;

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Trail {
    pub conversation: String,
    pub at: i64,
    /// A later request has continued from here, so another that does is a fork.
    pub is_extended: bool,
    pub pins: Pins,
    pub checkpoint: Option<Digest>,
    /// The hidden rounds to replay, each with the index of its reply.
    pub rounds: Vec<(usize, Digest)>,
    /// A reply to this request came out of a hidden round.
    pub has_round: bool,
    pub refuses_tools: bool,
    pub system: Digest,
    pub system_varies: bool,
    pub messages: usize,
    pub received: Tokens,
    pub forwarded: Tokens,
    pub compacted: bool,
}

/// What shapes the prefix, held until the next compaction.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(default)]
pub struct Pins {
    pub room: Tokens,
    pub facts: Option<Digest>,
    pub facts_revision: Digest,
    pub offers_tools: bool,
    pub stale_before: usize,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct SavedCheckpoint {
    pub checkpoint: Arc<Checkpoint>,
    /// Hidden rounds that left with the cut, and can still be searched.
    pub retired_rounds: Vec<Digest>,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct PinnedFacts(pub StandIn);

/// What passed between weir and the model before one reply.
#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Round {
    /// In the conversation's wire format, as they were sent.
    pub messages: Vec<String>,
    /// They include the reply itself, and take the place of the client's echo of it.
    pub replaces_reply: bool,
    pub tokens: Tokens,
    pub calls: Vec<AnsweredCall>,
    /// The system prompt that the model saw, where nothing else tells people apart.
    pub bound_to: Option<Digest>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct AnsweredCall {
    pub tool: String,
    pub arguments: String,
    pub result: String,
}

/// For a client that continues a reply on the upstream's side: the reply's true id, and weir's results that it still lacks.
#[derive(Debug, Deserialize, Serialize)]
pub struct Alias {
    pub id: String,
    pub results: Vec<String>,
}

impl Round {
    pub fn is_for(&self, system: Digest) -> bool {
        self.bound_to.is_none_or(|seen| seen == system)
    }
}

impl Record for Trail {
    const KIND: &'static str = "trail";

    fn weight(&self) -> usize {
        self.rounds.len() * 48
    }
}

impl Record for SavedCheckpoint {
    const KIND: &'static str = "checkpoint";

    fn weight(&self) -> usize {
        let edits = self.checkpoint.edits.iter().filter_map(|edit| edit.change.text()).map(str::len).sum::<usize>();
        edits
            + self.checkpoint.overview.as_ref().map_or(0, |overview| overview.text.len())
            + self.checkpoint.written.as_ref().map_or(0, Record::weight)
    }
}

impl Record for PinnedFacts {
    const KIND: &'static str = "facts";

    fn weight(&self) -> usize {
        self.0.text.len()
    }
}

impl Record for Round {
    const KIND: &'static str = "round";

    fn weight(&self) -> usize {
        2 * self.messages.iter().map(String::len).sum::<usize>()
    }
}

impl Record for Alias {
    const KIND: &'static str = "alias";

    fn weight(&self) -> usize {
        self.results.iter().map(String::len).sum()
    }
}

/// The longest stored request that this one extends or repeats, with its number of messages.
pub async fn find(store: &Store, conversation: &Conversation, chain: &[Digest]) -> Option<(usize, Arc<Trail>)> {
    let length = conversation.len();
    if conversation.first_reply().is_none() {
        return store.recent(chain[length]).map(|trail| (length, trail));
    }
    let is_candidate = |at: &usize| conversation.reply_starts_at(*at) || *at + UNANSWERED > length;
    let lengths = || (1..=length).rev().filter(is_candidate).take(MOST_CANDIDATES);
    let recent = lengths().find_map(|at| Some((at, store.recent::<Trail>(chain[at])?)));
    let known = recent.as_ref().map_or(0, |(at, _)| *at);
    // No request can lie between this one and the one that it directly follows, unless another replica took a retry.
    if recent.is_some() && !store.is_shared() && !(known + 1..length).any(|at| conversation.reply_starts_at(at)) {
        return recent;
    }
    let deeper: Vec<usize> = lengths().take_while(|at| *at >= known).collect();
    let keys: Vec<Digest> = deeper.iter().map(|at| chain[*at]).collect();
    let stored = store.first_stored::<Trail>(&keys).await.map(|(position, trail)| (deeper[position], trail));
    stored.into_iter().chain(recent).max_by_key(|(at, trail)| (*at, trail.at, trail.is_extended, trail.has_round))
}

/// Ids sort by time, which keeps the store's indexes compact.
pub fn new_conversation_id(now: i64) -> String {
    format!("{now:011x}{:013x}", fastrand::u64(..) >> 12)
}
