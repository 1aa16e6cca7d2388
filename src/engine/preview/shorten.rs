//! Shortening as a last resort: as much of the text as fits, from both of its ends.

use serde_json::Value;

use super::spec::{Spec, bare};
use crate::text::allowance::Allowance;
use crate::text::grouped;
use crate::text::tokens::{self, Tokens};

/// The most that the note in the middle of a shortened text costs.
const NOTE_TOKENS: Tokens = 44;
/// A string up to this long costs little more than the bare reference that would replace it.
const SHORT_STRING: Tokens = 16;

/// At most `spec.limit` tokens, or the bare reference.
pub fn shorten(text: &str, spec: Spec) -> String {
    let mut allowance = Allowance::new(spec.limit);
    if !allowance.try_spend(NOTE_TOKENS) {
        return bare(spec.reference);
    }
    // The start gets a little more, since it says what the text is.
    let head = tokens::head(text, allowance.left() * 3 / 5);
    let tail = tokens::tail(&text[head.len()..], allowance.left() * 2 / 5);
    let omitted = grouped(text[head.len()..text.len() - tail.len()].chars().count());
    let hint = if spec.recall {
        format!("; weir_read it from offset {}", head.chars().count())
    } else {
        String::new()
    };
    let reference = spec.reference;
    format!("{head}\n[… {omitted} characters left out: {reference}{hint} …]\n{tail}")
}

/// A call's arguments with their long strings shortened. JSON stays JSON, and keeps its keys where
/// it can.
pub fn shorten_arguments(arguments: &str, spec: Spec) -> String {
    if !arguments.trim_start().starts_with(['{', '[']) {
        return shorten(arguments, spec);
    }
    if let Ok(value) = serde_json::from_str(arguments)
        && let Some(json) = shorten_json(&value, spec)
    {
        return json;
    }
    serde_json::json!({"left_out": spec.reference.to_string()}).to_string()
}

/// Escapes make a string dearer inside JSON, so the limit for each string is found by trying.
fn shorten_json(value: &Value, spec: Spec) -> Option<String> {
    // An offset within one string would be of no use for reading the arguments back.
    let mut per_string = Spec {
        recall: false,
        ..spec
    };
    loop {
        let json = with_short_strings(value, per_string).to_string();
        let has_reference = json.contains("weir:");
        if has_reference && tokens::count_within(&json, spec.limit).is_some() {
            return Some(json);
        }
        if per_string.limit == 0 {
            return None;
        }
        per_string.limit = per_string.limit * 3 / 4;
    }
}

fn with_short_strings(value: &Value, spec: Spec) -> Value {
    match value {
        Value::String(text)
            if tokens::count_within(text, spec.limit.max(SHORT_STRING)).is_none() =>
        {
            shorten(text, spec).into()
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
