//! Everything under `/_weir/`: health, metrics, facts, the dashboard and its data.

mod api;
mod conversations;
mod deletion;
mod facts;
pub mod memory;
mod page;
pub mod past_chats;
mod privacy;
mod run;
pub mod token;
mod totals;

use std::sync::Arc;

use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, Request, Response, StatusCode};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::config::Config;
use crate::http::body::Body;
use crate::http::error::ProxyError;
use crate::http::intake::Intake;
use crate::http::{JSON, reply, user_parameter};
use crate::jobs::Jobs;
use crate::model::Api;
use crate::proxy::control::Control;
use crate::proxy::identity;
use crate::secret::Secret;
use crate::state::erasure::Target;
use crate::state::{Owner, Store};
use crate::telemetry::Telemetry;
use crate::upstream::headers::credentials;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

const SCRIPT: &str = "text/javascript; charset=utf-8";
const ASSETS: [(&str, &str, &str); 12] = [
    (
        "",
        "text/html; charset=utf-8",
        include_str!("dashboard/index.html"),
    ),
    ("app.js", SCRIPT, include_str!("dashboard/app.js")),
    ("api.js", SCRIPT, include_str!("dashboard/api.js")),
    ("address.js", SCRIPT, include_str!("dashboard/address.js")),
    ("charts.js", SCRIPT, include_str!("dashboard/charts.js")),
    (
        "conversation.js",
        SCRIPT,
        include_str!("dashboard/conversation.js"),
    ),
    ("deletion.js", SCRIPT, include_str!("dashboard/deletion.js")),
    ("home.js", SCRIPT, include_str!("dashboard/home.js")),
    ("people.js", SCRIPT, include_str!("dashboard/people.js")),
    ("widgets.js", SCRIPT, include_str!("dashboard/widgets.js")),
    (
        "style.css",
        "text/css; charset=utf-8",
        include_str!("dashboard/style.css"),
    ),
    (
        "icon.svg",
        "image/svg+xml",
        include_str!("dashboard/icon.svg"),
    ),
];

type Outcome = Result<Response<Body>, ProxyError>;

pub struct Admin {
    pub store: Arc<Store>,
    pub jobs: Arc<Jobs>,
    pub control: Arc<Control>,
    pub telemetry: Arc<Telemetry>,
    pub intake: Intake,
    /// For when the config names no admin token.
    pub made_token: Option<Secret>,
    pub draining: CancellationToken,
}

pub async fn handle(admin: &Admin, config: &Config, request: Request<Incoming>) -> Response<Body> {
    let (head, body) = request.into_parts();
    let mut response = dispatch(admin, config, &head, body)
        .await
        .unwrap_or_else(|error| error.into_reply(Api::Chat.endpoint()));
    let guards = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
        (header::REFERRER_POLICY, "no-referrer"),
    ];
    response
        .headers_mut()
        .extend(guards.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// Whether someone has opened weir's bare address, and not to reach an upstream.
pub fn is_visit<B>(config: &Config, request: &Request<B>) -> bool {
    let wants_page = request
        .headers()
        .get(header::ACCEPT)
        .is_some_and(|accepted| accepted.as_bytes().starts_with(b"text/html"));
    let is_unrouted = config.routes_for("/").next().is_none();
    request.method() == Method::GET
        && match request.uri().path() {
            "/" => wants_page || is_unrouted,
            "/favicon.ico" => is_unrouted,
            _ => false,
        }
}

pub fn lead_to_dashboard(uri: &hyper::Uri) -> Response<Body> {
    redirect(
        StatusCode::TEMPORARY_REDIRECT,
        if uri.path() == "/" {
            "/_weir/"
        } else {
            "/_weir/icon.svg"
        },
    )
}

fn redirect(status: StatusCode, location: &'static str) -> Response<Body> {
    let mut moved = reply(status, "text/plain", "");
    moved
        .headers_mut()
        .insert(header::LOCATION, HeaderValue::from_static(location));
    moved
}

async fn dispatch(admin: &Admin, config: &Config, head: &Parts, body: Incoming) -> Outcome {
    let Some(path) = head.uri.path().strip_prefix("/_weir/") else {
        return Ok(redirect(StatusCode::PERMANENT_REDIRECT, "/_weir/"));
    };
    let segments: Vec<&str> = path.trim_end_matches('/').split('/').collect();
    let is_read = [Method::GET, Method::HEAD].contains(&head.method);
    match segments.as_slice() {
        ["facts", id @ ..] => {
            facts::handle(
                admin,
                config,
                &chat_owner(admin, config, head)?,
                id,
                head,
                body,
            )
            .await
        }
        ["memory", id @ ..] => {
            memory::handle(
                admin,
                config,
                &chat_owner(admin, config, head)?,
                id,
                head,
                body,
            )
            .await
        }
        ["users"] if head.method == Method::DELETE => {
            deletion::delete(admin, Target::User(&chat_owner(admin, config, head)?), head).await
        }
        ["conversations", id] if head.method == Method::DELETE => {
            privacy::erase_conversation(admin, &app(admin, config, head)?.tenant, id, head).await
        }
        ["export"] if is_read => privacy::export(admin, chat_owner(admin, config, head)?).await,
        [area @ ("api" | "run"), rest @ ..] => {
            let token = config.admin_token.as_ref().or(admin.made_token.as_ref());
            let tokens = [token, config.run_token.as_ref().filter(|_| *area == "run")];
            let presented = credentials(&head.headers).chain(
                head.headers
                    .get("x-weir-admin-token")
                    .map(HeaderValue::as_bytes),
            );
            if !presented.into_iter().any(|presented| {
                tokens
                    .iter()
                    .flatten()
                    .any(|token| token.matches(presented))
            }) {
                return Err(ProxyError::Unauthorized(
                    "this needs the admin token, as a bearer token; `weir token` prints it",
                ));
            }
            match (*area, rest) {
                ("run", rest) | (_, rest @ ["pause" | "resume"]) => {
                    run::handle(admin, &head.method, rest).await
                }
                _ => api::handle(admin, config, rest, head, body).await,
            }
        }
        _ if !is_read => Err(ProxyError::WrongMethod),
        ["healthz"] => ok(&json!({"status": "ok"})),
        ["readyz"] => {
            // Requests go through without the store, so its loss is reported but takes no replica out of service.
            let (status, word) = if admin.draining.is_cancelled() {
                (StatusCode::SERVICE_UNAVAILABLE, "draining")
            } else {
                (StatusCode::OK, "ready")
            };
            Ok(reply(
                status,
                JSON,
                json!({"status": word, "store": if admin.store.access.is_healthy() { "ok" } else { "unavailable" }})
                    .to_string(),
            ))
        }
        ["metrics"] => Ok(reply(
            StatusCode::OK,
            "application/openmetrics-text; version=1.0.0; charset=utf-8",
            admin
                .telemetry
                .metrics
                .render(&admin.store, admin.jobs.count()),
        )),
        _ => {
            let (_, content_type, text) = ASSETS
                .iter()
                .find(|(name, ..)| *name == path)
                .ok_or_else(no_such_page)?;
            Ok(reply(StatusCode::OK, content_type, *text))
        }
    }
}

/// The owner whose chat requests would carry these headers.
fn app(admin: &Admin, config: &Config, head: &Parts) -> Result<Owner, ProxyError> {
    if let Some(refusal) = config
        .routes
        .iter()
        .map(|route| identity::admit(route, head).err())
        .reduce(Option::and)
        .flatten()
    {
        return Err(refusal);
    }
    Ok(identity::owner(
        config,
        None,
        admin.store.access.key(),
        head,
        None,
    ))
}

/// The same, for a request that has to name a user.
fn chat_owner(admin: &Admin, config: &Config, head: &Parts) -> Result<Owner, ProxyError> {
    let mut owner = app(admin, config, head)?;
    owner.user = Some(user_parameter(&head.uri))
        .filter(|user| !user.is_empty())
        .unwrap_or(owner.user);
    if owner.user.is_empty() {
        Err(no_user())
    } else {
        Ok(owner)
    }
}

fn ok(value: &Value) -> Outcome {
    Ok(reply(StatusCode::OK, JSON, value.to_string()))
}

fn no_user() -> ProxyError {
    ProxyError::BadRequest("name the user with ?user=NAME".into())
}

fn no_such_page() -> ProxyError {
    ProxyError::NotFound("there is no such page under /_weir/".into())
}

fn store_down(error: anyhow::Error) -> ProxyError {
    tracing::warn!(
        error = crate::state::describe(&error),
        "an admin request found the store unavailable"
    );
    ProxyError::StoreDown(
        "the store is unavailable, so nothing is confirmed; weir's log has the cause".into(),
    )
}
