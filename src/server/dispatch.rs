//! Hands each request to the part of weir that answers it: the proxy, or the admin pages.

use std::convert::Infallible;
use std::sync::Arc;

use hyper::body::Incoming;
use hyper::{Request, Response};

use super::app::App;
use super::guard;
use crate::admin;
use crate::http::body::Body;
use crate::http::error::ProxyError;
use crate::telemetry::report::Report;
use crate::wire::Endpoint;
use crate::work::contained;

pub async fn respond(
    app: Arc<App>,
    request: Request<Incoming>,
) -> Result<Response<Body>, Infallible> {
    let config = app.config.load_full();
    let endpoint = Endpoint::for_errors(request.uri().path(), request.headers());
    if let Err(error) = guard::check(&config, &request) {
        let mut report = Report::new(&app.telemetry, &request.into_parts().0, None);
        report.blame(&error);
        return Ok(report.stamp(error.into_reply(endpoint)));
    }
    // `None` where the handler panicked.
    let handled = match request.uri().path().strip_prefix("/_weir") {
        Some("/compact" | "/compact/") => {
            let answer = contained(Box::pin(app.proxy.compact(&config, request))).await;
            answer.map(|answer| answer.unwrap_or_else(|error| error.into_reply(endpoint)))
        }
        Some(rest) if rest.is_empty() || rest.starts_with('/') => {
            let shared = app.clone();
            let config = config.clone();
            // Detached, since an erasure must not stop midway when its client leaves.
            app.jobs
                .detached(async move { admin::handle(&shared.admin, &config, request).await })
                .await
        }
        _ if admin::wants_dashboard(&config, &request) => {
            Some(admin::lead_to_dashboard(request.uri()))
        }
        _ => contained(app.proxy.handle(&config, request)).await,
    };
    Ok(handled.unwrap_or_else(|| ProxyError::Internal.into_reply(endpoint)))
}
