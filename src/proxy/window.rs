//! What is known of a request's model, after a look at the upstream's list where that is due.

use std::sync::Arc;
use std::time::Duration;

use super::Proxy;
use super::exchange::Arrival;
use crate::engine::limits::{Lesson, ModelProfile};
use crate::model::{Digest, Request};
use crate::text::tokens::Tokens;
use crate::upstream::Target;

/// A smaller request fits any model's window.
const FITS_ANY_WINDOW: Tokens = 1024;
/// How long the first large request for a model waits for the upstream's list of models.
const LIST_WAIT: Duration = Duration::from_millis(800);

pub fn may_overflow(request: &Request) -> bool {
    request.tokens + request.envelope.max_output.unwrap_or(0) > FITS_ANY_WINDOW
}

/// The model's key in the store, and its profile.
pub async fn model(proxy: &Arc<Proxy>, arrival: &Arrival, tenant: &str) -> (Digest, ModelProfile) {
    let Arrival { route, parsed, target, .. } = arrival;
    let base = target.uri.path().split(parsed.request.api.path()).next().unwrap_or_default();
    let name = parsed.request.envelope.model.as_deref().unwrap_or_default();
    let key = proxy.store.access.key().then(Digest::of([tenant, route.upstream.origin(), base, name]));
    let known = proxy.store.models.get(key).await;
    if route.engine.window.is_some() || !may_overflow(&parsed.request) || !proxy.lists.claim(key) {
        return (key, known);
    }
    let query = target.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    let Ok(uri) = format!("{}{base}/models{query}", route.upstream.origin()).parse() else { return (key, known) };
    let (shared, list, name) = (proxy.clone(), Target { uri, headers: target.headers.clone() }, name.to_owned());
    let looked_up = tokio::spawn(async move {
        let window = shared.lists.window(&shared.client, key, list, &name).await;
        shared.store.models.learn(key, window.map(Lesson::ListedWindow));
    });
    if known.window().is_some() || known.has_been_listed {
        return (key, known);
    }
    let _ = tokio::time::timeout(LIST_WAIT, looked_up).await;
    (key, proxy.store.models.learn(key, [Lesson::Listed]))
}
