//! Decides what goes when a person names a passage, a fact or a sentence.
//!
//! Only an id, exact text or a recorded link decides. With a passage go its exact copies, the reply
//! of its own turn, and the facts and passages that were recorded as quoting it. With a learned
//! fact goes the sentence that it quotes.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::log::{self, Entry};
use super::{Passage, Voice, passages};
use crate::engine::facts::Fact;
use crate::model::Reference;
use crate::text::phrase::Phrase;

/// The passages and facts of one user that an erasure takes.
#[derive(Default)]
pub struct Removal {
    /// In the order of the log.
    pub passages: Vec<RemovedPassage>,
    pub facts: Vec<Fact>,
}

pub struct RemovedPassage {
    pub entry: Entry,
    /// The passage's other sentences, which stay. Empty where it goes whole.
    pub rest: String,
}

impl Removal {
    /// For the passages `ids` of a user's whole `log`.
    pub fn of_passages(log: &[Entry], facts: &[Fact], ids: &[i64]) -> Self {
        let ids: HashSet<&i64> = ids.iter().collect();
        let mut selection = Selection::new(log);
        for (place, passage) in selection.passages() {
            if ids.contains(&passage.id) {
                selection.take(place);
            }
        }
        selection.add_copies();
        let quoting = selection.facts_that_quote(facts);
        selection.complete(quoting)
    }

    /// For facts that were deleted, and for `sentences` of the user's that are to be forgotten.
    /// Other facts stay, even those that quote the same sentence.
    pub fn of_facts(log: &[Entry], facts: Vec<Fact>, sentences: &[Phrase]) -> Self {
        let mut selection = Selection::new(log);
        for (place, passage) in selection.passages() {
            let near: Vec<&Fact> = facts
                .iter()
                .filter(|fact| fact.source.as_ref() == Some(&passage.conversation))
                .collect();
            if passage.voice == Voice::User && !(near.is_empty() && sentences.is_empty()) {
                let rest = passages::without(&passage.text, |sentence| {
                    let sentence = Phrase::of(sentence);
                    sentences.contains(&sentence)
                        || near.iter().any(|fact| is_quoted(fact, passage, &sentence))
                });
                selection.trim(place, rest);
            }
        }
        selection.add_copies();
        selection.complete(facts)
    }

    /// For one conversation. Words that were said again in another stay there, and so do the facts.
    pub fn of_conversation(log: &[Entry], conversation: &str) -> Self {
        let mut selection = Selection::new(log);
        for (place, passage) in selection.passages() {
            if passage.conversation == conversation {
                selection.take(place);
            }
        }
        selection.complete(Vec::new())
    }

    /// For all that a user has.
    pub fn of_everything(log: Vec<Entry>, facts: Vec<Fact>) -> Self {
        let passages = log.into_iter().map(|entry| RemovedPassage {
            entry,
            rest: String::new(),
        });
        Self {
            passages: passages.collect(),
            facts,
        }
    }
}

/// Whether `fact` was learned from this sentence, which stands in the conversation of its quote.
fn is_quoted(fact: &Fact, passage: &Passage, sentence: &Phrase) -> bool {
    let Some(quote) = fact.telling_quote() else {
        return false;
    };
    // A quote may run over several sentences. A brief one among those could stand anywhere.
    let is_within_quote = quote.holds(sentence) && !passages::is_brief(sentence.as_str());
    fact.speaker.as_deref().unwrap_or_default() == passage.speaker
        && (sentence.holds(&quote) || is_within_quote)
}

/// Two passages are copies of each other if they have the same identity.
#[derive(Eq, Hash, PartialEq)]
enum Identity<'a> {
    /// The speaker and the text.
    Words(&'a str, &'a str),
    /// "Yes" is the same only after the same question, which its reference includes.
    WriterPrompt(Reference),
}

impl<'a> Identity<'a> {
    fn of(passage: &'a Passage) -> Self {
        if passages::is_brief(&passage.text) {
            Self::WriterPrompt(passage.reference)
        } else {
            Self::Words(&passage.speaker, &passage.text)
        }
    }
}

/// A removal while it is worked out.
struct Selection<'a> {
    log: &'a [Entry],
    /// The text that stays of each chosen passage, by its place in the log.
    chosen: BTreeMap<usize, String>,
}

impl<'a> Selection<'a> {
    fn new(log: &'a [Entry]) -> Self {
        Self {
            log,
            chosen: BTreeMap::new(),
        }
    }

    fn passages(&self) -> impl Iterator<Item = (usize, &'a Passage)> + use<'a> {
        self.log.iter().map(|entry| &entry.passage).enumerate()
    }

    fn chosen_passages(&self) -> impl Iterator<Item = &'a Passage> {
        self.chosen.keys().map(|place| &self.log[*place].passage)
    }

    fn take(&mut self, place: usize) {
        self.chosen.insert(place, String::new());
    }

    fn trim(&mut self, place: usize, rest: String) {
        if rest != self.log[place].passage.text {
            self.chosen.insert(place, rest);
        }
    }

    fn add_copies(&mut self) {
        let texts: HashSet<&str> = self.chosen_passages().map(|one| &*one.text).collect();
        let rests: HashMap<Identity<'_>, String> = self
            .chosen
            .iter()
            .map(|(place, rest)| (Identity::of(&self.log[*place].passage), rest.clone()))
            .collect();
        for (place, passage) in self.passages() {
            if texts.contains(&*passage.text)
                && let Some(rest) = rests.get(&Identity::of(passage))
            {
                self.trim(place, rest.clone());
            }
        }
        self.add_replies_to_dropped_copies();
    }

    /// The log keeps only the latest copies of the same words. A reply to an older one names them.
    fn add_replies_to_dropped_copies(&mut self) {
        let asked: HashSet<i64> = self
            .chosen_passages()
            .filter(|passage| passage.voice == Voice::User && !passages::is_brief(&passage.text))
            .map(|passage| log::name_of_turn(&passage.text))
            .collect();
        for (place, entry) in self.log.iter().enumerate() {
            let passage = &entry.passage;
            if passage.voice == Voice::Assistant && asked.contains(&entry.follows) {
                self.take(place);
            }
        }
    }

    fn facts_that_quote(&self, facts: &[Fact]) -> Vec<Fact> {
        let mut said_in: HashMap<&str, Vec<&Passage>> = HashMap::default();
        for passage in self
            .chosen_passages()
            .filter(|one| one.voice == Voice::User)
        {
            said_in
                .entry(&passage.conversation)
                .or_default()
                .push(passage);
        }
        let whole_texts: HashSet<Phrase> = said_in
            .values()
            .flatten()
            .map(|passage| Phrase::of(&passage.text))
            .collect();
        let mut quoting = Vec::new();
        for fact in facts {
            let source = fact.source.as_deref().unwrap_or_default();
            let mut near = said_in.get(source).into_iter().flatten();
            // A chat that has branched learns under another id than its passages have.
            let quotes_a_whole = fact
                .telling_quote()
                .is_some_and(|quote| whole_texts.contains(&quote));
            if quotes_a_whole
                || near.any(|passage| is_quoted(fact, passage, &Phrase::of(&passage.text)))
            {
                quoting.push(fact.clone());
            }
        }
        quoting
    }

    /// Adds the replies to what is chosen, and the passages that quote it or one of `facts`.
    fn complete(mut self, facts: Vec<Fact>) -> Removal {
        self.add_replies();
        self.add_quoting(&facts);
        let passages = self.chosen.into_iter().map(|(place, rest)| RemovedPassage {
            entry: self.log[place].clone(),
            rest,
        });
        Removal {
            passages: passages.collect(),
            facts,
        }
    }

    fn add_replies(&mut self) {
        let mut threads: HashMap<&str, Vec<(usize, &Passage)>> = self
            .chosen_passages()
            .map(|passage| (&*passage.thread, Vec::new()))
            .collect();
        for (place, passage) in self.passages() {
            if let Some(thread) = threads.get_mut(&*passage.thread) {
                thread.push((place, passage));
            }
        }
        for mut thread in threads.into_values() {
            thread.sort_by_key(|(_, passage)| passage.position);
            for turn in thread.chunk_by(|(_, one), (_, next)| is_same_turn(one, next)) {
                self.add_reply_of(turn);
            }
        }
    }

    fn add_reply_of(&mut self, turn: &[(usize, &Passage)]) {
        let (asked, replied): (Vec<_>, Vec<_>) = turn
            .iter()
            .partition(|(_, passage)| passage.voice == Voice::User);
        if asked
            .iter()
            .any(|(place, _)| self.chosen.contains_key(place))
        {
            for (place, _) in replied {
                self.take(place);
            }
        }
    }

    fn add_quoting(&mut self, facts: &[Fact]) {
        let mut gone: HashSet<Reference> =
            self.chosen_passages().map(|one| one.reference).collect();
        for (place, passage) in self.passages() {
            // Words that stay in another conversation are not gone.
            if !self.chosen.contains_key(&place) {
                gone.remove(&passage.reference);
            }
        }
        gone.extend(facts.iter().map(Fact::reference));
        // The log is in the order of time, so a quote of a quote comes after it.
        for (place, passage) in self.passages() {
            if passage.sources.iter().any(|source| gone.contains(source)) {
                gone.insert(passage.reference);
                self.take(place);
            }
        }
    }
}

/// A turn is the user's messages in a row, and the one message that answers them.
fn is_same_turn(one: &Passage, next: &Passage) -> bool {
    match (one.voice, next.voice) {
        (Voice::User, Voice::User) => next.message() <= one.message() + 1,
        (Voice::User, _) => true,
        _ => next.message() == one.message(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::memory::passages::POSITIONS;
    use crate::model::Digest;

    /// Each chat has a user's message, a reply, and so on. Ids count from 0.
    fn log_of(chats: &[&[&str]]) -> Vec<Entry> {
        let mut log = Vec::new();
        for (chat, texts) in chats.iter().enumerate() {
            for (index, text) in texts.iter().enumerate() {
                let context = index.checked_sub(1).map_or("", |before| texts[before]);
                let passage = Passage {
                    id: log.len() as i64,
                    reference: Digest::of([*text, context]).reference(),
                    conversation: chat.to_string(),
                    thread: chat.to_string(),
                    position: (index * POSITIONS) as i64,
                    voice: [Voice::User, Voice::Assistant][index % 2],
                    text: (*text).into(),
                    ..Passage::default()
                };
                log.push(Entry {
                    passage,
                    follows: 0,
                    is_newest: false,
                });
            }
        }
        log
    }

    fn learned(quote: &str, chat: usize) -> Fact {
        Fact {
            quote: Some(quote.into()),
            source: Some(chat.to_string()),
            ..Fact::by_person("A fact.", jiff::Timestamp::UNIX_EPOCH)
        }
    }

    fn ids(removal: &Removal) -> Vec<i64> {
        let passages = removal.passages.iter();
        passages.map(|removed| removed.entry.passage.id).collect()
    }

    #[test]
    fn a_passage_takes_its_copies_and_their_replies_and_nothing_like_them() {
        let log = log_of(&[
            &[
                "I take 15 mg daily.",
                "Noted.",
                "Is that much?",
                "15 mg is usual.",
            ],
            &[
                "Plan a dinner.",
                "Any wishes?",
                "I take 15 mg daily.",
                "Noted.",
            ],
            &["I take 1.5 mg daily.", "Noted."],
        ]);
        assert_eq!(ids(&Removal::of_passages(&log, &[], &[0])), [0, 1, 6, 7]);
    }

    #[test]
    fn a_brief_answer_is_a_copy_only_after_the_same_question() {
        let log = log_of(&[&["Advise me.", "Sell it?", "Yes.", "Sold.", "Yes.", "What?"]]);
        assert_eq!(ids(&Removal::of_passages(&log, &[], &[2])), [2, 3]);
    }

    #[test]
    fn a_passage_takes_only_the_facts_that_quote_it() {
        let log = log_of(&[
            &["I have a flat in Lisbon.", "ok"],
            &["I work in Lisbon.", "ok"],
        ]);
        let facts = [learned("a flat in Lisbon", 0), learned("in Lisbon", 1)];
        let removal = Removal::of_passages(&log, &facts, &[0]);
        let gone: Vec<&str> = removal.facts.iter().map(|fact| &*fact.id).collect();
        assert_eq!(gone, [&facts[0].id]);
    }

    #[test]
    fn a_fact_takes_only_the_sentence_that_it_quotes() {
        let log = log_of(&[&[
            "My sister is Odile. I keep bees.",
            "ok",
            "Odile visits.",
            "ok",
        ]]);
        let removal = Removal::of_facts(&log, vec![learned("my sister is Odile", 0)], &[]);
        assert_eq!(ids(&removal), [0, 1]);
        assert_eq!(removal.passages[0].rest, "I keep bees.");
    }
}
