//! The listener: connections, their limits, and draining.

mod app;
mod guard;

use std::convert::Infallible;
use std::future::Future;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

pub use app::App;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_io_timeout::TimeoutWriter;
use tokio_util::task::TaskTracker;

use crate::admin;
use crate::http::body::Body;
use crate::http::error::ProxyError;
use crate::model::Api;
use crate::telemetry::report::Report;
use crate::wire::Endpoint;
use crate::work::contained;

/// Connections past the limit that are told so at one time. Any more are just closed.
const REFUSALS_AT_ONCE: usize = 256;
/// Each connection keeps a buffer as large as its largest read. It has to hold a request's headers.
const READ_BUFFER: usize = guard::HEADER_BYTES + (8 << 10);
const FLUSH_TIME: Duration = Duration::from_secs(4);

/// Serves until `shutdown`, then lets open requests and the jobs for facts finish, up to the deadline, and flushes the store.
pub async fn run(app: Arc<App>, listener: TcpListener, shutdown: impl Future<Output = ()>) {
    let limits = app.config.load().limits.clone();
    let mut builder = Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(limits.header_time.0).max_buf_size(READ_BUFFER);
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(limits.header_time.0)
        .max_header_list_size(READ_BUFFER as u32);
    let builder = Arc::new(builder);
    let (slots, refusals) =
        (Arc::new(Semaphore::new(limits.connections.0)), Arc::new(Semaphore::new(REFUSALS_AT_ONCE)));
    let connections = TaskTracker::new();
    let mut shutdown = std::pin::pin!(shutdown);
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            () = &mut shutdown => break,
        };
        match accepted.map(|(stream, _)| (stream, slots.clone().try_acquire_owned())) {
            Ok((stream, Ok(slot))) => {
                let serving = serve(app.clone(), builder.clone(), stream, limits.header_time.0);
                connections.spawn(async move { drop((serving.await, slot)) });
            }
            Ok((stream, Err(_))) => {
                if let Ok(slot) = refusals.clone().try_acquire_owned() {
                    tokio::spawn(async move {
                        drop((tokio::time::timeout(Duration::from_secs(1), refuse(stream)).await, slot))
                    });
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
    if tokio::time::timeout(limits.drain_time.0, all_work).await.is_err() {
        tracing::warn!(connections = connections.len(), jobs = app.jobs.count(), "the time to drain is over");
    }
    app.store.access.flush(FLUSH_TIME).await;
}

async fn serve(app: Arc<App>, builder: Arc<Builder<TokioExecutor>>, stream: TcpStream, header_time: Duration) {
    let _ = stream.set_nodelay(true);
    // A client that has stopped reading would hold its request's memory for ever.
    let mut stream = TimeoutWriter::new(stream);
    stream.set_timeout(Some(app.config.load().limits.body_idle.0));
    let (has_spoken, draining) = (Arc::new(AtomicBool::new(false)), app.draining.child_token());
    let speaks = has_spoken.clone();
    let service = service_fn(move |request| {
        speaks.store(true, Relaxed);
        // Boxed, so that an idle connection does not carry a request's state.
        Box::pin(respond(app.clone(), request))
    });
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(Box::pin(stream)), service));
    // hyper's own deadline starts only once the first bytes have told it the protocol.
    let stays_silent = async {
        tokio::time::sleep(header_time).await;
        if has_spoken.load(Relaxed) {
            std::future::pending::<()>().await;
        }
    };
    tokio::select! {
        biased;
        _ = connection.as_mut() => {}
        () = stays_silent => {}
        () = draining.cancelled() => {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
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
        Some(rest) if rest.is_empty() || rest.starts_with('/') => {
            // An erasure must not stop midway.
            let (shared, config) = (app.clone(), config.clone());
            app.jobs.detached(async move { admin::handle(&shared.admin, &config, request).await }).await
        }
        _ if admin::is_visit(&config, &request) => Some(admin::lead_to_dashboard(request.uri())),
        _ => contained(app.proxy.handle(&config, request)).await,
    };
    Ok(handled.unwrap_or_else(|| ProxyError::Internal.into_reply(endpoint)))
}

async fn refuse(mut stream: TcpStream) -> std::io::Result<()> {
    let error = ProxyError::Busy("connections");
    let (status, code) = error.status_and_code();
    let body = Api::Chat.replies().error(status, code, &error.message());
    let mut unread = [0; 1024];
    // A client that is answered before it has asked takes the answer for an error of the connection.
    let mut is_open = stream.read(&mut unread).await? > 0;
    let head = format!(
        "HTTP/1.1 {status}\r\ncontent-type: application/json\r\nretry-after: 1\r\nconnection: close\r\ncontent-length: {}",
        body.len()
    );
    stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).await?;
    stream.shutdown().await?;
    // Closing on unread bytes would reset the connection and lose the answer.
    while is_open {
        is_open = stream.read(&mut unread).await? > 0;
    }
    Ok(())
}
