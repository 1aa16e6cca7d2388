//! Remembers what was measured, so that a request pays only for what is new in it.
//! Everything here is found by a cryptographic hash of the bytes, and holds none of them.

use std::ops::Range;
use std::sync::Arc;

use moka::sync::Cache;

use crate::model::{Api, Digest, Entry, Kind, Measure, Message, Part, Role};

const MESSAGE_CACHE_BYTES: u64 = 32 << 20;
const OPENING_CACHE_BYTES: u64 = 48 << 20;
/// A shorter history is read quicker than it is looked up.
const SHORTEST_OPENING: usize = 16 << 10;
/// Clients move cache markers within their last messages, so those are left out of an opening.
const UNSETTLED_MESSAGES: usize = 4;
const LANDMARK_BYTES: usize = 1024;

type Key = (&'static str, Digest);

pub struct Measures {
    messages: Cache<Key, Arc<Measure>, foldhash::fast::RandomState>,
    openings: Cache<Key, Arc<Opening>, foldhash::fast::RandomState>,
}

/// The first messages of a history, which later requests of its conversation begin with.
pub struct Opening {
    /// Each message with its place, counted from the start of the history.
    pub messages: Vec<(Range<usize>, Arc<Measure>)>,
    /// Has taken in the opening's bytes, and can go on from there.
    hasher: blake3::Hasher,
}

impl Opening {
    pub fn bytes(&self) -> usize {
        self.hasher.count() as usize
    }
}

impl Default for Measures {
    fn default() -> Self {
        Self {
            messages: cache(MESSAGE_CACHE_BYTES, weight),
            openings: cache(OPENING_CACHE_BYTES, |opening| {
                2048 + opening
                    .messages
                    .iter()
                    .map(|(_, measure)| weight(measure))
                    .sum::<usize>()
            }),
        }
    }
}

impl Measures {
    pub fn message(&self, api: Api, raw: &str, on_new: impl FnOnce()) -> Option<Arc<Measure>> {
        self.get(api.path(), raw, || {
            on_new();
            api.requests().decode(raw)
        })
    }

    /// Of what `prepare` makes of a text outside the history.
    pub fn text(&self, raw: &str, prepare: fn(&str) -> String) -> Option<Arc<Measure>> {
        self.get("", raw, || {
            Some(Message {
                role: Role::System,
                parts: vec![Part::new(Kind::Text, prepare(raw))],
                ..Message::default()
            })
        })
    }

    /// A known opening of `history`, which is a body from its first message on.
    pub fn opening(&self, api: Api, history: &str) -> Option<Arc<Opening>> {
        let lengths = std::iter::successors(Some(history.len()), |length| Some(length / 2));
        let keys = lengths
            .map_while(|length| landmark(api, history, length))
            .take(4);
        let is_its_own = |known: &Arc<Opening>| {
            history
                .as_bytes()
                .get(..known.bytes())
                .is_some_and(|bytes| blake3::hash(bytes) == known.hasher.finalize())
        };
        keys.filter_map(|key| self.openings.get(&key))
            .find(is_its_own)
    }

    /// `entries` are slices of `history`, and begin with `known`.
    pub fn remember_opening(
        &self,
        api: Api,
        history: &str,
        entries: &[Entry],
        known: Option<&Opening>,
    ) {
        let place = |entry: &Entry| {
            let start = entry.raw.as_ptr().addr() - history.as_ptr().addr();
            start..start + entry.raw.len()
        };
        let settled = &entries[..entries.len().saturating_sub(UNSETTLED_MESSAGES)];
        let (from, to) = (
            known.map_or(0, Opening::bytes),
            settled.last().map_or(0, |last| place(last).end),
        );
        // A few messages are cheap to read again, and an opening is not cheap to store.
        if let Some(key) = landmark(api, history, to).filter(|_| to >= from + SHORTEST_OPENING) {
            let mut hasher = known.map(|known| known.hasher.clone()).unwrap_or_default();
            hasher.update(&history.as_bytes()[from..to]);
            let messages = settled
                .iter()
                .map(|entry| (place(entry), entry.measure.clone()))
                .collect();
            self.openings
                .insert(key, Arc::new(Opening { messages, hasher }));
        }
    }

    fn get(
        &self,
        space: &'static str,
        raw: &str,
        decode: impl FnOnce() -> Option<Message>,
    ) -> Option<Arc<Measure>> {
        let key = (space, blake3::hash(raw.as_bytes()).into());
        self.messages.get(&key).or_else(|| {
            let measure = Arc::new(Measure::of(&decode()?));
            self.messages.insert(key, measure.clone());
            Some(measure)
        })
    }
}

/// An opening is filed under the bytes just before the largest power of two within it. A longer
/// history has the same bytes there, and unlike its first bytes they are not a prompt that many share.
fn landmark(api: Api, history: &str, length: usize) -> Option<Key> {
    let end = 1 << (length >= SHORTEST_OPENING).then(|| length.ilog2())?;
    Some((
        api.path(),
        Digest::of([&history.as_bytes()[end - LANDMARK_BYTES..end]]),
    ))
}

fn weight(measure: &Measure) -> usize {
    // An output that is large enough to get a preview keeps it here.
    let parts = measure
        .parts
        .iter()
        .map(|part| 200 + part.id.len() + part.name.len() + part.text_tokens.min(8000) / 4);
    360 + parts.sum::<usize>()
}

fn cache<T: Send + Sync + 'static>(
    bytes: u64,
    weigh: fn(&T) -> usize,
) -> Cache<Key, Arc<T>, foldhash::fast::RandomState> {
    let builder = Cache::builder()
        .max_capacity(bytes)
        .eviction_policy(moka::policy::EvictionPolicy::lru());
    builder
        .weigher(move |_, value: &Arc<T>| u32::try_from(weigh(value)).unwrap_or(u32::MAX))
        .build_with_hasher(Default::default())
}
