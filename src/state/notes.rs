//! Notes, filed under everything that their writer saw.

use std::sync::Arc;

use super::{Origin, Record, Store};
use crate::engine::overview::Notes;
use crate::engine::schedule;
use crate::engine::state::Snapshot;
use crate::model::{Digest, Request};

const MOST_LENGTHS: usize = 384;

impl Record for Notes {
    const KIND: &'static str = "written";

    fn weight(&self) -> usize {
        self.bytes()
    }
}

/// The notes that cover most of this history: stored ones, or else those of its checkpoint.
pub async fn newest(store: &Store, request: &Request, snapshot: &Snapshot) -> Option<Arc<Notes>> {
    let in_use = snapshot
        .checkpoint
        .as_ref()
        .and_then(|checkpoint| checkpoint.notes.as_ref());
    // Format 1 bound notes to the system prompt alone.
    let mut bindings = vec![
        snapshot.binding(request),
        snapshot.binding(request).map(|_| request.system_digest),
        None,
    ];
    bindings.dedup();
    let lengths = schedule::borders(&request.conversation)
        .take_while(|length| *length > in_use.map_or(0, |notes| notes.covers));
    let keys: Vec<Digest> = lengths
        .take(MOST_LENGTHS)
        .flat_map(|length| {
            bindings
                .iter()
                .map(move |bound_to| key(snapshot.chain[length], *bound_to))
        })
        .collect();
    store
        .records
        .first(&keys)
        .await
        .map(|(_, notes)| notes)
        .or_else(|| in_use.cloned().map(Arc::new))
}

/// `history` names the messages that they cover.
pub fn put(store: &Store, origin: &Arc<Origin>, history: Digest, notes: Notes) {
    store
        .records
        .put(origin, key(history, notes.bound_to), Arc::new(notes));
}

fn key(history: Digest, bound_to: Option<Digest>) -> Digest {
    history.then(bound_to.unwrap_or_default()).with("written")
}
