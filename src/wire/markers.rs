//! Cache markers. A provider caches only up to a marker, takes at most four, and looks only a short
//! way back from each for what it has cached.

use std::borrow::Cow;
use std::sync::LazyLock;
use std::time::Duration;

use memchr::memmem::Finder;

use super::content;
use super::write::Draft;
use crate::json::{self, Object};
use crate::model::{AskedCache, Entry};

/// Anthropic's name for a marker, which gateways take in other formats too, and OpenAI's.
pub const KEYS: [&str; 2] = ["cache_control", "prompt_cache_breakpoint"];
const DEFAULT_MARKER: &str = r#"{"type":"ephemeral"}"#;
const MOST_MARKERS: usize = 4;
/// A client's newest marker stands within this many messages of the end.
const TAIL: usize = 2;

/// Anthropic's markers may ask for an hour. OpenAI has two fields, of which the older costs nothing.
pub fn asked_cache(fields: &Object<'_>, entries: &[Entry]) -> AskedCache {
    static HOUR: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new("\"1h\""));
    let may_be_marked = ["system", "tools", KEYS[0]]
        .into_iter()
        .filter_map(|field| fields.get(field));
    let mut may_be_marked =
        may_be_marked.chain(entries.iter().rev().take(TAIL).map(|entry| &*entry.raw));
    let asks_for_an_hour = |json: &str| {
        HOUR.find_iter(json.as_bytes())
            .any(|at| json[..at].trim_end_matches([' ', ':']).ends_with("\"ttl\""))
    };
    let (hours, is_dearer) = match fields.object("prompt_cache_options").word("ttl") {
        "12h" => (12, true),
        _ if fields.word("prompt_cache_retention") == "24h" => (24, false),
        _ if may_be_marked.any(asks_for_an_hour) => (1, true),
        _ => return AskedCache::default(),
    };
    AskedCache {
        lifetime: Some(Duration::from_hours(hours)),
        is_dearer,
    }
}

/// Marks the last message where the client's newest marker has left, or is no longer near the end.
pub fn follow(draft: &mut Draft<'_>, text_type: &str) {
    let (view, entries) = (draft.view, &draft.source.request.conversation.entries);
    let ends_elsewhere = draft.extras.until.is_some()
        || view
            .insertions
            .last()
            .is_some_and(|last| last.at == entries.len());
    // With a top-level marker the provider marks the end itself, and refuses another one there.
    if draft.fields.has(KEYS[0])
        || (!ends_elsewhere && view.gone.is_empty() && view.insertions.is_empty())
    {
        return;
    }
    let Some((newest, (key, marker))) = entries
        .iter()
        .enumerate()
        .rev()
        .find_map(|(index, entry)| Some((index, markers_in(&entry.raw).pop()?)))
    else {
        return;
    };
    let is_replaced = view
        .insertions
        .iter()
        .any(|round| (round.at..round.at + round.replaces).contains(&newest));
    let tail = draft
        .history
        .iter()
        .rev()
        .take(if ends_elsewhere { 1 } else { TAIL });
    let is_lost = ends_elsewhere || is_replaced || view.gone.contains(newest);
    if !is_lost || tail.into_iter().any(|raw| !markers_in(raw).is_empty()) {
        return;
    }
    let outside = ["system", "tools"]
        .iter()
        .flat_map(|field| draft.fields.items(field));
    let inside = draft
        .system
        .iter()
        .chain(&draft.history)
        .map(|raw| markers_in(raw).len());
    if outside.filter(|block| Object::of(block).has(key)).count() + inside.sum::<usize>()
        >= MOST_MARKERS
    {
        let Some(marked) = draft
            .history
            .iter_mut()
            .rev()
            .find(|raw| !markers_in(raw).is_empty())
        else {
            return;
        };
        change_blocks(marked, text_type, |blocks| {
            blocks
                .iter_mut()
                .for_each(|block| *block = unmarked(block, key).into())
        });
    }
    mark_last_message(draft, key, &marker, text_type);
}

/// Marks the system prompt and the last message, unless the client sets markers itself.
pub fn supply(draft: &mut Draft<'_>) {
    let key = KEYS[0];
    let is_marked = |field: &&str| {
        draft
            .fields
            .items(field)
            .into_iter()
            .any(|block| Object::of(block).has(key))
    };
    let mut entries = draft.source.request.conversation.entries.iter().rev();
    if draft.fields.has(key)
        || ["system", "tools"].iter().any(is_marked)
        || entries.any(|entry| !markers_in(&entry.raw).is_empty())
    {
        return;
    }
    let mut system = content::blocks(draft.fields.get("system"), "text");
    if !system.is_empty() {
        mark_last_block(&mut system, key, DEFAULT_MARKER);
        draft.fields.set("system", json::array(system));
    }
    mark_last_message(draft, key, DEFAULT_MARKER, "text");
}

/// Each marker in a message, with its key.
fn markers_in(raw: &str) -> Vec<(&'static str, String)> {
    // A history without markers is read to its start, so one pass looks for what both keys hold.
    static STEM: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new("cache_"));
    let held = |key: &&str| raw.contains(*key);
    let Some(key) = STEM
        .find(raw.as_bytes())
        .and_then(|_| KEYS.into_iter().find(held))
    else {
        return Vec::new();
    };
    let message = Object::of(raw);
    let mut markers = Vec::new();
    for block in message
        .items(content_key(&message))
        .into_iter()
        .map(Object::of)
    {
        let nested = block
            .items("content")
            .into_iter()
            .filter_map(|inner| Some(Object::of(inner).get(key)?.to_owned()));
        markers.extend(
            nested
                .chain(block.get(key).map(str::to_owned))
                .map(|marker| (key, marker)),
        );
    }
    markers
}

fn unmarked(raw: &str, key: &str) -> String {
    let without = |raw: &str| {
        Object::of(raw)
            .fields()
            .filter(|(name, _)| *name != key)
            .collect::<Object<'_>>()
            .json()
    };
    let block = Object::of(raw);
    match block.items("content") {
        nested if nested.is_empty() => without(raw),
        nested => without(
            &block
                .clone()
                .with("content", json::array(nested.into_iter().map(without)))
                .json(),
        ),
    }
}

fn mark_last_message(draft: &mut Draft<'_>, key: &str, marker: &str, text_type: &str) {
    if let Some(last) = draft.history.last_mut() {
        change_blocks(last, text_type, |blocks| {
            mark_last_block(blocks, key, marker)
        });
    }
}

fn mark_last_block(blocks: &mut [Cow<'_, str>], key: &str, marker: &str) {
    let takes_one = |block: &Object<'_>| {
        !block.word("type").ends_with("thinking") && block.word("type") != "output_text"
    };
    if let Some(last) = blocks
        .iter_mut()
        .rev()
        .find(|raw| Object::parse(raw).is_some_and(|block| takes_one(&block)))
    {
        *last = Object::of(last).with(key, marker).json().into();
    }
}

fn change_blocks(
    raw: &mut Cow<'_, str>,
    text_type: &str,
    change: impl FnOnce(&mut [Cow<'_, str>]),
) {
    let message = Object::of(raw);
    let key = content_key(&message);
    let mut blocks = content::blocks(message.get(key), text_type);
    if !(blocks.is_empty() || message.word("role") == "assistant" && text_type == "input_text") {
        change(&mut blocks);
        *raw = message.clone().with(key, json::array(blocks)).json().into();
    }
}

fn content_key(message: &Object<'_>) -> &'static str {
    if matches!(
        message.word("type"),
        "function_call_output" | "custom_tool_call_output"
    ) {
        "output"
    } else {
        "content"
    }
}
