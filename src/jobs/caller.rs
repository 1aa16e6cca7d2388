//! A job's calls to a model: retries with backoff, a breaker for each upstream, and the cost on the books.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use backon::{BackoffBuilder, ExponentialBuilder};
use bytes::Bytes;
use hyper::header::{ACCEPT, CONTENT_TYPE, HeaderValue, RETRY_AFTER};
use hyper::{HeaderMap, StatusCode};
use parking_lot::Mutex;

use super::{Account, Jobs, Skip, Trigger};
use crate::config::Route;
use crate::cost::expected_usage;
use crate::engine::limits::{Limits, ModelProfile};
use crate::json::Object;
use crate::model::{Api, Digest, FRAME_TOKENS, Kind, Message, Usage};
use crate::state::conversations::Activity;
use crate::state::ledger::{Counter, Tally};
use crate::state::{Origin, now};
use crate::telemetry::traces::Span;
use crate::text::tokens::{self, Tokens};
use crate::upstream::{Target, headers};
use crate::wire::write::{self, Prompt};
use crate::wire::{Endpoint, reply};

const RETRIES: usize = 2;
/// How often a refused request is changed as its error asks.
const AMENDMENTS: usize = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
/// A job that is told to wait longer gives up.
const LONGEST_PAUSE: Duration = Duration::from_secs(120);
const LONGEST_ANSWER: usize = 4 << 20;
/// After this many failures in a row, an upstream gets no jobs for a while.
const BREAKER: (u32, Duration) = (5, Duration::from_secs(30));
/// The output limit where the client's is no guide.
const USUAL_OUTPUT: Tokens = 4096;
/// A client's limit below this range is about its own answers, not about what the model allows.
const CLIENT_OUTPUTS: std::ops::RangeInclusive<Tokens> = 512..=16_384;

/// With the pause that it asks for.
type Reply = (StatusCode, Option<Duration>, String);

/// It holds nothing of the client's body.
#[derive(Clone)]
pub struct Caller {
    pub jobs: Arc<Jobs>,
    pub route: Arc<Route>,
    pub origin: Arc<Origin>,
    pub account: Arc<Account>,
    target: Target,
    api: Api,
    model: Option<String>,
    has_model_in_body: bool,
    profile: ModelProfile,
    /// What a call has to share with the client's request.
    like: Arc<Object<'static>>,
    client_output: Option<Tokens>,
    /// The client asks for a lifetime that costs extra.
    is_dearer: bool,
    request_span: Span,
    /// The job's, from its first call on.
    span: Arc<OnceLock<Span>>,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Failure {
    /// The upstream would not take the request as it was.
    Refused,
    ToolCall,
    /// Empty, cut off, a refusal, or not in the format.
    Unusable,
    Unavailable(Outage),
    OverAllowance,
    Erased,
    /// A ping found nothing in the cache.
    NotCached,
    Late,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq, thiserror::Error)]
pub enum Outage {
    #[error("the upstream answered {0}")]
    Status(StatusCode),
    #[error("the upstream gave no answer within `writer.timeout`")]
    Timeout,
    #[error("the upstream could not be reached, or its reply broke off")]
    Unreachable,
    #[error("the upstream keeps failing, so jobs pause")]
    Paused,
    #[error("the store was unavailable")]
    Store,
}

impl Failure {
    pub fn cause(self) -> String {
        let cause = match self {
            Self::Refused => "the upstream refused its request",
            Self::ToolCall => "the model called a tool instead of answering",
            Self::Unusable => "the model's answer was empty, cut off or not in the format",
            Self::Unavailable(outage) => return outage.to_string(),
            Self::OverAllowance => "this tenant's jobs have used up `writer.allowance`",
            Self::Erased => "what it had read was erased meanwhile",
            Self::NotCached => "the upstream reported no cache hit",
            Self::Late => "its moment had passed, so it was not sent",
        };
        cause.into()
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Refused => "refused",
            Self::ToolCall => "tool_call",
            Self::Unusable => "unusable",
            Self::Unavailable(_) => "unavailable",
            Self::OverAllowance => Skip::OverAllowance.name(),
            Self::Erased => "erased",
            Self::NotCached => "not_cached",
            Self::Late => "late",
        }
    }
}

impl Caller {
    /// For the route's writer.
    pub fn new(jobs: &Arc<Jobs>, trigger: &Trigger) -> Self {
        let (mut caller, writer) = (Self::like_the_client(jobs, trigger), &trigger.route.writer);
        caller.target.uri = trigger
            .endpoint
            .for_job(&trigger.target.uri, writer.model.as_deref());
        let path = writer.api.path_for(
            writer
                .model
                .as_deref()
                .or(caller.model.as_deref())
                .unwrap_or_default(),
        );
        if let Some(uri) = writer
            .upstream
            .as_ref()
            .and_then(|upstream| upstream.join(&path, None))
        {
            caller.has_model_in_body = Endpoint::of(&path).is_none_or(Endpoint::has_model_in_body);
            // Neither the client's credential nor its terms of billing hold on another upstream.
            caller.target = Target::new(uri, HeaderMap::new());
            caller.api = writer.api;
            caller.like = Arc::new(write::opt_out_of(&caller.like));
            if writer.api == Api::Messages {
                caller
                    .target
                    .headers
                    .insert("anthropic-version", HeaderValue::from_static("2023-06-01"));
            }
        }
        if let Some(key) = &writer.api_key {
            headers::set_credential(&mut caller.target.headers, key, None);
        }
        caller
            .client_output
            .take_if(|_| writer.model.is_some() || writer.upstream.is_some());
        Self {
            model: writer.model.clone().or(caller.model),
            ..caller
        }
    }

    pub fn like_the_client(jobs: &Arc<Jobs>, trigger: &Trigger) -> Self {
        let Trigger {
            route,
            origin,
            parsed,
            ..
        } = trigger;
        Self {
            jobs: jobs.clone(),
            route: route.clone(),
            origin: origin.clone(),
            account: jobs.accounts.of(route, &origin.owner.tenant),
            target: Target {
                uri: trigger.endpoint.for_job(&trigger.target.uri, None),
                ..trigger.target.clone()
            },
            has_model_in_body: trigger.endpoint.has_model_in_body(),
            api: parsed.request.api,
            model: parsed.request.envelope.model.clone(),
            profile: trigger.model,
            like: Arc::new(write::settings_of(parsed)),
            client_output: parsed.request.envelope.max_output,
            is_dearer: parsed.request.cache.is_dearer,
            request_span: trigger.span.clone(),
            span: Arc::default(),
        }
    }

    /// Stands for the model that is asked.
    pub fn writer(&self) -> Digest {
        Digest::default().with(self.model.as_deref().unwrap_or_default())
    }

    /// The output limit for a call with this much input: the client's own, within reason and the window.
    pub fn output_limit(&self, input: Tokens) -> Tokens {
        let given = self
            .client_output
            .filter(|limit| limit >= CLIENT_OUTPUTS.start());
        let limit = given.map_or(USUAL_OUTPUT, |limit| limit.min(*CLIENT_OUTPUTS.end()));
        Limits::new(&self.route.engine, self.profile)
            .lowered_output(input, Some(limit))
            .unwrap_or(limit)
    }

    pub async fn prompt(&self, purpose: &'static str, text: &str) -> Result<String, Failure> {
        let input = self.jobs.cpu.run(text.len(), || tokens::count(text)).await;
        let max_output = self.output_limit(input);
        let prompt = Prompt {
            model: self.model.as_deref().filter(|_| self.has_model_in_body),
            text,
            max_output,
            like: &self.like,
        };
        self.ask(
            purpose,
            write::prompt(self.api.requests(), &prompt),
            input + FRAME_TOKENS,
        )
        .await
    }

    /// The text of a complete answer. Every attempt costs the tenant's account `input` tokens.
    pub async fn ask(
        &self,
        purpose: &'static str,
        mut body: String,
        input: Tokens,
    ) -> Result<String, Failure> {
        let mut pauses = ExponentialBuilder::new()
            .with_min_delay(FIRST_PAUSE)
            .with_max_times(RETRIES)
            .with_jitter()
            .build();
        let mut amendments = 0..AMENDMENTS;
        loop {
            let (outage, asked_pause) =
                match self.attempt(purpose, body.clone(), input, || false).await? {
                    Ok((status, _, answer)) if status.is_success() => {
                        return self.text_of(purpose, &answer, input);
                    }
                    Ok((status, pause, _))
                        if status.is_server_error() || matches!(status.as_u16(), 408 | 429) =>
                    {
                        (Outage::Status(status), pause)
                    }
                    Ok((status, _, error)) if matches!(status.as_u16(), 400 | 413 | 422) => {
                        let amended = amendments.next().and_then(|_| {
                            write::amend(self.api.requests(), &body, &error, self.client_output)
                        });
                        body = amended.ok_or(Failure::Refused)?;
                        continue;
                    }
                    Ok((status, ..)) => return Err(Failure::Unavailable(Outage::Status(status))),
                    Err(outage) => (outage, None),
                };
            let pause = pauses
                .next()
                .map(|own| asked_pause.unwrap_or(own))
                .filter(|pause| *pause <= LONGEST_PAUSE);
            tokio::time::sleep(pause.ok_or(Failure::Unavailable(outage))?).await;
        }
    }

    /// One attempt, since a second would come too late.
    pub async fn ping(
        &self,
        purpose: &'static str,
        body: String,
        input: Tokens,
        is_late: impl Fn() -> bool,
    ) -> Result<Usage, Failure> {
        match self
            .attempt(purpose, body, input, is_late)
            .await?
            .map_err(Failure::Unavailable)?
        {
            (status, _, answer) if status.is_success() => {
                let usage = self.api.replies().usage(&Object::of(&answer));
                self.book(
                    purpose,
                    usage,
                    expected_usage(self.is_dearer, input, input, 0),
                );
                usage.ok_or(Failure::NotCached)
            }
            (status, ..) => Err(Failure::Unavailable(Outage::Status(status))),
        }
    }

    /// The outer failure is weir's own reason not to call.
    async fn attempt(
        &self,
        purpose: &'static str,
        body: String,
        input: Tokens,
        is_late: impl Fn() -> bool,
    ) -> Result<Result<Reply, Outage>, Failure> {
        let mut target = self.target.clone();
        headers::for_new_body(&mut target.headers);
        headers::for_another_call(&mut target.headers);
        target.headers.extend(
            [ACCEPT, CONTENT_TYPE].map(|name| (name, HeaderValue::from_static(crate::http::JSON))),
        );
        // Bedrock has a header of its own for the form of a stream.
        target.headers.remove("x-amzn-bedrock-accept");
        target
            .headers
            .insert("x-weir-purpose", HeaderValue::from_static(purpose));
        let host = target
            .uri
            .authority()
            .map(ToString::to_string)
            .unwrap_or_default();
        let _slots = (
            self.account.call_slots.acquire().await,
            self.jobs.call_slots.acquire().await,
        );
        if !self
            .origin
            .is_admitted(&self.jobs.store.access, purpose != super::facts::PURPOSE)
            .await
        {
            return Err(Failure::Erased);
        }
        if is_late() {
            return Err(Failure::Late);
        }
        if self.jobs.breakers.is_open(&host) {
            return Err(Failure::Unavailable(Outage::Paused));
        }
        if !self.account.try_spend(input) {
            self.jobs
                .telemetry
                .metrics
                .count_skipped_job(purpose, Skip::OverAllowance.name());
            return Err(Failure::OverAllowance);
        }
        let job = self.span.get_or_init(|| {
            self.request_span
                .step(format!("job {purpose}"), SystemTime::now())
        });
        let span = job.call(
            &mut target,
            Some((self.api, self.model.as_deref().unwrap_or_default())),
        );
        let outcome =
            tokio::time::timeout(self.route.writer.timeout.0, self.call(&target, body.into()))
                .await
                .map_or(Err(Outage::Timeout), |answer| {
                    answer.ok_or(Outage::Unreachable)
                });
        match &outcome {
            Ok((status, _, answer)) => {
                span.answered(*status);
                span.used(|| reply::read_turn(self.api, answer)?.usage);
            }
            Err(_) => span.fail("unavailable"),
        }
        // One tenant's rate limit or bad key says nothing about the upstream.
        self.jobs.breakers.note(
            &host,
            !outcome
                .as_ref()
                .is_ok_and(|(status, ..)| !status.is_server_error()),
        );
        // The provider bills a call that weir gave up on.
        if outcome == Err(Outage::Timeout) {
            self.book(
                purpose,
                None,
                Usage {
                    input,
                    ..Usage::default()
                },
            );
        }
        Ok(outcome)
    }

    async fn call(&self, target: &Target, body: Bytes) -> Option<Reply> {
        let mut response = self.jobs.client.post(target, body).await.ok()?;
        let answer = response
            .body_mut()
            .whole(LONGEST_ANSWER)
            .await
            .ok()?
            .unwrap_or_default();
        Some((
            response.status(),
            retry_after(response.headers()),
            String::from_utf8_lossy(&answer).into_owned(),
        ))
    }

    fn book(&self, purpose: &str, reported: Option<Usage>, estimate: Usage) {
        let (route, tariff) = (&self.route.name, self.route.tariff(self.model.as_deref()));
        let reported = reported.map(|usage| usage.bounded().as_asked(self.is_dearer));
        let usage = reported.unwrap_or(estimate);
        let mut tally = Tally::of(&[
            (Counter::OwnCalls, 1),
            (Counter::OwnInput, usage.input),
            (Counter::OwnOutput, usage.output),
            (Counter::Unpriced, (!tariff.is_priced).into()),
        ]);
        tally[Counter::CostOwn] = tariff.cost(&usage);
        tally.bill(&tariff, reported, estimate);
        if purpose == super::warm::PURPOSE {
            (tally[Counter::Pings], tally[Counter::CostPings]) = (1, tally[Counter::CostOwn]);
        }
        let activity = Activity {
            origin: self.origin.clone(),
            route: route.clone(),
            at: now(),
            ..Activity::default()
        };
        self.jobs.telemetry.book(
            route,
            tariff,
            &self.origin.owner.tenant,
            tally,
            Some(activity),
        );
    }

    /// Counts how a job has ended.
    pub fn count_job(&self, purpose: &'static str, failure: Option<Failure>) {
        let cause = failure.map(Failure::cause);
        self.span
            .get()
            .zip(failure)
            .inspect(|(span, failure)| span.fail(failure.name()));
        self.jobs.telemetry.count_job(
            &self.route.name,
            &self.origin.conversation,
            purpose,
            failure.map(Failure::name).zip(cause.as_deref()),
        );
    }

    fn text_of(&self, purpose: &str, answer: &str, input: Tokens) -> Result<String, Failure> {
        let turn = reply::read_turn(self.api, answer).ok_or(Failure::Unusable)?;
        let messages: Vec<Message> = turn
            .messages
            .iter()
            .filter_map(|raw| self.api.requests().decode(raw))
            .collect();
        let parts = || messages.iter().flat_map(|message| &message.parts);
        let text = parts()
            .filter(|part| part.kind == Kind::Text)
            .map(|part| &*part.text)
            .collect::<Vec<_>>()
            .join("\n");
        let estimate = Usage {
            input,
            output: tokens::count(&text),
            ..Usage::default()
        };
        self.account.owe(turn.usage.unwrap_or(estimate).output);
        self.book(purpose, turn.usage, estimate);
        if parts().any(|part| part.kind == Kind::Call) {
            Err(Failure::ToolCall)
        } else if turn.is_cut_off || text.trim().is_empty() {
            Err(Failure::Unusable)
        } else {
            Ok(text)
        }
    }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let value = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let by_date = || {
        Some(
            httpdate::parse_http_date(value)
                .ok()?
                .duration_since(SystemTime::now())
                .unwrap_or_default(),
        )
    };
    value
        .parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .or_else(by_date)
}

/// Failures in a row and the time of the last, by host. The config bounds the hosts.
#[derive(Default)]
pub struct Breakers(Mutex<HashMap<String, (u32, Instant)>>);

impl Breakers {
    pub fn is_open(&self, host: &str) -> bool {
        self.0
            .lock()
            .get(host)
            .is_some_and(|(failures, last)| *failures >= BREAKER.0 && last.elapsed() < BREAKER.1)
    }

    pub fn note(&self, host: &str, has_failed: bool) {
        let mut hosts = self.0.lock();
        let failures = hosts.remove(host).map_or(0, |(failures, _)| failures);
        if has_failed {
            hosts.insert(
                host.to_owned(),
                (failures.saturating_add(1), Instant::now()),
            );
        }
    }
}
