//! What the steps did: files changed, actions and how they ended, the last failure, and what was read.

use foldhash::{HashMap, HashSet};

use super::{Folder, section, take_within};
use crate::engine::agents::{self, Effect, Outcome, Step};
use crate::engine::preview::{self, Spec};
use crate::text::one_line;
use crate::text::tokens::{self, Tokens};

/// Shares of the ledger. Each part hands on what it does not need.
const FILES: f64 = 0.35;
const FAILURE: f64 = 0.2;
const READS: f64 = 0.3;
/// Only the latest checks say anything about the present.
const LATEST_CHECKS: usize = 3;
/// Older steps than this many would find no place in a list.
const MOST_STEPS: usize = 400;
/// So many steps are listed before any older failure.
const LATEST_STEPS: usize = 5;
/// A result that is no longer is quoted however often it comes.
const STOCK_ANSWER_BYTES: usize = 40;
/// A shorter result is quoted, since that costs little more than its reference.
pub const SHORT_RESULT_BYTES: usize = 90;

pub type Steps<'a> = [&'a (Step<'a>, Effect)];

struct Read {
    is_lookup: bool,
    subject: String,
    references: Vec<String>,
}

/// `steps` are those that are gone, oldest first, and `later` those in view. The notes cover the first `noted` messages.
pub fn render(
    steps: &Steps<'_>,
    later: &Steps<'_>,
    noted: usize,
    folder: &Folder,
    limit: Tokens,
) -> String {
    let legend = folder.legend();
    let limit = limit.saturating_sub(tokens::count(&legend));
    let share = |share: f64| (limit as f64 * share) as Tokens;
    let listed_steps = &steps[steps.len().saturating_sub(MOST_STEPS)..];
    let mut read = reads(listed_steps, folder);
    let files = files_changed(steps, &mut read, folder, share(FILES));
    let reads = |mut limit: Tokens| {
        let lines = read
            .iter()
            .map(|read| format!("- {} → {}", read.subject, read.references.join(", ")));
        listed("Read, the latest first", lines.collect(), &mut limit)
    };
    let failure = last_failure(steps, later, share(FAILURE));
    let left = limit.saturating_sub(tokens::count(&files) + tokens::count(&failure));
    let for_reads = tokens::count(&reads(share(READS)));
    let actions = actions(listed_steps, noted, folder, left.saturating_sub(for_reads));
    let reads = reads(left.saturating_sub(tokens::count(&actions)));
    [legend, files, actions, failure, reads].concat()
}

/// A file that is listed here is taken out of `read`, so that its path stands once.
fn files_changed(
    steps: &Steps<'_>,
    read: &mut Vec<Read>,
    folder: &Folder,
    mut limit: Tokens,
) -> String {
    let mut seen = HashSet::default();
    let edits = steps.iter().rev().filter(|(step, effect)| {
        matches!(effect, Effect::Edit(_)) && step.outcome(effect) == Outcome::Done
    });
    let paths = edits.flat_map(|(_, effect)| {
        if let Effect::Edit(paths) = effect {
            &paths[..]
        } else {
            &[]
        }
    });
    let paths: Vec<String> = paths
        .filter(|path| seen.insert(*path))
        .map(|path| one_line(&folder.shorten(path), 200))
        .collect();
    let latest: HashMap<&str, &str> = read
        .iter()
        .map(|read| (&*read.subject, &*read.references[0]))
        .collect();
    let line = |path: &String| match latest.get(&**path) {
        Some(reference) => format!("- {path} (last read: {reference})"),
        None => format!("- {path}"),
    };
    let list = listed(
        "Files changed with editing tools, the latest first. Commands may have changed others",
        paths.iter().map(line).collect(),
        &mut limit,
    );
    read.retain(|read| !list.contains(&format!("- {} (", read.subject)));
    list
}

fn actions(steps: &Steps<'_>, noted: usize, folder: &Folder, mut limit: Tokens) -> String {
    let (mut seen, mut edited, mut checks) = (HashSet::default(), HashSet::default(), 0);
    let (mut candidates, mut errors) = (Vec::new(), HashSet::default());
    for (step, effect) in steps.iter().rev() {
        let outcome = step.outcome(effect);
        let is_listed = match effect {
            _ if outcome == Outcome::Declined => true,
            // A failed edit matters only if no later one of that file went through.
            Effect::Edit(paths) => edited.insert(paths) && outcome == Outcome::Failed,
            Effect::Action | Effect::Check => seen.insert((&step.call.0.name, step.subject())),
            Effect::Read(_) | Effect::Lookup => false,
        };
        checks += usize::from(is_listed && *effect == Effect::Check);
        // What went wrong once is worth knowing for longer than what went well.
        let is_new_error = outcome == Outcome::Failed
            && matches!(effect, Effect::Action | Effect::Check)
            && step.error_line().is_some_and(|line| errors.insert(line));
        if is_new_error || (is_listed && (*effect != Effect::Check || checks <= LATEST_CHECKS)) {
            candidates.push((step, outcome));
        }
    }
    let latest = candidates
        .get(LATEST_STEPS)
        .map_or(0, |(step, _)| step.answered_at);
    candidates.sort_by_key(|(step, outcome)| {
        (
            *outcome != Outcome::Declined,
            step.answered_at <= latest,
            *outcome != Outcome::Failed,
        )
    });
    let mut quoted = HashSet::default();
    let lines = take_within(
        candidates
            .iter()
            .map(|(step, outcome)| action(step, *outcome, folder, &mut quoted)),
        &mut limit,
    );
    let mut placed: Vec<(usize, String)> = candidates
        .iter()
        .map(|(step, _)| step.answered_at)
        .zip(lines)
        .rev()
        .collect();
    let has_more = placed.len() < candidates.len();
    if placed.iter().any(|(at, _)| *at >= noted) && noted > 0 {
        placed.insert(0, (noted, "(The notes were written here.)".into()));
    }
    placed.sort_by_key(|(at, _)| *at);
    let lines: Vec<String> = placed.into_iter().map(|(_, line)| line).collect();
    section(
        if has_more {
            "The latest steps with an effect"
        } else {
            "Steps with an effect"
        },
        &lines,
    )
}

/// It says only what is known: an exit status, an error flag, a quoted line. A result that comes again is `quoted` once.
fn action(
    step: &Step<'_>,
    outcome: Outcome,
    folder: &Folder,
    quoted: &mut HashSet<String>,
) -> String {
    let (result, reference) = (step.result.0.text.trim(), step.result.1.reference());
    let line = |text: &str, most: usize| one_line(&folder.shorten(text), most);
    let verdict = match step.exit_status() {
        _ if outcome == Outcome::Declined => "declined, not run".into(),
        Some(status) => format!("exit status {status}"),
        None if step.result.0.is_error => "error".into(),
        None => "ran".into(),
    };
    let ending = match outcome {
        Outcome::Failed => {
            format!(
                " → \"{}\" ({reference})",
                line(
                    step.error_line()
                        .or(result.lines().next_back())
                        .unwrap_or_default(),
                    160
                )
            )
        }
        Outcome::Done if !result.is_empty() => {
            let is_quoted = result.len() <= STOCK_ANSWER_BYTES
                || (result.len() <= SHORT_RESULT_BYTES && quoted.insert(result.to_owned()));
            format!(
                " → {}",
                if is_quoted {
                    line(result, SHORT_RESULT_BYTES)
                } else {
                    reference.to_string()
                }
            )
        }
        _ => String::new(),
    };
    format!(
        "- {verdict}: {} {}{ending}",
        one_line(&step.call.0.name, 64),
        line(&step.subject(), 140)
    )
}

/// More of the latest check, if it failed and nothing has been run since. Any command may have run it again.
fn last_failure(steps: &Steps<'_>, later: &Steps<'_>, limit: Tokens) -> String {
    /// A shorter excerpt of a failure says nothing.
    const SMALLEST: Tokens = 120;
    let was_run =
        |(_, effect): &&&(Step<'_>, Effect)| matches!(effect, Effect::Check | Effect::Action);
    let latest = steps
        .iter()
        .rfind(was_run)
        .filter(|_| limit >= SMALLEST && !later.iter().any(|step| was_run(&step)));
    latest
        .filter(|(step, effect)| {
            *effect == Effect::Check && step.outcome(effect) == Outcome::Failed
        })
        .map_or_else(String::new, |(step, _)| {
            let (output, measure) = step.result;
            let spec = Spec {
                reference: measure.reference(),
                limit: limit * 3 / 4,
                recall: false,
            };
            let shown = if measure.text_tokens <= spec.limit {
                output.text.clone()
            } else {
                preview::preview(&output.text, spec)
            };
            let lines: Vec<String> = shown
                .lines()
                .filter(|line| !line.trim().is_empty())
                .map(|line| format!("> {}", one_line(line, 400)))
                .collect();
            section("The output of the last command", &lines)
        })
}

/// One entry for each file, with the references of its latest reads, and then other lookups.
fn reads(steps: &Steps<'_>, folder: &Folder) -> Vec<Read> {
    /// Older reads of a file are out of date.
    const MOST_REFERENCES: usize = 2;
    let mut places: HashMap<String, usize> = HashMap::default();
    let mut entries: Vec<Read> = Vec::new();
    for (step, effect) in steps
        .iter()
        .rev()
        .filter(|(step, _)| !agents::is_unchanged_notice(&step.result.0.text))
    {
        let (is_lookup, subject) = match effect {
            Effect::Read(path) => (false, one_line(&folder.shorten(path), 200)),
            Effect::Lookup => (
                true,
                format!(
                    "{} {}",
                    one_line(&step.call.0.name, 64),
                    one_line(&folder.shorten(&step.subject()), 70)
                ),
            ),
            _ => continue,
        };
        let place = *places.entry(subject.clone()).or_insert(entries.len());
        if place == entries.len() {
            entries.push(Read {
                is_lookup,
                subject,
                references: Vec::new(),
            });
        }
        let (references, reference) = (
            &mut entries[place].references,
            step.result.1.reference().to_string(),
        );
        if references.len() < MOST_REFERENCES
            && !references.contains(&reference)
            && step.outcome(effect) == Outcome::Done
        {
            references.push(reference);
        }
    }
    entries.retain(|read| !read.references.is_empty());
    entries.sort_by_key(|read| read.is_lookup);
    entries
}

fn listed(title: &str, lines: Vec<String>, limit: &mut Tokens) -> String {
    const FRAME_TOKENS: Tokens = 10;
    let total = lines.len();
    *limit = limit.saturating_sub(FRAME_TOKENS + tokens::count(title));
    let mut lines = take_within(lines.into_iter(), limit);
    if (1..total).contains(&lines.len()) {
        lines.push(format!("- ({} more)", total - lines.len()));
    }
    section(title, &lines)
}
