//! A job's calls to a model: retries with backoff, a breaker for each upstream, and the cost on the books.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use hyper::header::{ACCEPT, CONTENT_TYPE, HeaderValue, RETRY_AFTER};
use hyper::{HeaderMap, StatusCode};
use parking_lot::Mutex;

use crate::app::App;
use crate::config::Route;
use crate::json::Object;
use crate::model::{Kind, Message};
use crate::state::{Origin, Totals};
use crate::text::tokens::{self, Tokens};
use crate::upstream::{Target, headers};
use crate::wire::read::Request;
use crate::wire::reply::Usage;
use crate::wire::{Api, Format, Prompt};

const ATTEMPTS: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
/// A job that is told to wait longer gives up.
const LONGEST_PAUSE: Duration = Duration::from_secs(120);
const LONGEST_ANSWER: usize = 4 << 20;
/// After this many failures in a row, an upstream gets no jobs for a while.
const BREAKER: (u32, Duration) = (5, Duration::from_secs(30));

#[derive(Clone)]
pub struct Caller {
    pub app: Arc<App>,
    pub route: Arc<Route>,
    pub origin: Arc<Origin>,
    target: Target,
    format: &'static dyn Format,
    model: Option<String>,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Failure {
    /// The upstream would not take the request as it was.
    Refused,
    ToolCall,
    /// Empty, cut off, a refusal, or not in the format.
    Unusable,
    Unavailable,
}

impl Failure {
    pub fn name(self) -> &'static str {
        match self {
            Self::Refused => "refused",
            Self::ToolCall => "tool_call",
            Self::Unusable => "unusable",
            Self::Unavailable => "unavailable",
        }
    }
}

impl Caller {
    pub fn new(app: &Arc<App>, route: &Arc<Route>, target: &Target, request: &Request, origin: &Arc<Origin>) -> Self {
        let writer = &route.writer;
        let format = if writer.upstream.is_some() { writer.api.format() } else { request.format };
        let mut target = target.clone();
        if let Some(uri) = writer.upstream.as_ref().and_then(|upstream| upstream.join(format.path(), None)) {
            // Nothing of the client's, least of all its credential, goes to another upstream.
            target = Target { uri, headers: HeaderMap::new() };
            if writer.api == Api::Messages {
                target.headers.insert("anthropic-version", HeaderValue::from_static("2023-06-01"));
            }
        }
        if let Some(key) = &writer.api_key {
            headers::set_credential(&mut target.headers, key, None);
        }
        headers::for_another_call(&mut target.headers);
        target.headers.extend([ACCEPT, CONTENT_TYPE].map(|name| (name, HeaderValue::from_static(crate::http::JSON))));
        let model = writer.model.clone().or_else(|| request.envelope.model.clone());
        Self { app: app.clone(), route: route.clone(), origin: origin.clone(), target, format, model }
    }

    pub async fn prompt(&self, purpose: &'static str, text: &str, max_output: Tokens) -> Result<String, Failure> {
        self.ask(purpose, self.format.prompt(&Prompt { model: self.model.as_deref(), text, max_output })).await
    }

    /// The text of a complete answer.
    pub async fn ask(&self, purpose: &'static str, mut body: String) -> Result<String, Failure> {
        let mut target = self.target.clone();
        target.headers.insert("x-weir-purpose", HeaderValue::from_static(purpose));
        let host = target.uri.authority().map(ToString::to_string).unwrap_or_default();
        let jobs = &self.app.jobs;
        for attempt in 0..ATTEMPTS {
            let outcome = {
                let _slot = jobs.call_slots.acquire().await;
                if jobs.breakers.is_open(&host) {
                    break;
                }
                tokio::time::timeout(self.route.writer.timeout.0, self.call(&target, body.clone().into()))
                    .await
                    .ok()
                    .flatten()
            };
            // One tenant's rate limit or bad key says nothing about the upstream.
            jobs.breakers.note(&host, outcome.as_ref().is_none_or(|(status, ..)| status.is_server_error()));
            let pause = match outcome {
                Some((status, _, answer)) if status.is_success() => return self.text_of(&answer, &body),
                Some((status, pause, _)) if status.is_server_error() || matches!(status.as_u16(), 408 | 429) => pause,
                Some((status, _, error)) => {
                    let failure = if matches!(status.as_u16(), 400 | 413 | 422) {
                        Failure::Refused
                    } else {
                        Failure::Unavailable
                    };
                    body = self.format.amend(&body, &error).ok_or(failure)?;
                    continue;
                }
                None => None,
            };
            let pause = pause.unwrap_or_else(|| (FIRST_PAUSE * 2u32.pow(attempt)).mul_f64(1.0 + fastrand::f64() / 2.0));
            if pause > LONGEST_PAUSE || attempt + 1 == ATTEMPTS {
                break;
            }
            tokio::time::sleep(pause).await;
        }
        Err(Failure::Unavailable)
    }

    async fn call(&self, target: &Target, body: Bytes) -> Option<(StatusCode, Option<Duration>, String)> {
        let mut response = self.app.client.post(target, body).await.ok()?;
        let answer = response.body_mut().whole(LONGEST_ANSWER).await.ok()?.unwrap_or_default();
        Some((response.status(), retry_after(response.headers()), String::from_utf8_lossy(&answer).into_owned()))
    }

    fn text_of(&self, answer: &str, sent: &str) -> Result<String, Failure> {
        let turn = self.format.turn(&Object::of(answer)).ok_or(Failure::Unusable)?;
        let messages: Vec<Message> = turn.messages.iter().filter_map(|raw| self.format.decode(raw)).collect();
        let parts = || messages.iter().flat_map(|message| &message.parts);
        let text =
            parts().filter(|part| part.kind == Kind::Text).map(|part| &*part.text).collect::<Vec<_>>().join("\n");
        let usage = turn.usage.unwrap_or(Usage { input: sent.len() / 4, cached: 0, output: tokens::count(&text) });
        let totals = Totals::of(&[
            ("own_calls", 1),
            ("own_input", usage.input),
            ("own_cached", usage.cached),
            ("own_output", usage.output),
        ]);
        self.app.metrics.add_totals(&self.route.name, &totals);
        self.app.store.add_totals(&self.route.name, &totals);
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
    let by_date = || Some(httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).unwrap_or_default());
    value.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).or_else(by_date)
}

/// Failures in a row and the time of the last, by host. The config bounds the hosts.
#[derive(Default)]
pub struct Breakers(Mutex<HashMap<String, (u32, Instant)>>);

impl Breakers {
    fn is_open(&self, host: &str) -> bool {
        self.0.lock().get(host).is_some_and(|(failures, last)| *failures >= BREAKER.0 && last.elapsed() < BREAKER.1)
    }

    fn note(&self, host: &str, has_failed: bool) {
        let mut hosts = self.0.lock();
        let failures = hosts.remove(host).map_or(0, |(failures, _)| failures);
        if has_failed {
            hosts.insert(host.to_owned(), (failures.saturating_add(1), Instant::now()));
        }
    }
}
