//! When notes are worth writing, and how far they may reach.

use super::Decision;
use super::overview::transcript;
use crate::model::{Conversation, Kind, Request, Role};
use crate::text::tokens::Tokens;

/// A job is worth its cost once this share of the base has not been seen by a writer. A lower share
/// pays for more jobs, and a higher one leaves more to go without notes. Chosen by judgement.
const LEAST_NEWS: f64 = 0.25;
/// Notes, and running jobs, are looked for at this many places of a history, the latest first.
const MOST_BORDERS: usize = 384;

/// How many messages a job should cover now, if enough of them are new. Writers have been given the
/// first `covered` already.
pub fn due(request: &Request, decision: &Decision, covered: usize) -> Option<usize> {
    let history = &request.conversation;
    let reach = reach(history, decision.stable_length);
    let from = covered.max(covered_by_overview(decision));
    is_news(history, from, reach, least_news(decision, covered)).then_some(reach)
}

/// While notes on the first `covered` messages still wait for their compaction, another job takes
/// twice as much news.
pub fn least_news(decision: &Decision, covered: usize) -> Tokens {
    let least = (decision.base as f64 * LEAST_NEWS) as Tokens;
    let are_waiting = covered > covered_by_overview(decision).max(decision.view.gone.end());
    if are_waiting { 2 * least } else { least }
}

pub fn is_news(history: &Conversation, from: usize, until: usize, least: Tokens) -> bool {
    from < until && transcript::weight(history, from..until) >= least
}

/// The longest opening of the history that a writer may see. Notes on what the client rewrites
/// would never be found again.
pub fn reach(history: &Conversation, stable_length: usize) -> usize {
    let mut lengths = (1..=stable_length).rev();
    lengths
        .find(|length| may_end_at(history, *length))
        .unwrap_or(0)
}

/// The lengths that notes can have been filed under, longest first.
pub fn borders(history: &Conversation) -> impl Iterator<Item = usize> {
    (1..=history.len())
        .rev()
        .filter(|length| role_at(history, length - 1) != role_at(history, *length))
        .take(MOST_BORDERS)
}

/// A writer's history ends on an answer or on a whole step, so that its instruction can follow as a
/// message of its own.
fn may_end_at(history: &Conversation, length: usize) -> bool {
    let last = &history.entries[length - 1];
    let next = &history.entries[length];
    if next.role() == Role::Tool {
        return false;
    }
    let is_within_a_step = last.measure.has(Kind::Call) || next.measure.has(Kind::Result);
    last.role() == Role::Tool || (history.reply_ends_at(length) && !is_within_a_step)
}

fn role_at(history: &Conversation, index: usize) -> Option<Role> {
    history.entries.get(index).map(|entry| entry.role())
}

fn covered_by_overview(decision: &Decision) -> usize {
    decision
        .checkpoint
        .as_ref()
        .map_or(0, |checkpoint| checkpoint.noted())
}
