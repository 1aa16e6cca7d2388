//! Asking the upstream, and asking again differently where its refusal says how.
//! A call that may have arrived and was not refused is never repeated.

use std::time::Duration;

use hyper::header::CONTENT_TYPE;
use hyper::{Response, StatusCode};

use super::exchange::{Arrival, Exchange};
use super::{archive, relay};
use crate::config::{NoRoom, OverviewMode};
use crate::http::body::{Body, Watched};
use crate::http::error::ProxyError;
use crate::jobs;
use crate::json::Object;
use crate::telemetry::report::Report;
use crate::upstream::headers;
use crate::upstream::models::Model;
use crate::wire::refusal::{Overflow, Refusal};
use crate::wire::sse::Splitter;

const OVERFLOW_RETRIES: usize = 2;
/// What is left of a request after an overflow whose error does not say by how much.
const SHRINK: f64 = 0.7;
const LONGEST_ERROR: usize = 256 << 10;
/// How long the opening events of a stream are held back in case an overflow follows them.
const PREAMBLE_TIME: Duration = Duration::from_secs(4);

impl Exchange {
    pub async fn forward(mut self, report: &mut Report) -> Result<Response<Body>, ProxyError> {
        let route = self.arrival.route.clone();
        report.describe(&self);
        if self.is_over_budget() && route.no_room == NoRoom::Refuse && !route.observe && self.stores() {
            return Err(ProxyError::NoRoom { needed: self.layout.tokens, budget: self.layout.budget });
        }
        let response = self.ask().await;
        report.describe(&self);
        let response = response?;
        if !response.status().is_success() || self.arrival.endpoint.counts_only {
            return Ok(relay::unread(response, report.take()));
        }
        report.count_call(&self);
        self.save().await;
        if self.stores() && !route.observe {
            archive::queue(&self);
            self.start_jobs();
        }
        let is_echoed = self.arrival.request.format.keeps_replies() && self.state.facts.is_some();
        if route.observe || (self.layout.tools.is_empty() && !is_echoed) {
            return Ok(relay::metered(response, self.arrival.request.format, report.take()));
        }
        relay::hiding(self, response, report).await
    }

    pub fn is_over_budget(&self) -> bool {
        self.layout.tokens > self.layout.budget && !self.arrival.request.envelope.is_continuation
    }

    /// The upstream's first answer that no other attempt could improve on.
    pub async fn ask(&mut self) -> Result<Response<Watched>, ProxyError> {
        let (mut overflows, mut has_mended_reasoning, mut has_dropped_tools) = (0, false, false);
        let known = self.model;
        loop {
            let mut response = self.send().await?;
            let request = &self.arrival.request;
            let can_adapt = !self.arrival.route.observe && !request.envelope.is_continuation;
            let has_added_prompt = self.state.facts.is_some() && request.system.is_empty();
            let has_dropped_reasoning = !self.model.needs_reasoning && self.state.trail.pins.stale_before > 0;
            match if can_adapt { self.refusal(&mut response).await? } else { Refusal::Other } {
                Refusal::Overflow(overflow) if overflows < OVERFLOW_RETRIES && self.shrink(&overflow).await => {
                    overflows += 1;
                }
                Refusal::StaleReasoning if !has_mended_reasoning => {
                    (has_mended_reasoning, self.model.needs_reasoning) = (true, false);
                    self.drop_reasoning();
                }
                Refusal::MissingReasoning if !has_mended_reasoning && has_dropped_reasoning => {
                    (has_mended_reasoning, self.model.needs_reasoning) = (true, true);
                    self.lay_out().await;
                }
                Refusal::NoSystemRole if has_added_prompt => {
                    self.model.refuses_system = true;
                    self.lay_out().await;
                }
                Refusal::BadRequest if self.pending.forbids_tools() => self.pending.withhold_tools(),
                Refusal::BadRequest if !self.layout.tools.is_empty() && self.pending.is_empty() => {
                    (has_dropped_tools, self.restraints.without_tools) = (true, true);
                    self.lay_out().await;
                }
                // A refusal teaches something only once the changed request has passed.
                Refusal::Other if response.status().is_success() => {
                    match self.arrival.request.envelope.tools.is_empty() {
                        true => self.model.refuses_tools |= has_dropped_tools,
                        false => self.state.trail.refuses_tools |= has_dropped_tools,
                    }
                    if self.model != known {
                        Model::update(&self.arrival.app.store, self.model_key, |model| *model = self.model);
                    }
                    return Ok(response);
                }
                _ => return Ok(response),
            }
        }
    }

    /// All signed reasoning so far is void.
    pub fn drop_reasoning(&mut self) {
        self.state.trail.pins.stale_before = self.arrival.request.conversation.len();
        self.pending.drop_reasoning(self.arrival.request.format);
    }

    async fn send(&mut self) -> Result<Response<Watched>, ProxyError> {
        let Arrival { app, target, sent, .. } = &self.arrival;
        // Writing is mostly copying, which is a hundred times quicker than reading.
        let body = app.compute(self.layout.tokens / 25, || self.body()).await;
        let mut target = target.clone();
        if self.calls > 0 {
            target.headers.remove("idempotency-key");
        }
        if body.is_some() {
            headers::for_new_body(&mut target.headers);
        }
        self.calls += 1;
        app.client
            .send(hyper::Method::POST, target, crate::http::body::full(body.unwrap_or_else(|| sent.clone())), || false)
            .await
    }

    /// Reads as much of the reply as it takes to know, and puts it back.
    async fn refusal(&self, response: &mut Response<Watched>) -> Result<Refusal, ProxyError> {
        let status = response.status();
        if status.is_success() {
            let may_overflow = self.arrival.request.format.overflows_in_stream() && is_event_stream(response);
            return Ok(if may_overflow { self.overflow_in_stream(response.body_mut()).await? } else { Refusal::Other });
        }
        let Some(body) = response.body_mut().whole(LONGEST_ERROR).await? else { return Ok(Refusal::Other) };
        let text = self.arrival.app.intake.decode(response.headers(), &body).ok().flatten().unwrap_or_default();
        response.body_mut().put_back(vec![body]);
        Ok(Refusal::of(status, &String::from_utf8_lossy(&text)))
    }

    async fn overflow_in_stream(&self, body: &mut Watched) -> Result<Refusal, ProxyError> {
        let (mut chunks, mut events, mut length) = (Vec::new(), Splitter::default(), 0);
        let deadline = tokio::time::Instant::now() + PREAMBLE_TIME;
        let mut first = None;
        // Opening events repeat the request's instructions and tools.
        while first.is_none() && length < 4 * LONGEST_ERROR {
            let Some(chunk) = tokio::time::timeout_at(deadline, body.chunk()).await.unwrap_or(Ok(None))? else { break };
            events.push(&chunk);
            length += chunk.len();
            chunks.push(chunk);
            first = events
                .by_ref()
                .map(|event| event.data())
                .find(|data| !self.arrival.request.format.is_preamble(&Object::of(data)));
        }
        body.put_back(chunks);
        let error = first.and_then(|data| self.arrival.request.format.stream_error(&Object::of(&data)));
        Ok(error
            .map(|error| Refusal::of(StatusCode::BAD_REQUEST, &error))
            .filter(|refusal| matches!(refusal, Refusal::Overflow(_)))
            .unwrap_or(Refusal::Other))
    }

    /// Learns from an overflow and lays the request out again. Returns whether it is smaller now.
    async fn shrink(&mut self, overflow: &Overflow) -> bool {
        let size = |exchange: &Self| {
            let output = exchange.additions().max_output.or(exchange.arrival.request.envelope.max_output);
            exchange.layout.tokens + exchange.pending.tokens + output.unwrap_or(0)
        };
        let (before, counted, is_sample) =
            (size(self), self.layout.tokens + self.pending.tokens, self.is_scale_sample());
        let smaller = (counted as f64 * SHRINK) as usize;
        let stale_before = self.state.trail.pins.stale_before;
        self.model.refused_window = overflow.window.or(self.model.refused_window);
        if let Some(reported) = overflow.input.filter(|_| is_sample) {
            self.model.learn_scale(counted, reported);
        }
        self.restraints.reserve = self.pending.tokens;
        self.lay_out().await;
        if size(self) >= before {
            self.restraints.input_limit = Some(smaller);
            self.lay_out().await;
            // Only text says something about the next request; an image's true price is unknown.
            if size(self) < before && is_sample {
                self.model.input_limit = Some(smaller);
            }
        }
        if self.state.trail.pins.stale_before != stale_before {
            self.drop_reasoning();
        }
        size(self) < before
    }

    /// Whether the upstream's count of this request says how it counts text.
    pub fn is_scale_sample(&self) -> bool {
        const LARGE: usize = 2000;
        let request = &self.arrival.request;
        let kept = self.layout.plan.cut().kept(request.conversation.len());
        let is_text = |index: usize| request.conversation.entries[index].measure.is_all_text;
        let is_large = self.layout.tokens >= LARGE.min(self.layout.budget / 2);
        is_large
            && !request.envelope.has_hosted_tools
            && !request.envelope.is_continuation
            && !self.arrival.route.observe
            && kept.into_iter().all(is_text)
    }

    pub fn job_context(&self) -> jobs::Context {
        let Arrival { app, route, target, request, .. } = &self.arrival;
        let allowance = self.allowance();
        jobs::Context {
            caller: jobs::Caller::new(app, route, target, request, &self.origin),
            request: request.clone(),
            chain: self.chain.clone(),
            budget: allowance.input(None),
            allowance,
        }
    }

    fn start_jobs(&self) {
        let (layout, route) = (&self.layout, &self.arrival.route);
        if route.overview() == OverviewMode::Model && !layout.has_no_room {
            let occasion = jobs::overview::Occasion {
                plan: &layout.plan,
                tokens: layout.tokens,
                room: layout.room,
                system_varies: self.state.trail.system_varies,
            };
            if occasion.is_due(&self.arrival.app, route, &self.arrival.request, &self.origin) {
                jobs::overview::start(self.job_context(), &occasion, (&self.pieces(), self.additions()));
            }
        }
        if self.learns_facts() {
            jobs::facts::start(self.job_context(), self.state.trail.compacted);
        }
    }
}

pub fn is_event_stream<B>(response: &Response<B>) -> bool {
    let content_type = response.headers().get(CONTENT_TYPE).map(|value| value.as_bytes().to_ascii_lowercase());
    content_type.is_some_and(|content_type| content_type.starts_with(b"text/event-stream"))
}
