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
    /// Those of its names, its numbers and what it calls the user's own. One of them is enough to give something away.
    names: BTreeSet<String>,
}

impl Sentence {
    fn of(text: &str) -> Self {
        let name = pattern!(r"[\p{Ll},:] [*_“”'\x22]*(\p{Lu}\w{2,})|(\w*[0-9]\w{2,}|\w{2,}[0-9]\w*)");
        let owned = pattern!(r"(?i)\byour (\w+)").captures_iter(text);
        let names = name.captures_iter(text).chain(owned).filter_map(|found| found.get(1).or(found.get(2)));
        // Every week has a Monday.
        let names = names.map(|name| name.as_str()).filter(|name| !pattern!(r"^\p{Lu}\w{2,5}day$").is_match(name));
        Self { stems: stems(text), names: names.flat_map(stems).collect() }
    }

    /// `asked` are words that the reply could have had from its question.
    fn shared<'a>(&'a self, reply: &'a Self, asked: &BTreeSet<String>) -> impl Iterator<Item = &'a String> {
        self.stems.intersection(&reply.stems).filter(|stem| !asked.contains(*stem))
    }

    fn is_given_away(&self, reply: &Self, asked: &BTreeSet<String>) -> bool {
        let shared = self.shared(reply, asked).count();
        let is_much = |sentence: &Self| {
            let all = sentence.stems.difference(asked).count();
            shared >= all.clamp(1, 2) && shared as f64 >= GIVEN_AWAY * all as f64
        };
        let is_name = |stem: &String| self.names.contains(stem) || reply.names.contains(stem);
        shared > 0 && (self.shared(reply, asked).any(is_name) || is_much(self) || is_much(reply))
    }
}

impl Original {
    pub fn new(reference: Reference, text: &str) -> Self {
        Self { reference, sentences: words::sentences(text).map(Sentence::of).collect() }
    }
}

/// Whether two sentences say about the same, and neither says much more.
pub fn says_the_same(one: &str, other: &str) -> bool {
    let (one, other) = (stems(one), stems(other));
    one.len() > 1 && words::overlap(&one, &other).min(words::overlap(&other, &one)) >= RESTATED
}

/// `text` without the sentences from which a reader would learn what is `erased`; `None` where it has none.
/// It answers those that are marked `true`, so any word of theirs is too much. `asked` is what is left of its question.
pub fn without_echoes(text: &str, asked: &str, erased: &[(&Original, bool)]) -> Option<String> {
    erased.first()?;
    let asked = stems(asked);
    without(text, |sentence| {
        let reply = Sentence::of(sentence);
        erased.iter().any(|(original, is_answered)| {
            original.sentences.iter().any(|own| match is_answered {
                true => own.shared(&reply, &asked).next().is_some(),
                false => own.is_given_away(&reply, &asked),
            })
        })
    })
}

/// Notes in a passage of a reply what it has from `brought`. `asked` is the user's message before it.
pub fn trace(passage: &mut Passage, brought: &[Original], asked: &str) {
    if brought.is_empty() {
        return;
    }
    let (asked, mut borrowed) = (stems(asked), BTreeSet::new());
    let replied: Vec<Sentence> = words::sentences(&passage.text).map(Sentence::of).collect();
    for original in brought {
        let pairs = || original.sentences.iter().flat_map(|own| replied.iter().map(move |reply| (own, reply)));
        if pairs().any(|(own, reply)| own.is_given_away(reply, &asked)) {
            passage.sources.push(original.reference);
            let restated = pairs()
                .filter(|(own, reply)| own.stems.len() > 1 && words::overlap(&own.stems, &reply.stems) >= RESTATED);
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
            ("Keep your paint dry, and sand the hull well beforehand.", true, ""),
            ("A rowing boat should be stored upside down.", false, ""),
        ] {
            let mut passage = Passage { text: reply.into(), ..Passage::default() };
            trace(&mut passage, &brought, "Tell me about my rowing boat.");
            assert_eq!((!passage.sources.is_empty(), &*passage.borrowed), (is_traced, borrowed), "{reply}");
        }
    }
}
