//! Whether the model could still see the text that it went on to edit.

use serde_json::Value;

use crate::json;
use crate::model::{Entry, Kind};

/// A shorter line could be found anywhere.
const SHORTEST_LINE: usize = 12;
const OLD_TEXT_KEYS: [&str; 5] = ["old_string", "old_str", "oldString", "oldText", "old"];

/// For each edit in a reply, the lines that it replaces, as JSON spells them.
pub fn edited_lines(reply: &[Entry]) -> Vec<Vec<String>> {
    let calls = reply
        .iter()
        .filter(|entry| entry.measure.has(Kind::Call))
        .flat_map(|entry| &entry.message().parts);
    let edits = calls.filter(|part| part.kind == Kind::Call).map(|call| {
        let mut old = String::new();
        old_text(
            "",
            &serde_json::from_str(&call.text).unwrap_or_else(|_| call.text.as_str().into()),
            &mut old,
        );
        let lines = old
            .lines()
            .map(str::trim)
            .filter(|line| line.len() >= SHORTEST_LINE);
        lines
            .map(|line| json::escaped(&json::quote(line)).to_owned())
            .collect::<Vec<_>>()
    });
    edits.filter(|lines| !lines.is_empty()).collect()
}

/// How many of the edits rest on text of the history, and how many of those on some that is not shown.
pub fn count(
    edits: &[Vec<String>],
    is_in_history: impl Fn(&str) -> bool,
    is_shown: impl Fn(&str) -> bool,
) -> (usize, usize) {
    let is_lost = |lines: &Vec<String>| {
        lines
            .iter()
            .filter(|line| is_in_history(line))
            .map(|line| !is_shown(line))
            .reduce(|a, b| a || b)
    };
    edits
        .iter()
        .filter_map(is_lost)
        .fold((0, 0), |(all, lost), is_lost| {
            (all + 1, lost + usize::from(is_lost))
        })
}

fn old_text(key: &str, value: &Value, old: &mut String) {
    match value {
        Value::String(text) if OLD_TEXT_KEYS.contains(&key) => old.extend([text, "\n"]),
        Value::String(text) if text.contains("*** Update File:") => {
            // Codex may pass a patch as a string within JavaScript.
            let patch = if text.contains("\n*** Update File:") {
                text.clone()
            } else {
                text.replace("\\n", "\n").replace("\\\"", "\"")
            };
            old.extend(
                patch
                    .lines()
                    .filter_map(|line| line.strip_prefix('-'))
                    .flat_map(|line| [line, "\n"]),
            );
        }
        Value::Array(items) => items.iter().for_each(|item| old_text(key, item, old)),
        Value::Object(fields) => fields
            .iter()
            .for_each(|(key, value)| old_text(key, value, old)),
        _ => {}
    }
}
