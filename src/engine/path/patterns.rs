//! The regular expressions of `match` and `search`.
//!
//! A lazy DFA reads each byte once. Where it outgrows its cache, the `regex` crate would go on with
//! an engine whose time is the text's length times the pattern's. Here the pattern is refused.

use std::collections::hash_map::Entry;

use foldhash::HashMap;
use regex_automata::Input;
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson;
use regex_automata::util::syntax;

use super::refusal::Refusal;
use super::syntax::LONGEST_PATH;
use super::work::{PATTERN, Work};

/// The patterns of one path, each of which is compiled once.
#[derive(Default)]
pub struct Patterns(HashMap<String, Pattern>);

impl Patterns {
    pub fn is_found(
        &mut self,
        source: String,
        text: &str,
        work: &mut Work,
    ) -> Result<bool, Refusal> {
        let pattern = match self.0.entry(source) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                work.spend(PATTERN)?;
                let pattern = Pattern::compile(new.key()).ok_or(Refusal::Pattern)?;
                new.insert(pattern)
            }
        };
        let input = Input::new(text).earliest(true);
        match pattern.dfa.try_search_fwd(&mut pattern.cache, &input) {
            Ok(found) => Ok(found.is_some()),
            Err(_) => Err(Refusal::Pattern),
        }
    }
}

struct Pattern {
    dfa: DFA,
    cache: Cache,
}

impl Pattern {
    fn compile(source: &str) -> Option<Self> {
        // A pattern may also come from the document.
        if source.len() > LONGEST_PATH {
            return None;
        }
        let config = DFA::config()
            .cache_capacity(PATTERN)
            .minimum_cache_clear_count(Some(0))
            .unicode_word_boundary(true);
        let dfa = DFA::builder()
            .configure(config)
            .syntax(syntax::Config::new().crlf(true))
            .thompson(thompson::Config::new().nfa_size_limit(Some(PATTERN)))
            .build(source)
            .ok()?;
        Some(Self {
            cache: dfa.create_cache(),
            dfa,
        })
    }
}
