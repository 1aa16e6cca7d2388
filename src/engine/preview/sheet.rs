//! Candidate lines for a preview, of which the best that fit are shown in their own order.

use std::collections::BTreeMap;

use foldhash::HashMap;

use crate::text::names;
use crate::text::tokens::{self, Tokens};

/// Only this many ranks can ever be shown, which bounds a sheet.
const WORST_RANK: usize = 1200;
/// Bounds memory on a huge output.
const MOST_NAMES: usize = 50_000;

pub struct Sheet {
    /// What the output is, such as `a diff of 3 files`.
    pub kind: String,
    lines: BTreeMap<usize, Line>,
    /// The lines are quoted by their numbers, so a gap between two is marked.
    marks_gaps: bool,
    /// The share of the preview that goes to the output's commonest names.
    names_share: f64,
}

struct Line {
    rank: usize,
    text: String,
    note: Option<String>,
}

impl Sheet {
    pub fn new(kind: impl Into<String>) -> Self {
        Self {
            kind: kind.into(),
            lines: BTreeMap::new(),
            marks_gaps: false,
            names_share: 0.3,
        }
    }

    pub fn marking_gaps(self) -> Self {
        Self {
            marks_gaps: true,
            ..self
        }
    }

    pub fn with_names(self, names_share: f64) -> Self {
        Self {
            names_share,
            ..self
        }
    }

    /// Offers a line for `place`. Lower ranks are shown first; a place keeps its best rank.
    pub fn put(&mut self, place: usize, rank: usize, text: &str) {
        if rank <= WORST_RANK && !text.trim().is_empty() {
            let line = self.lines.entry(place).or_insert_with(|| Line {
                rank,
                text: text[..text.floor_char_boundary(4000)].trim_end().to_owned(),
                note: None,
            });
            line.rank = line.rank.min(rank);
        }
    }

    /// Offers a line after all so far.
    pub fn push(&mut self, rank: usize, text: &str) {
        self.put(
            self.lines
                .last_key_value()
                .map_or(0, |(place, _)| place + 1),
            rank,
            text,
        );
    }

    /// A remark that is shown under the line at `place`, if that is.
    pub fn note(&mut self, place: usize, note: String) {
        if let Some(line) = self.lines.get_mut(&place) {
            line.note = Some(note);
        }
    }

    /// Offers the first and last lines of `text`. Each is `step` ranks worse than the one before it.
    pub fn put_ends(
        &mut self,
        text: &str,
        (head_rank, head_step): (usize, usize),
        (tail_rank, tail_step): (usize, usize),
    ) {
        let total = text.lines().count();
        let has_text = |(_, line): &(usize, &str)| line.chars().any(char::is_alphanumeric);
        for (nth, (place, line)) in text
            .lines()
            .enumerate()
            .filter(has_text)
            .take(WORST_RANK / head_step)
            .enumerate()
        {
            self.put(place, head_rank + nth * head_step, line);
        }
        for (nth, (back, line)) in text
            .lines()
            .rev()
            .enumerate()
            .filter(has_text)
            .take(WORST_RANK / tail_step)
            .enumerate()
        {
            self.put(total - 1 - back, tail_rank + nth * tail_step, line);
        }
    }

    /// Each line after a line break, within `limit`.
    pub fn render(&self, output: &str, limit: Tokens) -> String {
        let common = if self.names_share > 0.0 {
            commonest_names(output)
        } else {
            Vec::new()
        };
        let mut left = limit - ((limit as f64 * self.names_share) as Tokens).min(common.len() * 4);
        let longest = (left / self.lines.len().clamp(1, 3)).max(12);
        let mut ranked: Vec<_> = self.lines.iter().collect();
        ranked.sort_by_key(|(_, line)| line.rank);
        let mut chosen = BTreeMap::new();
        let mut misses = 0;
        for (place, line) in ranked {
            let head = tokens::head(&line.text, longest - 4);
            let note = line
                .note
                .as_ref()
                .map(|note| format!("\n[{note}]"))
                .unwrap_or_default();
            let text = format!(
                "\n{head}{}{note}",
                if head.len() < line.text.len() {
                    "…"
                } else {
                    ""
                }
            );
            let follows_on = [place.wrapping_sub(1), place + 1]
                .iter()
                .any(|near| chosen.contains_key(near));
            match left.checked_sub(
                tokens::count(&text) + if self.marks_gaps && !follows_on { 2 } else { 0 },
            ) {
                Some(rest) => {
                    left = rest;
                    chosen.insert(*place, text);
                }
                None if misses < 3 => misses += 1,
                None => break,
            }
        }
        let mut shown = String::new();
        let mut next = 0;
        for (place, text) in chosen {
            shown.extend([
                if self.marks_gaps && place > next + 1 {
                    "\n…"
                } else {
                    ""
                },
                &text,
            ]);
            next = place + 1;
        }
        add_names(&mut shown, &common, limit);
        tokens::head(&shown, limit).to_owned()
    }
}

fn add_names(shown: &mut String, common: &[&str], limit: Tokens) {
    let mut left = limit
        .saturating_sub(tokens::count(shown) + 8)
        .min(limit * 3 / 4);
    let mut fits = |name: &&str| {
        left.checked_sub(tokens::count(&format!(" {name}")))
            .map(|rest| left = rest)
            .is_some()
    };
    let in_view: foldhash::HashSet<&str> = names::find(shown).collect();
    let listed: Vec<&str> = common
        .iter()
        .copied()
        .filter(|name| !in_view.contains(name))
        .filter(&mut fits)
        .collect();
    if !listed.is_empty() {
        shown.push_str(&format!("\n[Also named: {}]", listed.join(" ")));
    }
}

/// Names that recur, the commonest first.
fn commonest_names(output: &str) -> Vec<&str> {
    let mut seen: HashMap<&str, (usize, usize)> = HashMap::default();
    for name in names::find(output)
        .filter(|name| name.len() <= 80 && !name.starts_with(|c: char| c.is_ascii_digit()))
    {
        let order = seen.len();
        if order < MOST_NAMES || seen.contains_key(name) {
            seen.entry(name).or_insert((0, order)).0 += 1;
        }
    }
    let mut ranked: Vec<_> = seen
        .into_iter()
        .filter(|(_, (count, _))| *count > 1)
        .collect();
    ranked.sort_by_key(|(_, (count, order))| (std::cmp::Reverse(*count), *order));
    ranked.into_iter().take(300).map(|(name, _)| name).collect()
}
