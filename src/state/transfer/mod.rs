//! Export and import, as JSON Lines: a heading, one line for each row, and an ending.

mod export;
mod import;

pub use export::{Selection, export};
pub use import::import;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::ledger;
use crate::engine::memory::passages::POSITIONS;
use crate::model::Digest;

const ROWS_AT_ONCE: usize = 200;
/// Only format 3 has this column. A passage's `sources` count only where it is filled.
const BORROWED: &str = "borrowed";

#[derive(Deserialize, Serialize)]
struct Heading {
    weir_export: usize,
    /// Without the hashing key, no credential or history would find its data again.
    key: Option<Digest>,
}

/// Formats 1 and 2 have none.
#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Ending {
    rows: usize,
}

#[derive(Clone, Copy, Eq, PartialEq)]
enum Type {
    Text,
    Number,
    Body,
}

struct Table {
    name: &'static str,
    /// The format that brought it.
    since: usize,
    /// The first `key_length` are the primary key. Those with `#` are numbers.
    columns: &'static str,
    key_length: usize,
    /// Numbers that follow the columns.
    counters: &'static [&'static str],
}

const TABLES: [Table; 13] = [
    Table {
        name: "profiles",
        since: 1,
        columns: "tenant person #version body",
        key_length: 2,
        counters: &[],
    },
    Table {
        name: "conversations",
        since: 1,
        columns: "id tenant person route model title #started #updated #messages shown unit #held_out",
        key_length: 1,
        counters: ledger::COLUMNS.split_at(ledger::OF_CONVERSATION).0,
    },
    Table {
        name: "records",
        since: 1,
        columns: "id kind tenant person conversation #at #size body",
        key_length: 1,
        counters: &[],
    },
    Table {
        name: "fact_uses",
        since: 2,
        columns: "person tenant fact #uses #searches #used_at",
        key_length: 3,
        counters: &[],
    },
    Table {
        name: "holders",
        since: 3,
        columns: "conversation record tenant person #at",
        key_length: 2,
        counters: &[],
    },
    // Their terms and vectors are made anew.
    Table {
        name: "passages",
        since: 2,
        columns: "#id #reference conversation thread #place #at voice speaker tags words #uses #used_at tenant person #follows \
                  sources #imported_at",
        key_length: 1,
        counters: &[],
    },
    Table {
        name: "ledger",
        since: 2,
        columns: "day route model tenant",
        key_length: 4,
        counters: &ledger::COLUMNS,
    },
    Table {
        name: "misses",
        since: 3,
        columns: "route cause place #requests #tokens #cost",
        key_length: 2,
        counters: &[],
    },
    Table {
        name: "totals",
        since: 1,
        columns: "route name #value",
        key_length: 2,
        counters: &[],
    },
    Table {
        name: "tools",
        since: 3,
        columns: "route name #tokens #calls #at",
        key_length: 2,
        counters: &[],
    },
    Table {
        name: "tool_lists",
        since: 3,
        columns: "route #is_deferred #requests #tokens #cost",
        key_length: 2,
        counters: &[],
    },
    Table {
        name: "erasures",
        since: 3,
        columns: "name #at",
        key_length: 1,
        counters: &[],
    },
    Table {
        name: "retention",
        since: 3,
        columns: "name #value",
        key_length: 1,
        counters: &[],
    },
];

impl Table {
    fn columns(&self) -> impl Iterator<Item = (&'static str, Type)> {
        let typed = |name: &'static str| match name.strip_prefix('#') {
            Some(name) => (name, Type::Number),
            None => (
                name,
                if name == "body" {
                    Type::Body
                } else {
                    Type::Text
                },
            ),
        };
        self.columns
            .split(' ')
            .map(typed)
            .chain(self.counters.iter().map(|name| (*name, Type::Number)))
    }

    /// The columns to read from a store in `format`.
    fn columns_in(&self, format: usize) -> Vec<(&'static str, Type)> {
        let mut columns: Vec<_> = self
            .columns()
            .filter(|(name, _)| self.had(name, format))
            .collect();
        if self.name == "passages" && format == 3 {
            columns.push((BORROWED, Type::Text));
        }
        columns
    }

    /// Whether the table had this column in `format`.
    fn had(&self, column: &str, format: usize) -> bool {
        let is_first_counter = ledger::COLUMNS[..4].contains(&column);
        let is_later = self.counters.contains(&column) && !is_first_counter
            || matches!(column, "messages" | "shown");
        let is_latest = matches!(
            column,
            "follows" | "sources" | "imported_at" | "unit" | "held_out"
        ) || ledger::COLUMNS[ledger::SINCE_FORMAT_3].contains(&column);
        format
            >= if is_latest {
                3
            } else {
                1 + usize::from(is_later)
            }
    }

    /// Fills in what a row of an older format lacks, as the migrations do.
    fn upgrade(&self, line: &mut Json, format: usize) {
        if let Some(place) = line["place"]
            .as_i64()
            .filter(|_| self.name == "passages" && format < 3)
        {
            line["place"] = (place / 64)
                .saturating_mul(POSITIONS as i64)
                .saturating_add(place % 64)
                .into();
        }
        if self.name == "records" && format < 3 {
            let kind = line["kind"].as_str().unwrap_or_default().to_owned();
            super::migration::upgrade_record(&kind, &mut line["body"]);
        }
        let borrowed = line.as_object_mut().and_then(|row| row.remove(BORROWED));
        if borrowed.is_some_and(|stems| stems == "") {
            line["sources"] = "".into();
        }
        for (name, kind) in self.columns().filter(|(name, _)| !self.had(name, format)) {
            line[name] = match kind {
                _ if name == "unpriced" => line["requests"].clone(),
                Type::Number => 0.into(),
                _ => "".into(),
            };
        }
    }
}

fn names(columns: impl Iterator<Item = (&'static str, Type)>) -> String {
    columns.map(|(name, _)| name).collect::<Vec<_>>().join(", ")
}
