//! A client's tool declarations, as the formats have them.

use std::sync::{Arc, LazyLock};

use moka::sync::Cache;

use crate::json::{self, Object};
use crate::model::{Declared, Envelope};
use crate::text::{pattern, tokens};

/// Far more than any provider takes, and few enough to bound memory.
const MOST_TOOLS: usize = 20_000;

/// A longer list is read once.
const LONG_LIST: usize = 16 << 10;
/// Gemini lists its functions within one of its tools.
pub(super) const FUNCTION_LISTS: [&str; 2] = ["functionDeclarations", "function_declarations"];

/// The tools that one holds under a key that `is_list`, or else itself.
fn members(tool: &str, is_list: fn(&str) -> bool) -> Vec<&str> {
    let nested = json::fields(tool).into_iter().find(|(key, _)| is_list(key));
    nested
        .and_then(|(_, members)| json::items(members))
        .unwrap_or_else(|| vec![tool])
}

/// Each tool of a list, with those of a namespace in its place.
fn each(list: Option<&str>) -> impl Iterator<Item = &str> {
    list.and_then(json::items)
        .unwrap_or_default()
        .into_iter()
        .flat_map(|raw| members(raw, |key| key == "tools" || FUNCTION_LISTS.contains(&key)))
        .take(MOST_TOOLS)
}

fn name(tool: &Object<'_>) -> String {
    tool.string("name")
        .unwrap_or_else(|| tool.object(tool.word("type")).text("name"))
}

fn is_deferred(tool: &Object<'_>) -> bool {
    tool.is_true("defer_loading") || tool.object("function").is_true("defer_loading")
}

pub fn names(list: Option<&str>) -> Vec<String> {
    each(list).map(|raw| name(&Object::of(raw))).collect()
}

/// An envelope with what it says of tools.
pub fn envelope(fields: &Object<'_>) -> Envelope {
    static KNOWN: LazyLock<Cache<[u8; 32], Arc<Envelope>>> = LazyLock::new(|| {
        let weight = |_: &_, known: &Arc<Envelope>| {
            known
                .tools
                .iter()
                .map(|name| name.len() as u32 + 32)
                .sum::<u32>()
                + 256
        };
        Cache::builder()
            .max_capacity(4 << 20)
            .weigher(weight)
            .build()
    });
    match fields.get("tools").filter(|list| list.len() >= LONG_LIST) {
        Some(list) => {
            Envelope::clone(&KNOWN.get_with(blake3::hash(list.as_bytes()).into(), || {
                Arc::new(read(fields))
            }))
        }
        None => read(fields),
    }
}

fn read(fields: &Object<'_>) -> Envelope {
    const RUN_BY_CLIENTS: [&str; 8] = [
        "bash",
        "text_editor",
        "computer",
        "memory",
        "local_shell",
        "shell",
        "apply_patch",
        "tool_search",
    ];
    let mut envelope = Envelope::default();
    for tool in each(fields.get("tools")).map(Object::of) {
        let kind = tool.word("type");
        let is_built_in = !matches!(kind, "" | "function" | "custom");
        let is_in_container = tool
            .object("environment")
            .word("type")
            .starts_with("container");
        envelope.has_unseen_input |= is_built_in;
        envelope.has_hosted_tools |= is_in_container
            || (is_built_in && !RUN_BY_CLIENTS.iter().any(|known| kind.starts_with(known)));
        envelope.deferred_tools += usize::from(is_deferred(&tool));
        envelope.defers_tools |=
            is_deferred(&tool) || kind.starts_with("tool_search") || name(&tool) == "ToolSearch";
        envelope.tools.push(name(&tool));
    }
    envelope
}

/// A field as the model reads it: compact, and without the tools that are deferred.
pub fn in_prompt(field: &str) -> String {
    if field.starts_with('[') && field.contains("defer_loading") {
        json::compact(&json::array(
            each(Some(field)).filter(|raw| !is_deferred(&Object::of(raw))),
        ))
    } else {
        json::compact(field)
    }
}

/// The declarations of the deferred tools that `is_loaded` names.
pub fn loaded(list: Option<&str>, is_loaded: impl Fn(&str) -> bool) -> impl Iterator<Item = &str> {
    each(list).filter(move |raw| {
        Some(Object::of(raw)).is_some_and(|tool| is_deferred(&tool) && is_loaded(&name(&tool)))
    })
}

/// The plain functions of a list: no hosted tool, and none in a namespace or with a grammar.
pub fn functions(list: &str) -> Vec<Declared> {
    json::items(list)
        .unwrap_or_default()
        .into_iter()
        .flat_map(|raw| members(raw, |key| FUNCTION_LISTS.contains(&key)))
        .take(MOST_TOOLS)
        .filter_map(function)
        .collect()
}

fn function(raw: &str) -> Option<Declared> {
    let tool = Object::of(raw);
    let own = if tool.has("function") {
        tool.object("function")
    } else {
        tool.clone()
    };
    let is_plain = matches!(tool.word("type"), "" | "function")
        || (tool.word("type") == "custom" && tool.has("input_schema"));
    let schema = [
        "parameters",
        "input_schema",
        "parametersJsonSchema",
        "parameters_json_schema",
    ]
    .iter()
    .find_map(|key| own.get(key));
    // Gemini spells its types in capitals.
    let lowered = |found: &regex::Captures<'_>| found[0].to_lowercase();
    Some(Declared {
        name: own.string("name").filter(|_| is_plain)?,
        description: own.text("description"),
        schema: pattern!(r#""type":"[A-Z]+""#)
            .replace_all(&json::compact(schema.unwrap_or("{}")), lowered)
            .into_owned(),
        tokens: tokens::count(&json::compact(raw)),
    })
}

/// Whether the request's choice of tool names this one.
pub fn is_forced(choice: &str, name: &str) -> bool {
    choice.contains(&json::quote(name))
}

pub fn choice<'a>(fields: &'a Object<'_>) -> &'a str {
    ["tool_choice", "toolConfig", "tool_config"]
        .iter()
        .find_map(|key| fields.get(key))
        .filter(|choice| choice.starts_with('{'))
        .unwrap_or_default()
}

/// The list with `stand_ins` in place of the functions that are deferred. The last of them takes over a cache marker.
pub fn replace(
    codec: &dyn super::RequestCodec,
    list: &str,
    is_deferred: impl Fn(&str) -> bool,
    mut stand_ins: Vec<String>,
) -> String {
    let goes = |raw: &str| {
        let tool = Object::of(raw);
        is_deferred(&name(&tool)) && !tool.has("tools")
    };
    let (gone, kept): (Vec<&str>, Vec<&str>) = json::items(list)
        .unwrap_or_default()
        .into_iter()
        .partition(|raw| goes(raw));
    let marker = gone
        .iter()
        .rev()
        .find_map(|raw| Object::of(raw).get("cache_control").map(str::to_owned));
    if let Some((marker, last)) = marker.zip(stand_ins.last_mut()) {
        *last = Object::of(last).with("cache_control", marker).json();
    }
    let thinned = kept.into_iter().filter_map(|raw| {
        let tool = Object::of(raw);
        let Some(key) = FUNCTION_LISTS.into_iter().find(|key| tool.has(key)) else {
            return Some(raw.to_owned());
        };
        let left: Vec<&str> = tool
            .items(key)
            .into_iter()
            .filter(|raw| !goes(raw))
            .collect();
        (!left.is_empty()).then(|| tool.clone().with(key, json::array(left)).json())
    });
    let mut fields = Object::default().with("tools", json::array(thinned));
    codec.add_tools(&mut fields, stand_ins);
    fields.get("tools").unwrap_or_default().to_owned()
}
