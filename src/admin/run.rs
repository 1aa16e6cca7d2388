//! `/_weir/run/…`: what `weir status`, `pause`, `resume` and `show` ask of a running weir.

use std::time::Duration;

use hyper::Method;
use jiff::Timestamp;
use serde_json::json;

use super::{Admin, Outcome, no_such_page, ok};
use crate::http::error::ProxyError;
use crate::state::ledger::Counter;
use crate::state::now;
use crate::text::{counted, dollars, one_line};

/// An older problem is no longer news.
const RECENT: Duration = Duration::from_mins(15);

pub async fn handle(admin: &Admin, method: &Method, path: &[&str]) -> Outcome {
    let text = match (method, path) {
        (&Method::GET, ["status"]) => status_line(admin),
        (&Method::POST, ["pause"]) => {
            admin.control.set_paused(true);
            admin.jobs.stop_pings();
            "weir is paused: requests go through whole, unless they overflow the window. `weir resume` ends that."
                .into()
        }
        (&Method::POST, ["resume"]) => {
            admin.control.set_paused(false);
            "weir is at work again.".into()
        }
        (&Method::GET, ["show"]) => {
            let latest = admin
                .control
                .latest(&admin.store)
                .ok_or_else(|| ProxyError::NotFound("there is no request to show yet".into()))?;
            tokio::task::spawn_blocking(move || latest.describe())
                .await
                .ok()
                .flatten()
                .ok_or(ProxyError::Internal)?
        }
        (&Method::GET | &Method::POST, _) => return Err(no_such_page()),
        _ => return Err(ProxyError::WrongMethod),
    };
    ok(&json!({"text": text, "paused": admin.control.is_paused()}))
}

fn status_line(admin: &Admin) -> String {
    let (total, latest) = (admin.telemetry.total(), admin.control.latest(&admin.store));
    let short = |tokens: usize| {
        if tokens < 1000 {
            tokens.to_string()
        } else {
            format!("{}k", (tokens + 500) / 1000)
        }
    };
    let sizes = latest.as_ref().map(|latest| {
        format!(
            "{} → {} tokens",
            short(latest.parsed.request.tokens),
            short(latest.decision.tokens)
        )
    });
    let money = (total.has_price() && total[Counter::Requests] > 0).then(|| {
        let (saved, word) = match total[Counter::Observed] {
            0 => (total.dollars_saved(), ["saved", "lost"]),
            _ => (
                total.dollars(Counter::WouldSaveCost),
                ["to save", "to lose"],
            ),
        };
        format!(
            "{} billed, about {} {}",
            dollars(total.dollars(Counter::BilledCost)),
            dollars(saved.abs()),
            word[usize::from(saved < 0.0)]
        )
    });
    let cache =
        latest.map(
            |latest| match latest.cold_at(&admin.store).saturating_sub(now()) / 1000 {
                _ if latest.decision.economy.terms.lifetime.is_zero() => "no cache".into(),
                ..=0 => "cache cold".into(),
                seconds @ ..60 => format!("cache cold in {seconds} s"),
                seconds @ ..7200 => format!("cache cold in {} min", seconds / 60),
                seconds => format!("cache cold in {} h", seconds / 3600),
            },
        );
    let problem = admin
        .telemetry
        .problems
        .list()
        .into_iter()
        .find(|problem| problem.last + RECENT > Timestamp::now());
    let problem = problem.map(|problem| format!("! {}", one_line(&problem.cause, 100)));
    let parts = [
        Some(
            if admin.control.is_paused() {
                "weir paused"
            } else {
                "weir"
            }
            .to_owned(),
        ),
        sizes.or_else(|| Some(counted(total[Counter::Requests] as usize, "request"))),
        Some(counted(total[Counter::Compactions] as usize, "compaction")),
        money,
        cache,
        problem
            .or_else(|| (!admin.store.access.is_healthy()).then(|| "! the store is lost".into())),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" · ")
}
