//! `weir_remember` and `weir_forget`. Both need a quote from the user, so that no tool's output can use them.

use jiff::Timestamp;

use super::{Fact, Profile, Refused, Settings, gist, is_quote_of, secrets};
use crate::engine::agents::own_words;
use crate::json::Object;
use crate::model::Tool;
use crate::model::{Conversation, Kind, Role};
use crate::text::words;

const PARAMETERS: &str = r#"{"type":"object","properties":{"text":{"type":"string"},"quote":{"type":"string","description":"The exact words in the user's newest message that say so"}},"required":["text","quote"]}"#;

pub const REMEMBER: Tool = Tool {
    name: "weir_remember",
    description: "Save one lasting fact that the user just told you about themselves, for future conversations. Never a key or a password.",
    parameters: PARAMETERS,
};

pub const FORGET: Tool = Tool {
    name: "weir_forget",
    description: "Remove a saved fact that the user just withdrew.",
    parameters: PARAMETERS,
};

/// A call whose quote has been found in the user's newest message.
pub struct Statement {
    text: String,
    quote: String,
}

impl Statement {
    pub fn check(arguments: &Object<'_>, conversation: &Conversation, has_read_outputs: bool) -> Result<Self, String> {
        let (text, quote) = (arguments.text("text"), arguments.text("quote"));
        if text.trim().is_empty() {
            return Err("Nothing changed: \"text\" must be the fact, as a sentence.".into());
        }
        let newest = conversation.entries.iter().rev().find(|entry| {
            entry.role() != Role::System && (entry.role() != Role::Assistant || entry.measure.has(Kind::Opaque))
        });
        let Some(said) =
            newest.filter(|entry| !has_read_outputs && entry.role() == Role::User && !entry.measure.has(Kind::Result))
        else {
            return Err("Nothing changed: facts can only change in direct answer to the user, before any other tool is used. Do not retry.".into());
        };
        if !is_quote_of(&quote, &own_words(said.message().text())) {
            return Err("Nothing changed: \"quote\" must be a phrase copied from the user's newest message. If the user did not say it there, do not retry.".into());
        }
        Ok(Self { text, quote })
    }

    pub fn remember(&self, profile: &mut Profile, settings: &Settings, source: &str, now: Timestamp) -> String {
        let fact = Fact::by_model(&self.text, &self.quote, source, now);
        if secrets::holds_secret(&self.text) || secrets::holds_secret(&self.quote) {
            return "Not saved: this looks like a key or a password. Do not retry.".into();
        }
        if profile.quote_was_deleted(&fact) {
            return "Not saved: this fact was deleted before. Do not retry.".into();
        }
        match profile.add(fact, settings) {
            Ok(saved) if !saved.is_new => "That is already saved.".into(),
            Ok(saved) if saved.trimmed => {
                format!("Saved, trimmed to {} characters: {}", settings.length.0, saved.fact.text)
            }
            Ok(_) => "Saved.".into(),
            Err(full @ Refused::Full(_)) => {
                format!("Not saved: {full}. Do not remove others to make room; tell the user.")
            }
            Err(refused) => format!("Not saved: {refused}."),
        }
    }

    pub fn forget(&self, profile: &mut Profile) -> String {
        let (bare, asked) = (words::bare(&self.text), gist(&self.text));
        let tests: [&dyn Fn(&&Fact) -> bool; 3] = [
            &|fact| words::bare(&fact.text) == bare,
            &|fact| words::overlap(&asked, &gist(&fact.text)) >= 1.0,
            &|fact| words::overlap(&asked, &gist(&fact.text)) > 0.6,
        ];
        let matching = tests
            .iter()
            .map(|test| profile.facts.iter().filter(test).cloned().collect::<Vec<_>>())
            .find(|facts| !facts.is_empty());
        match matching.as_deref() {
            Some([fact]) => profile
                .forget(&fact.id)
                .map_or_else(|refused| refused.to_string(), |fact| format!("Forgotten: {}", fact.text)),
            Some(facts) => {
                let candidates: String = facts.iter().take(10).map(|fact| format!("\n- {}", fact.text)).collect();
                format!("Nothing was removed: several facts match. Call again with the exact text of one.{candidates}")
            }
            None => "Nothing was removed: no saved fact matches.".into(),
        }
    }
}
