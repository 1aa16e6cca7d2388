//! From a request's bytes to the neutral conversation.

use std::sync::Arc;

use bytes::Bytes;
use bytestring::ByteString;

use super::measures::{Measures, Opening};
use super::{RequestCodec, markers, tools};
use crate::json::{self, Cursor, Object};
use crate::model::{
    Api, Catalog, Conversation, Digest, Entry, Envelope, FRAME_TOKENS, Request, Role,
};
use crate::text::tokens::Tokens;

/// A longer history is forwarded unread.
const MOST_MESSAGES: usize = 500_000;
const MOST_PARTS: usize = 1_000_000;
const MOST_FIELDS: usize = 1000;
/// A shorter history is counted quicker than it is filed in the cache of measures.
const SHORTEST_CACHED: usize = 3 << 10;
/// How many times quicker it is to scan or hash bytes than to count their tokens.
pub const SCAN_SPEEDUP: usize = 32;

/// A request split into its fields and messages, which is enough to route it.
pub struct Outline {
    api: Api,
    pub envelope: Envelope,
    /// The history stands here as `null`, to keep its place.
    fields: Vec<(ByteString, ByteString)>,
    history: History,
}

#[derive(Default)]
struct History {
    /// The body from the first message on; empty for a history that is no array.
    source: ByteString,
    known: Option<Arc<Opening>>,
    /// The messages after the known ones.
    new: Vec<ByteString>,
}

/// A request, with what it takes to write it again.
pub struct Parsed {
    pub request: Request,
    pub codec: &'static dyn RequestCodec,
    /// The leading system messages, and all up to a provider's sealed summary. None of them is ever cut.
    pub system: Vec<Entry>,
    /// The bytes of the history.
    pub size: usize,
    /// The text in them that weir had not seen before.
    pub new_bytes: usize,
    fields: Vec<(ByteString, ByteString)>,
}

impl Outline {
    pub fn parse(api: Api, body: Bytes, measures: &Measures) -> Option<Self> {
        let codec = api.requests();
        let body = ByteString::try_from(body).ok()?;
        let mut cursor = Cursor(body.trim_start_matches('\u{feff}'));
        let (mut fields, mut history) = (Vec::new(), History::default());
        cursor.take('{')?;
        loop {
            let key = cursor
                .value()
                .filter(|key| key.starts_with('"') && fields.len() < MOST_FIELDS)
                .map(json::escaped)?;
            cursor.take(':')?;
            let value = if key == codec.names().history {
                history = History::parse(api, &body, &mut cursor, measures)?;
                ByteString::from_static("null")
            } else {
                body.slice_ref(cursor.value()?)
            };
            fields.push((body.slice_ref(key), value));
            if cursor.take(',').is_none() {
                break;
            }
        }
        cursor.take('}').filter(|()| cursor.0.is_empty())?;
        Some(Self {
            api,
            envelope: codec.envelope(&as_object(&fields)),
            fields,
            history,
        })
    }

    pub fn fields(&self) -> Object<'_> {
        as_object(&self.fields)
    }

    /// About how much text `read` has to count. Pictures, and the opening of a known history, take no counting.
    pub fn work(&self) -> usize {
        const MAY_BE_PICTURES: usize = 128 << 10;
        let text = |raw: &ByteString| {
            let message = (raw.len() >= MAY_BE_PICTURES)
                .then(|| self.api.requests().decode(raw))
                .flatten();
            message.map_or(raw.len(), |message| {
                raw.len() / SCAN_SPEEDUP
                    + message
                        .parts
                        .iter()
                        .map(|part| part.text.len())
                        .sum::<usize>()
            })
        };
        self.history.new.iter().map(text).sum::<usize>()
            + self
                .fields
                .iter()
                .map(|(_, value)| value.len())
                .sum::<usize>()
                / 8
    }

    /// Measures every message. `None` where one cannot be read, or there is none and no link either.
    pub fn read(self, measures: &Measures) -> Option<Parsed> {
        let Self {
            api,
            mut envelope,
            fields,
            history: History { source, known, new },
        } = self;
        let codec = api.requests();
        let settled = known.iter().flat_map(|known| &known.messages);
        let mut system: Vec<Entry> =
            Vec::with_capacity(known.as_ref().map_or(0, |known| known.messages.len()) + new.len());
        system.extend(settled.map(|(place, measure)| {
            Entry::new(
                source.slice_ref(&source[place.clone()]),
                measure.clone(),
                codec,
            )
        }));
        let (mut parts_left, mut new_bytes) = (MOST_PARTS, 0);
        let is_short =
            known.is_none() && new.iter().map(|raw| raw.len()).sum::<usize>() < SHORTEST_CACHED;
        for raw in new {
            if is_short {
                system.push(Entry::decoded(raw, codec)?);
                continue;
            }
            let mut is_new = false;
            let measure = measures.message(api, &raw, || is_new = true)?;
            new_bytes += if is_new {
                raw.len().min(measure.tokens.saturating_mul(8))
            } else {
                0
            };
            parts_left = parts_left.checked_sub(measure.parts.len())?;
            system.push(Entry::new(raw, measure, codec));
        }
        (!system.is_empty() || envelope.continues.is_some()).then_some(())?;
        measures.remember_opening(api, &source, &system, known.as_deref());
        let size = system.iter().map(|entry| entry.raw.len()).sum();
        envelope.tools.extend(
            system
                .iter()
                .flat_map(|entry| &entry.measure.ties.declares)
                .cloned(),
        );
        let prompt_length = system
            .iter()
            .take_while(|entry| entry.role() == Role::System)
            .count();
        let summary_end = system
            .iter()
            .rposition(|entry| entry.role() == Role::Summary)
            .map_or(0, |index| index + 1);
        let conversation = Conversation {
            entries: system.split_off(prompt_length.max(summary_end)),
        };
        system.shrink_to_fit();
        let request = request(
            api,
            envelope,
            &as_object(&fields),
            &system,
            conversation,
            measures,
        );
        Some(Parsed {
            request,
            codec,
            system,
            size,
            new_bytes,
            fields,
        })
    }
}

/// Works out the fixed part.
fn request(
    api: Api,
    envelope: Envelope,
    fields: &Object<'_>,
    system: &[Entry],
    conversation: Conversation,
    measures: &Measures,
) -> Request {
    let codec = api.requests();
    let outside = codec
        .system_prompt(fields)
        .and_then(|text| measures.text(&text, str::to_owned));
    let prompt = || system.iter().map(|entry| &entry.measure).chain(&outside);
    let system_digest = prompt().fold(Digest::default(), |sum, measure| sum.then(measure.digest));
    let (mut fixed_digest, mut list) = (system_digest, None);
    let mut outside_tokens = FRAME_TOKENS + prompt().map(|measure| measure.tokens).sum::<Tokens>();
    for key in codec.names().counted {
        if let Some(measure) = fields
            .get(key)
            .and_then(|field| measures.text(field, tools::in_prompt))
        {
            outside_tokens += measure.tokens;
            if matches!(*key, "tools" | "functions") {
                fixed_digest = fixed_digest.then(measure.digest);
                list.get_or_insert(measure);
            }
        }
    }
    if envelope.deferred_tools > 0 {
        let loads: foldhash::HashSet<&str> = conversation
            .entries
            .iter()
            .flat_map(|entry| &entry.measure.ties.loads)
            .map(String::as_str)
            .collect();
        let loaded = tools::loaded(fields.get("tools").filter(|_| !loads.is_empty()), |name| {
            loads.contains(name)
        });
        outside_tokens += loaded
            .filter_map(|raw| measures.text(raw, json::compact))
            .map(|tool| tool.tokens)
            .sum::<Tokens>();
    }
    let fixed_messages = conversation.fixed();
    let inside_tokens: Tokens = fixed_messages
        .iter()
        .map(|index| conversation.entries[*index].measure.tokens)
        .sum();
    Request {
        api,
        envelope,
        cache: markers::asked_cache(fields, &conversation.entries),
        tokens: outside_tokens + conversation.tokens(0..conversation.len()),
        conversation,
        fixed_messages,
        leading_messages: system.len(),
        fixed_tokens: outside_tokens + inside_tokens,
        system_digest,
        fixed_digest,
        tools_digest: list.as_ref().map(|list| list.digest).unwrap_or_default(),
        tools_tokens: list.map_or(0, |list| list.tokens),
        catalog: None,
    }
}

impl History {
    fn parse(
        api: Api,
        body: &ByteString,
        cursor: &mut Cursor<'_>,
        measures: &Measures,
    ) -> Option<Self> {
        if cursor.take('[').is_none() {
            return Some(Self {
                new: vec![api.requests().bare_history(cursor.value()?)?.into()],
                ..Self::default()
            });
        }
        let source = body.slice_ref(cursor.0);
        let known = measures.opening(api, &source);
        cursor.0 = &cursor.0[known.as_deref().map_or(0, Opening::bytes)..];
        let (mut new, mut run) = (Vec::new(), None);
        let mut is_first = known.is_none();
        while cursor.take(']').is_none() {
            if !std::mem::take(&mut is_first) {
                cursor.take(',')?;
            }
            // Items that belong together become one message: their bytes with the commas between them.
            let start: &str = run.take().unwrap_or(cursor.0);
            let item = cursor.value().filter(|_| new.len() < MOST_MESSAGES)?;
            if api.requests().joins_next(item, cursor.0)
                && cursor.0.trim_ascii_start().starts_with(',')
            {
                run = Some(start);
            } else {
                new.push(body.slice_ref(&start[..start.len() - cursor.0.len()]));
            }
        }
        Some(Self { source, known, new })
    }
}

impl Parsed {
    pub fn from_bytes(api: Api, body: Bytes, measures: &Measures) -> Option<Self> {
        Outline::parse(api, body, measures)?.read(measures)
    }

    /// The same request with `list` as its tools, which stands for those in `catalog`.
    pub fn deferring(&self, catalog: Arc<Catalog>, list: ByteString) -> Self {
        let (request, copy) = (&self.request, |entries: &[Entry]| {
            entries.iter().map(Entry::undecoded).collect()
        });
        let request = Request {
            envelope: Envelope {
                deferred_tools: catalog.tools.len().saturating_sub(2),
                ..request.envelope.clone()
            },
            conversation: Conversation {
                entries: copy(&request.conversation.entries),
            },
            fixed_messages: request.fixed_messages.clone(),
            fixed_tokens: request.fixed_tokens.saturating_sub(catalog.saved),
            catalog: Some(catalog),
            ..*request
        };
        let fields = self.fields.iter().map(|(key, value)| {
            (
                key.clone(),
                if key == "tools" { &list } else { value }.clone(),
            )
        });
        Self {
            request,
            system: copy(&self.system),
            fields: fields.collect(),
            ..*self
        }
    }

    pub fn field(&self, name: &str) -> Option<ByteString> {
        self.fields
            .iter()
            .rfind(|(key, _)| key == name)
            .map(|(_, value)| value.clone())
    }

    pub fn system_text(&self) -> String {
        let inside = self
            .system
            .iter()
            .map(|entry| entry.message().text().to_owned());
        self.codec
            .system_prompt(&self.fields())
            .into_iter()
            .chain(inside)
            .collect::<Vec<_>>()
            .join("\n")
    }

    pub fn fields(&self) -> Object<'_> {
        as_object(&self.fields)
    }
}

fn as_object(fields: &[(ByteString, ByteString)]) -> Object<'_> {
    fields
        .iter()
        .map(|(key, value)| (&**key, &**value))
        .collect()
}
