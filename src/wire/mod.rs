//! Wire formats. Each has a reader, a writer and a stream; nothing outside this folder knows their fields.

mod chat;
mod content;
mod markers;
pub mod measures;
mod messages;
pub mod provider;
pub mod read;
pub mod refusal;
pub mod reply;
mod responses;
pub mod sse;
mod tools;
pub mod write;

use hyper::StatusCode;
use reply::{Joining, Splice};
use write::{Draft, Piece, Prompt};

use crate::json::{self, Object};
use crate::model::{Api, Decode, Envelope, Tool, Turn, Usage};

impl Api {
    pub fn format(self) -> &'static dyn Format {
        match self {
            Self::Chat => &chat::Chat,
            Self::Responses => &responses::Responses,
            Self::Messages => &messages::Messages,
        }
    }

    /// The format that a client expects its errors in.
    pub fn of_request(path: &str, headers: &hyper::HeaderMap) -> Self {
        let by_header = if headers.contains_key("anthropic-version") { Self::Messages } else { Self::Chat };
        Endpoint::of(path).map_or(by_header, |endpoint| endpoint.api)
    }

    /// The format of a body that comes without a path.
    pub fn of_body(body: &Object<'_>) -> Self {
        if body.has("input") {
            Self::Responses
        } else if messages::recognises(body) {
            Self::Messages
        } else {
            Self::Chat
        }
    }
}

/// A path whose body weir plans.
#[derive(Clone, Copy)]
pub struct Endpoint {
    pub api: Api,
    /// The upstream only counts the request, so nothing is stored.
    pub counts_only: bool,
}

impl Endpoint {
    pub fn of(path: &str) -> Option<Self> {
        let path = path.trim_end_matches('/');
        let counted = path.strip_suffix("/count_tokens").or_else(|| path.strip_suffix("/input_tokens"));
        let api = Api::ALL.into_iter().find(|api| counted.unwrap_or(path).ends_with(api.format().path()))?;
        // Threads have a `/messages` of another kind.
        (!path.contains("/threads/")).then_some(Self { api, counts_only: counted.is_some() })
    }
}

/// The user, as both of OpenAI's formats name one.
fn openai_user(fields: &Object<'_>) -> Option<String> {
    let named =
        [fields.string("safety_identifier"), fields.string("user"), fields.object("metadata").string("user_id")];
    named.into_iter().flatten().find(|user| !crate::model::UserName::parse(user).is_empty())
}

/// weir's answer to a call, ready to be written.
pub struct Answered<'a> {
    pub call_id: &'a str,
    pub text: &'a str,
    /// An attachment's block, as the client sent it.
    pub attachment: Option<String>,
}

/// All that differs between formats.
pub trait Format: Decode {
    /// The end of the endpoint's path.
    fn path(&self) -> &'static str;

    // Reading a request.

    fn history_field(&self) -> &'static str {
        "messages"
    }
    /// The message that a history given as a bare string stands for.
    fn bare_history(&self, _json: &str) -> Option<String> {
        None
    }
    /// Whether an item of the history forms one message with the item after it.
    fn joins_next(&self, _raw: &str) -> bool {
        false
    }
    /// The fields that reach the model as JSON, such as tools.
    fn counted_fields(&self) -> &'static [&'static str];
    fn envelope(&self, fields: &Object<'_>) -> Envelope;
    /// A system prompt that stands outside the messages.
    fn system_prompt(&self, _fields: &Object<'_>) -> Option<String> {
        None
    }

    // Writing one.

    /// A message with its edits applied.
    fn edit(&self, piece: &Piece<'_>) -> String;
    fn user_message(&self, text: &str) -> String {
        format!(r#"{{"role":"user","content":{}}}"#, json::quote(text))
    }
    /// The messages that answer calls.
    fn results(&self, answers: &[Answered<'_>]) -> Vec<String>;
    fn tool(&self, tool: &Tool) -> String;
    /// Applies what weir adds outside the history.
    fn finish(&self, draft: &mut Draft<'_>);
    /// The names that the output limit goes by, the usual one first.
    fn limit_fields(&self) -> &'static [&'static str];
    /// Adds what a request of weir's own needs beside its model, its text and its limit.
    fn finish_prompt<'a>(&self, fields: &mut Object<'a>, prompt: &Prompt<'a>);

    // Replies.

    fn turn(&self, body: &Object<'_>) -> Option<Turn>;
    /// One reply made of the replies to all calls.
    fn merge(&self, bodies: &[Object<'_>], joining: Joining) -> String;
    fn splice(&self, joining: Joining) -> Box<dyn Splice>;
    /// How far a stream has come with the event that has this data.
    fn progress(&self, data: &str) -> reply::Progress;
    /// The usage in a whole reply or in one event of a stream.
    fn usage(&self, body: &Object<'_>) -> Option<Usage>;
    /// Whether an event may come before an overflow error in a stream that began with status 200.
    fn is_preamble(&self, event: &Object<'_>) -> bool {
        event.is_empty() || event.word("type") == "ping"
    }
    /// Whether a later request can continue a reply by its id, and replies repeat the request's tools.
    fn keeps_replies(&self) -> bool {
        false
    }
    /// The error that an event carries, as JSON.
    fn stream_error(&self, event: &Object<'_>) -> Option<String> {
        (event.has("error") || [event.word("type"), event.word("object")].contains(&"error")).then(|| event.json())
    }
    fn error(&self, status: StatusCode, code: &str, message: &str) -> String {
        let kind = if status.is_server_error() { "server_error" } else { "invalid_request_error" };
        serde_json::json!({"error": {"message": message, "type": kind, "param": null, "code": code}}).to_string()
    }
}
