//! Drawing lasting facts from what a user said: the prompt, and what is done with the answer.

use serde_json::Value;

use super::{Author, Fact, FactKind, Learning, Profile, is_quote_of};
use crate::engine::agents;
use crate::model::{Conversation, Kind, Role};
use crate::text::phrase::Phrase;
use crate::text::tokens::{self, Tokens};
use crate::text::{defuse, one_line, secrets, words};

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

    /// The fact in one object of the answer, if it quotes the user, is of a wanted kind and holds no secret.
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

    /// Whether the same speaker has a fact with this text `now`, or had one with this quote `before`
    /// the answer. One answer may well draw several facts from one quote.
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
