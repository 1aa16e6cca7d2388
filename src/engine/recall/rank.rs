//! BM25 over passages, without an index: only the query's words are looked for, in one pass.

use std::cell::RefCell;
use std::ops::Range;

use aho_corasick::{AhoCorasick, MatchKind};
use bm25::{EmbedderBuilder, Embedding, Scorer, TokenEmbedder, TokenEmbedding, Tokenizer};
use foldhash::HashMap;

use super::Item;
use crate::text::words;

const PASSAGE_BYTES: usize = 1600;
/// BM25 needs only the ratio of a passage's length to the mean, so length is measured coarsely.
const BYTES_PER_UNIT: usize = 40;
const MOST_TERMS: usize = 48;
const PASSAGES_PER_ITEM: usize = 2;
/// A question about the past is more often about what the user said than about what was answered.
const USER_WEIGHT: f32 = 1.25;
/// A hit shows the stretch of this length that holds most of the query.
const STRETCH_BYTES: usize = 140;

pub struct Hit {
    pub item: usize,
    pub bytes: Range<usize>,
}

pub fn passages(items: &[&Item<'_>], query: &str, most: usize) -> Vec<Hit> {
    let Some(terms) = Terms::new(query) else { return Vec::new() };
    let passages: Vec<Hit> = items
        .iter()
        .enumerate()
        .flat_map(|(item, held)| split(&held.text).map(move |bytes| Hit { item, bytes }))
        .collect();
    let text = |passage: &Hit| &items[passage.item].text[passage.bytes.clone()];
    let mean = passages.iter().map(|passage| units(text(passage))).sum::<usize>() as f32 / passages.len().max(1) as f32;
    let embedder = EmbedderBuilder::<Term, Known>::with_avgdl(mean).tokenizer(Known(Some(&terms))).build();
    let mut scorer: Scorer<usize, Term> = Scorer::new();
    for (index, passage) in passages.iter().enumerate() {
        let mut embedding = embedder.embed(text(passage)).0;
        embedding.retain(|token| token.index != PADDING);
        embedding.sort_by_key(|token| token.index);
        embedding.dedup_by_key(|token| token.index);
        scorer.upsert(&index, Embedding(embedding));
    }
    let asked = (0..terms.stems.len()).map(|index| TokenEmbedding { index: Term(index as u8), value: 1.0 });
    let weight = |index: usize| if items[passages[index].item].is_users { USER_WEIGHT } else { 1.0 };
    let mut scored: Vec<(f32, usize)> = scorer
        .matches(&Embedding(asked.collect()))
        .iter()
        .map(|found| (found.score * weight(found.id), found.id))
        .collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));

    let mut shown = vec![0; items.len()];
    let best = scored.into_iter().map(|(_, index)| &passages[index]).filter(|passage| {
        shown[passage.item] += 1;
        items.len() == 1 || shown[passage.item] <= PASSAGES_PER_ITEM
    });
    let hit = |passage: &Hit| {
        let stretch = densest(&terms.find(text(passage)));
        Hit { item: passage.item, bytes: passage.bytes.start + stretch.start..passage.bytes.start + stretch.end }
    };
    best.take(most).map(hit).collect()
}

fn split(text: &str) -> impl Iterator<Item = Range<usize>> {
    let mut start = 0;
    std::iter::from_fn(move || {
        let rest = text.get(start..).filter(|rest| !rest.is_empty())?;
        let window = &rest[..rest.floor_char_boundary(PASSAGE_BYTES)];
        let gap = ['\n', ' '].into_iter().filter_map(|gap| window.rfind(gap)).find(|at| *at > PASSAGE_BYTES / 2);
        let length =
            if rest.len() < PASSAGE_BYTES * 3 / 2 { rest.len() } else { gap.map_or(window.len(), |at| at + 1) };
        start += length;
        Some(start - length..start)
    })
}

fn units(text: &str) -> usize {
    text.len() / BYTES_PER_UNIT + 1
}

fn densest(found: &[(u8, Range<usize>)]) -> Range<usize> {
    let stretch = |first: usize| {
        let near = found[first..].iter().take_while(|(_, bytes)| bytes.start < found[first].1.start + STRETCH_BYTES);
        let (terms, end) = near.fold((0u64, 0), |(terms, _), (term, bytes)| (terms | 1 << term, bytes.end));
        (terms.count_ones(), found[first].1.start..end)
    };
    (0..found.len()).rev().map(stretch).max_by_key(|(terms, _)| *terms).map_or(0..0, |(_, bytes)| bytes)
}

/// The query's stems, and a finder for the openings of the words that may have them.
struct Terms {
    stems: Vec<String>,
    finder: AhoCorasick,
    /// For each needle, the term that it is outright: scripts without spaces have no word to stem.
    outright: Vec<Option<u8>>,
    stemmed: RefCell<HashMap<String, Option<u8>>>,
}

impl Terms {
    fn new(query: &str) -> Option<Self> {
        let mut asked = words::split(query);
        if asked.iter().any(|word| !words::is_common(word)) {
            asked.retain(|word| !words::is_common(word));
        }
        let (mut stems, mut needles, mut outright) = (Vec::new(), Vec::new(), Vec::new());
        for word in asked {
            let stem = words::stem(&word);
            if stems.contains(&stem) || stems.len() == MOST_TERMS {
                continue;
            }
            // A stem may end otherwise than its words do: "studi" for "study", "make" for "making".
            let opening = stem.strip_suffix(['i', 'e']).filter(|opening| opening.len() > 2).unwrap_or(&stem);
            let mut letters = opening.chars();
            let capitalised: String = letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect();
            for needle in [opening.to_owned(), capitalised, opening.to_uppercase(), word.clone()] {
                needles.push(needle);
                outright.push(word.chars().any(|c| !is_spaced(c)).then_some(stems.len() as u8));
            }
            stems.push(stem);
        }
        let finder = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(&needles).ok()?;
        (!stems.is_empty()).then(|| Self { stems, finder, outright, stemmed: RefCell::default() })
    }

    fn find(&self, text: &str) -> Vec<(u8, Range<usize>)> {
        let mut stemmed = self.stemmed.borrow_mut();
        let term_at = |found: aho_corasick::Match| {
            if let Some(term) = self.outright[found.pattern()] {
                return Some((term, found.range()));
            }
            let (before, rest) = text.split_at(found.start());
            let opens_hump = |last: char| last.is_lowercase() && rest.starts_with(char::is_uppercase);
            if before.chars().next_back().is_some_and(|last| is_spaced(last) && !opens_hump(last)) {
                return None;
            }
            let is_shouted = rest[..found.len()].chars().all(|c| !c.is_lowercase());
            let tail = &rest[found.len()..];
            let word = &rest[..found.len()
                + tail.find(|c: char| !is_spaced(c) || (c.is_uppercase() && !is_shouted)).unwrap_or(tail.len())];
            let term = stemmed.get(word).copied().unwrap_or_else(|| {
                let stem = words::stem(&word.to_lowercase());
                *stemmed
                    .entry(word.to_owned())
                    .or_insert(self.stems.iter().position(|known| *known == stem).map(|term| term as u8))
            });
            Some((term?, found.start()..found.start() + word.len()))
        };
        self.finder.find_iter(text).filter_map(term_at).collect()
    }
}

/// Whether a character belongs to a word in a script that puts spaces around its words.
fn is_spaced(c: char) -> bool {
    c.is_alphanumeric() && (c < '\u{0e00}' || ('\u{1e00}'..'\u{2000}').contains(&c))
}

/// A term by its place in the query.
#[derive(Clone, Copy, Eq, Hash, Ord, PartialEq, PartialOrd)]
struct Term(u8);

/// Stands for all other words, which count only towards a passage's length.
const PADDING: Term = Term(u8::MAX);

impl TokenEmbedder for Term {
    type EmbeddingSpace = Self;

    fn embed(token: &str) -> Self {
        token.bytes().next().map_or(PADDING, Self)
    }
}

#[derive(Default)]
struct Known<'a>(Option<&'a Terms>);

impl Tokenizer for Known<'_> {
    fn tokenize(&self, text: &str) -> Vec<String> {
        let found = self.0.map(|terms| terms.find(text)).unwrap_or_default();
        let mut tokens: Vec<String> = found.into_iter().map(|(term, _)| char::from(term).into()).collect();
        tokens.resize(tokens.len().max(units(text)), String::new());
        tokens
    }
}
