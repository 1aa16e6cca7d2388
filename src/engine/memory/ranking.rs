//! Ranks what the index found: by BM25, with each passage helped by its neighbours as in a search
//! of one conversation, and by meaning where there are embeddings.
//!
//! The weights here were adjusted with the questions of docs/measurements.md in view. That is a
//! small sample, so they are good guesses and no optimum.

use std::collections::hash_map::Entry;
use std::ops::Range;

use foldhash::HashMap;

use super::meaning::sort_best_first;
use super::passages::POSITIONS;
use super::query::Query;
use super::{Passage, Voice};
use crate::engine::relevance;
use crate::model::Reference;
use crate::text::pattern;

/// How many of the index's matches a search reads, each with its neighbours. More would find more,
/// and slow down every request.
pub const MOST_READ: usize = 64;
/// A search shows nothing that scores below this share of its best.
const SHARE_OF_BEST: f32 = 0.1;

/// Stands in for BM25's mean length of a passage, which would take a pass over the whole log.
const USUAL_BYTES: f32 = 200.0;
/// A smaller log counts as this many passages, or every word in it would look common.
const SMALLEST_LOG: usize = 50;
/// A question seldom has more words that matter, so a passage with this many of its rarest scores
/// about 1.
const TELLING_WORDS: usize = 3;
/// The worth of a word's relative, as a share of that of the word itself.
const RELATIVE_SHARE: f32 = 0.6;
/// A bare question keeps this share of its score. It matches better than any answer, and tells
/// nothing new.
const QUESTION_SHARE: f32 = 0.3;
/// A long reply keeps this share of its score. It is mostly general knowledge, which a model has.
const LONG_REPLY_SHARE: f32 = 0.7;
/// Likeness in meaning counts from here. A small model sees only a faint one between a dish and an
/// allergy, so the threshold is low and the weight is high.
const LEAST_LIKENESS: f32 = 0.05;
const MEANING_WEIGHT: f32 = 2.0;

/// The index's answer to a query.
pub struct Matches<'a> {
    pub query: &'a Query,
    /// The number of passages in the user's log.
    pub total: usize,
    /// For each of the query's terms, the ids of the passages that hold it.
    pub holders: Vec<Vec<i64>>,
}

pub struct Candidate {
    pub passage: Passage,
    /// How often the passage holds each of the query's terms.
    pub counts: Vec<u32>,
}

pub struct Ranked {
    pub passage: Passage,
    /// About 1 for a passage that holds all that the query is about.
    pub score: f32,
}

/// The score that a passage needs, to be shown among these results.
pub fn least_worth_showing(ranked: &[Ranked]) -> f32 {
    ranked
        .first()
        .map_or(0.0, |best| best.score * SHARE_OF_BEST)
}

impl Matches<'_> {
    /// The ids that are worth reading: the `most` that hold the rarest words, and the nearest in
    /// meaning.
    pub fn best(&self, most: usize) -> Vec<i64> {
        let words = self.words();
        let mut scores: HashMap<i64, f32> = HashMap::default();
        for terms in words.terms {
            // A word counts once for a passage. Its stem comes last, and so overrides its root.
            let mut worth_by_id: HashMap<i64, f32> = HashMap::default();
            for term in terms.rev() {
                worth_by_id.extend(
                    self.holders[term]
                        .iter()
                        .map(|id| (*id, words.worths[term])),
                );
            }
            for (id, worth) in worth_by_id {
                *scores.entry(id).or_default() += worth;
            }
        }
        let mut best: Vec<(i64, f32)> = scores.into_iter().collect();
        sort_best_first(&mut best);
        best.truncate(most);
        best.iter()
            .chain(&self.query.nearest)
            .map(|(id, _)| *id)
            .collect()
    }

    /// The best first. Each of `runs` is passages that were said one after the other.
    pub fn rank(&self, runs: Vec<Vec<Candidate>>) -> Vec<Ranked> {
        let words = self.words();
        let full_score = words.full_score();
        let mut distinct = HashMap::default();
        for run in runs {
            let by_words: Vec<f32> = run
                .iter()
                .map(|one| words.score(one) / full_score)
                .collect();
            for (nth, Candidate { passage, .. }) in run.into_iter().enumerate() {
                let score = by_words[nth]
                    + relevance::from_neighbours(&by_words, nth)
                    + self.by_meaning(&passage);
                let score = score * news_share(&passage);
                add_once(&mut distinct, Ranked { passage, score });
            }
        }
        let mut ranked: Vec<Ranked> = distinct
            .into_values()
            .filter(|one| one.score > 0.0)
            .collect();
        // A tie goes to the passage that was used more, and then to the newer.
        ranked.sort_by(|a, b| {
            b.score
                .total_cmp(&a.score)
                .then(b.passage.uses.cmp(&a.passage.uses))
                .then(b.passage.id.cmp(&a.passage.id))
        });
        ranked
    }

    /// Neighbours gain nothing from this score. They are alike in meaning anyway, so a chat near
    /// the subject would crowd out the answer.
    fn by_meaning(&self, passage: &Passage) -> f32 {
        match self.query.nearest.iter().find(|(id, _)| *id == passage.id) {
            Some((_, likeness)) => (likeness - LEAST_LIKENESS).max(0.0) * MEANING_WEIGHT,
            None => 0.0,
        }
    }

    fn words(&self) -> Words {
        let total = self.total.max(SMALLEST_LOG);
        let mut words = Words::default();
        for word in &self.query.words {
            let stem = words.worths.len();
            let terms = stem..stem + word.len();
            for term in terms.clone() {
                let share = if term == stem { 1.0 } else { RELATIVE_SHARE };
                let rarity = relevance::rarity(total, self.holders[term].len().max(1));
                words.worths.push(rarity * share);
            }
            words.terms.push(terms);
        }
        words
    }
}

/// The words of a query, weighed by how rare they are in this log.
#[derive(Default)]
struct Words {
    /// For each word, the numbers of its terms, of which the stem is the first.
    terms: Vec<Range<usize>>,
    /// The worth of each term.
    worths: Vec<f32>,
}

impl Words {
    /// BM25, in which each word counts by the best of its terms.
    fn score(&self, candidate: &Candidate) -> f32 {
        let length = candidate.passage.text.len() as f32 / USUAL_BYTES;
        let mut score = 0.0;
        for terms in &self.terms {
            score += terms
                .clone()
                .map(|term| self.worths[term] * relevance::weight(candidate.counts[term], length))
                .fold(0.0, f32::max);
        }
        score
    }

    /// The score of a passage that holds all that the query is about.
    fn full_score(&self) -> f32 {
        let mut worths: Vec<f32> = self
            .terms
            .iter()
            .map(|terms| self.worths[terms.start])
            .collect();
        worths.sort_by(|a, b| b.total_cmp(a));
        let rarest: f32 = worths.iter().take(TELLING_WORDS).sum();
        rarest.max(f32::EPSILON)
    }
}

/// Words that were said again stand once, with their best score and at their latest time.
fn add_once(distinct: &mut HashMap<Reference, Ranked>, new: Ranked) {
    match distinct.entry(new.passage.reference) {
        Entry::Vacant(place) => {
            place.insert(new);
        }
        Entry::Occupied(place) => {
            let known = place.into_mut();
            known.score = known.score.max(new.score);
            if (new.passage.at, new.passage.position) > (known.passage.at, known.passage.position) {
                known.passage = new.passage;
            }
        }
    }
}

/// The share of its score that a passage keeps, by how much it can tell the model. Its neighbours
/// gain from its whole score all the same.
fn news_share(passage: &Passage) -> f32 {
    let bare_question = pattern!(
        r"(?ix) ^(?:wh\w+|how|do|does|did|is|are|was|were|has|have|can|could|would|will)\b
        [^.!?\n]*\?$"
    );
    let continues_a_message = passage.position % POSITIONS as i64 > 0;
    let is_long = continues_a_message || passage.text.len() as f32 > 2.0 * USUAL_BYTES;
    if bare_question.is_match(&passage.text) {
        QUESTION_SHARE
    } else if passage.voice == Voice::Assistant && is_long {
        LONG_REPLY_SHARE
    } else {
        1.0
    }
}
