//! From a plan back to bytes, in the request's own format. A message without edits keeps its bytes.

use std::borrow::Cow;

use super::read::Request;
use super::{Format, Prompt, Tool};
use crate::engine::plan::{Change, Edit};
use crate::json::{self, Object};
use crate::text::tokens::Tokens;

/// A message to forward.
#[derive(Clone, Copy, Default)]
pub struct Piece<'a> {
    /// Empty for a user message that holds nothing but `head`.
    pub raw: &'a str,
    pub edits: &'a [Edit],
    /// Text to put before the message's own.
    pub head: Option<&'a str>,
    /// What precedes the message has changed since its bound reasoning was signed.
    pub is_stale: bool,
}

impl Piece<'_> {
    pub fn change(&self, part: usize) -> Option<&Change> {
        self.edits.iter().find(|edit| edit.part == part).map(|edit| &edit.change)
    }
}

/// What weir adds to a request outside its history.
#[derive(Clone, Copy, Default)]
pub struct Additions<'a> {
    pub facts: Option<&'a str>,
    pub tools: &'a [Tool],
    /// The model has to answer in words.
    pub forbids_tools: bool,
    pub max_output: Option<Tokens>,
    /// Mark the prompt for caching where the format needs that and the client did not.
    pub marks_cache: bool,
    /// Makes the request one of weir's own jobs: it ends on this text, and its reply is whole and unstored.
    pub instruction: Option<&'a str>,
    /// The id by which the upstream knows the reply that the request continues.
    pub continues: Option<&'a str>,
}

impl Additions<'_> {
    pub fn is_empty(&self) -> bool {
        let texts = self.facts.or(self.instruction).or(self.continues);
        texts.is_none() && self.tools.is_empty() && self.max_output.is_none() && !self.marks_cache
    }
}

pub struct Messages<'a> {
    pub system: Vec<Cow<'a, str>>,
    pub history: Vec<Cow<'a, str>>,
    /// The request that these were made from.
    pub source: &'a Request,
}

pub fn write<'a>(request: &'a Request, pieces: &[Piece<'a>], additions: &Additions<'a>) -> String {
    let format = request.format;
    let rewrite = |piece: &Piece<'a>| match piece {
        Piece { raw: "", head, .. } => format.user_message(head.unwrap_or_default()).into(),
        Piece { raw, edits: [], head: None, is_stale: false } => Cow::Borrowed(*raw),
        _ => format.edit(piece).into(),
    };
    let system = request.system.iter().map(|entry| Cow::Borrowed(&*entry.raw)).collect();
    let mut messages = Messages { system, history: pieces.iter().map(rewrite).collect(), source: request };
    let mut fields = request.fields();
    if !additions.tools.is_empty() {
        fields.extend("tools", additions.tools.iter().map(|tool| format.tool(tool)));
    }
    format.finish(&mut fields, &mut messages, additions);
    fields.set(format.history_field(), json::array(messages.system.iter().chain(&messages.history)));
    fields.json()
}

/// The fields of a request that holds one user message. `limit_field` takes the output limit.
pub fn prompt(format: &dyn Format, prompt: &Prompt<'_>, limit_field: &str) -> Object<'static> {
    let mut fields = Object::default();
    if let Some(model) = prompt.model {
        fields.set("model", json::quote(model));
    }
    let history = json::array([format.user_message(prompt.text)]);
    fields.with(format.history_field(), history).with(limit_field, prompt.max_output.to_string())
}
