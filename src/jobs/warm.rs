//! `--keep-warm`: in a pause, repeats the last forwarded request just before the provider's cache of it expires.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::caller::Failure;
use super::{Caller, Jobs, Kind, Trigger, consent, notes};
use crate::engine::{Decision, forecast, turn};
use crate::state::{now, turns};
use crate::wire::write::{self, Extras};

pub const PURPOSE: &str = "keep-warm";
/// A ping is sent at the first share of the cache's lifetime, and not at all past the second: a late one is a full write.
const WINDOW: (f64, f64) = (0.85, 0.97);
/// A cache that lasts longer outlasts the pauses that are worth paying for.
const LONGEST_LIFETIME: Duration = Duration::from_hours(1);

/// Says whether the reply has called one of the client's tools, which makes a return likelier.
pub type AwaitsTool = Arc<AtomicBool>;

/// When the pings after a request are due, in Unix milliseconds.
pub fn times(decision: &Decision, awaits_tool: bool) -> impl Iterator<Item = i64> + use<> {
    let (lifetime, start) = (decision.economy.terms.lifetime, decision.prefix.at);
    let count = if is_worth_renewing(lifetime) {
        decision.economy.pings(decision.would_cut_cold, awaits_tool)
    } else {
        0
    };
    (1..=count as i64)
        .map(move |nth| start.saturating_add(nth * lifetime.mul_f64(WINDOW.0).as_millis() as i64))
}

fn is_worth_renewing(lifetime: Duration) -> bool {
    (Duration::from_secs(1)..=LONGEST_LIFETIME).contains(&lifetime)
}

/// Takes the place of the conversation's earlier pings.
pub fn start(jobs: &Arc<Jobs>, trigger: Trigger, decision: Decision, awaits_tool: AwaitsTool) {
    let (caller, lifetime) = (
        Caller::like_the_client(jobs, &trigger),
        decision.economy.terms.lifetime,
    );
    let size = u32::try_from(trigger.parsed.size).unwrap_or(u32::MAX);
    let is_possible = is_worth_renewing(lifetime)
        && !consent::is_subscription(&trigger.route, &trigger.target.headers);
    let held = jobs
        .held_bytes
        .clone()
        .try_acquire_many_owned(size)
        .ok()
        .filter(|_| is_possible);
    jobs.spawn(&caller.origin.clone(), Kind::Warm, async move {
        if held.is_some() {
            keep_warm(&caller, &trigger, &decision, &awaits_tool).await;
        }
    });
}

async fn keep_warm(
    caller: &Caller,
    trigger: &Trigger,
    decision: &Decision,
    awaits_tool: &AtomicBool,
) -> Option<()> {
    let Trigger {
        route,
        parsed,
        snapshot,
        ..
    } = trigger;
    let (jobs, economy, mut used_at) = (&caller.jobs, &decision.economy, decision.prefix.at);
    let lifetime = economy.terms.lifetime;
    let key = snapshot.chain[turn::depth(&parsed.request.conversation)];
    for sent in 0.. {
        tokio::time::sleep(lifetime.mul_f64(WINDOW.0).saturating_sub(since(used_at))).await;
        // As when the machine has slept.
        let is_late = move || since(used_at) > lifetime.mul_f64(WINDOW.1);
        // Another replica may have had the conversation's next request.
        if turns::has_gone_on(&jobs.store, key, &caller.origin.conversation).await {
            return None;
        }
        if sent >= economy.pings(decision.would_cut_cold, awaits_tool.load(Ordering::Relaxed)) {
            // The next request will be cut, and this is the last chance for notes that read the cache.
            if decision.would_cut_cold && economy.affords_notes_in_a_pause() && !is_late() {
                notes::start_if_due(jobs, trigger, decision);
            }
            break;
        }
        let body = write::ping(
            parsed,
            &decision.view,
            Extras {
                marks_cache: route.cache_markers,
                ..Extras::default()
            },
        )?;
        used_at = now();
        let usage = caller.ping(PURPOSE, body, decision.tokens, is_late).await;
        let outcome = usage.and_then(|usage| {
            (usage.cached > usage.input / 2)
                .then_some(())
                .ok_or(Failure::NotCached)
        });
        caller.count_job(PURPOSE, outcome.err());
        outcome.ok()?;
        turns::note_ping(
            &jobs.store,
            &caller.origin,
            key,
            used_at,
            economy.price_of_ping() as i64,
        );
    }
    Some(())
}

fn since(at: i64) -> Duration {
    forecast::between(at, now())
}
