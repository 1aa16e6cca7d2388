//! The answer to a search: exact matches, then passages by relevance, each said once.

use std::collections::BTreeSet;

use super::hit::Hit;
use super::{Item, exact, rank, terms};
use crate::model::Reference;
use crate::text::tokens::{self, Tokens};
use crate::text::{counted, words};

pub const NOTHING: &str =
    "Nothing that was left out matches. Try other words, or an empty query for a list.";
/// In bytes. More is a pasted text, whose opening finds it as well.
const LONGEST_QUERY: usize = 2000;
/// Several times what fits an answer, since copies fold.
const MOST_CANDIDATES: usize = 60;
/// The first few hits answer a question, or other words have to be tried.
const ANSWER_TOKENS: Tokens = 1100;
/// Exact hits leave the rest of the answer to passages.
const MOST_EXACT: usize = 5;
/// One long item must not crowd out the others.
const PASSAGES_PER_ITEM: usize = 3;
/// An output with this share of its wording in a better hit is a copy of it.
const COPY: f64 = 0.7;
/// Each costs a reference.
const COPIES_NAMED: usize = 2;

pub fn hits(items: &[&Item<'_>], query: &str, page: Tokens) -> String {
    let query = unquoted(&query[..query.floor_char_boundary(LONGEST_QUERY)]);
    let (exact, matches) = exact::matches(items, query, MOST_CANDIDATES);
    let exactness = if matches > 0 {
        counted(matches, "exact hit")
    } else {
        "No exact hit".into()
    };
    let heading = format!("{exactness}. Best first; weir_read a reference at its offset for more.");
    // Whoever searches one item for a string wants each place.
    let lists_all = items.len() == 1 && matches > 0;
    let limit = if lists_all {
        page
    } else {
        page.min(ANSWER_TOKENS)
    };
    let mut answer = Answer {
        items,
        shown: Vec::new(),
        left: limit.saturating_sub(tokens::count(&heading)),
    };
    for hit in exact {
        if lists_all || answer.shown.len() < MOST_EXACT {
            answer.offer(hit, !lists_all);
        }
    }
    // A name that was found as it is needs no guesses from its parts.
    if matches == 0 || query.contains(' ') || query.chars().all(char::is_alphabetic) {
        answer.add_passages(query);
    }
    match answer.shown.first() {
        None => NOTHING.into(),
        Some(first) if first.tokens + tokens::count(&heading) > page => {
            tokens::head(first.hit.line(items).trim_start(), page).to_owned()
        }
        Some(_) => answer.shown.iter().fold(heading, |text, shown| {
            text + &shown.hit.line(items) + &shown.copies()
        }),
    }
}

fn unquoted(query: &str) -> &str {
    let inside = |quote: char| {
        query
            .strip_prefix(quote)?
            .strip_suffix(quote)
            .filter(|inner| !inner.contains(quote))
    };
    ['"', '`', '\'']
        .into_iter()
        .find_map(inside)
        .filter(|inner| !inner.is_empty())
        .unwrap_or(query)
}

struct Answer<'a> {
    items: &'a [&'a Item<'a>],
    shown: Vec<Shown>,
    left: Tokens,
}

struct Shown {
    hit: Hit,
    tokens: Tokens,
    wording: BTreeSet<String>,
    /// Other items that say much the same.
    copies: Vec<Reference>,
}

impl Answer<'_> {
    fn add_passages(&mut self, query: &str) {
        let items = self.items;
        let ranked = rank::passages(items, query, MOST_CANDIDATES);
        // However the other words rank, each identifier in the query is shown once.
        for literal in terms::literals(query) {
            let holds = |hit: &Hit| hit.text(items).contains(literal);
            if !self.shown.iter().any(|shown| holds(&shown.hit)) {
                let best = ranked.iter().find(|hit| holds(hit)).cloned();
                if let Some(hit) = best.or_else(|| exact::matches(items, literal, 1).0.pop()) {
                    self.offer(hit, false);
                }
            }
        }
        let mut taken = vec![0; items.len()];
        for hit in ranked {
            let taken = &mut taken[hit.item];
            if items.len() == 1 || *taken < PASSAGES_PER_ITEM {
                *taken += 1;
                self.offer(hit, true);
            }
        }
    }

    /// Shows `hit` if it fits, as part of a hit beside it where there is one. The first is always shown.
    fn offer(&mut self, hit: Hit, folds: bool) {
        let items = self.items;
        if let Some(shown) = self.shown.iter_mut().find(|shown| shown.hit.touches(&hit)) {
            let joined = Shown::new(shown.hit.joined(&hit), items);
            if let Some(left) = (self.left + shown.tokens).checked_sub(joined.tokens) {
                *shown = Shown {
                    copies: std::mem::take(&mut shown.copies),
                    ..joined
                };
                self.left = left;
            }
            return;
        }
        let (item, new) = (items[hit.item], Shown::new(hit, items));
        // In what was said, one changed word may be the correction that matters.
        let least = if item.is_said() { 1.0 } else { COPY };
        let repeats = |shown: &&mut Shown| {
            let adds_a_term = new.hit.terms & !shown.hit.terms != 0 && !shown.hit.is_exact;
            folds && !adds_a_term && words::overlap(&new.wording, &shown.wording) >= least
        };
        if let Some(original) = self.shown.iter_mut().find(repeats) {
            let is_new =
                original.hit.item != new.hit.item && !original.copies.contains(&item.reference);
            let cost = tokens::count(&format!(" [much the same in {}]", item.reference));
            if is_new && original.copies.len() < COPIES_NAMED && cost <= self.left {
                original.copies.push(item.reference);
                self.left -= cost;
            }
        } else if new.tokens <= self.left || self.shown.is_empty() {
            self.left = self.left.saturating_sub(new.tokens);
            self.shown.push(new);
        }
    }
}

impl Shown {
    fn new(hit: Hit, items: &[&Item<'_>]) -> Self {
        Self {
            tokens: tokens::count(&hit.line(items)),
            wording: hit.wording(items),
            copies: Vec::new(),
            hit,
        }
    }

    fn copies(&self) -> String {
        let references: Vec<String> = self.copies.iter().map(Reference::to_string).collect();
        if references.is_empty() {
            String::new()
        } else {
            format!(" [much the same in {}]", references.join(", "))
        }
    }
}
