//! `cache_control` markers. The provider caches only up to a marker, and takes at most four.

use super::request::blocks;
use crate::json::{self, Object};
use crate::wire::write::Messages;

const KEY: &str = "cache_control";
const DEFAULT_MARKER: &str = r#"{"type":"ephemeral"}"#;

/// Gives back a marker that a cut took away, or sets markers for a client that has none.
/// Either way the request ends with no more markers than the client sent, or two.
pub fn place<'a>(fields: &mut Object<'a>, messages: &mut Messages<'a>, marks_cache: bool) {
    let mut sent = messages.source.conversation.entries.iter().rev().filter_map(|entry| marker_in(&entry.raw));
    if messages.history.iter().rev().any(|raw| marker_in(raw).is_some()) {
        return;
    }
    if let Some(lost) = sent.next() {
        return mark_last_message(messages, &lost);
    }
    let is_marked = |key: &&str| fields.items(key).into_iter().any(|block| Object::of(block).has(KEY));
    if marks_cache && !fields.has(KEY) && !["system", "tools"].iter().any(is_marked) {
        if let Some(system) = marked(fields.get("system"), DEFAULT_MARKER) {
            fields.set("system", system);
        }
        mark_last_message(messages, DEFAULT_MARKER);
    }
}

fn marker_in(raw: &str) -> Option<String> {
    memchr::memmem::find(raw.as_bytes(), KEY.as_bytes())?;
    let of_block = |block: &Object<'_>| block.get(KEY).map(str::to_owned);
    Object::of(raw).items("content").into_iter().map(Object::of).find_map(|block| {
        of_block(&block).or_else(|| block.items("content").into_iter().find_map(|inner| of_block(&Object::of(inner))))
    })
}

fn mark_last_message(messages: &mut Messages<'_>, marker: &str) {
    if let Some(last) = messages.history.last_mut() {
        let message = Object::of(last);
        if let Some(content) = marked(message.get("content"), marker) {
            *last = message.with("content", content).json().into();
        }
    }
}

fn marked(content: Option<&str>, marker: &str) -> Option<String> {
    let mut blocks = blocks(content);
    let last = blocks.iter_mut().rev().find(|block| !Object::of(block).word("type").ends_with("thinking"))?;
    *last = Object::of(last).with(KEY, marker).json().into();
    Some(json::array(blocks))
}
