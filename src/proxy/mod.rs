//! The path of a request: route, read, plan, write, forward, relay.

pub mod archive;
mod attempts;
mod checkpoints;
pub mod exchange;
pub mod identity;
mod layout;
mod outgoing;
mod pinning;
mod relay;
mod rounds;
mod tools;
pub mod trail;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::telemetry::report::{Action, Report};
use bytes::Bytes;
use exchange::{Arrival, Exchange};
use hyper::body::Incoming;
use hyper::header::{ACCEPT_ENCODING, HeaderValue, UPGRADE};
use hyper::http::request::Parts;
use hyper::{Method, Request, Response};

use crate::app::{App, contained};
use crate::config::{Config, Route};
use crate::http::body::{Body, Watched};
use crate::http::error::ProxyError;
use crate::json::Object;
use crate::text::one_line;
use crate::upstream::{Target, headers};
use crate::wire::Endpoint;
use crate::wire::read::Outline;

pub async fn handle(app: &Arc<App>, config: &Config, request: Request<Incoming>) -> Response<Body> {
    let (head, body) = request.into_parts();
    let endpoint = Endpoint::of(head.uri.path()).filter(|_| head.method == Method::POST);
    let mut report = Report::new(app, &head, endpoint);
    let result = match endpoint {
        _ if head
            .headers
            .get(UPGRADE)
            .is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket")) =>
        {
            Err(ProxyError::Upgrade)
        }
        Some(endpoint) => converse(app, config, &head, body, endpoint, &mut report).await,
        None => pass_through(app, config, &head, body, &mut report).await,
    };
    result.unwrap_or_else(|error| {
        report.stamp(error.into_reply(crate::wire::Api::of_request(head.uri.path(), &head.headers).format()))
    })
}

/// Any path that weir does not plan: relayed as a stream in both directions, unread.
async fn pass_through(
    app: &Arc<App>,
    config: &Config,
    head: &Parts,
    body: Incoming,
    report: &mut Report,
) -> Result<Response<Body>, ProxyError> {
    let route = choose_route(config, head, None)?;
    report.route(route);
    if wants_bypass(head) {
        report.actions = vec![Action::Bypassed];
    }
    let has_moved = Arc::new(AtomicBool::new(false));
    let moves = has_moved.clone();
    let upload = Watched::new(body, config.limits.body_idle.0).observed(move |_| moves.store(true, Relaxed));
    let response =
        app.client.send(head.method.clone(), target(route, head)?, upload, || has_moved.swap(false, Relaxed)).await?;
    Ok(relay::unread(response, report.take()))
}

async fn converse(
    app: &Arc<App>,
    config: &Config,
    head: &Parts,
    body: Incoming,
    endpoint: Endpoint,
    report: &mut Report,
) -> Result<Response<Body>, ProxyError> {
    // A stranger is turned away before weir spends memory on the body.
    if !config.routes_for(head.uri.path()).any(|route| identity::admit(route, &head.headers).is_ok()) {
        choose_route(config, head, None)?;
    }
    let sent = app.intake.read(body).await?;
    let is_packed = head.headers.contains_key(hyper::header::CONTENT_ENCODING);
    let (route, request) = {
        let decoded =
            app.compute(if is_packed { 1 << 20 } else { 0 }, || app.intake.decode(&head.headers, &sent)).await?;
        let size = decoded.as_ref().map_or(0, Bytes::len);
        app.compute(size, || read(app, config, head, endpoint, decoded)).await?
    };
    report.route(route);
    let target = target(route, head)?;
    let opened = match request {
        Some(request) => {
            let owner = identity::owner(config, Some(route), app.store.key(), head, request.envelope.user.as_deref());
            let mut target = target.clone();
            // weir reads the reply as it passes.
            target.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
            let arrival = Arrival {
                app: app.clone(),
                route: route.clone(),
                target,
                request: Arc::new(request),
                sent: sent.clone(),
                endpoint,
            };
            contained(Exchange::open(arrival, owner)).await
        }
        None => None,
    };
    match opened {
        Some(exchange) => exchange.forward(report).await,
        None => {
            report.actions = vec![if wants_bypass(head) { Action::Bypassed } else { Action::Unreadable }];
            Ok(relay::unread(app.client.post(&target, sent).await?, report.take()))
        }
    }
}

type Reading<'a> = (&'a Arc<Route>, Option<crate::wire::read::Request>);

fn read<'a>(
    app: &App,
    config: &'a Config,
    head: &'a Parts,
    endpoint: Endpoint,
    body: Option<Bytes>,
) -> Result<Reading<'a>, ProxyError> {
    let outline = body.clone().and_then(|body| Outline::parse(endpoint.api.format(), body, &app.measures));
    let model = match &outline {
        Some(outline) => outline.envelope.model.clone(),
        None => body.and_then(|body| Object::of(std::str::from_utf8(&body).ok()?).string("model")),
    };
    let route = choose_route(config, head, model.as_deref())?;
    let measure = |outline: Outline| {
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| outline.read(&app.measures))).ok()?
    };
    Ok((route, outline.filter(|_| !wants_bypass(head)).and_then(measure)))
}

fn choose_route<'a>(config: &'a Config, head: &'a Parts, model: Option<&str>) -> Result<&'a Arc<Route>, ProxyError> {
    let route = config
        .routes_for(head.uri.path())
        .find(|route| model.is_none_or(|model| route.serves(model)))
        .ok_or_else(|| {
            let with_model = model.map(|model| format!(" with the model {}", one_line(model, 80))).unwrap_or_default();
            ProxyError::NoRoute(format!("the path {}{with_model}", one_line(head.uri.path(), 200)))
        })?;
    identity::admit(route, &head.headers)?;
    Ok(route)
}

fn target(route: &Route, head: &Parts) -> Result<Target, ProxyError> {
    let uri = route.rest_of(head.uri.path()).and_then(|rest| route.upstream.join(rest, head.uri.query()));
    let mut headers = headers::forwarded(head.headers.clone());
    if let Some(key) = &route.api_key {
        headers::set_credential(&mut headers, key, route.api_key_header.as_deref());
    }
    Ok(Target { uri: uri.ok_or_else(|| ProxyError::BadRequest("the path makes no valid URL".into()))?, headers })
}

fn wants_bypass(head: &Parts) -> bool {
    head.headers
        .get("x-weir-bypass")
        .is_some_and(|value| [&b"1"[..], b"true", b"yes"].iter().any(|yes| value.as_bytes().eq_ignore_ascii_case(yes)))
}
