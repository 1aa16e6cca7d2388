//! The dashboard's data as JSON, behind the admin token.

use std::collections::BTreeSet;
use std::sync::Arc;

use hyper::Method;
use hyper::body::Incoming;
use hyper::http::request::Parts;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::page::Page;
use super::{
    Admin, Outcome, conversations, deletion, facts, memory, no_such_page, no_user, ok, store_down,
    totals,
};
use crate::config::{Config, Route};
use crate::http::error::ProxyError;
use crate::http::{parameter, user_parameter};
use crate::state::archive::Original;
use crate::state::erasure::Target;
use crate::state::{Owner, PERSONAL_TENANT};
use crate::wire::provider::Provider;

pub async fn handle(
    admin: &Admin,
    config: &Config,
    path: &[&str],
    head: &Parts,
    body: Incoming,
) -> Outcome {
    if (&head.method, path) == (&Method::GET, &["status"]) {
        return ok(&status(admin, config));
    }
    let (store, page) = (&admin.store, Page::of(head)?);
    let user = user_parameter(&head.uri);
    let tenant = parameter(&head.uri, "tenant").unwrap_or_default();
    store.access.flush(store.access.request_deadline).await;
    match (&head.method, path) {
        (_, ["facts" | "memory", ..]) | (&Method::DELETE, ["users"]) if user.is_empty() => {
            Err(no_user())
        }
        (_, [kind @ ("facts" | "memory"), id @ ..]) => {
            let tenant = tenant_of(admin, config, tenant, &user)
                .await?
                .ok_or_else(|| which_tenant(&[]))?;
            let owner = Owner { tenant, user };
            match *kind {
                "facts" => facts::handle(admin, config, &owner, id, head, body).await,
                _ => memory::handle(admin, config, &owner, id, head, body).await,
            }
        }
        (&Method::DELETE, ["users"]) => {
            let owner = Owner {
                tenant: tenant_of(admin, config, tenant, &user)
                    .await?
                    .unwrap_or_default(),
                user,
            };
            deletion::delete(admin, Target::User(&owner), head).await
        }
        (&Method::GET, ["users"]) => {
            let profiles = store
                .profiles
                .list(&user, page.limit + 1, page.offset)
                .await
                .map_err(store_down)?;
            page.reply(
                profiles
                    .iter()
                    .map(|(owner, profile)| json!({"tenant": owner.tenant, "user": owner.user, "facts": profile.facts}))
                    .collect(),
            )
        }
        (&Method::GET, ["people"]) => {
            let [from, part] =
                ["from", "q"].map(|name| parameter(&head.uri, name).unwrap_or_default());
            let people = store
                .conversations
                .people(&from, &part, page.limit + 1, page.offset)
                .await
                .map_err(store_down)?;
            page.reply(people.iter().map(|owner| json!(owner)).collect())
        }
        (&Method::GET, ["tenants"]) => {
            ok(&json!({"data": store.ledger.tenants().await.map_err(store_down)?}))
        }
        (&Method::GET, ["routes"]) => totals::routes(store, config, page).await,
        (&Method::GET, ["totals"]) => totals::grouped(store, config, head).await,
        (&Method::GET, ["tools"]) => {
            ok(&json!({"data": store.tools.by_route().await.map_err(store_down)?}))
        }
        (&Method::GET, ["misses"]) => totals::misses(store).await,
        (&Method::GET, ["trial"]) => ok(&json!(
            store.conversations.trial().await.map_err(store_down)?
        )),
        (_, ["conversations", rest @ ..]) => {
            conversations::handle(admin, &Owner { tenant, user }, rest, head).await
        }
        (&Method::GET, ["originals", key]) => {
            let found = store
                .records
                .read::<Original>(key)
                .await
                .map_err(store_down)?;
            ok(&json!(found.ok_or_else(|| ProxyError::NotFound(
                "this original is no longer in the archive".into()
            ))?))
        }
        (&Method::GET, _) => Err(no_such_page()),
        _ => Err(ProxyError::WrongMethod),
    }
}

/// The tenant that was `named`, or else the only one that knows the user.
async fn tenant_of(
    admin: &Admin,
    config: &Config,
    named: String,
    user: &str,
) -> Result<Option<String>, ProxyError> {
    if !named.is_empty() {
        return Ok(Some(named));
    }
    match &admin
        .store
        .conversations
        .tenants_of(user)
        .await
        .map_err(store_down)?[..]
    {
        [] => Ok(config
            .user
            .as_ref()
            .map(|_| PERSONAL_TENANT.into())
            .or(config.own_tenant.clone())),
        [only] => Ok(Some(only.clone())),
        several => Err(which_tenant(several)),
    }
}

fn which_tenant(known: &[String]) -> ProxyError {
    let hint = if known.is_empty() {
        "the list of conversations shows it".into()
    } else {
        format!("{} know this user", known.join(" and "))
    };
    ProxyError::BadRequest(format!("name the tenant with &tenant=NAME; {hint}"))
}

/// It needs no store, since it has to tell of a lost one.
fn status(admin: &Admin, config: &Config) -> Value {
    let failure = admin
        .store
        .access
        .last_failure()
        .map(|(at, cause)| json!({"at": Timestamp::from_millisecond(at).ok(), "cause": cause}));
    let route = |route: &Arc<Route>| {
        let is_anthropic = route.is_for(Provider::Anthropic) == Some(true);
        json!({
            "name": route.name, "path": route.path, "upstream": route.upstream.to_string(), "allowance": route.allowance(),
            "observe": route.observes(), "memory": route.engine.memory, "api": if is_anthropic { "messages" } else { "chat" },
        })
    };
    let named = config
        .routes
        .iter()
        .flat_map(|route| &route.clients)
        .map(|client| &*client.tenant);
    json!({
        "version": env!("CARGO_PKG_VERSION"),
    "paused": admin.control.is_paused(),
        "store": {"ok": admin.store.access.is_healthy(), "last_failure": failure, "dropped_writes": admin.store.access.queue.dropped()},
        "problems": admin.telemetry.problems.list(),
        "routes": config.routes.iter().map(route).collect::<Vec<_>>(),
        "tenants": named.chain(config.routes.iter().filter_map(|route| route.tenant.as_deref())).chain(config.user.as_ref().map(|_| PERSONAL_TENANT)).chain(config.own_tenant.as_deref()).collect::<BTreeSet<_>>(),
        "price_table": crate::cost::catalog::DATE,
    })
}
