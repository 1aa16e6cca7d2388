//! The path of a request: route, read, load, decide, render, forward, commit, relay.

mod advice;
mod chain;
mod compact;
pub mod control;
pub mod deferral;
mod exchange;
pub mod identity;
mod memory;
mod outlines;
mod refusals;
mod relay;
mod routing;
mod summary;
mod tools;
mod window;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;
use exchange::{Arrival, Exchange};
use futures_util::FutureExt;
use hyper::body::Incoming;
use hyper::header::{ACCEPT_ENCODING, CONTENT_ENCODING, HeaderValue, UPGRADE};
use hyper::http::request::Parts;
use hyper::{Method, Request, Response, StatusCode};
use identity::MemoryAccess;

use crate::config::{Config, Limits, Route};
use crate::engine::Mode;
use crate::http::body::{Body, Watched};
use crate::http::error::ProxyError;
use crate::http::intake::Intake;
use crate::jobs::Jobs;
use crate::json::Object;
use crate::model;
use crate::state::Store;

use crate::state::lineage::{Lineage, Sender};
use crate::telemetry::Telemetry;
use crate::telemetry::problems::Trouble;
use crate::telemetry::report::Report;
use crate::upstream::models::Lists;
use crate::upstream::{Client, aws};
use crate::wire::measures::Measures;
use crate::wire::read::{Outline, Parsed, SCAN_SPEEDUP};
use crate::wire::{self, Endpoint, endpoint};
use crate::work::{Cpu, contained};

/// What unpacking a compressed body is taken to cost, in bytes of text.
const UNPACKING: usize = 1 << 20;
/// A body up to this size needs no budget. Ollama's clients load a model with one that has no messages.
const SMALL_BODY: usize = 4 << 10;

pub struct Proxy {
    pub control: Arc<control::Control>,
    client: Arc<Client>,
    store: Arc<Store>,
    jobs: Arc<Jobs>,
    telemetry: Arc<Telemetry>,
    cpu: Arc<Cpu>,
    limits: Limits,
    intake: Intake,
    linkers: chain::Linkers,
    lists: Lists,
    measures: Measures,
    deferrals: deferral::Deferrals,
    outlines: outlines::Outlines,
}

impl Proxy {
    pub fn new(
        client: Arc<Client>,
        store: Arc<Store>,
        jobs: Arc<Jobs>,
        telemetry: Arc<Telemetry>,
        cpu: Arc<Cpu>,
        limits: Limits,
    ) -> Self {
        let intake = Intake::new(limits.body.0, limits.buffered.0, limits.body_idle.0);
        Self {
            control: Arc::default(),
            client,
            store,
            jobs,
            telemetry,
            cpu,
            limits,
            intake,
            linkers: Default::default(),
            lists: Lists::default(),
            measures: Measures::default(),
            deferrals: Default::default(),
            outlines: Default::default(),
        }
    }

    pub async fn handle(
        self: &Arc<Self>,
        config: &Config,
        request: Request<Incoming>,
    ) -> Response<Body> {
        let (head, body) = request.into_parts();
        let is_child_programs = routing::of_child_program(config, &head).is_some();
        let endpoint = Endpoint::of(head.uri.path())
            .filter(|_| head.method == Method::POST && !is_child_programs);
        let mut report = Report::new(&self.telemetry, &head, endpoint);
        let is_websocket = head
            .headers
            .get(UPGRADE)
            .is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"));
        let result = match endpoint {
            _ if is_websocket => Err(ProxyError::Upgrade),
            Some(endpoint) => {
                self.converse(config, &head, body, endpoint, &mut report)
                    .await
            }
            None => Box::pin(self.pass_through(config, &head, body, &mut report)).await,
        };
        result.unwrap_or_else(|error| {
            report.blame(&error);
            report.stamp(error.into_reply(Endpoint::for_errors(head.uri.path(), &head.headers)))
        })
    }

    /// Any path that weir does not plan: relayed as a stream in both directions, unread.
    async fn pass_through(
        &self,
        config: &Config,
        head: &Parts,
        body: Incoming,
        report: &mut Report,
    ) -> Result<Response<Body>, ProxyError> {
        let of_child_program = routing::of_child_program(config, head);
        let route = of_child_program.map_or_else(|| routing::choose(config, head, None), Ok)?;
        identity::admit(route, head)?;
        report.route(&route.name);
        if wants_bypass(head) || of_child_program.is_some() {
            report.describe(Mode::Bypass, Vec::new(), 0, 0);
        }
        if let Some(kind) = endpoint::unbudgeted(head.uri.path())
            .filter(|_| head.method == Method::POST && of_child_program.is_none())
        {
            advice::on_unbudgeted(&self.telemetry, route, kind);
        }
        let mut target = routing::target(route, head)?;
        report.begin_call(&mut target, None);
        if route.signer.is_some() {
            let sending =
                self.client
                    .send_whole(head.method.clone(), target, self.intake.read(body).await?);
            return Ok(relay::passed_through(sending.await?, report.take()));
        }
        let has_moved = Arc::new(AtomicBool::new(false));
        let moves = has_moved.clone();
        let upload = Watched::new(body, self.limits.body_idle.0)
            .observed(move |_| moves.store(true, Relaxed));
        let sending = self.client.send(head.method.clone(), target, upload, || {
            has_moved.swap(false, Relaxed)
        });
        let response = unless_signed(route, head, sending.await?)?;
        let is_gone = response.status().is_success() || response.status() == StatusCode::NOT_FOUND;
        if head.method == Method::DELETE
            && is_gone
            && let Some(id) = wire::chain::reply_in(head.uri.path())
        {
            let owner = identity::owner(config, Some(route), self.store.access.key(), head, None);
            chain::erase_reply(self, route, &owner, id).await;
        }
        Ok(relay::passed_through(response, report.take()))
    }

    async fn converse(
        self: &Arc<Self>,
        config: &Config,
        head: &Parts,
        body: Incoming,
        endpoint: Endpoint,
        report: &mut Report,
    ) -> Result<Response<Body>, ProxyError> {
        let arrived = crate::state::now();
        let (sent, decoded) = self.receive(config, head, body).await?;
        let (route, parsed) = self.read(config, head, endpoint, decoded).await?;
        report.route(&route.name);
        let mut mode = match &parsed {
            _ if wants_bypass(head) => Mode::Bypass,
            _ if is_signed_by_client(route, head) => {
                advice::on_unbudgeted(
                    &self.telemetry,
                    route,
                    "one that its client signed with SigV4",
                );
                Mode::Bypass
            }
            Some(parsed) => Mode::of(&parsed.request, route.observes(), endpoint.counts_only),
            None => {
                if sent.len() > SMALL_BODY {
                    advice::on_unbudgeted(
                        &self.telemetry,
                        route,
                        "one whose body weir cannot read",
                    );
                }
                Mode::Unreadable
            }
        };
        if let Some(mut parsed) = parsed.filter(|_| mode.changes_request() || mode.is_booked()) {
            let (sender, access) = self.sender(config, route, head, &parsed, arrived)?;
            let mut chain = None;
            if parsed.request.envelope.is_continuation && mode.changes_request() {
                let resuming = Box::pin(self.fail_open(
                    route,
                    "its history",
                    chain::Chain::resume(self, route, &sender, &parsed),
                ));
                match resuming.await.flatten() {
                    Some((resumed, whole)) => {
                        (mode, chain) = (
                            Mode::of(&whole.request, false, endpoint.counts_only),
                            Some(resumed),
                        );
                        parsed = whole;
                    }
                    None => advice::on_unbudgeted(
                        &self.telemetry,
                        route,
                        "its history is on the upstream's side, and weir has not seen it",
                    ),
                }
            }
            let mut target = routing::target(route, head)?;
            // weir reads the reply as it passes.
            target
                .headers
                .insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
            let arrival = Arrival {
                route: route.clone(),
                target,
                parsed: Arc::new(parsed),
                sent: sent.clone(),
                endpoint,
                mode,
                access,
                span: report.span.clone(),
            };

            if let Some(exchange) = self
                .fail_open(
                    route,
                    "planning it",
                    Exchange::open(self.clone(), arrival, sender, chain),
                )
                .await
            {
                return relay::forward(exchange, report).await;
            }
            mode = Mode::Unreadable;
        }
        report.describe(mode, Vec::new(), 0, 0);
        let mut target = routing::target(route, head)?;
        report.begin_call(&mut target, None);
        let response = Box::pin(self.client.post(&target, sent)).await?;
        Ok(relay::passed_through(
            unless_signed(route, head, response)?,
            report.take(),
        ))
    }

    fn sender(
        &self,
        config: &Config,
        route: &Route,
        head: &Parts,
        parsed: &Parsed,
        arrived: i64,
    ) -> Result<(Sender, MemoryAccess), ProxyError> {
        let (user, access) = (
            parsed.request.envelope.user.as_deref(),
            identity::memory_access(&head.headers)?,
        );
        let sender = Sender {
            owner: identity::owner(config, Some(route), self.store.access.key(), head, user),
            tags: identity::tags(&head.headers)?,
            zone: identity::zone(&head.headers)
                .unwrap_or_else(|| advice::on_unknown_zone(&self.telemetry, route)),
            is_private: access == MemoryAccess::Off,
            arrived,
        };
        Ok((sender, access))
    }

    /// Each `kind` of use has its own state. So does each project, since a conversation's state holds what it recalled.
    async fn lineage(
        &self,
        route: &Route,
        request: &model::Request,
        sender: Sender,
        kind: &str,
    ) -> Lineage {
        let project = route.engine.project(&sender.tags).required().to_string();
        let mut space = vec![&*route.name, request.api.path(), kind];
        space.extend((!project.is_empty()).then_some(&*project));
        space.extend(sender.is_private.then_some("\0private"));
        Lineage::load(&self.store, request, sender, &space).await
    }

    /// The body as it was sent, and unpacked.
    async fn receive(
        &self,
        config: &Config,
        head: &Parts,
        body: Incoming,
    ) -> Result<(Bytes, Option<Bytes>), ProxyError> {
        // A stranger is turned away before weir spends memory on the body.
        if !config
            .routes_for(head.uri.path())
            .any(|route| identity::admit(route, head).is_ok())
        {
            routing::choose(config, head, None)?;
        }
        let sent = self.intake.read(body).await?;
        let unpacking = if head.headers.contains_key(CONTENT_ENCODING) {
            UNPACKING
        } else {
            0
        };
        let decoded = self
            .cpu
            .run(unpacking, || self.intake.decode(&head.headers, &sent))
            .await?;
        Ok((sent, decoded))
    }

    /// The request's route, and the request unless it is unreadable or bypasses weir.
    async fn read<'a>(
        &self,
        config: &'a Config,
        head: &'a Parts,
        endpoint: Endpoint,
        body: Option<Bytes>,
    ) -> Result<(&'a Arc<Route>, Option<Parsed>), ProxyError> {
        let outline = || {
            let mut outline = body
                .clone()
                .and_then(|body| Outline::parse(endpoint.api, body, &self.measures));
            outline.take_if(|outline| !endpoint.takes(&head.uri, &outline.fields()));
            outline
                .iter_mut()
                .for_each(|outline| endpoint.complete(&mut outline.envelope, &head.uri));
            let model = match &outline {
                Some(outline) => outline.envelope.model.clone(),
                None => endpoint.model_in(&head.uri).or_else(|| {
                    Object::of(std::str::from_utf8(body.as_ref()?).ok()?).string("model")
                }),
            };
            (
                model,
                outline
                    .filter(|_| !wants_bypass(head))
                    .map(|outline| (outline.work(), outline)),
            )
        };
        let (model, outline) = self
            .cpu
            .run(body.as_ref().map_or(0, Bytes::len) / SCAN_SPEEDUP, outline)
            .await;
        let route = routing::choose(config, head, model.as_deref())?;
        let Some((work, outline)) = outline else {
            return Ok((route, None));
        };
        Ok((
            route,
            self.fail_open(
                route,
                "reading it",
                self.cpu.run(work, || outline.read(&self.measures)),
            )
            .await
            .flatten(),
        ))
    }

    /// `None` where `work` panics. The request goes on without it.
    fn fail_open<T>(
        &self,
        route: &Route,
        step: &str,
        work: impl Future<Output = T>,
    ) -> impl Future<Output = Option<T>> {
        contained(work).inspect(move |outcome| {
            if outcome.is_none() {
                let cause = format!(
                    "A request went on after an internal fault in {step}. The log has its place."
                );
                self.telemetry
                    .problems
                    .note(Trouble::Internal, &route.name, &cause);
            }
        })
    }
}

fn wants_bypass(head: &Parts) -> bool {
    head.headers.get("x-weir-bypass").is_some_and(|value| {
        [&b"1"[..], b"true", b"yes"]
            .iter()
            .any(|yes| value.as_bytes().eq_ignore_ascii_case(yes))
    })
}

/// weir could change nothing in it.
fn is_signed_by_client(route: &Route, head: &Parts) -> bool {
    route.signer.is_none() && route.api_key.is_none() && aws::is_signed(&head.headers)
}

/// Some gateways check no signature, so such a request is tried. AWS's own refusal would not tell its cause.
fn unless_signed(
    route: &Route,
    head: &Parts,
    response: Response<Watched>,
) -> Result<Response<Watched>, ProxyError> {
    if is_signed_by_client(route, head) && matches!(response.status().as_u16(), 401 | 403) {
        Err(ProxyError::Signed)
    } else {
        Ok(response)
    }
}
