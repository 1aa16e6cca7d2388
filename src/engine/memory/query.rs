//! The terms under which a text is indexed, and those that a question is looked up by.

use std::cmp::Reverse;
use std::ops::Range;

use jiff::tz::Offset;

use crate::engine::dates;
use crate::text::words;

/// Each word is a look-up in the index, and so is its root. More words find more, and slow down
/// every request. Chosen by judgement, as are the next two.
const MOST_WORDS: usize = 16;
/// Of a long message, this much of each end says what it asks. The middle is pasted.
const END_BYTES: usize = 600;
/// From this length on, all words are taken to be equally rare.
const RARE_LENGTH: usize = 6;

#[derive(Clone, Debug)]
pub struct Query {
    /// For each word, its stem and then its root, if that differs.
    pub words: Vec<Vec<String>>,
    /// The time that the question names, in Unix milliseconds.
    pub period: Option<Range<i64>>,
    /// The ids of the passages that are nearest in meaning, each with its likeness. Empty without
    /// embeddings.
    pub nearest: Vec<(i64, f32)>,
}

impl Query {
    /// `None` for small talk.
    pub fn of(text: &str, now: i64, zone: Offset) -> Option<Self> {
        let mut text = ends(text);
        let mut period = None;
        if let Some((named, bytes)) = dates::period(&text, now, zone) {
            period = Some(named);
            text.replace_range(bytes, " ");
        }
        let stems = rarest_stems(&text);
        if stems.is_empty() {
            return None;
        }
        Some(Self {
            words: stems
                .into_iter()
                .map(|stem| with_root(stem).collect())
                .collect(),
            period,
            nearest: Vec::new(),
        })
    }

    pub fn terms(&self) -> impl Iterator<Item = &str> {
        self.words.iter().flatten().map(String::as_str)
    }
}

/// The terms under which a text is indexed, with repeats.
pub fn terms(text: &str) -> impl Iterator<Item = String> {
    words::stems(text).flat_map(with_root)
}

/// The end of a long text and then its start, since the question is more often at the end.
fn ends(text: &str) -> String {
    let head_end = text.floor_char_boundary(END_BYTES);
    let tail_start = text.len().saturating_sub(END_BYTES);
    if tail_start <= head_end {
        return text.into();
    }
    let tail = &text[text.ceil_char_boundary(tail_start)..];
    format!("{tail} {}", &text[..head_end])
}

fn rarest_stems(text: &str) -> Vec<String> {
    let mut stems = words::telling_stems(text);
    stems.sort_by_key(|stem| Reverse(guessed_rarity(stem)));
    let mut rarest = Vec::new();
    for stem in stems {
        if rarest.len() < MOST_WORDS && !rarest.contains(&stem) {
            rarest.push(stem);
        }
    }
    rarest
}

/// Without a corpus, length is the best guess at rarity. That holds only for ASCII.
fn guessed_rarity(stem: &str) -> usize {
    if stem.is_ascii() {
        stem.len().min(RARE_LENGTH)
    } else {
        RARE_LENGTH
    }
}

fn with_root(stem: String) -> impl Iterator<Item = String> {
    let root = words::root(&stem);
    let root = (root != stem).then(|| root.to_owned());
    [stem].into_iter().chain(root)
}
