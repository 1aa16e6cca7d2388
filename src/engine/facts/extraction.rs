//! Drawing lasting facts from what a user said: the prompt, and what is done with the answer.

use serde_json::Value;

use super::{
    Author, Fact, FactKind, Learning, Profile, gist, is_mere_assent, is_quote_of, secrets,
};
use crate::engine::agents;
use crate::model::{Conversation, Kind, Role};
use crate::text::tokens::{self, Tokens};
use crate::text::{defuse, one_line, words};

/// People speak of themselves at the ends of a long message; its middle is pasted.
const MESSAGE_TOKENS: Tokens = 600;
/// A message up to this long may be an answer that means nothing without the end of the reply before it.
const ANSWER_BYTES: usize = 240;
/// A reply puts its question at its end.
const PROPOSAL_TOKENS: Tokens = 200;
/// Bounds the work on a history that weir has not seen.
const MOST_MESSAGES: usize = 512;
/// A model that finds more in one call is inventing.
const MOST_FACTS: usize = 20;

/// A user's own words in one message. No tool output is among them.
pub struct Statement {
    pub words: String,
    pub speaker: Option<String>,
    /// What the assistant had just said, which the user may be agreeing to.
    pub proposal: String,
}

impl Statement {
    pub fn at(conversation: &Conversation, index: usize) -> Self {
        let message = conversation.entries[index].message();
        let words = agents::spoken(conversation, index);
        let earlier = conversation.entries[..index]
            .iter()
            .rev()
            .find(|entry| entry.role() != Role::System);
        let reply = earlier
            .filter(|entry| entry.role() == Role::Assistant && !entry.measure.has(Kind::Call));
        let proposal = reply.filter(|_| words.len() <= ANSWER_BYTES).map(|reply| {
            tokens::tail(&agents::answer(reply.message().text()), PROPOSAL_TOKENS).to_owned()
        });
        Self {
            words,
            speaker: message.speaker.clone(),
            proposal: proposal.unwrap_or_default(),
        }
    }

    /// Takes out the sentences that stand in one of the `erased` texts, or hold one.
    pub fn leave_out<'a>(&mut self, erased: impl Iterator<Item = &'a str> + Clone) {
        let is_kept = |own: &&str| {
            !erased
                .clone()
                .any(|text| is_quote_of(own, text) || is_quote_of(text, own))
        };
        self.words = words::sentences(&self.words).filter(is_kept).collect();
    }

    /// What it takes in a prompt.
    pub fn cost(&self) -> Tokens {
        tokens::count(&self.quoted())
    }

    fn quoted(&self) -> String {
        let proposal = if self.proposal.is_empty() {
            String::new()
        } else {
            format!("<weir-assistant>\n{}\n", defuse(&self.proposal))
        };
        let name = self
            .speaker
            .as_ref()
            .map(|name| format!(" name={:?}", one_line(&defuse(name), 64)))
            .unwrap_or_default();
        format!("{proposal}<weir-user{name}>\n{}\n", defuse(&self.words))
    }
}

/// Those of the messages from `first` on that fit `limit`, newest first, each with its message's index.
pub fn statements(
    conversation: &Conversation,
    first: usize,
    mut limit: Tokens,
) -> Vec<(usize, Statement)> {
    let users = (first..conversation.len())
        .rev()
        .filter(|index| conversation.entries[*index].role() == Role::User);
    let said = users.map(|index| {
        let whole = Statement::at(conversation, index);
        let head = tokens::head(&whole.words, MESSAGE_TOKENS / 2);
        let rest = &whole.words[head.len()..];
        let tail = tokens::tail(rest, MESSAGE_TOKENS / 2);
        (
            index,
            Statement {
                words: format!(
                    "{head}{}{tail}",
                    if tail.len() < rest.len() { " … " } else { "" }
                ),
                ..whole
            },
        )
    });
    let fits = |(_, said): &(usize, Statement)| {
        limit
            .checked_sub(said.cost())
            .map(|left| limit = left)
            .is_some()
    };
    said.take(MOST_MESSAGES)
        .filter(|(_, said)| !said.words.is_empty())
        .take_while(fits)
        .collect()
}

/// What a job shows its model.
pub struct Briefing<'a> {
    pub learning: Learning<'a>,
    pub known: Vec<Fact>,
    pub statements: &'a [Statement],
}

impl Briefing<'_> {
    /// Lists the newest of the known facts that fit `limit`.
    pub fn prompt(&self, instructions: &str, limit: Tokens) -> String {
        let kinds: String = self
            .learning
            .settings
            .kinds
            .iter()
            .map(|kind| format!("- {}\n", kind.described()))
            .collect();
        let known: String = self
            .known
            .iter()
            .zip(1..)
            .map(|(fact, number)| format!("{number}. {}", fact.line()))
            .collect();
        let (known, said) = (
            tokens::tail(&known, limit),
            self.statements
                .iter()
                .map(Statement::quoted)
                .collect::<String>(),
        );
        format!(
            "{}\n\nKinds:\n{kinds}\nToday is {}.\n\n<weir-known>\n{known}</weir-known>\n\n<weir-messages>\n{said}</weir-messages>",
            instructions.trim(),
            self.learning.today().strftime("%A %Y-%m-%d"),
        )
    }

    /// Returns how many facts were added.
    pub fn apply(&self, answer: &str, profile: &mut Profile) -> usize {
        let (
            Learning {
                settings, project, ..
            },
            before,
        ) = (self.learning, profile.clone());
        let mut added = 0;
        for found in objects(answer).take(MOST_FACTS) {
            let field = |key: &str| found[key].as_str().unwrap_or_default();
            let (text, quote) = (field("text"), field("quote"));
            let Some(said) = self
                .statements
                .iter()
                .rev()
                .find(|said| is_quote_of(quote, &said.words))
            else {
                continue;
            };
            let kind =
                serde_json::from_value::<FactKind>(field("kind").trim().to_lowercase().into()).ok();
            let fact = Fact {
                kind,
                ..self.learning.fact(text, quote, said.speaker.as_deref())
            };
            let number = found["replaces"]
                .as_u64()
                .or_else(|| field("replaces").parse().ok());
            let replaced =
                number.and_then(|number| self.known.get((number as usize).checked_sub(1)?));
            let replaced = replaced
                .and_then(|old| profile.facts.iter().find(|fact| fact.id == old.id))
                .cloned();
            let same_quote = |old: &Fact| {
                old.speaker == fact.speaker
                    && old
                        .quote
                        .as_deref()
                        .is_some_and(|old| words::bare(old) == words::bare(quote))
            };
            let says_the_same = |old: &Fact| {
                replaced
                    .as_ref()
                    .is_none_or(|replaced| replaced.id != old.id)
                    && old.speaker == fact.speaker
                    && gist(&old.text) == gist(&fact.text)
            };
            let is_sound = kind.is_some_and(|kind| settings.kinds.contains(&kind))
                && !secrets::holds_secret(text)
                && !secrets::holds_secret(quote)
                && !profile.was_deleted(&fact)
                && (is_mere_assent(quote) || !before.within(project).any(same_quote))
                && !profile.within(project).any(says_the_same)
                && replaced
                    .as_ref()
                    .is_none_or(|old| old.author == Author::Model);
            if is_sound && !fact.text.trim().is_empty() {
                profile.facts.retain(|old| {
                    replaced
                        .as_ref()
                        .is_none_or(|replaced| replaced.id != old.id)
                });
                added += usize::from(profile.add(fact, settings).is_ok_and(|saved| saved.is_new));
            }
        }
        added
    }
}

/// Every JSON object in an answer, whether in lines, in an array or between fences.
fn objects(answer: &str) -> impl Iterator<Item = Value> {
    let at = |start: usize| {
        serde_json::Deserializer::from_str(&answer[start..])
            .into_iter::<Value>()
            .next()?
            .ok()
    };
    answer
        .match_indices('{')
        .take(200)
        .filter_map(move |(start, _)| at(start))
        .filter(|value| value["text"].is_string())
}

impl FactKind {
    fn described(self) -> &'static str {
        match self {
            Self::Profile => "profile: who they are, such as their name, home, job and languages",
            Self::Preference => "preference: what they like, avoid or want done in a certain way",
            Self::Entity => "entity: the people, pets, projects and things in their life",
            Self::Event => "event: something that happened or is planned, with its date",
            Self::Procedure => "procedure: how they do a recurring task",
            Self::Decision => "decision: what they decided or agreed to, with what it was about",
        }
    }
}
