//! What is known of a request's model, after a look at the upstream's list where that is due.

use std::sync::Arc;
use std::time::Duration;

use super::Proxy;
use super::exchange::Arrival;
use crate::config::Route;
use crate::engine::limits::{Lesson, ModelProfile};
use crate::jobs::consent;
use crate::model::{Api, Digest, Request};
use crate::text::tokens::Tokens;
use crate::upstream::models::Lookup;
use crate::wire::Endpoint;

/// A smaller request fits any model's window.
const FITS_ANY_WINDOW: Tokens = 1024;
/// How long the first large request for a model waits for the upstream's list of models.
const LIST_WAIT: Duration = Duration::from_millis(800);

pub fn may_overflow(request: &Request) -> bool {
    request.tokens + request.envelope.max_output.unwrap_or(0) > FITS_ANY_WINDOW
}

/// The model's key in the store, and its profile. A request that `has_overflowed` waits for the list even if another did.
pub async fn model(
    proxy: &Arc<Proxy>,
    arrival: &Arrival,
    tenant: &str,
    has_overflowed: bool,
) -> (Digest, ModelProfile) {
    let Arrival {
        route,
        parsed,
        target,
        endpoint,
        ..
    } = arrival;
    let (Request { api, envelope, .. }, base) =
        (&parsed.request, base(*endpoint, target.uri.path()));
    let name = envelope.model.as_deref().unwrap_or_default();
    let key = key(proxy, route, &parsed.request, base, tenant);
    let mut known = proxy.store.models.get(key).await;

    // Bedrock and Vertex list no windows.
    let has_list =
        endpoint.has_model_in_body() || !(*api == Api::Messages || base.contains("/publishers/"));
    if route.engine.window.is_none()
        && may_overflow(&parsed.request)
        && has_list
        && consent::may_use_credential(route, &target.headers)
        && proxy.lists.claim(key)
    {
        let (shared, like, url) = (
            proxy.clone(),
            target.clone(),
            format!("{}{base}", route.upstream.origin()),
        );
        let (api, name, asked) = (*api, name.to_owned(), envelope.window);
        let looked_up = tokio::spawn(async move {
            let lookup = Lookup {
                client: &shared.client,
                api,
                base: &url,
                like: &like,
                key,
                name: &name,
                asked,
            };
            let window = shared.lists.window(lookup).await;
            shared
                .store
                .models
                .learn(key, window.map(Lesson::ListedWindow));
        });
        if known.window().is_none() && (has_overflowed || !known.has_been_listed) {
            let _ = tokio::time::timeout(LIST_WAIT, looked_up).await;
            known = proxy.store.models.learn(key, [Lesson::Listed]);
        }
    }
    (key, as_asked(known, &parsed.request))
}

/// The path of the upstream's base URL, from that of a call to it.
pub fn base(endpoint: Endpoint, path: &str) -> &str {
    let own = if endpoint.has_model_in_body() {
        endpoint.api.path()
    } else {
        "/model"
    };
    path.rsplit_once(own).map_or(path, |(base, _)| base)
}

pub fn key(
    proxy: &Proxy,
    route: &Route,
    Request { envelope, .. }: &Request,
    base: &str,
    tenant: &str,
) -> Digest {
    let name = envelope.model.as_deref().unwrap_or_default();
    let key =
        proxy
            .store
            .access
            .key()
            .then(Digest::of([tenant, route.upstream.origin(), base, name]));
    // What is learned under one window says nothing of another.
    envelope
        .window
        .map_or(key, |window| key.with(&window.to_string()))
}

/// With what the request itself says of its model.
pub fn as_asked(mut known: ModelProfile, Request { envelope, .. }: &Request) -> ModelProfile {
    if let Some(asked) = envelope.window.filter(|_| known.window().is_none()) {
        known.learn(Lesson::Window(asked));
    }
    known.refuses_system |= envelope.excludes_system;
    known
}
