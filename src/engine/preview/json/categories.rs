//! Tallies the fields of a list's items, and those of the objects directly inside them.

use foldhash::HashMap;

use super::node::LONGEST_KEY;
use crate::engine::path;
use crate::engine::preview::tallies::{Tallies, Tally};
use crate::json;

/// Bounds memory on items with keys without end.
const MOST_FIELDS: usize = 200;

/// A key of an item, and perhaps a key within its value. With neither, the item itself.
type Keys<'a> = [Option<&'a str>; 2];

pub fn of<'a>(items: impl ExactSizeIterator<Item = &'a str>) -> Tallies {
    let count = items.len();
    let mut fields = Fields::default();
    for (index, item) in items.enumerate() {
        if !json::is_container(item) {
            fields.add([None, None], item, index);
        }
        for (key, value) in json::fields(item) {
            if !value.starts_with('{') {
                fields.add([Some(key), None], value, index);
            }
            for (inner_key, inner_value) in json::fields(value) {
                fields.add([Some(key), Some(inner_key)], inner_value, index);
            }
        }
    }
    Tallies::new(fields.tallies, count)
}

#[derive(Default)]
struct Fields<'a> {
    /// In the order in which the fields first appear.
    tallies: Vec<Tally>,
    positions: HashMap<Keys<'a>, usize>,
}

impl<'a> Fields<'a> {
    fn add(&mut self, keys: Keys<'a>, value: &str, index: usize) {
        // A longer key is data and no name, and would be hashed once for each key within it.
        if keys.iter().flatten().any(|key| key.len() > LONGEST_KEY) {
            return;
        }
        if let Some(&position) = self.positions.get(&keys) {
            self.tallies[position].add(value, index);
        } else if self.tallies.len() < MOST_FIELDS {
            let segments = keys
                .iter()
                .flatten()
                .map(|key| path::member(&json::unescaped(key)));
            let mut tally = Tally::new(segments.collect());
            tally.add(value, index);
            self.positions.insert(keys, self.tallies.len());
            self.tallies.push(tally);
        }
    }
}
