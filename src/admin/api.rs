//! The dashboard's data as JSON, behind the admin token.

use hyper::Method;
use hyper::body::Incoming;
use hyper::http::request::Parts;
use serde_json::{Value, json};

use super::page::Page;
use super::{Admin, Outcome, facts, memory, no_such_page, no_user, ok, store_down};
use crate::config::Config;
use crate::engine::state::{Checkpoint, HiddenRound};
use crate::http::error::ProxyError;
use crate::http::parameter;
use crate::proxy::identity::{self, user_name};
use crate::state::archive::{Original, Preview};
use crate::state::turns::TurnState;
use crate::state::{Owner, Totals};

pub async fn handle(admin: &Admin, config: &Config, path: &[&str], head: &Parts, body: Incoming) -> Outcome {
    let (store, page) = (&admin.store, Page::of(head)?);
    let user = parameter(&head.uri, "user").map(|user| user_name(user.as_bytes())).unwrap_or_default();
    let tenant = parameter(&head.uri, "tenant").unwrap_or_default();
    store.flush(store.request_deadline).await;
    match (&head.method, path) {
        (_, ["facts" | "memory", ..]) | (&Method::DELETE, ["users"]) if user.is_empty() => Err(no_user()),
        (_, [kind @ ("facts" | "memory"), id @ ..]) => {
            let tenant = if tenant.is_empty() {
                identity::sole_tenant(config, store, &user).await.map_err(store_down)?
            } else {
                Some(tenant)
            };
            let tenant = tenant.ok_or_else(|| {
                ProxyError::BadRequest("name the tenant with &tenant=NAME; the list of conversations shows it".into())
            })?;
            let owner = Owner { tenant, user };
            match *kind {
                "facts" => facts::handle(admin, config, &owner, id, head, body).await,
                _ => memory::handle(store, &owner, id, head).await,
            }
        }
        (&Method::DELETE, ["users"]) => {
            admin.jobs.cancel(&tenant, &user);
            ok(&json!({"deleted": store.erase_user(&tenant, &user).await.map_err(store_down)?}))
        }
        (&Method::GET, ["users"]) => {
            let profiles = store.profiles(&user, page.limit + 1, page.offset).await.map_err(store_down)?;
            page.reply(
                profiles
                    .iter()
                    .map(|(owner, profile)| json!({"tenant": owner.tenant, "user": owner.user, "facts": profile.facts}))
                    .collect(),
            )
        }
        (&Method::GET, ["routes"]) => {
            let (totals, none) = (store.totals().await.map_err(store_down)?, Totals::default());
            let routes = config
                .routes
                .iter()
                .skip(page.offset)
                .map(|route| savings(route, totals.get(&route.name).unwrap_or(&none)));
            page.reply(routes.collect())
        }
        (&Method::GET, ["conversations"]) => {
            let summaries = store.conversations(&user, page.limit + 1, page.offset).await.map_err(store_down)?;
            page.reply(summaries.iter().map(|summary| json!(summary)).collect())
        }
        (&Method::GET, ["conversations", id]) => ok(&json!(
            store
                .conversation(id)
                .await
                .map_err(store_down)?
                .ok_or_else(|| ProxyError::NotFound("there is no such conversation".into()))?
        )),
        (&Method::DELETE, ["conversations", id]) => {
            admin.jobs.cancel_conversation(id);
            match store.erase_conversation(id).await.map_err(store_down)? {
                0 => Err(ProxyError::NotFound("there is no such conversation".into())),
                deleted => ok(&json!({"deleted": deleted})),
            }
        }
        (&Method::GET, ["conversations", id, "requests"]) => {
            let show = |TurnState { messages, received, forwarded, compaction, .. }| {
                let cause = compaction.as_ref().filter(|cause| !cause.is_empty());
                json!({"messages": messages, "received": received, "forwarded": forwarded, "compacted": compaction.is_some(), "cause": cause})
            };
            page.of_records(store, id, show).await
        }
        (&Method::GET, ["conversations", id, "overviews"]) => {
            let show = |checkpoint: Checkpoint| {
                let (text, tokens) =
                    checkpoint.overview.as_ref().map(|overview| (&overview.text, overview.tokens)).unzip();
                json!({"messages": checkpoint.gone.end(), "text": text, "tokens": tokens, "written": checkpoint.notes.is_some()})
            };
            page.of_records(store, id, show).await
        }
        (&Method::GET, ["conversations", id, "previews"]) => {
            page.of_records(store, id, |preview: Preview| json!(preview)).await
        }
        (&Method::GET, ["conversations", id, "recalls"]) => {
            page.of_records(store, id, |round: HiddenRound| json!({"calls": round.calls})).await
        }
        (&Method::GET, ["originals", key]) => {
            let found = store.record::<Original>(key).await.map_err(store_down)?;
            ok(&json!(found.ok_or_else(|| ProxyError::NotFound("this original is no longer in the archive".into()))?))
        }
        (&Method::GET, _) => Err(no_such_page()),
        _ => Err(ProxyError::WrongMethod),
    }
}

fn savings(route: &crate::config::Route, totals: &Totals) -> Value {
    let total = |name: &str| totals.get(name) as f64;
    let own_tokens = totals.get("own_input") + totals.get("own_output");
    let direct = route.prices.cost(total("received"), total("direct_cached"), 0.0);
    let own = route.prices.cost(total("own_input"), total("own_cached"), total("own_output"));
    let through = route.prices.cost(total("forwarded"), total("forwarded_cached"), 0.0) + own;
    json!({
        "name": route.name,
        "upstream": route.upstream.to_string(),
        "budget": route.engine.budget,
        "history": route.engine.history,
        "observe": route.observe,
        "requests": totals.get("requests"),
        "compactions": totals.get("compactions"),
        "hidden_rounds": totals.get("hidden_rounds"),
        "own_calls": totals.get("own_calls"),
        "tokens_received": totals.get("received"),
        "tokens_forwarded": totals.get("forwarded"),
        "own_tokens": own_tokens,
        "tokens_saved": totals.get("received") as i64 - (totals.get("forwarded") + own_tokens) as i64,
        "reported_cache_hit_rate": (total("reported_input") > 0.0).then(|| total("reported_cached") / total("reported_input")),
        "estimate": {"cost_direct": direct, "cost_with_weir": through, "money_saved": direct - through, "prices": route.prices},
    })
}
