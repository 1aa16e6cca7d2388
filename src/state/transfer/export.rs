//! Writing an export, in today's format whichever the store has.

use std::io::Write;

use anyhow::Result;
use serde_json::{Value as Json, json};

use super::{Ending, Heading, ROWS_AT_ONCE, TABLES, Table, Type, names};
use crate::db::{MIGRATIONS, Statement, Value, places};
use crate::state::records::decode;
use crate::state::{Access, now};

/// What to export. Empty fields select everything.
#[derive(Default)]
pub struct Selection {
    pub tenant: String,
    pub user: String,
    pub conversation: String,
    pub omits_key: bool,
}

/// Returns the number of rows.
pub async fn export(access: &Access, selection: &Selection, out: &mut impl Write) -> Result<usize> {
    let key = (!selection.omits_key).then(|| access.key());
    writeln!(
        out,
        "{}",
        json!(Heading {
            weir_export: MIGRATIONS.len(),
            key
        })
    )?;
    let mut rows = 0;
    for table in TABLES.iter().filter(|table| table.since <= access.format()) {
        if let Some(filters) = selection.filters(table) {
            rows += export_table(access, table, &filters, out).await?;
        }
    }
    if access.format() < 3 && key.is_some() {
        let (name, value) = crate::state::retention::grace_from(now());
        writeln!(
            out,
            "{}",
            json!({"table": "retention", "name": name, "value": value})
        )?;
        rows += 1;
    }
    writeln!(out, "{}", json!(Ending { rows }))?;
    Ok(rows)
}

async fn export_table(
    access: &Access,
    table: &Table,
    filters: &[(&str, &String)],
    out: &mut impl Write,
) -> Result<usize> {
    let columns = || table.columns_in(access.format()).into_iter();
    let key = names(columns().take(table.key_length));
    let conditions =
        filters.iter().zip(table.key_length + 1..).map(|((column, _), place)| match (table.name, *column) {
            ("records", "conversation") if access.format() > 2 => {
                format!(
                    " AND (conversation = ${place} OR id IN (SELECT record FROM holders WHERE conversation = ${place}))"
                )
            }
            _ => format!(" AND {column} = ${place}"),
        });
    let query = format!(
        "SELECT {} FROM {} WHERE ({key}) >= ({}){} ORDER BY {key} LIMIT {ROWS_AT_ONCE} + 1",
        names(columns()),
        table.name,
        places(table.key_length),
        conditions.collect::<String>(),
    );
    let lowest = |(_, kind): (&str, Type)| {
        if kind == Type::Number {
            Value::Number(0)
        } else {
            "".into()
        }
    };
    let (mut from, mut count): (Vec<Value>, _) =
        (columns().take(table.key_length).map(lowest).collect(), 0);
    loop {
        let parameters = from
            .into_iter()
            .chain(filters.iter().map(|(_, value)| value.as_str().into()))
            .collect();
        let rows = access
            .rows(Statement {
                sql: query.clone().into(),
                parameters,
            })
            .await?;
        for row in rows.iter().take(ROWS_AT_ONCE) {
            let mut line = json!({"table": table.name});
            for ((name, _), value) in columns().zip(&row.values) {
                line[name] = match value {
                    Value::Number(number) => (*number).into(),
                    Value::Text(text) => text.as_str().into(),
                    Value::Bytes(body) => decode::<Json>(body)?,
                };
            }
            table.upgrade(&mut line, access.format());
            writeln!(out, "{line}")?;
            count += 1;
        }
        let Some(next) = rows.get(ROWS_AT_ONCE) else {
            return Ok(count);
        };
        from = next.values[..table.key_length].to_vec();
    }
}

impl Selection {
    /// Columns with the values that they must have. `None` where the table has no rows of this selection.
    fn filters(&self, table: &Table) -> Option<Vec<(&'static str, &String)>> {
        let has = |column: &'static str| {
            table
                .columns()
                .any(|(name, _)| name == column)
                .then_some(column)
        };
        let of_conversation = if table.name == "conversations" {
            Some("id")
        } else {
            has("conversation")
        };
        let all = [
            (has("person").and(has("tenant")), &self.tenant),
            (has("person"), &self.user),
            (of_conversation, &self.conversation),
        ];
        all.into_iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(column, value)| Some((column?, value)))
            .collect()
    }
}
