//! Export and import, as JSON Lines: a heading, then one line for each row.

use std::io::{BufRead, Write};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};

use super::records::{decode, encode};
use super::{Origin, Owner, Store, ledger, memory};
use crate::db::{Durability, MIGRATIONS, Statement, Value, places, sql};
use crate::engine::facts::Profile;
use crate::model::Digest;

const ROWS_AT_ONCE: usize = 200;

#[derive(Clone, Copy)]
enum Type {
    Text,
    Number,
    Body,
}

struct Table {
    name: &'static str,
    /// The first `key_length` columns are the primary key.
    columns: &'static [(&'static str, Type)],
    key_length: usize,
    /// Numbers that follow the columns.
    counters: &'static [&'static str],
    /// The column that names a row's conversation.
    conversation: Option<&'static str>,
}

const TABLES: [Table; 7] = {
    use Type::{Body, Number, Text};
    [
        Table {
            name: "profiles",
            counters: &[],
            columns: &[("tenant", Text), ("person", Text), ("version", Number), ("body", Body)],
            key_length: 2,
            conversation: None,
        },
        Table {
            name: "conversations",
            columns: &[
                ("id", Text),
                ("tenant", Text),
                ("person", Text),
                ("route", Text),
                ("model", Text),
                ("title", Text),
                ("started", Number),
                ("updated", Number),
                ("messages", Number),
                ("shown", Text),
            ],
            counters: ledger::COLUMNS.split_at(ledger::OF_CONVERSATION).0,
            key_length: 1,
            conversation: Some("id"),
        },
        Table {
            name: "records",
            counters: &[],
            columns: &[
                ("id", Text),
                ("kind", Text),
                ("tenant", Text),
                ("person", Text),
                ("conversation", Text),
                ("at", Number),
                ("size", Number),
                ("body", Body),
            ],
            key_length: 1,
            conversation: Some("conversation"),
        },
        Table {
            name: "fact_uses",
            counters: &[],
            columns: &[
                ("person", Text),
                ("tenant", Text),
                ("fact", Text),
                ("uses", Number),
                ("searches", Number),
                ("used_at", Number),
            ],
            key_length: 3,
            conversation: None,
        },
        // In the order in which `memory::passage` reads them. Their terms and vectors are made anew.
        Table {
            name: "passages",
            counters: &[],
            columns: &[
                ("id", Number),
                ("reference", Number),
                ("conversation", Text),
                ("thread", Text),
                ("place", Number),
                ("at", Number),
                ("voice", Text),
                ("speaker", Text),
                ("tags", Text),
                ("words", Text),
                ("uses", Number),
                ("used_at", Number),
                ("tenant", Text),
                ("person", Text),
            ],
            key_length: 1,
            conversation: Some("conversation"),
        },
        Table {
            name: "ledger",
            columns: &[("day", Text), ("route", Text), ("model", Text), ("tenant", Text)],
            counters: &ledger::COLUMNS,
            key_length: 4,
            conversation: None,
        },
        Table {
            name: "totals",
            counters: &[],
            columns: &[("route", Text), ("name", Text), ("value", Number)],
            key_length: 2,
            conversation: None,
        },
    ]
};

#[derive(Deserialize, Serialize)]
struct Heading {
    weir_export: usize,
    /// Without the hashing key, no credential or history would find its data again.
    key: Option<Digest>,
}

/// What to export. Empty fields select everything.
#[derive(Default)]
pub struct Selection {
    pub tenant: String,
    pub user: String,
    pub conversation: String,
    pub omits_key: bool,
}

pub struct Imported {
    pub rows: usize,
    /// The store keeps its own key, so data of tenants that are hashed credentials will not be found by them.
    pub key_differs: bool,
}

impl Store {
    /// Returns the number of rows.
    pub async fn export(&self, selection: &Selection, out: &mut impl Write) -> Result<usize> {
        writeln!(
            out,
            "{}",
            serde_json::to_string(&Heading {
                weir_export: MIGRATIONS.len(),
                key: (!selection.omits_key).then(|| self.key())
            })?
        )?;
        let mut count = 0;
        for table in &TABLES {
            let has_owner = table.columns.iter().any(|(name, _)| *name == "person");
            let filters = [
                (has_owner.then_some("tenant"), &selection.tenant),
                (has_owner.then_some("person"), &selection.user),
                (table.conversation, &selection.conversation),
            ];
            let Some(filters) = filters
                .into_iter()
                .filter(|(_, value)| !value.is_empty())
                .map(|(column, value)| Some((column?, value)))
                .collect::<Option<Vec<_>>>()
            else {
                continue;
            };
            let key = table.names(table.key_length);
            let conditions: String = filters
                .iter()
                .zip(table.key_length + 1..)
                .map(|((column, _), place)| format!(" AND {column} = ${place}"))
                .collect();
            let query = format!(
                "SELECT {} FROM {} WHERE ({key}) >= ({}){conditions} ORDER BY {key} LIMIT {ROWS_AT_ONCE} + 1",
                table.names(usize::MAX),
                table.name,
                places(table.key_length)
            );
            let lowest =
                |(_, column): &(&str, Type)| if matches!(column, Type::Number) { Value::Number(0) } else { "".into() };
            let mut from: Vec<Value> = table.columns[..table.key_length].iter().map(lowest).collect();
            loop {
                let parameters =
                    from.into_iter().chain(filters.iter().map(|(_, value)| value.as_str().into())).collect();
                let rows = self.read(Statement { sql: query.clone().into(), parameters }).await?;
                for row in rows.iter().take(ROWS_AT_ONCE) {
                    writeln!(out, "{}", table.line(row)?)?;
                }
                count += rows.len().min(ROWS_AT_ONCE);
                let Some(next) = rows.get(ROWS_AT_ONCE) else { break };
                from = next[..table.key_length].to_vec();
            }
        }
        Ok(count)
    }

    /// Adds what the store lacks, so that importing twice changes nothing.
    pub async fn import(&self, input: impl BufRead) -> Result<Imported> {
        let mut lines =
            input.lines().zip(1..).filter(|(line, _)| line.as_ref().map_or(true, |line| !line.trim().is_empty()));
        let first = lines.next().context("the file is empty")?.0?;
        let heading: Heading = serde_json::from_str(first.trim_start_matches('\u{feff}'))
            .ok()
            .context("line 1: this is not a file from `weir export`")?;
        ensure!(heading.weir_export <= MIGRATIONS.len(), "a newer weir wrote this file; upgrade this one");
        let key_differs = match heading.key.filter(|key| *key != self.key()) {
            Some(key) => {
                let adopt = "UPDATE settings SET value = $1 WHERE name = 'key' AND NOT EXISTS (SELECT 1 FROM profiles) AND NOT EXISTS (SELECT 1 FROM conversations) AND NOT EXISTS (SELECT 1 FROM passages)";
                self.write(vec![sql!(adopt, key)], Durability::Synced).await? == [0]
            }
            None => false,
        };
        let (mut rows, mut pending) = (0, Vec::new());
        for (line, number) in lines {
            let (table, mut row) = parse(&line?).with_context(|| format!("line {number} is damaged"))?;
            if table.name == "profiles" {
                let owner = Owner { tenant: row[0].text().into(), user: row[1].text().into() };
                let theirs: Profile = decode(row[3].bytes()).with_context(|| format!("line {number} is damaged"))?;
                self.change_profile(&Origin::of(&owner), |profile| profile.absorb(theirs.clone())).await?;
            } else if table.name == "passages" {
                let owner = Owner { tenant: row[12].text().into(), user: row[13].text().into() };
                pending.push(memory::insert(&Origin::of(&owner), &memory::passage(&row)));
            } else {
                let insert = format!(
                    "INSERT INTO {} ({}) VALUES ({}) ON CONFLICT DO NOTHING",
                    table.name,
                    table.names(row.len()),
                    places(row.len())
                );
                pending.push(Statement { sql: insert.into(), parameters: std::mem::take(&mut row) });
            }
            rows += 1;
            if pending.len() == ROWS_AT_ONCE {
                self.write(std::mem::take(&mut pending), Durability::Written).await?;
            }
        }
        self.write(pending, Durability::Synced).await?;
        Ok(Imported { rows, key_differs })
    }
}

impl Table {
    fn all_columns(&self) -> impl Iterator<Item = (&'static str, Type)> {
        self.columns.iter().copied().chain(self.counters.iter().map(|name| (*name, Type::Number)))
    }

    /// Those of the first `count` columns.
    fn names(&self, count: usize) -> String {
        self.all_columns().take(count).map(|(name, _)| name).collect::<Vec<_>>().join(", ")
    }

    fn line(&self, row: &[Value]) -> Result<Json> {
        let mut line = Map::from_iter([("table".to_owned(), self.name.into())]);
        for ((name, _), value) in self.all_columns().zip(row) {
            let json = match value {
                Value::Number(number) => (*number).into(),
                Value::Text(text) => text.as_str().into(),
                Value::Bytes(body) => decode(body)?,
            };
            line.insert(name.to_owned(), json);
        }
        Ok(line.into())
    }
}

fn parse(line: &str) -> Result<(&'static Table, Vec<Value>)> {
    let mut line: Json = serde_json::from_str(line)?;
    let table = TABLES.iter().find(|table| line["table"] == table.name).context("it names no table")?;
    if table.name == "conversations" && line.get("shown").is_none() {
        // As the migration from format 1 has it.
        (line["shown"], line["unpriced"]) = ("".into(), line["requests"].clone());
        table.all_columns().for_each(|(name, _)| line[name] = line.get(name).cloned().unwrap_or(0.into()));
    }
    let value = |(name, column): (&str, Type)| match (column, &line[name]) {
        (Type::Text, Json::String(text)) => Ok(text.as_str().into()),
        (Type::Number, json) if json.is_i64() => Ok(json.as_i64().unwrap_or_default().into()),
        (Type::Body, json) if !json.is_null() => Ok(encode(json).into()),
        _ => bail!("`{name}` is missing or has the wrong type"),
    };
    Ok((table, table.all_columns().map(value).collect::<Result<_>>()?))
}
