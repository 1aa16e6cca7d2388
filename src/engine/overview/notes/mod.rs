//! The notes that a model writes, and the guards that keep a model from forgetting what it knew.

use std::collections::{BTreeMap, BTreeSet};

use regex::Regex;
use serde::{Deserialize, Serialize};

use super::answer::{Answer, Correction, Mode};
use super::{section, take_within};
use crate::model::{Digest, Reference};
use crate::text::tokens::{self, Tokens};
use crate::text::{names, pattern};

/// Past either of these, the writer is asked to consolidate the key facts.
const CROWDED_FACTS: (usize, Tokens) = (25, 1500);
/// The oldest items of a longer section go for good; the messages that they came from stay searchable.
const MOST_ITEMS: usize = 500;

#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Section {
    Title,
    Goal,
    CurrentState,
    KeyFacts,
    StandingInstructions,
    Files,
    Errors,
    OpenIssues,
    Timeline,
}

impl Section {
    pub const ALL: [Self; 9] = [
        Self::Title,
        Self::Goal,
        Self::CurrentState,
        Self::KeyFacts,
        Self::StandingInstructions,
        Self::Files,
        Self::Errors,
        Self::OpenIssues,
        Self::Timeline,
    ];

    pub fn title(self) -> &'static str {
        match self {
            Self::Title => "Title",
            Self::Goal => "Goal",
            Self::CurrentState => "Current state",
            Self::KeyFacts => "Key facts",
            Self::StandingInstructions => "Standing instructions",
            Self::Files => "Files and context",
            Self::Errors => "Errors and corrections",
            Self::OpenIssues => "Open issues",
            Self::Timeline => "Timeline",
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Notes {
    sections: BTreeMap<Section, Vec<String>>,
    /// Open issues that vanished and were put back, which happens once each.
    restored: Vec<String>,
    /// How many messages its writers have seen.
    pub covers: usize,
    /// The system prompt and tools that a writer saw, where nothing else tells people apart.
    pub bound_to: Option<Digest>,
}

impl Notes {
    pub fn bytes(&self) -> usize {
        self.sections
            .values()
            .flatten()
            .map(|item| item.len() + 24)
            .sum()
    }

    pub fn title(&self) -> Option<&str> {
        self.items(Section::Title).first().map(String::as_str)
    }

    pub fn is_crowded(&self) -> bool {
        let facts = self.items(Section::KeyFacts);
        facts.len() > CROWDED_FACTS.0 || tokens::count(&facts.join("\n")) > CROWDED_FACTS.1
    }

    /// What they cost in full.
    pub fn tokens(&self) -> Tokens {
        self.sections
            .values()
            .map(|items| {
                6 + lines(items)
                    .map(|line| tokens::count(&line) + 1)
                    .sum::<Tokens>()
            })
            .sum()
    }

    /// The item that [`Self::numbered`] gives this number.
    pub fn item(&self, number: usize) -> Option<(Section, &str)> {
        let mut all = self
            .sections
            .iter()
            .flat_map(|(section, items)| items.iter().map(|item| (*section, &**item)));
        all.nth(number.checked_sub(1)?)
    }

    /// For a writer, who can address each item by its number. Within `limit`.
    pub fn numbered(&self, limit: Tokens) -> String {
        let mut number = 0;
        let mut numbered = self.clone();
        for item in numbered.sections.values_mut().flatten() {
            number += 1;
            *item = format!("[{number}] {item}");
        }
        numbered.render_with(limit, limit, |_| "- (Older items are not shown.)".into())
    }

    pub fn merge(&mut self, answer: &Answer) {
        for Correction { section, old, new } in &answer.corrections {
            let items = self.sections.entry(*section).or_default();
            if let Some(place) = items.iter().position(|item| item == old) {
                items.splice(
                    place..=place,
                    new.clone()
                        .filter(|new| *section != Section::OpenIssues || !is_closed(new)),
                );
            }
        }
        for (section, mode, new) in &answer.changes {
            let old = self.items(*section);
            let mut merged = match (section, mode) {
                (Section::Title, _) => new.iter().take(1).cloned().collect(),
                (Section::Goal | Section::CurrentState | Section::Timeline, Mode::Update) => {
                    joined(&[], new)
                }
                (Section::Files, Mode::Update) => joined(&with_lost_paths(old, new), new),
                (Section::OpenIssues, Mode::Update) => self.update_open_issues(new),
                (Section::OpenIssues, Mode::Append) => without_closed(old, new),
                // A fact, a rule or a correction goes only by its number.
                _ => joined(old, new),
            };
            merged.drain(..merged.len().saturating_sub(MOST_ITEMS));
            self.sections.insert(*section, merged);
        }
    }

    pub fn add_to_timeline(&mut self, item: String) {
        self.merge(&Answer {
            changes: vec![(Section::Timeline, Mode::Append, vec![item])],
            corrections: Vec::new(),
        });
    }

    /// Every section whole: its title, its reference and its text.
    pub fn wholes(&self) -> impl Iterator<Item = (&'static str, Reference, String)> {
        self.sections.iter().map(|(section, items)| {
            (
                section.title(),
                reference(items),
                lines(items).collect::<Vec<_>>().join("\n"),
            )
        })
    }

    /// Within `limit`. The longest sections lose their oldest items first, and say where the whole is.
    pub fn render(&self, limit: Tokens, section_limit: Tokens) -> String {
        self.render_with(limit, section_limit, |items| {
            format!(
                "- (Older items left out; the whole section is {})",
                reference(items)
            )
        })
    }

    fn render_with(
        &self,
        limit: Tokens,
        section_limit: Tokens,
        note_on: fn(&[String]) -> String,
    ) -> String {
        let sizes: Vec<Tokens> = self
            .sections
            .values()
            .map(|items| lines(items).map(|line| tokens::count(&line) + 1).sum())
            .collect();
        let limit = limit.saturating_sub(6 * sizes.len());
        let cap = tokens::largest(section_limit, |cap| {
            sizes.iter().map(|size| cap.min(*size)).sum::<Tokens>() <= limit
        });
        let render = |((name, items), size): ((&Section, &Vec<String>), &Tokens)| {
            if *size <= cap {
                return section(name.title(), &lines(items).collect::<Vec<_>>());
            }
            let note = note_on(items);
            let Some(mut left) = cap.checked_sub(tokens::count(&note) + 1) else {
                return String::new();
            };
            let mut kept = take_within(lines(items).rev(), &mut left);
            kept.push(note);
            kept.reverse();
            section(name.title(), &kept)
        };
        self.sections.iter().zip(&sizes).map(render).collect()
    }

    fn items(&self, section: Section) -> &[String] {
        self.sections.get(&section).map_or(&[], Vec::as_slice)
    }

    /// An issue that an update leaves out, and does not call done, is put back once.
    fn update_open_issues(&mut self, new: &[String]) -> Vec<String> {
        let old = self.items(Section::OpenIssues);
        let mut merged = without_closed(old, new);
        merged.retain(|issue| {
            new.contains(issue) || !(self.restored.contains(issue) || is_closed(issue))
        });
        self.restored = merged.clone();
        self.restored.retain(|issue| !new.contains(issue));
        merged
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

/// Both lists, without each issue that is called done in its own words. A report in other words stays beside its issue.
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

fn lines(items: &[String]) -> impl DoubleEndedIterator<Item = String> {
    items.iter().map(|item| format!("- {item}"))
}

fn reference(items: &[String]) -> Reference {
    Digest::of(items).reference()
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
