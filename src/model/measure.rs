//! What planning needs to know of a message without its text. Measures are cached across requests.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{Digest, Kind, Message, Part, Reference, Role};
use crate::text::tokens::{self, Tokens};

/// What providers add around a message, and around a call.
pub const FRAME_TOKENS: Tokens = 4;

#[derive(Debug)]
pub struct Measure {
    pub role: Role,
    /// Of the normal form: no cache markers, reasoning, key order or string-or-parts spelling.
    pub digest: Digest,
    pub tokens: Tokens,
    /// Nothing in it is priced by a guess.
    pub is_all_text: bool,
    pub parts: Box<[PartMeasure]>,
}

#[derive(Debug)]
pub struct PartMeasure {
    pub kind: Kind,
    pub id: Box<str>,
    pub name: Box<str>,
    pub content: Digest,
    pub text_tokens: Tokens,
    pub attachment_tokens: Tokens,
    stand_in: Mutex<Option<((Tokens, bool), StandIn)>>,
}

/// Text that is sent in place of other text, with its count.
#[derive(Clone, Debug, serde::Deserialize, serde::Serialize)]
pub struct StandIn {
    pub text: Arc<str>,
    pub tokens: Tokens,
}

impl From<String> for StandIn {
    fn from(text: String) -> Self {
        Self { tokens: tokens::count(&text), text: text.into() }
    }
}

impl Measure {
    pub fn of(message: &Message) -> Self {
        let parts: Box<[PartMeasure]> = message.parts.iter().map(PartMeasure::of).collect();
        let mut digest = Digest::of([[message.role as u8]]);
        let mut tokens = FRAME_TOKENS;
        for (part, measure) in message.parts.iter().zip(&parts) {
            tokens += measure.text_tokens + measure.attachment_tokens + part.unreadable_tokens;
            if part.kind == Kind::Call {
                tokens += FRAME_TOKENS + tokens::count(&part.name);
            }
            let is_blank = part.kind == Kind::Text && part.text.is_empty() && part.attachments.is_empty();
            if !part.kind.is_reasoning() && !is_blank {
                let content = part.attachments.iter().fold(measure.content, |sum, next| sum.then(next.digest));
                let pieces: [&[u8]; 5] =
                    [&digest.bytes(), &[part.kind as u8], part.id.as_bytes(), part.name.as_bytes(), &content.bytes()];
                digest = Digest::of(pieces);
            }
        }
        let is_all_text = message
            .parts
            .iter()
            .all(|part| part.attachments.is_empty() && part.unreadable_tokens == 0 && part.kind != Kind::Opaque);
        Self { role: message.role, digest, tokens, is_all_text, parts }
    }

    pub fn has(&self, kind: Kind) -> bool {
        self.parts.iter().any(|part| part.kind == kind)
    }
}

impl PartMeasure {
    fn of(part: &Part) -> Self {
        Self {
            kind: part.kind,
            id: part.id.as_str().into(),
            name: part.name.as_str().into(),
            content: Digest::of([part.normal_text().as_bytes()]),
            text_tokens: tokens::count(&part.text),
            attachment_tokens: part.attachments.iter().map(|attachment| attachment.tokens()).sum(),
            stand_in: Mutex::default(),
        }
    }

    pub fn reference(&self) -> Reference {
        self.content.reference()
    }

    /// Remembers the last stand-in that was made for this part, by its size and wording.
    pub fn memoized(&self, key: (Tokens, bool), make: impl FnOnce() -> StandIn) -> StandIn {
        if let Some((_, known)) = self.stand_in.lock().as_ref().filter(|(known, _)| *known == key) {
            return known.clone();
        }
        let made = make();
        *self.stand_in.lock() = Some((key, made.clone()));
        made
    }
}
