//! Warnings about a set-up that works, but not as its operator will expect. Each is given once for
//! a route.

use crate::config::Route;
use crate::cost::DOLLAR;
use crate::engine::agents::{self, Outputs};
use crate::engine::{Decision, tools};
use crate::model::{Catalog, Kind, Request, Zone};
use crate::state::{Owner, UNNAMED_TENANT};
use crate::telemetry::Telemetry;
use crate::telemetry::problems::Trouble;
use crate::text::tokens::Tokens;
use crate::text::{counted, dollars, grouped};

/// An app is taken for an agent without a tool role if this many of its latest user messages, and
/// at least half of them, are large. Fewer would take a person who pastes for one. Chosen by
/// judgement.
const LARGE_MESSAGES: usize = 3;

pub fn on_decision(
    telemetry: &Telemetry,
    route: &Route,
    request: &Request,
    decision: &Decision,
    conversation: &str,
) {
    if super::summary::is_over_budget(request, decision) {
        let cause = why_over_budget(route, decision);
        telemetry
            .problems
            .note_in(Trouble::NoRoom, &route.name, conversation, cause);
    }
    on_little_room(telemetry, route, request.fixed_tokens, decision.budget);
    if decision.compaction.is_some() && seems_to_send_observations(route, request, decision.base) {
        on_observations(telemetry, route, conversation);
    }
}

/// Whether the latest user messages look like the outputs of an agent that weir does not know.
fn seems_to_send_observations(route: &Route, request: &Request, base: Tokens) -> bool {
    let history = &request.conversation;
    let entries = &history.entries;
    if entries.iter().any(|entry| entry.measure.has(Kind::Call)) {
        return false;
    }
    let outputs = Outputs::of(history, &route.engine);
    let previewed_above = route.engine.previews.above.of(base);
    let latest = (0..history.len())
        .rev()
        .filter(|index| history.reply_ends_at(*index))
        .take(2 * LARGE_MESSAGES);
    let large: Vec<usize> = latest
        .filter(|index| entries[*index].measure.tokens > previewed_above)
        .filter(|index| !outputs.is_observation(*index))
        .collect();
    // A question among sources is large too, and the setting would make an output of it.
    large.len() >= LARGE_MESSAGES && agents::speech(history, large[0]).wrapping.is_empty()
}

fn on_observations(telemetry: &Telemetry, route: &Route, conversation: &str) {
    let advice = "large user messages keep forcing compactions; if they are an agent's tool \
        outputs, give the route user_messages = \"observations\", which previews them";
    telemetry.advise_once(&route.name, "observations", || advice.into());
    let cause = "Large user messages keep forcing compactions, since weir takes them for a \
        person's words and previews none.";
    telemetry
        .problems
        .note_in(Trouble::LargeMessages, &route.name, conversation, cause);
}

fn why_over_budget(route: &Route, decision: &Decision) -> &'static str {
    if decision.has_no_room {
        "The system prompt and tools leave no room in the budget. Use --history in place of \
         --budget."
    } else if route.engine.policy.has_default_budget() {
        "The newest message is over the default budget, and went whole, since the model could \
         not have read it back."
    } else {
        "The newest step does not fit the budget, even at its smallest. Raise the budget."
    }
}

/// Warns where the fixed part leaves less than a fifth of the budget.
fn on_little_room(telemetry: &Telemetry, route: &Route, fixed: Tokens, budget: Tokens) {
    let policy = &route.engine.policy;
    let left = budget.saturating_sub(fixed);
    // A small history that was asked for is no surprise.
    let is_as_asked = policy.history().is_some_and(|history| left >= history / 2);
    if left >= budget / 5 || is_as_asked {
        return;
    }
    telemetry.advise_once(&route.name, "room", || {
        // A budget far below the given one was set by the model's window.
        let remedy = if policy.budget().is_some_and(|given| given <= 2 * budget) {
            "use --history 32k in place of --budget, which sets the room on top of them"
        } else {
            "the model's window allows no more, even with --history, so shorten them or use a \
             larger window"
        };
        format!(
            "the system prompt and tools take {} tokens of a budget of {}, which leaves {} for \
             the history; {remedy}",
            grouped(fixed),
            grouped(budget),
            grouped(left)
        )
    });
}

pub fn on_cut_beyond_recall(
    telemetry: &Telemetry,
    route: &Route,
    request: &Request,
    conversation: &str,
) {
    let reason = if !route.engine.recall.enabled {
        "recall is turned off"
    } else if tools::are_ruled_out(&request.envelope) || request.envelope.pins_tool_choice {
        "the request asks for an answer that rules out weir's tools, such as JSON or a forced tool"
    } else {
        "the upstream takes no more tools, or the budget has no room for them"
    };
    let cause = format!(
        "The model answered from a shortened history and could not read back the rest, since \
         {reason}."
    );
    telemetry
        .problems
        .note_in(Trouble::BeyondRecall, &route.name, conversation, &cause);
}

pub fn on_memory(telemetry: &Telemetry, route: &Route, owner: &Owner) {
    if owner.user.is_empty() {
        telemetry.advise_once(&route.name, "no user", || why_no_user(route));
    } else if owner.tenant.starts_with(UNNAMED_TENANT) {
        let advice = "memory is kept under a hash of the client's key, so a new key would hide \
            it; name the tenant under [[routes.clients]], or give the route a `tenant`";
        telemetry.advise_once(&route.name, "unnamed tenant", || advice.into());
    }
}

fn why_no_user(route: &Route) -> String {
    match &route.user_header {
        Some(header) => format!(
            "memory is on, but a request lacks the route's `user_header`, {header}, and so has \
             none"
        ),
        None => String::from(
            "memory is on, but a request names no user and so has none; send `user` or the \
             header x-weir-user, or start weir with --user",
        ),
    }
}

pub fn on_subscription(telemetry: &Telemetry, route: &Route) {
    let advice = "a request has a subscription's token, so no model writes its notes; give the \
        route's `writer` a key of its own, or allow the token with --overview model";
    telemetry.advise_once(&route.name, "subscription", || advice.into());
}

/// `cost` is that of the list in one request.
pub fn on_large_list(telemetry: &Telemetry, route: &Route, catalog: &Catalog, cost: i64) {
    telemetry.advise_once(&route.name, "tools", || {
        let mut advice = format!(
            "--defer-tools would load {} on demand, and save {} tokens in each request",
            counted(catalog.tools.len(), "tool"),
            grouped(catalog.saved)
        );
        if cost > 0 {
            let worth = dollars(1000.0 * cost as f64 / DOLLAR);
            advice += &format!(", or {worth} in 1,000 requests even from the cache");
        }
        advice
    });
}

/// Returns the zone that is used in place of the unknown one.
pub fn on_unknown_zone(telemetry: &Telemetry, route: &Route) -> Zone {
    let advice = "x-weir-timezone names no zone, so dates are in UTC; write it like Europe/Lisbon";
    telemetry.advise_once(&route.name, "zone", || advice.into());
    Zone::default()
}

/// `kind` is a request that reaches a model as it came.
pub fn on_unbudgeted(telemetry: &Telemetry, route: &Route, kind: &'static str) {
    telemetry.advise_once(&route.name, kind, || {
        format!("a request passes through with no budget: {kind}")
    });
    telemetry.problems.note(
        Trouble::Unbudgeted,
        &route.name,
        &format!("A request passed through with no budget: {kind}."),
    );
}
