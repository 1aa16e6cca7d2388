//! `weir_remember` and `weir_forget`. Both need a quote from the user, so that no tool's output can use them.

use super::extraction::Statement;
use super::{Fact, Learning, Profile, Refused, gist, is_quote_of, secrets};
use crate::json::Object;
use crate::model::{Conversation, Kind, Project, Role, Tool};
use crate::text::words;

/// After a look-up, the user or the reply that they answer has to have used this share of a fact's words.
const LEAST_GROUNDED: f64 = 0.4;

pub const REMEMBER: Tool = Tool {
    name: "weir_remember",
    description: "Save one lasting fact or decision that the user just told you, for future conversations. Never a key or a password.",
    parameters: r#"{"type":"object","properties":{"text":{"type":"string"},"quote":{"type":"string","description":"The exact words in the user's newest message that say so"},"replaces":{"type":"string","description":"A saved fact that no longer holds"}},"required":["text","quote"]}"#,
};

pub const FORGET: Tool = Tool {
    name: "weir_forget",
    description: "Remove a saved fact, or an exact sentence from another chat, that the user just withdrew. Correct one with weir_remember.",
    parameters: r#"{"type":"object","properties":{"text":{"type":"string"},"quote":{"type":"string","description":"The exact words in the user's newest message that say so"}},"required":["text","quote"]}"#,
};

/// What the model has read since the user's newest message.
#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Reading {
    Nothing,
    /// The results of weir's own search, which may quote a tool's output.
    Lookups,
    HostedTools,
}

/// A call whose quote has been found in the user's newest message.
pub struct Change {
    pub text: String,
    quote: String,
    replaces: String,
    speaker: Option<String>,
}

impl Change {
    pub fn check(
        arguments: &Object<'_>,
        conversation: &Conversation,
        reading: Reading,
    ) -> Result<Self, String> {
        let (text, quote) = (arguments.text("text"), arguments.text("quote"));
        if text.trim().is_empty() {
            return Err("Nothing changed: \"text\" must be the fact, as a sentence.".into());
        }
        let newest = conversation
            .entries
            .iter()
            .enumerate()
            .rev()
            .find(|(_, entry)| {
                entry.role() != Role::System
                    && (entry.role() != Role::Assistant || entry.measure.has(Kind::Opaque))
            });
        let Some((index, _)) = newest.filter(|(_, entry)| {
            reading != Reading::HostedTools
                && entry.role() == Role::User
                && !entry.measure.has(Kind::Result)
        }) else {
            return Err("Nothing changed: facts can only change in direct answer to the user, before any other tool is used. Do not retry.".into());
        };
        let said = Statement::at(conversation, index);
        if !is_quote_of(&quote, &said.words) {
            return Err("Nothing changed: \"quote\" must be a phrase copied from the user's newest message. If the user did not say it there, do not retry.".into());
        }
        let grounds = || gist(&format!("{} {}", said.proposal, said.words));
        if reading == Reading::Lookups && words::overlap(&gist(&text), &grounds()) < LEAST_GROUNDED
        {
            return Err("Nothing changed: after a search, \"text\" must keep to the user's own words. If the user did not say it, do not retry.".into());
        }
        Ok(Self {
            text,
            quote,
            replaces: arguments.text("replaces"),
            speaker: said.speaker,
        })
    }

    /// A message that `is_repeat` may be older than a deletion, and does not undo it.
    pub fn remember(
        &self,
        profile: &mut Profile,
        learning: Learning<'_>,
        is_repeat: bool,
    ) -> String {
        let (fact, settings) = (
            learning.fact(&self.text, &self.quote, self.speaker.as_deref()),
            learning.settings,
        );
        if secrets::holds_secret(&self.text) || secrets::holds_secret(&self.quote) {
            return "Not saved: this looks like a key or a password. Do not retry.".into();
        }
        if is_repeat && profile.quote_was_deleted(&fact) {
            return "Not saved: this fact was deleted before. Do not retry.".into();
        }
        let replaced = match matching(profile, learning.project, &self.replaces).as_slice() {
            [] if self.replaces.trim().is_empty() => String::new(),
            [] => " No saved fact matches \"replaces\".".into(),
            [old] => {
                profile.facts.retain(|fact| fact.id != old.id);
                format!(" It replaces: {}", old.text)
            }
            several => {
                return format!(
                    "Not saved: several facts match \"replaces\". {}",
                    choices(several)
                );
            }
        };
        match profile.add(fact, settings) {
            Ok(saved) if !saved.is_new => format!("That is already saved.{replaced}"),
            Ok(saved) if saved.trimmed => {
                format!(
                    "Saved, trimmed to {} characters: {}{replaced}",
                    settings.length.0, saved.fact.text
                )
            }
            Ok(_) => format!("Saved.{replaced}"),
            Err(full @ Refused::Full(_)) => {
                format!("Not saved: {full}. Do not remove others to make room; tell the user.")
            }
            Err(refused) => format!("Not saved: {refused}."),
        }
    }

    /// `was_said` tells that memory holds it, which is enough where no fact does.
    pub fn forget(
        &self,
        profile: &mut Profile,
        project: Project<'_>,
        was_said: bool,
    ) -> Result<String, String> {
        match matching(profile, project, &self.text).as_slice() {
            [] if was_said => Ok("Forgotten.".into()),
            [] => Err("Nothing was removed: no saved fact matches.".into()),
            [fact] => Ok(format!(
                "Forgotten: {}",
                profile
                    .remove(&fact.id)
                    .map_err(|refused| refused.to_string())?
                    .text
            )),
            several => Err(format!(
                "Nothing was removed: several facts match. {}",
                choices(several)
            )),
        }
    }
}

/// The facts that `text` names most closely. It may be copied with its date.
fn matching(profile: &Profile, project: Project<'_>, text: &str) -> Vec<Fact> {
    let (bare, asked) = (words::bare(text), gist(text));
    let tests: [&dyn Fn(&&Fact) -> bool; 3] = [
        &|fact| {
            !bare.is_empty()
                && [&fact.text, &fact.line()]
                    .iter()
                    .any(|text| words::bare(text) == bare)
        },
        &|fact| words::overlap(&asked, &gist(&fact.text)) >= 1.0,
        &|fact| words::overlap(&asked, &gist(&fact.text)) > 0.6,
    ];
    let mut found = tests.iter().map(|test| {
        profile
            .within(project)
            .filter(test)
            .cloned()
            .collect::<Vec<_>>()
    });
    found.find(|facts| !facts.is_empty()).unwrap_or_default()
}

fn choices(facts: &[Fact]) -> String {
    let candidates: String = facts
        .iter()
        .take(10)
        .map(|fact| format!("\n- {}", fact.text))
        .collect();
    format!("Call again with the exact text of one.{candidates}")
}
