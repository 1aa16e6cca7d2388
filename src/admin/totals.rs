//! What weir has saved, in total and in groups that add up to it.

use std::collections::BTreeMap;

use anyhow::Result;
use hyper::http::request::Parts;
use serde_json::{Value, json};

use super::page::Page;
use super::{Outcome, ok, store_down};
use crate::config::{Config, Route};
use crate::cost::expected_usage;
use crate::http::error::ProxyError;
use crate::http::parameter;
use crate::state::Store;
use crate::state::ledger::{Counter, Format1Totals, Grouping, Tally};
use crate::state::misses::Missed;

/// `GET totals?by=…`. The last row, with a null key, holds what belongs to no group.
pub async fn grouped(store: &Store, config: &Config, head: &Parts) -> Outcome {
    let page = Page::of(head)?;
    let named = parameter(&head.uri, "by").map(|by| by.to_lowercase());
    let by = match named.as_deref() {
        None | Some("day") => Some(Grouping::Day),
        Some("route") => Some(Grouping::Route),
        Some("model") => Some(Grouping::Model),
        Some("tenant") => Some(Grouping::Tenant),
        Some("conversation" | "user") => None,
        Some(_) => {
            return Err(ProxyError::BadRequest(
                "`by` must be day, route, model, tenant, user or conversation".into(),
            ));
        }
    };
    let row = |key: Option<&str>, tally: Tally| {
        let mut row = json!(tally);
        row["key"] = json!(key);
        row
    };
    let listed = async {
        let (routes, undated) = by_route(store, config).await?;
        let mut total = Tally::default();
        routes.values().for_each(|tally| total += *tally);
        let (mut rows, rest): (Vec<Value>, _) = match by {
            Some(Grouping::Route) => (
                routes
                    .iter()
                    .skip(page.offset)
                    .map(|(name, tally)| row(Some(name), *tally))
                    .collect(),
                Tally::default(),
            ),
            Some(by) => {
                let groups = store
                    .ledger
                    .grouped(by, page.limit + 1, page.offset)
                    .await?;
                (
                    groups
                        .iter()
                        .map(|(key, tally)| row(Some(key), *tally))
                        .collect(),
                    undated,
                )
            }
            None if named.as_deref() == Some("user") => {
                let users = store
                    .conversations
                    .by_user(page.limit + 1, page.offset)
                    .await?;
                let rows = users.iter().map(|user| {
                    let mut row = row(Some(&user.person), user.tally);
                    row["tenant"] = json!(user.tenant);
                    row
                });
                (
                    rows.collect(),
                    total.of_conversations() - store.conversations.total(true).await?,
                )
            }
            None => {
                let groups = store
                    .conversations
                    .list(&Default::default(), None, page.limit + 1, page.offset)
                    .await?;
                let is_last = groups.len() <= page.limit;
                let rest = if is_last {
                    total.of_conversations() - store.conversations.total(false).await?
                } else {
                    total
                };
                (
                    groups
                        .iter()
                        .map(|summary| row(Some(&summary.id), summary.tally))
                        .collect(),
                    rest,
                )
            }
        };
        let is_last = rows.len() <= page.limit;
        let mut answer = page.json(std::mem::take(&mut rows));
        if let (Some(rows), true) = (
            answer["data"].as_array_mut(),
            is_last && rest != Tally::default(),
        ) {
            rows.push(row(None, rest));
        }
        answer["total"] = json!(total);
        anyhow::Ok(answer)
    };
    ok(&listed.await.map_err(store_down)?)
}

/// `GET misses`.
pub async fn misses(store: &Store) -> Outcome {
    let explained = |missed: &Missed| {
        let mut row = json!(missed);
        row["advice"] = json!(missed.advice());
        row
    };
    let rows: Vec<Value> = store
        .misses
        .list()
        .await
        .map_err(store_down)?
        .iter()
        .map(explained)
        .collect();
    ok(&json!({"data": rows, "has_more": false}))
}

/// `GET routes`.
pub async fn routes(store: &Store, config: &Config, page: Page) -> Outcome {
    let (totals, _) = by_route(store, config).await.map_err(store_down)?;
    let routes = config.routes.iter().skip(page.offset);
    page.reply(
        routes
            .map(|route| savings(route, totals.get(&route.name).copied().unwrap_or_default()))
            .collect(),
    )
}

/// Each route's tally, and the part of them all that format 1 counted.
async fn by_route(store: &Store, config: &Config) -> Result<(BTreeMap<String, Tally>, Tally)> {
    let mut routes: BTreeMap<String, Tally> = store.ledger.by_route().await?.into_iter().collect();
    let mut undated = Tally::default();
    for (name, totals) in store.ledger.format_1_totals().await? {
        let tally = priced(
            &totals,
            config
                .routes
                .iter()
                .find(|route| route.name == name)
                .map(|route| &**route),
        );
        undated += tally;
        *routes.entry(name).or_default() += tally;
    }
    Ok((routes, undated))
}

/// Only a price that holds for a whole route can apply, since the models are not known.
fn priced(totals: &Format1Totals, route: Option<&Route>) -> Tally {
    use Counter::*;
    let mut tally = totals.tally;
    match route
        .map(|route| route.tariff(None))
        .filter(|tariff| tariff.is_priced)
    {
        Some(tariff) => {
            let cost = |input: i64, cached: i64, output: i64| {
                tariff.cost(&expected_usage(
                    false,
                    input as usize,
                    cached as usize,
                    output as usize,
                ))
            };
            tally[CostDirect] = cost(tally[Received], totals.direct_cached, 0);
            tally[CostForwarded] = cost(tally[Forwarded], totals.forwarded_cached, 0);
            tally[CostOwn] = cost(tally[OwnInput], totals.own_cached, tally[OwnOutput]);
        }
        None => tally[Unpriced] = tally[Requests] + tally[OwnCalls],
    }
    if route.is_some_and(Route::observes) {
        tally.observed()
    } else {
        tally
    }
}

fn savings(route: &Route, tally: Tally) -> Value {
    use Counter::*;
    let mut savings = json!({
        "name": route.name,
        "upstream": route.upstream.to_string(),
        "budget": route.engine.policy.budget(),
        "history": route.engine.policy.history(),
    "cuts_by_price": route.engine.policy.cuts_by_price(),
    "keep_warm": route.keeps_warm(),
    "holdout": route.holdout.map(|share| share.0),
        "observe": route.observes(),
        "hidden_rounds": tally[HiddenRounds],
        "own_calls": tally[OwnCalls],
        "reported_cache_hit_rate": (tally[ReportedInput] > 0).then(|| tally[ReportedCached] as f64 / tally[ReportedInput] as f64),
    });
    if let (Some(savings), Value::Object(figures)) = (savings.as_object_mut(), json!(tally)) {
        savings.extend(figures);
    }
    savings
}
