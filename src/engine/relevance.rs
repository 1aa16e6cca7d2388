//! BM25 over passages in the order in which they were said, each helped by its neighbours.

/// How soon a term's repeats stop counting.
const SATURATION: f32 = 1.2;
/// How much a passage's length counts against it.
const LENGTH_PENALTY: f32 = 0.75;
/// What a passage adds of the scores around it. An answer rarely repeats the words of its question.
pub const NEIGHBOURS: [(isize, f32); 3] = [(-2, 0.15), (-1, 0.35), (1, 0.2)];

/// One score for each of `lengths`, which may be in any unit.
/// `postings` has a list for each term of the query: the passages that hold it, each once, and how often they do.
pub fn scores(lengths: &[usize], postings: &[Vec<(usize, u32)>]) -> Vec<f32> {
    let own = bm25(lengths, postings);
    let borrowed = |passage: usize| -> f32 {
        NEIGHBOURS
            .iter()
            .filter_map(|(step, share)| Some(own.get(passage.checked_add_signed(*step)?)? * share))
            .sum()
    };
    own.iter()
        .enumerate()
        .map(|(passage, score)| score + borrowed(passage))
        .collect()
}

pub fn bm25(lengths: &[usize], postings: &[Vec<(usize, u32)>]) -> Vec<f32> {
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

/// What a term counts that `holders` of `total` passages hold.
pub fn rarity(total: usize, holders: usize) -> f32 {
    ((total as f32 + 1.0) / (holders as f32 + 0.5)).ln()
}

/// The share of that which a passage gets. `length` is a multiple of the usual.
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
