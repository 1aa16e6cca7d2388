//! A scripted upstream. Like a provider, it refuses a request whose calls and results do not pair up.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::{HeaderMap, Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpListener;
use tokio::sync::mpsc;

use super::replies::{list, text};
use super::{Api, Dialect, Turn, Value, count, json};

#[derive(Clone)]
pub struct Seen {
    pub method: String,
    pub uri: String,
    pub version: hyper::Version,
    pub headers: HeaderMap,
    pub raw: Bytes,
    /// In the test's own format; see [`Dialect`].
    pub body: Value,
}

pub type Feed = mpsc::UnboundedSender<Result<Bytes, std::io::Error>>;

pub enum Answer {
    Turn(Turn),
    /// Once the gate has been opened.
    After(Arc<tokio::sync::Notify>, Turn),
    Raw(u16, Vec<(&'static str, String)>, String),
    /// An event stream, one frame for each piece.
    Pieces(Vec<Bytes>),
    /// The same, with another content type.
    Typed(&'static str, Vec<Bytes>),
    /// An event stream that the test feeds; see [`Upstream::next_feed`].
    Fed,
    /// The connection is closed without a reply.
    Reset,
    Hang,
}

impl Answer {
    pub fn say(text: &str) -> Self {
        Self::Turn(Turn::say(text))
    }

    pub fn call(name: &str, arguments: Value) -> Self {
        Self::Turn(Turn::default().call("hidden001", name, arguments))
    }

    pub fn error(status: u16, message: &str) -> Self {
        Self::Raw(
            status,
            Vec::new(),
            json!({"error": {"message": message}}).to_string(),
        )
    }

    pub fn events(events: &[String]) -> Self {
        Self::Pieces(events.iter().cloned().map(Bytes::from).collect())
    }
}

pub struct Upstream {
    pub url: String,
    shared: Arc<Shared>,
    feeds: tokio::sync::Mutex<mpsc::UnboundedReceiver<Feed>>,
}

type Script = Box<dyn Fn(&Seen) -> Answer + Send + Sync>;

struct Shared {
    script: Mutex<Script>,
    seen: Mutex<Vec<Seen>>,
    /// The answer to `GET …/models` and to Ollama's `/api/ps` and `/api/show`.
    models: Mutex<Value>,
    feeds: mpsc::UnboundedSender<Feed>,
}

impl Upstream {
    pub async fn start(script: impl Fn(&Seen) -> Answer + Send + Sync + 'static) -> Self {
        Self::start_with(None, script).await
    }

    pub async fn start_with(
        tls: Option<tokio_rustls::TlsAcceptor>,
        script: impl Fn(&Seen) -> Answer + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!(
            "{}://{}",
            if tls.is_some() { "https" } else { "http" },
            listener.local_addr().unwrap()
        );
        let (feeds, receiver) = mpsc::unbounded_channel();
        let shared = Arc::new(Shared {
            script: Mutex::new(Box::new(script)),
            seen: Mutex::default(),
            models: Mutex::default(),
            feeds,
        });
        let state = shared.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                stream.set_nodelay(true).unwrap();
                let (state, tls) = (state.clone(), tls.clone());
                tokio::spawn(async move {
                    let service =
                        hyper::service::service_fn(move |request| respond(state.clone(), request));
                    let server = hyper_util::server::conn::auto::Builder::new(TokioExecutor::new());
                    match tls {
                        Some(tls) => server
                            .serve_connection(TokioIo::new(tls.accept(stream).await.ok()?), service)
                            .await
                            .ok(),
                        None => server
                            .serve_connection(TokioIo::new(stream), service)
                            .await
                            .ok(),
                    }
                });
            }
        });
        Self {
            url,
            shared,
            feeds: receiver.into(),
        }
    }

    pub fn script(&self, script: impl Fn(&Seen) -> Answer + Send + Sync + 'static) {
        *self.shared.script.lock().unwrap() = Box::new(script);
    }

    /// Gives these answers in order, and then says "ok".
    pub fn answer(&self, answers: impl IntoIterator<Item = Answer>) {
        let answers = Mutex::new(answers.into_iter().collect::<Vec<_>>().into_iter());
        self.script(move |_| {
            answers
                .lock()
                .unwrap()
                .next()
                .unwrap_or_else(|| Answer::say("ok"))
        });
    }

    pub fn list_models(&self, models: Value) {
        *self.shared.models.lock().unwrap() = models;
    }

    /// The clients' calls since the last look.
    pub fn take(&self) -> Vec<Seen> {
        self.shared
            .seen
            .lock()
            .unwrap()
            .extract_if(.., |seen| seen.purpose().is_empty())
            .collect()
    }

    pub fn last(&self) -> Seen {
        self.take().pop().expect("nothing reached the upstream")
    }

    /// All calls that weir made for itself.
    pub fn jobs(&self) -> Vec<Seen> {
        self.shared
            .seen
            .lock()
            .unwrap()
            .iter()
            .filter(|seen| !seen.purpose().is_empty())
            .cloned()
            .collect()
    }

    pub async fn next_feed(&self) -> Feed {
        self.feeds.lock().await.recv().await.unwrap()
    }
}

type Outgoing = http_body_util::combinators::UnsyncBoxBody<Bytes, std::io::Error>;

async fn respond(
    shared: Arc<Shared>,
    request: Request<Incoming>,
) -> Result<Response<Outgoing>, std::io::Error> {
    let (head, body) = request.into_parts();
    let raw = body
        .collect()
        .await
        .map_err(std::io::Error::other)?
        .to_bytes();
    let (sent, dialect) = (
        serde_json::from_slice(&raw).unwrap_or_default(),
        Dialect::of(head.uri.path()),
    );
    let (body, fault) = match dialect.map(|dialect| dialect.understand(head.uri.path(), &sent)) {
        Some(Ok(body)) => (body, None),
        refused => (sent, refused.and_then(Result::err)),
    };
    let seen = Seen {
        method: head.method.to_string(),
        uri: head.uri.to_string(),
        version: head.version,
        headers: head.headers,
        raw,
        body,
    };
    let asks_of_models =
        seen.method == "GET" && (seen.uri.contains("/models") || seen.uri.ends_with("/api/ps"));
    let (answer, id) = if asks_of_models || seen.uri.ends_with("/api/show") {
        (
            Answer::Raw(200, Vec::new(), shared.models.lock().unwrap().to_string()),
            0,
        )
    } else {
        shared.seen.lock().unwrap().push(seen.clone());
        let answer = fault.or_else(|| seen.fault()).map_or_else(
            || shared.script.lock().unwrap()(&seen),
            |fault| Answer::error(418, &fault),
        );
        (answer, fastrand::u32(..))
    };
    if let Answer::After(gate, _) = &answer {
        gate.notified().await;
    }
    let answer = match answer {
        Answer::Turn(mut turn) | Answer::After(_, mut turn) => {
            turn.input_tokens = turn.input_tokens.max(10);
            let id = format!("id{id}");
            match dialect.map(|dialect| dialect.reply(&turn, &id, &seen.body)) {
                Some((kind, pieces)) => Answer::Typed(kind, pieces),
                None if seen.body["stream"] == true => {
                    Answer::events(&turn.events(seen.api(), &id, &seen.body))
                }
                None => Answer::Raw(
                    200,
                    Vec::new(),
                    turn.whole(seen.api(), &id, &seen.body).to_string(),
                ),
            }
        }
        other => other,
    };
    let (feed, mut frames) = mpsc::unbounded_channel();
    let kind = if let Answer::Typed(kind, _) = &answer {
        *kind
    } else {
        "text/event-stream"
    };
    match answer {
        Answer::Raw(status, headers, body) => {
            let response = headers.iter().fold(
                Response::builder().status(status),
                |response, (name, value)| response.header(*name, value),
            );
            let body = http_body_util::Full::from(body).map_err(|never: Infallible| match never {});
            return Ok(response
                .header("content-type", "application/json")
                .body(body.boxed_unsync())
                .unwrap());
        }
        Answer::Pieces(pieces) | Answer::Typed(_, pieces) => pieces
            .into_iter()
            .for_each(|piece| feed.send(Ok(piece)).unwrap()),
        Answer::Fed => shared.feeds.send(feed).unwrap(),
        Answer::Hang => std::future::pending().await,
        Answer::Reset | Answer::Turn(_) | Answer::After(..) => {
            return Err(std::io::ErrorKind::ConnectionReset.into());
        }
    }
    let frames = futures_util::stream::poll_fn(move |context| {
        frames
            .poll_recv(context)
            .map(|piece| piece.map(|piece| piece.map(Frame::data)))
    });
    Ok(Response::builder()
        .header("content-type", kind)
        .body(StreamBody::new(frames).boxed_unsync())
        .unwrap())
}

impl Seen {
    pub fn api(&self) -> Api {
        let written = || {
            Api::ALL
                .into_iter()
                .find(|api| self.uri.contains(&api.path()[3..]))
                .unwrap_or(Api::Chat)
        };
        Dialect::of(&self.uri).map_or_else(written, Dialect::base)
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers
            .get(name)
            .map_or("", |value| value.to_str().unwrap())
    }

    pub fn purpose(&self) -> &str {
        self.header("x-weir-purpose")
    }

    pub fn history(&self) -> &[Value] {
        list(&self.body[self.api().history()])
    }

    /// All that the model reads, tools aside.
    pub fn text(&self) -> String {
        ["system", "instructions", self.api().history()]
            .map(|key| readable(&self.body[key]))
            .join("\n")
    }

    pub fn system(&self) -> String {
        let leading = self
            .history()
            .iter()
            .take_while(|message| message["role"] == "system");
        [&self.body["system"], &self.body["instructions"]]
            .into_iter()
            .chain(leading)
            .map(readable)
            .collect()
    }

    /// Counted independently of weir, with an image at 1,000.
    pub fn tokens(&self) -> usize {
        let tools = if self.body["tools"].is_null() {
            0
        } else {
            count(&self.body["tools"].to_string())
        };
        let images = String::from_utf8_lossy(&self.raw).matches("base64").count();
        tools
            + count(&self.system())
            + images * 1000
            + self
                .history()
                .iter()
                .filter(|message| message["role"] != "system")
                .map(|message| 3 + count(&readable(message)))
                .sum::<usize>()
    }

    pub fn tools(&self) -> Vec<&str> {
        list(&self.body["tools"])
            .iter()
            .map(|tool| {
                tool["name"]
                    .as_str()
                    .unwrap_or(text(&tool["function"]["name"]))
            })
            .collect()
    }

    /// The text of each tool result.
    pub fn results(&self) -> Vec<String> {
        self.items()
            .filter(|item| result_id(item).is_some())
            .map(readable)
            .collect()
    }

    pub fn last_result(&self) -> String {
        self.results().pop().expect("there is no tool result")
    }

    pub fn overview(&self) -> String {
        self.text()
            .split_once("<weir-overview>")
            .and_then(|(_, rest)| rest.split_once("</weir-overview>"))
            .map_or("", |(overview, _)| overview)
            .to_owned()
    }

    /// Whether a prefix cache that holds `earlier` would serve all of it.
    pub fn extends(&self, earlier: &Self) -> bool {
        ["tools", "system", "instructions"]
            .iter()
            .all(|key| self.body[key] == earlier.body[key])
            && self.history().starts_with(earlier.history())
    }

    /// Each message, followed by its calls and blocks.
    fn items(&self) -> impl Iterator<Item = &Value> {
        self.history().iter().flat_map(|message| {
            [message]
                .into_iter()
                .chain(list(&message["content"]))
                .chain(list(&message["tool_calls"]))
        })
    }

    fn fault(&self) -> Option<String> {
        let (mut open, mut hosted): (Vec<&Value>, Vec<&Value>) = Default::default();
        for item in self.items() {
            let arguments = item["arguments"]
                .as_str()
                .or(item["function"]["arguments"].as_str());
            if arguments.is_some_and(|arguments| serde_json::from_str::<Value>(arguments).is_err())
                || (item["type"] == "tool_use" && !item["input"].is_object())
            {
                return Some("arguments that are not JSON".into());
            }
            if item["type"] == "server_tool_use" {
                hosted.push(&item["id"]);
            } else if text(&item["type"]).ends_with("_tool_result") {
                if !hosted.contains(&&item["tool_use_id"]) {
                    return Some("a server tool's result without its call".into());
                }
            } else if ["function", "function_call", "custom_tool_call", "tool_use"]
                .contains(&text(&item["type"]))
            {
                open.push(if item["call_id"].is_null() {
                    &item["id"]
                } else {
                    &item["call_id"]
                });
            } else if let Some(id) = result_id(item) {
                match open.iter().position(|call| *call == id) {
                    Some(position) => drop(open.remove(position)),
                    None if self.body["previous_response_id"].is_string() => {}
                    None => return Some("a result without its call".into()),
                }
            } else if !open.is_empty()
                && (item["role"] == "assistant"
                    || item["content"].is_string()
                    || item["type"] == "text")
            {
                return Some("a call without its result".into());
            }
            if item["type"] == "text" && item["text"] == "" {
                return Some("an empty text block".into());
            }
        }
        let is_aside = |item: &Value| {
            ["system", "developer", "control"].contains(&text(&item["role"]))
                || ["configuration_update", "novelty"].contains(&text(&item["type"]))
        };
        let first = self.history().iter().find(|item| !is_aside(item));
        let opens_badly = first.is_some_and(|first| first["role"] != "user")
            && self.body["previous_response_id"].is_null();
        (!open.is_empty() || opens_badly)
            .then(|| "a call without its result, or no user message first".into())
    }
}

fn result_id(item: &Value) -> Option<&Value> {
    let is_output = text(&item["type"]).ends_with("_output");
    [&item["tool_call_id"], &item["tool_use_id"]]
        .into_iter()
        .chain(is_output.then_some(&item["call_id"]))
        .find(|id| !id.is_null())
}

fn readable(value: &Value) -> String {
    let joined = |values: Vec<String>| {
        values
            .into_iter()
            .filter(|text| !text.is_empty())
            .collect::<Vec<_>>()
            .join("\n")
    };
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => joined(items.iter().map(readable).collect()),
        Value::Object(_) if value["type"] == "tool_use" => value["input"].to_string(),
        Value::Object(_) => joined(
            [
                "reasoning_content",
                "thinking",
                "summary",
                "content",
                "text",
                "output",
                "tool_calls",
                "function",
                "arguments",
            ]
            .map(|key| readable(&value[key]))
            .into(),
        ),
        _ => String::new(),
    }
}
