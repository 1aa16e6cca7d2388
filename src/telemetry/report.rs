//! What became of one request: the reply's headers, one log line, metrics, and the dashboard's figures.
//! It is written when the report is dropped, so a client that hangs up is counted too.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hyper::header::HeaderValue;
use hyper::http::request::Parts;
use hyper::{Method, Response, StatusCode};

use super::Telemetry;
use super::account::Account;
use super::problems::Trouble;
use super::traces::Span;
use crate::engine::Mode;
use crate::engine::limits::Lesson;
use crate::http::error::ProxyError;
use crate::model::{Api, Digest, Usage};
use crate::state::Origin;
use crate::state::conversations::Activity;
use crate::state::ledger::{Counter, Tally};
use crate::text::tokens::Tokens;
use crate::upstream::Target;
use crate::wire::Endpoint;

/// What nginx logs for a client that hung up before the reply.
const HUNG_UP: u16 = 499;
const OTHER_API: &str = "other";

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Action {
    Facts,
    Recalled,
    Previewed,
    Compacted,
    OverBudget,
    HeldOut,
    Paused,
    Observed,
    Bypassed,
    Unreadable,
}

impl Action {
    pub fn name(self) -> &'static str {
        match self {
            Self::Facts => "facts",
            Self::Recalled => "recalled",
            Self::Previewed => "previewed",
            Self::Compacted => "compacted",
            Self::OverBudget => "over-budget",
            Self::HeldOut => "held-out",
            Self::Paused => "paused",
            Self::Observed => "observed",
            Self::Bypassed => "bypassed",
            Self::Unreadable => "unreadable",
        }
    }
}

#[derive(Default)]
pub struct Report {
    /// `None` once the report has moved on.
    begun: Option<(Arc<Telemetry>, Instant)>,
    method: Method,
    api: &'static str,
    trace: Option<String>,
    pub span: Span,
    /// That of the call to the upstream that is under way.
    call_span: Span,
    route: String,
    conversation: String,
    status: Option<u16>,
    actions: Vec<Action>,
    /// A stream ended on an error after its status had been sent.
    has_failed: bool,
    /// What weir itself refused the request for, or what the upstream called its error.
    fault: Option<(Trouble, String)>,
    error_code: String,
    received: Tokens,
    planned: Tokens,
    calls: Calls,
}

/// A call that the upstream accepted.
pub struct Call {
    pub tokens: Tokens,
    /// Why its request was compacted, if it was.
    pub compaction: Option<&'static str>,
    /// The model whose scale the call's usage teaches.
    pub sample_of: Option<Digest>,
}

#[derive(Default)]
struct Calls {
    count: usize,
    compaction: Option<&'static str>,
    sample_of: Option<Digest>,
    activity: Option<Activity>,
    /// `None` until a call has been accepted.
    account: Option<(Arc<Origin>, Account)>,
}

impl Report {
    pub fn new(telemetry: &Arc<Telemetry>, head: &Parts, endpoint: Option<Endpoint>) -> Self {
        let trace = head
            .headers
            .get("traceparent")
            .and_then(|value| value.to_str().ok()?.split('-').nth(1));
        let mut report = Self::default();
        report.begun = Some((telemetry.clone(), Instant::now()));
        report.method = head.method.clone();
        report.span = Span::of_request(
            telemetry.exporter.as_ref().map(|exporter| &exporter.tracer),
            head,
        );
        report.api = endpoint.map_or(OTHER_API, Endpoint::name);
        let callers =
            trace.filter(|id| id.len() == 32 && id.bytes().all(|byte| byte.is_ascii_hexdigit()));
        report.trace = report.span.trace_id().or(callers.map(str::to_owned));
        report
    }

    /// Moves the report into a reply's body, which outlives the handler.
    pub fn take(&mut self) -> Self {
        std::mem::take(self)
    }

    pub fn route(&mut self, name: &str) {
        name.clone_into(&mut self.route);
    }

    pub fn conversation(&mut self, id: &str) {
        id.clone_into(&mut self.conversation);
    }

    /// What weir did to the request, and its size as received and as planned.
    pub fn describe(
        &mut self,
        mode: Mode,
        actions: Vec<Action>,
        received: Tokens,
        planned: Tokens,
    ) {
        // What an observing route would have done is for the dashboard; it did none of it.
        let actions = match mode {
            Mode::Bypass => vec![Action::Bypassed],
            Mode::Unreadable => vec![Action::Unreadable],
            _ if mode.is_observed() => vec![Action::Observed],
            _ => actions,
        };
        (self.actions, self.received, self.planned) = (actions, received, planned);
    }

    /// Files the request under its conversation.
    pub fn file(&mut self, activity: Activity) {
        self.calls.activity = Some(activity);
    }

    pub fn drop_title(&mut self) {
        self.calls
            .activity
            .iter_mut()
            .for_each(|activity| activity.title.clear());
    }

    pub fn charge_to(&mut self, origin: &Arc<Origin>, account: Account) {
        self.calls.account = Some((origin.clone(), account));
    }

    pub fn blame(&mut self, error: &ProxyError) {
        let kind = match error {
            ProxyError::Unreachable(_)
            | ProxyError::Timeout(_)
            | ProxyError::BadReply(_)
            | ProxyError::Unsigned(_) => Trouble::Upstream,
            ProxyError::NoRoom { .. } => return,
            ProxyError::Internal => Trouble::Internal,
            _ => Trouble::Refused,
        };
        self.fault = Some((kind, error.message()));
    }

    /// Keeps the code of the upstream's error if it is one word. Its message may quote a key.
    pub fn note_error_code(&mut self, code: &str) {
        let is_word = code.len() <= 48
            && code
                .bytes()
                .all(|byte| byte.is_ascii_alphabetic() || byte == b'_');
        self.error_code = if is_word && !matches!(code, "" | "upstream_error") {
            format!(" ({code})")
        } else {
            String::new()
        };
    }

    pub fn fail(&mut self) {
        self.has_failed = true;
    }

    pub fn begin_call(&mut self, target: &mut Target, asked: Option<(Api, &str)>) -> &Span {
        self.call_span = self.span.call(target, asked);
        &self.call_span
    }

    /// For a call whose reply passes through unread.
    pub fn relayed(&self, status: StatusCode) {
        self.call_span.answered(status);
    }

    pub fn count_call(&mut self, call: Call) {
        let calls = &mut self.calls;
        calls.count += 1;
        calls
            .account
            .iter_mut()
            .for_each(|(_, account)| account.calls.push((call.tokens, None)));
        (calls.compaction, calls.sample_of) =
            (calls.compaction.or(call.compaction), call.sample_of);
    }

    pub fn add_usage(&mut self, usage: Option<Usage>) {
        std::mem::take(&mut self.call_span).used(|| usage);
        let usage = usage.filter(|usage| usage.input > 0).map(Usage::bounded);
        let (Some(usage), Some((telemetry, _)), Some((_, account))) =
            (usage, &self.begun, &mut self.calls.account)
        else {
            return;
        };
        let of_cache = account
            .forecast
            .lesson(&usage)
            .filter(|_| self.calls.count == 1);
        let Some((counted, reported)) = account.calls.last_mut() else {
            return;
        };
        *reported = Some(usage.as_asked(account.forecast.is_dearer));
        if let Some(model) = self.calls.sample_of.take() {
            telemetry.store.models.learn(
                model,
                of_cache.into_iter().chain([Lesson::Scale {
                    counted: *counted,
                    reported: usage.input,
                }]),
            );
        }
    }

    pub fn stamp<B>(&mut self, mut response: Response<B>) -> Response<B> {
        self.status = Some(response.status().as_u16());
        let headers = response.headers_mut();
        headers.insert("x-weir-tokens-received", self.received.into());
        headers.insert("x-weir-tokens-forwarded", self.forwarded().into());
        if self.is_observed() {
            headers.insert("x-weir-tokens-planned", self.planned.into());
        }
        if let Some(id) = HeaderValue::try_from(&self.conversation)
            .ok()
            .filter(|id| !id.is_empty())
        {
            headers.insert("x-weir-conversation", id);
        }
        headers.extend(HeaderValue::try_from(self.action_list()).map(|list| {
            (
                hyper::header::HeaderName::from_static("x-weir-action"),
                list,
            )
        }));
        response
    }

    fn is_observed(&self) -> bool {
        self.actions.contains(&Action::Observed)
    }

    fn forwarded(&self) -> Tokens {
        if self.is_observed() {
            self.received
        } else {
            self.planned
        }
    }

    fn action_list(&self) -> String {
        match self.actions.as_slice() {
            [] => "none".into(),
            actions => actions
                .iter()
                .map(|action| action.name())
                .collect::<Vec<_>>()
                .join(","),
        }
    }
}

impl Drop for Report {
    fn drop(&mut self) {
        if let Some((telemetry, started)) = self.begun.take() {
            self.write(&telemetry, started.elapsed());
        }
    }
}

impl Report {
    fn write(&mut self, telemetry: &Telemetry, elapsed: Duration) {
        let (problem, route, status) =
            (self.problem(), &*self.route, self.status.unwrap_or(HUNG_UP));
        let (activity, is_observed) = (self.calls.activity.take(), self.is_observed());
        tracing::info!(
            method = %self.method,
            route,
            api = self.api,
            status,
            action = self.action_list(),
            received = self.received,
            forwarded = self.forwarded(),
            planned = is_observed.then_some(self.planned),
            calls = self.calls.count,
            compaction = self.calls.compaction.filter(|_| !is_observed),
            failed = self.has_failed.then_some(true),
            // What weir refuses may quote the request.
            cause = problem.as_ref().filter(|(kind, _)| *kind != Trouble::Refused).map(|(_, cause)| &**cause),
            ms = elapsed.as_millis() as u64,
            conversation = activity.as_ref().map(|activity| &*activity.origin.conversation),
            trace = self.trace.as_deref(),
            "request"
        );
        self.end_span(status);
        telemetry
            .metrics
            .count_request(route, status, elapsed, &self.actions);
        let is_error = problem.is_some()
            && activity
                .as_ref()
                .is_some_and(|activity| activity.group.is_some());
        if let Some((kind, cause)) = problem {
            telemetry
                .problems
                .note_in(kind, route, &self.conversation, &cause);
        }
        let errors = Tally::of(&[(Counter::Errors, is_error.into())]);
        match (self.calls.account.take(), activity) {
            (Some((origin, account)), activity) => {
                let mut tally = account.tally(self.calls.compaction.is_some());
                tally += errors;
                account
                    .missed()
                    .into_iter()
                    .for_each(|missed| telemetry.store.misses.add(route, missed));
                telemetry.book(route, account.tariff, &origin.owner.tenant, tally, activity);
            }
            (None, Some(activity)) if is_error => telemetry.store.conversations.add(Activity {
                tally: errors,
                ..activity
            }),
            _ => {}
        }
    }

    fn end_span(&self, status: u16) {
        let span = &self.span;
        span.rename(|| {
            format!(
                "{} {}",
                crate::text::one_line(self.method.as_str(), 20),
                self.route
            )
        });
        span.set("http.route", || self.route.clone());
        span.set("weir.api", || self.api);
        span.set("weir.action", || self.action_list());
        span.count("weir.tokens.received", self.received);
        span.count("weir.tokens.forwarded", self.forwarded());
        if !self.conversation.is_empty() {
            span.set("gen_ai.conversation.id", || self.conversation.clone());
        }
        span.served(status);
        if self.has_failed {
            [span, &self.call_span]
                .iter()
                .for_each(|span| span.fail("broken_reply"));
        }
        self.call_span.end();
        span.end();
    }

    fn problem(&self) -> Option<(Trouble, String)> {
        let status = StatusCode::from_u16(self.status?).ok()?;
        // Clients probe for pages that many upstreams lack.
        let is_probe =
            self.api == OTHER_API && status == StatusCode::NOT_FOUND && self.method != Method::POST;
        let is_for_room = self.calls.count == 0
            && status == StatusCode::BAD_REQUEST
            && self.actions.contains(&Action::OverBudget);
        match &self.fault {
            _ if status == StatusCode::UPGRADE_REQUIRED
                || (is_probe && (self.fault.is_none() || self.method == Method::HEAD)) =>
            {
                None
            }
            Some(fault) => Some(fault.clone()),
            None if self.has_failed => Some((
                Trouble::Upstream,
                format!(
                    "A reply broke off, or ended on an error{}.",
                    self.error_code
                ),
            )),
            None if status.as_u16() >= 400 && !is_for_room => Some((
                Trouble::Upstream,
                format!("The upstream answered {status}{}.", self.error_code),
            )),
            None => None,
        }
    }
}
