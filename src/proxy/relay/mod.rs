//! Carries replies to the client as they arrive. A client that hangs up drops the body, and with it the upstream's call.

mod meter;
mod stream;
mod whole;

use hyper::Response;
use hyper::header::CONTENT_TYPE;

use super::exchange::{Exchange, Next};
use crate::http::body::{Body, Passing, Watched};
use crate::http::error::ProxyError;
use crate::model::Turn;
use crate::telemetry::report::Report;

/// How the model's turns reach the client: in one stream, or in one body at the end.
trait Delivery {
    /// Reads one call's reply. `is_hiding` says that the client is already waiting through a hidden round.
    async fn turn(
        &mut self,
        response: Response<Watched>,
        is_hiding: bool,
    ) -> Result<Result<Turn, Ending>, ProxyError>;

    async fn waiting<T>(&mut self, work: impl Future<Output = T>) -> T {
        work.await
    }

    fn shown_id(&self) -> Option<String> {
        None
    }
}

enum Ending {
    Answered,
    /// The upstream sent an error in its stream, and it was passed on.
    Failed,
    /// An answer of the upstream's that is no turn, such as a refusal.
    Other(Response<Watched>),
}

/// Asks the upstream, and gives the client its reply.
pub async fn forward(
    mut exchange: Exchange,
    report: &mut Report,
) -> Result<Response<Body>, ProxyError> {
    let (response, arrival) = (exchange.ask(report).await?, &exchange.arrival);
    // Some upstreams stream without saying so.
    let is_unlabelled =
        arrival.parsed.request.envelope.stream && !response.headers().contains_key(CONTENT_TYPE);
    let is_stream = arrival.endpoint.framing.labels(response.headers()) || is_unlabelled;
    match exchange.joining() {
        _ if !response.status().is_success() || !arrival.mode.is_booked() => {
            Ok(unread(response, report.take()))
        }
        None => Ok(meter::relay(response, arrival.endpoint, report.take())),
        Some(joining) if is_stream => Ok(stream::relay(exchange, joining, response, report.take())),
        Some(joining) => Box::pin(whole::relay(exchange, joining, response, report)).await,
    }
}

fn unread(response: Response<Watched>, mut report: Report) -> Response<Body> {
    report.stamp(response).map(|body| {
        body.observed(move |passing| {
            if matches!(passing, Passing::Break) {
                report.fail();
            }
        })
    })
}

/// The reply to a request that weir did not shape.
pub fn passed_through(response: Response<Watched>, report: Report) -> Response<Body> {
    report.relayed(response.status());
    unread(response, report)
}

/// The one loop for hidden rounds. Its steps are boxed, so that an open stream does not carry their state.
async fn rounds(
    exchange: &mut Exchange,
    delivery: &mut impl Delivery,
    mut response: Response<Watched>,
    report: &mut Report,
) -> Result<Ending, ProxyError> {
    loop {
        let turn = match delivery.turn(response, exchange.has_hidden_turns()).await? {
            Ok(turn) => turn,
            Err(ending) => return Ok(ending),
        };
        report.add_usage(turn.usage);
        let next = delivery
            .waiting(Box::pin(exchange.after_turn(turn, delivery.shown_id())))
            .await;
        if exchange.has_forgotten() {
            report.drop_title();
        }
        match next {
            Next::Ask => response = delivery.waiting(Box::pin(exchange.ask(report))).await?,
            Next::Finish => return Ok(Ending::Answered),
            Next::GiveUp => {
                return Err(ProxyError::BadReply(
                    "the model keeps calling tools that it was not offered".into(),
                ));
            }
        }
        if !response.status().is_success() {
            return Ok(Ending::Other(response));
        }
    }
}
