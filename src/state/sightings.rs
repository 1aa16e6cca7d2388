//! Files and finds the sightings by which a conversation is known from its replies.
//!
//! Most conversations never need one, so theirs stay in memory. The database gets those of a
//! conversation whose client is known to rewrite its history, and all of them where replicas share
//! it.

use std::sync::Arc;

use super::{Origin, Record, Store};
use crate::engine::fingerprint;
use crate::engine::sightings::{Asked, Key, Sighting, Sightings};
use crate::engine::turn::{Sighted, TurnState};
use crate::model::{Digest, Part};

/// Where a sighting is kept.
#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Kept {
    InMemory,
    InTheDatabase,
}

/// Takes a request's reply on its way to the client, and files the conversation under it.
pub struct Listener {
    pub(super) store: Arc<Store>,
    pub(super) origin: Arc<Origin>,
    pub(super) sighting: Sighting,
    pub(super) kept: Kept,
    pub(super) asked: Asked,
    /// The start of the reply, where the client has written that itself.
    pub(super) prefill: Vec<Part>,
    pub(super) reply: Vec<Part>,
}

impl Record for Sightings {
    const KIND: &'static str = "sightings";

    fn weight(&self) -> usize {
        200 * self.len()
    }
}

impl Listener {
    pub fn hear(&mut self, parts: impl IntoIterator<Item = Part>) {
        self.reply.extend(parts);
    }

    pub fn finish(self) {
        let whole: Vec<&Part> = self.prefill.iter().chain(&self.reply).collect();
        self.note_in_turn_state(fingerprint::name(&whole));
        self.file_under(&whole);
        // Some clients keep their prefill in the reply, and some do not.
        if !self.prefill.is_empty() {
            self.file_under(&whole[self.prefill.len()..]);
        }
    }

    fn file_under(&self, reply: &[&Part]) {
        let key = Key::of_reply(reply, self.asked);
        file(
            &self.store,
            &self.origin,
            key,
            self.sighting.clone(),
            self.kept,
        );
    }

    /// The reply is all that tells this chat from another that has the same history.
    fn note_in_turn_state(&self, reply: Digest) {
        let records = &self.store.records;
        let key = self.sighting.turn;
        let _lock = records.lock(key);
        let Some(held) = records.recent::<TurnState>(key) else {
            return;
        };
        let mut state = Arc::unwrap_or_clone(held);
        if let Some(visit) = state.visit_of(&self.origin.conversation) {
            visit.reply = Some(reply);
        }
        // A second visit stores the state, and the first one's reply with it.
        let kept = if state.visits.len() > 1 {
            Kept::InTheDatabase
        } else {
            self.kept
        };
        keep(&self.store, &self.origin, key, state, kept);
    }
}

pub fn file(store: &Store, origin: &Arc<Origin>, key: Key, sighting: Sighting, kept: Kept) {
    let _lock = store.records.lock(key.digest);
    let mut sightings = Arc::unwrap_or_clone(
        store
            .records
            .recent::<Sightings>(key.digest)
            .unwrap_or_default(),
    );
    sightings.add(key, sighting);
    keep(store, origin, key.digest, sightings, kept);
}

/// The sighting under the first of the `keys` that names one conversation, with its turn state.
pub async fn find(store: &Store, keys: &[Key]) -> Option<Sighted> {
    let mut rest = keys;
    while !rest.is_empty() {
        let digests: Vec<Digest> = rest.iter().map(|key| key.digest).collect();
        let (position, sightings) = store.records.first::<Sightings>(&digests).await?;
        if let Some(sighting) = sightings.only_one(rest[position]) {
            let state = store.records.get(sighting.turn).await;
            return Some(Sighted {
                sighting: sighting.clone(),
                state,
            });
        }
        rest = &rest[position + 1..];
    }
    None
}

fn keep<T: Record>(store: &Store, origin: &Arc<Origin>, key: Digest, value: T, kept: Kept) {
    match kept {
        Kept::InMemory => store.records.hold(origin, key, Arc::new(value)),
        Kept::InTheDatabase => store.records.put(origin, key, Arc::new(value)),
    }
}
