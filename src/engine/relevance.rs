//! BM25, the usual measure of how well a text matches a query, for recall, memory and tools.
//!
//! An answer rarely repeats the words of its question, so a passage of a conversation also gains
//! from the scores of its neighbours.

/// How soon a term's repeats stop counting. This is BM25's `k1`, at its customary value.
const SATURATION: f32 = 1.2;
/// How much a passage's length counts against it. This is BM25's `b`, at its customary value.
const LENGTH_PENALTY: f32 = 0.75;
/// The distance to a neighbour, and the share of its score that a passage gains. Higher shares find
/// more answers, and more mere neighbours. They were not measured apart from the whole ranking.
const NEIGHBOURS: [(isize, f32); 3] = [(-2, 0.15), (-1, 0.35), (1, 0.2)];

/// The passages that hold one term, each once, with how often it does.
pub type Holders = Vec<(usize, u32)>;

/// As [`bm25`], for passages in the order in which they were said, each helped by its neighbours.
pub fn scores(lengths: &[usize], postings: &[Holders]) -> Vec<f32> {
    let own = bm25(lengths, postings);
    (0..own.len())
        .map(|passage| own[passage] + from_neighbours(&own, passage))
        .collect()
}

/// The score that a passage gains from the `scores` around its own.
pub fn from_neighbours(scores: &[f32], passage: usize) -> f32 {
    NEIGHBOURS
        .iter()
        .filter_map(|(step, share)| Some(scores.get(passage.checked_add_signed(*step)?)? * share))
        .sum()
}

/// One score for each of `lengths`, which may be in any unit. `postings` has the holders of each
/// term of the query.
pub fn bm25(lengths: &[usize], postings: &[Holders]) -> Vec<f32> {
    let total = lengths.len() as f32;
    let mean = lengths.iter().sum::<usize>().max(1) as f32 / total.max(1.0);
    let mut scores = vec![0.0; lengths.len()];
    for holders in postings {
        let rarity = rarity(lengths.len(), holders.len());
        for &(passage, count) in holders {
            let Some((score, length)) = scores.get_mut(passage).zip(lengths.get(passage)) else {
                continue;
            };
            *score += rarity * weight(count, *length as f32 / mean);
        }
    }
    scores
}

/// The worth of a term that `holders` of `total` passages hold: its inverse document frequency.
pub fn rarity(total: usize, holders: usize) -> f32 {
    ((total as f32 + 1.0) / (holders as f32 + 0.5)).ln()
}

/// The share of a term's worth for a passage that holds it `count` times. `length` is a multiple of
/// the usual length.
pub fn weight(count: u32, length: f32) -> f32 {
    count as f32 * (SATURATION + 1.0)
        / (count as f32 + SATURATION * (1.0 - LENGTH_PENALTY + LENGTH_PENALTY * length))
}

#[cfg(test)]
mod tests {
    use super::scores;

    #[test]
    fn a_match_lends_to_the_passages_around_it() {
        let scores = scores(&[10; 6], &[vec![(2, 1)]]);
        let shares: Vec<f32> = scores
            .iter()
            .map(|score| (score / scores[2] * 100.0).round())
            .collect();
        assert_eq!(shares, [0.0, 20.0, 100.0, 35.0, 15.0, 0.0]);
    }
}
