//! Drawing lasting facts from what a user said: the prompt for the background job's model, and what
//! is done with its answer. The limits here were chosen by judgement.

use serde_json::Value;

use super::fact::{Author, Fact, Learning, is_quote_of};
use super::profile::Profile;
use crate::engine::agents;
use crate::engine::settings::FactKind;
use crate::model::{Conversation, Kind, Role};
use crate::text::allowance::Allowance;
use crate::text::phrase::Phrase;
use crate::text::tokens::{self, Tokens};
use crate::text::{defuse, secrets, words};

/// The most that is quoted of one message. People speak of themselves at the ends of a long
/// message; its middle is pasted.
const MESSAGE_TOKENS: Tokens = 600;
/// A message up to this long may be an answer, which means nothing without the reply before it.
const ANSWER_BYTES: usize = 240;
/// The most that is quoted of that reply, from its end, where a reply puts its question.
const PROPOSAL_TOKENS: Tokens = 200;
/// Bounds the work on a history that weir has not seen.
const MOST_MESSAGES: usize = 512;
/// A model that finds more facts in one call is inventing.
const MOST_FACTS: usize = 20;
/// Bounds the work on an answer full of braces.
const MOST_OBJECTS_TRIED: usize = 200;

/// A user's own words in one message. No tool output is among them.
pub struct Statement {
    pub words: String,
    pub speaker: Option<String>,
    /// The end of the reply before, which the user may be agreeing to.
    pub proposal: String,
}

impl Statement {
    pub fn at(conversation: &Conversation, index: usize) -> Self {
        let message = conversation.entries[index].message();
        let words = agents::spoken(conversation, index);
        let proposal = if words.len() <= ANSWER_BYTES {
            proposal_before(conversation, index)
        } else {
            String::new()
        };
        Self {
            words,
            speaker: message.speaker.clone(),
            proposal,
        }
    }

    /// Takes out the sentences that stand in one of the `erased` texts, or hold one.
    pub fn leave_out<'a>(&mut self, erased: impl Iterator<Item = &'a str> + Clone) {
        self.words = words::sentences(&self.words)
            .filter(|own| !erased.clone().any(|text| either_quotes(own, text)))
            .collect();
    }

    /// The statement's tokens in a prompt.
    pub fn cost(&self) -> Tokens {
        tokens::count(&self.quoted())
    }

    fn quoted(&self) -> String {
        let proposal = if self.proposal.is_empty() {
            String::new()
        } else {
            format!("<weir-assistant>\n{}\n", defuse(&self.proposal))
        };
        let name = agents::speakers::attribute(self.speaker.as_deref());
        format!("{proposal}<weir-user{name}>\n{}\n", defuse(&self.words))
    }
}

/// The user's statements from the message `first` on that fit `limit`, newest first, each with its
/// message's index.
pub fn statements(
    conversation: &Conversation,
    first: usize,
    limit: Tokens,
) -> Vec<(usize, Statement)> {
    let users_messages = (first..conversation.len())
        .rev()
        .filter(|index| conversation.entries[*index].role() == Role::User);
    let mut allowance = Allowance::new(limit);
    let mut statements = Vec::new();
    for index in users_messages.take(MOST_MESSAGES) {
        let mut said = Statement::at(conversation, index);
        said.words = without_middle(&said.words);
        if said.words.is_empty() {
            continue;
        }
        if !allowance.try_spend(said.cost()) {
            break;
        }
        statements.push((index, said));
    }
    statements
}

/// All that one job shows its model, against which the answer is then checked.
pub struct ExtractionPrompt<'a> {
    pub learning: Learning<'a>,
    pub known: Vec<Fact>,
    pub statements: &'a [Statement],
}

impl ExtractionPrompt<'_> {
    /// Lists the newest of the known facts that fit `limit`.
    pub fn prompt(&self, instructions: &str, limit: Tokens) -> String {
        let kinds = self.learning.settings.kinds.iter();
        let kinds: String = kinds
            .map(|kind| format!("- {}\n", kind.described()))
            .collect();
        let known: String = self
            .known
            .iter()
            .zip(1..)
            .map(|(fact, number)| format!("{number}. {}", fact.line()))
            .collect();
        let known = tokens::tail(&known, limit);
        let said: String = self.statements.iter().map(Statement::quoted).collect();
        let instructions = instructions.trim();
        let today = self.learning.today().strftime("%A %Y-%m-%d");
        format!(
            "{instructions}\n\nKinds:\n{kinds}\nToday is {today}.\n\n\
             <weir-known>\n{known}</weir-known>\n\n<weir-messages>\n{said}</weir-messages>"
        )
    }

    /// Adds the sound, new facts of the model's `answer`. Returns how many were added.
    pub fn apply(&self, answer: &str, profile: &mut Profile) -> usize {
        let before = profile.clone();
        let mut added = 0;
        for found in objects(answer).take(MOST_FACTS) {
            let Some(fact) = self.sound_fact(&found) else {
                continue;
            };
            let replaced = self.replaced_by(&found, profile).cloned();
            let overrides_a_person = replaced
                .as_ref()
                .is_some_and(|old| old.author == Author::Person);
            if overrides_a_person
                || profile.was_deleted(&fact)
                || self.is_known(&fact, &before, profile)
            {
                continue;
            }
            if let Some(replaced) = replaced {
                profile.facts.retain(|old| old.id != replaced.id);
            }
            let saved = profile.add(fact, self.learning.settings);
            added += usize::from(saved.is_ok_and(|saved| saved.is_new));
        }
        added
    }

    /// The fact in one object of the answer, if it quotes the user, is of a wanted kind and holds
    /// no secret.
    fn sound_fact(&self, found: &Value) -> Option<Fact> {
        let text = found["text"].as_str()?;
        let quote = found["quote"].as_str()?;
        let kind = found["kind"].as_str()?.trim().to_lowercase();
        let kind: FactKind = serde_json::from_value(kind.into()).ok()?;
        let said = self
            .statements
            .iter()
            .rfind(|said| is_quote_of(quote, &said.words))?;
        let is_sound = self.learning.settings.kinds.contains(&kind)
            && !text.trim().is_empty()
            && !secrets::holds_secret(text)
            && !secrets::holds_secret(quote);
        is_sound.then(|| Fact {
            kind: Some(kind),
            ..self.learning.fact(text, quote, said.speaker.as_deref())
        })
    }

    /// The fact that the model names by its number in the prompt, if the user still has it.
    fn replaced_by<'p>(&self, found: &Value, profile: &'p Profile) -> Option<&'p Fact> {
        let number = match &found["replaces"] {
            Value::String(digits) => digits.parse().ok()?,
            other => other.as_u64()? as usize,
        };
        let listed = self.known.get(number.checked_sub(1)?)?;
        profile.facts.iter().find(|fact| fact.id == listed.id)
    }

    /// Whether the same speaker has a fact with this text `now`, or had one with this quote
    /// `before` the answer. One answer may well draw several facts from one quote.
    fn is_known(&self, fact: &Fact, before: &Profile, now: &Profile) -> bool {
        let project = self.learning.project;
        let text = Phrase::of(&fact.text);
        let quote = fact.telling_quote();
        let same_text = now
            .within(project)
            .filter(|old| Phrase::of(&old.text) == text);
        let same_quote = before
            .within(project)
            .filter(|old| quote.is_some() && old.telling_quote() == quote);
        same_text
            .chain(same_quote)
            .any(|old| old.speaker == fact.speaker)
    }
}

/// The end of the reply before a message. Empty if there is none, or if it called a tool.
fn proposal_before(conversation: &Conversation, index: usize) -> String {
    let earlier = &conversation.entries[..index];
    match earlier.iter().rfind(|entry| entry.role() != Role::System) {
        Some(reply) if reply.role() == Role::Assistant && !reply.measure.has(Kind::Call) => {
            tokens::tail(&agents::answer(reply.message().text()), PROPOSAL_TOKENS).to_owned()
        }
        _ => String::new(),
    }
}

fn without_middle(words: &str) -> String {
    let head = tokens::head(words, MESSAGE_TOKENS / 2);
    let rest = &words[head.len()..];
    let tail = tokens::tail(rest, MESSAGE_TOKENS / 2);
    let gap = if tail.len() < rest.len() { " … " } else { "" };
    format!("{head}{gap}{tail}")
}

fn either_quotes(one: &str, other: &str) -> bool {
    is_quote_of(one, other) || is_quote_of(other, one)
}

/// Every JSON object with a `text` in an answer, whether in lines, in an array or between fences.
fn objects(answer: &str) -> impl Iterator<Item = Value> {
    answer
        .match_indices('{')
        .take(MOST_OBJECTS_TRIED)
        .filter_map(|(start, _)| leading_value(&answer[start..]))
        .filter(|value| value["text"].is_string())
}

fn leading_value(text: &str) -> Option<Value> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    values.next()?.ok()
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
