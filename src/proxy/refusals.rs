//! Reads as much of a reply as it takes to know whether it is a refusal, and puts that back.

use std::time::Duration;

use hyper::{Response, StatusCode};
use tokio::time::{Instant, timeout_at};

use super::arrival::Arrival;
use super::window;
use crate::http::body::Watched;
use crate::http::error::ProxyError;
use crate::http::intake::Intake;
use crate::json::Object;
use crate::model::Refusal;
use crate::telemetry::report::Report;
use crate::wire::{Endpoint, refusal};

/// A longer error goes to the client unread.
const LONGEST_ERROR: usize = 256 << 10;
/// The events that open a stream may repeat the request's instructions and tools.
const LONGEST_PREAMBLE: usize = 1 << 20;
/// How long those events are held back in case an overflow follows them. A client that sees nothing
/// for longer may give up. Chosen by judgement.
const PREAMBLE_TIME: Duration = Duration::from_secs(4);

pub async fn read(
    response: &mut Response<Watched>,
    arrival: &Arrival,
    intake: &Intake,
    report: &mut Report,
) -> Result<Option<Refusal>, ProxyError> {
    let status = response.status();
    if status.is_success() {
        let is_stream = arrival
            .endpoint
            .framing
            .matches_content_type(response.headers());
        if is_stream && window::may_overflow(&arrival.parsed.request) {
            return overflow_in_stream(response.body_mut(), arrival.endpoint).await;
        }
        return Ok(None);
    }
    let Some(body) = response.body_mut().whole(LONGEST_ERROR).await? else {
        return Ok(None);
    };
    let unpacked = intake
        .decode(response.headers(), &body)
        .ok()
        .flatten()
        .unwrap_or_default();
    response.body_mut().put_back(vec![body]);
    let text = String::from_utf8_lossy(&unpacked);
    let (code, _) = refusal::describe(&text);
    report.note_error_code(&code);
    Ok(refusal::read(status, &text))
}

/// Some upstreams answer 200, and report an overflow as the stream's first real event.
async fn overflow_in_stream(
    body: &mut Watched,
    endpoint: Endpoint,
) -> Result<Option<Refusal>, ProxyError> {
    let Some(first) = peek_past_preamble(body, endpoint).await? else {
        return Ok(None);
    };
    let error = endpoint.api.replies().stream_error(&Object::of(&first));
    let refusal = error.and_then(|error| refusal::read(StatusCode::BAD_REQUEST, &error));
    Ok(refusal.filter(|refusal| matches!(refusal, Refusal::Overflow(_))))
}

/// The data of the first event that does more than open the stream.
async fn peek_past_preamble(
    body: &mut Watched,
    endpoint: Endpoint,
) -> Result<Option<String>, ProxyError> {
    let codec = endpoint.api.replies();
    let deadline = Instant::now() + PREAMBLE_TIME;
    let mut events = endpoint.framing.splitter();
    let mut chunks = Vec::new();
    let mut length = 0;
    let mut first = None;
    while first.is_none() && length < LONGEST_PREAMBLE {
        let Ok(read) = timeout_at(deadline, body.chunk()).await else {
            break;
        };
        let Some(chunk) = read? else {
            break;
        };
        events.push(&chunk);
        length += chunk.len();
        chunks.push(chunk);
        first = events.find(|event| !codec.is_preamble(&Object::of(&event.data)));
    }
    body.put_back(chunks);
    Ok(first.map(|event| event.data))
}
