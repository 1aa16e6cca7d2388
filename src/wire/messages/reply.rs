//! Whole Messages replies.

use crate::json::{self, Object};
use crate::model::{Hides, Turn, Usage};
use crate::wire::reply::{Joining, UsageMode};

pub fn turn(body: &Object<'_>) -> Option<Turn> {
    Some(Turn {
        is_garbled: false,
        id: body.text("id"),
        messages: vec![assistant_message(json::items(body.get("content")?)?)],
        item_ids: Vec::new(),
        usage: body.get("usage").and_then(usage),
        is_cut_off: is_cut_off(body.word("stop_reason")),
    })
}

/// A reply may hold an empty text block, but a request may not.
pub fn assistant_message(mut blocks: Vec<impl AsRef<str>>) -> String {
    blocks.retain(|raw| {
        let block = Object::of(raw.as_ref());
        block.word("type") != "text" || !block.text("text").trim().is_empty()
    });
    format!(
        r#"{{"role":"assistant","content":{}}}"#,
        json::array(blocks)
    )
}

/// Any reason but those of a whole reply. Gateways also use OpenAI's two.
pub fn is_cut_off(stop_reason: &str) -> bool {
    !matches!(
        stop_reason,
        "" | "end_turn" | "stop_sequence" | "tool_use" | "stop" | "tool_calls"
    )
}

pub fn is_hidden(block: &Object<'_>, hides: Hides) -> bool {
    block.word("type") == "tool_use" && hides.call(block.word("name"))
}

pub fn usage(json: &str) -> Option<Usage> {
    let usage = Object::parse(json)?;
    let count = |key: &str| usage.number(key).unwrap_or(0);
    let cached = count("cache_read_input_tokens");
    Some(Usage {
        input: count("input_tokens")
            .saturating_add(count("cache_creation_input_tokens"))
            .saturating_add(cached),
        cached,
        output: count("output_tokens"),
        written: count("cache_creation_input_tokens"),
        written_for_long: usage
            .object("cache_creation")
            .number("ephemeral_1h_input_tokens")
            .unwrap_or(0),
        reasoning: usage
            .object("output_tokens_details")
            .number("thinking_tokens")
            .unwrap_or(0),
        tells_of_cache: usage.has("cache_read_input_tokens"),
    })
}

/// The usage of a whole reply. After several calls it lists each, as Anthropic's own loops do.
pub fn total_usage<'a>(
    mode: UsageMode,
    calls: impl IntoIterator<Item = &'a str>,
) -> Option<String> {
    let calls: Vec<&str> = calls.into_iter().collect();
    let total = mode.total_with_sum(calls.iter().copied())?;
    let iterations = |call: &&str| {
        let usage = Object::of(call);
        let counts: Object<'_> = usage
            .fields()
            .filter(|(key, _)| key.ends_with("_tokens") || *key == "cache_creation")
            .collect();
        match usage.items("iterations") {
            own if own.is_empty() => vec![counts.with("type", r#""message""#).json()],
            own => own.into_iter().map(str::to_owned).collect(),
        }
    };
    Some(match calls.len() {
        1 => total,
        _ => Object::of(&total)
            .with("iterations", json::array(calls.iter().flat_map(iterations)))
            .json(),
    })
}

pub fn merge(bodies: &[Object<'_>], &Joining { hides, usage, .. }: &Joining) -> String {
    let Some(mut merged) = bodies.last().cloned() else {
        return String::new();
    };
    let blocks: Vec<&str> = bodies
        .iter()
        .flat_map(|body| body.items("content"))
        .filter(|block| !is_hidden(&Object::of(block), hides))
        .collect();
    if merged.word("stop_reason") == "tool_use"
        && !blocks
            .iter()
            .any(|block| Object::of(block).word("type") == "tool_use")
    {
        merged.set("stop_reason", r#""end_turn""#);
    }
    if let Some(usage) = total_usage(usage, bodies.iter().filter_map(|body| body.get("usage"))) {
        merged.set("usage", usage);
    }
    merged.with("content", json::array(blocks)).json()
}
