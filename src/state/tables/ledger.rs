//! The ledger: what passed through weir and what it cost, by day, route, model and tenant.

use std::collections::BTreeMap;
use std::ops::{AddAssign, Index, IndexMut, Sub};

use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::cost::{DOLLAR, Tariff};
use crate::db::{Statement, Value, sql};
use crate::model::Usage;
use crate::state::Access;
use crate::state::access::Order;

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
    /// Tokens and their cost as the provider reported them, for all calls. The input is that which was not cached.
    BilledInput,
    BilledCacheRead,
    BilledCacheWrite,
    BilledOutput,
    BilledReasoning,
    BilledCost,
    /// Calls without a usage, and the part of the billed cost that is weir's estimate of them.
    GuessedCalls,
    GuessedCost,
    /// Among weir's own calls.
    Pings,
    CostPings,
    /// Requests in the trial that failed.
    Errors,
    HiddenRounds,
    OwnCalls,
    ReportedInput,
    ReportedCached,
}

pub const COLUMNS: [&str; 29] = [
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
    "billed_input",
    "billed_cache_read",
    "billed_cache_write",
    "billed_output",
    "billed_reasoning",
    "billed_cost",
    "guessed_calls",
    "guessed_cost",
    "pings",
    "cost_pings",
    "errors",
    "hidden_rounds",
    "own_calls",
    "reported_input",
    "reported_cached",
];
/// A conversation's row has this many of them, from the first.
pub const OF_CONVERSATION: usize = Counter::HiddenRounds as usize;
/// Those that format 3 added.
pub const SINCE_FORMAT_3: std::ops::Range<usize> = Counter::BilledInput as usize..OF_CONVERSATION;

#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(into = "Figures", try_from = "BTreeMap<String, i64>")]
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
    billed: Billed,
    pings: Pings,
}

#[derive(Serialize)]
struct Billed {
    input: i64,
    cache_read: i64,
    cache_write: i64,
    output: i64,
    reasoning: i64,
    dollars: Option<f64>,
    estimated_calls: i64,
    estimated_dollars: f64,
}

#[derive(Serialize)]
struct Pings {
    calls: i64,
    dollars: f64,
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
        counters
            .iter()
            .for_each(|(counter, value)| tally[*counter] = *value as i64);
        tally
    }

    /// Adds one call as it was `reported`, or else as weir estimates it.
    pub fn bill(&mut self, tariff: &Tariff, reported: Option<Usage>, estimate: Usage) {
        use Counter::*;
        let (usage, is_guessed) = (reported.unwrap_or(estimate), reported.is_none());
        let mut call = match reported {
            Some(_) => Self::of(&[
                (BilledInput, usage.uncached()),
                (BilledCacheRead, usage.cached),
                (BilledCacheWrite, usage.written),
                (BilledOutput, usage.output),
                (BilledReasoning, usage.reasoning),
            ]),
            None => Self::of(&[(GuessedCalls, 1)]),
        };
        call[BilledCost] = tariff.cost(&usage);
        call[GuessedCost] = if is_guessed { call[BilledCost] } else { 0 };
        *self += call;
    }

    /// The tokens that were reported.
    pub fn billed_usage(&self) -> Usage {
        use Counter::*;
        let [uncached, cached, written, output] =
            [BilledInput, BilledCacheRead, BilledCacheWrite, BilledOutput]
                .map(|counter| self[counter] as usize);
        Usage {
            input: uncached.saturating_add(cached).saturating_add(written),
            cached,
            written,
            output,
            ..Usage::default()
        }
    }

    pub(super) fn values(&self) -> impl Iterator<Item = Value> {
        self.0.into_iter().map(Value::from)
    }

    /// As a route that only observes would have it: what `self` saves is what it would have saved.
    pub fn observed(mut self) -> Self {
        use Counter::*;
        (self[Observed], self[WouldCompact], self[Compactions]) =
            (self[Requests], self[Compactions], 0);
        (self[WouldSaveTokens], self[Forwarded]) =
            (self[Received] - self[Forwarded], self[Received]);
        (self[WouldSaveCost], self[CostForwarded]) =
            (self[CostDirect] - self[CostForwarded], self[CostDirect]);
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
        (self[Counter::CostDirect] - self[Counter::CostForwarded] - self[Counter::CostOwn]) as f64
            / DOLLAR
    }

    pub fn has_price(&self) -> bool {
        self[Counter::Unpriced] == 0 || self[Counter::CostDirect] + self[Counter::CostOwn] > 0
    }

    /// Only what a conversation's row has too.
    pub fn of_conversations(mut self) -> Self {
        self.0[OF_CONVERSATION..].fill(0);
        self
    }
}

impl From<Tally> for Figures {
    fn from(tally: Tally) -> Self {
        use Counter::*;
        let [direct, forwarded, own] =
            [CostDirect, CostForwarded, CostOwn].map(|counter| tally.dollars(counter));
        Figures {
            requests: tally[Requests],
            compactions: tally[Compactions],
            tokens_received: tally[Received],
            tokens_forwarded: tally[Forwarded],
            own_tokens: tally.own_tokens(),
            tokens_saved: tally.tokens_saved(),
            unpriced_calls: tally[Unpriced],
            cost: tally.has_price().then(|| Cost {
                direct,
                forwarded,
                own,
                saved: tally.dollars_saved(),
            }),
            billed: self::Billed {
                input: tally[BilledInput],
                cache_read: tally[BilledCacheRead],
                cache_write: tally[BilledCacheWrite],
                output: tally[BilledOutput],
                reasoning: tally[BilledReasoning],
                dollars: tally.has_price().then(|| tally.dollars(BilledCost)),
                estimated_calls: tally[GuessedCalls],
                estimated_dollars: tally.dollars(GuessedCost),
            },
            pings: self::Pings {
                calls: tally[Counter::Pings],
                dollars: tally.dollars(CostPings),
            },
            would_save: (tally[Observed] > 0).then(|| WouldSave {
                requests: tally[Observed],
                compactions: tally[WouldCompact],
                tokens: tally[WouldSaveTokens],
                cost: tally.has_price().then(|| tally.dollars(WouldSaveCost)),
            }),
        }
    }
}

/// From a row's columns.
impl TryFrom<BTreeMap<String, i64>> for Tally {
    type Error = String;

    fn try_from(columns: BTreeMap<String, i64>) -> Result<Self, String> {
        match columns
            .keys()
            .find(|name| !COLUMNS.contains(&name.as_str()))
        {
            Some(unknown) => Err(format!("`{unknown}` is no counter")),
            None => Ok(Self(
                COLUMNS.map(|name| columns.get(name).copied().unwrap_or(0)),
            )),
        }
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
        self.0
            .iter_mut()
            .zip(other.0)
            .for_each(|(total, value)| *total = total.saturating_add(value));
    }
}

impl Sub for Tally {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(std::array::from_fn(|column| {
            self.0[column].saturating_sub(other.0[column])
        }))
    }
}

impl Account {
    pub fn day_of(at: i64) -> i64 {
        at.div_euclid(DAY_MILLISECONDS)
    }

    fn add(&self, tally: &Tally) -> Statement {
        let text = format!(
            "INSERT INTO ledger (day, route, model, tenant, {}) VALUES ({}) ON CONFLICT (day, route, model, tenant) DO UPDATE SET {}",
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
    /// What the writer has yet to add.
    pending: Arc<Mutex<BTreeMap<Account, Tally>>>,
}

impl Ledger {
    pub(in crate::state) fn new(access: Arc<Access>) -> Self {
        Self {
            access,
            pending: Arc::default(),
        }
    }

    pub fn add(&self, account: Account, tally: Tally) {
        let (mut pending, shared) = (self.pending.lock(), self.pending.clone());
        let drain = move || {
            std::mem::take(&mut *shared.lock())
                .iter()
                .map(|(account, tally)| (Order::Total, account.add(tally)))
                .collect()
        };
        if !pending.is_empty() || self.access.queue.push(0, drain) {
            *pending.entry(account).or_default() += tally;
        }
    }

    /// What tells people which app a tenant is, since most are named by a hash. The latest first.
    pub async fn tenants(&self) -> Result<Vec<TenantsUse>> {
        let text = "SELECT tenant, route, model, day FROM (SELECT tenant, route, model, day, \
                    ROW_NUMBER() OVER (PARTITION BY tenant ORDER BY day DESC, requests DESC) AS nth FROM ledger) AS uses \
                    WHERE nth = 1 AND tenant <> '' ORDER BY day DESC, tenant LIMIT 500";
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
            "SELECT {key} AS name, {} FROM ledger GROUP BY {key} ORDER BY {order} LIMIT $1 OFFSET $2",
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
        for (route, name, value) in self
            .access
            .read::<(String, String, i64)>(sql!("SELECT route, name, value FROM totals"))
            .await?
        {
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
