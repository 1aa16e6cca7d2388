//! Reading an export. All of it is checked before any of it is stored.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufRead, BufReader, Seek};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value as Json;

use super::{Ending, Heading, ROWS_AT_ONCE, TABLES, Table, Type, names};
use crate::db::{Durability, MIGRATIONS, Statement, Value, places, sql};
use crate::engine::facts::Profile;
use crate::engine::memory::log::Entry;
use crate::model::{Digest, UserName};
use crate::state::records::{decode, encode};
use crate::state::{Origin, Owner, Store, UNNAMED_TENANT, memory, retention};

struct Line {
    table: &'static Table,
    row: Vec<Value>,
    /// Of a row that is somebody's data, as a total is not.
    owner: Option<Owner>,
}

impl Store {
    /// Adds what the store lacks, so that importing twice changes nothing. Returns the number of rows.
    pub async fn import(&self, file: &File, new_tenant: Option<String>) -> Result<usize> {
        let (heading, lines) = read(file, None)?;
        let mut tenants = BTreeSet::new();
        for line in lines {
            tenants.extend(line?.owner.map(|owner| owner.tenant));
        }
        match new_tenant {
            Some(_) => ensure!(tenants.len() <= 1, "it holds {} tenants; export each with --tenant", tenants.len()),
            None => self.admit(heading.key, &tenants).await?,
        }

        let (mut rows, mut pending) = (0, Vec::from_iter((heading.weir_export < 3).then(retention::grace)));
        for line in read(file, new_tenant.as_deref())?.1 {
            let Line { table, row, owner } = line?;
            let origin = Origin::of(&owner.unwrap_or_default());
            if table.name == "profiles" {
                let theirs: Profile = decode(row[3].bytes())?;
                self.change_profile(&origin, |profile| profile.absorb(theirs.clone())).await?;
            } else if table.name == "passages" {
                let entry = Entry { passage: memory::passage(&row), follows: row[14].number(), is_newest: true };
                // The same passage may still be here under its old tenant.
                pending.push(memory::insert(
                    &origin,
                    &if new_tenant.is_some() { memory::with_new_id(entry) } else { entry },
                ));
            } else {
                let (name, columns) = (table.name, names(table.columns()));
                let insert =
                    format!("INSERT INTO {name} ({columns}) VALUES ({}) ON CONFLICT DO NOTHING", places(row.len()));
                pending.push(Statement { sql: insert.into(), parameters: row });
            }
            rows += 1;
            if pending.len() >= ROWS_AT_ONCE {
                self.write(std::mem::take(&mut pending), Durability::Written).await?;
            }
        }
        self.write(pending, Durability::Synced).await?;
        Ok(rows)
    }

    /// Takes over the file's hashing key where the store is empty. Fails where no request could find `tenants`.
    async fn admit(&self, key: Option<Digest>, tenants: &BTreeSet<String>) -> Result<()> {
        const OWNED: [&str; 3] = ["profiles", "conversations", "passages"];
        if let Some(key) = key {
            let is_empty = OWNED.map(|table| format!("NOT EXISTS (SELECT 1 FROM {table})")).join(" AND ");
            let adopt = sql!(format!("UPDATE settings SET value = $1 WHERE name = 'key' AND {is_empty}"), key);
            if key == self.key() || self.write(vec![adopt], Durability::Synced).await? == [1] {
                return Ok(());
            }
        }
        for tenant in tenants.iter().filter(|tenant| tenant.starts_with(UNNAMED_TENANT)) {
            let rows =
                OWNED.iter().chain(&["ledger"]).map(|table| format!("SELECT tenant FROM {table} WHERE tenant = $1"));
            let is_known = sql!(format!("{} LIMIT 1", rows.collect::<Vec<_>>().join(" UNION ALL ")), &**tenant);
            ensure!(
                !self.read(is_known).await?.is_empty(),
                "nothing was imported, since no request would find it: its tenant {tenant} is a credential hashed with another \
                 store's key. Import a whole export into an empty store, or give one tenant's credential with --key"
            );
        }
        Ok(())
    }
}

/// The lines end on an error where the file is not whole.
fn read<'a>(mut file: &'a File, new_tenant: Option<&'a str>) -> Result<(Heading, impl Iterator<Item = Result<Line>>)> {
    file.rewind()?;
    let lines = BufReader::new(file).lines().zip(1..);
    let mut lines = lines.filter(|(line, _)| line.as_ref().map_or(true, |line| !line.trim().is_empty()));
    let first = lines.next().context("the file is empty")?.0?;
    let heading: Heading = serde_json::from_str(first.trim_start_matches('\u{feff}'))
        .ok()
        .context("line 1: this is not a file from `weir export`")?;
    ensure!(heading.weir_export <= MIGRATIONS.len(), "a newer weir wrote this file; upgrade this one");
    let (format, mut rows, mut stated) = (heading.weir_export, 0, None);
    let next = move || loop {
        let Some((line, number)) = lines.next() else {
            let is_whole = format < 3 || stated == Some(rows);
            return (!is_whole)
                .then(|| Err(anyhow::anyhow!("it is incomplete: lines are missing, so nothing was imported")));
        };
        match line.as_ref().ok().and_then(|line| serde_json::from_str::<Ending>(line).ok()) {
            Some(ending) => stated = Some(ending.rows),
            None => {
                rows += 1;
                let parsed = line.map_err(Into::into).and_then(|line| parse(&line, format, new_tenant));
                return Some(parsed.with_context(|| format!("line {number} is damaged, so nothing was imported")));
            }
        }
    };
    Ok((heading, std::iter::from_fn(next)))
}

fn parse(line: &str, format: usize, new_tenant: Option<&str>) -> Result<Line> {
    let mut line: Json = serde_json::from_str(line)?;
    let table = TABLES.iter().find(|table| line["table"] == table.name).context("it names no table")?;
    table.upgrade(&mut line, format);
    if let Some(tenant) = new_tenant.filter(|_| line["person"].is_string()) {
        line["tenant"] = tenant.into();
    }
    if let Some(name) = line["person"].as_str().map(UserName::parse) {
        line["person"] = (*name).into();
    }
    let value = |(name, kind): (&str, Type)| match (kind, &line[name]) {
        (Type::Text, Json::String(text)) => Ok(text.as_str().into()),
        (Type::Number, json) if let Some(number) = json.as_i64() => Ok(number.into()),
        (Type::Body, json) if !json.is_null() => Ok(encode(json).into()),
        _ => bail!("`{name}` is missing or has the wrong type"),
    };
    let row: Vec<Value> = table.columns().map(value).collect::<Result<_>>()?;
    if table.name == "profiles" {
        decode::<Profile>(row[3].bytes())?;
    }
    let owner = line["tenant"].as_str().zip(line["person"].as_str());
    Ok(Line {
        table,
        row,
        owner: owner.map(|(tenant, user)| Owner { tenant: tenant.into(), user: UserName::parse(user) }),
    })
}
