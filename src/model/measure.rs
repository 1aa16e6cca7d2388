//! The hashes and token counts of a message, which is all that planning needs of most messages.
//! Measures are cached across requests, so a message is decoded and counted once.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Attachment, Digest, Kind, Message, Part, Reference, Role, Ties};
use crate::text::tokens::{self, Tokens};

/// The tokens that a provider's chat template adds around a message, and around a call. This is the
/// usual estimate for OpenAI's models; the true number varies by model.
pub const MESSAGE_OVERHEAD: Tokens = 4;

#[derive(Debug)]
pub struct Measure {
    pub role: Role,
    /// The hash of the normal form: no cache markers, reasoning, key order or string-or-parts
    /// spelling. Stored state is found by it, so it must not change.
    pub digest: Digest,
    pub tokens: Tokens,
    /// Nothing in the message is priced by a guess.
    pub is_all_text: bool,
    pub has_document: bool,
    pub ties: Ties,
    pub parts: Box<[PartMeasure]>,
    /// The engine fills this in when it first asks, so that later requests need not decode the
    /// message.
    pub marks: OnceLock<Marks>,
    link: Mutex<Option<Link>>,
}

/// The step of a hash chain that a message last made.
#[derive(Clone, Copy, Debug)]
struct Link {
    before: Digest,
    after: Digest,
}

/// The signs in a message's text of an agent that has no tool role.
#[derive(Clone, Copy, Debug, Default)]
pub struct Marks {
    /// A bit for each known form that the text has: of a call in a reply, or else of an output.
    pub forms: u64,
    /// The output goes on with a request.
    pub joins_request: bool,
}

#[derive(Debug)]
pub struct PartMeasure {
    pub kind: Kind,
    pub id: Box<str>,
    pub name: Box<str>,
    /// The hash of the text alone.
    pub content: Digest,
    /// The hash of the kind, id, text and attachments, which names the part wherever in its message
    /// a client puts it.
    pub identity: Digest,
    pub text_tokens: Tokens,
    pub attachments: usize,
    pub attachment_tokens: Tokens,
    pub unreadable_tokens: Tokens,
    preview: Mutex<Option<Preview>>,
}

/// The last preview that was made of a part.
#[derive(Debug)]
struct Preview {
    key: (Tokens, bool),
    text: Counted,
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
    pub fn has_text(&self) -> bool {
        let mut parts = self.parts.iter();
        parts.any(|part| part.kind == Kind::Text && part.text_tokens > 0)
    }
    /// The link of a hash chain that follows `before` with this message. It is remembered, since each
    /// request of a conversation walks the same chain again.
    pub fn link_after(&self, before: Digest) -> Digest {
        let mut known = self.link.lock();
        if let Some(link) = *known
            && link.before == before
        {
            return link.after;
        }
        let after = before.then(self.digest);
        *known = Some(Link { before, after });
        after
    }
    pub fn of(message: &Message) -> Self {
        let mut digest = Digest::of([[message.role as u8]]);
        let mut tokens = MESSAGE_OVERHEAD;
        let mut parts = Vec::with_capacity(message.parts.len());
        for part in &message.parts {
            let hashes = PartHashes::of(part);
            if is_in_normal_form(part) {
                digest = hashes.added_to(digest, part);
            }
            let measure = PartMeasure::of(part, &hashes);
            tokens += measure.tokens();
            if part.kind == Kind::Call {
                tokens += MESSAGE_OVERHEAD + tokens::count(&part.name);
            }
            parts.push(measure);
        }
        let mut attachments = message.parts.iter().flat_map(|part| &part.attachments);
        Self {
            role: message.role,
            digest,
            tokens,
            is_all_text: message.parts.iter().all(is_countable),
            has_document: attachments.any(|attachment| attachment.is_document),
            ties: message.ties.clone(),
            parts: parts.into(),
            marks: OnceLock::new(),
            link: Mutex::default(),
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

    /// The preview that `make` gives, remembered until it is asked for with another `key`. The key
    /// is the preview's limit, and whether it points to weir's tools.
    pub fn memoized(&self, key: (Tokens, bool), make: impl FnOnce() -> Counted) -> Counted {
        if let Some(known) = &*self.preview.lock()
            && known.key == key
        {
            return known.text.clone();
        }
        let text = make();
        *self.preview.lock() = Some(Preview {
            key,
            text: text.clone(),
        });
        text
    }

    fn of(part: &Part, hashes: &PartHashes) -> Self {
        Self {
            kind: part.kind,
            id: part.id.as_str().into(),
            name: part.name.as_str().into(),
            content: hashes.text,
            identity: Digest::of([
                &[part.kind as u8],
                part.id.as_bytes(),
                &hashes.with_attachments.bytes(),
            ]),
            text_tokens: tokens::count(&part.text),
            attachments: part.attachments.len(),
            attachment_tokens: part.attachments.iter().map(Attachment::tokens).sum(),
            unreadable_tokens: part.unreadable_tokens,
            preview: Mutex::default(),
        }
    }
}

struct PartHashes {
    text: Digest,
    with_attachments: Digest,
}

impl PartHashes {
    fn of(part: &Part) -> Self {
        let text = Digest::of([part.normal_text().as_bytes()]);
        let mut with_attachments = text;
        for attachment in &part.attachments {
            with_attachments = with_attachments.then(attachment.digest);
        }
        Self {
            text,
            with_attachments,
        }
    }

    /// The hash of a message up to `part`, from that of the message before it.
    fn added_to(&self, before: Digest, part: &Part) -> Digest {
        let pieces: [&[u8]; 5] = [
            &before.bytes(),
            &[part.kind as u8],
            part.id.as_bytes(),
            part.name.as_bytes(),
            &self.with_attachments.bytes(),
        ];
        Digest::of(pieces)
    }
}

/// Clients drop reasoning and add or drop empty texts, so neither may change a message's hash.
fn is_in_normal_form(part: &Part) -> bool {
    let is_blank = part.kind == Kind::Text && part.text.is_empty() && part.attachments.is_empty();
    !part.kind.is_reasoning() && !is_blank
}

fn is_countable(part: &Part) -> bool {
    part.attachments.is_empty() && part.unreadable_tokens == 0 && part.kind != Kind::Opaque
}
