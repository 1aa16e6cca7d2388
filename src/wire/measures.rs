//! Caches of what was measured, so that a request pays only for what is new in it.
//!
//! One cache holds single messages. The other holds openings: the first messages of a history,
//! which are then recognised by one hash and not even split again. Both are keyed by a
//! cryptographic hash of the bytes, and hold none of them.

use std::ops::Range;
use std::sync::Arc;

use moka::sync::Cache;

use crate::model::{Api, Digest, Entry, Kind, Measure, Message, Part, Role};

/// The sizes of the caches trade memory against measuring a conversation again after it was
/// evicted. Both are chosen by judgement.
const MESSAGE_CACHE_BYTES: u64 = 32 << 20;
const OPENING_CACHE_BYTES: u64 = 48 << 20;
/// The least size of an opening, and the least by which it grows before it is stored again. A few
/// messages are cheap to read again, and an opening is not cheap to store. Chosen by judgement.
const SHORTEST_OPENING: usize = 16 << 10;
/// Clients move cache markers within their last messages, so this many are left out of an opening.
/// With fewer, openings would stop matching; with more, more is split again. Chosen by judgement.
const UNSETTLED_MESSAGES: usize = 4;

/// The format's path, or nothing for a text outside the history, and a hash.
type Key = (&'static str, Digest);
type ByKey<T> = Cache<Key, Arc<T>, foldhash::fast::RandomState>;

pub struct Measures {
    messages: ByKey<Measure>,
    openings: ByKey<Opening>,
}

/// A measure, and whether it had to be made.
pub struct Lookup {
    pub measure: Arc<Measure>,
    pub is_new: bool,
}

/// The first messages of a history, which later requests of its conversation begin with.
pub struct Opening {
    /// Each message's range of bytes, counted from the start of the history, and its measure.
    pub messages: Vec<(Range<usize>, Arc<Measure>)>,
    /// Has hashed the opening's bytes, so a longer opening only adds the rest.
    hasher: blake3::Hasher,
}

impl Opening {
    pub fn bytes(&self) -> usize {
        self.hasher.count() as usize
    }

    fn opens(&self, history: &str) -> bool {
        let start = history.as_bytes().get(..self.bytes());
        start.is_some_and(|bytes| blake3::hash(bytes) == self.hasher.finalize())
    }
}

impl Default for Measures {
    fn default() -> Self {
        Self {
            messages: cache(MESSAGE_CACHE_BYTES, measure_bytes),
            openings: cache(OPENING_CACHE_BYTES, opening_bytes),
        }
    }
}

impl Measures {
    /// `None` where the message cannot be read.
    pub fn message(&self, api: Api, raw: &str) -> Option<Lookup> {
        self.get_or_measure(api.path(), raw, || api.requests().decode(raw))
    }

    /// The measure of a text outside the history. `prepare` gives what the model reads of it.
    pub fn text(&self, raw: &str, prepare: fn(&str) -> String) -> Option<Arc<Measure>> {
        let found = self.get_or_measure("", raw, || {
            Some(Message {
                role: Role::System,
                parts: vec![Part::new(Kind::Text, prepare(raw))],
                ..Message::default()
            })
        })?;
        Some(found.measure)
    }

    /// A known opening of `history`, which is a body from its first message on.
    pub fn opening(&self, api: Api, history: &str) -> Option<Arc<Opening>> {
        /// Each further try halves the length. A shorter opening than that would save little.
        const TRIES: usize = 4;
        (0..TRIES)
            .map_while(|halvings| opening_key(api, history, history.len() >> halvings))
            .filter_map(|key| self.openings.get(&key))
            .find(|opening| opening.opens(history))
    }

    /// Stores the settled `entries` as an opening. They are slices of `history`, and begin with the
    /// messages of `known`.
    pub fn remember_opening(
        &self,
        api: Api,
        history: &str,
        entries: &[Entry],
        known: Option<&Opening>,
    ) {
        let settled = &entries[..entries.len().saturating_sub(UNSETTLED_MESSAGES)];
        let known_end = known.map_or(0, Opening::bytes);
        let end = settled.last().map_or(0, |last| range_in(history, last).end);
        if end < known_end + SHORTEST_OPENING {
            return;
        }
        let Some(key) = opening_key(api, history, end) else {
            return;
        };
        let mut hasher = known.map(|known| known.hasher.clone()).unwrap_or_default();
        hasher.update(&history.as_bytes()[known_end..end]);
        let messages = settled
            .iter()
            .map(|entry| (range_in(history, entry), entry.measure.clone()))
            .collect();
        self.openings
            .insert(key, Arc::new(Opening { messages, hasher }));
    }

    fn get_or_measure(
        &self,
        space: &'static str,
        raw: &str,
        decode: impl FnOnce() -> Option<Message>,
    ) -> Option<Lookup> {
        let key = (space, blake3::hash(raw.as_bytes()).into());
        if let Some(measure) = self.messages.get(&key) {
            return Some(Lookup {
                measure,
                is_new: false,
            });
        }
        let measure = Arc::new(Measure::of(&decode()?));
        self.messages.insert(key, measure.clone());
        Some(Lookup {
            measure,
            is_new: true,
        })
    }
}

/// The place of `entry` in the `history` that it is a slice of.
fn range_in(history: &str, entry: &Entry) -> Range<usize> {
    let start = entry.raw.as_ptr().addr() - history.as_ptr().addr();
    start..start + entry.raw.len()
}

/// The key of an opening of `length` bytes: a hash of the bytes just before the largest power of
/// two within it. A longer history has the same bytes there, so it finds the key without knowing
/// `length`. The first bytes would not do, since many conversations share their system prompt.
fn opening_key(api: Api, history: &str, length: usize) -> Option<Key> {
    /// Two conversations that agree in these bytes only evict each other. Chosen by judgement.
    const KEY_BYTES: usize = 1024;
    if length < SHORTEST_OPENING {
        return None;
    }
    let end = 1 << length.ilog2();
    Some((
        api.path(),
        Digest::of([&history.as_bytes()[end - KEY_BYTES..end]]),
    ))
}

/// A rough estimate of the memory that a cached measure holds.
fn measure_bytes(measure: &Measure) -> usize {
    const PER_MESSAGE: usize = 420;
    const PER_PART: usize = 200;
    let mut bytes = PER_MESSAGE;
    for part in &measure.parts {
        // A large part may get a preview, which is kept with its measure.
        let preview = part.text_tokens.min(8000) / 4;
        bytes += PER_PART + part.id.len() + part.name.len() + preview;
    }
    bytes
}

fn opening_bytes(opening: &Opening) -> usize {
    const HASHER_BYTES: usize = 2048;
    let measures = opening
        .messages
        .iter()
        .map(|(_, measure)| measure_bytes(measure));
    HASHER_BYTES + measures.sum::<usize>()
}

fn cache<T: Send + Sync + 'static>(bytes: u64, weigh: fn(&T) -> usize) -> ByKey<T> {
    Cache::builder()
        .max_capacity(bytes)
        .eviction_policy(moka::policy::EvictionPolicy::lru())
        .weigher(move |_, value: &Arc<T>| u32::try_from(weigh(value)).unwrap_or(u32::MAX))
        .build_with_hasher(Default::default())
}
