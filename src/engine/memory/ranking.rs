//! Ranks what the index found: BM25, with each passage helped by its neighbours as in a search of one conversation.

use foldhash::HashMap;

use super::{Passage, Voice};
use crate::engine::relevance::{self, NEIGHBOURS};
use crate::model::Reference;

/// How many of the index's matches are read, each with its neighbours.
const MOST_READ: usize = 48;
/// The terms of a usual passage.
const USUAL_LENGTH: f32 = 30.0;
/// A question has seldom more words that matter, so a passage with this many of its rarest bears on all of it.
const TELLING_TERMS: usize = 3;
/// Most of a log is the assistant's, and most of that is general knowledge that a model has anyway.
const ASSISTANT_SHARE: f32 = 0.75;
/// Likeness counts from here, and this many times as much as words do.
const LEAST_LIKENESS: f32 = 0.2;
const MEANING_WEIGHT: f32 = 2.0;

/// What the index says of a query.
#[derive(Default)]
pub struct Matches {
    /// The passages in the user's log.
    pub total: usize,
    /// For each term, the ids of the passages that hold it.
    pub holders: Vec<Vec<i64>>,
    /// See [`super::query::Query::nearest`].
    pub nearest: Vec<(i64, f32)>,
}

pub struct Candidate {
    pub passage: Passage,
    /// How often it holds each of the query's terms, and how many terms it has in all.
    pub counts: Vec<u32>,
    pub length: usize,
}

pub struct Ranked {
    pub passage: Passage,
    /// About 1 for a passage that holds all that the query is about.
    pub score: f32,
    /// Whether it matches by itself, and not only through its neighbours or its meaning.
    pub holds_a_term: bool,
}

impl Matches {
    /// The ids that are worth reading, by the rarity of the terms that they hold.
    pub fn best(&self) -> Vec<i64> {
        let mut scores: HashMap<i64, f32> = HashMap::default();
        for (holders, rarity) in self.holders.iter().zip(self.rarities()) {
            holders.iter().for_each(|id| *scores.entry(*id).or_default() += rarity);
        }
        let mut best: Vec<(i64, f32)> = scores.into_iter().collect();
        best.sort_unstable_by(|a, b| b.1.total_cmp(&a.1).then(b.0.cmp(&a.0)));
        best.into_iter().take(MOST_READ).chain(self.nearest.iter().copied()).map(|(id, _)| id).collect()
    }

    /// The best first. Each of `runs` is passages that were said one after the other.
    pub fn rank(&self, runs: Vec<Vec<Candidate>>) -> Vec<Ranked> {
        let rarities: Vec<f32> = self.rarities().collect();
        let mut rarest = rarities.clone();
        rarest.sort_by(|a, b| b.total_cmp(a));
        let whole: f32 = rarest.iter().take(TELLING_TERMS).sum();
        let own = |candidate: &Candidate| -> f32 {
            let length = candidate.length as f32 / USUAL_LENGTH;
            let words = candidate
                .counts
                .iter()
                .zip(&rarities)
                .map(|(count, rarity)| rarity * relevance::weight(*count, length));
            let near = self.nearest.iter().find(|(id, _)| *id == candidate.passage.id);
            words.sum::<f32>() / whole.max(f32::EPSILON)
                + near.map_or(0.0, |(_, likeness)| (likeness - LEAST_LIKENESS).max(0.0) * MEANING_WEIGHT)
        };
        // Words that were said again stand once, at their latest time.
        let mut best: HashMap<Reference, Ranked> = HashMap::default();
        for run in runs {
            let scores: Vec<f32> = run.iter().map(own).collect();
            for (nth, Candidate { passage, counts, .. }) in run.into_iter().enumerate() {
                let lent = NEIGHBOURS
                    .iter()
                    .filter_map(|(step, share)| Some(scores.get(nth.checked_add_signed(*step)?)? * share));
                let share = if passage.voice == Voice::Assistant { ASSISTANT_SHARE } else { 1.0 };
                let score = (scores[nth] + lent.sum::<f32>()) * share;
                let holds_a_term = counts.iter().any(|count| *count > 0);
                let known = best.entry(passage.reference).or_insert_with(|| Ranked {
                    passage: passage.clone(),
                    score,
                    holds_a_term,
                });
                known.score = known.score.max(score);
                if (passage.at, passage.position) > (known.passage.at, known.passage.position) {
                    known.passage = passage;
                }
            }
        }
        let mut ranked: Vec<Ranked> = best.into_values().filter(|ranked| ranked.score > 0.0).collect();
        sort(&mut ranked);
        ranked
    }

    fn rarities(&self) -> impl Iterator<Item = f32> {
        // In a log of a few passages every word would look common.
        const SMALLEST_LOG: usize = 50;
        self.holders.iter().map(|holders| relevance::rarity(self.total.max(SMALLEST_LOG), holders.len().max(1)))
    }
}

/// A tie goes to the passage that was used more, and then to the newer.
pub fn sort(ranked: &mut [Ranked]) {
    let ties = |ranked: &Ranked| (ranked.passage.uses, ranked.passage.id);
    ranked.sort_by(|a, b| b.score.total_cmp(&a.score).then(ties(b).cmp(&ties(a))));
}
