//! Reading an export. All of it is checked before any of it is stored.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufRead, BufReader, Seek};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value as Json;

use super::{Ending, Heading, ROWS_AT_ONCE, TABLES, Type, names};
use crate::db::{Durability, MIGRATIONS, Statement, Value, places, sql};
use crate::engine::facts::Profile;
use crate::engine::memory::log::Entry;
use crate::model::{Digest, UserName};
use crate::state::erasure::change_facts;
use crate::state::records::encode;
use crate::state::tables::erased::Barrier;
use crate::state::tables::passages;
use crate::state::tables::quotes::{self, Quoted};
use crate::state::{Access, Origin, Owner, Store, UNNAMED_TENANT, retention};

struct Line {
    /// Of a row that is somebody's data, as a total is not.
    owner: Option<Owner>,
    content: Content,
}

enum Content {
    Facts(Profile),
    Passage(Box<Entry>),
    /// With its conversation, where it may quote memory.
    Other(Statement, Option<String>),
}

/// Adds what the store lacks, so that importing twice changes nothing. Returns the number of rows.
pub async fn import(store: &Store, file: &File, new_tenant: Option<String>) -> Result<usize> {
    let ((heading, lines), mut tenants) = (read(file, None)?, BTreeSet::new());
    for line in lines {
        tenants.extend(line?.owner.map(|owner| owner.tenant));
    }
    match new_tenant {
        Some(_) => ensure!(
            tenants.len() <= 1,
            "it holds {} tenants; export each with --tenant",
            tenants.len()
        ),
        None => admit(&store.access, heading.key, &tenants).await?,
    }

    let (mut rows, mut pending) = (
        0,
        Vec::from_iter((heading.weir_export < 3).then(retention::grace)),
    );
    for line in read(file, new_tenant.as_deref())?.1 {
        let Line { owner, content } = line?;
        let origin = Origin::of(&owner.unwrap_or_default());
        match content {
            Content::Facts(theirs) => {
                change_facts(store, &origin, |profile| profile.absorb(theirs.clone())).await?
            }
            // The same passage may still be here under its old tenant.
            Content::Passage(entry) if new_tenant.is_some() => pending.push(passages::insert(
                &origin,
                &Barrier::default(),
                &passages::with_new_id(*entry),
            )),
            Content::Passage(entry) => {
                pending.push(passages::insert(&origin, &Barrier::default(), &entry))
            }
            Content::Other(insert, quoting) => {
                pending.extend(quoting.map(|conversation| {
                    quotes::add(
                        &Origin {
                            conversation,
                            ..origin
                        },
                        Quoted::Anything,
                    )
                    .1
                }));
                pending.push(insert);
            }
        }
        rows += 1;
        if pending.len() >= ROWS_AT_ONCE {
            store
                .access
                .write(std::mem::take(&mut pending), Durability::Written)
                .await?;
        }
    }
    store.access.write(pending, Durability::Synced).await?;
    Ok(rows)
}

/// Takes over the file's hashing key where the store is empty. Fails where no request could find `tenants`.
async fn admit(access: &Access, key: Option<Digest>, tenants: &BTreeSet<String>) -> Result<()> {
    const OWNED: [&str; 3] = ["profiles", "conversations", "passages"];
    if let Some(key) = key {
        let is_empty = OWNED
            .map(|table| format!("NOT EXISTS (SELECT 1 FROM {table})"))
            .join(" AND ");
        let adopt = sql!(
            format!("UPDATE settings SET value = $1 WHERE name = 'key' AND {is_empty}"),
            key
        );
        if key == access.key() || access.write(vec![adopt], Durability::Synced).await? == [1] {
            return Ok(());
        }
    }
    for tenant in tenants
        .iter()
        .filter(|tenant| tenant.starts_with(UNNAMED_TENANT))
    {
        let rows = OWNED
            .iter()
            .chain(&["ledger"])
            .map(|table| format!("SELECT tenant FROM {table} WHERE tenant = $1"));
        let is_known = sql!(
            format!("{} LIMIT 1", rows.collect::<Vec<_>>().join(" UNION ALL ")),
            &**tenant
        );
        ensure!(
            !access.rows(is_known).await?.is_empty(),
            "nothing was imported, since no request would find it: its tenant {tenant} is a credential hashed with another \
                 store's key. Import a whole export into an empty store, or give one tenant's credential with --key"
        );
    }
    Ok(())
}

/// The lines end on an error where the file is not whole.
fn read<'a>(
    mut file: &'a File,
    new_tenant: Option<&'a str>,
) -> Result<(Heading, impl Iterator<Item = Result<Line>>)> {
    file.rewind()?;
    let lines = BufReader::new(crate::files::decoded(file)).lines().zip(1..);
    let mut lines =
        lines.filter(|(line, _)| line.as_ref().map_or(true, |line| !line.trim().is_empty()));
    let first = lines.next().context("the file is empty")?.0?;
    let heading: Heading = serde_json::from_str(&first)
        .ok()
        .context("line 1: this is not a file from `weir export`")?;
    ensure!(
        heading.weir_export <= MIGRATIONS.len(),
        "a newer weir wrote this file; upgrade this one"
    );
    let (format, mut rows, mut stated) = (heading.weir_export, 0, None);
    let next = move || loop {
        let Some((line, number)) = lines.next() else {
            let is_whole = format < 3 || stated == Some(rows);
            return (!is_whole).then(|| {
                Err(anyhow::anyhow!(
                    "it is incomplete: lines are missing, so nothing was imported"
                ))
            });
        };
        match line
            .as_ref()
            .ok()
            .and_then(|line| serde_json::from_str::<Ending>(line).ok())
        {
            Some(ending) => stated = Some(ending.rows),
            None => {
                rows += 1;
                let parsed = line
                    .map_err(Into::into)
                    .and_then(|line| parse(&line, format, new_tenant));
                return Some(parsed.with_context(|| {
                    format!("line {number} is damaged, so nothing was imported")
                }));
            }
        }
    };
    Ok((heading, std::iter::from_fn(next)))
}

fn parse(line: &str, format: usize, new_tenant: Option<&str>) -> Result<Line> {
    let mut line: Json = serde_json::from_str(line)?;
    let table = TABLES
        .iter()
        .find(|table| line["table"] == table.name)
        .context("it names no table")?;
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
    let owner = line["tenant"].as_str().zip(line["person"].as_str());
    let owner = owner.map(|(tenant, user)| Owner {
        tenant: tenant.into(),
        user: UserName::parse(user),
    });
    let content = match table.name {
        "profiles" => Content::Facts(serde_json::from_value(line["body"].take())?),
        "passages" => {
            let follows = line["follows"].as_i64().unwrap_or_default();
            let passage = serde_json::from_value::<passages::Row>(line)?.into();
            Content::Passage(Box::new(Entry {
                passage,
                follows,
                is_newest: true,
            }))
        }
        name => {
            let insert = format!(
                "INSERT INTO {name} ({}) VALUES ({}) ON CONFLICT DO NOTHING",
                names(table.columns()),
                places(row.len())
            );
            let quoting = line["conversation"]
                .as_str()
                .filter(|_| name == "records" && (line["person"] != "" || line["kind"] == "round"));
            Content::Other(
                Statement {
                    sql: insert.into(),
                    parameters: row,
                },
                quoting.map(String::from),
            )
        }
    };
    Ok(Line { owner, content })
}
