//! Turns a `weir_call` into a call of the client's deferred tool, and back.
//!
//! The model calls deferred tools through `weir_call`, and the client knows only its own tools. So
//! a reply's calls are revealed, and those in the history are wrapped again. One walk over the JSON
//! serves all formats, since their field names do not clash.

use std::sync::Arc;

use crate::json::{self, Object};
use crate::model::CALL_TOOL;

/// The fields that lead from a body, an event or a message to its calls.
const FIELDS_TOWARDS_CALLS: [&str; 11] = [
    "choices",
    "message",
    "tool_calls",
    "function",
    "output",
    "content",
    "candidates",
    "parts",
    "functionCall",
    "function_call",
    "item",
];
/// The fields that hold one of Gemini's results, which name their tool.
const RESULT_FIELDS: [&str; 2] = ["functionResponse", "function_response"];
const ARGUMENT_FIELDS: [&str; 3] = ["arguments", "input", "args"];
/// Bounds the recursion. No format nests its calls this deep.
const DEEPEST: usize = 8;

/// A call's new name and arguments. `None` leaves the call as it is.
type NewCall = Option<(String, String)>;
/// Takes a call's name and arguments.
type Change<'a> = &'a dyn Fn(&str, &str) -> NewCall;

/// From the arguments of a `weir_call` to the client's own call. `None` where weir answers it.
#[derive(Clone)]
pub struct Dispatch(pub Arc<dyn Fn(&str) -> NewCall + Send + Sync>);

impl Dispatch {
    /// `json` with the client's own calls in place of `weir_call`s. `None` where it has none.
    pub fn reveal(&self, json: &str) -> Option<String> {
        change_value(
            json,
            &|name, arguments| self.clients_call(name, arguments),
            DEEPEST,
        )
    }

    fn clients_call(&self, name: &str, arguments: &str) -> NewCall {
        if name == CALL_TOOL {
            (self.0)(arguments)
        } else {
            None
        }
    }
}

/// A message with its calls of deferred tools as `weir_call`s. `None` where it has none.
pub fn wrap(message: &str, is_deferred: impl Fn(&str) -> bool) -> Option<String> {
    // A message may be several items with commas between them, so it is walked as an array.
    let list = change_value(
        &format!("[{message}]"),
        &|name, arguments| is_deferred(name).then(|| weir_call(name, arguments)),
        DEEPEST,
    )?;
    Some(list[1..list.len() - 1].to_owned())
}

fn weir_call(name: &str, arguments: &str) -> (String, String) {
    let arguments = if Object::parse(arguments).is_some() {
        arguments
    } else {
        "{}"
    };
    let name = json::quote(name);
    (
        CALL_TOOL.into(),
        format!(r#"{{"name":{name},"arguments":{arguments}}}"#),
    )
}

/// `json` with `change` applied to each call in it. Like the functions below, this gives `None`
/// where nothing changes, so that the original bytes are kept.
fn change_value(json: &str, change: Change<'_>, depth: usize) -> Option<String> {
    if depth == 0 {
        return None;
    }
    if let Some(items) = json::items(json) {
        return change_items(&items, change, depth);
    }
    let object = Object::parse(json)?;
    if is_call(&object) {
        change_call(object, change)
    } else {
        change_fields(&object, change, depth)
    }
}

fn change_items(items: &[&str], change: Change<'_>, depth: usize) -> Option<String> {
    let mut changed = Vec::with_capacity(items.len());
    for item in items {
        // An array counts as a level only where it is directly within another.
        let depth = if item.starts_with('[') {
            depth - 1
        } else {
            depth
        };
        changed.push(change_value(item, change, depth));
    }
    if changed.iter().all(Option::is_none) {
        return None;
    }
    let all = changed
        .iter()
        .zip(items)
        .map(|(new, old)| new.as_deref().unwrap_or(old));
    Some(json::array(all))
}

fn is_call(object: &Object<'_>) -> bool {
    object.has("name")
        && !object.has("role")
        && matches!(object.word("type"), "" | "function_call" | "tool_use")
}

fn change_call(call: Object<'_>, change: Change<'_>) -> Option<String> {
    let key = ARGUMENT_FIELDS
        .into_iter()
        .find(|key| call.has(key))
        .unwrap_or("args");
    let given = call.get(key).unwrap_or("{}");
    let unquoted = json::string(given).unwrap_or_else(|| given.to_owned());
    let (name, arguments) = change(&call.text("name"), &unquoted)?;
    let arguments = if given.starts_with('"') {
        json::quote(&arguments)
    } else if Object::parse(&arguments).is_some() {
        arguments
    } else {
        // This format holds nothing but an object here.
        format!(r#"{{"invalid_arguments":{}}}"#, json::quote(&arguments))
    };
    Some(
        call.with(key, arguments)
            .with("name", json::quote(&name))
            .json(),
    )
}

/// Changes the calls below an object, and the tool's name in a result, which has to match its call.
fn change_fields(object: &Object<'_>, change: Change<'_>, depth: usize) -> Option<String> {
    let mut changed: Option<Object<'_>> = None;
    for (key, value) in object.fields() {
        let new_value = if matches!(key, "name" | "tool_name") && object.word("role") == "tool" {
            new_name(object, key, change)
        } else if RESULT_FIELDS.contains(&key) {
            let result = object.object(key);
            new_name(&result, "name", change).map(|name| result.with("name", name).json())
        } else if FIELDS_TOWARDS_CALLS.contains(&key) {
            change_value(value, change, depth - 1)
        } else {
            None
        };
        if let Some(new_value) = new_value {
            changed
                .get_or_insert_with(|| object.clone())
                .set(key, new_value);
        }
    }
    Some(changed?.json())
}

fn new_name(result: &Object<'_>, key: &str, change: Change<'_>) -> Option<String> {
    let (name, _) = change(&result.string(key)?, "{}")?;
    Some(json::quote(&name))
}
