//! Splits a history into messages and measures them, skipping the work that an earlier request of
//! the same conversation has done.

use std::sync::Arc;

use bytestring::ByteString;

use crate::json::Cursor;
use crate::model::{Api, Entry};
use crate::wire::measures::{Measures, Opening};

/// A history with more new messages, or more parts in them, is forwarded unread. Both limits bound
/// memory, and are meant to be far above any real conversation.
const MOST_MESSAGES: usize = 500_000;
const MOST_PARTS: usize = 1_000_000;

/// A shorter history bypasses the cache of measures: counting it again costs less than filing it.
/// The break-even point is chosen by judgement.
const SHORTEST_CACHED: usize = 3 << 10;

/// About how many times quicker it is to scan or hash bytes than to count their tokens. A rough
/// figure, chosen by judgement, that only decides where `work::Cpu` runs a piece of work.
pub const SCAN_SPEEDUP: usize = 32;

/// A history whose messages are found, but not yet measured.
#[derive(Default)]
pub struct History {
    /// The body from the first message on. Empty for a history that is no array.
    source: ByteString,
    /// The first messages, where an earlier request began with the same bytes.
    known: Option<Arc<Opening>>,
    /// The messages after the known ones.
    new: Vec<ByteString>,
}

pub struct Measured {
    pub entries: Vec<Entry>,
    /// About how many bytes of their text weir had not seen before.
    pub new_bytes: usize,
}

impl History {
    /// Reads the value at `cursor`, which is a position in `body`, and moves past it.
    pub fn parse(
        api: Api,
        body: &ByteString,
        cursor: &mut Cursor<'_>,
        measures: &Measures,
    ) -> Option<Self> {
        if cursor.take('[').is_none() {
            let message = api.requests().bare_history(cursor.value()?)?;
            return Some(Self {
                new: vec![message.into()],
                ..Self::default()
            });
        }
        let source = body.slice_ref(cursor.0);
        let known = measures.opening(api, &source);
        if let Some(opening) = &known {
            cursor.0 = &cursor.0[opening.bytes()..];
        }
        let mut new = Vec::new();
        while cursor.take(']').is_none() {
            if new.len() >= MOST_MESSAGES {
                return None;
            }
            let follows_a_message = known.is_some() || !new.is_empty();
            if follows_a_message {
                cursor.take(',')?;
            }
            new.push(body.slice_ref(next_message(api, cursor)?));
        }
        Some(Self { source, known, new })
    }

    /// An estimate of the work in [`Self::measure`], in bytes of text to count.
    pub fn work(&self, api: Api) -> usize {
        self.new.iter().map(|raw| work_for_message(api, raw)).sum()
    }

    /// `None` where a message cannot be read, or there are too many parts.
    pub fn measure(self, api: Api, measures: &Measures) -> Option<Measured> {
        /// Text seldom has more bytes to a token. The rest of a message is taken for pictures.
        const MOST_BYTES_PER_TOKEN: usize = 8;
        let codec = api.requests();
        let known = self
            .known
            .as_deref()
            .map_or(&[][..], |opening| &opening.messages);
        let mut entries = Vec::with_capacity(known.len() + self.new.len());
        for (place, measure) in known {
            let raw = self.source.slice_ref(&self.source[place.clone()]);
            entries.push(Entry::new(raw, measure.clone(), codec));
        }
        let mut new_bytes = 0;
        if self.is_short() {
            for raw in self.new {
                entries.push(Entry::decoded(raw, codec)?);
            }
            return Some(Measured { entries, new_bytes });
        }
        let mut parts_left = MOST_PARTS;
        for raw in self.new {
            let found = measures.message(api, &raw)?;
            if found.is_new {
                new_bytes += raw
                    .len()
                    .min(found.measure.tokens.saturating_mul(MOST_BYTES_PER_TOKEN));
            }
            parts_left = parts_left.checked_sub(found.measure.parts.len())?;
            entries.push(Entry::new(raw, found.measure, codec));
        }
        measures.remember_opening(api, &self.source, &entries, self.known.as_deref());
        Some(Measured { entries, new_bytes })
    }

    fn is_short(&self) -> bool {
        self.known.is_none()
            && self.new.iter().map(|raw| raw.len()).sum::<usize>() < SHORTEST_CACHED
    }
}

/// The bytes of the message at `cursor`. Where several items form one message, such as reasoning
/// and the call after it, these are all the items with the commas between them.
fn next_message<'a>(api: Api, cursor: &mut Cursor<'a>) -> Option<&'a str> {
    let start = cursor.0;
    loop {
        let item = cursor.value()?;
        let goes_on = api.requests().joins_next(item, cursor.0) && cursor.take(',').is_some();
        if !goes_on {
            return Some(&start[..start.len() - cursor.0.len()]);
        }
    }
}

/// Pictures are only scanned and hashed, so a large message is decoded to see how much is text.
fn work_for_message(api: Api, raw: &str) -> usize {
    /// A smaller message is taken for text, which spares decoding it twice. Chosen by judgement.
    const MAY_BE_PICTURES: usize = 128 << 10;
    if raw.len() >= MAY_BE_PICTURES
        && let Some(message) = api.requests().decode(raw)
    {
        let text_bytes: usize = message.parts.iter().map(|part| part.text.len()).sum();
        return raw.len() / SCAN_SPEEDUP + text_bytes;
    }
    raw.len()
}
