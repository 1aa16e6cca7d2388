//! The answer to a search: exact matches, then passages by relevance, each said once.
//!
//! The limits here trade the evidence in an answer against its tokens. They were set by judgement;
//! docs/measurements.md has what they achieve together.

use std::collections::BTreeSet;

use super::hit::Hit;
use super::library::Item;
use super::{exact, rank, terms};
use crate::model::Reference;
use crate::text::allowance::Allowance;
use crate::text::tokens::{self, Tokens};
use crate::text::{counted, words};

pub const NOTHING: &str =
    "Nothing that was left out matches. Try other words, or an empty query for a list.";
/// A longer query is a pasted text, whose opening finds it as well.
const LONGEST_QUERY_BYTES: usize = 2000;
/// Several times as many hits as fit an answer, since copies are folded into one.
const MOST_CANDIDATES: usize = 60;
/// The usual size of an answer. Where the first few hits miss, other words help more than more
/// hits.
const ANSWER_TOKENS: Tokens = 1100;
/// More exact hits would leave no room for passages.
const MOST_EXACT: usize = 5;
/// More passages of one long item would crowd out the other items.
const PASSAGES_PER_ITEM: usize = 3;
/// An output with this share of its wording in a better hit is a copy of that hit.
const COPY_OVERLAP: f64 = 0.7;
/// How many copies of a hit are named. Each costs a reference.
const COPIES_NAMED: usize = 2;

/// The best hits for `query` among `items`, which come newest first, within `page` tokens.
pub fn answer(items: &[&Item<'_>], query: &str, page: Tokens) -> String {
    let query = unquoted(&query[..query.floor_char_boundary(LONGEST_QUERY_BYTES)]);
    let exact = exact::matches(items, query, MOST_CANDIDATES);
    let heading = heading(exact.total);
    // Whoever searches one item for a string wants each place.
    let lists_all = items.len() == 1 && exact.total > 0;
    let limit = if lists_all {
        page
    } else {
        page.min(ANSWER_TOKENS)
    };
    let mut answer = Answer {
        items,
        shown: Vec::new(),
        allowance: Allowance::new(limit),
    };
    answer.allowance.spend(tokens::count(&heading));
    for hit in exact.hits {
        if lists_all {
            answer.offer(hit, Copies::Show);
        } else if answer.shown.len() < MOST_EXACT {
            answer.offer(hit, Copies::Fold);
        }
    }
    // An identifier that was found as it stands needs no guesses from its parts.
    if exact.total == 0 || !is_identifier(query) {
        answer.add_passages(query);
    }
    answer.render(heading, page)
}

fn heading(exact_hits: usize) -> String {
    let exactness = match exact_hits {
        0 => "No exact hit".into(),
        _ => counted(exact_hits, "exact hit"),
    };
    format!("{exactness}. Best first; weir_read a reference at its offset for more.")
}

fn is_identifier(query: &str) -> bool {
    !query.contains(' ') && !query.chars().all(char::is_alphabetic)
}

fn unquoted(query: &str) -> &str {
    for quote in ['"', '`', '\''] {
        let inner = query
            .strip_prefix(quote)
            .and_then(|rest| rest.strip_suffix(quote));
        if let Some(inner) = inner
            && !inner.is_empty()
            && !inner.contains(quote)
        {
            return inner;
        }
    }
    query
}

/// How to treat a hit that says much the same as one that is shown already.
#[derive(Clone, Copy, Eq, PartialEq)]
enum Copies {
    Show,
    /// Only name its item, beside the hit that it repeats.
    Fold,
}

/// An answer while it is filled, best hit first.
struct Answer<'a> {
    items: &'a [&'a Item<'a>],
    shown: Vec<Shown>,
    allowance: Allowance,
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
        let ranked = rank::passages(self.items, query, MOST_CANDIDATES);
        for literal in terms::literals(query) {
            self.show_literal(literal, &ranked);
        }
        let mut taken_by_item = vec![0; self.items.len()];
        for hit in ranked {
            if self.items.len() == 1 || taken_by_item[hit.item] < PASSAGES_PER_ITEM {
                taken_by_item[hit.item] += 1;
                self.offer(hit, Copies::Fold);
            }
        }
    }

    /// However the other words rank, each identifier or quotation in the query is shown once.
    fn show_literal(&mut self, literal: &str, ranked: &[Hit]) {
        let items = self.items;
        if self
            .shown
            .iter()
            .any(|shown| shown.hit.text(items).contains(literal))
        {
            return;
        }
        let best = ranked.iter().find(|hit| hit.text(items).contains(literal));
        if let Some(hit) = best
            .cloned()
            .or_else(|| exact::matches(items, literal, 1).hits.pop())
        {
            self.offer(hit, Copies::Show);
        }
    }

    /// Shows `hit` if it fits. The first hit is always shown.
    fn offer(&mut self, hit: Hit, copies: Copies) {
        if let Some(neighbour) = self.shown.iter().position(|shown| shown.hit.touches(&hit)) {
            return self.join(neighbour, &hit);
        }
        let new = Shown::new(hit, self.items);
        if copies == Copies::Fold
            && let Some(original) = self.shown.iter().position(|old| self.is_copy(&new, old))
        {
            return self.name_copy(original, &new.hit);
        }
        if self.shown.is_empty() || new.tokens <= self.allowance.left() {
            self.allowance.spend(new.tokens);
            self.shown.push(new);
        }
    }

    /// Widens a hit that is shown to take in the adjoining `hit`, if the whole fits.
    fn join(&mut self, neighbour: usize, hit: &Hit) {
        let shown = &mut self.shown[neighbour];
        let mut joined = Shown::new(shown.hit.joined(hit), self.items);
        let mut refunded = Allowance::new(self.allowance.left() + shown.tokens);
        if refunded.try_spend(joined.tokens) {
            joined.copies = std::mem::take(&mut shown.copies);
            *shown = joined;
            self.allowance = refunded;
        }
    }

    fn is_copy(&self, new: &Shown, old: &Shown) -> bool {
        // In what was said, one changed word may be the correction that matters.
        let least = if self.items[new.hit.item].is_said() {
            1.0
        } else {
            COPY_OVERLAP
        };
        let adds_a_term = new.hit.terms & !old.hit.terms != 0 && !old.hit.is_exact;
        !adds_a_term && words::overlap(&new.wording, &old.wording) >= least
    }

    fn name_copy(&mut self, original: usize, copy: &Hit) {
        let original = &mut self.shown[original];
        let reference = self.items[copy.item].reference;
        let is_new = original.hit.item != copy.item && !original.copies.contains(&reference);
        if is_new
            && original.copies.len() < COPIES_NAMED
            && self
                .allowance
                .try_spend(tokens::count(&copies_note(&[reference])))
        {
            original.copies.push(reference);
        }
    }

    fn render(&self, heading: String, page: Tokens) -> String {
        let Some(first) = self.shown.first() else {
            return NOTHING.into();
        };
        // On a tiny page, a part of the best hit says more than the heading.
        if first.tokens + tokens::count(&heading) > page {
            return tokens::head(first.hit.line(self.items).trim_start(), page).to_owned();
        }
        let mut text = heading;
        for shown in &self.shown {
            text += &shown.hit.line(self.items);
            text += &copies_note(&shown.copies);
        }
        text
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
}

fn copies_note(copies: &[Reference]) -> String {
    if copies.is_empty() {
        return String::new();
    }
    let references: Vec<String> = copies.iter().map(Reference::to_string).collect();
    format!(" [much the same in {}]", references.join(", "))
}
