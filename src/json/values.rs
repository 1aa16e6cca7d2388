//! Reads and writes JSON arrays and strings, and parses a value in full where that is needed.

use std::borrow::Cow;
use std::fmt;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde::de::{Deserializer, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

/// The items of an array, as JSON text. `None` for any other value.
pub fn items(json: &str) -> Option<Vec<&str>> {
    if !json.trim_ascii_start().starts_with('[') {
        return None;
    }
    let items: Vec<&RawValue> = serde_json::from_str(json).ok()?;
    Some(items.into_iter().map(RawValue::get).collect())
}

/// An array of items that are JSON text already.
pub fn array(items: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut json = String::new();
    push_array(&mut json, items);
    json
}

/// The text of a JSON string. An unpaired surrogate reads as replacement characters.
pub fn string(json: &str) -> Option<String> {
    if !json.starts_with('"') {
        return None;
    }
    serde_json::Deserializer::from_str(json)
        .deserialize_bytes(LossyVisitor)
        .ok()
}

/// The JSON string for a text.
pub fn quote(text: &str) -> String {
    serde_json::to_string(text).unwrap_or_default()
}

/// The characters between the quotes of a JSON string. Empty for any other value.
pub fn escaped(json: &str) -> &str {
    json.strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'))
        .unwrap_or_default()
}

/// The text of a key, or of anything else that [`escaped`] gives.
pub fn unescaped(escaped: &str) -> Cow<'_, str> {
    if escaped.contains('\\') {
        string(&format!("\"{escaped}\"")).unwrap_or_default().into()
    } else {
        escaped.into()
    }
}

pub fn is_container(json: &str) -> bool {
    json.starts_with(['[', '{'])
}

/// Whether any text is a number as JSON writes one.
pub fn is_number(text: &str) -> bool {
    text.starts_with(|c: char| c == '-' || c.is_ascii_digit())
        && serde_json::from_str::<&RawValue>(text).is_ok_and(|value| value.get() == text)
}

/// Whether a value is `null` or the empty string.
pub fn is_blank(json: &str) -> bool {
    matches!(json, "null" | r#""""#)
}

/// The JSON without white space or needless escapes, which is how a model reads it.
pub fn compact(json: &str) -> String {
    match serde_json::from_str::<Value>(json) {
        Ok(value) => value.to_string(),
        Err(_) => json.to_owned(),
    }
}

/// Parses a value in full. JavaScript may cut a text between the two halves of a character, which
/// serde refuses. Such a half becomes U+FFFD.
pub fn value(json: &str) -> Option<Value> {
    serde_json::from_str(json)
        .or_else(|_| serde_json::from_str(&without_lone_surrogates(json)))
        .ok()
}

/// Every string value in a JSON text, at any depth. `None` where it is no JSON.
pub fn strings_in(json: &str) -> Option<Vec<String>> {
    let mut waiting: Vec<Value> = vec![serde_json::from_str(json).ok()?];
    let mut strings = Vec::new();
    while let Some(value) = waiting.pop() {
        match value {
            Value::String(text) => strings.push(text),
            Value::Array(items) => waiting.extend(items),
            Value::Object(fields) => waiting.extend(fields.into_values()),
            _ => {}
        }
    }
    Some(strings)
}

pub(super) fn push_array(json: &mut String, items: impl IntoIterator<Item = impl AsRef<str>>) {
    json.push('[');
    let start = json.len();
    for item in items {
        if json.len() > start {
            json.push(',');
        }
        json.push_str(item.as_ref());
    }
    json.push(']');
}

fn without_lone_surrogates(json: &str) -> Cow<'_, str> {
    // Whole pairs and escaped backslashes are matched too, lest a part pass for a half.
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i-u)(?<sound>\\ud[89ab]\w\w\\ud[c-f]\w\w|\\\\)|\\ud[89a-f]\w\w")
            .expect("a literal pattern is valid")
    });
    ESCAPE.replace_all(json, |found: &Captures<'_>| {
        found
            .name("sound")
            .map_or("\u{fffd}", |sound| sound.as_str())
            .to_owned()
    })
}

struct LossyVisitor;

impl Visitor<'_> for LossyVisitor {
    type Value = String;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
        Ok(encoding_rs::UTF_8
            .decode_without_bom_handling(bytes)
            .0
            .into_owned())
    }
}
