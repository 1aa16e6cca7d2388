//! Passages by relevance, without an index: only the query's terms are looked for, in one pass.

use std::ops::Range;

use super::hit::Hit;
use super::library::{Item, Voice};
use super::terms::Terms;
use crate::engine::relevance;
use crate::text::words;

/// A passage is shown whole, so it is about a paragraph.
const PASSAGE_BYTES: usize = 280;
/// A passage that scores below this share of the best one is not worth its tokens.
const WEAKEST: f32 = 0.4;
/// What was said is short, and may answer the turn before it in none of the query's words.
const WEAKEST_SAID: f32 = 0.25;
/// A passage repeats the query when each has this share of its words in the other.
const REPEAT: f64 = 0.7;
/// An item's opening says what all of it is about, so its other matches add this share of the opening's score.
const OPENING_SHARE: f32 = 0.4;
/// Shorter passages count as this long, or a bare "Run the tests" would beat every explanation.
const SHORTEST_BYTES: usize = 160;

/// At most `most` passages of `items`, which come newest first. The best is first.
pub fn passages(items: &[&Item<'_>], query: &str, most: usize) -> Vec<Hit> {
    let Some(terms) = Terms::new(query) else {
        return Vec::new();
    };
    // What was said stands together, so a question and its answer are neighbours whatever tools ran between them.
    let (said, rest): (Vec<usize>, Vec<usize>) = (0..items.len())
        .rev()
        .partition(|item| items[*item].is_said());
    let of_item = |item: usize| {
        split(&items[item].text).map(move |bytes| Hit {
            item,
            bytes,
            terms: 0,
            is_exact: false,
        })
    };
    let mut passages: Vec<Hit> = said.into_iter().chain(rest).flat_map(of_item).collect();

    let mut postings: Vec<Vec<(usize, u32)>> = vec![Vec::new(); terms.count()];
    for (index, passage) in passages.iter_mut().enumerate() {
        for term in terms.find(passage.text(items)) {
            passage.terms |= 1 << term;
            let holders = &mut postings[usize::from(term)];
            match holders.last_mut() {
                Some((holder, count)) if *holder == index => *count += 1,
                _ => holders.push((index, 1)),
            }
        }
    }
    let lengths: Vec<usize> = passages
        .iter()
        .map(|passage| passage.bytes.len().max(SHORTEST_BYTES))
        .collect();
    let mut scores = relevance::scores(&lengths, &postings);
    let mut opening = 0.0;
    for (score, passage) in scores.iter_mut().zip(&passages) {
        if passage.bytes.start == 0 {
            opening = *score;
        } else if passage.terms != 0 {
            *score += OPENING_SHARE * opening;
        }
    }
    let mut ranked: Vec<(f32, usize)> = scores
        .into_iter()
        .zip(&passages)
        .enumerate()
        .filter(|(_, (score, passage))| {
            *score > 0.0 && (passage.terms != 0 || items[passage.item].is_said())
        })
        .map(|(index, (score, passage))| {
            (
                score * weight(items[passage.item].voice, passage.text(items)),
                index,
            )
        })
        .collect();
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0).then(b.1.cmp(&a.1)));

    // Where the question was asked before, it outscores any answer, so it is no measure of one.
    let asked = words::meaningful(query);
    let repeats_query = |index: usize| {
        let said = words::meaningful(passages[index].text(items));
        words::overlap(&asked, &said).min(words::overlap(&said, &asked)) >= REPEAT
    };
    let best = ranked
        .iter()
        .take(most)
        .find(|(_, index)| !repeats_query(*index))
        .map_or(0.0, |(score, _)| *score);
    let voice = |index: usize| items[passages[index].item].voice;
    let least = |index: usize| {
        best * if voice(index) == Voice::Other {
            WEAKEST
        } else {
            WEAKEST_SAID
        }
    };
    ranked.retain(|(score, index)| *score >= least(*index));
    ranked
        .into_iter()
        .take(most)
        .map(|(_, index)| passages[index].clone())
        .collect()
}

/// A question about the past is more often about what was said than about code or data with the same words.
fn weight(voice: Voice, text: &str) -> f32 {
    let symbols = text
        .bytes()
        .filter(|byte| b"{}[]()<>=;\\\"".contains(byte))
        .count();
    let plainness = 1.0 - (3.0 * symbols as f32 / text.len().max(1) as f32).min(0.4);
    plainness
        * match voice {
            Voice::User => 1.6,
            Voice::Assistant => 1.4,
            Voice::Other => 1.0,
        }
}

/// Cuts at the end of a paragraph, a line, a sentence or a word: the first of these that is near.
fn split(text: &str) -> impl Iterator<Item = Range<usize>> {
    let mut start = 0;
    std::iter::from_fn(move || {
        let rest = text.get(start..).filter(|rest| !rest.is_empty())?;
        let window = &rest[..rest.floor_char_boundary(PASSAGE_BYTES * 5 / 4)];
        let near = window.floor_char_boundary(PASSAGE_BYTES / 2);
        let after = |gap: &str| Some(near + window[near..].rfind(gap)? + gap.len());
        let edge = || {
            ["\n\n", "\n", "\\n", ". ", "。", " ", ","]
                .into_iter()
                .find_map(after)
                .unwrap_or(window.len())
        };
        let length = if rest.len() < PASSAGE_BYTES * 3 / 2 {
            rest.len()
        } else {
            edge()
        };
        start += length;
        Some(start - length..start)
    })
}
