//! The settings: a file, overridden by `WEIR_*` variables, overridden by flags.

mod address;
mod callees;
mod keys;
mod load;
mod prices;
mod route;
mod variables;

use std::path::PathBuf;
use std::sync::Arc;

pub use address::{Listen, Upstream};
pub use load::{Sources, load};
pub use route::{Allowance, BUDGET_RULE, NoRoom, OverviewMode, Route, SMALLEST_BUDGET};
use serde::Deserialize;
pub use variables::ignored_variables;

use crate::engine::settings::FactLimits;
use crate::secret::Secret;
use crate::state::Retention;
use crate::units::{Count, History, Price, Share, Size, Span};
use crate::wire::reply::UsageMode;
use crate::{state, upstream};

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub listen: Listen,
    pub tls_cert: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
    upstream: Option<Upstream>,
    budget: Option<Count>,
    history: Option<History>,
    keep_warm: Option<bool>,
    holdout: Option<Share>,
    usage: Option<UsageMode>,
    overview: Option<OverviewMode>,
    learn_facts: Option<bool>,
    memory: Option<bool>,
    defer_tools: Option<bool>,
    embeddings: callees::Embeddings,
    observe: Option<bool>,
    price: Option<Price>,
    prices: Vec<prices::GivenPrices>,
    /// For a personal sidecar: the user of each request that names none. It also fixes the tenant.
    pub user: Option<crate::model::UserName>,
    data_dir: Option<PathBuf>,
    pub store: Option<Secret>,
    pub admin_token: Option<Secret>,
    pub allowed_hosts: Vec<String>,
    pub allowed_origins: Vec<String>,
    pub ca_file: Option<PathBuf>,
    pub log_format: LogFormat,
    pub limits: Limits,
    pub retention: Retention,
    pub routes: Vec<Arc<Route>>,
    /// As under `weir run`, which has defaults of its own.
    #[serde(skip)]
    serves_one_program: bool,
    #[serde(skip)]
    stores_nothing: bool,
    /// Under `weir run`: it opens `/_weir/run/`, and nothing else.
    #[serde(skip)]
    pub run_token: Option<Secret>,
    /// Under `weir run`, the tenant of all requests.
    #[serde(skip)]
    pub own_tenant: Option<String>,
    #[serde(skip)]
    pub child_programs: Option<ChildPrograms>,
}

/// The programs that an agent starts. They inherit its base URL, and their requests pass untouched.
#[derive(Debug)]
pub struct ChildPrograms {
    /// Opens the `User-Agent` of the agent's own requests.
    pub agent: &'static str,
    pub routes: Vec<Arc<Route>>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// One request or whole reply, compressed or not.
    pub body: Size,
    /// All request bodies in memory at once.
    pub buffered: Size,
    pub connections: Count,
    pub header_time: Span,
    /// The longest pause within a client's request body.
    pub body_idle: Span,
    pub connect_time: Span,
    /// Until the upstream's status line.
    pub reply_time: Span,
    pub stream_idle: Span,
    /// Silence towards the client in a hidden round.
    pub keep_alive: Span,
    /// The longest that a request waits for the store.
    pub store_time: Span,
    pub drain_time: Span,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            body: Size(64 << 20),
            buffered: Size(1 << 30),
            connections: Count(4096),
            header_time: Span::seconds(60),
            body_idle: Span::seconds(60),
            connect_time: Span::seconds(10),
            reply_time: Span::seconds(900),
            stream_idle: Span::seconds(600),
            keep_alive: Span::seconds(5),
            store_time: Span::seconds(1),
            drain_time: Span::seconds(25),
        }
    }
}

impl Config {
    pub fn data_dir(&self) -> PathBuf {
        self.data_dir
            .clone()
            .unwrap_or_else(|| dirs::data_local_dir().unwrap_or_default().join("weir"))
    }

    pub fn store_settings(&self) -> state::StoreSettings {
        state::StoreSettings {
            url: self.store.clone(),
            data_dir: (!self.stores_nothing).then(|| self.data_dir()),
            ca_file: self.ca_file.clone(),
            request_deadline: self.limits.store_time.0,
            retention: self.retention,
        }
    }

    /// The listener's, if it has any.
    pub fn tls(&self) -> anyhow::Result<Option<rustls::ServerConfig>> {
        self.tls_cert
            .clone()
            .zip(self.tls_key.clone())
            .map(|files| crate::tls::server_config(files.into()))
            .transpose()
    }

    pub fn upstream_settings(&self) -> upstream::ClientSettings {
        let Limits {
            connect_time,
            reply_time,
            stream_idle,
            ..
        } = self.limits;
        upstream::ClientSettings {
            ca_file: self.ca_file.clone(),
            connect_time: connect_time.0,
            reply_time: reply_time.0,
            stream_idle: stream_idle.0,
        }
    }

    /// The limits on facts that people write: the most generous of any route.
    pub fn fact_settings(&self) -> FactLimits {
        let most = |limit: fn(&Route) -> Count| {
            self.routes
                .iter()
                .map(|route| limit(route))
                .max_by_key(|count| count.0)
        };
        let usual = FactLimits::default();
        let length = most(|route| route.engine.facts.length).unwrap_or(usual.length);
        FactLimits {
            length,
            per_user: most(|route| route.engine.facts.per_user).unwrap_or(usual.per_user),
            ..usual
        }
    }

    /// For a weir that has this one route, and keeps nothing.
    pub fn with_only(&self, route: Route) -> Self {
        Self {
            routes: vec![Arc::new(route)],
            ca_file: self.ca_file.clone(),
            limits: self.limits.clone(),
            stores_nothing: true,
            ..Self::default()
        }
    }

    /// A reloaded config, unless it changes what only a restart can.
    pub fn admit_successor(&self, new: Self) -> anyhow::Result<Self> {
        let fixed = [
            ("listen", self.listen == new.listen),
            ("tls_cert", self.tls_cert == new.tls_cert),
            ("tls_key", self.tls_key == new.tls_key),
            ("store", self.store == new.store),
            ("data_dir", self.data_dir == new.data_dir),
            ("ca_file", self.ca_file == new.ca_file),
            ("log_format", self.log_format == new.log_format),
            ("limits", self.limits == new.limits),
        ];
        match fixed.iter().find(|(_, is_same)| !is_same) {
            Some((key, _)) => anyhow::bail!("key `{key}` has changed, which takes a restart"),
            None => Ok(new),
        }
    }

    /// The routes whose path matches, in order.
    pub fn routes_for<'a>(&'a self, path: &'a str) -> impl Iterator<Item = &'a Arc<Route>> {
        self.routes
            .iter()
            .filter(move |route| route.rest_of(path).is_some())
    }
}
