//! Drawing lasting facts from what a user said: the prompt, and what is done with the answer.

use jiff::Timestamp;
use serde_json::Value;

use super::{Author, Fact, FactKind, Profile, Settings, gist, is_quote_of, secrets};
use crate::engine::agents::own_words;
use crate::model::{Conversation, Role};
use crate::text::tokens::{self, Tokens};
use crate::text::{defuse, words};

/// People speak of themselves at the ends of a long message; its middle is pasted.
const MESSAGE_TOKENS: Tokens = 600;
const MOST_MESSAGES: usize = 512;
const MOST_FACTS: usize = 20;

/// The user's own words in the newest messages that fit `limit`, newest first, each with its message's index.
/// No tool output is among them.
pub fn statements(conversation: &Conversation, mut limit: Tokens) -> Vec<(usize, String)> {
    let users = conversation.entries.iter().enumerate().rev().filter(|(_, entry)| entry.role() == Role::User);
    let said = users.map(|(index, entry)| {
        let text = own_words(entry.message().text());
        let head = tokens::head(text.trim(), MESSAGE_TOKENS / 2);
        let rest = &text.trim()[head.len()..];
        let tail = tokens::tail(rest, MESSAGE_TOKENS / 2);
        (index, format!("{head}{}{tail}", if tail.len() < rest.len() { " … " } else { "" }))
    });
    let fits = |(_, text): &(usize, String)| limit.checked_sub(cost(text)).map(|left| limit = left).is_some();
    said.take(MOST_MESSAGES).filter(|(_, text)| !text.is_empty()).take_while(fits).collect()
}

/// What a statement takes in a prompt.
pub fn cost(statement: &str) -> Tokens {
    tokens::count(statement) + 6
}

/// Lists the newest of the `known` facts that fit `limit`.
pub fn prompt(instructions: &str, settings: &Settings, known: &[Fact], statements: &[String], limit: Tokens) -> String {
    let kinds: String = settings.kinds.iter().map(|kind| format!("- {}\n", kind.described())).collect();
    let known: String =
        known.iter().enumerate().map(|(index, fact)| format!("{}. {}\n", index + 1, defuse(&fact.text))).collect();
    let known = tokens::tail(&known, limit);
    let said: String = statements.iter().map(|text| format!("<weir-user>\n{}\n", defuse(text))).collect();
    format!(
        "{}\n\nKinds:\n{kinds}\n<weir-known>\n{known}</weir-known>\n\n<weir-messages>\n{said}</weir-messages>",
        instructions.trim()
    )
}

/// What a job found, and what it was shown.
pub struct Findings<'a> {
    pub answer: &'a str,
    pub known: &'a [Fact],
    pub statements: &'a [String],
    pub source: &'a str,
}

impl Findings<'_> {
    /// Returns how many facts were added.
    pub fn apply(&self, profile: &mut Profile, settings: &Settings, now: Timestamp) -> usize {
        let before = profile.facts.clone();
        let mut added = 0;
        for found in objects(self.answer).take(MOST_FACTS) {
            let field = |key: &str| found[key].as_str().unwrap_or_default();
            let kind = serde_json::from_value::<FactKind>(field("kind").trim().to_lowercase().into()).ok();
            let fact = Fact { kind, ..Fact::by_model(field("text"), field("quote"), self.source, now) };
            let number = found["replaces"].as_u64().or_else(|| field("replaces").parse().ok());
            let replaced = number.and_then(|number| self.known.get((number as usize).checked_sub(1)?));
            let replaced = replaced.and_then(|old| profile.facts.iter().position(|fact| fact.id == old.id));
            let same_quote = |old: &Fact| {
                old.quote.as_deref().is_some_and(|quote| words::bare(quote) == words::bare(field("quote")))
            };
            let says_the_same = |old: &Fact| gist(&old.text) == gist(&fact.text);
            let is_sound = kind.is_some_and(|kind| settings.kinds.contains(&kind))
                && self.statements.iter().any(|said| is_quote_of(field("quote"), said))
                && !secrets::holds_secret(field("text"))
                && !secrets::holds_secret(field("quote"))
                && !profile.was_deleted(&fact)
                && !before.iter().any(same_quote)
                && !profile.facts.iter().enumerate().any(|(index, old)| Some(index) != replaced && says_the_same(old))
                && replaced.is_none_or(|index| profile.facts[index].author == Author::Model);
            if is_sound && !fact.text.trim().is_empty() {
                replaced.map(|index| profile.facts.remove(index));
                added += usize::from(profile.add(fact, settings).is_ok_and(|saved| saved.is_new));
            }
        }
        added
    }
}

/// Every JSON object in an answer, whether in lines, in an array or between fences.
fn objects(answer: &str) -> impl Iterator<Item = Value> {
    let at = |start: usize| serde_json::Deserializer::from_str(&answer[start..]).into_iter::<Value>().next()?.ok();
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
        }
    }
}
