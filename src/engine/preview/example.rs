//! The path that a preview shows, as a pattern for the model's own.

use super::tallies::Tallies;
use crate::engine::path;
use crate::json;

/// In bytes. A longer path would take the room of an item, and be no easy pattern.
const LONGEST_EXAMPLE: usize = 160;

/// A path from `list` to its items with a rare value, or else to one field of each. `fields` are
/// the keys and values of its first item. A number suits best, since its answer has totals, and
/// the last number is seldom an id.
pub fn over_items(
    list: &str,
    tallies: &Tallies,
    fields: &[(impl AsRef<str>, impl AsRef<str>)],
) -> String {
    if let Some(filter) = tallies.filter() {
        return short(format!("{list}{filter}"));
    }
    let number = fields
        .iter()
        .rfind(|(_, value)| json::is_number(value.as_ref()));
    let field = number
        .or(fields.first())
        .map(|(key, _)| path::member(key.as_ref()));
    short(format!("{list}[*]{}", field.unwrap_or_default()))
}

/// `path`, or where it is too long or has a clipped key, one that fits any document.
pub fn short(path: String) -> String {
    if path.len() > LONGEST_EXAMPLE || path.contains('…') {
        "$[*]".into()
    } else {
        path
    }
}

pub fn line(path: &str) -> String {
    format!("A path for weir_read: {path}")
}
