//! For the fields of a list's items that have only a few values, such as a status: how often each
//! value occurs, and which items have a rare one.

use super::sheet::Ranks;
use crate::engine::path;
use crate::json;
use crate::text::{counted, one_line};

pub const TALLY_RANKS: Ranks = Ranks { first: 1, step: 4 };
pub const RARE_RANKS: Ranks = Ranks { first: 2, step: 1 };

/// A field with more values is a name or an id, and no category.
const MOST_VALUES: usize = 12;
/// A value is rare where the usual one occurs this many times as often.
const RARITY: usize = 10;
/// In characters. A longer value is clipped.
const LONGEST_VALUE: usize = 48;
/// Each tally takes the room of about one item.
const MOST_TALLIES: usize = 3;
/// More would leave no room for an ordinary item.
const MOST_RARE_ITEMS: usize = 8;
/// So many items of one rare value come before those of the next. More would crowd that one out.
const FIRST_ITEMS: usize = 3;

/// The values of one field.
pub struct Tally {
    /// The way from an item to the field, such as `.status`.
    field: String,
    values: Vec<Value>,
}

struct Value {
    json: String,
    count: usize,
    /// Where the first items with this value are.
    places: Vec<usize>,
}

/// The fields of a list that are categories, the most telling first.
pub struct Tallies {
    tallies: Vec<Tally>,
    pub items: usize,
}

/// A rare value of a field.
struct Rare<'a> {
    tally: &'a Tally,
    value: &'a Value,
    /// Lowest where the value tells most: few items have it, and its field has few other rare ones.
    commonness: usize,
}

/// An item with a rare value.
pub struct RareItem {
    pub place: usize,
    /// Such as `status: "failed"`.
    pub reason: String,
}

impl Tally {
    pub fn new(field: String) -> Self {
        Self {
            field,
            values: Vec::new(),
        }
    }

    /// Whether the field may still turn out to be a category.
    pub fn is_open(&self) -> bool {
        self.values.len() <= MOST_VALUES
    }

    /// Counts the value of the item at `place`.
    pub fn add(&mut self, json: &str, place: usize) {
        if !self.is_open() {
            return;
        }
        let Some(value) = self.values.iter_mut().find(|value| value.json == json) else {
            self.values.push(Value {
                json: json.to_owned(),
                count: 1,
                places: vec![place],
            });
            return;
        };
        value.count += 1;
        if value.places.len() < MOST_RARE_ITEMS {
            value.places.push(place);
        }
    }

    /// The field's values differ, but most items repeat one. To lack the field counts as a value.
    fn is_category(&self, items: usize) -> bool {
        let values = self.values.len() + usize::from(self.lacking(items) > 0);
        self.is_open() && values > 1 && values * 2 < items
    }

    fn lacking(&self, items: usize) -> usize {
        items.saturating_sub(self.values.iter().map(|value| value.count).sum())
    }

    fn rare_values(&self, items: usize) -> Vec<Rare<'_>> {
        let counts = self.values.iter().map(|value| value.count);
        let usual = counts.fold(self.lacking(items), usize::max);
        let rare = self
            .values
            .iter()
            .filter(|value| value.count * RARITY <= usual);
        let siblings = rare.clone().count();
        rare.map(|value| Rare {
            tally: self,
            value,
            commonness: value.count * siblings,
        })
        .collect()
    }

    fn name(&self) -> &str {
        if self.field.is_empty() {
            "@"
        } else {
            self.field.trim_start_matches('.')
        }
    }

    fn line(&self) -> String {
        let counts: Vec<String> = self.values.iter().map(Value::with_count).collect();
        format!("Values of {}: {}", self.name(), counts.join(", "))
    }
}

impl Value {
    fn with_count(&self) -> String {
        format!("{} in {}", self.clipped(), counted(self.count, "item"))
    }

    fn clipped(&self) -> String {
        one_line(&self.json, LONGEST_VALUE)
    }

    /// The value as a path would write it, if it is short and plain.
    fn literal(&self) -> Option<String> {
        match &*self.json {
            json if json.len() > LONGEST_VALUE => None,
            json @ ("true" | "false" | "null") => Some(json.into()),
            json if json.parse::<i32>().is_ok() => Some(json.into()),
            json => json::string(json).map(|text| path::quoted(&text)),
        }
    }
}

impl Tallies {
    pub fn new(mut tallies: Vec<Tally>, items: usize) -> Self {
        // In a short list, every field has few values.
        tallies.retain(|tally| items > MOST_VALUES && tally.is_category(items));
        for tally in &mut tallies {
            tally.values.sort_by_key(|value| value.count);
        }
        tallies.sort_by_cached_key(|tally| {
            let rarest = tally.rare_values(items).into_iter().next();
            rarest.map_or(usize::MAX, |rare| rare.commonness)
        });
        Self { tallies, items }
    }

    pub fn lines(&self) -> impl Iterator<Item = String> {
        self.tallies.iter().take(MOST_TALLIES).map(Tally::line)
    }

    /// The most telling first.
    pub fn rare_items(&self) -> Vec<RareItem> {
        let rare_values = self.rare_values();
        let mut found: Vec<RareItem> = Vec::new();
        for per_value in [FIRST_ITEMS, MOST_RARE_ITEMS] {
            for Rare { tally, value, .. } in &rare_values {
                for &place in value.places.iter().take(per_value) {
                    let is_new = found.iter().all(|item| item.place != place);
                    if is_new && found.len() < MOST_RARE_ITEMS {
                        let reason = format!("{}: {}", tally.name(), value.clipped());
                        found.push(RareItem { place, reason });
                    }
                }
            }
        }
        found
    }

    /// The segment of a path that selects the items with a rare value.
    pub fn filter(&self) -> Option<String> {
        self.rare_values().iter().find_map(Rare::filter)
    }

    fn rare_values(&self) -> Vec<Rare<'_>> {
        let tallies = self.tallies.iter();
        let mut all: Vec<Rare<'_>> = tallies
            .flat_map(|tally| tally.rare_values(self.items))
            .collect();
        all.sort_by_key(|rare| rare.commonness);
        all
    }
}

impl Rare<'_> {
    fn filter(&self) -> Option<String> {
        Some(format!(
            "[?@{} == {}]",
            self.tally.field,
            self.value.literal()?
        ))
    }
}
