//! Requests that go to the upstream unchanged, and whose replies come back unread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use hyper::body::Incoming;
use hyper::http::request::Parts;
use hyper::{Method, Response, StatusCode};

use super::reading::wants_bypass;
use super::{Proxy, advice, chain, identity, relay, routing};
use crate::config::{Config, Route};
use crate::engine::Mode;
use crate::http::body::{Body, Watched};
use crate::http::error::ProxyError;
use crate::telemetry::report::Report;
use crate::upstream::{Target, aws};
use crate::wire::{self, endpoint};

impl Proxy {
    /// Any path that weir does not plan. It is relayed as a stream in both directions.
    pub(super) async fn pass_through(
        &self,
        config: &Config,
        head: &Parts,
        body: Incoming,
        report: &mut Report,
    ) -> Result<Response<Body>, ProxyError> {
        let of_child_program = routing::of_child_program(config, head);
        let route = match of_child_program {
            Some(route) => route,
            None => routing::choose(config, head, None)?,
        };
        identity::admit(route, head)?;
        report.route(&route.name);
        if wants_bypass(head) || of_child_program.is_some() {
            report.describe(Mode::Bypass, Vec::new(), 0, 0);
        }
        if head.method == Method::POST
            && of_child_program.is_none()
            && let Some(kind) = endpoint::unbudgeted(head.uri.path())
        {
            advice::on_unbudgeted(&self.telemetry, route, kind);
        }

        let mut target = routing::target(route, head)?;
        report.begin_call(&mut target, None);
        let response = if route.signer.is_some() {
            // A signature covers the whole body.
            let whole = self.intake.read(body).await?;
            self.client
                .send_whole(head.method.clone(), target, whole)
                .await?
        } else {
            self.upload(head.method.clone(), target, body).await?
        };
        check_signature(route, head, &response)?;
        if let Some(id) = deleted_reply(head, response.status()) {
            let owner = identity::owner(config, Some(route), self.store.access.key(), head, None);
            chain::erase_reply(self, route, &owner, id).await;
        }
        Ok(relay::passed_through(response, report.take()))
    }

    /// A request to a model that weir has taken in, and leaves as it is.
    pub(super) async fn pass_whole(
        &self,
        route: &Route,
        head: &Parts,
        body: Bytes,
        report: &mut Report,
    ) -> Result<Response<Body>, ProxyError> {
        let mut target = routing::target(route, head)?;
        report.begin_call(&mut target, None);
        let response = self.client.post(&target, body).await?;
        check_signature(route, head, &response)?;
        Ok(relay::passed_through(response, report.take()))
    }

    /// The wait for the upstream's answer lasts as long as the upload keeps moving.
    async fn upload(
        &self,
        method: Method,
        target: Target,
        body: Incoming,
    ) -> Result<Response<Watched>, ProxyError> {
        let has_moved = Arc::new(AtomicBool::new(false));
        let moves = has_moved.clone();
        let upload = Watched::new(body, self.limits.body_idle.0)
            .observed(move |_| moves.store(true, Ordering::Relaxed));
        self.client
            .send(method, target, upload, || {
                has_moved.swap(false, Ordering::Relaxed)
            })
            .await
    }
}

/// Whether the client's own AWS signature goes to the upstream, which any change would void.
pub fn is_signed_by_client(route: &Route, head: &Parts) -> bool {
    route.signer.is_none() && route.api_key.is_none() && aws::is_signed(&head.headers)
}

/// A signature that was made for weir's address fails at AWS, whose refusal does not tell why. Such
/// a request is tried all the same, since some gateways check no signature.
fn check_signature(
    route: &Route,
    head: &Parts,
    response: &Response<Watched>,
) -> Result<(), ProxyError> {
    let is_refused = matches!(
        response.status(),
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN
    );
    if is_refused && is_signed_by_client(route, head) {
        return Err(ProxyError::Signed);
    }
    Ok(())
}

/// The id of a stored reply that the provider no longer has after this request.
fn deleted_reply(head: &Parts, status: StatusCode) -> Option<&str> {
    let is_gone = status.is_success() || status == StatusCode::NOT_FOUND;
    if head.method != Method::DELETE || !is_gone {
        return None;
    }
    wire::chain::reply_in(head.uri.path())
}
