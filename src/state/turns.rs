//! The records that carry a conversation from one request to the next.

use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::records::decode;
use super::{Origin, Record, Store, older};
use crate::engine::state::{Checkpoint, HiddenRound, PinnedFacts, PrefixState};
use crate::engine::turn::TurnState;
use crate::model::{Conversation, Digest};

/// A request that branches off further back than this many borders of replies starts afresh.
const MOST_CANDIDATES: usize = 2048;

/// For a client that continues a reply on the upstream's side: the reply's true id, and weir's results that it still lacks.
#[derive(Debug, Deserialize, Serialize)]
pub struct Alias {
    pub id: String,
    pub results: Arc<[String]>,
}

/// The same with results that say nothing, so that a chain goes on when what they quoted is erased.
#[derive(Deserialize, Serialize)]
pub struct BareAlias(pub Arc<Alias>);

impl Record for BareAlias {
    const KIND: &'static str = "bare alias";
}

impl Record for TurnState {
    const KIND: &'static str = "trail";

    fn weight(&self) -> usize {
        (self.rounds.len() + 2 * self.visits.len()) * 48
            + self.additions.len() * 256
            + self.prefixes.len() * size_of::<PrefixState>()
    }

    fn decode(body: &[u8]) -> Result<Self> {
        older::turn_state(body)
    }
}

impl Record for Checkpoint {
    const KIND: &'static str = "checkpoint";

    fn weight(&self) -> usize {
        let texts = self
            .replacements
            .iter()
            .filter_map(|replacement| replacement.level.text())
            .chain(&self.overview);
        texts.map(|text| text.text.len()).sum::<usize>()
            + self.notes.as_ref().map_or(0, Record::weight)
    }

    fn decode(body: &[u8]) -> Result<Self> {
        decode(body).or_else(|_| decode::<older::SavedCheckpoint>(body).map(Into::into))
    }
}

impl Record for PinnedFacts {
    const KIND: &'static str = "facts";

    fn weight(&self) -> usize {
        self.0.text.len()
    }
}

impl Record for HiddenRound {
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

/// The deepest turn state on this history, with its depth.
pub async fn find(
    store: &Store,
    conversation: &Conversation,
    chain: &[Digest],
) -> Option<(usize, Arc<TurnState>)> {
    let (length, settled) = (conversation.len(), conversation.settled());
    if settled == 0 {
        return store
            .records
            .recent(chain[length])
            .map(|state| (length, state));
    }
    // A first request, and each request in format 1, ended where a reply now starts.
    let is_border = |at: &usize| {
        *at == length || conversation.reply_ends_at(*at) || conversation.reply_starts_at(*at)
    };
    let depths = || (1..=length).rev().filter(is_border).take(MOST_CANDIDATES);
    let recent = depths().find_map(|at| Some((at, store.records.recent::<TurnState>(chain[at])?)));
    let known = recent.as_ref().map_or(0, |(at, _)| *at);
    // No turn can lie between this one and the one that it directly follows, unless another replica took it.
    if recent.is_some()
        && !store.access.is_shared()
        && !(known + 1..settled).any(|at| conversation.reply_ends_at(at))
    {
        return recent;
    }
    let deeper: Vec<usize> = depths().take_while(|at| *at >= known).collect();
    let keys: Vec<Digest> = deeper.iter().map(|at| chain[*at]).collect();
    let stored = store
        .records
        .first_stored::<TurnState>(&keys)
        .await
        .map(|(position, state, _)| (deeper[position], state));
    let gone_on = |state: &TurnState| {
        state
            .visits
            .iter()
            .filter(|visit| visit.has_gone_on)
            .count()
    };
    stored
        .into_iter()
        .chain(recent)
        .max_by_key(|(at, state)| (*at, state.at, gone_on(state), state.replies.len()))
}

/// Whether the conversation has had a request after the turn that is filed under `key`.
pub async fn has_gone_on(store: &Store, key: Digest, conversation: &str) -> bool {
    let stored = store
        .records
        .first_stored::<TurnState>(&[key])
        .await
        .map(|(_, state, _)| state);
    stored.is_some_and(|state| {
        state
            .visits
            .iter()
            .any(|visit| visit.conversation == conversation && visit.has_gone_on)
    })
}

/// Moves the clock of the provider's cache, and takes the ping's price out of what weir may stake.
pub fn note_ping(store: &Store, origin: &Arc<Origin>, key: Digest, at: i64, price: i64) {
    let Some(known) = store.records.recent::<TurnState>(key) else {
        return;
    };
    store.records.update(origin, key, |held| {
        let mut state = Arc::unwrap_or_clone(held.unwrap_or(known));
        state.at = at;
        if let Some(prefix) = state.prefixes.first_mut() {
            (prefix.warmed_at, prefix.credit) = (at, prefix.credit - price);
        }
        state
    });
}

/// Ids sort by time, which keeps the store's indexes compact.
pub fn new_conversation_id(now: i64) -> String {
    format!("{now:011x}{:013x}", fastrand::u64(..) >> 12)
}
