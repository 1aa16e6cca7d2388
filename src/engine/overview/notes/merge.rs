//! Applying a writer's answer, with the guards that keep it from forgetting what the notes knew.
//!
//! A model that rewrites a list tends to drop items. So what an UPDATE may remove depends on the
//! section, as [`Notes::merged`] sets out.

use std::collections::BTreeSet;

use regex::Regex;

use super::Notes;
use super::answer::{Answer, Change, Correction, Mode, Section};
use crate::text::{names, pattern};

/// The oldest items of a longer section go for good, which bounds what is stored. The messages that
/// they came from stay searchable.
const MOST_ITEMS: usize = 500;

impl Notes {
    pub fn merge(&mut self, answer: &Answer) {
        for correction in &answer.corrections {
            self.correct(correction);
        }
        for change in &answer.changes {
            self.change(change);
        }
    }

    pub fn add_to_timeline(&mut self, item: String) {
        self.change(&Change {
            section: Section::Timeline,
            mode: Mode::Append,
            items: vec![item],
        });
    }

    fn correct(&mut self, correction: &Correction) {
        let items = self.sections.entry(correction.section).or_default();
        let Some(place) = items.iter().position(|item| *item == correction.old) else {
            return;
        };
        let is_issue = correction.section == Section::OpenIssues;
        match &correction.new {
            Some(new) if !(is_issue && is_closed(new)) => items[place].clone_from(new),
            _ => {
                items.remove(place);
            }
        }
    }

    fn change(&mut self, change: &Change) {
        let mut items = self.merged(change);
        items.drain(..items.len().saturating_sub(MOST_ITEMS));
        self.sections.insert(change.section, items);
    }

    fn merged(&mut self, change: &Change) -> Vec<String> {
        let old = self.items(change.section);
        let new = &change.items;
        match (change.section, change.mode) {
            (Section::Title, _) => new.iter().take(1).cloned().collect(),
            (Section::Goal | Section::CurrentState | Section::Timeline, Mode::Update) => {
                joined(&[], new)
            }
            (Section::Files, Mode::Update) => joined(&with_lost_paths(old, new), new),
            (Section::OpenIssues, Mode::Update) => self.update_open_issues(new),
            (Section::OpenIssues, Mode::Append) => without_closed(old, new),
            // A fact, a rule or a correction goes only by its number.
            _ => joined(old, new),
        }
    }

    /// An issue that an update leaves out, and does not call done, is put back once.
    fn update_open_issues(&mut self, new: &[String]) -> Vec<String> {
        let mut issues = without_closed(self.items(Section::OpenIssues), new);
        issues.retain(|issue| {
            let may_be_put_back = !self.put_back.contains(issue) && !is_closed(issue);
            new.contains(issue) || may_be_put_back
        });
        let left_out = issues.iter().filter(|issue| !new.contains(issue));
        self.put_back = left_out.cloned().collect();
        issues
    }
}

fn done_mark() -> &'static Regex {
    pattern!(r"(?i)^\W*(?:done\b|resolved\b|x\])[\s:*—–-]*|\s*\((?:done|resolved)\)")
}

fn is_closed(issue: &str) -> bool {
    done_mark().is_match(issue)
}

/// Whether `report` is the text of `issue` with a mark that calls it done.
fn closes(report: &str, issue: &str) -> bool {
    let unmarked = done_mark().replace(report, "");
    is_closed(report)
        && unmarked
            .trim_end_matches('.')
            .eq_ignore_ascii_case(issue.trim_end_matches('.'))
}

/// Both lists, without each issue that is called done in its own words. A report in other words
/// stays beside its issue.
fn without_closed(old: &[String], new: &[String]) -> Vec<String> {
    let mut issues = joined(old, new);
    for report in new.iter().filter(|item| is_closed(item)) {
        if let Some(issue) = old.iter().find(|issue| closes(report, issue)) {
            issues.retain(|item| item != issue && item != report);
        }
    }
    issues
}

/// The items of `old` that name a path which `new` lacks.
fn with_lost_paths(old: &[String], new: &[String]) -> Vec<String> {
    let kept: BTreeSet<&str> = new.iter().flat_map(|item| paths(item)).collect();
    old.iter()
        .filter(|item| paths(item).any(|path| !kept.contains(path)))
        .cloned()
        .collect()
}

/// `old` and then `new`. Of items with equal text, the last one stays.
fn joined(old: &[String], new: &[String]) -> Vec<String> {
    let mut seen = BTreeSet::new();
    let mut items = Vec::new();
    for item in old.iter().chain(new).rev() {
        if seen.insert(item) {
            items.push(item.clone());
        }
    }
    items.reverse();
    items
}

fn paths(item: &str) -> impl Iterator<Item = &str> {
    names::find(item).filter(|name| names::is_path(name))
}
