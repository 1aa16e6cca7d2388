//! Replies that repeat what was said before. An echo is no new source, and goes when its source is erased.

use std::collections::BTreeSet;

use super::Passage;
use crate::model::Reference;
use crate::text::{pattern, words};

/// A sentence says the same again with this share of another's words.
const RESTATED: f64 = 0.7;
/// It gives another away with this share of that one's words, or if this share of its own are from there.
const GIVEN_AWAY: f64 = 0.5;

/// A passage or a fact that a reply may repeat.
pub struct Original {
    reference: Reference,
    sentences: Vec<Sentence>,
}

struct Sentence {
    stems: BTreeSet<String>,
    /// Those of its names and numbers, of which one is enough to give it away.
    names: BTreeSet<String>,
}

impl Sentence {
    fn of(text: &str) -> Self {
        let names =
            pattern!(r"[\p{Ll},:] [*_“”'\x22]*(\p{Lu}\w{2,})|(\w*[0-9]\w{2,}|\w{2,}[0-9]\w*)").captures_iter(text);
        let names = names.filter_map(|found| found.get(1).or(found.get(2)));
        Self { stems: stems(text), names: names.flat_map(|name| stems(name.as_str())).collect() }
    }

    /// `asked` are words that the reply could have had from its question.
    fn is_given_away(&self, reply: &BTreeSet<String>, asked: &BTreeSet<String>) -> bool {
        let (own, theirs) = (&self.stems - asked, reply - asked);
        let shared = own.intersection(&theirs).count();
        let is_much =
            |all: &BTreeSet<String>| shared >= all.len().clamp(1, 2) && shared as f64 >= GIVEN_AWAY * all.len() as f64;
        !self.names.is_disjoint(&theirs) || is_much(&own) || is_much(&theirs)
    }
}

impl Original {
    pub fn new(reference: Reference, text: &str) -> Self {
        Self { reference, sentences: words::sentences(text).map(Sentence::of).collect() }
    }

    /// Whether a reader of `sentence` would learn what this says.
    pub fn shows_in(&self, sentence: &str) -> bool {
        let reply = stems(sentence);
        self.sentences.iter().any(|own| own.is_given_away(&reply, &BTreeSet::new()))
    }
}

/// Notes in a passage of a reply what it has from `brought`. `asked` is the user's message before it.
pub fn trace(passage: &mut Passage, brought: &[Original], asked: &str) {
    if brought.is_empty() {
        return;
    }
    let (asked, mut borrowed) = (stems(asked), BTreeSet::new());
    let replied: Vec<BTreeSet<String>> = words::sentences(&passage.text).map(stems).collect();
    for original in brought {
        let pairs = || original.sentences.iter().flat_map(|own| replied.iter().map(move |reply| (own, reply)));
        if pairs().any(|(own, reply)| own.is_given_away(reply, &asked)) {
            passage.sources.push(original.reference);
            let restated =
                pairs().filter(|(own, reply)| own.stems.len() > 1 && words::overlap(&own.stems, reply) >= RESTATED);
            borrowed.extend(restated.flat_map(|(own, _)| &own.stems).map(String::as_str));
        }
    }
    passage.borrowed = Vec::from_iter(borrowed).join(" ");
}

/// The text without the sentences that are `gone`. `None` where none is.
pub fn without(text: &str, is_gone: impl Fn(&str) -> bool) -> Option<String> {
    let rest: String = words::sentences(text).filter(|sentence| !is_gone(sentence)).collect();
    (rest.len() < text.len()).then(|| rest.trim().to_owned())
}

fn stems(text: &str) -> BTreeSet<String> {
    words::telling_stems(text).into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_is_traced_to_what_it_gives_away_and_borrows_only_what_it_restates() {
        let brought = [Original::new(Reference::numbered(7), "My rowing boat is called Marigold. It needs paint.")];
        for (reply, is_traced, borrowed) in [
            ("Your rowing boat is called Marigold.", true, "boat call marigold row"),
            ("Take Marigold out early, before the wind rises.", true, ""),
            ("A rowing boat should be stored upside down.", false, ""),
        ] {
            let mut passage = Passage { text: reply.into(), ..Passage::default() };
            trace(&mut passage, &brought, "Tell me about my rowing boat.");
            assert_eq!((!passage.sources.is_empty(), &*passage.borrowed), (is_traced, borrowed), "{reply}");
        }
    }
}
