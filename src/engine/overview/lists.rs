//! Short lists that a tool printed once and that the agent may still be working from, such as
//! tasks.

use foldhash::HashSet;

use super::actions::SHORT_RESULT_BYTES;
use super::layout::Placed;
use super::quotes::Quote;
use crate::engine::agents::{self, Effect, Step};
use crate::model::Spans;
use crate::text::allowance::Allowance;
use crate::text::pattern;
use crate::text::tokens::Tokens;

/// A list is quoted whole or not at all, and a longer one would take the place of several.
const LONGEST: Tokens = 600;
/// Fewer lines that look like items are often chance.
const FEWEST_ITEMS: usize = 3;
/// The most characters that are shown of the call that printed a list.
const SUBJECT_LENGTH: usize = 140;

/// The lists that are `gone` and still current, the latest first, as far as they fit `limit`.
pub fn choose(steps: &[Step<'_>], gone: &Spans, limit: Tokens) -> Vec<Placed> {
    let mut allowance = Allowance::new(limit);
    let mut texts = HashSet::default();
    let mut chosen = Vec::new();
    for step in current(steps) {
        let is_new = is_short(step) && texts.insert(step.output().trim());
        if is_new && gone.contains(step.called_at) && is_list(step.output()) && step.has_succeeded()
        {
            let quote = Quote::of_result(step, SUBJECT_LENGTH);
            if allowance.try_spend(quote.tokens()) {
                chosen.push(quote.whole());
            }
        }
    }
    chosen
}

/// The steps whose output still holds, the latest first. A later answer to the same call replaces
/// an output, and a later edit outdates a read.
fn current<'a>(steps: &'a [Step<'a>]) -> Vec<&'a Step<'a>> {
    let mut calls = HashSet::default();
    let mut edited = HashSet::default();
    let mut current = Vec::new();
    for step in steps.iter().rev() {
        match step.effect() {
            Effect::Edit(paths) => edited.extend(paths),
            Effect::Check => {}
            // A rule file is quoted as standing text.
            Effect::Read(path) if edited.contains(path) || agents::is_rule_file(path) => {}
            Effect::Read(_) | Effect::Lookup | Effect::Action => {
                if calls.insert(step.call_measure().content) {
                    current.push(step);
                }
            }
        }
    }
    current
}

/// Whether an output is short enough to quote here, but too long for its line in the step list.
fn is_short(step: &Step<'_>) -> bool {
    step.output().trim().len() > SHORT_RESULT_BYTES && step.output_tokens() <= LONGEST
}

/// An item has a bullet, a number, a box or "TODO", perhaps after a line number, and three words.
fn is_list(text: &str) -> bool {
    let item =
        pattern!(r"(?m)^[\s\d→]*?(?:[-*•]|#?\d+[.):]|\[.\]|TODO\W)\s.*?\p{L}+ \p{L}+ \p{L}+");
    item.find_iter(text).nth(FEWEST_ITEMS - 1).is_some()
}
