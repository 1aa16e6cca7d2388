//! The part of the step list for steps with an effect: commands, checks, and calls that were
//! declined.
//!
//! A line says only what is known: an exit status, an error flag, a quoted line. weir's own guess
//! at an [`Outcome`] decides which steps are listed, and is never told.

use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Unbounded};

use foldhash::HashSet;

use super::folder::Folder;
use super::layout::{Placed, line_tokens, section};
use crate::engine::agents::{Effect, Outcome, Step};
use crate::text::allowance::Allowance;
use crate::text::clip;
use crate::text::tokens::Tokens;

/// Only the latest checks say anything about the present.
const LATEST_CHECKS: usize = 3;
/// So many of the latest steps are listed before any older failure.
const LATEST_STEPS: usize = 5;
/// A result of up to this length is quoted, since that costs little more than its reference.
pub const SHORT_RESULT_BYTES: usize = 90;
/// A result of up to this length, such as "ok", is quoted however often it comes.
const STOCK_ANSWER_BYTES: usize = 40;
// The most characters that a line shows of each. Longer lines say more, and fewer of them fit.
const SUBJECT_LENGTH: usize = 140;
const ERROR_LENGTH: usize = 160;
/// Subjects are compared for this many characters, which bounds the work on huge scripts.
const COMPARED_LENGTH: usize = 10_000;

/// `steps` are those that are gone, oldest first. The notes cover the first `noted` messages.
pub fn render(steps: &[&Step<'_>], noted: usize, folder: &Folder, limit: Tokens) -> String {
    let actions = by_importance(worth_listing(steps, folder));
    let subjects: BTreeSet<&str> = actions.iter().map(|action| &*action.subject).collect();
    let mut quoted_results = HashSet::default();
    let mut allowance = Allowance::new(limit);
    let mut lines = Vec::new();
    for action in &actions {
        let text = format!(
            "- {}: {} {}{}",
            action.verdict(),
            action.step.short_tool(),
            telling_part(&action.subject, &subjects),
            action.ending(folder, &mut quoted_results)
        );
        if !allowance.try_spend(line_tokens(&text)) {
            break;
        }
        let at = action.step.answered_at;
        lines.push(Placed { at, text });
    }
    let title = if lines.len() < actions.len() {
        "The latest steps with an effect"
    } else {
        "Steps with an effect"
    };
    // The steps of one message were taken from the last to the first.
    lines.reverse();
    Placed::mark_end_of_notes(&mut lines, noted, "(The notes were written here.)");
    section(title, &Placed::in_order(lines))
}

struct Action<'a> {
    step: &'a Step<'a>,
    outcome: Outcome,
    subject: String,
}

/// The steps that tell something which no later step does, the latest first.
fn worth_listing<'a>(steps: &[&'a Step<'a>], folder: &Folder) -> Vec<Action<'a>> {
    let mut later = LaterSteps::default();
    let mut actions = Vec::new();
    for step in steps.iter().rev() {
        let outcome = step.outcome(step.effect());
        if later.add_if_new(step, outcome) {
            let subject = folder.line(&step.subject(), COMPARED_LENGTH);
            actions.push(Action {
                step,
                outcome,
                subject,
            });
        }
    }
    actions
}

/// Declined steps first, then the latest few, then older failures, then the rest.
fn by_importance(mut actions: Vec<Action<'_>>) -> Vec<Action<'_>> {
    let first_older = actions.get(LATEST_STEPS);
    let older_until = first_older.map_or(0, |action| action.step.answered_at);
    actions.sort_by_key(|action| {
        let is_older = action.step.answered_at <= older_until;
        (
            action.outcome != Outcome::Declined,
            is_older,
            action.outcome != Outcome::Failed,
        )
    });
    actions
}

/// The steps that came after the one in hand, as the history is read backwards.
#[derive(Default)]
struct LaterSteps<'a> {
    calls: HashSet<(&'a str, String)>,
    edits: HashSet<&'a [String]>,
    error_lines: HashSet<&'a str>,
    checks: usize,
}

impl<'a> LaterSteps<'a> {
    /// Adds an earlier step, and returns whether it tells something that the later ones do not.
    fn add_if_new(&mut self, step: &'a Step<'a>, outcome: Outcome) -> bool {
        let effect = step.effect();
        let mut is_new = match effect {
            _ if outcome == Outcome::Declined => true,
            Effect::Read(_) | Effect::Lookup => return false,
            // Edits have their own list, so only a failed one that was not tried again is news.
            Effect::Edit(paths) => return self.edits.insert(paths) && outcome == Outcome::Failed,
            Effect::Action | Effect::Check => self.calls.insert((step.tool(), step.subject())),
        };
        if is_new && *effect == Effect::Check {
            self.checks += 1;
            is_new = self.checks <= LATEST_CHECKS;
        }
        // An error is worth knowing for longer than a success, so each is listed once in any case.
        if outcome == Outcome::Failed
            && let Some(line) = step.error_line()
        {
            is_new |= self.error_lines.insert(line);
        }
        is_new
    }
}

impl<'a> Action<'a> {
    fn verdict(&self) -> String {
        match self.step.exit_status() {
            _ if self.outcome == Outcome::Declined => "declined, not run".into(),
            Some(status) => format!("exit status {status}"),
            None if self.step.is_flagged_as_error() => "error".into(),
            None => "ran".into(),
        }
    }

    /// The error, a short result that is not among those `quoted` yet, or the result's reference.
    fn ending(&self, folder: &Folder, quoted: &mut HashSet<&'a str>) -> String {
        let result = self.step.output().trim();
        let reference = self.step.reference();
        match self.outcome {
            Outcome::Failed => {
                let error = self.step.error_line().or(result.lines().next_back());
                let error = folder.line(error.unwrap_or_default(), ERROR_LENGTH);
                format!(" → \"{error}\" ({reference})")
            }
            Outcome::Done if !result.is_empty() => {
                let is_stock = result.len() <= STOCK_ANSWER_BYTES;
                if is_stock || (result.len() <= SHORT_RESULT_BYTES && quoted.insert(result)) {
                    format!(" → {}", folder.line(result, SHORT_RESULT_BYTES))
                } else {
                    format!(" → {reference}")
                }
            }
            Outcome::Done | Outcome::Declined => String::new(),
        }
    }
}

/// As much of `subject` as fits a line, chosen so that it differs from the other subjects in `all`.
///
/// Scripts often open with the same helper, and their first words would all read alike. Such a line
/// has a short opening, and goes on a little before the first difference.
fn telling_part(subject: &str, all: &BTreeSet<&str>) -> String {
    const OPENING: usize = SUBJECT_LENGTH / 4;
    // In sorted order, the subject that shares the longest opening is a neighbour.
    let before = all
        .range::<str, _>((Unbounded, Excluded(subject)))
        .next_back();
    let after = all.range::<str, _>((Excluded(subject), Unbounded)).next();
    let neighbours = before.into_iter().chain(after);
    let shared = neighbours.map(|other| shared_opening(subject, other)).max();
    let shared = shared.unwrap_or(0);
    let fits = subject.chars().count() <= SUBJECT_LENGTH;
    if fits || shared <= SUBJECT_LENGTH - OPENING {
        return clip(subject, SUBJECT_LENGTH).into_owned();
    }
    let rest: String = subject.chars().skip(shared - OPENING).collect();
    let whole_words = match rest.split_once(' ') {
        Some((part_of_word, words)) if part_of_word.len() < OPENING => words,
        _ => &rest,
    };
    let opening = clip(subject, OPENING);
    format!("{opening} {}", clip(whole_words, SUBJECT_LENGTH - OPENING))
}

/// How many characters two texts open with alike.
fn shared_opening(one: &str, other: &str) -> usize {
    let pairs = one.chars().zip(other.chars());
    pairs.take_while(|(one, other)| one == other).count()
}
