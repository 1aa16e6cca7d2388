//! Carries replies to the client as they arrive. A client that hangs up drops the body, and with it
//! the upstream's call.

mod meter;
mod overhearing;
mod rounds;
mod stream;
mod unread;
mod whole;

use hyper::Response;
use hyper::header::CONTENT_TYPE;

use self::overhearing::Overhearing;
pub use self::unread::passed_through;
use self::unread::unread;
use super::exchange::Exchange;
use crate::http::body::Body;
use crate::http::error::ProxyError;
use crate::telemetry::report::Report;

/// Asks the upstream, and gives the client its reply.
pub async fn forward(
    mut exchange: Exchange,
    report: &mut Report,
) -> Result<Response<Body>, ProxyError> {
    let response = exchange.ask(report).await?;
    let arrival = &exchange.arrival;
    if !response.status().is_success() || !arrival.mode.is_booked() {
        return Ok(unread(response, report.take()));
    }
    // Some upstreams stream without saying so.
    let is_unlabelled =
        arrival.parsed.request.envelope.stream && !response.headers().contains_key(CONTENT_TYPE);
    let is_stream = arrival
        .endpoint
        .framing
        .matches_content_type(response.headers())
        || is_unlabelled;
    // Without a joining there can be no hidden round, and the reply needs no change.
    match exchange.joining() {
        None => {
            let endpoint = arrival.endpoint;
            let codec = arrival.parsed.codec;
            let overhearing = exchange
                .listener
                .take()
                .map(|listener| Overhearing::new(listener, endpoint, codec));
            Ok(meter::relay(response, endpoint, overhearing, report.take()))
        }
        Some(joining) if is_stream => Ok(stream::relay(exchange, joining, response, report.take())),
        Some(joining) => Box::pin(whole::relay(exchange, joining, response, report)).await,
    }
}
