//! Chooses how much an overview keeps of the text that came with a user's words.
//!
//! Nothing in one message tells an app's sources from a brief that the person pasted between tags.
//! A history does: an app wraps message after message in the same way. Such a wrapping is
//! *routine*, and only what may be an instruction is kept of it. Any other is kept like the words.

use foldhash::{HashMap, HashSet};

use super::quotes::{self, Quote};
use crate::engine::agents;
use crate::model::Reference;
use crate::text::words;

/// The tag of a wrapping, which does not say whether the person or the app wrote it.
pub const ATTACHED: &str = "attached to=\"user's message\"";
/// A wrapping is routine once this many open or close alike. With fewer, a person who pastes twice
/// would pass for an app.
const ROUTINE: usize = 3;
/// A routine wrapping up to this long is kept whole, since an instruction need not sound like a
/// rule. A higher limit keeps more sources.
const SHORT_BYTES: usize = 400;

pub struct Wrapping {
    pub at: usize,
    pub text: String,
    /// The reference of the whole message.
    pub reference: Reference,
    /// The message has no words beside it, so this is all that was said.
    pub stands_alone: bool,
}

/// Each list is in the order of the messages.
#[derive(Default)]
pub struct Quoted {
    pub whole: Vec<Quote>,
    pub routine: Vec<Quote>,
}

pub fn quote(wrappings: &[Wrapping]) -> Quoted {
    let mut counts: HashMap<End<'_>, usize> = HashMap::default();
    for end in wrappings.iter().flat_map(Wrapping::ends) {
        *counts.entry(end).or_default() += 1;
    }
    let mut quoted = Quoted::default();
    let mut seen = HashSet::default();
    // Of an instruction that is given again the last stays, since it overrides what came between.
    for wrapping in wrappings.iter().rev() {
        let is_routine = wrapping.ends().iter().any(|end| counts[end] >= ROUTINE);
        if wrapping.stands_alone || !is_routine {
            quoted.whole.push(wrapping.quote(&wrapping.text));
            continue;
        }
        let mut new = Vec::new();
        for instruction in possible_instructions(&wrapping.text) {
            if seen.insert(instruction) {
                new.push(instruction);
            }
        }
        if !new.is_empty() {
            quoted.routine.push(wrapping.quote(&new.join(" … ")));
        }
    }
    quoted.whole.reverse();
    quoted.routine.reverse();
    quoted
}

/// The word at one end of a wrapping, which is the name of a tag or a word of a template.
#[derive(Eq, Hash, PartialEq)]
enum End<'a> {
    First(Option<&'a str>),
    Last(Option<&'a str>),
}

impl Wrapping {
    fn ends(&self) -> [End<'_>; 2] {
        let pieces = self.text.split(|c: char| !c.is_alphabetic());
        let mut words = pieces.filter(|word| !word.is_empty());
        [End::First(words.next()), End::Last(words.next_back())]
    }

    fn quote(&self, text: &str) -> Quote {
        Quote::new(self.at, ATTACHED, text, self.reference)
    }
}

fn possible_instructions(text: &str) -> Vec<&str> {
    if text.len() <= SHORT_BYTES {
        return vec![text];
    }
    // A person may have typed between two pasted files.
    let mut instructions = agents::beside_sources(text);
    instructions.retain(|piece| (1..=SHORT_BYTES).contains(&piece.trim().len()));
    instructions
        .extend(words::sentences(text).filter(|sentence| quotes::sounds_like_a_rule(sentence)));
    instructions.into_iter().map(str::trim).collect()
}
