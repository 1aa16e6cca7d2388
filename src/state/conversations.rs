//! The list of conversations and the totals of routes, which are for people to look at.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use super::{Origin, Store};
use crate::db::{Row, Statement, sql};
use crate::text::tokens::Tokens;

/// One request, or a new title, to add to its conversation's row.
#[derive(Default)]
pub struct Activity {
    pub origin: Arc<Origin>,
    pub route: String,
    pub model: String,
    /// Empty to keep the title that there is.
    pub title: String,
    pub at: i64,
    pub received: Tokens,
    pub forwarded: Tokens,
    pub compacted: bool,
}

impl Activity {
    pub(super) fn statement(&self) -> Statement {
        let Origin { owner, conversation, .. } = &*self.origin;
        let insert = sql!(
            "INSERT INTO conversations SELECT $1, $2, $3, $4, $5, $6, $7, $7, 1, $8, $9, $10",
            &**conversation,
            &*owner.tenant,
            &*owner.user,
            &*self.route,
            &*self.model,
            &*self.title,
            self.at,
            self.received,
            self.forwarded,
            usize::from(self.compacted)
        );
        let on_conflict = "ON CONFLICT (id) DO UPDATE SET model = $5, \
             title = CASE WHEN $6 = '' THEN conversations.title ELSE $6 END, updated = $7, requests = conversations.requests + 1, \
             received = conversations.received + $8, forwarded = conversations.forwarded + $9, compactions = conversations.compactions + $10";
        self.origin.unless_erased(insert, on_conflict)
    }
}

/// Counters by name.
#[derive(Debug, Default)]
pub struct Totals(Vec<(std::borrow::Cow<'static, str>, usize)>);

impl Totals {
    pub fn of(counters: &[(&'static str, usize)]) -> Self {
        Self(counters.iter().filter(|(_, value)| *value > 0).map(|(name, value)| ((*name).into(), *value)).collect())
    }

    pub fn get(&self, name: &str) -> usize {
        self.0.iter().find(|(known, _)| known == name).map_or(0, |(_, value)| *value)
    }

    /// In the order of their names.
    pub fn iter(&self) -> impl Iterator<Item = (&str, usize)> {
        self.0.iter().map(|(name, value)| (&**name, *value)).collect::<BTreeMap<_, _>>().into_iter()
    }

    pub(super) fn add(&mut self, other: &Self) {
        for (name, value) in &other.0 {
            match self.0.iter_mut().find(|(known, _)| known == name) {
                Some((_, total)) => *total += value,
                None => self.0.push((name.clone(), *value)),
            }
        }
    }
}

#[derive(Serialize)]
pub struct Summary {
    pub id: String,
    pub tenant: String,
    pub user: String,
    route: String,
    model: String,
    title: String,
    started: Timestamp,
    updated: Timestamp,
    requests: i64,
    tokens_received: i64,
    tokens_forwarded: i64,
    compactions: i64,
}

impl Summary {
    fn of(row: &Row) -> Self {
        let text = |column: usize| row[column].text().to_owned();
        let time = |column: usize| Timestamp::from_millisecond(row[column].number()).unwrap_or_default();
        Self {
            id: text(0),
            tenant: text(1),
            user: text(2),
            route: text(3),
            model: text(4),
            title: text(5),
            started: time(6),
            updated: time(7),
            requests: row[8].number(),
            tokens_received: row[9].number(),
            tokens_forwarded: row[10].number(),
            compactions: row[11].number(),
        }
    }
}

impl Store {
    /// The most recently active first; of one user, or of all for an empty one.
    pub async fn conversations(&self, user: &str, limit: usize, offset: usize) -> Result<Vec<Summary>> {
        let filter = super::of_user(user);
        let query = sql!(
            format!("SELECT * FROM conversations WHERE {filter} ORDER BY updated DESC, id LIMIT $2 OFFSET $3"),
            user,
            limit,
            offset
        );
        Ok(self.read(query).await?.iter().map(Summary::of).collect())
    }

    pub async fn conversation(&self, id: &str) -> Result<Option<Summary>> {
        Ok(self.read(sql!("SELECT * FROM conversations WHERE id = $1", id)).await?.first().map(Summary::of))
    }

    pub async fn totals(&self) -> Result<BTreeMap<String, Totals>> {
        let mut routes: BTreeMap<String, Totals> = BTreeMap::new();
        for row in self.read(sql!("SELECT route, name, value FROM totals")).await? {
            routes
                .entry(row[0].text().to_owned())
                .or_default()
                .0
                .push((row[1].text().to_owned().into(), row[2].number() as usize));
        }
        Ok(routes)
    }
}
