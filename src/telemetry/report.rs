//! What became of one request: the reply's headers, one log line, metrics, and the dashboard's figures.
//! It is written when the report is dropped, so a client that hangs up is counted too.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hyper::header::HeaderValue;
use hyper::http::request::Parts;
use hyper::{Method, Response};

use crate::app::App;
use crate::config::Route;
use crate::engine::plan::Change;
use crate::model::{Digest, Role};
use crate::proxy::exchange::Exchange;
use crate::state::{Activity, Totals, now};
use crate::text::one_line;
use crate::text::tokens::Tokens;
use crate::upstream::models::Model;
use crate::wire::Endpoint;
use crate::wire::reply::Usage;

/// What nginx logs for a client that hung up before the reply.
const HUNG_UP: u16 = 499;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Action {
    Facts,
    Previewed,
    Compacted,
    OverBudget,
    Observed,
    Bypassed,
    Unreadable,
}

impl Action {
    pub fn name(self) -> &'static str {
        match self {
            Self::Facts => "facts",
            Self::Previewed => "previewed",
            Self::Compacted => "compacted",
            Self::OverBudget => "over-budget",
            Self::Observed => "observed",
            Self::Bypassed => "bypassed",
            Self::Unreadable => "unreadable",
        }
    }
}

#[derive(Default)]
pub struct Report {
    /// `None` once the report has moved on.
    begun: Option<(Arc<App>, Instant)>,
    method: Method,
    api: &'static str,
    trace: Option<String>,
    route: Option<Arc<Route>>,
    status: Option<u16>,
    pub actions: Vec<Action>,
    /// A stream ended on an error after its status had been sent.
    pub failure: bool,
    received: Tokens,
    planned: Tokens,
    calls: Calls,
}

/// The calls that the upstream accepted.
#[derive(Default)]
struct Calls {
    count: usize,
    forwarded: Tokens,
    /// Estimates of what a prompt cache would have served, without weir and with it.
    direct_cached: Tokens,
    forwarded_cached: Tokens,
    latest: Tokens,
    usage: Usage,
    /// The model whose scale the next usage teaches.
    sample: Option<Digest>,
    activity: Option<Activity>,
}

impl Report {
    pub fn new(app: &Arc<App>, head: &Parts, endpoint: Option<Endpoint>) -> Self {
        let trace = head.headers.get("traceparent").and_then(|value| value.to_str().ok()?.split('-').nth(1));
        let mut report = Self::default();
        report.begun = Some((app.clone(), Instant::now()));
        report.method = head.method.clone();
        report.api = endpoint.map_or("other", |endpoint| &endpoint.api.format().path()[1..]);
        report.trace =
            trace.filter(|id| id.len() == 32 && id.bytes().all(|byte| byte.is_ascii_hexdigit())).map(str::to_owned);
        report
    }

    /// Moves the report into a reply's body, which outlives the handler.
    pub fn take(&mut self) -> Self {
        std::mem::take(self)
    }

    pub fn route(&mut self, route: &Arc<Route>) {
        self.route = Some(route.clone());
    }

    pub fn describe(&mut self, exchange: &Exchange) {
        let plan = &exchange.layout.plan;
        let actions = [
            (exchange.arrival.route.observe, Action::Observed),
            (exchange.state.facts.is_some(), Action::Facts),
            (plan.edits.iter().any(|edit| !matches!(edit.change, Change::Remove)), Action::Previewed),
            (plan.cut().removes_any(), Action::Compacted),
            (exchange.is_over_budget(), Action::OverBudget),
        ];
        self.actions = actions.into_iter().filter(|(happened, _)| *happened).map(|(_, action)| action).collect();
        (self.received, self.planned) = (exchange.arrival.request.tokens(), exchange.layout.tokens);
    }

    pub fn count_call(&mut self, exchange: &Exchange) {
        let (request, trail, calls) = (&exchange.arrival.request, &exchange.state.trail, &mut self.calls);
        let tokens = exchange.layout.tokens + exchange.pending.tokens;
        if calls.count == 0 {
            if let Some((_, parent)) = &exchange.parent {
                let extends =
                    parent.checkpoint == trail.checkpoint && parent.pins == trail.pins && !exchange.layout.has_no_room;
                calls.direct_cached = parent.received.min(self.received);
                calls.forwarded_cached = if extends { parent.forwarded.min(tokens) } else { request.fixed_tokens };
            }
            calls.activity = exchange.stores().then(|| activity(exchange));
        } else {
            calls.forwarded_cached += calls.latest.min(tokens);
        }
        (calls.count, calls.forwarded, calls.latest) = (calls.count + 1, calls.forwarded + tokens, tokens);
        calls.sample = exchange.is_scale_sample().then_some(exchange.model_key);
        calls.activity.iter_mut().for_each(|activity| activity.compacted = trail.compacted);
    }

    pub fn add_usage(&mut self, usage: Option<Usage>) {
        let (Some(usage), Some((app, _))) = (usage, &self.begun) else { return };
        let total = &mut self.calls.usage;
        *total = Usage {
            input: total.input + usage.input,
            cached: total.cached + usage.cached,
            output: total.output + usage.output,
        };
        if let Some(model) = self.calls.sample.take().filter(|_| usage.input > 0) {
            Model::update(&app.store, model, |model| model.learn_scale(self.calls.latest, usage.input));
        }
    }

    pub fn stamp<B>(&mut self, mut response: Response<B>) -> Response<B> {
        self.status = Some(response.status().as_u16());
        let headers = response.headers_mut();
        let is_observed = self.actions.contains(&Action::Observed);
        headers.insert("x-weir-tokens-received", self.received.into());
        headers.insert("x-weir-tokens-forwarded", if is_observed { self.received } else { self.planned }.into());
        if is_observed {
            headers.insert("x-weir-tokens-planned", self.planned.into());
        }
        headers.extend(
            HeaderValue::try_from(self.action_list())
                .map(|list| (hyper::header::HeaderName::from_static("x-weir-action"), list)),
        );
        response
    }

    fn action_list(&self) -> String {
        // What an observing route would have done is for the dashboard; it did none of it.
        match self.actions.as_slice() {
            [] => "none".into(),
            [Action::Observed, ..] => "observed".into(),
            actions => actions.iter().map(|action| action.name()).collect::<Vec<_>>().join(","),
        }
    }
}

fn activity(exchange: &Exchange) -> Activity {
    let request = &exchange.arrival.request;
    let conversation = &request.conversation;
    let written = exchange.layout.plan.checkpoint.as_ref().and_then(|checkpoint| checkpoint.written.as_ref()?.title());
    let is_new = exchange.parent.as_ref().is_none_or(|(_, parent)| parent.conversation != exchange.origin.conversation);
    let opening = || {
        let before_reply = &conversation.entries[..conversation.first_reply().unwrap_or(conversation.len())];
        before_reply
            .iter()
            .rev()
            .chain(&conversation.entries)
            .find(|entry| entry.role() == Role::User)
            .map(|entry| entry.message().text())
    };
    Activity {
        origin: exchange.origin.clone(),
        route: exchange.arrival.route.name.clone(),
        model: one_line(request.envelope.model.as_deref().unwrap_or_default(), 80),
        title: one_line(written.or_else(|| is_new.then(opening).flatten()).unwrap_or_default(), 80),
        at: now(),
        ..Activity::default()
    }
}

impl Drop for Report {
    fn drop(&mut self) {
        // A body is dropped before its last bytes are sent, so the client would wait for whatever happened here.
        if let (Some((app, started)), Ok(runtime)) = (self.begun.take(), tokio::runtime::Handle::try_current()) {
            let (mut report, elapsed) = (self.take(), started.elapsed());
            app.reports.clone().spawn_on(async move { report.write(&app, elapsed) }, &runtime);
        }
    }
}

impl Report {
    fn write(&mut self, app: &App, elapsed: Duration) {
        let (route, status) = (self.route.as_ref().map_or("", |route| &route.name), self.status.unwrap_or(HUNG_UP));
        let activity = self.calls.activity.take();
        let Calls { count, forwarded, direct_cached, forwarded_cached, usage, .. } = self.calls;
        tracing::info!(
            method = %self.method,
            route,
            api = self.api,
            status,
            action = self.action_list(),
            received = self.received,
            forwarded = self.planned,
            calls = count,
            failed = self.failure.then_some(true),
            ms = elapsed.as_millis() as u64,
            conversation = activity.as_ref().map(|activity| &*activity.origin.conversation),
            trace = self.trace.as_deref(),
            "request"
        );
        app.metrics.count_request(route, status, elapsed, &self.actions);
        if count > 0 {
            let totals = Totals::of(&[
                ("requests", 1),
                ("hidden_rounds", count - 1),
                ("compactions", usize::from(activity.as_ref().is_some_and(|activity| activity.compacted))),
                ("received", self.received),
                ("forwarded", forwarded),
                ("direct_cached", direct_cached),
                ("forwarded_cached", forwarded_cached),
                ("reported_input", usage.input),
                ("reported_cached", usage.cached),
            ]);
            app.metrics.add_totals(route, &totals);
            app.store.add_totals(route, &totals);
        }
        if let Some(activity) = activity {
            app.store.note_activity(Activity { received: self.received, forwarded, ..activity });
        }
    }
}
