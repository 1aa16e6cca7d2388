//! The kinds of content block, under the names that the formats have for them.

use crate::json::{self, Object};

/// A message with more blocks or calls makes its request unreadable. This bounds the memory that a
/// message takes, and is meant to be far above any real one.
pub const MOST_BLOCKS: usize = 10_000;

/// The keys of a cache marker: Anthropic's, which gateways take in other formats too, and OpenAI's.
pub const MARKER_KEYS: [&str; 2] = ["cache_control", "prompt_cache_breakpoint"];

/// Some servers take a bare string for a text block, so it reads as one.
pub fn parse(raw: &str) -> Object<'_> {
    if raw.starts_with('"') {
        Object::from_iter([("type", r#""text""#), ("text", raw)])
    } else {
        Object::of(raw)
    }
}

pub fn is_text(block: &Object<'_>) -> bool {
    matches!(
        block.word("type"),
        "text" | "input_text" | "output_text" | "summary_text" | "reasoning_text" | "refusal"
    )
}

pub fn is_attachment(block: &Object<'_>) -> bool {
    let kind = block.word("type");
    [
        "image",
        "audio",
        "video",
        "file",
        "document",
        "search_result",
    ]
    .iter()
    .any(|name| kind.contains(name))
}

pub fn text_block(block_type: &str, text: &str) -> String {
    format!(r#"{{"type":"{block_type}","text":{}}}"#, json::quote(text))
}

/// The texts of all text blocks, with line breaks between them.
pub fn joined_text(blocks: &[Object<'_>]) -> String {
    let texts: Vec<String> = blocks
        .iter()
        .filter(|block| is_text(block))
        .map(text_of)
        .collect();
    texts.join("\n")
}

fn text_of(block: &Object<'_>) -> String {
    match block.word("type") {
        "refusal" => block.text("refusal"),
        _ => block.text("text"),
    }
}
