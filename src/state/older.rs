//! Records as formats 1 and 2 have them. They are read in place, and never written.

use serde::Deserialize;

use super::records::decode;
use crate::engine::limits::Lesson;
use crate::engine::overview::Notes;
use crate::engine::state::{Checkpoint, PrefixState};
use crate::engine::turn::{TurnState, Visit};
use crate::model::{Api, Counted, Digest, Kind, Part, Reference, Spans};
use crate::text::tokens::Tokens;

pub fn turn_state(body: &[u8]) -> anyhow::Result<TurnState> {
    /// Both formats had one conversation at each turn.
    #[derive(Deserialize)]
    struct Visitor {
        conversation: String,
        #[serde(default)]
        is_extended: bool,
    }
    let mut state: TurnState =
        decode(body).or_else(|_| decode::<Trail>(body).map(TurnState::from))?;
    if state.visits.is_empty() {
        let Visitor {
            conversation,
            is_extended,
        } = decode(body)?;
        state.visits.push(Visit {
            conversation,
            has_gone_on: is_extended,
            ..Visit::default()
        });
    }
    Ok(state)
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Trail {
    at: i64,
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
        let Trail {
            at,
            checkpoint,
            rounds,
            messages,
            received,
            forwarded,
            ..
        } = trail;
        let (fixed_digest, fixed_part_varies) = (trail.system, trail.system_varies);
        Self {
            at,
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
            has_unlisted_reply: trail.has_round,
            messages,
            received,
            forwarded,
            compaction: trail.compacted.then(String::new),
            ..Self::default()
        }
    }
}

impl From<SavedCheckpoint> for Checkpoint {
    fn from(
        SavedCheckpoint {
            checkpoint,
            retired_rounds,
        }: SavedCheckpoint,
    ) -> Self {
        let Compaction {
            cut,
            overview,
            reference,
            written: notes,
            rounds_from,
            recall,
        } = checkpoint;
        let gone = Spans::before(cut.resume, cut.anchor);
        Self {
            gone,
            overview,
            reference,
            notes,
            rounds_from,
            retired_rounds,
            recall,
            ..Self::default()
        }
    }
}

/// The key of the hidden round that `reply` to `history` came out of.
pub fn round_key(history: Digest, reply: &[&Part]) -> Digest {
    let (mut text, mut calls) = (String::new(), Digest::default());
    for part in reply {
        match part.kind {
            Kind::Text => text.extend(part.text.split_whitespace()),
            Kind::Call => {
                calls = calls.then(Digest::of([&*part.id, &part.name, &part.normal_text()]))
            }
            _ => {}
        }
    }
    history.then(calls.with(&text))
}

pub fn refusals_of_tools(model: &[u8]) -> Vec<Lesson> {
    let flags = decode::<serde_json::Value>(model).unwrap_or_default()["refuses_tools_on"].take();
    Api::ALL
        .into_iter()
        .filter(|api| flags[*api as usize] == true)
        .map(Lesson::RefusesTools)
        .collect()
}
