//! A stretch of an item that a search found, and how it is shown.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::Range;

use super::library::Item;
use crate::text::{defuse, one_line, pattern};

#[derive(Clone)]
pub struct Hit {
    /// An index into the items that were searched.
    pub item: usize,
    pub bytes: Range<usize>,
    /// A bit for each of the query's terms that the stretch holds.
    pub terms: u64,
    pub is_exact: bool,
}

impl Hit {
    pub fn exact(item: usize, bytes: Range<usize>) -> Self {
        Self {
            item,
            bytes,
            terms: 0,
            is_exact: true,
        }
    }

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

    /// The hit's pairs of words, which are the same in a file that was read, read with line
    /// numbers, or written.
    pub fn wording(&self, items: &[&Item<'_>]) -> BTreeSet<String> {
        let text = pattern!(r"(?m)^ *[0-9]+[\t→]|\\[nrt]").replace_all(self.text(items), " ");
        let words: Vec<&str> = text
            .split(|c: char| !c.is_alphanumeric())
            .filter(|word| !word.is_empty())
            .collect();
        words.windows(2).map(|pair| pair.join(" ")).collect()
    }

    /// The hit as a line of the answer, after a line break.
    pub fn line(&self, items: &[&Item<'_>]) -> String {
        let item = items[self.item];
        let mut text = Cow::Borrowed(self.text(items));
        // An exact match keeps the spelling that was asked for.
        if item.text.starts_with(['{', '[']) && !self.is_exact {
            text = without_json_escapes(self.text(items));
        }
        let excerpt = one_line(&text, usize::MAX);
        let before = if self.bytes.start > 0 { "…" } else { "" };
        let after = if self.bytes.end < item.text.len() {
            "…"
        } else {
            ""
        };
        let offset = item.text[..self.bytes.start].chars().count();
        let attribution = item.attribution(self.bytes.start);
        let line = format!(
            "\n{} offset {offset} ({}{attribution}): {before}{excerpt}{after}",
            item.reference, item.label
        );
        defuse(&line).into_owned()
    }
}

/// An escaped line break or tab becomes a space, and an escaped quote or slash becomes itself.
fn without_json_escapes(text: &str) -> Cow<'_, str> {
    pattern!(r#"\\(?:[nrt]|(["\\/]))"#).replace_all(text, |escape: &regex::Captures<'_>| {
        escape
            .get(1)
            .map_or(" ", |itself| itself.as_str())
            .to_owned()
    })
}
