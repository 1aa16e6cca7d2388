//! Short outputs that the agent may still be working from, such as a list of tasks that a command printed once.

use std::cmp::Reverse;

use foldhash::HashSet;

use super::ledger::{SHORT_RESULT_BYTES, Steps};
use super::quotes::Quote;
use crate::engine::agents::{self, Effect, Outcome, Step};
use crate::text::pattern;
use crate::text::tokens::Tokens;

const LONGEST: Tokens = 600;
/// A list has at least this many items.
const LIST_ITEMS: usize = 3;
/// The first steps after a request are those that find out what it is about.
const OPENING_MESSAGES: usize = 6;
const RECENT_REQUESTS: usize = 2;

/// Whole, each with its message. `steps` are those that are gone, and `later` those in view.
pub fn choose(
    steps: &Steps<'_>,
    later: &Steps<'_>,
    user: &[Quote],
    mut limit: Tokens,
) -> Vec<(usize, String)> {
    let mut asked = HashSet::default();
    let mut texts = HashSet::default();
    let mut edited = HashSet::default();
    let mut candidates = Vec::new();
    for (nth, (step, effect)) in later.iter().rev().chain(steps.iter().rev()).enumerate() {
        let (output, measure) = step.result;
        let is_short =
            output.text.trim().len() > SHORT_RESULT_BYTES && measure.text_tokens <= LONGEST;
        // A later answer to the same call replaces this one, and a later edit outdates a read.
        let is_current = match effect {
            Effect::Edit(paths) => {
                edited.extend(paths);
                false
            }
            Effect::Check => false,
            Effect::Read(path) if edited.contains(path) || agents::is_rule_file(path) => false,
            _ => asked.insert(step.call.1.content),
        };
        if is_current
            && is_short
            && texts.insert(output.text.trim())
            && nth >= later.len()
            && step.outcome(effect) == Outcome::Done
        {
            candidates.push((claim(step, effect, user), step));
        }
    }
    candidates.retain(|(claim, _)| *claim > 0);
    candidates.sort_by_key(|(claim, _)| Reverse(*claim));
    let quotes = candidates
        .into_iter()
        .map(|(_, step)| Quote::of_result(step, 140));
    let fitting = quotes.filter(|quote| {
        limit
            .checked_sub(quote.tokens())
            .map(|rest| limit = rest)
            .is_some()
    });
    fitting
        .map(|quote| (quote.at, format!("{}{}\n", quote.opening, quote.text)))
        .collect()
}

/// How likely the agent is to be working from a step's output.
fn claim(step: &Step<'_>, effect: &Effect, user: &[Quote]) -> usize {
    let asked = user.partition_point(|quote| quote.at < step.called_at);
    // Only a list outlives the work that it was printed for.
    let request = user[..asked]
        .last()
        .filter(|_| user.len() - asked < RECENT_REQUESTS);
    let subject = if let Effect::Read(path) = effect {
        path.rsplit(['/', '\\']).next().unwrap_or(path).to_owned()
    } else {
        step.subject()
    };
    let was_named =
        subject.len() > 3 && request.is_some_and(|request| request.text.contains(subject.trim()));
    let item =
        pattern!(r"(?m)^[\s\d→]*?(?:[-*•]|#?\d+[.):]|\[.\]|TODO\W)\s.*?\p{L}+ \p{L}+ \p{L}+");
    let is_list = item
        .find_iter(&step.result.0.text)
        .nth(LIST_ITEMS - 1)
        .is_some();
    let opens_the_work =
        request.is_some_and(|request| step.called_at <= request.at + OPENING_MESSAGES);
    2 * usize::from(was_named) + 2 * usize::from(is_list) + usize::from(opens_the_work)
}
