//! The terms under which a text is indexed, and those that a question is looked up by.

use std::ops::Range;

use crate::engine::dates;
use crate::text::words;

/// Each is a look-up in the index.
const MOST_TERMS: usize = 16;
/// Of a long message, the two ends say what it asks.
const END_BYTES: usize = 600;
#[derive(Clone, Debug)]
pub struct Query {
    pub stems: Vec<String>,
    /// In Unix milliseconds.
    pub period: Option<Range<i64>>,
    /// The ids of the passages that are nearest in meaning, each with its likeness. Empty without embeddings.
    pub nearest: Vec<(i64, f32)>,
}

impl Query {
    /// `None` for small talk.
    pub fn of(text: &str, now: i64) -> Option<Self> {
        let (head, tail) = (text.floor_char_boundary(END_BYTES), text.len().saturating_sub(END_BYTES));
        let mut text = if tail > head {
            format!("{} {}", &text[text.ceil_char_boundary(tail)..], &text[..head])
        } else {
            text.into()
        };
        let period = dates::period(&text, now).map(|(period, words)| {
            text.replace_range(words, " ");
            period
        });
        let mut seen = foldhash::HashSet::default();
        let mut stems: Vec<String> =
            words::telling_stems(&text).into_iter().filter(|stem| seen.insert(stem.clone())).collect();
        // Without a corpus, length is the best guess at rarity.
        stems.sort_by_key(|stem| std::cmp::Reverse(if stem.is_ascii() { stem.len().min(6) } else { 6 }));
        stems.truncate(MOST_TERMS);
        (!stems.is_empty()).then_some(Self { stems, period, nearest: Vec::new() })
    }

    /// For a person's search, in which any word may be meant.
    pub fn literal(text: &str) -> Self {
        Self { stems: stems(text).into_iter().take(MOST_TERMS).collect(), period: None, nearest: Vec::new() }
    }
}

/// With repeats.
pub fn stems(text: &str) -> Vec<String> {
    words::split(text).iter().filter(|word| !words::is_common(word)).map(|word| words::stem(word)).collect()
}
