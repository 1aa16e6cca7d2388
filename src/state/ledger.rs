//! The ledger: what passed through weir and what it cost, by day, route, model and tenant.

use std::collections::BTreeMap;
use std::ops::{AddAssign, Index, IndexMut, Sub};

use anyhow::Result;
use serde::Serialize;

use super::Store;
use crate::db::{Statement, Value, sql};

/// Money is counted in billionths of a dollar, so that totals add up exactly.
pub const DOLLAR: f64 = 1e9;
const DAY_MILLISECONDS: i64 = 86_400_000;

/// In the order of [`COLUMNS`].
#[derive(Clone, Copy)]
pub enum Counter {
    Requests,
    Received,
    Forwarded,
    Compactions,
    OwnInput,
    OwnOutput,
    /// Requests and own calls whose model has no price. No cost includes them.
    Unpriced,
    CostDirect,
    CostForwarded,
    CostOwn,
    /// Requests on a route that only observes. They count as forwarded whole.
    Observed,
    WouldSaveTokens,
    WouldSaveCost,
    WouldCompact,
    HiddenRounds,
    OwnCalls,
    ReportedInput,
    ReportedCached,
}

pub(super) const COLUMNS: [&str; 18] = [
    "requests",
    "received",
    "forwarded",
    "compactions",
    "own_input",
    "own_output",
    "unpriced",
    "cost_direct",
    "cost_forwarded",
    "cost_own",
    "observed",
    "would_save_tokens",
    "would_save_cost",
    "would_compact",
    "hidden_rounds",
    "own_calls",
    "reported_input",
    "reported_cached",
];
/// A conversation's row has this many of them, from the first.
pub(super) const OF_CONVERSATION: usize = 14;

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq, Serialize)]
#[serde(into = "Figures")]
pub struct Tally([i64; COLUMNS.len()]);

/// A row of the ledger.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Account {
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

/// A tally as the API shows it.
#[derive(Serialize)]
struct Figures {
    requests: i64,
    compactions: i64,
    tokens_received: i64,
    tokens_forwarded: i64,
    own_tokens: i64,
    tokens_saved: i64,
    unpriced_calls: i64,
    /// In dollars. `None` where nothing in the tally has a price.
    cost: Option<Cost>,
    would_save: Option<WouldSave>,
}

#[derive(Serialize)]
struct Cost {
    direct: f64,
    forwarded: f64,
    own: f64,
    saved: f64,
}

#[derive(Serialize)]
struct WouldSave {
    requests: i64,
    compactions: i64,
    tokens: i64,
    cost: Option<f64>,
}

impl Tally {
    pub fn of(counters: &[(Counter, usize)]) -> Self {
        let mut tally = Self::default();
        counters.iter().for_each(|(counter, value)| tally[*counter] = *value as i64);
        tally
    }

    pub(super) fn read(values: &[Value]) -> Self {
        Self(std::array::from_fn(|column| values.get(column).map_or(0, Value::number)))
    }

    pub(super) fn values(&self) -> impl Iterator<Item = Value> {
        self.0.into_iter().map(Value::from)
    }

    /// As a route that only observes would have it: what `self` saves is what it would have saved.
    pub fn observed(mut self) -> Self {
        use Counter::*;
        (self[Observed], self[WouldCompact], self[Compactions]) = (self[Requests], self[Compactions], 0);
        (self[WouldSaveTokens], self[Forwarded]) = (self[Received] - self[Forwarded], self[Received]);
        (self[WouldSaveCost], self[CostForwarded]) = (self[CostDirect] - self[CostForwarded], self[CostDirect]);
        self
    }

    pub fn own_tokens(&self) -> i64 {
        self[Counter::OwnInput] + self[Counter::OwnOutput]
    }

    pub fn tokens_saved(&self) -> i64 {
        self[Counter::Received] - self[Counter::Forwarded] - self.own_tokens()
    }

    pub fn dollars(&self, counter: Counter) -> f64 {
        self[counter] as f64 / DOLLAR
    }

    pub fn dollars_saved(&self) -> f64 {
        (self[Counter::CostDirect] - self[Counter::CostForwarded] - self[Counter::CostOwn]) as f64 / DOLLAR
    }

    pub fn has_price(&self) -> bool {
        self[Counter::Unpriced] == 0 || self[Counter::CostDirect] + self[Counter::CostOwn] > 0
    }

    fn figures(&self) -> Figures {
        use Counter::*;
        Figures {
            requests: self[Requests],
            compactions: self[Compactions],
            tokens_received: self[Received],
            tokens_forwarded: self[Forwarded],
            own_tokens: self.own_tokens(),
            tokens_saved: self.tokens_saved(),
            unpriced_calls: self[Unpriced],
            cost: self.has_price().then(|| Cost {
                direct: self.dollars(CostDirect),
                forwarded: self.dollars(CostForwarded),
                own: self.dollars(CostOwn),
                saved: self.dollars_saved(),
            }),
            would_save: (self[Observed] > 0).then(|| WouldSave {
                requests: self[Observed],
                compactions: self[WouldCompact],
                tokens: self[WouldSaveTokens],
                cost: self.has_price().then(|| self.dollars(WouldSaveCost)),
            }),
        }
    }

    /// Only what a conversation's row has too.
    pub fn of_conversations(mut self) -> Self {
        self.0[OF_CONVERSATION..].fill(0);
        self
    }
}

impl From<Tally> for Figures {
    fn from(tally: Tally) -> Self {
        tally.figures()
    }
}

impl Index<Counter> for Tally {
    type Output = i64;

    fn index(&self, counter: Counter) -> &i64 {
        &self.0[counter as usize]
    }
}

impl IndexMut<Counter> for Tally {
    fn index_mut(&mut self, counter: Counter) -> &mut i64 {
        &mut self.0[counter as usize]
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(total, value)| *total = total.saturating_add(value));
    }
}

impl Sub for Tally {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(std::array::from_fn(|column| self.0[column].saturating_sub(other.0[column])))
    }
}

impl Account {
    pub fn day_of(at: i64) -> i64 {
        at.div_euclid(DAY_MILLISECONDS)
    }

    pub(super) fn add(&self, tally: &Tally) -> Statement {
        let text = format!(
            "INSERT INTO ledger (day, route, model, tenant, {}) VALUES ({}) ON CONFLICT (day, route, model, tenant) DO UPDATE SET {}",
            COLUMNS.join(", "),
            crate::db::places(4 + COLUMNS.len()),
            additions("ledger", &COLUMNS)
        );
        let day =
            jiff::Timestamp::from_millisecond(self.day * DAY_MILLISECONDS).unwrap_or_default().strftime("%Y-%m-%d");
        let mut statement = sql!(text, &*day.to_string(), &*self.route, &*self.model, &*self.tenant);
        statement.parameters.extend(tally.values());
        statement
    }
}

/// For `ON CONFLICT … DO UPDATE SET`.
pub(super) fn additions(table: &str, columns: &[&str]) -> String {
    columns.iter().map(|name| format!("{name} = {table}.{name} + excluded.{name}")).collect::<Vec<_>>().join(", ")
}

fn sums(columns: &[&str]) -> String {
    columns.iter().map(|name| format!("CAST(COALESCE(SUM({name}), 0) AS BIGINT)")).collect::<Vec<_>>().join(", ")
}

impl Store {
    /// Days come newest first, and the others by what they received.
    pub async fn ledger(&self, by: Grouping, limit: usize, offset: usize) -> Result<Vec<(String, Tally)>> {
        let (key, order) = match by {
            Grouping::Day => ("day", "day DESC"),
            Grouping::Route => ("route", "3 DESC, 1"),
            Grouping::Model => ("model", "3 DESC, 1"),
            Grouping::Tenant => ("tenant", "3 DESC, 1"),
        };
        let text =
            format!("SELECT {key}, {} FROM ledger GROUP BY {key} ORDER BY {order} LIMIT $1 OFFSET $2", sums(&COLUMNS));
        let rows = self.read(sql!(text, limit, offset)).await?;
        Ok(rows.iter().map(|row| (row[0].text().to_owned(), Tally::read(&row[1..]))).collect())
    }

    /// The sum of the conversations that are still stored.
    pub async fn tally_of_conversations(&self) -> Result<Tally> {
        let rows = self.read(sql!(format!("SELECT {} FROM conversations", sums(&COLUMNS[..OF_CONVERSATION])))).await?;
        Ok(rows.first().map(|row| Tally::read(row)).unwrap_or_default())
    }

    pub async fn format_1_totals(&self) -> Result<BTreeMap<String, Format1Totals>> {
        let mut routes: BTreeMap<String, Format1Totals> = BTreeMap::new();
        for row in self.read(sql!("SELECT route, name, value FROM totals")).await? {
            let (totals, value) = (routes.entry(row[0].text().to_owned()).or_default(), row[2].number());
            match (row[1].text(), COLUMNS.iter().position(|name| *name == row[1].text())) {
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
