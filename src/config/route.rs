//! One route: which requests it takes, where they go, and how they are planned.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use hyper::header::HeaderName;
use serde::Deserialize;
use wildmatch::WildMatch;

use super::callees::{Aws, Embeddings, Writer};
use super::keys::{Client, secret};
use super::prices::GivenPrices;
use super::{Config, Upstream};
use crate::engine::policy::Policy;
use crate::engine::settings::{Compaction, FactLimits, Previews, RecallLimits, Settings};

use crate::files::read_text;
use crate::secret::Secret;
use crate::text::grouped;
use crate::text::tokens::Tokens;
use crate::units::{Count, History, Share, Span};
use crate::upstream::aws::Signer;
use crate::upstream::embeddings::Embedder;
use crate::wire::endpoint;
use crate::wire::provider::Provider;
use crate::wire::reply::UsageMode;

pub const SMALLEST_BUDGET: Tokens = 200;
pub const BUDGET_RULE: &str = "it must be at least 200 tokens; write it like 32000 or \"32k\"";

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Route {
    /// Names the route in metrics, and keeps its conversations apart from other routes'.
    pub name: String,
    pub path: String,
    pub models: Vec<String>,
    pub upstream: Upstream,
    budget: Option<Count>,
    history: Option<History>,
    keep_warm: Option<bool>,
    pub holdout: Option<Share>,
    usage: Option<UsageMode>,
    overview: Option<OverviewMode>,
    learn_facts: Option<bool>,
    memory: Option<bool>,
    match_tags: Option<Vec<String>>,
    defer_tools: Option<bool>,
    core_tools: Vec<String>,
    window: Option<Count>,
    reply_reserve: Count,
    reply_reserve_limit: Share,
    observe: Option<bool>,
    pub archive: bool,
    pub user_header: Option<String>,
    /// The tenant of its requests whatever their credential, for tokens that are renewed.
    pub tenant: Option<String>,
    user_messages: UserMessages,
    pub no_room: NoRoom,
    pub cache_markers: bool,
    cache_lifetime: Option<Span>,
    api_key_env: Option<String>,
    api_key_file: Option<PathBuf>,
    pub api_key_header: Option<String>,
    aws: Option<Aws>,
    pub clients: Vec<Client>,
    previews: Previews,
    compaction: Compaction,
    recall: RecallLimits,
    facts: FactLimits,
    pub writer: Writer,
    pub embeddings: Embeddings,
    pub prices: GivenPrices,
    #[serde(skip)]
    pub(super) model_prices: Vec<GivenPrices>,
    /// It takes only requests that have this header.
    #[serde(skip)]
    pub required_header: Option<&'static str>,
    /// It was made of an upstream without a path, and also takes all that is not OpenAI's or Anthropic's `/v1`.
    #[serde(skip)]
    pub is_bare: bool,
    /// It is a route of `weir run`.
    #[serde(skip)]
    pub serves_one_program: bool,
    /// The keys above, resolved.
    #[serde(skip)]
    pub engine: Settings,
    #[serde(skip)]
    pub api_key: Option<Secret>,
    #[serde(skip)]
    pub embedder: Option<Embedder>,
    #[serde(skip)]
    pub signer: Option<Arc<Signer>>,
    #[serde(skip)]
    pub overview_prompt: String,
    #[serde(skip)]
    pub facts_prompt: String,
}

impl Default for Route {
    fn default() -> Self {
        let engine = Settings::default();
        Self {
            name: String::new(),
            path: "/v1".into(),
            models: Vec::new(),
            upstream: Upstream::default(),
            budget: None,
            history: None,
            keep_warm: None,
            holdout: None,
            usage: None,
            overview: None,
            learn_facts: None,
            memory: None,
            match_tags: None,
            defer_tools: None,
            core_tools: Vec::new(),
            window: None,
            reply_reserve: Count(engine.reply_reserve),
            reply_reserve_limit: engine.reply_reserve_limit,
            observe: None,
            archive: true,
            user_header: None,
            tenant: None,
            user_messages: UserMessages::People,
            no_room: NoRoom::Forward,
            cache_markers: false,
            cache_lifetime: None,
            api_key_env: None,
            api_key_file: None,
            api_key_header: None,
            clients: Vec::new(),
            previews: Previews::default(),
            compaction: Compaction::default(),
            recall: RecallLimits::default(),
            facts: FactLimits::default(),
            writer: Writer::default(),
            embeddings: Embeddings::default(),
            embedder: None,
            aws: None,
            signer: None,
            is_bare: false,
            prices: GivenPrices::default(),
            model_prices: Vec::new(),
            required_header: None,
            serves_one_program: false,
            engine,
            api_key: None,
            overview_prompt: include_str!("prompts/overview.md").into(),
            facts_prompt: include_str!("prompts/facts.md").into(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum OverviewMode {
    /// A model writes an overview in the background, beside the extracted one
    #[default]
    Model,
    /// Only the extracted overview, which needs no model
    Extract,
}

impl OverviewMode {
    pub fn name(self) -> &'static str {
        if self == Self::Model {
            "model"
        } else {
            "extract"
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq)]
#[serde(rename_all = "lowercase")]
enum UserMessages {
    People,
    Observations,
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum NoRoom {
    Forward,
    Refuse,
}

/// One way to bound a request.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Allowance {
    Budget(Tokens),
    History(Tokens),
    Auto,
}

/// A key of the route, and what is wrong with it.
pub type Fault = (String, String);

impl Route {
    pub fn to(upstream: Upstream) -> Self {
        Self {
            upstream,
            ..Self::default()
        }
    }

    pub fn named(
        name: &str,
        path: &str,
        upstream: Upstream,
        required_header: Option<&'static str>,
    ) -> Self {
        Self {
            name: name.into(),
            path: path.into(),
            required_header,
            ..Self::to(upstream)
        }
    }

    pub fn overview(&self) -> OverviewMode {
        self.overview.unwrap_or_default()
    }

    /// Whether `overview = "model"` was given, and is not merely the default.
    pub fn was_told_to_write_notes(&self) -> bool {
        self.overview == Some(OverviewMode::Model)
    }

    /// The route for a request whose credential no writer may use.
    pub fn without_notes(&self) -> Self {
        let mut route = self.clone();
        route.overview = Some(OverviewMode::Extract);
        route.engine.writes_notes = false;
        route
    }

    pub fn observes(&self) -> bool {
        self.observe == Some(true)
    }

    pub fn keeps_warm(&self) -> bool {
        self.engine.keeps_warm
    }

    /// The route for a conversation that is held out of the trial, and for all while weir is paused.
    pub fn window_only(&self) -> Self {
        Self {
            engine: self.engine.window_only(),
            ..self.clone()
        }
    }

    /// The route for a chat that adds nothing to its user's facts.
    pub fn learning_nothing(&self) -> Self {
        Self {
            engine: Settings {
                learns_facts: false,
                ..self.engine.clone()
            },
            ..self.clone()
        }
    }

    /// The route for a body that another program sends on: no model is called, and nobody answers weir's tools.
    pub fn for_one_call(&self) -> Self {
        let mut engine = self.engine.clone();
        (engine.recall.enabled, engine.memory, engine.learns_facts) = (false, false, false);
        (engine.writes_notes, engine.defers_tools) = (false, false);
        Self {
            engine,
            ..self.clone()
        }
    }

    pub fn usage(&self) -> UsageMode {
        self.usage.unwrap_or_default()
    }

    /// Such as `budget 64,000` or `history 32,000`.
    pub fn allowance(&self) -> String {
        let given = [
            ("history", self.engine.policy.history()),
            ("budget", self.engine.policy.budget()),
        ];
        let described = given
            .into_iter()
            .filter_map(|(name, tokens)| Some(format!("{name} {}", grouped(tokens?))));
        self.engine
            .policy
            .cuts_by_price()
            .then(|| "history auto".to_owned())
            .into_iter()
            .chain(described)
            .collect::<Vec<_>>()
            .join(", ")
    }

    /// The provider that its upstream's host belongs to.
    pub fn host_provider(&self) -> Option<Provider> {
        Provider::of_host(self.upstream.host())
    }

    /// Whether it serves `provider`, by its host or else by its models. `None` where neither tells.
    pub fn is_for(&self, provider: Provider) -> Option<bool> {
        let named: Vec<Option<Provider>> = self
            .models
            .iter()
            .map(|model| Provider::of_model(model))
            .collect();
        let is_known =
            named.contains(&Some(provider)) || !(named.is_empty() || named.contains(&None));
        self.host_provider()
            .map(|own| own == provider)
            .or(is_known.then(|| named.contains(&Some(provider))))
    }

    /// What follows the route's own path in `path`.
    pub fn rest_of<'a>(&self, path: &'a str) -> Option<&'a str> {
        let rest = path
            .strip_prefix(&self.path)
            .filter(|rest| rest.is_empty() || rest.starts_with('/'));
        if self.is_bare && (rest.is_none() || endpoint::is_versioned_by_client(path)) {
            Some(path)
        } else {
            rest
        }
    }

    pub fn serves(&self, model: &str) -> bool {
        self.models.is_empty()
            || self
                .models
                .iter()
                .any(|pattern| WildMatch::new_case_insensitive(pattern).matches(model))
    }

    pub fn tenant_of(&self, credential: &[u8]) -> Option<&str> {
        let client = self.clients.iter().find(|client| {
            client
                .key
                .as_ref()
                .is_some_and(|key| key.matches(credential))
        })?;
        Some(&client.tenant)
    }

    /// The route as it plans, without facts, memory or a trial, and turning no request away.
    pub fn for_rehearsal(&self, allowance: Option<Allowance>, keeps_warm: bool) -> Self {
        let (budget, history) = match allowance {
            Some(Allowance::Budget(tokens)) => (Some(Count(tokens)), None),
            Some(Allowance::History(tokens)) => (None, Some(History::Tokens(tokens))),
            Some(Allowance::Auto) => (None, Some(History::Auto)),
            None => (self.budget, self.history),
        };
        let mut route = Self {
            budget,
            history,
            keep_warm: Some(keeps_warm || (allowance.is_none() && self.keeps_warm())),
            learn_facts: None,
            memory: None,
            observe: None,
            holdout: None,
            archive: false,
            no_room: NoRoom::Forward,
            clients: Vec::new(),
            ..self.clone()
        };
        route.engine = route.engine_settings();
        route
    }

    /// Fills in what the route inherits, reads its files and variables, and checks it.
    pub(super) fn resolve(
        &mut self,
        config: &Config,
        folder: &Path,
        tolerates_missing_keys: bool,
    ) -> Result<(), Fault> {
        let secret = |name: &str, variable: &_, file: &_| {
            secret(name, variable, file, folder).or_else(|fault| {
                if tolerates_missing_keys {
                    Ok(None)
                } else {
                    Err(fault)
                }
            })
        };
        self.budget = self.budget.or(config.budget);
        self.history = self.history.or(config.history);
        if config.serves_one_program && self.budget.is_none() {
            self.history.get_or_insert(History::Auto);
        }
        self.serves_one_program = config.serves_one_program;
        self.keep_warm = self.keep_warm.or(config.keep_warm);
        self.usage = self.usage.or(config.usage);
        self.observe = self.observe.or(config.observe);
        self.holdout = self
            .holdout
            .or(config.holdout)
            .filter(|share| share.0 > 0.0 && !self.observes());
        self.prices.input = self.prices.input.or(config.price);
        self.model_prices.clone_from(&config.prices);
        self.overview = self.overview.or(config.overview);
        self.learn_facts = self.learn_facts.or(config.learn_facts);
        self.memory = self.memory.or(config.memory);
        self.defer_tools = self.defer_tools.or(config.defer_tools);
        self.path = format!("/{}", self.path.trim().trim_matches('/'))
            .trim_end_matches('/')
            .to_owned();
        if self.name.is_empty() {
            let path = if self.path.is_empty() {
                "/"
            } else {
                &self.path
            };
            self.name = [path, &self.models.join(",")]
                .join(" ")
                .trim_end()
                .to_owned();
        }
        self.api_key = secret("api_key", &self.api_key_env, &self.api_key_file)?;
        self.writer.api_key = secret(
            "writer.api_key",
            &self.writer.api_key_env,
            &self.writer.api_key_file,
        )?;
        if !self.embeddings.is_given() && self.memory == Some(true) {
            self.embeddings = config.embeddings.clone();
        }
        let api_key = secret(
            "embeddings.api_key",
            &self.embeddings.api_key_env,
            &self.embeddings.api_key_file,
        )?;
        self.embedder = self
            .embeddings
            .embedder(api_key, folder, &config.data_dir());
        let signer = self
            .aws
            .as_ref()
            .map(|aws| aws.signer(self.upstream.host(), !tolerates_missing_keys))
            .transpose();
        self.signer = signer
            .map_err(|(key, problem)| (key.to_owned(), problem.to_owned()))?
            .map(Arc::new);
        for (index, client) in self.clients.iter_mut().enumerate() {
            let name = format!("clients.{index}.key");
            client.key = secret(&name, &client.key_env, &client.key_file)?
                .or(client.key.take())
                .filter(|key| !key.expose().is_empty());
            if client.key.is_none() && !tolerates_missing_keys {
                return Err((
                    name,
                    "a client needs its key; set `key`, `key_env` or `key_file`".into(),
                ));
            }
        }
        for (key, file, prompt) in [
            (
                "writer.prompt",
                &self.writer.prompt,
                &mut self.overview_prompt,
            ),
            ("facts.prompt", &self.facts.prompt, &mut self.facts_prompt),
        ] {
            if let Some(file) = file {
                *prompt = read_text(&folder.join(file)).map_err(|error| (key.to_owned(), error))?;
            }
        }
        self.engine = self.engine_settings();
        self.check(config)
            .map_err(|(key, problem)| (key.to_owned(), problem.to_owned()))
    }

    fn engine_settings(&self) -> Settings {
        let observations = self.user_messages == UserMessages::Observations;
        let budget = self.budget.map(|budget| budget.0);
        let policy = match self.history {
            Some(History::Auto) => Policy::ByPrice { ceiling: budget },
            None if budget.is_none() => Policy::DefaultLimit,
            history => Policy::Limit {
                budget,
                history: history.and_then(History::tokens),
            },
        };
        Settings {
            policy,
            window: self.window.map(|window| window.0),
            reply_reserve: self.reply_reserve.0,
            reply_reserve_limit: self.reply_reserve_limit,
            cache_lifetime: self.cache_lifetime.map(|span| span.0),
            observations,
            learns_facts: self.learn_facts == Some(true) && !observations,
            memory: self.memory == Some(true) && !self.observes(),
            match_tags: self
                .match_tags
                .as_ref()
                .map(|keys| keys.iter().map(|key| key.trim().to_lowercase()).collect()),
            defers_tools: self.defer_tools == Some(true),
            core_tools: self.core_tools.clone(),
            writes_notes: self.overview() == OverviewMode::Model && !self.observes(),
            keeps_warm: self.keep_warm == Some(true) && !self.observes(),
            previews: self.previews.clone(),
            compaction: self.compaction.clone(),
            recall: self.recall.clone(),
            facts: self.facts.clone(),
        }
    }

    fn check(&self, config: &Config) -> Result<(), (&'static str, &'static str)> {
        let is_header = |name: &Option<String>| {
            name.as_ref()
                .is_none_or(|name| HeaderName::try_from(name).is_ok())
        };
        let Compaction {
            trigger,
            target,
            overview,
            ..
        } = self.compaction;
        let is_open = self.clients.is_empty() && !config.listen.0.ip().is_loopback();

        let faults = [
            (
                self.upstream.origin().is_empty(),
                "upstream",
                "the route has none; add a line like upstream = \"https://api.openai.com/v1\"",
            ),
            (
                self.path.starts_with("/_weir") || self.path.contains(['?', '*', ' ']),
                "path",
                "it must be a plain path outside /_weir, such as \"/v1\"",
            ),
            (
                self.budget.is_some_and(|budget| budget.0 < SMALLEST_BUDGET),
                "budget",
                BUDGET_RULE,
            ),
            (
                self.engine
                    .policy
                    .history()
                    .is_some_and(|history| history < SMALLEST_BUDGET),
                "history",
                BUDGET_RULE,
            ),
            (
                self.window.is_some_and(|window| window.0 < SMALLEST_BUDGET),
                "window",
                "it must be at least 200 tokens",
            ),
            (
                self.reply_reserve_limit.0 > 0.9,
                "reply_reserve_limit",
                "it leaves no input; set it to 90% or less",
            ),
            (
                self.holdout.is_some_and(|share| share.0 >= 1.0),
                "holdout",
                "it leaves nothing to compare with; write it like 50%",
            ),
            (
                target >= trigger,
                "compaction.target",
                "it must be below `compaction.trigger`",
            ),
            (
                overview >= target,
                "compaction.overview",
                "it must be below `compaction.target`, which includes it",
            ),
            (
                !(1..=32).contains(&self.recall.rounds),
                "recall.rounds",
                "it must be from 1 to 32; `recall.enabled = false` turns recall off",
            ),
            (
                self.embeddings.is_given() && self.embedder.is_none(),
                "embeddings",
                "write \"local\", or a table with `folder`, or one with both `upstream` and `model`",
            ),
            (
                self.embedder.is_some() && self.memory != Some(true),
                "embeddings",
                "they serve memory alone; add memory = true",
            ),
            (
                !is_header(&self.user_header),
                "user_header",
                "it must be a header's name, such as \"x-user-id\"",
            ),
            (
                self.tenant
                    .as_ref()
                    .is_some_and(|name| name.trim().is_empty()),
                "tenant",
                "it must be a name, such as \"my-project\"",
            ),
            (
                is_open && self.tenant.is_some(),
                "tenant",
                "anyone who can reach weir would get this tenant's data; name tenants under [[routes.clients]] instead, or listen on 127.0.0.1",
            ),
            (
                !is_header(&self.api_key_header),
                "api_key_header",
                "it must be a header's name, such as \"api-key\"",
            ),
            (
                is_open
                    && (self.api_key.is_some()
                        || self.signer.is_some()
                        || self.writer.api_key.is_some()
                        || matches!(
                            &self.embedder,
                            Some(Embedder::Server {
                                api_key: Some(_),
                                ..
                            })
                        )),
                "clients",
                "the route holds an upstream's key and would lend it to anyone who can reach weir; add [[routes.clients]], or listen on 127.0.0.1",
            ),
        ];
        faults
            .into_iter()
            .find(|(is_fault, ..)| *is_fault)
            .map_or(Ok(()), |(_, key, problem)| Err((key, problem)))
    }
}
