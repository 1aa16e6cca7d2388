//! A stretch of an item that a search found, and how it is shown.

use std::collections::BTreeSet;
use std::ops::Range;

use super::Item;
use crate::text::{defuse, one_line, pattern};

#[derive(Clone)]
pub struct Hit {
    pub item: usize,
    pub bytes: Range<usize>,
    /// A bit for each of the query's terms that it holds.
    pub terms: u64,
    pub is_exact: bool,
}

impl Hit {
    pub fn text<'a>(&self, items: &[&'a Item<'_>]) -> &'a str {
        &items[self.item].text[self.bytes.clone()]
    }

    pub fn touches(&self, other: &Self) -> bool {
        self.item == other.item
            && self.bytes.start <= other.bytes.end
            && other.bytes.start <= self.bytes.end
    }

    pub fn joined(&self, other: &Self) -> Self {
        Self {
            item: self.item,
            bytes: self.bytes.start.min(other.bytes.start)..self.bytes.end.max(other.bytes.end),
            terms: self.terms | other.terms,
            is_exact: self.is_exact || other.is_exact,
        }
    }

    /// Its pairs of words, which are the same in a file that was read, read with line numbers, or written.
    pub fn wording(&self, items: &[&Item<'_>]) -> BTreeSet<String> {
        let text = pattern!(r"(?m)^ *[0-9]+[\t→]|\\[nrt]").replace_all(self.text(items), " ");
        let words: Vec<&str> = text
            .split(|c: char| !c.is_alphanumeric())
            .filter(|word| !word.is_empty())
            .collect();
        words.windows(2).map(|pair| pair.join(" ")).collect()
    }

    /// One line, after a line break.
    pub fn line(&self, items: &[&Item<'_>]) -> String {
        let (item, text) = (items[self.item], self.text(items));
        // An exact match keeps the spelling that was asked for.
        let excerpt = match item.text.starts_with(['{', '[']) && !self.is_exact {
            true => one_line(
                &pattern!(r#"\\(?:[nrt]|(["\\/]))"#).replace_all(text, unescaped),
                usize::MAX,
            ),
            false => one_line(text, usize::MAX),
        };
        let before = if self.bytes.start > 0 { "…" } else { "" };
        let after = if self.bytes.end < item.text.len() {
            "…"
        } else {
            ""
        };
        let offset = item.text[..self.bytes.start].chars().count();
        defuse(&format!(
            "\n{} offset {offset} ({}): {before}{excerpt}{after}",
            item.reference, item.label
        ))
        .into_owned()
    }
}

fn unescaped(escape: &regex::Captures<'_>) -> String {
    escape
        .get(1)
        .map_or(" ", |character| character.as_str())
        .to_owned()
}
