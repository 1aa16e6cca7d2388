//! Puts a JSON value on one line of a preview, with its most telling fields first.

use super::errors;
use super::node::ITEM_BYTES;
use crate::json::{self, is_container};
use crate::text::{clip, names};

/// Bounds the work on a huge object.
const MOST_FIELDS: usize = 200;
/// In characters. Longer fields would leave room for fewer than four.
const LONGEST_FIELD: usize = 100;
/// A longer value without a space is a hash or a token, unless it is a path.
const LONGEST_WORD: usize = 24;

/// The value whole if it is small, and else with its errors first and its long fields clipped.
pub fn abridged(value: &str) -> String {
    let whole = without_indentation(value);
    let fields = json::fields(value);
    if whole.len() <= ITEM_BYTES || fields.is_empty() {
        return clip(&whole, ITEM_BYTES).into_owned();
    }
    let mut fields: Vec<Field> = fields
        .into_iter()
        .take(MOST_FIELDS)
        .map(|(key, value)| Field::new(key, value))
        .collect();
    fields.sort_by_key(|field| (!field.reports_error, field.says_little));
    let texts: Vec<&str> = fields.iter().map(|field| &*field.text).collect();
    clip(&format!("{{{}}}", texts.join(",")), ITEM_BYTES).into_owned()
}

struct Field {
    text: String,
    reports_error: bool,
    says_little: bool,
}

impl Field {
    fn new(key: &str, value: &str) -> Self {
        let text = format!("\"{key}\":{}", without_indentation(value));
        Self {
            reports_error: errors::sign(&text).is_some_and(|sign| sign.start() == 0),
            says_little: says_little(value),
            text: clip(&text, LONGEST_FIELD).into_owned(),
        }
    }
}

/// Links, hashes, nested values and empty ones say least about an item.
fn says_little(value: &str) -> bool {
    let is_opaque = value.len() > LONGEST_WORD
        && !value.contains(' ')
        && !names::find(value).any(names::is_path);
    is_opaque
        || is_container(value)
        || value.starts_with("\"http")
        || matches!(value, "null" | "\"\"")
}

/// Reads only the opening of the value: enough to fill a line, however deeply it is indented.
fn without_indentation(value: &str) -> String {
    let opening = &value[..value.floor_char_boundary(ITEM_BYTES * 16)];
    opening.lines().map(str::trim).collect()
}
