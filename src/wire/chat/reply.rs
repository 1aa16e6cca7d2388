//! Whole Chat Completions replies.

use super::request::REASONING_FIELDS;
use crate::json::{self, Object};
use crate::model::{Turn, Usage};
use crate::wire::reply::Joining;

pub fn turn(body: &Object<'_>) -> Option<Turn> {
    let choice = Object::parse(body.items("choices").first()?)?;
    let message = Object::parse(choice.get("message")?)?;
    Some(Turn {
        is_garbled: false,
        id: body.text("id"),
        is_cut_off: is_cut_off(choice.word("finish_reason"))
            || !message.word("refusal").is_empty()
            || choice.has("error")
            || body.has("error"),
        messages: vec![as_history(message)],
        item_ids: Vec::new(),
        usage: body.get("usage").and_then(usage),
    })
}

/// Servers have many words for a reply that broke off, so it is the others that are listed.
pub fn is_cut_off(finish_reason: &str) -> bool {
    const WHOLE: [&str; 13] = [
        "",
        "stop",
        "tool_calls",
        "function_call",
        "tool_call",
        "tool_use",
        "eos",
        "eos_token",
        "end",
        "end_turn",
        "stop_sequence",
        "complete",
        "completed",
    ];
    !WHOLE
        .iter()
        .any(|whole| whole.eq_ignore_ascii_case(finish_reason))
}

/// Whether a field of a reply's message belongs in a later request. Strict servers refuse the others,
/// even those that they wrote themselves. Reasoning goes by many names, and some servers need it back.
pub fn is_replayed(key: &str) -> bool {
    matches!(
        key,
        "role" | "content" | "refusal" | "tool_calls" | "extra_content"
    ) || ["reasoning", "think", "thought", "signature"]
        .iter()
        .any(|word| key.contains(word))
}

/// A reply's message as a request may hold it: without empty or foreign fields, and with an id on each call.
pub fn as_history(message: Object<'_>) -> String {
    let is_kept = |(key, value): &(&str, &str)| {
        *key == "content" || (is_replayed(key) && !matches!(*value, "null" | "[]"))
    };
    let mut kept: Object<'_> = message.fields().filter(is_kept).collect();
    kept.set("role", r#""assistant""#);
    let as_sent = |raw: &str| {
        let mut call = Object::of(raw);
        call.remove("index");
        if call.word("id").is_empty() {
            // Nine letters and digits are the one form that every provider takes.
            call.set(
                "id",
                json::quote(
                    &std::iter::repeat_with(fastrand::alphanumeric)
                        .take(9)
                        .collect::<String>(),
                ),
            );
        }
        call.json()
    };
    if kept.has("tool_calls") {
        kept.set(
            "tool_calls",
            json::array(message.items("tool_calls").into_iter().map(as_sent)),
        );
    }
    kept.json()
}

pub fn usage(json: &str) -> Option<Usage> {
    let usage = Object::of(json);
    let details = usage.object("prompt_tokens_details");
    let cached = details
        .number("cached_tokens")
        .or(usage.number("prompt_cache_hit_tokens"));
    Some(Usage {
        input: usage.number("prompt_tokens")?,
        cached: cached.unwrap_or(0),
        written: details
            .number("cache_write_tokens")
            .or(usage.number("cache_creation_input_tokens"))
            .unwrap_or(0),
        written_for_long: 0,
        reasoning: usage
            .object("completion_tokens_details")
            .number("reasoning_tokens")
            .unwrap_or(0),
        tells_of_cache: cached.is_some(),
        output: usage.number("completion_tokens").unwrap_or(0),
    })
}

pub fn merge(bodies: &[Object<'_>], &Joining { hides, usage, .. }: &Joining) -> String {
    let choices: Vec<Object<'_>> = bodies
        .iter()
        .map(|body| Object::of(body.items("choices").first().unwrap_or(&"")))
        .collect();
    let (Some(body), Some(choice)) = (bodies.last(), choices.last()) else {
        return String::new();
    };
    let last = choice.object("message");
    let mut message = last.clone();
    for key in REASONING_FIELDS.into_iter().chain(["content"]) {
        let texts: Vec<String> = choices
            .iter()
            .map(|choice| choice.object("message").word(key).to_owned())
            .filter(|text| !text.is_empty())
            .collect();
        if !texts.is_empty() && !last.get(key).is_some_and(|value| value.starts_with('[')) {
            message.set(key, format!("\"{}\"", texts.join(r"\n\n")));
        }
    }
    let mut calls = last.items("tool_calls");
    calls.retain(|call| !hides.call(Object::of(call).object("function").word("name")));
    let mut choice = choice.clone();
    if calls.is_empty() {
        message.remove("tool_calls");
        if choice.word("finish_reason") == "tool_calls" {
            choice.set("finish_reason", r#""stop""#);
        }
    } else {
        message.set("tool_calls", json::array(calls));
    }
    let mut body = body.clone().with(
        "choices",
        json::array([choice.with("message", message.json()).json()]),
    );
    if let Some(usage) = usage.total_with_sum(bodies.iter().filter_map(|body| body.get("usage"))) {
        body.set("usage", usage);
    }
    body.json()
}
