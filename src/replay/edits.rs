//! Whether the model could still see the text that it went on to edit.

use serde_json::Value;

use crate::json;
use crate::model::{Entry, Kind};

/// A shorter line could be found anywhere.
const SHORTEST_LINE: usize = 12;
/// The arguments in which the edit tools of known agents take the text to replace.
const OLD_TEXT_KEYS: [&str; 5] = ["old_string", "old_str", "oldString", "oldText", "old"];

/// For each edit in a reply, the lines that it replaces, as JSON spells them.
pub fn edited_lines(reply: &[Entry]) -> Vec<Vec<String>> {
    reply
        .iter()
        .filter(|entry| entry.measure.has(Kind::Call))
        .flat_map(|entry| &entry.message().parts)
        .filter(|part| part.kind == Kind::Call)
        .map(|call| replaced_lines(&call.text))
        .filter(|lines| !lines.is_empty())
        .collect()
}

/// How many of the edits rest on text of the history, and how many of those on some that is not
/// shown.
pub fn count(
    edits: &[Vec<String>],
    is_in_history: impl Fn(&str) -> bool,
    is_shown: impl Fn(&str) -> bool,
) -> (usize, usize) {
    let mut all = 0;
    let mut blind = 0;
    for lines in edits {
        let from_history: Vec<_> = lines.iter().filter(|line| is_in_history(line)).collect();
        if !from_history.is_empty() {
            all += 1;
        }
        if from_history.iter().any(|line| !is_shown(line)) {
            blind += 1;
        }
    }
    (all, blind)
}

fn replaced_lines(arguments: &str) -> Vec<String> {
    // A patch may be the whole argument, and no JSON.
    let arguments = serde_json::from_str(arguments).unwrap_or_else(|_| arguments.into());
    let mut old = String::new();
    collect_old_text("", &arguments, &mut old);
    old.lines()
        .map(str::trim)
        .filter(|line| line.len() >= SHORTEST_LINE)
        .map(|line| json::escaped(&json::quote(line)).to_owned())
        .collect()
}

/// Appends to `old` the text that `value`, which stands under `key`, says to replace.
fn collect_old_text(key: &str, value: &Value, old: &mut String) {
    match value {
        Value::String(text) if OLD_TEXT_KEYS.contains(&key) => old.extend([text, "\n"]),
        Value::String(text) if text.contains("*** Update File:") => {
            collect_removed_lines(text, old)
        }
        Value::Array(items) => {
            for item in items {
                collect_old_text(key, item, old);
            }
        }
        Value::Object(fields) => {
            for (key, value) in fields {
                collect_old_text(key, value, old);
            }
        }
        _ => {}
    }
}

fn collect_removed_lines(patch: &str, old: &mut String) {
    // Codex may pass a patch as a string within JavaScript.
    let unescaped = if patch.contains("\n*** Update File:") {
        patch.to_owned()
    } else {
        patch.replace("\\n", "\n").replace("\\\"", "\"")
    };
    for removed in unescaped.lines().filter_map(|line| line.strip_prefix('-')) {
        old.extend([removed, "\n"]);
    }
}
