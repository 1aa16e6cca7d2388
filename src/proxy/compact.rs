//! `POST /_weir/compact`: the body that weir would forward, for a gateway that sends it on by itself.

use std::sync::Arc;

use bytes::Bytes;
use hyper::body::Incoming;
use hyper::{Method, Request, Response, StatusCode};

use super::{Proxy, window};
use crate::config::{Config, NoRoom, Route};
use crate::engine::limits::Limits;
use crate::engine::state::StoredNotes;
use crate::engine::{self, Mode};
use crate::http::body::Body;
use crate::http::error::ProxyError;
use crate::http::{JSON, parameter, reply};
use crate::json::Object;
use crate::state::lineage::Sender;
use crate::state::{Origin, Storage, now};
use crate::telemetry::report::{Action, Report};
use crate::text::tokens::Tokens;
use crate::wire::Endpoint;
use crate::wire::read::Parsed;
use crate::wire::write::{self, Extras};

impl Proxy {
    pub async fn compact(
        &self,
        config: &Config,
        request: Request<Incoming>,
    ) -> Result<Response<Body>, ProxyError> {
        let (mut head, body) = request.into_parts();
        if head.method != Method::POST {
            return Err(ProxyError::WrongMethod);
        }
        let path = parameter(&head.uri, "path").and_then(|path| path.parse::<hyper::Uri>().ok());
        let named = path.and_then(|path| Some((Endpoint::of(path.path())?, path)));
        let (endpoint, path) = named.ok_or_else(|| {
            ProxyError::BadRequest(
                "name the path of a chat API that weir reads, such as ?path=/v1/chat/completions"
                    .into(),
            )
        })?;
        head.uri = path;
        let arrived = now();
        let (_, body) = self.receive(config, &head, body).await?;
        let (route, parsed) = self.read(config, &head, endpoint, body.clone()).await?;
        let received = parsed.as_ref().map_or(0, |parsed| parsed.request.tokens);
        let mode = match &parsed {
            Some(parsed) => Mode::of(&parsed.request, route.observes(), endpoint.counts_only),
            None if super::wants_bypass(&head) => Mode::Bypass,
            None => Mode::Unreadable,
        };
        let is_paused = self.control.is_paused();
        let (shaped, forwarded, actions) =
            match parsed.filter(|_| mode == Mode::Shape && !is_paused) {
                Some(parsed) => {
                    let (sender, _) = self.sender(config, route, &head, &parsed, arrived)?;
                    let path = super::routing::target(route, &head)?.uri;
                    self.shape(
                        &route.for_one_call(),
                        &parsed,
                        endpoint,
                        path.path(),
                        sender,
                    )
                    .await?
                }
                None => (
                    None,
                    received,
                    Vec::from_iter(is_paused.then_some(Action::Paused)),
                ),
            };
        let body = shaped.map(Bytes::from).or(body).unwrap_or_default();
        let body = std::str::from_utf8(&body)
            .ok()
            .filter(|body| Object::parse(body).is_some());
        let body =
            body.ok_or_else(|| ProxyError::BadRequest("the body is no JSON object".into()))?;
        let answer = format!(
            r#"{{"body":{body},"tokens_received":{received},"tokens_forwarded":{forwarded}}}"#
        );
        let mut report = Report::default();
        report.describe(mode, actions, received, forwarded);
        let mut answer = report.stamp(reply(StatusCode::OK, JSON, answer));
        // An observing route plans nothing here.
        answer.headers_mut().remove("x-weir-tokens-planned");
        Ok(answer)
    }

    /// The new body unless nothing changes, its size, and what was done to it.
    async fn shape(
        &self,
        route: &Route,
        parsed: &Parsed,
        endpoint: Endpoint,
        path: &str,
        sender: Sender,
    ) -> Result<(Option<String>, Tokens, Vec<Action>), ProxyError> {
        let request = &parsed.request;
        let key = window::key(
            self,
            route,
            request,
            window::base(endpoint, path),
            &sender.owner.tenant,
        );
        let model = window::as_asked(self.store.models.get(key).await, request);
        let mut lineage = self.lineage(route, request, sender, "compact").await;
        // The place of the cut is held in memory alone. Without it, each call would cut anew and lose the prompt cache.
        lineage.origin = Arc::new(Origin {
            storage: Storage::Nothing,
            ..Origin::clone(&lineage.origin)
        });
        lineage.snapshot.notes = StoredNotes::Fetched(None);
        let tariff = route.tariff(request.envelope.model.as_deref());
        let limits = Limits::new(&route.engine, model).priced(request, &tariff);
        let plan = || {
            let decision = engine::decide(request, &lineage.snapshot, &limits, now()).ok()?;
            let extras = Extras {
                marks_cache: route.cache_markers,
                ..Extras::default()
            };
            Some((write::render(parsed, &decision.view, extras), decision))
        };
        let Some((body, decision)) = self.cpu.run(parsed.size, plan).await else {
            return Ok((None, request.tokens, Vec::new()));
        };
        if route.no_room == NoRoom::Refuse && super::summary::is_over_budget(request, &decision) {
            return Err(ProxyError::NoRoom {
                needed: decision.tokens,
                budget: decision.budget,
            });
        }
        lineage
            .commit(&self.store, request, &decision, Mode::Shape)
            .await;
        Ok((
            body,
            decision.tokens,
            super::summary::actions(request, &lineage, &decision, false),
        ))
    }
}
