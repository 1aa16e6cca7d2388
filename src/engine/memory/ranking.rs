//! Ranks what the index found: BM25, with each passage helped by its neighbours as in a search of one conversation.

use foldhash::HashMap;

use super::passages::POSITIONS;
use super::query::Query;
use super::{Passage, Voice};
use crate::engine::relevance::{self, NEIGHBOURS};
use crate::model::Reference;
use crate::text::pattern;

/// In bytes.
const USUAL_LENGTH: f32 = 200.0;
/// A question has seldom more words that matter, so a passage with this many of its rarest bears on all of it.
const TELLING_WORDS: usize = 3;
/// What a word's relative counts, beside the word itself.
const RELATIVE_SHARE: f32 = 0.6;
/// A question that was asked before matches better than any answer and tells nothing new.
const NO_NEWS_SHARE: f32 = 0.3;
/// A long reply is mostly general knowledge, which a model has anyway.
const LECTURE_SHARE: f32 = 0.7;
/// Likeness counts from here, and this many times as much as words do. A small model sees only a faint one between
/// a dish and an allergy.
const LEAST_LIKENESS: f32 = 0.05;
const MEANING_WEIGHT: f32 = 2.0;

/// How many of the index's matches a search reads, each with its neighbours.
pub const MOST_READ: usize = 64;
/// A search shows nothing that scores below this share of its best.
const SHARE_OF_BEST: f32 = 0.1;

/// The score that a passage needs, to be shown among these results.
pub fn least_worth_showing(ranked: &[Ranked]) -> f32 {
    ranked
        .first()
        .map_or(0.0, |best| best.score * SHARE_OF_BEST)
}

/// What the index says of a query.
pub struct Matches<'a> {
    pub query: &'a Query,
    /// The passages in the user's log.
    pub total: usize,
    /// For each of the query's terms, the ids of the passages that hold it.
    pub holders: Vec<Vec<i64>>,
}

pub struct Candidate {
    pub passage: Passage,
    /// How often it holds each of the query's terms.
    pub counts: Vec<u32>,
}

pub struct Ranked {
    pub passage: Passage,
    /// About 1 for a passage that holds all that the query is about.
    pub score: f32,
}

impl Matches<'_> {
    /// The ids that are worth reading: the `most` that hold the rarest words, and the nearest in meaning.
    pub fn best(&self, most: usize) -> Vec<i64> {
        let (mut scores, worths) = (HashMap::<i64, f32>::default(), self.worths());
        for word in self.words() {
            let mut of_word: HashMap<i64, f32> = HashMap::default();
            for term in word.rev() {
                of_word.extend(self.holders[term].iter().map(|id| (*id, worths[term])));
            }
            of_word
                .into_iter()
                .for_each(|(id, worth)| *scores.entry(id).or_default() += worth);
        }
        let mut best: Vec<(i64, f32)> = scores.into_iter().collect();
        best.sort_unstable_by(|a, b| b.1.total_cmp(&a.1).then(b.0.cmp(&a.0)));
        best.into_iter()
            .take(most)
            .chain(self.query.nearest.iter().copied())
            .map(|(id, _)| id)
            .collect()
    }

    /// The best first. Each of `runs` is passages that were said one after the other.
    pub fn rank(&self, runs: Vec<Vec<Candidate>>) -> Vec<Ranked> {
        let worths = self.worths();
        let mut rarest: Vec<f32> = self.words().map(|word| worths[word.start]).collect();
        rarest.sort_by(|a, b| b.total_cmp(a));
        let whole = rarest
            .iter()
            .take(TELLING_WORDS)
            .sum::<f32>()
            .max(f32::EPSILON);
        let by_words = |Candidate { passage, counts }: &Candidate| -> f32 {
            let length = passage.text.len() as f32 / USUAL_LENGTH;
            let of_term = |term: usize| worths[term] * relevance::weight(counts[term], length);
            self.words()
                .map(|word| word.map(of_term).fold(0.0, f32::max))
                .sum::<f32>()
                / whole
        };
        // Words that were said again stand once, at their latest time.
        let mut best: HashMap<Reference, Ranked> = HashMap::default();
        for run in runs {
            let scores: Vec<f32> = run.iter().map(by_words).collect();
            for (nth, Candidate { passage, .. }) in run.into_iter().enumerate() {
                let lent = NEIGHBOURS.iter().filter_map(|(step, share)| {
                    Some(scores.get(nth.checked_add_signed(*step)?)? * share)
                });
                let score =
                    (scores[nth] + lent.sum::<f32>() + self.by_meaning(&passage)) * share(&passage);

                let known = best.entry(passage.reference).or_insert_with(|| Ranked {
                    passage: passage.clone(),
                    score,
                });
                known.score = known.score.max(score);
                if (passage.at, passage.position) > (known.passage.at, known.passage.position) {
                    known.passage = passage;
                }
            }
        }
        let mut ranked: Vec<Ranked> = best
            .into_values()
            .filter(|ranked| ranked.score > 0.0)
            .collect();
        // A tie goes to the passage that was used more, and then to the newer.
        let ties = |ranked: &Ranked| (ranked.passage.uses, ranked.passage.id);
        ranked.sort_by(|a, b| b.score.total_cmp(&a.score).then(ties(b).cmp(&ties(a))));
        ranked
    }

    /// It is not lent: neighbours are alike in meaning anyway, so a chat near the subject would crowd out the answer.
    fn by_meaning(&self, passage: &Passage) -> f32 {
        let near = self.query.nearest.iter().find(|(id, _)| *id == passage.id);
        near.map_or(0.0, |(_, likeness)| {
            (likeness - LEAST_LIKENESS).max(0.0) * MEANING_WEIGHT
        })
    }

    /// The numbers of each word's terms.
    fn words(&self) -> impl Iterator<Item = std::ops::Range<usize>> {
        self.query.words.iter().scan(0, |next, terms| {
            Some(std::mem::replace(next, *next + terms.len())..*next)
        })
    }

    /// What each term counts.
    fn worths(&self) -> Vec<f32> {
        // In a log of a few passages every word would look common.
        const SMALLEST_LOG: usize = 50;
        let rarity = |term: usize| {
            relevance::rarity(
                self.total.max(SMALLEST_LOG),
                self.holders[term].len().max(1),
            )
        };
        let of_word = |word: std::ops::Range<usize>| {
            word.clone().map(move |term| {
                rarity(term)
                    * if term > word.start {
                        RELATIVE_SHARE
                    } else {
                        1.0
                    }
            })
        };
        self.words().flat_map(of_word).collect()
    }
}

/// It lends its whole score to its neighbours all the same.
fn share(passage: &Passage) -> f32 {
    let bare_question = pattern!(
        r"(?i)^(?:wh\w+|how|do|does|did|is|are|was|were|has|have|can|could|would|will)\b[^.!?\n]*\?$"
    );
    let is_long =
        passage.position % POSITIONS as i64 > 0 || passage.text.len() as f32 > 2.0 * USUAL_LENGTH;
    match passage.voice {
        _ if bare_question.is_match(&passage.text) => NO_NEWS_SHARE,
        Voice::Assistant if is_long => LECTURE_SHARE,
        _ => 1.0,
    }
}
