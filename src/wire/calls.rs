//! Giving a call another name and other arguments, wherever a format has it.

use std::sync::Arc;

use crate::json::{self, Object};
use crate::model::CALL_TOOL;

/// The fields that lead from a body, an event or a message to its calls, and to the results that name their tool.
const HOLDERS: [&str; 11] = [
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
const RESULTS: [&str; 2] = ["functionResponse", "function_response"];
const ARGUMENTS: [&str; 3] = ["arguments", "input", "args"];
const DEEPEST: usize = 8;

/// From a call's name and arguments to new ones. `None` leaves it as it is.
pub type Change<'a> = &'a dyn Fn(&str, &str) -> Changed;
type Changed = Option<(String, String)>;

/// From the arguments of a `weir_call` to the client's own call. `None` where weir answers it itself.
#[derive(Clone)]
pub struct Dispatch(pub Arc<dyn Fn(&str) -> Changed + Send + Sync>);

impl Dispatch {
    /// `json` with the client's own calls in place of weir's. `None` where it has no such call.
    pub fn reveal(&self, json: &str) -> Option<String> {
        recast(json, &|name, arguments| {
            self.0(Some(arguments).filter(|_| name == CALL_TOOL)?)
        })
    }
}

/// A message with the calls that are `deferred` as calls of `weir_call`.
pub fn wrap(message: &str, is_deferred: impl Fn(&str) -> bool) -> Option<String> {
    let wrapped = |name: &str, arguments: &str| {
        let arguments = if Object::parse(arguments).is_some() {
            arguments
        } else {
            "{}"
        };
        is_deferred(name).then(|| {
            (
                CALL_TOOL.into(),
                format!(
                    r#"{{"name":{},"arguments":{arguments}}}"#,
                    json::quote(name)
                ),
            )
        })
    };
    // A message may be several items with commas between them.
    let list = recast(&format!("[{message}]"), &wrapped)?;
    Some(list[1..list.len() - 1].to_owned())
}

fn recast(json: &str, change: Change<'_>) -> Option<String> {
    within(json, change, DEEPEST)
}

fn within(json: &str, change: Change<'_>, depth: usize) -> Option<String> {
    let depth = depth.checked_sub(1)?;
    if let Some(items) = json::items(json) {
        let new: Vec<Option<String>> = items
            .iter()
            .map(|item| within(item, change, depth + 1 - usize::from(item.starts_with('['))))
            .collect();
        return new.iter().any(Option::is_some).then(|| {
            json::array(
                new.iter()
                    .zip(items)
                    .map(|(new, old)| new.as_deref().unwrap_or(old)),
            )
        });
    }
    let old = Object::parse(json)?;
    let mut new = old.clone();
    let key = ARGUMENTS.into_iter().find(|key| old.has(key));
    if old.has("name")
        && !old.has("role")
        && matches!(old.word("type"), "" | "function_call" | "tool_use")
    {
        let given = key.and_then(|key| old.get(key)).unwrap_or("{}");
        let (name, arguments) = change(
            &old.text("name"),
            &json::string(given).unwrap_or_else(|| given.to_owned()),
        )?;
        new.set(
            key.unwrap_or("args"),
            if given.starts_with('"') {
                json::quote(&arguments)
            } else if Object::parse(&arguments).is_some() {
                arguments
            } else {
                // This format holds nothing but an object here.
                format!(r#"{{"invalid_arguments":{}}}"#, json::quote(&arguments))
            },
        );
        return Some(new.with("name", json::quote(&name)).json());
    }
    let renamed =
        |holder: &Object<'_>, key: &str| Some(json::quote(&change(&holder.string(key)?, "{}")?.0));
    let changes = old.fields().filter_map(|(key, value)| {
        let changed = match key {
            "name" | "tool_name" if old.word("role") == "tool" => renamed(&old, key),
            _ if RESULTS.contains(&key) => renamed(&old.object(key), "name")
                .map(|name| old.object(key).with("name", name).json()),
            _ => HOLDERS
                .contains(&key)
                .then(|| within(value, change, depth))?,
        };
        Some((key, changed?))
    });
    let changes: Vec<(&str, String)> = changes.collect();
    changes.first()?;
    changes
        .into_iter()
        .for_each(|(key, value)| new.set(key, value));
    Some(new.json())
}
