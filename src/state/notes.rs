//! Notes, filed under everything that their writer saw: the history that they cover, and their
//! binding.

use std::sync::Arc;

use super::{Origin, Record, Store};
use crate::engine::overview::Notes;
use crate::engine::schedule;
use crate::engine::state::Snapshot;
use crate::model::{Digest, Request};

impl Record for Notes {
    const KIND: &'static str = "written";

    fn weight(&self) -> usize {
        self.bytes()
    }
}

/// The notes that cover most of this history: stored ones, or else those of its checkpoint.
pub async fn newest(store: &Store, request: &Request, snapshot: &Snapshot) -> Option<Arc<Notes>> {
    let in_use = snapshot.notes_in_use();
    let covered = in_use.map_or(0, |notes| notes.covers);
    let bindings = bindings_that_serve(request, snapshot);
    let mut keys = Vec::new();
    for length in schedule::borders(&request.conversation).take_while(|length| *length > covered) {
        keys.extend(
            bindings
                .iter()
                .map(|binding| key(snapshot.chain[length], *binding)),
        );
    }
    match store.records.first(&keys).await {
        Some((_, notes)) => Some(notes),
        None => in_use.cloned().map(Arc::new),
    }
}

/// `history` names the messages that the notes cover.
pub fn put(store: &Store, origin: &Arc<Origin>, history: Digest, notes: Notes) {
    store
        .records
        .put(origin, key(history, notes.bound_to), Arc::new(notes));
}

/// The writer may have seen this fixed part, the system prompt alone, or neither.
fn bindings_that_serve(request: &Request, snapshot: &Snapshot) -> Vec<Option<Digest>> {
    let mut bindings = match snapshot.binding(request) {
        Some(fixed) => vec![Some(fixed), Some(request.system_digest), None],
        None => vec![None],
    };
    bindings.dedup();
    bindings
}

fn key(history: Digest, bound_to: Option<Digest>) -> Digest {
    history.then(bound_to.unwrap_or_default()).with("written")
}
