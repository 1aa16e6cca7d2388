//! The formats that tests do not write by hand. A test speaks Chat or Messages, and both its client
//! and its upstream translate, so weir meets only the dialect. The upstream refuses what the real
//! one refuses.

mod chat_parts;
mod cloud;
mod gemini;
mod ollama;

use std::cell::Cell;

use bytes::Bytes;
pub use cloud::{FRAMES, frame};

use super::asserts::*;
use super::values::{data_of, halves, text};
use super::{Api, Turn, Value, json};

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Dialect {
    Ollama,
    Gemini,
    Bedrock,
    Vertex,
}

thread_local!(static SPOKEN: Cell<Option<Dialect>> = const { Cell::new(None) });

impl Dialect {
    /// Makes this test's chats speak the dialect from now on. Gives the format to write them in.
    pub fn speak(self) -> Api {
        SPOKEN.set(Some(self));
        self.base()
    }

    pub fn spoken() -> Option<Self> {
        SPOKEN.get()
    }

    /// The format that the dialect is translated from and to.
    pub fn base(self) -> Api {
        match self {
            Self::Ollama | Self::Gemini => Api::Chat,
            Self::Bedrock | Self::Vertex => Api::Messages,
        }
    }

    /// The dialect of a request's path. Two marks lack their first letter, whose case differs in
    /// the path of a stream.
    pub fn of(uri: &str) -> Option<Self> {
        [
            ("/api/chat", Self::Ollama),
            ("enerateContent", Self::Gemini),
            ("/invoke", Self::Bedrock),
            ("awPredict", Self::Vertex),
        ]
        .into_iter()
        .find_map(|(mark, dialect)| uri.contains(mark).then_some(dialect))
    }

    /// The path and the body that a client sends.
    pub fn request(self, body: Value) -> (String, Value) {
        let path = format!("/v1{}", self.path(&body));
        let body = match self {
            Self::Ollama => ollama::request(body),
            Self::Gemini => gemini::request(&body),
            Self::Bedrock => cloud::bedrock_request(body),
            Self::Vertex => cloud::vertex_request(body),
        };
        (path, body)
    }

    /// The body that the upstream got, in the test's format, or why a real one would refuse it.
    pub fn understand(self, uri: &str, sent: &Value) -> Result<Value, String> {
        let mut body = match self {
            Self::Ollama => return ollama::understand(sent),
            Self::Gemini => gemini::understand(sent)?,
            Self::Bedrock => cloud::understand(sent, &["model", "stream"])?,
            Self::Vertex => cloud::understand(sent, &["model"])?,
        };
        let model_in_path = regex::Regex::new(r"/models?/(?:anthropic\.)?([^/:]+)").unwrap();
        body["model"] = json!(model_in_path.captures(uri).unwrap()[1]);
        body["stream"] = uri.contains("stream").then_some(true).into();
        Ok(body)
    }

    /// The content type and the pieces of a reply.
    pub fn reply(self, turn: &Turn, id: &str, request: &Value) -> (&'static str, Vec<Bytes>) {
        if request["stream"] != true {
            let whole = match self {
                Self::Ollama => ollama::chunk(turn, Some(turn)),
                Self::Gemini => gemini::chunk(turn, Some(turn)),
                Self::Bedrock | Self::Vertex => turn.whole(Api::Messages, id, request),
            };
            return ("application/json", vec![whole.to_string().into()]);
        }
        match self {
            Self::Ollama => {
                let lines = chunks(turn, ollama::chunk).map(|chunk| format!("{chunk}\n"));
                ("application/x-ndjson", lines.map(Bytes::from).collect())
            }
            Self::Gemini => {
                let events =
                    chunks(turn, gemini::chunk).map(|chunk| format!("data: {chunk}\r\n\r\n"));
                ("text/event-stream", events.map(Bytes::from).collect())
            }
            Self::Bedrock => (
                FRAMES,
                cloud::frames(&turn.events(Api::Messages, id, request)),
            ),
            Self::Vertex => {
                let events = turn.events(Api::Messages, id, request).into_iter();
                ("text/event-stream", events.map(Bytes::from).collect())
            }
        }
    }

    /// A good reply, in the test's format.
    pub fn read(self, reply: &[u8]) -> String {
        let written = String::from_utf8_lossy(reply);
        let whole = serde_json::from_slice::<Value>(reply).ok();
        let chunks: Vec<Value> = match self {
            Self::Bedrock if whole.is_none() => return cloud::events_in(reply),
            Self::Bedrock | Self::Vertex => return written.into(),
            Self::Ollama => written
                .lines()
                .map(|line| serde_json::from_str(line).unwrap())
                .collect(),
            Self::Gemini => whole.map_or_else(|| data_of(&written), |whole| vec![whole]),
        };
        assert_lacks!(written, "weir_", "the client sees weir");
        assert_eq!(
            chunks.iter().position(is_last_chunk),
            Some(chunks.len() - 1),
            "not one ending: {written}"
        );
        let read_chunk = if self == Self::Ollama {
            ollama::read_chunk
        } else {
            gemini::read_chunk
        };
        let turn = chunks.iter().fold(Turn::default(), read_chunk);
        turn.whole(Api::Chat, "id", &Value::Null).to_string()
    }

    fn path(self, body: &Value) -> String {
        let model = text(&body["model"]);
        let streams = body["stream"] == true;
        let publisher = "/projects/p/locations/l/publishers/anthropic";
        match self {
            Self::Ollama => "/api/chat".into(),
            Self::Gemini if streams => format!("/models/{model}:streamGenerateContent?alt=sse"),
            Self::Gemini => format!("/models/{model}:generateContent"),
            Self::Bedrock if streams => {
                format!("/model/anthropic.{model}/invoke-with-response-stream")
            }
            Self::Bedrock => format!("/model/anthropic.{model}/invoke"),
            Self::Vertex if streams => format!("{publisher}/models/{model}:streamRawPredict"),
            Self::Vertex => format!("{publisher}/models/{model}:rawPredict"),
        }
    }
}

/// A stream's chunks: the reasoning, each half of the text, the calls, and the ending.
fn chunks(turn: &Turn, write: fn(&Turn, Option<&Turn>) -> Value) -> impl Iterator<Item = Value> {
    let [early, late] = halves(&turn.text);
    let calls = Turn {
        calls: turn.calls.clone(),
        ..Turn::default()
    };
    let pieces = [
        Turn::default().thinking(&turn.reasoning),
        Turn::say(early),
        Turn::say(late),
        calls,
    ];
    pieces
        .into_iter()
        .filter(|piece| *piece != Turn::default())
        .map(move |piece| write(&piece, None))
        .chain([write(&Turn::default(), Some(turn))])
}

fn is_last_chunk(chunk: &Value) -> bool {
    chunk["done"] == true || chunk["candidates"][0]["finishReason"].is_string()
}
