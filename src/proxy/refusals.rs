//! Reading as much of a reply as it takes to know whether it is a refusal, and putting that back.

use std::time::Duration;

use hyper::{Response, StatusCode};

use super::exchange::Arrival;
use super::window;
use crate::http::body::Watched;
use crate::http::error::ProxyError;
use crate::http::intake::Intake;
use crate::json::Object;
use crate::model::Refusal;
use crate::telemetry::report::Report;
use crate::wire::{Endpoint, refusal};

const LONGEST_ERROR: usize = 256 << 10;
/// How long the opening of a stream is held back in case an overflow follows it.
const PREAMBLE_TIME: Duration = Duration::from_secs(4);

pub async fn read(
    response: &mut Response<Watched>,
    Arrival {
        parsed, endpoint, ..
    }: &Arrival,
    intake: &Intake,
    report: &mut Report,
) -> Result<Option<Refusal>, ProxyError> {
    let status = response.status();
    if status.is_success() {
        let may_overflow =
            endpoint.framing.labels(response.headers()) && window::may_overflow(&parsed.request);
        return if may_overflow {
            overflow_in_stream(response.body_mut(), *endpoint).await
        } else {
            Ok(None)
        };
    }
    let Some(body) = response.body_mut().whole(LONGEST_ERROR).await? else {
        return Ok(None);
    };
    let text = intake
        .decode(response.headers(), &body)
        .ok()
        .flatten()
        .unwrap_or_default();
    response.body_mut().put_back(vec![body]);
    let text = String::from_utf8_lossy(&text);
    report.note_error_code(&refusal::describe(&text).0);
    Ok(refusal::read(status, &text))
}

async fn overflow_in_stream(
    body: &mut Watched,
    endpoint: Endpoint,
) -> Result<Option<Refusal>, ProxyError> {
    let codec = endpoint.api.replies();
    let (mut chunks, mut events, mut length) = (Vec::new(), endpoint.framing.splitter(), 0);
    let deadline = tokio::time::Instant::now() + PREAMBLE_TIME;
    let mut first = None;
    // Opening events may repeat the request's instructions and tools.
    while first.is_none() && length < 4 * LONGEST_ERROR {
        let Some(chunk) = tokio::time::timeout_at(deadline, body.chunk())
            .await
            .unwrap_or(Ok(None))?
        else {
            break;
        };
        events.push(&chunk);
        length += chunk.len();
        chunks.push(chunk);
        first = events
            .by_ref()
            .map(|event| event.data)
            .find(|data| !codec.is_preamble(&Object::of(data)));
    }
    body.put_back(chunks);
    let error = first.and_then(|data| codec.stream_error(&Object::of(&data)));
    let refusal = error.and_then(|error| refusal::read(StatusCode::BAD_REQUEST, &error));
    Ok(refusal.filter(|refusal| matches!(refusal, Refusal::Overflow(_))))
}
