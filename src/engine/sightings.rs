//! Knows a conversation by its replies, where the hash chain has lost it.
//!
//! Apps rewrite all that they send but the model's replies: they take sources off the last
//! question, move a note along, or drop their oldest messages. So a request leaves a [`Sighting`]
//! under the newest replies that it holds. One that holds too few leaves it under the reply that it
//! gets.
//!
//! A sighting only says which conversation a request belongs to. A checkpoint, notes and hidden
//! rounds still go by the hash chain.

use serde::{Deserialize, Serialize};

use super::fingerprint;
use crate::cost::trial::Group;
use crate::model::{Conversation, Digest, Entry, Part};
use crate::text::tokens::Tokens;

/// Replies of this many tokens together are taken to be no other chat's. With fewer, stock phrases
/// would collide. With more, a short window would not hold them. Chosen by judgement.
const TELLING_TOKENS: Tokens = 24;
/// Bounds the replies in one key.
const MOST_REPLIES: usize = 8;
/// Bounds the conversations that are filed under one key.
const MOST_SIGHTINGS: usize = 8;
/// A sighting samples the hash chain at these distances from its end. They tell how much of its
/// history a later request still has.
const DISTANCES: [usize; 14] = [0, 1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 24, 32, 64];

/// A request of one conversation.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Sighting {
    pub conversation: String,
    pub group: Option<Group>,
    /// The key of its turn state.
    pub turn: Digest,
    pub messages: usize,
    /// See [`Conversation::settled`].
    pub settled: usize,
    /// See [`Key::before`].
    pub before: Option<Digest>,
    /// See [`sample`].
    pub links: Vec<u32>,
}

/// The sightings under one key, the latest last.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Sightings(Vec<Sighting>);

#[derive(Clone, Copy)]
pub struct Key {
    pub digest: Digest,
    /// Names the reply before those in the key, where the history has one. It tells apart two chats
    /// that were given the same stock answer.
    pub before: Option<Digest>,
}

/// The history that a reply answers, as far as the reply's key needs it.
#[derive(Clone, Copy)]
pub struct Asked {
    seed: Digest,
    history: Digest,
    last_reply: Option<Digest>,
}

impl Asked {
    /// For the reply that follows the first `length` messages.
    pub fn of(history: &Conversation, chain: &[Digest], length: usize) -> Self {
        Self {
            seed: chain[0],
            history: chain[length],
            last_reply: replies_backwards(history, length).next().map(name_of),
        }
    }
}

impl Key {
    /// For the newest replies among the first `length` messages. `None` where they say too little.
    pub fn of_held_replies(history: &Conversation, length: usize, seed: Digest) -> Option<Self> {
        let mut replies = replies_backwards(history, length);
        let mut digest = seed.with("held replies");
        let mut tokens = 0;
        for _ in 0..MOST_REPLIES {
            let reply = replies.next()?;
            digest = digest.then(name_of(reply));
            tokens += reply
                .iter()
                .map(|entry| entry.measure.tokens)
                .sum::<Tokens>();
            if tokens >= TELLING_TOKENS {
                return Some(Self {
                    digest,
                    before: replies.next().map(name_of),
                });
            }
        }
        None
    }

    /// For a reply as the model gave it. A short one counts only after the very same history.
    pub fn of_reply(reply: &[&Part], asked: Asked) -> Self {
        let name = match fingerprint::unique_name(reply) {
            Some(name) => name,
            None => asked.history.then(fingerprint::name(reply)),
        };
        Self {
            digest: asked.seed.with("reply").then(name),
            before: asked.last_reply,
        }
    }
}

impl Sightings {
    /// Takes the place of the same conversation's earlier one.
    pub fn add(&mut self, key: Key, mut sighting: Sighting) {
        sighting.before = key.before;
        self.0
            .retain(|other| other.conversation != sighting.conversation);
        self.0.push(sighting);
        self.0.drain(..self.0.len().saturating_sub(MOST_SIGHTINGS));
    }

    /// The only one that fits. Where two do, to choose would be to guess.
    pub fn only_one(&self, key: Key) -> Option<&Sighting> {
        let mut fitting = self.0.iter().filter(|sighting| sighting.fits(key));
        let first = fitting.next()?;
        fitting.next().is_none().then_some(first)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }
}

impl Sighting {
    /// At least how many of its messages still open the history with this `chain`.
    pub fn shared_with(&self, chain: &[Digest]) -> usize {
        let mut samples = sampled_lengths(self.messages).zip(&self.links);
        let shared = samples.find(|(length, link)| chain.get(*length).map(short) == Some(**link));
        shared.map_or(0, |(length, _)| length)
    }

    /// How many of its messages `history`, which follows on it, no longer has. A note that has
    /// moved or a tail that was taken off shifts only one of the two ends that are compared.
    pub fn dropped_from(&self, history: &Conversation) -> usize {
        let asked = last_reply(history).unwrap_or(0);
        let settled = (1..=asked)
            .rfind(|end| history.reply_ends_at(*end))
            .unwrap_or(0);
        self.messages
            .saturating_sub(asked)
            .min(self.settled.saturating_sub(settled))
    }

    /// Without an earlier reply on both sides, nothing speaks against it.
    fn fits(&self, key: Key) -> bool {
        match (self.before, key.before) {
            (Some(filed), Some(asked)) => filed == asked,
            // A history does not gain replies at its start.
            (None, Some(_)) => false,
            (_, None) => true,
        }
    }
}

/// The start of some links near the end of a history with this many `messages`.
pub fn sample(chain: &[Digest], messages: usize) -> Vec<u32> {
    sampled_lengths(messages)
        .map(|length| short(&chain[length]))
        .collect()
}

/// Where the last reply starts that something follows. The request before this one ended there.
pub fn last_reply(history: &Conversation) -> Option<usize> {
    let last = history.settled().checked_sub(1)?;
    Some(history.step_around(last).start)
}

fn sampled_lengths(messages: usize) -> impl Iterator<Item = usize> {
    let within = DISTANCES
        .into_iter()
        .take_while(move |distance| *distance < messages);
    within.map(move |distance| messages - distance)
}

fn short(link: &Digest) -> u32 {
    link.reference().number() as u32
}

/// The replies that end within the first `length` messages, the newest first.
fn replies_backwards(history: &Conversation, length: usize) -> impl Iterator<Item = &[Entry]> {
    let ends = (1..=length).rev().filter(|end| history.reply_ends_at(*end));
    ends.map(|end| &history.entries[history.step_around(end - 1).start..end])
}

fn name_of(reply: &[Entry]) -> Digest {
    reply.iter().fold(Digest::default(), |name, entry| {
        name.then(entry.measure.digest)
    })
}
