//! Search hits: exact matches first, then passages by relevance.

use aho_corasick::AhoCorasick;

use super::Item;
use super::rank::{self, Hit};
use crate::text::tokens::{self, Tokens};
use crate::text::{counted, one_line};

const LONGEST_QUERY: usize = 2000;
const MOST_HITS: usize = 24;
const EXACT_HITS_PER_ITEM: usize = 3;
/// Bytes shown before and after a match.
const CONTEXT: (usize, usize) = (90, 150);

pub fn hits(items: &[&Item<'_>], query: &str, page: Tokens) -> String {
    let query = &query[..query.floor_char_boundary(LONGEST_QUERY)];
    let (mut hits, matches) = exact(items, query);
    // A name that was found as it is needs no guesses from its parts.
    if hits.is_empty() || query.contains(' ') || query.chars().all(char::is_alphabetic) {
        hits.truncate(MOST_HITS * 2 / 3);
        let ranked = rank::passages(items, query, MOST_HITS);
        let is_new = |hit: &Hit| {
            hits.iter().all(|known| known.item != hit.item || known.bytes.start.abs_diff(hit.bytes.start) > CONTEXT.1)
        };
        let new: Vec<Hit> = ranked.into_iter().filter(is_new).collect();
        hits.extend(new);
    }
    if hits.is_empty() {
        return "Nothing that was left out matches. Try other words, or an empty query for a list.".into();
    }
    let exactness = if matches > 0 { counted(matches, "exact hit") } else { "No exact hit".into() };
    let mut answer = format!("{exactness}. Best first; weir_read a reference at its offset for more.");
    let mut left = page.saturating_sub(tokens::count(&answer));
    for (nth, hit) in hits.iter().take(MOST_HITS).enumerate() {
        let line = line(items[hit.item], hit);
        match left.checked_sub(tokens::count(&line)) {
            Some(rest) => left = rest,
            None if nth == 0 => return tokens::head(line.trim_start(), page).to_owned(),
            None => break,
        }
        answer.push_str(&line);
    }
    answer
}

/// The hits, one of each item before a second of any and with the query's own letter case first, and how many there are in all.
fn exact(items: &[&Item<'_>], query: &str) -> (Vec<Hit>, usize) {
    let unquoted = ['"', '`', '\'']
        .iter()
        .find_map(|quote| query.strip_prefix(*quote)?.strip_suffix(*quote))
        .filter(|inner| !inner.is_empty());
    let query = unquoted.unwrap_or(query);
    let quoted = crate::json::quote(query);
    let Ok(finder) = AhoCorasick::builder().ascii_case_insensitive(true).build([query, crate::json::escaped(&quoted)])
    else {
        return (Vec::new(), 0);
    };
    let per_item = if items.len() == 1 { MOST_HITS } else { EXACT_HITS_PER_ITEM };
    let (mut hits, mut total) = (Vec::new(), 0);
    for (index, item) in items.iter().enumerate() {
        let (mut shown, mut shown_until) = ([0, 0], 0);
        for found in finder.find_iter(&*item.text) {
            total += 1;
            let is_inexact = item.text[found.range()] != *query;
            let nth = &mut shown[usize::from(is_inexact)];
            if *nth < per_item && (found.start() >= shown_until || (*nth == 0 && !is_inexact)) {
                hits.push((is_inexact, *nth, Hit { item: index, bytes: found.range() }));
                *nth += 1;
                shown_until = found.end() + CONTEXT.1;
            }
        }
    }
    hits.sort_by_key(|(is_inexact, nth, _)| (*is_inexact, *nth));
    (hits.into_iter().take(MOST_HITS).map(|(.., hit)| hit).collect(), total)
}

fn line(item: &Item<'_>, hit: &Hit) -> String {
    let text = &*item.text;
    let mut start = text.floor_char_boundary(hit.bytes.start.saturating_sub(CONTEXT.0));
    let mut end = text.ceil_char_boundary((hit.bytes.end + CONTEXT.1).min(text.len()));
    // Whole words, where there are any.
    if start > 0 {
        start += text[start..hit.bytes.start].find([' ', '\n']).filter(|gap| *gap < 24).map_or(0, |gap| gap + 1);
    }
    if end < text.len() {
        end = text[hit.bytes.end..end]
            .rfind([' ', '\n'])
            .map(|gap| hit.bytes.end + gap)
            .filter(|gap| end - gap < 24)
            .unwrap_or(end);
    }
    let (before, after) = (if start > 0 { "…" } else { "" }, if end < text.len() { "…" } else { "" });
    let excerpt = one_line(&text[start..end], usize::MAX);
    format!("\n{} offset {} ({}): {before}{excerpt}{after}", item.reference, text[..start].chars().count(), item.label)
}
