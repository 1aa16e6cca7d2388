//! What planning needs to know of a message without its text. Measures are cached across requests.

use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Digest, Kind, Message, Part, Reference, Role, Ties};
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
    pub has_document: bool,
    pub ties: Ties,
    pub parts: Box<[PartMeasure]>,
}

#[derive(Debug)]
pub struct PartMeasure {
    pub kind: Kind,
    pub id: Box<str>,
    pub name: Box<str>,
    /// Of the text alone.
    pub content: Digest,
    /// Of the kind, id and content. It names the part wherever in its message a client puts it.
    pub identity: Digest,
    pub text_tokens: Tokens,
    pub attachments: usize,
    pub attachment_tokens: Tokens,
    pub unreadable_tokens: Tokens,
    preview: Mutex<Option<((Tokens, bool), Counted)>>,
}

/// A text of weir's own, with its count.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Counted {
    pub text: Arc<str>,
    pub tokens: Tokens,
}

impl From<String> for Counted {
    fn from(text: String) -> Self {
        Self {
            tokens: tokens::count(&text),
            text: text.into(),
        }
    }
}

impl Measure {
    pub fn of(message: &Message) -> Self {
        let mut digest = Digest::of([[message.role as u8]]);
        let mut tokens = FRAME_TOKENS;
        let measure_part = |part: &Part| {
            let content = Digest::of([part.normal_text().as_bytes()]);
            let whole = part
                .attachments
                .iter()
                .fold(content, |sum, next| sum.then(next.digest));
            let is_blank =
                part.kind == Kind::Text && part.text.is_empty() && part.attachments.is_empty();
            if !part.kind.is_reasoning() && !is_blank {
                let pieces: [&[u8]; 5] = [
                    &digest.bytes(),
                    &[part.kind as u8],
                    part.id.as_bytes(),
                    part.name.as_bytes(),
                    &whole.bytes(),
                ];
                digest = Digest::of(pieces);
            }
            let measure = PartMeasure {
                kind: part.kind,
                id: part.id.as_str().into(),
                name: part.name.as_str().into(),
                content,
                identity: Digest::of([&[part.kind as u8], part.id.as_bytes(), &whole.bytes()]),
                text_tokens: tokens::count(&part.text),
                attachments: part.attachments.len(),
                attachment_tokens: part
                    .attachments
                    .iter()
                    .map(|attachment| attachment.tokens())
                    .sum(),
                unreadable_tokens: part.unreadable_tokens,
                preview: Mutex::default(),
            };
            tokens += measure.tokens();
            if part.kind == Kind::Call {
                tokens += FRAME_TOKENS + tokens::count(&part.name);
            }
            measure
        };
        let parts = message.parts.iter().map(measure_part).collect();
        let is_text = |part: &Part| {
            part.attachments.is_empty() && part.unreadable_tokens == 0 && part.kind != Kind::Opaque
        };
        let mut attachments = message.parts.iter().flat_map(|part| &part.attachments);
        Self {
            role: message.role,
            digest,
            tokens,
            is_all_text: message.parts.iter().all(is_text),
            has_document: attachments.any(|attachment| attachment.is_document),
            ties: message.ties.clone(),
            parts,
        }
    }

    pub fn has(&self, kind: Kind) -> bool {
        self.parts.iter().any(|part| part.kind == kind)
    }
}

impl PartMeasure {
    pub fn tokens(&self) -> Tokens {
        self.text_tokens + self.attachment_tokens + self.unreadable_tokens
    }

    pub fn reference(&self) -> Reference {
        self.content.reference()
    }

    /// Remembers the last preview that was made of this part, by its size and wording.
    pub fn memoized(&self, key: (Tokens, bool), make: impl FnOnce() -> Counted) -> Counted {
        if let Some((_, known)) = self
            .preview
            .lock()
            .as_ref()
            .filter(|(known, _)| *known == key)
        {
            return known.clone();
        }
        let made = make();
        *self.preview.lock() = Some((key, made.clone()));
        made
    }
}
