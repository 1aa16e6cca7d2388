//! Replaces or adds text in a content value. In each function, `block_type` is the format's name
//! for a text block, in case one has to be made.

use std::borrow::Cow;

use super::block::{self, MARKER_KEYS, is_attachment, is_text, text_block};
use crate::json::{self, Object};
use crate::model::Level;

/// The end of a content value at which text is added.
#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Side {
    Head,
    Tail,
}

/// The content with its text replaced. One text block takes the place of the first block that goes,
/// and inherits the cache markers of all that go.
pub fn change(content: Option<&str>, level: &Level, block_type: &str) -> String {
    let text = json::quote(level.text().map_or("", |new| &new.text));
    let Some(blocks) = content.and_then(json::items) else {
        return text;
    };
    let mut replacement = Object::default()
        .with("type", json::quote(block_type))
        .with("text", text);
    let mut kept = Vec::new();
    let mut place = None;
    for raw in blocks {
        let block = block::parse(raw);
        let goes = is_text(&block) || (is_attachment(&block) && !level.keeps_attachments());
        if !goes {
            kept.push(raw);
            continue;
        }
        place.get_or_insert(kept.len());
        for (key, value) in block.fields() {
            if MARKER_KEYS.contains(&key) {
                replacement.set(key, value.to_owned());
            }
        }
    }
    let replacement = replacement.json();
    kept.insert(place.unwrap_or(kept.len()), &replacement);
    json::array(kept)
}

/// The content with more text before or after it. The old text keeps its exact escapes.
pub fn add(content: Option<&str>, text: &str, side: Side, block_type: &str) -> String {
    let content = content.unwrap_or(r#""""#);
    if let Some(mut blocks) = json::items(content) {
        let place = match side {
            Side::Head => blocks.iter().take_while(|raw| must_come_first(raw)).count(),
            Side::Tail => blocks.len(),
        };
        let added = text_block(block_type, text);
        blocks.insert(place, &added);
        return json::array(blocks);
    }
    let added = json::quote(text);
    let old = json::escaped(content);
    if old.is_empty() {
        return added;
    }
    let new = json::escaped(&added);
    match side {
        Side::Head => format!(r#""{new}\n\n{old}""#),
        Side::Tail => format!(r#""{old}\n\n{new}""#),
    }
}

/// A message with more text in its `content` field.
pub fn add_to_message(raw: &str, text: &str, side: Side, block_type: &str) -> String {
    let message = Object::of(raw);
    let content = add(message.get("content"), text, side, block_type);
    message.with("content", content).json()
}

/// The content as blocks, even where it was a string.
pub fn blocks<'a>(content: Option<&'a str>, block_type: &str) -> Vec<Cow<'a, str>> {
    let content = content.unwrap_or_default();
    match json::items(content) {
        Some(blocks) => blocks.into_iter().map(Cow::Borrowed).collect(),
        None if json::escaped(content).is_empty() => Vec::new(),
        None => vec![format!(r#"{{"type":"{block_type}","text":{content}}}"#).into()],
    }
}

fn must_come_first(block: &str) -> bool {
    matches!(Object::of(block).word("type"), "tool_result" | "compaction")
}
