//! When notes are worth writing, and how far they may reach.

use super::overview::transcript;
use crate::engine::Decision;
use crate::model::{Conversation, Kind, Request, Role};
use crate::text::tokens::Tokens;

/// A job is worth its cost once this share of the base has not been seen by a writer.
const LEAST_NEWS: f64 = 0.25;

/// How many messages a job should cover now, if there is enough that is new. Writers have had the first `covered` already.
pub fn due(request: &Request, decision: &Decision, covered: usize) -> Option<usize> {
    let reach = reach(&request.conversation);
    is_news(
        &request.conversation,
        covered.max(in_use(decision)),
        reach,
        least_news(decision, covered),
    )
    .then_some(reach)
}

fn in_use(decision: &Decision) -> usize {
    decision
        .checkpoint
        .as_ref()
        .map_or(0, |checkpoint| checkpoint.noted())
}

/// While notes on the first `covered` messages still wait for their compaction, another job takes twice as much.
pub fn least_news(decision: &Decision, covered: usize) -> Tokens {
    let are_waiting = covered > in_use(decision).max(decision.view.gone.end());
    (decision.base as f64 * LEAST_NEWS) as Tokens * if are_waiting { 2 } else { 1 }
}

pub fn is_news(conversation: &Conversation, from: usize, until: usize, least: Tokens) -> bool {
    from < until && transcript::weight(conversation, from..until) >= least
}

/// The longest opening of the history that a writer may see. It stops short of the tail, which the client
/// may rewrite, and ends on an answer or on tool results, so that the instruction is a message of its own.
pub fn reach(conversation: &Conversation) -> usize {
    let ends_well = |length: &usize| match (
        &conversation.entries[length - 1],
        conversation.entries[*length].role(),
    ) {
        (_, Role::Tool) => false,
        (last, _) if last.role() == Role::Tool => true,
        (last, _) => {
            let has_calls = last.measure.has(Kind::Call)
                || conversation.entries[*length].measure.has(Kind::Result);
            conversation.reply_ends_at(*length) && !has_calls
        }
    };
    (1..=conversation.settled())
        .rev()
        .find(ends_well)
        .unwrap_or(0)
}

/// The lengths that notes can have been filed under, longest first.
pub fn borders(conversation: &Conversation) -> impl Iterator<Item = usize> {
    let role = |index: usize| conversation.entries.get(index).map(|entry| entry.role());
    (1..=conversation.len())
        .rev()
        .filter(move |length| role(length - 1) != role(*length))
}
