//! The ledger: what passed through weir and what it cost, by day, route, model and tenant.

mod figures;
mod tally;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub use self::tally::{COLUMNS, Counter, OF_CONVERSATION, SINCE_FORMAT_3, Tally};
use crate::db::{Statement, sql};
use crate::state::access::{Access, Order};

pub const DAY_MILLISECONDS: i64 = 86_400_000;

/// Names a row of the ledger.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct LedgerKey {
    /// Since 1970, in UTC.
    pub day: i64,
    pub route: String,
    pub model: String,
    pub tenant: String,
}

#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Grouping {
    Day,
    Route,
    Model,
    Tenant,
}

impl LedgerKey {
    pub fn day_of(at: i64) -> i64 {
        at.div_euclid(DAY_MILLISECONDS)
    }

    fn add(&self, tally: &Tally) -> Statement {
        let text = format!(
            "INSERT INTO ledger (day, route, model, tenant, {}) VALUES ({}) ON CONFLICT (day, \
             route, model, tenant) DO UPDATE SET {}",
            COLUMNS.join(", "),
            crate::db::places(4 + COLUMNS.len()),
            additions("ledger", &COLUMNS)
        );
        let day = jiff::Timestamp::from_millisecond(self.day * DAY_MILLISECONDS)
            .unwrap_or_default()
            .strftime("%Y-%m-%d");
        let mut statement = sql!(
            text,
            &*day.to_string(),
            &*self.route,
            &*self.model,
            &*self.tenant
        );
        statement.parameters.extend(tally.values());
        statement
    }
}

/// For `ON CONFLICT … DO UPDATE SET`.
pub(super) fn additions(table: &str, columns: &[&str]) -> String {
    columns
        .iter()
        .map(|name| format!("{name} = {table}.{name} + excluded.{name}"))
        .collect::<Vec<_>>()
        .join(", ")
}

pub(super) fn sums(columns: &[&str]) -> String {
    columns
        .iter()
        .map(|name| format!("CAST(COALESCE(SUM({name}), 0) AS BIGINT) AS {name}"))
        .collect::<Vec<_>>()
        .join(", ")
}

/// The route and the model that a tenant used most on its latest day.
#[derive(Deserialize, Serialize)]
pub struct TenantsUse {
    tenant: String,
    route: String,
    model: String,
    day: String,
}

pub struct Ledger {
    access: Arc<Access>,
    /// The tallies that the writer has yet to add.
    pending: Arc<Mutex<BTreeMap<LedgerKey, Tally>>>,
}

impl Ledger {
    pub(in crate::state) fn new(access: Arc<Access>) -> Self {
        Self {
            access,
            pending: Arc::default(),
        }
    }

    pub fn add(&self, key: LedgerKey, tally: Tally) {
        let mut pending = self.pending.lock();
        // One queued write takes all that is pending by then, so only the first tally queues one.
        if !pending.is_empty() || self.queue_write() {
            *pending.entry(key).or_default() += tally;
        }
    }

    /// Returns whether the queue had room.
    fn queue_write(&self) -> bool {
        let pending = self.pending.clone();
        self.access.queue.push(0, move || {
            let tallies = std::mem::take(&mut *pending.lock());
            tallies
                .iter()
                .map(|(key, tally)| (Order::Total, key.add(tally)))
                .collect()
        })
    }

    /// Tells people which app a tenant is, since most are named by a hash. The latest come first.
    pub async fn tenants(&self) -> Result<Vec<TenantsUse>> {
        let text = "SELECT tenant, route, model, day FROM (SELECT tenant, route, model, day, \
            ROW_NUMBER() OVER (PARTITION BY tenant ORDER BY day DESC, requests DESC) AS nth FROM \
            ledger) AS uses WHERE nth = 1 AND tenant <> '' ORDER BY day DESC, tenant LIMIT 500";
        self.access.read(sql!(text)).await
    }

    pub async fn by_route(&self) -> Result<Vec<(String, Tally)>> {
        /// The config bounds the routes, apart from those that it once had.
        const MOST_ROUTES: usize = 10_000;
        self.grouped(Grouping::Route, MOST_ROUTES, 0).await
    }

    /// Days come newest first, and the others by what they received.
    pub async fn grouped(
        &self,
        by: Grouping,
        limit: usize,
        offset: usize,
    ) -> Result<Vec<(String, Tally)>> {
        let (key, order) = match by {
            Grouping::Day => ("day", "day DESC"),
            Grouping::Route => ("route", "3 DESC, 1"),
            Grouping::Model => ("model", "3 DESC, 1"),
            Grouping::Tenant => ("tenant", "3 DESC, 1"),
        };
        #[derive(Deserialize)]
        struct Group {
            name: String,
            #[serde(flatten)]
            tally: Tally,
        }
        let text = format!(
            "SELECT {key} AS name, {} FROM ledger GROUP BY {key} ORDER BY {order} LIMIT $1 \
             OFFSET $2",
            sums(&COLUMNS)
        );
        let groups: Vec<Group> = self.access.read(sql!(text, limit, offset)).await?;
        Ok(groups
            .into_iter()
            .map(|group| (group.name, group.tally))
            .collect())
    }

    pub async fn format_1_totals(&self) -> Result<BTreeMap<String, Format1Totals>> {
        let mut routes: BTreeMap<String, Format1Totals> = BTreeMap::new();
        let query = sql!("SELECT route, name, value FROM totals");
        let rows: Vec<(String, String, i64)> = self.access.read(query).await?;
        for (route, name, value) in rows {
            let totals = routes.entry(route).or_default();
            match (&*name, COLUMNS.iter().position(|column| *column == name)) {
                (_, Some(column)) => totals.tally.0[column] = value,
                ("direct_cached", _) => totals.direct_cached = value,
                ("forwarded_cached", _) => totals.forwarded_cached = value,
                ("own_cached", _) => totals.own_cached = value,
                _ => {}
            }
        }
        Ok(routes)
    }
}

/// Format 1 counted tokens by route alone, and kept no money. Its totals stay as they were left.
#[derive(Default)]
pub struct Format1Totals {
    pub tally: Tally,
    pub direct_cached: i64,
    pub forwarded_cached: i64,
    pub own_cached: i64,
}
