//! Knowing a reply again when a client sends it back. Clients join its text otherwise, fill in
//! the defaults of its calls, or send only references to its items.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::{Digest, Kind, Part};

/// An id of this many bytes was made up by a provider for one reply; a shorter one may be a
/// counter. Chosen by judgement, as is the next.
const UNIQUE_ID: usize = 16;
/// A text of this many bytes is not also the answer to some other question.
const UNIQUE_TEXT: usize = 80;
/// Bounds what is stored of a call. So many arguments tell it from any other.
const MOST_VALUES: usize = 64;

/// Identifies the reply that a client was given, without holding its text.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Fingerprint {
    /// The history that the reply answered.
    history: Digest,
    text: Digest,
    /// The bytes of that text, without its white space.
    #[serde(default)]
    text_length: usize,
    /// The other texts that a client may send back, where its request had a prefill.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    other_texts: Vec<Digest>,
    calls: Vec<Call>,
    item_ids: Vec<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
struct Call {
    id: String,
    name: String,
    /// A digest of each argument with its path.
    values: Vec<Digest>,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Recognition {
    Different,

    Same,
    /// The client's copy has ids that only whoever got the reply can know.
    Proven,
}

impl Fingerprint {
    pub fn of(history: Digest, shown: &[Part], item_ids: Vec<String>) -> Self {
        let calls = shown.iter().filter(|part| part.kind == Kind::Call);
        let text = text(shown.iter());
        Self {
            history,
            text: Digest::of([&text]),
            text_length: text.len(),
            other_texts: Vec::new(),
            calls: calls.map(Call::of).collect(),
            item_ids,
        }
    }

    /// A client keeps the text of `shown` with its prefill before it, or without.
    pub fn allow_for_prefill(&mut self, prefill: &str, shown: &[Part]) {
        let prefill = Part::new(Kind::Text, prefill.to_owned());
        self.other_texts.push(Digest::of([text(shown.iter())]));
        self.other_texts
            .push(Digest::of([text([&prefill].into_iter().chain(shown))]));
    }

    /// Whether `reply`, which follows `history` in a client's request, is this one.
    pub fn recognise(&self, history: Digest, reply: &[&Part]) -> Recognition {
        let references: Vec<&String> = reply
            .iter()
            .filter_map(|part| part.refers_to.as_ref())
            .collect();
        let calls: Vec<&Part> = reply
            .iter()
            .copied()
            .filter(|part| part.kind == Kind::Call)
            .collect();
        let text = text(reply.iter().copied());
        let digest = Digest::of([&text]);
        let has_same_text = self.text == digest || self.other_texts.contains(&digest);
        let is_complete = if !references.is_empty() {
            references.iter().all(|id| self.item_ids.contains(id))
        } else if !calls.is_empty() {
            calls.len() == self.calls.len()
        } else {
            self.calls.is_empty() && has_same_text
        };

        if !is_complete || !calls.iter().all(|call| self.has_call(call)) {
            return Recognition::Different;
        }
        let mut ids = references
            .into_iter()
            .chain(calls.iter().map(|call| &call.id));
        if ids.any(|id| id.len() >= UNIQUE_ID) {
            Recognition::Proven
        } else if history == self.history || (has_same_text && text.len() >= UNIQUE_TEXT) {
            Recognition::Same
        } else {
            Recognition::Different
        }
    }

    /// Whether the client has put the reply into a text of its own, after the very same history.
    /// One
    /// without tool messages keeps the reply's text, and writes its calls out after that.
    pub fn is_retold(&self, history: Digest, reply: &[&Part]) -> bool {
        let text = text(reply.iter().copied());
        let is_longer_text =
            text.len() > self.text_length && reply.iter().all(|part| part.kind != Kind::Call);
        history == self.history && is_longer_text && self.opens(&text)
    }

    fn opens(&self, text: &str) -> bool {
        let opens_with_it = text
            .get(..self.text_length)
            .is_some_and(|opening| Digest::of([opening]) == self.text);
        let names_its_calls = self
            .calls
            .iter()
            .all(|call| !call.id.is_empty() && text.contains(&call.id));
        let has_something_to_go_by = self.text_length > 0 || !self.calls.is_empty();
        opens_with_it && names_its_calls && has_something_to_go_by
    }

    /// A client may add arguments to a call, but not change or drop one.
    fn has_call(&self, resent: &Part) -> bool {
        let values = values(resent);
        self.calls.iter().any(|call| {
            call.id == resent.id
                && call.name == resent.name
                && call.values.iter().all(|value| values.contains(value))
        })
    }
}

impl Call {
    fn of(part: &Part) -> Self {
        let mut values = values(part);
        values.truncate(MOST_VALUES);
        Self {
            id: part.id.clone(),
            name: part.name.clone(),
            values,
        }
    }
}

/// Names a reply by the id of a call, if that is unique, and otherwise by its text.
pub fn name(reply: &[&Part]) -> Digest {
    unique_name(reply).unwrap_or_else(|| Digest::of([text(reply.iter().copied())]))
}

/// `None` for a short reply, which another question may get too.
pub fn unique_name(reply: &[&Part]) -> Option<Digest> {
    let mut calls = reply.iter().filter(|part| part.kind == Kind::Call);
    if let Some(call) = calls.find(|call| call.id.len() >= UNIQUE_ID) {
        return Some(Digest::of([&call.id]));
    }
    let text = text(reply.iter().copied());
    (text.len() >= UNIQUE_TEXT).then(|| Digest::of([text]))
}

/// A reply's text, however a client spaces it.
fn text<'a>(parts: impl Iterator<Item = &'a Part>) -> String {
    parts
        .filter(|part| part.kind == Kind::Text)
        .flat_map(|part| part.text.split_whitespace())
        .collect()
}

/// A digest of each argument of a call. Arguments that are not JSON count as one string.
fn values(call: &Part) -> Vec<Digest> {
    let arguments = match call.arguments() {
        Some(arguments) => arguments,
        None if call.text.trim().is_empty() => Value::Null,
        None => call.text.as_str().into(),
    };
    let mut values = Vec::new();
    collect_values(&arguments, Digest::default(), &mut values);
    values
}

fn collect_values(value: &Value, path: Digest, values: &mut Vec<Digest>) {
    match value {
        Value::Null => {}
        Value::Object(fields) => {
            for (key, field) in fields {
                collect_values(field, path.with(key), values);
            }
        }
        Value::Array(items) => {
            for (nth, item) in items.iter().enumerate() {
                collect_values(item, path.with(&nth.to_string()), values);
            }
        }
        Value::String(text) => values.push(path.with(text.trim())),
        other => values.push(path.with(&other.to_string())),
    }
}
