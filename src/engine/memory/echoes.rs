//! Replies that repeat what was said before. An echo is no new source, and goes when its source is erased.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::Passage;
use crate::model::Reference;
use crate::text::{pattern, words};

/// A sentence says the same again with this share of another's words.
const RESTATED: f64 = 0.7;
/// It gives another away with this share of that one's words, or if this share of its own are from there.
const GIVEN_AWAY: f64 = 0.5;
/// A word that is in more sentences than this tells little, so only the last of them are looked at for its sake.
const MOST_ALIKE: usize = 64;

/// Passages and facts that a reply may repeat, numbered in the order in which they were given.
#[derive(Default)]
pub struct Originals {
    references: Vec<Reference>,
    /// Each with the number of its original.
    sentences: Vec<(usize, Sentence)>,
    by_stem: HashMap<String, Vec<usize>>,
}

struct Sentence {
    stems: BTreeSet<String>,
    /// Those of its names, its numbers and what it calls the user's own. One of them is enough to give something away.
    names: BTreeSet<String>,
}

impl Sentence {
    fn of(text: &str) -> Self {
        let name =
            pattern!(r"[\p{Ll},:] [*_“”'\x22]*(\p{Lu}\w{2,})|(\w*[0-9]\w{2,}|\w{2,}[0-9]\w*)");
        let owned = pattern!(r"(?i)\byour (\w+)").captures_iter(text);
        let names = name
            .captures_iter(text)
            .chain(owned)
            .filter_map(|found| found.get(1).or(found.get(2)));
        // Every week has a Monday.
        let names = names
            .map(|name| name.as_str())
            .filter(|name| !pattern!(r"^\p{Lu}\w{2,5}day$").is_match(name));
        Self {
            stems: stems(text),
            names: names.flat_map(stems).collect(),
        }
    }

    /// `asked` are words that the reply could have had from its question.
    fn shared<'a>(
        &'a self,
        reply: &'a Self,
        asked: &BTreeSet<String>,
    ) -> impl Iterator<Item = &'a String> {
        self.stems
            .intersection(&reply.stems)
            .filter(|stem| !asked.contains(*stem))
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

impl Originals {
    pub fn of<'a>(texts: impl Iterator<Item = (Reference, &'a str)>) -> Self {
        let mut all = Self::default();
        for (reference, text) in texts {
            for sentence in words::sentences(text).map(Sentence::of) {
                for stem in &sentence.stems {
                    all.by_stem
                        .entry(stem.clone())
                        .or_default()
                        .push(all.sentences.len());
                }
                all.sentences.push((all.references.len(), sentence));
            }
            all.references.push(reference);
        }
        all
    }

    /// The sentences that share a word with `reply`, of the originals that count.
    fn near(
        &self,
        reply: &Sentence,
        counts: impl Fn(usize) -> bool,
    ) -> impl Iterator<Item = &(usize, Sentence)> {
        let lists = reply.stems.iter().filter_map(|stem| self.by_stem.get(stem));
        let found: BTreeSet<&usize> = lists
            .flat_map(|list| {
                list.iter()
                    .rev()
                    .filter(|at| counts(self.sentences[**at].0))
                    .take(MOST_ALIKE)
            })
            .collect();
        found.into_iter().map(|at| &self.sentences[*at])
    }

    /// `text` without the sentences from which a reader would learn an original that `counts`; `None` where it has
    /// none. Of one that it `answers`, any word is too much. `asked` is what is left of its question.
    pub fn cut_from(
        &self,
        text: &str,
        asked: &str,
        counts: impl Fn(usize) -> bool,
        answers: impl Fn(usize) -> bool,
    ) -> Option<String> {
        (0..self.references.len()).find(|nth| counts(*nth))?;
        let asked = stems(asked);
        without(text, |sentence| {
            let reply = Sentence::of(sentence);
            self.near(&reply, &counts)
                .any(|(nth, own)| match answers(*nth) {
                    true => own.shared(&reply, &asked).next().is_some(),
                    false => own.is_given_away(&reply, &asked),
                })
        })
    }

    /// Notes in a passage of a reply what it has from here. `asked` is the user's message before it.
    pub fn trace(&self, passage: &mut Passage, asked: &str) {
        if self.sentences.is_empty() {
            return;
        }
        let asked = stems(asked);
        let replied: Vec<Sentence> = words::sentences(&passage.text).map(Sentence::of).collect();
        let pairs: Vec<_> = replied
            .iter()
            .flat_map(|reply| self.near(reply, |_| true).map(move |own| (own, reply)))
            .collect();
        let given_away = pairs
            .iter()
            .filter(|((_, own), reply)| own.is_given_away(reply, &asked));
        let sources: BTreeSet<usize> = given_away.map(|((nth, _), _)| *nth).collect();
        let restated = pairs.iter().filter(|((nth, own), reply)| {
            sources.contains(nth)
                && own.stems.len() > 1
                && words::overlap(&own.stems, &reply.stems) >= RESTATED
        });
        let borrowed: BTreeSet<&str> = restated
            .flat_map(|((_, own), _)| &own.stems)
            .map(String::as_str)
            .collect();
        passage.borrowed = Vec::from_iter(borrowed).join(" ");
        passage
            .sources
            .extend(sources.iter().map(|nth| self.references[*nth]));
    }
}

/// Whether a model's `text` is the user's `sentence`, told of them. One other word may make another statement.
pub fn says_the_same(text: &str, sentence: &str) -> bool {
    let gist = |text: &str| {
        let mut stems = stems(text);
        stems.remove("user");
        (
            stems,
            pattern!(r"(?i)\b(?:not?|cannot)\b|n['’]t\b").is_match(text),
        )
    };
    let told = gist(text);
    told.0.len() > 1 && told == gist(sentence)
}

/// The text without the sentences that are `gone`. `None` where none is.
pub fn without(text: &str, is_gone: impl Fn(&str) -> bool) -> Option<String> {
    let rest: String = words::sentences(text)
        .filter(|sentence| !is_gone(sentence))
        .collect();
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
        let brought = Originals::of(
            [(
                Reference::numbered(7),
                "My rowing boat is called Marigold. It needs paint.",
            )]
            .into_iter(),
        );
        for (reply, is_traced, borrowed) in [
            (
                "Your rowing boat is called Marigold.",
                true,
                "boat call marigold row",
            ),
            ("Take Marigold out early, before the wind rises.", true, ""),
            (
                "Keep your paint dry, and sand the hull well beforehand.",
                true,
                "",
            ),
            ("A rowing boat should be stored upside down.", false, ""),
        ] {
            let mut passage = Passage {
                text: reply.into(),
                ..Passage::default()
            };
            brought.trace(&mut passage, "Tell me about my rowing boat.");
            assert_eq!(
                (!passage.sources.is_empty(), &*passage.borrowed),
                (is_traced, borrowed),
                "{reply}"
            );
        }
    }

    #[test]
    fn one_other_word_makes_another_statement() {
        let told = "The user's son Tom is severely allergic to peanuts.";
        assert!(says_the_same(
            told,
            "My son Tom is severely allergic to peanuts!"
        ));
        for other in [
            "My son Tom is severely allergic to penicillin.",
            "My son Tom isn't severely allergic to peanuts.",
            "My son Tom is not severely allergic to peanuts.",
            "My sister's son Tom is severely allergic to peanuts.",
        ] {
            assert!(!says_the_same(told, other), "{other}");
        }
    }
}
