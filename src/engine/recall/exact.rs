//! Where a string occurs as it stands.

use std::ops::Range;

use aho_corasick::AhoCorasick;

use super::Item;
use super::hit::Hit;

/// One long output must not take all places.
const HITS_PER_ITEM: usize = 3;
/// Bytes shown before and after a match.
const CONTEXT: (usize, usize) = (120, 220);
/// How far an excerpt shrinks to end on a whole word.
const LONGEST_WORD: usize = 24;

#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
enum Likeness {
    Same,
    InsideAWord,
    /// In another letter case, or escaped.
    Respelled,
}

/// At most `most` hits, and how many matches there are in all.
/// The most alike are first, then one of each item before a second of any, and what was said before what tools gave.
pub fn matches(items: &[&Item<'_>], wanted: &str, most: usize) -> (Vec<Hit>, usize) {
    let quoted = crate::json::quote(wanted);
    let Ok(finder) = AhoCorasick::builder()
        .ascii_case_insensitive(true)
        .build([wanted, crate::json::escaped(&quoted)])
    else {
        return (Vec::new(), 0);
    };
    let per_item = if items.len() == 1 {
        most
    } else {
        HITS_PER_ITEM
    };
    let (mut hits, mut total) = (Vec::new(), 0);
    for (index, item) in items.iter().enumerate() {
        // For each likeness: how many hits it has, and where the last one ends.
        let mut taken = [(0, 0); 3];
        for found in finder.find_iter(&*item.text) {
            total += 1;
            let likeness = likeness(&item.text, found.range(), wanted);
            let (nth, until) = &mut taken[likeness as usize];
            if *nth < per_item && found.end() > *until {
                let bytes = around(&item.text, found.range());
                *until = bytes.end;
                hits.push((
                    (likeness, *nth, !item.is_said()),
                    Hit {
                        item: index,
                        bytes,
                        terms: 0,
                        is_exact: true,
                    },
                ));
                *nth += 1;
            }
        }
    }
    hits.sort_by_key(|(order, _)| *order);
    (
        hits.into_iter().take(most).map(|(_, hit)| hit).collect(),
        total,
    )
}

fn likeness(text: &str, found: Range<usize>, wanted: &str) -> Likeness {
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    if text[found.clone()] != *wanted {
        Likeness::Respelled
    } else if text[..found.start].ends_with(is_word) || text[found.end..].starts_with(is_word) {
        Likeness::InsideAWord
    } else {
        Likeness::Same
    }
}

fn around(text: &str, found: Range<usize>) -> Range<usize> {
    let mut start = text.floor_char_boundary(found.start.saturating_sub(CONTEXT.0));
    let mut end = text.ceil_char_boundary((found.end + CONTEXT.1).min(text.len()));
    if start > 0 {
        start += text[start..found.start]
            .find([' ', '\n'])
            .filter(|gap| *gap < LONGEST_WORD)
            .map_or(0, |gap| gap + 1);
    }
    if end < text.len() {
        let gap = text[found.end..end]
            .rfind([' ', '\n'])
            .map(|gap| found.end + gap);
        end = gap.filter(|gap| end - gap < LONGEST_WORD).unwrap_or(end);
    }
    start..end
}
