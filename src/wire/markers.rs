//! Cache markers, which tell a provider up to where it should cache a prompt.
//!
//! A provider caches only up to a marker, takes at most four, and looks only a short way back from
//! each for what it has cached. So a request that weir has changed still needs one near its end.

use std::borrow::Cow;
use std::sync::LazyLock;
use std::time::Duration;

use memchr::memmem::Finder;

use super::codec::Draft;
use super::content::{self, MARKER_KEYS};
use crate::json::{self, Object};
use crate::model::{AskedCache, Entry, View};

const ANTHROPIC_KEY: &str = MARKER_KEYS[0];
/// The top-level fields whose blocks can carry markers.
const MARKED_FIELDS: [&str; 2] = ["system", "tools"];
const MOST_MARKERS: usize = 4;
/// A client's newest marker is taken to stand within this many messages of the end.
const NEAR_THE_END: usize = 2;

struct Marker {
    key: &'static str,
    json: Cow<'static, str>,
}

const DEFAULT_MARKER: Marker = Marker {
    key: ANTHROPIC_KEY,
    json: Cow::Borrowed(r#"{"type":"ephemeral"}"#),
};

/// The lifetime that a request asks for. Anthropic's markers may ask for an hour. OpenAI has two
/// fields for it, of which the older costs nothing.
pub fn asked_cache(fields: &Object<'_>, entries: &[Entry]) -> AskedCache {
    if fields.object("prompt_cache_options").word("ttl") == "12h" {
        AskedCache {
            lifetime: Some(Duration::from_hours(12)),
            is_dearer: true,
        }
    } else if fields.word("prompt_cache_retention") == "24h" {
        AskedCache {
            lifetime: Some(Duration::from_hours(24)),
            is_dearer: false,
        }
    } else if has_marker_for_an_hour(fields, entries) {
        AskedCache {
            lifetime: Some(Duration::from_hours(1)),
            is_dearer: true,
        }
    } else {
        AskedCache::default()
    }
}

/// Marks the last message where the client's newest marker has left, or is no longer near the end.
/// `text_type` is the format's name for a text block.
pub fn follow(draft: &mut Draft<'_>, text_type: &str) {
    let Some(marker) = lost_marker(draft) else {
        return;
    };
    if count_markers(draft, marker.key) >= MOST_MARKERS {
        // The newest marked message gives up its markers to make room.
        let Some(marked) = draft.history.iter_mut().rfind(|raw| is_marked(raw)) else {
            return;
        };
        change_blocks(marked, text_type, |blocks| {
            for block in blocks {
                *block = unmarked(block, marker.key).into();
            }
        });
    }
    mark_last_message(draft, &marker, text_type);
}

/// Marks the system prompt and the last message, unless the client sets markers itself.
pub fn supply(draft: &mut Draft<'_>) {
    let entries = &draft.request.conversation.entries;
    let client_sets_markers = draft.fields.has(ANTHROPIC_KEY)
        || marked_blocks_in(&draft.fields, ANTHROPIC_KEY)
            .next()
            .is_some()
        || entries.iter().rev().any(|entry| is_marked(&entry.raw));
    if client_sets_markers {
        return;
    }
    let mut system = content::blocks(draft.fields.get("system"), "text");
    if !system.is_empty() {
        mark_last_block(&mut system, &DEFAULT_MARKER);
        draft.fields.set("system", json::array(system));
    }
    mark_last_message(draft, &DEFAULT_MARKER, "text");
}

fn has_marker_for_an_hour(fields: &Object<'_>, entries: &[Entry]) -> bool {
    let in_fields = MARKED_FIELDS
        .into_iter()
        .chain([ANTHROPIC_KEY])
        .filter_map(|key| fields.get(key));
    let last_messages = entries
        .iter()
        .rev()
        .take(NEAR_THE_END)
        .map(|entry| &*entry.raw);
    in_fields.chain(last_messages).any(asks_for_an_hour)
}

/// Looks for `"ttl": "1h"` without parsing, since this runs on the tools of every request.
fn asks_for_an_hour(json: &str) -> bool {
    static HOUR: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new("\"1h\""));
    HOUR.find_iter(json.as_bytes())
        .any(|at| json[..at].trim_end_matches([' ', ':']).ends_with("\"ttl\""))
}

/// The client's newest marker, if the draft has neither that nor another one near its end.
fn lost_marker(draft: &Draft<'_>) -> Option<Marker> {
    // With a top-level marker the provider marks the end itself, and refuses another one there.
    if draft.fields.has(ANTHROPIC_KEY) {
        return None;
    }
    let view = draft.view;
    let entries = &draft.request.conversation.entries;
    let ends_on_hidden_round = view
        .insertions
        .last()
        .is_some_and(|last| last.at == entries.len());
    let ends_elsewhere = ends_on_hidden_round || draft.extras.until.is_some();
    if !ends_elsewhere && view.gone.is_empty() && view.insertions.is_empty() {
        return None;
    }
    let (index, marker) = newest_marker(entries)?;
    if !ends_elsewhere && is_written(view, index) {
        return None;
    }
    let reach = if ends_elsewhere { 1 } else { NEAR_THE_END };
    let has_another = draft
        .history
        .iter()
        .rev()
        .take(reach)
        .any(|raw| is_marked(raw));
    (!has_another).then_some(marker)
}

/// The last marker, with the index of its message.
fn newest_marker(entries: &[Entry]) -> Option<(usize, Marker)> {
    entries
        .iter()
        .enumerate()
        .rev()
        .find_map(|(index, entry)| Some((index, markers_in(&entry.raw).pop()?)))
}

/// Whether one of the client's messages is neither gone nor replaced by a hidden round.
fn is_written(view: &View, index: usize) -> bool {
    let is_replaced = view
        .insertions
        .iter()
        .any(|round| (round.at..round.at + round.replaces).contains(&index));
    !is_replaced && !view.gone.contains(index)
}

fn count_markers(draft: &Draft<'_>, key: &str) -> usize {
    let messages = draft.system.iter().chain(&draft.history);
    let in_messages: usize = messages.map(|raw| markers_in(raw).len()).sum();
    marked_blocks_in(&draft.fields, key).count() + in_messages
}

fn marked_blocks_in<'a>(fields: &'a Object<'_>, key: &'a str) -> impl Iterator<Item = Object<'a>> {
    MARKED_FIELDS
        .into_iter()
        .flat_map(|field| fields.objects(field))
        .filter(move |block| block.has(key))
}

fn is_marked(message: &str) -> bool {
    !markers_in(message).is_empty()
}

/// The markers on a message's blocks, and on the blocks within its results, in order.
fn markers_in(raw: &str) -> Vec<Marker> {
    let Some(key) = marker_key_in(raw) else {
        return Vec::new();
    };
    let message = Object::of(raw);
    let mut markers = Vec::new();
    for block in message.objects(content_key(&message)) {
        for nested in block.objects("content") {
            markers.extend(marker_on(&nested, key));
        }
        markers.extend(marker_on(&block, key));
    }
    markers
}

fn marker_on(block: &Object<'_>, key: &'static str) -> Option<Marker> {
    let json = block.get(key)?.to_owned().into();
    Some(Marker { key, json })
}

/// A history without markers is searched to its start, so one pass looks for what both keys hold.
fn marker_key_in(raw: &str) -> Option<&'static str> {
    static STEM: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new("cache_"));
    STEM.find(raw.as_bytes())?;
    MARKER_KEYS.into_iter().find(|key| raw.contains(key))
}

/// A block without its marker, and without those of the blocks within it.
fn unmarked(raw: &str, key: &str) -> String {
    let mut block = Object::of(raw).without(key);
    let nested: Vec<String> = block
        .objects("content")
        .map(|nested| nested.without(key).json())
        .collect();
    if !nested.is_empty() {
        block.set("content", json::array(nested));
    }
    block.json()
}

fn mark_last_message(draft: &mut Draft<'_>, marker: &Marker, text_type: &str) {
    if let Some(last) = draft.history.last_mut() {
        change_blocks(last, text_type, |blocks| mark_last_block(blocks, marker));
    }
}

fn mark_last_block(blocks: &mut [Cow<'_, str>], marker: &Marker) {
    if let Some(last) = blocks.iter_mut().rfind(|raw| takes_a_marker(raw)) {
        *last = Object::of(last)
            .with(marker.key, &*marker.json)
            .json()
            .into();
    }
}

fn takes_a_marker(raw: &str) -> bool {
    Object::parse(raw).is_some_and(|block| {
        let kind = block.word("type");
        !kind.ends_with("thinking") && kind != "output_text"
    })
}

fn change_blocks(
    raw: &mut Cow<'_, str>,
    text_type: &str,
    change: impl FnOnce(&mut [Cow<'_, str>]),
) {
    let message = Object::of(raw);
    // In Responses an assistant's text is `output_text`, which takes no marker.
    if message.word("role") == "assistant" && text_type == "input_text" {
        return;
    }
    let key = content_key(&message);
    let mut blocks = content::blocks(message.get(key), text_type);
    if !blocks.is_empty() {
        change(&mut blocks);
        let content = json::array(blocks);
        *raw = message.with(key, content).json().into();
    }
}

fn content_key(message: &Object<'_>) -> &'static str {
    match message.word("type") {
        "function_call_output" | "custom_tool_call_output" => "output",
        _ => "content",
    }
}
