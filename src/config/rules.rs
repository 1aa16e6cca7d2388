//! The rules that a route has to meet. The first one that fails is reported.

use hyper::header::HeaderName;

use super::address::Listen;
use super::fault::{Fault, require};
use super::route::Route;
use super::written::WrittenRoute;
use crate::text::tokens::Tokens;
use crate::units::{Count, History};
use crate::upstream::embeddings::Embedder;

/// A smaller figure is most likely a slip, such as `32` for `32k`. Chosen by judgement.
pub const SMALLEST_BUDGET: Tokens = 200;
pub const BUDGET_RULE: &str = "it must be at least 200 tokens; write it like 32000 or \"32k\"";

/// Checks `route`, which was made from `written`, for a weir that listens on `listen`.
pub fn check_route(written: &WrittenRoute, route: &Route, listen: Listen) -> Result<(), Fault> {
    require(
        !route.path.starts_with("/_weir") && !route.path.contains(['?', '*', ' ']),
        "path",
        "it must be a plain path outside /_weir, such as \"/v1\"",
    )?;
    check_budgets(written.budget, written.history)?;
    check_planning(route)?;
    check_embeddings(written, route)?;
    check_access(route, listen)
}

/// These two keys stand both in a route and at the top level.
pub fn check_budgets(budget: Option<Count>, history: Option<History>) -> Result<(), Fault> {
    let budget = budget.map(|budget| budget.0);
    let history = history.and_then(History::tokens);
    require(is_large_enough(budget), "budget", BUDGET_RULE)?;
    require(is_large_enough(history), "history", BUDGET_RULE)
}

fn check_planning(route: &Route) -> Result<(), Fault> {
    let engine = &route.engine;
    require(
        is_large_enough(engine.window),
        "window",
        "it must be at least 200 tokens",
    )?;
    require(
        engine.reply_reserve_limit.0 <= 0.9,
        "reply_reserve_limit",
        "it leaves no input; set it to 90% or less",
    )?;
    require(
        route.holdout.is_none_or(|share| share.0 < 1.0),
        "holdout",
        "it leaves nothing to compare with; write it like 50%",
    )?;
    require(
        engine.compaction.target < engine.compaction.trigger,
        "compaction.target",
        "it must be below `compaction.trigger`",
    )?;
    require(
        engine.compaction.overview < engine.compaction.target,
        "compaction.overview",
        "it must be below `compaction.target`, which includes it",
    )?;
    require(
        (1..=32).contains(&engine.recall.rounds),
        "recall.rounds",
        "it must be from 1 to 32; `recall.enabled = false` turns recall off",
    )
}

fn check_embeddings(written: &WrittenRoute, route: &Route) -> Result<(), Fault> {
    if !written.embeddings.is_given() {
        return Ok(());
    }
    require(
        route.embedder.is_some(),
        "embeddings",
        "write \"local\", or a table with `folder`, or one with both `upstream` and `model`",
    )?;
    require(
        written.memory == Some(true),
        "embeddings",
        "they serve memory alone; add memory = true",
    )
}

fn check_access(route: &Route, listen: Listen) -> Result<(), Fault> {
    let is_guarded = !route.clients.is_empty() || listen.0.ip().is_loopback();
    require(
        route.user_header.as_deref().is_none_or(is_header_name),
        "user_header",
        "it must be a header's name, such as \"x-user-id\"",
    )?;
    if let Some(tenant) = &route.tenant {
        require(
            !tenant.trim().is_empty(),
            "tenant",
            "it must be a name, such as \"my-project\"",
        )?;
        require(
            is_guarded,
            "tenant",
            "anyone who can reach weir would get this tenant's data; \
             name tenants under [[routes.clients]] instead, or listen on 127.0.0.1",
        )?;
    }
    require(
        route.api_key_header.as_deref().is_none_or(is_header_name),
        "api_key_header",
        "it must be a header's name, such as \"api-key\"",
    )?;
    require(
        is_guarded || !holds_a_key(route),
        "clients",
        "the route holds an upstream's key and would lend it to anyone who can reach weir; \
         add [[routes.clients]], or listen on 127.0.0.1",
    )
}

fn holds_a_key(route: &Route) -> bool {
    let embedder_has_key = match &route.embedder {
        Some(Embedder::Server { api_key, .. }) => api_key.is_some(),
        _ => false,
    };
    route.api_key.is_some()
        || route.signer.is_some()
        || route.writer.api_key.is_some()
        || embedder_has_key
}

fn is_large_enough(limit: Option<Tokens>) -> bool {
    limit.is_none_or(|tokens| tokens >= SMALLEST_BUDGET)
}

fn is_header_name(name: &str) -> bool {
    HeaderName::try_from(name).is_ok()
}
