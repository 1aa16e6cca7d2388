//! Chooses the passages from memory that are added to a user's message without being asked for.
//!
//! The constants here trade what the model remembers unasked against tokens in every later request.
//! They were set by judgement, with the questions of docs/measurements.md in view.

use super::memory::addition::{self, Addition};
use super::memory::ranking::Ranked;
use super::memory::{Passage, log, record};
use crate::engine::limits::Limits;
use crate::engine::pinning;
use crate::engine::state::Snapshot;
use crate::engine::tools;
use crate::model::{Conversation, Digest, MESSAGE_OVERHEAD, Request, Role};
use crate::text::tokens::Tokens;

/// The share of the room for all additions in view.
const SHARE: f64 = 0.1;
/// One message gets this share of the unspent tokens, so that later messages find some.
const SHARE_OF_REST: f64 = 0.5;
/// The largest addition. More than a few passages distract from the question.
const MOST_TOKENS: Tokens = 1500;
/// The smallest useful addition: the frame and one whole passage.
const LEAST_TOKENS: Tokens = 260;
/// The score that the best passage needs rises from the first of these to the second as the share
/// is spent. The last tokens are thus kept for a message that really asks about the past.
const LEAST_SCORE_AT_FIRST: f32 = 0.2;
const LEAST_SCORE_AT_LAST: f32 = 1.6;
/// The other passages need this share of the best one's score.
const SHARE_OF_BEST: f32 = 0.2;
/// Bounds the work of checking whether the history holds a passage already.
const MOST_COMPARED: usize = 400;

/// A message that passages could be added to.
pub struct Opportunity {
    pub message: usize,
    pub words: String,
    limit: Tokens,
    least_score: f32,
}

/// The newest message, if a person wrote it, nothing was added to it yet, and there is room.
pub fn opportunity(
    request: &Request,
    snapshot: &Snapshot,
    limits: &Limits<'_>,
) -> Option<Opportunity> {
    let history = &request.conversation;
    let (message, words) = (history.settled()..history.len())
        .rev()
        .find_map(|index| Some((index, log::users_words(history, index, limits.settings)?)))?;
    let is_new = snapshot
        .additions
        .iter()
        .all(|addition| addition.message < message);
    if !is_new || request.envelope.is_continuation {
        return None;
    }
    let share = (room(request, snapshot, limits) as f64 * SHARE) as Tokens;
    let spent = addition::tokens(&addition::texts(&snapshot.additions));
    let rest = share.checked_sub(spent + MESSAGE_OVERHEAD)?;
    let wanted = ((rest as f64 * SHARE_OF_REST) as Tokens).clamp(LEAST_TOKENS, MOST_TOKENS);
    let rise = LEAST_SCORE_AT_LAST - LEAST_SCORE_AT_FIRST;
    Some(Opportunity {
        message,
        words,
        limit: wanted.min(rest),
        least_score: LEAST_SCORE_AT_LAST - rise * rest as f32 / share as f32,
    })
}

impl Opportunity {
    /// The addition, and its passages. `ranked` are from other chats, and not in this history.
    pub fn take(
        &self,
        mut ranked: Vec<Ranked>,
        snapshot: &Snapshot,
        now: i64,
    ) -> Option<(Addition, Vec<Passage>)> {
        let best = ranked.first()?.score;
        let is_worth_adding = best >= self.least_score;
        if !is_worth_adding {
            return None;
        }
        ranked.retain(|ranked| !was_added(&ranked.passage, snapshot));
        let chosen = record::choose(ranked, best * SHARE_OF_BEST, self.limit);
        let mut addition = Addition {
            message: self.message,
            link: snapshot.chain[self.message + 1],
            passages: chosen.iter().map(|passage| passage.id).collect(),
            at: now,
            zone: snapshot.zone.0.seconds(),
            shown: Digest::default(),
            text: None,
        };
        let has_text = addition.restore(&chosen);
        has_text.then_some((addition, chosen))
    }
}

/// Drops what this history holds itself, and what is about to be replaced in its own thread.
pub fn from_elsewhere(ranked: &mut Vec<Ranked>, history: &Conversation, thread: Option<&str>) {
    let spoken = history
        .entries
        .iter()
        .rev()
        .filter(|entry| matches!(entry.role(), Role::User | Role::Assistant));
    let texts: Vec<&str> = spoken
        .filter(|entry| entry.measure.has_text())
        .take(MOST_COMPARED)
        .map(|entry| entry.message().text())
        .collect();
    ranked.retain(|Ranked { passage, .. }| {
        Some(&*passage.thread) != thread && !texts.iter().any(|text| says_it(text, &passage.text))
    });
}

/// Whether a message holds the passage, or is the larger part of it. An app may have wrapped words
/// of its own around a question, and have taken them off since.
fn says_it(message: &str, passage: &str) -> bool {
    let message = message.trim();
    message.contains(passage) || (2 * message.len() > passage.len() && passage.contains(message))
}

/// The budget less the fixed part, weir's tools and the user's facts.
fn room(request: &Request, snapshot: &Snapshot, limits: &Limits<'_>) -> Tokens {
    let left = limits.budget(request).saturating_sub(request.fixed_tokens);
    let tools = tools::cost(tools::set(limits.settings.learns_facts, true));
    let facts = pinning::tokens(&pinning::in_force(snapshot, limits, left));
    left.saturating_sub(tools + facts)
}

fn was_added(passage: &Passage, snapshot: &Snapshot) -> bool {
    let mut additions = snapshot.additions.iter();
    additions.any(|addition| addition.passages.contains(&passage.id))
}
