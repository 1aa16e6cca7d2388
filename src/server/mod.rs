//! The listener: connections, their limits, and draining.

mod app;
mod connections;
mod guard;

use std::convert::Infallible;
use std::future::Future;
use std::sync::Arc;
use std::time::Duration;

pub use app::App;
use connections::Connections;
use hyper::body::Incoming;
use hyper::{Request, Response};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;

use crate::admin;
use crate::http::body::Body;
use crate::http::error::ProxyError;
use crate::telemetry::report::Report;
use crate::wire::Endpoint;
use crate::work::contained;

/// Connections past the limit that are told so at one time. Any more are just closed.
const REFUSALS_AT_ONCE: usize = 256;
const FLUSH_TIME: Duration = Duration::from_secs(4);

/// Serves until `shutdown`, then lets open requests and the jobs for facts finish, up to the deadline, and flushes the store.
pub async fn run(app: Arc<App>, listener: TcpListener, shutdown: impl Future<Output = ()>) {
    let limits = app.config.load().limits.clone();
    let shared = Arc::new(Connections::new(app.clone()));
    let (slots, refusals) = (
        Arc::new(Semaphore::new(limits.connections.0)),
        Arc::new(Semaphore::new(REFUSALS_AT_ONCE)),
    );
    let connections = TaskTracker::new();
    let mut shutdown = std::pin::pin!(shutdown);
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            () = &mut shutdown => break,
        };
        let shared = shared.clone();
        match accepted.map(|(stream, _)| (stream, slots.clone().try_acquire_owned())) {
            Ok((stream, Ok(slot))) => {
                _ = connections.spawn(async move { drop((shared.serve(stream).await, slot)) })
            }
            Ok((stream, Err(_))) => {
                if let Ok(slot) = refusals.clone().try_acquire_owned() {
                    tokio::spawn(async move { drop((shared.turn_away(stream).await, slot)) });
                }
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        }
    }
    drop(listener);
    tracing::info!(connections = connections.len(), "draining");
    app.draining.cancel();
    connections.close();
    let all_work = async {
        connections.wait().await;
        app.jobs.finish().await;
    };
    if tokio::time::timeout(limits.drain_time.0, all_work)
        .await
        .is_err()
    {
        tracing::warn!(
            connections = connections.len(),
            jobs = app.jobs.count(),
            "the time to drain is over"
        );
    }
    app.store.access.flush(FLUSH_TIME).await;
    if let Some(exporter) = &app.telemetry.exporter {
        exporter.finish().await;
    }
}

async fn respond(app: Arc<App>, request: Request<Incoming>) -> Result<Response<Body>, Infallible> {
    let config = app.config.load_full();
    let endpoint = Endpoint::for_errors(request.uri().path(), request.headers());
    if let Err(error) = guard::check(&config, &request) {
        let mut report = Report::new(&app.telemetry, &request.into_parts().0, None);
        report.blame(&error);
        return Ok(report.stamp(error.into_reply(endpoint)));
    }
    let handled = match request.uri().path().strip_prefix("/_weir") {
        Some("/compact" | "/compact/") => {
            let answer = contained(Box::pin(app.proxy.compact(&config, request))).await;
            answer.map(|answer| answer.unwrap_or_else(|error| error.into_reply(endpoint)))
        }
        Some(rest) if rest.is_empty() || rest.starts_with('/') => {
            // An erasure must not stop midway.
            let (shared, config) = (app.clone(), config.clone());
            app.jobs
                .detached(async move { admin::handle(&shared.admin, &config, request).await })
                .await
        }
        _ if admin::is_visit(&config, &request) => Some(admin::lead_to_dashboard(request.uri())),
        _ => contained(app.proxy.handle(&config, request)).await,
    };
    Ok(handled.unwrap_or_else(|| ProxyError::Internal.into_reply(endpoint)))
}
