//! Records as format 1 has them. They are read in place, and never written.

use serde::Deserialize;

use super::turns::TurnState;
use crate::engine::overview::Notes;
use crate::engine::state::{Checkpoint, PrefixState};
use crate::model::{Counted, Digest, Kind, Part, Reference, Spans};
use crate::text::tokens::Tokens;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Trail {
    conversation: String,
    at: i64,
    is_extended: bool,
    pins: PrefixState,
    checkpoint: Option<Digest>,
    rounds: Vec<(usize, Digest)>,
    has_round: bool,
    system: Digest,
    system_varies: bool,
    messages: usize,
    received: Tokens,
    forwarded: Tokens,
    compacted: bool,
}

#[derive(Deserialize)]
pub struct SavedCheckpoint {
    checkpoint: Compaction,
    retired_rounds: Vec<Digest>,
}

/// Its edits name parts by position, so they are left behind. A request that needs them is compacted again.
#[derive(Deserialize)]
struct Compaction {
    cut: Cut,
    overview: Option<Counted>,
    reference: Reference,
    written: Option<Notes>,
    rounds_from: usize,
    recall: bool,
}

#[derive(Deserialize)]
struct Cut {
    anchor: Option<usize>,
    resume: usize,
}

impl From<Trail> for TurnState {
    fn from(trail: Trail) -> Self {
        let Trail { conversation, at, is_extended, checkpoint, rounds, messages, received, forwarded, .. } = trail;
        let (fixed_digest, fixed_part_varies) = (trail.system, trail.system_varies);
        Self {
            conversation,
            at,
            is_extended,
            additions: Vec::new(),
            prefixes: vec![PrefixState {
                fixed_digest,
                fixed_part_varies,
                checkpoint,
                at,
                received,
                forwarded,
                ..trail.pins
            }],
            rounds,
            replies: Vec::new(),
            has_unlisted_reply: trail.has_round,
            is_observed: false,
            shown: None,
            messages,
            received,
            forwarded,
            compaction: trail.compacted.then(String::new),
        }
    }
}

impl From<SavedCheckpoint> for Checkpoint {
    fn from(SavedCheckpoint { checkpoint, retired_rounds }: SavedCheckpoint) -> Self {
        let Compaction { cut, overview, reference, written: notes, rounds_from, recall } = checkpoint;
        let gone = Spans::before(cut.resume, cut.anchor);
        Self { gone, overview, reference, notes, rounds_from, retired_rounds, recall, ..Self::default() }
    }
}

/// The key of the hidden round that `reply` to `history` came out of.
pub fn round_key(history: Digest, reply: &[&Part]) -> Digest {
    let (mut text, mut calls) = (String::new(), Digest::default());
    for part in reply {
        match part.kind {
            Kind::Text => text.extend(part.text.split_whitespace()),
            Kind::Call => calls = calls.then(Digest::of([&*part.id, &part.name, &part.normal_text()])),
            _ => {}
        }
    }
    history.then(calls.with(&text))
}
