//! The notes that a model writes, and the guards that keep a model from forgetting what it knew.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::answer::{Answer, Correction, Mode};
use super::{section, take_within};
use crate::model::{Digest, Reference};
use crate::text::tokens::{self, Tokens};
use crate::text::{names, pattern, words};

/// Past either of these, key facts have to be consolidated.
const CROWDED_FACTS: (usize, Tokens) = (25, 1500);
/// Until they are, only a few more come in.
const FACTS_ADDED_WHEN_CROWDED: usize = 5;
/// The shares of its items, and of its dates, numbers and names, that an update of the key facts must keep.
const FACTS_KEPT: (f64, f64) = (0.15, 0.7);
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
            let replaces = *mode == Mode::Update;
            let mut merged = match section {
                Section::Title => {
                    let is_related = |old: &String| {
                        new.iter()
                            .take(1)
                            .any(|new| !words::meaningful(old).is_disjoint(&words::meaningful(new)))
                    };
                    if old.iter().all(is_related) {
                        new.iter().take(1).cloned().collect()
                    } else {
                        old.to_vec()
                    }
                }
                Section::KeyFacts if replaces && keeps_facts(old, new) => {
                    added(&[], new, usize::MAX)
                }
                Section::KeyFacts => added(
                    old,
                    new,
                    if self.is_crowded() {
                        FACTS_ADDED_WHEN_CROWDED
                    } else {
                        usize::MAX
                    },
                ),
                Section::Files if replaces && paths(old).is_subset(&paths(new)) => {
                    added(&[], new, usize::MAX)
                }
                Section::Files => files(old, new, replaces),
                Section::OpenIssues if replaces => self.open_issues(new, answer),
                Section::OpenIssues => still_open(old, new),
                Section::Errors | Section::StandingInstructions => added(old, new, usize::MAX),
                _ => added(if replaces { &[] } else { old }, new, usize::MAX),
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

    fn open_issues(&mut self, new: &[String], answer: &Answer) -> Vec<String> {
        let says_done = pattern!(
            r"(?i)^(?:done|\[x\])|\b(?:done|resolved|fixed|closed|completed|finished|solved)\b|完成|解决|完了|解決"
        );
        let elsewhere = answer
            .changes
            .iter()
            .flat_map(|(_, _, items)| items)
            .filter(|item| says_done.is_match(item));
        let mentions: Vec<BTreeSet<String>> = new
            .iter()
            .chain(elsewhere)
            .map(|item| words::meaningful(item))
            .collect();
        let has_vanished = |item: &&String| {
            let own = words::meaningful(item);
            !self.restored.contains(item)
                && mentions
                    .iter()
                    .all(|mention| words::overlap(&own, mention) < 0.6)
        };
        let vanished: Vec<String> = self
            .items(Section::OpenIssues)
            .iter()
            .filter(has_vanished)
            .cloned()
            .collect();
        let open: Vec<String> = new
            .iter()
            .filter(|item| !is_closed(item))
            .cloned()
            .collect();
        let merged = added(&vanished, &open, usize::MAX);
        self.restored.extend(vanished);
        self.restored.retain(|item| merged.contains(item));
        merged
    }
}

fn is_closed(issue: &str) -> bool {
    pattern!(r"(?i)^\W*(?:done\b|resolved\b|x\])|\((?:done|resolved)\)").is_match(issue)
}

/// The issues that `new` does not call done, and its own open ones.
fn still_open(old: &[String], new: &[String]) -> Vec<String> {
    let (closed, open): (Vec<String>, Vec<String>) =
        new.iter().cloned().partition(|item| is_closed(item));
    let closed: Vec<BTreeSet<String>> = closed.iter().map(|item| words::meaningful(item)).collect();
    let is_open = |item: &&String| {
        closed
            .iter()
            .all(|done| words::overlap(&words::meaningful(item), done) < 0.6)
    };
    added(
        &old.iter().filter(is_open).cloned().collect::<Vec<_>>(),
        &open,
        usize::MAX,
    )
}

/// A new item about the same files takes the old one's place. A forgetful update adds nothing but items with paths.
fn files(old: &[String], new: &[String], is_update: bool) -> Vec<String> {
    fn of(item: &String) -> BTreeSet<&str> {
        paths(std::slice::from_ref(item))
    }
    let new: Vec<String> = new
        .iter()
        .filter(|item| !is_update || !of(item).is_empty())
        .cloned()
        .collect();
    let is_current =
        |item: &&String| of(item).is_empty() || new.iter().all(|later| of(later) != of(item));
    added(
        &old.iter().filter(is_current).cloned().collect::<Vec<_>>(),
        &new,
        usize::MAX,
    )
}

fn lines(items: &[String]) -> impl DoubleEndedIterator<Item = String> {
    items.iter().map(|item| format!("- {item}"))
}

fn reference(items: &[String]) -> Reference {
    Digest::of(items).reference()
}

/// `old`, and at most `most` of the items that it does not have yet.
fn added(old: &[String], new: &[String], most: usize) -> Vec<String> {
    let mut seen: BTreeSet<String> = old.iter().map(|item| words::bare(item)).collect();
    old.iter()
        .chain(
            new.iter()
                .filter(|item| seen.insert(words::bare(item)))
                .take(most),
        )
        .cloned()
        .collect()
}

fn paths(items: &[String]) -> BTreeSet<&str> {
    items
        .iter()
        .flat_map(|item| names::find(item))
        .filter(|name| names::is_path(name))
        .collect()
}

fn keeps_facts(old: &[String], new: &[String]) -> bool {
    let is_specific = |(nth, word): &(usize, &str)| {
        word.contains(|c: char| c.is_ascii_digit())
            || (*nth > 0 && word.starts_with(char::is_uppercase))
    };
    let word = pattern!(r"[0-9](?:[0-9.,:/-]*[0-9])?|\p{Lu}[\p{Lu}\p{Ll}]+|[\p{Ll}\p{Lo}]+");
    let split = |item| word.find_iter(item).map(|found| found.as_str()).enumerate();
    let specifics: BTreeSet<&str> = old
        .iter()
        .flat_map(|item| split(item))
        .filter(is_specific)
        .map(|(_, word)| word)
        .collect();
    let kept: BTreeSet<&str> = new
        .iter()
        .flat_map(|item| split(item))
        .map(|(_, word)| word)
        .collect();
    new.len() as f64 >= FACTS_KEPT.0 * old.len() as f64
        && (specifics.is_empty() || words::overlap(&specifics, &kept) >= FACTS_KEPT.1)
}
