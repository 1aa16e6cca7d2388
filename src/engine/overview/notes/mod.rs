//! The notes: the part of an overview that a model, the writer, keeps up in a background job.
//!
//! The writer is shown the notes with numbered items. `parse` reads its reply into an [`Answer`],
//! and `merge` applies that, with guards against a writer that forgets.

mod answer;
mod merge;
mod parse;

use std::collections::BTreeMap;

pub use answer::Answer;
use answer::Section;
use serde::{Deserialize, Serialize};

use super::layout::{self, line_tokens};
use crate::model::{Digest, Reference};
use crate::text::tokens::{self, Tokens};

// Past either of these, the writer is asked to consolidate the key facts. Lower values keep the
// notes shorter, and give the writer more chances to lose a detail.
const CROWDED_FACTS: usize = 25;
const CROWDED_FACT_TOKENS: Tokens = 1500;
/// The most that a section's heading costs.
const HEADING_TOKENS: Tokens = 6;

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Notes {
    sections: BTreeMap<Section, Vec<String>>,
    /// Open issues that vanished and were put back, which happens once each.
    #[serde(rename = "restored")]
    put_back: Vec<String>,
    /// How many messages its writers have seen.
    pub covers: usize,
    /// The system prompt and tools that a writer saw, where nothing else tells people apart.
    pub bound_to: Option<Digest>,
}

impl Notes {
    /// Roughly the memory that the notes take.
    pub fn bytes(&self) -> usize {
        let items = self.sections.values().flatten();
        items.map(|item| item.len() + size_of::<String>()).sum()
    }

    pub fn title(&self) -> Option<&str> {
        self.items(Section::Title).first().map(String::as_str)
    }

    pub fn is_crowded(&self) -> bool {
        let facts = self.items(Section::KeyFacts);
        facts.len() > CROWDED_FACTS || tokens::count(&facts.join("\n")) > CROWDED_FACT_TOKENS
    }

    /// The cost of the notes in full.
    pub fn tokens(&self) -> Tokens {
        self.sections
            .values()
            .map(|items| HEADING_TOKENS + size(items))
            .sum()
    }

    /// The notes within `limit`, for a writer, who can address each item by its number.
    pub fn numbered(&self, limit: Tokens) -> String {
        let mut numbered = self.clone();
        for (nth, item) in numbered.sections.values_mut().flatten().enumerate() {
            *item = format!("[{}] {item}", nth + 1);
        }
        numbered.render_with(limit, limit, |_| "- (Older items are not shown.)".into())
    }

    /// Every section whole: its title, its reference and its text.
    pub fn wholes(&self) -> impl Iterator<Item = (&'static str, Reference, String)> {
        self.sections.iter().map(|(section, items)| {
            let lines: Vec<String> = lines(items).collect();
            (section.title(), reference(items), lines.join("\n"))
        })
    }

    /// The notes within `limit`, for an overview. The longest sections lose their oldest items
    /// first, and say where the whole is.
    pub fn render(&self, limit: Tokens, section_limit: Tokens) -> String {
        self.render_with(limit, section_limit, |items| {
            format!(
                "- (Older items left out; the whole section is {})",
                reference(items)
            )
        })
    }

    /// `omission` writes the line that stands for the items that a section loses.
    fn render_with(
        &self,
        limit: Tokens,
        section_limit: Tokens,
        omission: fn(&[String]) -> String,
    ) -> String {
        let sizes: Vec<Tokens> = self.sections.values().map(|items| size(items)).collect();
        let for_items = limit.saturating_sub(HEADING_TOKENS * sizes.len());
        let cap = tokens::largest(section_limit, |cap| {
            sizes.iter().map(|size| cap.min(*size)).sum::<Tokens>() <= for_items
        });
        let mut text = String::new();
        for ((section, items), size) in self.sections.iter().zip(sizes) {
            let shown = if size <= cap {
                lines(items).collect()
            } else {
                newest_lines(items, omission(items), cap)
            };
            text += &layout::section(section.title(), &shown);
        }
        text
    }

    /// The item that [`Self::numbered`] gives this number.
    fn item(&self, number: usize) -> Option<(Section, &str)> {
        let sections = self.sections.iter();
        sections
            .flat_map(|(section, items)| items.iter().map(|item| (*section, &**item)))
            .nth(number.checked_sub(1)?)
    }

    fn items(&self, section: Section) -> &[String] {
        self.sections.get(&section).map_or(&[], Vec::as_slice)
    }
}

/// The line `omission` and then the newest items, within `limit`.
fn newest_lines(items: &[String], omission: String, limit: Tokens) -> Vec<String> {
    let Some(for_items) = limit.checked_sub(line_tokens(&omission)) else {
        return Vec::new();
    };
    let mut kept = layout::take_within(lines(items).rev(), for_items);
    kept.push(omission);
    kept.reverse();
    kept
}

fn lines(items: &[String]) -> impl DoubleEndedIterator<Item = String> {
    items.iter().map(|item| format!("- {item}"))
}

fn size(items: &[String]) -> Tokens {
    lines(items).map(|line| line_tokens(&line)).sum()
}

fn reference(items: &[String]) -> Reference {
    Digest::of(items).reference()
}
