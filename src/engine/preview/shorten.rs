//! Shortening as a last resort: as much of the text as fits, from both of its ends.

use serde_json::Value;

use super::{Spec, bare};
use crate::text::grouped;
use crate::text::tokens::{self, Tokens};

/// The most that the note in the middle of a shortened text costs.
const NOTE_TOKENS: Tokens = 44;

/// At most `spec.limit` tokens, or the bare reference.
pub fn shorten(text: &str, spec: Spec) -> String {
    shorten_at(text, spec, spec.recall)
}

fn shorten_at(text: &str, spec: Spec, gives_offset: bool) -> String {
    let Some(left) = spec.limit.checked_sub(NOTE_TOKENS) else {
        return bare(spec.reference);
    };
    let head = tokens::head(text, left * 3 / 5);
    let tail = tokens::tail(&text[head.len()..], left * 2 / 5);
    let omitted = grouped(text[head.len()..text.len() - tail.len()].chars().count());
    let hint = if gives_offset {
        format!("; weir_read it from offset {}", head.chars().count())
    } else {
        String::new()
    };
    format!(
        "{head}\n[… {omitted} characters left out: {}{hint} …]\n{tail}",
        spec.reference
    )
}

/// A call's arguments with their long strings shortened. JSON stays JSON, and keeps its keys where it can.
pub fn shorten_arguments(arguments: &str, spec: Spec) -> String {
    if !arguments.trim_start().starts_with(['{', '[']) {
        return shorten(arguments, spec);
    }
    let within_limit = |value: &Value| {
        let at = |limit: Tokens| with_short_strings(value, Spec { limit, ..spec }).to_string();
        let fits = |json: &str| tokens::count_within(json, spec.limit).is_some();
        // Escapes make a string dearer inside JSON, so the limit per string is found by trying.
        let limits = std::iter::successors(Some(spec.limit), |limit| {
            (*limit > 0).then(|| limit * 3 / 4)
        });
        limits
            .map(at)
            .find(|json| fits(json) && json.contains("weir:"))
    };
    let shortened = serde_json::from_str(arguments)
        .ok()
        .and_then(|value| within_limit(&value));
    shortened
        .unwrap_or_else(|| serde_json::json!({"left_out": spec.reference.to_string()}).to_string())
}

fn with_short_strings(value: &Value, spec: Spec) -> Value {
    match value {
        Value::String(text) if tokens::count_within(text, spec.limit.max(16)).is_none() => {
            shorten_at(text, spec, false).into()
        }
        Value::Array(items) => items
            .iter()
            .map(|item| with_short_strings(item, spec))
            .collect(),
        Value::Object(fields) => fields
            .iter()
            .map(|(key, field)| (key.clone(), with_short_strings(field, spec)))
            .collect(),
        other => other.clone(),
    }
}
