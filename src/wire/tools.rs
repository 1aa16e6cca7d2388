//! A client's tool declarations, as all three formats have them.

use crate::json::{self, Object};
use crate::model::Envelope;

/// Far more than any provider takes, and few enough to bound memory.
const MOST_TOOLS: usize = 20_000;

/// Each tool of a list, with those of a namespace in its place.
fn each(list: Option<&str>) -> impl Iterator<Item = &str> {
    let members = |raw| {
        let nested = json::fields(raw).into_iter().find(|(key, _)| *key == "tools");
        nested.and_then(|(_, members)| json::items(members)).unwrap_or_else(|| vec![raw])
    };
    list.and_then(json::items).unwrap_or_default().into_iter().flat_map(members).take(MOST_TOOLS)
}

fn name(tool: &Object<'_>) -> String {
    tool.string("name").unwrap_or_else(|| tool.object(tool.word("type")).text("name"))
}

fn is_deferred(tool: &Object<'_>) -> bool {
    tool.is_true("defer_loading") || tool.object("function").is_true("defer_loading")
}

pub fn names(list: Option<&str>) -> Vec<String> {
    each(list).map(|raw| name(&Object::of(raw))).collect()
}

/// An envelope with what it says of tools.
pub fn envelope(fields: &Object<'_>) -> Envelope {
    const RUN_BY_CLIENTS: [&str; 8] =
        ["bash", "text_editor", "computer", "memory", "local_shell", "shell", "apply_patch", "tool_search"];
    let mut envelope = Envelope::default();
    for tool in each(fields.get("tools")).map(Object::of) {
        let kind = tool.word("type");
        let is_built_in = !matches!(kind, "" | "function" | "custom");
        let is_in_container = tool.object("environment").word("type").starts_with("container");
        envelope.has_unseen_input |= is_built_in;
        envelope.has_hosted_tools |=
            is_in_container || (is_built_in && !RUN_BY_CLIENTS.iter().any(|known| kind.starts_with(known)));
        envelope.deferred_tools += usize::from(is_deferred(&tool));
        envelope.tools.push(name(&tool));
    }
    envelope
}

/// A field as the model reads it: compact, and without the tools that are deferred.
pub fn in_prompt(field: &str) -> String {
    if field.starts_with('[') && field.contains("defer_loading") {
        json::compact(&json::array(each(Some(field)).filter(|raw| !is_deferred(&Object::of(raw)))))
    } else {
        json::compact(field)
    }
}

/// The declarations of the deferred tools that `is_loaded` names.
pub fn loaded(list: Option<&str>, is_loaded: impl Fn(&str) -> bool) -> impl Iterator<Item = &str> {
    each(list)
        .filter(move |raw| Some(Object::of(raw)).is_some_and(|tool| is_deferred(&tool) && is_loaded(&name(&tool))))
}
