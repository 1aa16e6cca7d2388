//! The terms of a query, and where a text holds them.

use std::cell::RefCell;

use aho_corasick::{AhoCorasick, MatchKind};
use foldhash::HashMap;

use crate::text::{names, pattern, words};

/// With the literals, these fit the bits of a `u64`.
const MOST_STEMS: usize = 48;
const MOST_LITERALS: usize = 6;
/// Words that a question has for its own sake. They are rare in outputs, so they would count for much.
const ASKING: &str = "actually already anything earlier ever exact exactly just kind never not once originally out \
    please really remember remind should something still very whether";

/// The identifiers and quotations in a query, which are looked for as they stand.
pub fn literals(query: &str) -> Vec<&str> {
    let quoted = pattern!(r#"`[^`]{3,}`|"[^"]{3,}""#)
        .find_iter(query)
        .map(|found| &query[found.start() + 1..found.end() - 1]);
    let mut seen = foldhash::HashSet::default();
    quoted
        .chain(names::find(query))
        .filter(|literal| seen.insert(*literal))
        .take(MOST_LITERALS)
        .collect()
}

/// The query's stems, and a finder for the openings of the words that may have them.
pub struct Terms {
    stems: Vec<String>,
    finder: AhoCorasick,
    /// Each literal is a term too, numbered after the stems.
    literals: AhoCorasick,
    /// For each needle, the term that it is outright: scripts without spaces have no word to stem.
    outright: Vec<Option<u8>>,
    stemmed: RefCell<HashMap<String, Option<u8>>>,
}

impl Terms {
    pub fn new(query: &str) -> Option<Self> {
        let mut asked = words::split(query);
        let tells = |word: &String| {
            !words::is_common(word) && !ASKING.split(' ').any(|asking| asking == word)
        };
        if asked.iter().any(tells) {
            asked.retain(tells);
        }
        let (mut stems, mut needles, mut outright) = (Vec::new(), Vec::new(), Vec::new());
        for word in asked {
            let stem = term_of(&word);
            if stems.contains(&stem) || stems.len() == MOST_STEMS {
                continue;
            }
            // A stem may end otherwise than its words do: "studi" for "study", "make" for "making".
            let opening = stem
                .strip_suffix(['i', 'e'])
                .filter(|opening| opening.len() > 2)
                .unwrap_or(&stem);
            let mut letters = opening.chars();
            let capitalised: String = letters
                .next()
                .into_iter()
                .flat_map(char::to_uppercase)
                .chain(letters)
                .collect();
            for needle in [
                opening.to_owned(),
                capitalised,
                opening.to_uppercase(),
                word.clone(),
            ] {
                needles.push(needle);
                outright.push(
                    word.chars()
                        .any(|c| !is_spaced(c))
                        .then_some(stems.len() as u8),
                );
            }
            stems.push(stem);
        }
        let finder = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .build(&needles)
            .ok()?;
        let literals = AhoCorasick::builder()
            .ascii_case_insensitive(true)
            .match_kind(MatchKind::LeftmostLongest)
            .build(literals(query))
            .ok()?;
        (!stems.is_empty()).then(|| Self {
            stems,
            finder,
            literals,
            outright,
            stemmed: RefCell::default(),
        })
    }

    pub fn count(&self) -> usize {
        self.stems.len() + self.literals.patterns_len()
    }

    /// Each occurrence of a term, by the term's number.
    pub fn find(&self, text: &str) -> Vec<u8> {
        let mut stemmed = self.stemmed.borrow_mut();
        let term_at = |found: aho_corasick::Match| {
            if let Some(term) = self.outright[found.pattern()] {
                return Some(term);
            }
            let (before, rest) = text.split_at(found.start());
            let opens_hump =
                |last: char| last.is_lowercase() && rest.starts_with(char::is_uppercase);
            // In JSON, `\n` is a line break and no part of the next word.
            let follows_escape = before.ends_with("\\n") || before.ends_with("\\t");
            if !follows_escape
                && before
                    .chars()
                    .next_back()
                    .is_some_and(|last| is_spaced(last) && !opens_hump(last))
            {
                return None;
            }
            let is_shouted = rest[..found.len()].chars().all(|c| !c.is_lowercase());
            let tail = &rest[found.len()..];
            let word = &rest[..found.len()
                + tail
                    .find(|c: char| !is_spaced(c) || (c.is_uppercase() && !is_shouted))
                    .unwrap_or(tail.len())];
            stemmed.get(word).copied().unwrap_or_else(|| {
                let stem = term_of(&word.to_lowercase());
                *stemmed.entry(word.to_owned()).or_insert(
                    self.stems
                        .iter()
                        .position(|known| *known == stem)
                        .map(|term| term as u8),
                )
            })
        };
        let literals = self
            .literals
            .find_iter(text)
            .map(|found| (self.stems.len() + found.pattern().as_usize()) as u8);
        self.finder
            .find_iter(text)
            .filter_map(term_at)
            .chain(literals)
            .collect()
    }
}

/// A word is found by its relatives. Identifiers need more of their letters to be told apart than prose does.
fn term_of(word: &str) -> String {
    const LETTERS: usize = 6;
    let stem = words::stem(word);
    let is_english = stem.bytes().all(|byte| byte.is_ascii_alphabetic());
    if is_english {
        &stem[..stem.len().min(LETTERS)]
    } else {
        words::root(&stem)
    }
    .to_owned()
}

/// Whether a character belongs to a word in a script that puts spaces around its words.
fn is_spaced(c: char) -> bool {
    c.is_alphanumeric() && (c < '\u{0e00}' || ('\u{1e00}'..'\u{2000}').contains(&c))
}
