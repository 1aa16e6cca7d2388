//! The terms under which a text is indexed, and those that a question is looked up by.

use std::ops::Range;

use jiff::tz::Offset;

use crate::engine::dates;
use crate::text::words::{self, stems};

/// Each is a look-up in the index, and so is its root.
const MOST_WORDS: usize = 16;
/// Of a long message, the two ends say what it asks.
const END_BYTES: usize = 600;

#[derive(Clone, Debug)]
pub struct Query {
    /// For each word, its stem and then its root, if that differs.
    pub words: Vec<Vec<String>>,
    /// In Unix milliseconds.
    pub period: Option<Range<i64>>,
    /// The ids of the passages that are nearest in meaning, each with its likeness. Empty without embeddings.
    pub nearest: Vec<(i64, f32)>,
}

impl Query {
    /// `None` for small talk.
    pub fn of(text: &str, now: i64, zone: Offset) -> Option<Self> {
        let (head, tail) = (
            text.floor_char_boundary(END_BYTES),
            text.len().saturating_sub(END_BYTES),
        );
        let mut text = if tail > head {
            format!(
                "{} {}",
                &text[text.ceil_char_boundary(tail)..],
                &text[..head]
            )
        } else {
            text.into()
        };
        let period = dates::period(&text, now, zone).map(|(period, words)| {
            text.replace_range(words, " ");
            period
        });
        let mut stems = words::telling_stems(&text);
        // Without a corpus, length is the best guess at rarity.
        stems.sort_by_key(|stem| {
            std::cmp::Reverse(if stem.is_ascii() {
                stem.len().min(6)
            } else {
                6
            })
        });
        Some(Self {
            period,
            ..Self::for_stems(stems)
        })
        .filter(|query| !query.words.is_empty())
    }

    fn for_stems(mut stems: Vec<String>) -> Self {
        let mut seen = foldhash::HashSet::default();
        stems.retain(|stem| seen.insert(stem.clone()));
        let words = stems
            .into_iter()
            .take(MOST_WORDS)
            .map(|stem| with_root(stem).collect())
            .collect();
        Self {
            words,
            period: None,
            nearest: Vec::new(),
        }
    }

    pub fn terms(&self) -> impl Iterator<Item = &str> {
        self.words.iter().flatten().map(String::as_str)
    }
}

/// With repeats.
pub fn terms(text: &str) -> impl Iterator<Item = String> {
    stems(text).flat_map(with_root)
}

fn with_root(stem: String) -> impl Iterator<Item = String> {
    let root = Some(words::root(&stem))
        .filter(|root| *root != stem)
        .map(str::to_owned);
    [stem].into_iter().chain(root)
}
