//! Finds where a string occurs as it stands. The sizes here were chosen by judgement.

use std::ops::Range;

use aho_corasick::AhoCorasick;

use super::hit::Hit;
use super::library::Item;
use crate::json;

/// More hits in one long output would crowd out the other items.
const HITS_PER_ITEM: usize = 3;
/// The context around a match. More of it saves a `weir_read`, and leaves room for fewer hits.
const BYTES_BEFORE: usize = 120;
const BYTES_AFTER: usize = 220;
/// How far an excerpt shrinks to end on a whole word.
const LONGEST_WORD: usize = 24;

#[derive(Default)]
pub struct Matches {
    /// The best first.
    pub hits: Vec<Hit>,
    /// How many matches there are, with those that have no hit.
    pub total: usize,
}

/// The order of hits: the most alike, then one of each item before a second of any, then what was
/// said before what tools gave.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
struct Order {
    likeness: Likeness,
    nth_in_item: usize,
    is_from_tool: bool,
}

#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
enum Likeness {
    Same,
    InsideAWord,
    /// In another letter case, or escaped.
    Respelled,
}

/// The hits of one likeness in one item so far.
#[derive(Clone, Copy, Default)]
struct Taken {
    count: usize,
    /// Where the last excerpt ends. A match before that is shown already.
    end: usize,
}

/// At most `most` hits for `wanted`, in any letter case, and also as JSON would escape it.
pub fn matches(items: &[&Item<'_>], wanted: &str, most: usize) -> Matches {
    let quoted = json::quote(wanted);
    let Ok(finder) = AhoCorasick::builder()
        .ascii_case_insensitive(true)
        .build([wanted, json::escaped(&quoted)])
    else {
        return Matches::default();
    };
    let per_item = if items.len() == 1 {
        most
    } else {
        HITS_PER_ITEM
    };
    let mut ordered = Vec::new();
    let mut total = 0;
    for (index, item) in items.iter().enumerate() {
        let mut taken_by_likeness = [Taken::default(); 3];
        for found in finder.find_iter(&*item.text) {
            total += 1;
            let likeness = likeness(&item.text, found.range(), wanted);
            let taken = &mut taken_by_likeness[likeness as usize];
            if taken.count < per_item && found.end() > taken.end {
                let order = Order {
                    likeness,
                    nth_in_item: taken.count,
                    is_from_tool: !item.is_said(),
                };
                let bytes = around(&item.text, found.range());
                taken.count += 1;
                taken.end = bytes.end;
                ordered.push((order, Hit::exact(index, bytes)));
            }
        }
    }
    ordered.sort_by_key(|(order, _)| *order);
    let hits = ordered.into_iter().take(most).map(|(_, hit)| hit).collect();
    Matches { hits, total }
}

fn likeness(text: &str, found: Range<usize>, wanted: &str) -> Likeness {
    if text[found.clone()] != *wanted {
        Likeness::Respelled
    } else if text[..found.start].ends_with(is_in_word) || text[found.end..].starts_with(is_in_word)
    {
        Likeness::InsideAWord
    } else {
        Likeness::Same
    }
}

fn is_in_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// A match with its context, which begins and ends on a whole word where one is near.
fn around(text: &str, found: Range<usize>) -> Range<usize> {
    let mut start = text.floor_char_boundary(found.start.saturating_sub(BYTES_BEFORE));
    if start > 0
        && let Some(gap) = text[start..found.start].find([' ', '\n'])
        && gap < LONGEST_WORD
    {
        start += gap + 1;
    }
    let mut end = text.ceil_char_boundary((found.end + BYTES_AFTER).min(text.len()));
    if end < text.len()
        && let Some(gap) = text[found.end..end].rfind([' ', '\n'])
        && end - (found.end + gap) < LONGEST_WORD
    {
        end = found.end + gap;
    }
    start..end
}
