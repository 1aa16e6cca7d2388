//! Carries replies to the client as they arrive. A client that hangs up drops the body, and with it the upstream's call.

use std::future::Future;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, StreamBody};
use hyper::Response;
use hyper::body::Frame;
use hyper::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::exchange::{Exchange, Next};
use crate::http::body::{Body, Passing, Watched, full};
use crate::http::error::ProxyError;
use crate::http::is_event_stream;
use crate::json::Object;
use crate::model::Usage;
use crate::telemetry::report::Report;
use crate::wire::reply::{Joining, Progress, Splice};
use crate::wire::sse::{Event, Splitter};
use crate::wire::{Format, refusal};
use crate::work::contained;

/// The usage of a longer reply that weir only relays goes uncounted.
const METERED_BYTES: usize = 1 << 20;
/// One round's stream is held in memory as the model's turn, up to this size.
const LONGEST_ROUND: usize = 256 << 20;
const NO_ANSWER: &str = "the model keeps calling tools that it was not offered";

/// Asks the upstream, and gives the client its reply.
pub async fn forward(mut exchange: Exchange, report: &mut Report) -> Result<Response<Body>, ProxyError> {
    let response = exchange.ask(report).await?;
    match exchange.joining() {
        _ if !response.status().is_success() || exchange.counts_only() => Ok(unread(response, report.take())),
        None => Ok(metered(response, exchange.format(), report.take())),
        Some(joining) => Box::pin(hiding(exchange, joining, response, report)).await,
    }
}

pub fn unread(response: Response<Watched>, mut report: Report) -> Response<Body> {
    let response = report.stamp(response);
    response.map(|body| {
        body.observed(move |passing| {
            if matches!(passing, Passing::Break) {
                report.fail();
            }
        })
    })
}

/// Relays the same bytes, and notes the usage that passes.
fn metered(response: Response<Watched>, format: &'static dyn Format, mut report: Report) -> Response<Body> {
    let response = report.stamp(response);
    let mut meter = Meter {
        format,
        report,
        events: is_event_stream(&response).then(Splitter::default),
        whole: Vec::new(),
        usage: None,
        last_event: None,
    };
    response.map(|body| body.observed(move |passing| meter.see(passing)))
}

struct Meter {
    format: &'static dyn Format,
    report: Report,
    events: Option<Splitter>,
    whole: Vec<u8>,
    usage: Option<Usage>,
    last_event: Option<Event>,
}

impl Meter {
    fn see(&mut self, passing: Passing<'_>) {
        match (passing, &mut self.events) {
            (Passing::Break, _) => self.report.fail(),
            (_, Some(events)) if events.is_overfull() => {}
            (Passing::Chunk(chunk), Some(events)) => {
                events.push(chunk);
                self.read_events();
            }
            (Passing::End, Some(events)) => {
                events.close();
                self.read_events();
                if self.last_event.take().is_none_or(|last| self.format.progress(&last.data()) != Progress::Ended) {
                    self.report.fail();
                }
            }
            (Passing::Chunk(chunk), None) if self.whole.len() < METERED_BYTES => self.whole.extend_from_slice(chunk),
            _ => {}
        }
    }

    /// Parses only the events that may matter.
    fn read_events(&mut self) {
        for event in self.events.iter_mut().flatten().filter(|event| event.raw.contains("data:")) {
            if event.raw.contains("_tokens\"") {
                let reported = self.format.usage(&Object::of(&event.data()));
                self.usage = self.usage.into_iter().chain(reported).reduce(Usage::latest);
            }
            if event.raw.contains("\"error\"") && self.format.progress(&event.data()) == Progress::Failed {
                self.report.fail();
            }
            self.last_event = Some(event);
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        let whole = || self.format.usage(&Object::of(std::str::from_utf8(&self.whole).ok()?));
        self.report.add_usage(self.usage.or_else(whole));
    }
}

/// Runs the hidden loop, and gives the client one reply without it.
async fn hiding(
    exchange: Exchange,
    joining: Joining,
    response: Response<Watched>,
    report: &mut Report,
) -> Result<Response<Body>, ProxyError> {
    // Some upstreams stream without saying so.
    let is_unlabelled_stream = exchange.wants_stream() && !response.headers().contains_key(CONTENT_TYPE);
    if !is_event_stream(&response) && !is_unlabelled_stream {
        return whole(exchange, joining, response, report).await;
    }
    if response.headers().get(CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
        return Ok(unread(response, report.take()));
    }
    let (mut head, body) = report.stamp(response).into_parts();
    head.headers.remove(CONTENT_LENGTH);
    let (sender, mut receiver) = mpsc::channel::<Bytes>(4);
    let splice = exchange.format().splice(joining);
    let (limits, stalled) = (&exchange.proxy().limits, CancellationToken::new());
    let (keep_alive, patience) = (limits.keep_alive.0, limits.body_idle.0);
    let mut stream = Stream {
        exchange,
        report: report.take(),
        splice,
        client: Client { sender: sender.clone(), keep_alive, patience, stalled: stalled.clone(), out: String::new() },
    };
    tokio::spawn(async move {
        tokio::select! {
                    () = sender.closed() => {}
        () = stalled.cancelled() => stream.report.fail(),
                    () = stream.run(body) => {}
                }
    });
    let frames = futures_util::stream::poll_fn(move |context| {
        receiver.poll_recv(context).map(|chunk| chunk.map(|chunk| Ok(Frame::data(chunk))))
    });
    Ok(Response::from_parts(head, StreamBody::new(frames).boxed_unsync()))
}

async fn whole(
    mut exchange: Exchange,
    joining: Joining,
    mut response: Response<Watched>,
    report: &mut Report,
) -> Result<Response<Body>, ProxyError> {
    let (proxy, format) = (exchange.proxy().clone(), exchange.format());
    let limit = proxy.limits.body.0;
    let mut bodies: Vec<String> = Vec::new();
    loop {
        let Some(bytes) = response.body_mut().whole(limit).await? else { return Ok(unread(response, report.take())) };
        let text = proxy
            .intake
            .decode(response.headers(), &bytes)
            .ok()
            .flatten()
            .map(|text| String::from_utf8_lossy(&text).into_owned())
            .unwrap_or_default();
        let Some(turn) = format.turn(&Object::of(&text)) else {
            response.body_mut().put_back(vec![bytes]);
            return Ok(unread(response, report.take()));
        };
        report.add_usage(turn.usage);
        bodies.push(text);
        match exchange.after_turn(turn, None).await {
            Next::Ask => response = exchange.ask(report).await?,
            Next::Finish if !exchange.has_hidden_turns() && !format.keeps_replies() => {
                return Ok(report.stamp(response).map(|_| full(bytes)));
            }
            Next::Finish => break,
            Next::GiveUp => return Err(ProxyError::BadReply(NO_ANSWER.into())),
        }
        if !response.status().is_success() {
            return Ok(unread(response, report.take()));
        }
    }
    let merged = format.merge(&bodies.iter().map(|body| Object::of(body)).collect::<Vec<_>>(), joining);
    crate::upstream::headers::for_new_body(response.headers_mut());
    Ok(report.stamp(response).map(|_| full(merged)))
}

struct Stream {
    exchange: Exchange,
    report: Report,
    splice: Box<dyn Splice>,
    client: Client,
}

struct Client {
    sender: mpsc::Sender<Bytes>,
    keep_alive: Duration,
    /// How long the client may take nothing. HTTP/2 can stall one stream on a connection that still moves.
    patience: Duration,
    stalled: CancellationToken,
    /// What is to be sent next.
    out: String,
}

impl Client {
    async fn flush(&mut self) {
        if !self.out.is_empty() {
            let chunk = std::mem::take(&mut self.out).into();
            self.send(chunk).await;
        }
    }

    async fn send(&self, chunk: Bytes) {
        if self.sender.send_timeout(chunk, self.patience).await.is_err() && !self.sender.is_closed() {
            self.stalled.cancel();
            // Nothing may follow a chunk that was lost.
            std::future::pending::<()>().await;
        }
    }

    /// Waits for `work`, and sends `filler` whenever the client has heard nothing since `last_sent` for too long.
    async fn waiting<T>(
        &self,
        filler: &'static str,
        last_sent: &mut tokio::time::Instant,
        work: impl Future<Output = T>,
    ) -> T {
        let mut work = std::pin::pin!(work);
        loop {
            let due = *last_sent + self.keep_alive.max(Duration::from_millis(10));
            if tokio::time::Instant::now() >= due {
                self.send(Bytes::from_static(filler.as_bytes())).await;
                *last_sent = tokio::time::Instant::now();
            } else if let Ok(result) = tokio::time::timeout_at(due, &mut work).await {
                return result;
            }
        }
    }
}

impl Stream {
    async fn run(&mut self, body: Watched) {
        let failure = contained(self.rounds(body)).await.unwrap_or_else(|| Err(described(&ProxyError::Internal)));
        if let Err((code, message)) = failure {
            self.report.fail();
            self.report.note_error_code(&code);
            self.splice.fail(&code, &message, &mut self.client.out);
        }
        self.client.flush().await;
    }

    /// Fails with a code and a message.
    async fn rounds(&mut self, mut body: Watched) -> Result<(), (String, String)> {
        let filler = self.splice.keep_alive();
        let mut last_sent = tokio::time::Instant::now();
        loop {
            if self.pass_round(&mut body, &mut last_sent).await.map_err(|error| described(&error))? == Progress::Failed
            {
                self.report.fail();
                return Ok(());
            }
            // The connection returns to the pool only once its body has been read to the end.
            body.discard(Duration::from_secs(1));
            let turn = self
                .splice
                .end_round(&mut self.client.out)
                .ok_or_else(|| described(&ProxyError::BadReply("its stream ended early".into())))?;
            self.client.flush().await;
            self.report.add_usage(turn.usage);
            // Boxed, so that an open stream does not carry their state.
            let next = Box::pin(self.exchange.after_turn(turn, self.splice.shown_id()));
            match self.client.waiting(filler, &mut last_sent, next).await {
                Next::Ask => {}
                Next::Finish => {
                    self.splice.finish(&mut self.client.out);
                    return Ok(());
                }
                Next::GiveUp => return Err(described(&ProxyError::BadReply(NO_ANSWER.into()))),
            }
            let response = self
                .client
                .waiting(filler, &mut last_sent, Box::pin(self.exchange.ask(&mut self.report)))
                .await
                .map_err(|error| described(&error))?;
            let status = response.status();
            body = response.into_body();
            if !status.is_success() {
                let error = body.whole(METERED_BYTES).await.ok().flatten().unwrap_or_default();
                let (code, message) = refusal::describe(&String::from_utf8_lossy(&error));
                return Err((code, format!("the upstream answered {status}: {message}")));
            }
        }
    }

    async fn pass_round(
        &mut self,
        body: &mut Watched,
        last_sent: &mut tokio::time::Instant,
    ) -> Result<Progress, ProxyError> {
        let (mut events, mut length, mut is_hiding) = (Splitter::default(), 0, self.exchange.has_hidden_turns());
        loop {
            let chunk = match is_hiding {
                true => self.client.waiting(self.splice.keep_alive(), last_sent, body.chunk()).await?,
                false => body.chunk().await?,
            };
            match &chunk {
                Some(chunk) => events.push(chunk),
                None => events.close(),
            }
            length += chunk.as_ref().map_or(0, Bytes::len);
            let mut progress = Progress::Going;
            while let (Progress::Going, Some(event)) = (progress, events.next()) {
                let before = self.client.out.len();
                progress = self.splice.event(&event, &mut self.client.out);
                is_hiding |= self.client.out.len() == before;
            }
            if !self.client.out.is_empty() {
                self.client.flush().await;
                *last_sent = tokio::time::Instant::now();
            }
            if progress != Progress::Going || chunk.is_none() {
                return Ok(progress);
            }
            if events.is_overfull() || length > LONGEST_ROUND {
                return Err(ProxyError::BadReply("its stream is over weir's limits".into()));
            }
        }
    }
}

fn described(error: &ProxyError) -> (String, String) {
    (error.status_and_code().1.to_owned(), error.message())
}
