//! First requests that leave nothing to remember but their conversation's id. Most never get a second, so they cost
//! no record. One that is forgotten, in a restart or under 16,000 newer ones, goes on as a new conversation.

use foldhash::HashMap;
use parking_lot::Mutex;

use super::turns::TurnState;
use crate::engine::state::PrefixState;
use crate::model::Digest;

const GENERATION: usize = 16_384;

/// It owns no allocation, so that a generation is dropped at no cost.
#[derive(Clone, Copy)]
struct Opener {
    conversation: u128,
    prefix: PrefixState,
    messages: usize,
}

/// The current generation, and the one before.
#[derive(Default)]
pub struct Openers(Mutex<[HashMap<Digest, Opener>; 2]>);

impl Openers {
    pub fn put(&self, key: Digest, conversation: &str, prefix: PrefixState, messages: usize) {
        let Ok(conversation) = u128::from_str_radix(conversation, 16) else { return };
        let generations = &mut *self.0.lock();
        if generations[0].len() >= GENERATION {
            generations.swap(0, 1);
            generations[0].clear();
        }
        generations[0].insert(key, Opener { conversation, prefix, messages });
    }

    pub fn get(&self, key: Digest) -> Option<TurnState> {
        let Opener { conversation, prefix, messages } =
            self.0.lock().iter().find_map(|openers| openers.get(&key).copied())?;
        Some(TurnState {
            conversation: format!("{conversation:024x}"),
            at: prefix.at,
            prefixes: vec![prefix],
            messages,
            received: prefix.received,
            forwarded: prefix.forwarded,
            ..TurnState::default()
        })
    }

    pub fn clear(&self) {
        self.0.lock().iter_mut().for_each(HashMap::clear);
    }
}
