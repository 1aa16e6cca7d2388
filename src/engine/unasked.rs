//! Which passages are added to a user's message without being asked for.

use super::memory::addition::{Addition, texts, tokens};
use super::memory::ranking::Ranked;
use super::memory::{Passage, log, record};
use crate::engine::limits::Limits;
use crate::engine::pinning;
use crate::engine::state::Snapshot;
use crate::engine::tools;
use crate::model::{Conversation, Digest, FRAME_TOKENS, Request, Role};
use crate::text::tokens::Tokens;

/// Of the room, for all additions in view.
const SHARE: f64 = 0.1;
/// One message gets this share of what is left of that, so that later ones find some.
const SHARE_OF_REST: f64 = 0.5;
/// More than a few passages distract from the question.
const MOST_TOKENS: Tokens = 1500;
/// The frame and one whole passage.
const LEAST_TOKENS: Tokens = 260;
/// What the best passage has to score while none of the share is spent, and when all is. The rest is thus kept for
/// a message that really asks about the past.
const LEAST_SCORES: (f32, f32) = (0.2, 1.6);
/// The others have to score this share of the best.
const SHARE_OF_BEST: f32 = 0.2;
/// So many of the latest messages are checked for what a passage would only repeat.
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
    let left = limits.budget(request).saturating_sub(request.fixed_tokens);
    let room = left.saturating_sub(
        tools::cost(tools::set(limits.settings.learns_facts, true))
            + pinning::tokens(&pinning::in_force(snapshot, limits, left)),
    );
    let share = (room as f64 * SHARE) as Tokens;
    let rest = share.checked_sub(tokens(&texts(&snapshot.additions)) + FRAME_TOKENS)?;
    let limit = ((rest as f64 * SHARE_OF_REST) as Tokens)
        .clamp(LEAST_TOKENS, MOST_TOKENS)
        .min(rest);
    let least_score =
        LEAST_SCORES.1 - (LEAST_SCORES.1 - LEAST_SCORES.0) * rest as f32 / share as f32;
    let is_new = snapshot
        .additions
        .iter()
        .all(|addition| addition.message < message);
    (is_new && !request.envelope.is_continuation).then_some(Opportunity {
        message,
        words,
        limit,
        least_score,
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
        let best = ranked
            .first()
            .map(|best| best.score)
            .filter(|best| *best >= self.least_score)?;
        ranked.retain(|ranked| {
            snapshot
                .additions
                .iter()
                .all(|addition| !addition.passages.contains(&ranked.passage.id))
        });
        let chosen = record::choose(ranked, best * SHARE_OF_BEST, self.limit);
        let (message, passages) = (
            self.message,
            chosen.iter().map(|passage| passage.id).collect(),
        );
        let link = snapshot.chain[message + 1];
        let zone = snapshot.zone.0.seconds();
        let mut addition = Addition {
            message,
            link,
            passages,
            at: now,
            zone,
            shown: Digest::default(),
            text: None,
        };
        addition.restore(&chosen).then_some((addition, chosen))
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
        .filter(|entry| log::has_text(entry))
        .take(MOST_COMPARED)
        .map(|entry| entry.message().text())
        .collect();
    ranked.retain(|Ranked { passage, .. }| {
        Some(&*passage.thread) != thread && !texts.iter().any(|text| text.contains(&passage.text))
    });
}
