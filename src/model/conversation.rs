//! A request's history. It borrows the request's bytes, and decodes a message only on demand.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bytestring::ByteString;

use super::{Digest, Kind, Measure, Message, Part, PartMeasure, Reference, Role, Tenure};
use crate::text::tokens::Tokens;

/// Turns the bytes of one message into its neutral form.
pub trait Decode: Send + Sync {
    fn decode(&self, raw: &str) -> Option<Message>;
}

/// A message as the client sent it.
pub struct Entry {
    pub raw: ByteString,
    pub measure: Arc<Measure>,
    decoder: &'static dyn Decode,
    message: OnceLock<Box<Message>>,
}

impl Entry {
    pub fn new(raw: ByteString, measure: Arc<Measure>, decoder: &'static dyn Decode) -> Self {
        Self {
            raw,
            measure,
            decoder,
            message: OnceLock::new(),
        }
    }

    pub fn decoded(raw: ByteString, decoder: &'static dyn Decode) -> Option<Self> {
        let message = decoder.decode(&raw)?;
        Some(Self {
            measure: Arc::new(Measure::of(&message)),
            raw,
            decoder,
            message: Box::new(message).into(),
        })
    }

    /// The same message, to be decoded somewhere else.
    pub fn undecoded(&self) -> Self {
        Self::new(self.raw.clone(), self.measure.clone(), self.decoder)
    }

    pub fn role(&self) -> Role {
        self.measure.role
    }

    pub fn message(&self) -> &Message {
        self.message
            .get_or_init(|| Box::new(self.decoder.decode(&self.raw).unwrap_or_default()))
    }

    /// Each part with its measure.
    pub fn parts(&self) -> impl Iterator<Item = (&Part, &PartMeasure)> {
        self.message().parts.iter().zip(&self.measure.parts)
    }

    /// The reference of the first part that is not reasoning.
    pub fn reference(&self) -> Reference {
        let first = self
            .measure
            .parts
            .iter()
            .find(|part| !part.kind.is_reasoning() && part.text_tokens > 0);
        first
            .or(self.measure.parts.first())
            .map(PartMeasure::reference)
            .unwrap_or_default()
    }
}

/// The messages after the leading system ones.
pub struct Conversation {
    pub entries: Vec<Entry>,
}

impl Conversation {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn tokens(&self, range: Range<usize>) -> Tokens {
        self.entries[range]
            .iter()
            .map(|entry| entry.measure.tokens)
            .sum()
    }

    pub fn first_reply(&self) -> Option<usize> {
        self.entries
            .iter()
            .position(|entry| entry.role() == Role::Assistant)
    }

    /// Whether a reply of the model starts at `index`, so that an earlier request ended there.
    pub fn reply_starts_at(&self, index: usize) -> bool {
        let is_reply = |index: usize| {
            self.entries
                .get(index)
                .is_some_and(|entry| entry.role() == Role::Assistant)
        };
        index > 0 && is_reply(index) && !is_reply(index - 1)
    }

    /// Whether a reply of the model ends just before `index`, and something follows it.
    pub fn reply_ends_at(&self, index: usize) -> bool {
        let is_reply = |index: usize| self.entries[index].role() == Role::Assistant;
        (1..self.len()).contains(&index) && is_reply(index - 1) && !is_reply(index)
    }

    /// The length up to the end of the last reply. Clients may rewrite the tail after it in their next request.
    pub fn settled(&self) -> usize {
        (1..self.len())
            .rev()
            .find(|index| self.reply_ends_at(*index))
            .unwrap_or(0)
    }

    /// The messages that belong to the fixed part, in order: instructions before the first reply,
    /// tool declarations, settings that are still in force, and a provider's newest summary.
    pub fn fixed(&self) -> Vec<usize> {
        let first_reply = self.first_reply().unwrap_or(self.len());
        let mut in_force = foldhash::HashSet::default();
        let mut next_declaration = None;
        let is_fixed = |(index, entry): &(usize, &Entry)| match entry.measure.ties.tenure {
            _ if entry.role() == Role::System && *index < first_reply => true,
            Tenure::History => false,
            // One that only repeats its neighbour adds nothing.
            Tenure::Declaration => {
                next_declaration.replace(entry.measure.digest) != Some(entry.measure.digest)
            }
            Tenure::Setting(name) => in_force.insert(Some(name)),
            Tenure::Summary => in_force.insert(None),
        };
        let mut fixed: Vec<usize> = self
            .entries
            .iter()
            .enumerate()
            .rev()
            .filter(is_fixed)
            .map(|(index, _)| index)
            .collect();
        fixed.reverse();
        fixed
    }

    /// The lengths at which this request and the earlier ones ended, longest first.
    pub fn request_lengths(&self) -> impl Iterator<Item = usize> + '_ {
        (1..=self.len())
            .rev()
            .filter(|length| *length == self.len() || self.reply_starts_at(*length))
    }

    /// The messages of the reply that starts at `index`.
    pub fn reply_at(&self, index: usize) -> &[Entry] {
        let rest = &self.entries[index..];
        &rest[..rest
            .iter()
            .take_while(|entry| entry.role() == Role::Assistant)
            .count()]
    }

    /// The message and position of the call that the result `id` in the message at `index` answers.
    pub fn call_of(&self, index: usize, id: &str) -> Option<(usize, usize)> {
        const LOOK_BACK: usize = 512;
        let messages = self.entries[..index].iter().enumerate().rev();
        let parts = messages.flat_map(|(message, entry)| {
            entry
                .measure
                .parts
                .iter()
                .enumerate()
                .map(move |(position, part)| (message, position, part))
        });
        let mut same = parts
            .take(LOOK_BACK)
            .filter(|(.., part)| *part.id == *id)
            .peekable();
        let answered = std::iter::from_fn(|| same.next_if(|(.., part)| part.kind != Kind::Call))
            .filter(|(.., part)| part.kind == Kind::Result)
            .count();
        let (message, first, _) = same.next()?;
        let later = same.take_while(|(at, _, part)| *at == message && part.kind == Kind::Call);
        Some((
            message,
            later
                .take(answered)
                .last()
                .map_or(first, |(_, position, _)| position),
        ))
    }

    /// The tool that produced that result.
    pub fn tool_name(&self, index: usize, id: &str) -> Option<&str> {
        self.call_of(index, id)
            .map(|(message, position)| &*self.entries[message].measure.parts[position].name)
    }

    /// Link `n` names the first `n` messages, and only under this seed.
    pub fn chain(&self, seed: Digest) -> Vec<Digest> {
        let links = self.entries.iter().scan(seed, |link, entry| {
            *link = link.then(entry.measure.digest);
            Some(*link)
        });
        std::iter::once(seed).chain(links).collect()
    }
}

#[cfg(test)]
impl From<Message> for Entry {
    /// For tests that need no wire format.
    fn from(message: Message) -> Self {
        struct Decoded;

        impl Decode for Decoded {
            fn decode(&self, _raw: &str) -> Option<Message> {
                None
            }
        }

        let measure = Arc::new(Measure::of(&message));
        let raw = message
            .parts
            .iter()
            .map(|part| &*part.text)
            .collect::<String>()
            .into();
        Self {
            raw,
            measure,
            decoder: &Decoded,
            message: Box::new(message).into(),
        }
    }
}
