//! From a request's bytes to the neutral conversation.

use std::sync::Arc;

use bytes::Bytes;
use bytestring::ByteString;
use moka::sync::Cache;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::{Envelope, Format};
use crate::conversation::{Conversation, Digest, Entry, FRAME_TOKENS, Kind, Measure, Message, Part, Role};
use crate::json::{self, Object};
use crate::text::tokens::Tokens;

/// A longer history is forwarded unread.
pub const MAX_MESSAGES: usize = 500_000;
const CACHE_BYTES: u64 = 64 << 20;

/// A request split into its fields and messages, which is enough to route it.
pub struct Outline {
    pub format: &'static dyn Format,
    pub envelope: Envelope,
    /// The history stands here as `null`, to keep its place.
    fields: Vec<(ByteString, ByteString)>,
    messages: Vec<ByteString>,
}

pub struct Request {
    pub format: &'static dyn Format,
    pub envelope: Envelope,
    pub system: Vec<Entry>,
    pub conversation: Conversation,
    /// What the system prompt and the tools cost.
    pub fixed_tokens: Tokens,
    pub system_digest: Digest,
    /// The bytes of the history.
    pub size: usize,
    fields: Vec<(ByteString, ByteString)>,
}

impl Outline {
    pub fn parse(format: &'static dyn Format, body: Bytes) -> Option<Self> {
        let body = ByteString::try_from(body).ok()?;
        let text = body.trim_start_matches('\u{feff}');
        let history = format.history_field();
        let (fields, messages) = match split(text, Some(history)) {
            Some((fields, items)) => (fields, group(format, &body, &items)),
            None => {
                let (mut fields, _) = split(text, None)?;
                let (_, bare) = fields.iter_mut().find(|(key, _)| *key == history)?;
                let message = format.bare_history(std::mem::replace(bare, "null"))?;
                (fields, vec![message.into()])
            }
        };
        let envelope = format.envelope(&fields.iter().copied().collect());
        let own = |piece: &str| if piece == "null" { ByteString::from_static("null") } else { body.slice_ref(piece) };
        let fields = fields.into_iter().map(|(key, value)| (own(key), own(value))).collect();
        Some(Self { format, envelope, fields, messages })
    }

    /// Measures every message. `None` where one cannot be read, or there is none.
    pub fn read(self, measures: &Measures) -> Option<Request> {
        let Self { format, envelope, fields, messages } = self;
        if messages.is_empty() || messages.len() > MAX_MESSAGES {
            return None;
        }
        let size = messages.iter().map(|raw| raw.len()).sum();
        let entries = messages.into_iter().map(|raw| measures.entry(format, raw));
        let mut system: Vec<Entry> = entries.collect::<Option<_>>()?;
        let entries = system.split_off(system.iter().take_while(|entry| entry.role() == Role::System).count());
        let outside = envelope.system.as_deref().and_then(|text| measures.text(text, str::to_owned));
        let prompt = || system.iter().map(|entry| &entry.measure).chain(&outside);
        let counted = fields.iter().filter(|(key, _)| format.counted_fields().contains(&&**key));
        let tools = counted.filter_map(|(_, value)| measures.text(value, compact));
        let fixed_tokens = FRAME_TOKENS + prompt().cloned().chain(tools).map(|measure| measure.tokens).sum::<Tokens>();
        let system_digest = prompt().fold(Digest::default(), |sum, measure| sum.then(measure.digest));
        Some(Request {
            format,
            envelope,
            system,
            conversation: Conversation { entries },
            fixed_tokens,
            system_digest,
            size,
            fields,
        })
    }
}

impl Request {
    pub fn tokens(&self) -> Tokens {
        self.fixed_tokens + self.conversation.tokens(0..self.conversation.len())
    }

    pub fn fields(&self) -> Object<'_> {
        self.fields.iter().map(|(key, value)| (&**key, &**value)).collect()
    }
}

/// Measures by the hash of a message's bytes, so that a request pays only to count what is new in it.
pub struct Measures(Cache<(&'static str, Digest), Arc<Measure>, foldhash::fast::RandomState>);

impl Default for Measures {
    fn default() -> Self {
        let weigh = |_: &_, measure: &Arc<Measure>| {
            // An output that is large enough to get a preview keeps it here.
            let parts =
                measure.parts.iter().map(|part| 160 + part.id.len() + part.name.len() + part.text_tokens.min(8000) / 4);
            u32::try_from(400 + parts.sum::<usize>()).unwrap_or(u32::MAX)
        };
        let cache = Cache::builder().max_capacity(CACHE_BYTES).eviction_policy(moka::policy::EvictionPolicy::lru());
        Self(cache.weigher(weigh).build_with_hasher(Default::default()))
    }
}

impl Measures {
    pub fn entry(&self, format: &'static dyn Format, raw: ByteString) -> Option<Entry> {
        let measure = self.get(format.path(), &raw, || format.decode(&raw))?;
        Some(Entry::new(raw, measure, format))
    }

    fn text(&self, raw: &str, prepare: fn(&str) -> String) -> Option<Arc<Measure>> {
        self.get("", raw, || Some(Message { role: Role::System, parts: vec![Part::new(Kind::Text, prepare(raw))] }))
    }

    fn get(&self, space: &'static str, raw: &str, decode: impl FnOnce() -> Option<Message>) -> Option<Arc<Measure>> {
        let key = (space, blake3::hash(raw.as_bytes()).into());
        self.0.get(&key).or_else(|| {
            let measure = Arc::new(Measure::of(&decode()?));
            self.0.insert(key, measure.clone());
            Some(measure)
        })
    }
}

fn compact(json: &str) -> String {
    serde_json::from_str::<serde_json::Value>(json).map_or_else(|_| json.to_owned(), |value| value.to_string())
}

/// Items that belong together become one message: their bytes with the commas between them.
fn group(format: &dyn Format, body: &ByteString, items: &[&str]) -> Vec<ByteString> {
    let offset = |item: &str| item.as_ptr().addr() - body.as_ptr().addr();
    let runs = items.split_inclusive(|item| !format.joins_next(item));
    runs.filter_map(|run| Some(body.slice_ref(&body[offset(run.first()?)..offset(run.last()?) + run.last()?.len()])))
        .collect()
}

type Split<'a> = (Vec<(&'a str, &'a str)>, Vec<&'a str>);

/// The fields, and the items of the array `history`, in one pass over the body.
fn split<'a>(body: &'a str, history: Option<&'static str>) -> Option<Split<'a>> {
    let mut reader = serde_json::Deserializer::from_str(body);
    let split = reader.deserialize_map(SplitVisitor(history)).ok()?;
    reader.end().ok().map(|()| split)
}

struct SplitVisitor(Option<&'static str>);

impl<'de> Visitor<'de> for SplitVisitor {
    type Value = Split<'de>;

    fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("a request")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let (mut fields, mut items) = (Vec::new(), Vec::new());
        while let Some(key) = map.next_key::<&RawValue>()? {
            let key = json::escaped(key.get());
            if self.0 == Some(key) {
                items = map.next_value::<Vec<&RawValue>>()?.into_iter().map(RawValue::get).collect();
                fields.push((key, "null"));
            } else {
                fields.push((key, map.next_value::<&RawValue>()?.get()));
            }
        }
        Ok((fields, items))
    }
}
