//! Knowing a reply again when a client sends it back. Clients join its text otherwise, fill in
//! the defaults of its calls, or send only references to its items.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::{Digest, Kind, Part};

/// An id this long was made up by a provider for one reply; a shorter one may be a counter.
const UNIQUE_ID: usize = 16;
/// A text this long is not the answer to some other question.
const UNIQUE_TEXT: usize = 80;
/// So many arguments tell a call from any other.
const MOST_VALUES: usize = 64;

/// What the client was given, without its text.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Fingerprint {
    /// The history that the reply answered.
    history: Digest,
    text: Digest,
    calls: Vec<Call>,
    item_ids: Vec<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
struct Call {
    id: String,
    name: String,
    /// Each argument with its path.
    values: Vec<Digest>,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Recognition {
    Different,
    Same,
    /// It has ids that only the client who got the reply can know.
    Proven,
}

impl Fingerprint {
    pub fn of(history: Digest, shown: &[Part], item_ids: Vec<String>) -> Self {
        let call = |part: &Part| {
            let mut values = values(part);
            values.truncate(MOST_VALUES);
            Call {
                id: part.id.clone(),
                name: part.name.clone(),
                values,
            }
        };
        let calls = shown
            .iter()
            .filter(|part| part.kind == Kind::Call)
            .map(call)
            .collect();
        Self {
            history,
            text: text_of(shown.iter()),
            calls,
            item_ids,
        }
    }

    /// Compares it with a `reply` that follows `history`.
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
        let was_given = |part: &&Part| {
            let echoed = values(part);
            let is_it = |call: &Call| call.id == part.id && call.name == part.name;
            self.calls
                .iter()
                .any(|call| is_it(call) && call.values.iter().all(|value| echoed.contains(value)))
        };
        let text = text(reply.iter().copied());
        let is_complete = match (references.is_empty(), calls.is_empty()) {
            (true, true) => self.calls.is_empty() && self.text == Digest::of([&text]),
            (true, false) => calls.len() == self.calls.len(),
            (false, _) => references.iter().all(|id| self.item_ids.contains(id)),
        };
        let mut ids = references
            .into_iter()
            .chain(calls.iter().map(|call| &call.id));
        if !is_complete || !calls.iter().all(was_given) {
            Recognition::Different
        } else if ids.any(|id| id.len() >= UNIQUE_ID) {
            Recognition::Proven
        } else if history == self.history
            || (text.len() >= UNIQUE_TEXT && self.text == Digest::of([&text]))
        {
            Recognition::Same
        } else {
            Recognition::Different
        }
    }
}

/// Names a reply's text, however a client spaces it.
pub fn text_of<'a>(parts: impl Iterator<Item = &'a Part>) -> Digest {
    Digest::of([text(parts)])
}

fn text<'a>(parts: impl Iterator<Item = &'a Part>) -> String {
    parts
        .filter(|part| part.kind == Kind::Text)
        .flat_map(|part| part.text.split_whitespace())
        .collect()
}

fn values(call: &Part) -> Vec<Digest> {
    fn collect(value: &Value, path: Digest, values: &mut Vec<Digest>) {
        match value {
            Value::Null => {}
            Value::Object(fields) => fields
                .iter()
                .for_each(|(key, field)| collect(field, path.with(key), values)),
            Value::Array(items) => items
                .iter()
                .enumerate()
                .for_each(|(nth, item)| collect(item, path.with(&nth.to_string()), values)),
            Value::String(text) => values.push(path.with(text.trim())),
            other => values.push(path.with(&other.to_string())),
        }
    }
    let mut values = Vec::new();
    let arguments = call
        .arguments()
        .or_else(|| (!call.text.trim().is_empty()).then(|| call.text.as_str().into()));
    collect(
        &arguments.unwrap_or_default(),
        Digest::default(),
        &mut values,
    );
    values
}
