//! For the fields of a list's items that have only a few values, such as a status: how often each
//! value occurs.

use std::collections::BTreeMap;

use crate::json;
use crate::text::counted;

/// A field with more values is a name or an id, and no category.
const MOST_VALUES: usize = 6;
/// A value of this many bytes is a text, and no category.
const LONG_VALUE_BYTES: usize = 32;
/// Bounds memory on items with keys without end.
const MOST_FIELDS: usize = 64;
/// Each tally takes the room of about one item.
const MOST_TALLIES: usize = 3;

/// How many items have each value.
type Tally<'a> = BTreeMap<&'a str, usize>;

pub fn lines(items: &[&str]) -> Vec<String> {
    // In a short list, every field has few values.
    if items.len() <= 2 * MOST_VALUES {
        return Vec::new();
    }
    let mut tallies: BTreeMap<&str, Tally<'_>> = BTreeMap::new();
    for (key, value) in items.iter().flat_map(|item| json::fields(item)) {
        if tallies.len() < MOST_FIELDS || tallies.contains_key(key) {
            let tally = tallies.entry(key).or_default();
            if tally.len() <= MOST_VALUES {
                *tally.entry(value).or_default() += 1;
            }
        }
    }
    tallies
        .iter()
        .filter(|(_, tally)| is_of_categories(tally))
        .take(MOST_TALLIES)
        .map(|(key, tally)| line(key, tally))
        .collect()
}

fn is_of_categories(tally: &Tally<'_>) -> bool {
    (2..=MOST_VALUES).contains(&tally.len()) && tally.keys().all(|value| is_category(value))
}

/// A short string, or a boolean.
fn is_category(value: &str) -> bool {
    value.len() < LONG_VALUE_BYTES && value.starts_with(['"', 't', 'f'])
}

fn line(key: &str, tally: &Tally<'_>) -> String {
    let counts: Vec<String> = tally
        .iter()
        .map(|(value, count)| format!("{value} in {}", counted(*count, "item")))
        .collect();
    format!("Values of {key}: {}", counts.join(", "))
}
