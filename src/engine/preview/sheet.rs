//! Candidate lines for a preview, of which the best that fit are shown in their own order.
//!
//! A line has a place, which says where it stands, and a rank, which says how soon it is chosen.
//! Rank 0 is the best. Ranks have no unit: they only interleave the sorts of line that one kind of
//! preview offers, such as two first lines to each last one.

use std::collections::BTreeMap;

use crate::text::allowance::Allowance;
use crate::text::tokens::{self, Tokens};

/// No preview has room for a line of a worse rank. Dropping those bounds a sheet.
const WORST_RANK: usize = 1200;
/// Bounds the memory for one line.
const LONGEST_LINE_BYTES: usize = 4000;
/// A long line is clipped so that this many lines fit, if there are as many.
const LEAST_LINES: usize = 3;
/// A line that is clipped to fewer tokens would say nothing.
const SHORTEST_LINE: Tokens = 12;
/// The cost of a line's break, its ellipsis and a mark of a gap.
const LINE_OVERHEAD: Tokens = 4;
const GAP: &str = "\n…";
const GAP_TOKENS: Tokens = 2;

pub struct Sheet {
    /// The kind of output for the heading, such as `a diff of 3 files`.
    pub kind: String,
    /// A path for `weir_read` that selects something from the output.
    pub example: Option<String>,
    style: Style,
    lines: BTreeMap<usize, Line>,
}

#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Style {
    /// A place is the number of a line in the output, and gaps between lines are marked.
    Excerpt,
    /// Places only give the order.
    Summary,
}

/// The ranks for a series of lines, each of which is `step` worse than the one before.
#[derive(Clone, Copy)]
pub struct Ranks {
    pub first: usize,
    pub step: usize,
}

struct Line {
    rank: usize,
    text: String,
    note: Option<String>,
}

impl Ranks {
    pub fn nth(self, nth: usize) -> usize {
        self.first + nth * self.step
    }

    /// The ranks that a sheet may accept.
    fn useful(self) -> impl Iterator<Item = usize> {
        (self.first..=WORST_RANK).step_by(self.step)
    }
}

impl Sheet {
    pub fn new(kind: impl Into<String>, style: Style) -> Self {
        Self {
            kind: kind.into(),
            example: None,
            style,
            lines: BTreeMap::new(),
        }
    }

    /// Offers a line for `place`. A place keeps its first text, and its best rank.
    pub fn put(&mut self, place: usize, rank: usize, text: &str) {
        if rank > WORST_RANK || text.trim().is_empty() {
            return;
        }
        let text = &text[..text.floor_char_boundary(LONGEST_LINE_BYTES)];
        let line = self.lines.entry(place).or_insert_with(|| Line {
            rank,
            text: text.trim_end().to_owned(),
            note: None,
        });
        line.rank = line.rank.min(rank);
    }

    /// Offers a line after all so far.
    pub fn push(&mut self, rank: usize, text: &str) {
        let last = self.lines.last_key_value();
        self.put(last.map_or(0, |(place, _)| place + 1), rank, text);
    }

    /// Adds a remark under the line at `place`, which is shown if the line is.
    pub fn note(&mut self, place: usize, note: String) {
        if let Some(line) = self.lines.get_mut(&place) {
            line.note = Some(note);
        }
    }

    /// Offers the lines of `text` from its start on.
    pub fn put_head(&mut self, text: &str, ranks: Ranks) {
        self.put_series(text.lines().enumerate(), ranks);
    }

    /// Offers the lines of `text` from its end back.
    pub fn put_tail(&mut self, text: &str, ranks: Ranks) {
        let places = 0..text.lines().count();
        self.put_series(places.rev().zip(text.lines().rev()), ranks);
    }

    /// The best lines within `limit`, each after a line break.
    pub fn render(&self, limit: Tokens) -> String {
        let mut shown = String::new();
        let mut next = 0;
        for (place, text) in self.choose(limit) {
            // A gap of one line is mostly a blank line, and not worth its mark.
            if self.style == Style::Excerpt && place > next + 1 {
                shown += GAP;
            }
            shown += &text;
            next = place + 1;
        }
        tokens::head(&shown, limit).to_owned()
    }

    fn put_series<'a>(&mut self, lines: impl Iterator<Item = (usize, &'a str)>, ranks: Ranks) {
        let with_words = lines.filter(|(_, line)| line.chars().any(char::is_alphanumeric));
        for (rank, (place, line)) in ranks.useful().zip(with_words) {
            self.put(place, rank, line);
        }
    }

    /// Takes lines by rank until one does not fit. Returns their texts by place.
    fn choose(&self, limit: Tokens) -> BTreeMap<usize, String> {
        let per_line = (limit / self.lines.len().clamp(1, LEAST_LINES)).max(SHORTEST_LINE);
        let mut ranked: Vec<(&usize, &Line)> = self.lines.iter().collect();
        ranked.sort_by_key(|(_, line)| line.rank);
        let mut allowance = Allowance::new(limit);
        let mut chosen = BTreeMap::new();
        for (&place, line) in ranked {
            let text = line.render(per_line - LINE_OVERHEAD);
            let has_neighbour = chosen
                .range(place.saturating_sub(1)..=place + 1)
                .next()
                .is_some();
            let opens_gap = self.style == Style::Excerpt && !has_neighbour;
            let gap = if opens_gap { GAP_TOKENS } else { 0 };
            if !allowance.try_spend(tokens::count(&text) + gap) {
                break;
            }
            chosen.insert(place, text);
        }
        chosen
    }
}

impl Line {
    fn render(&self, limit: Tokens) -> String {
        let head = tokens::head(&self.text, limit);
        let ellipsis = if head.len() < self.text.len() {
            "…"
        } else {
            ""
        };
        match &self.note {
            Some(note) => format!("\n{head}{ellipsis}\n[{note}]"),
            None => format!("\n{head}{ellipsis}"),
        }
    }
}
