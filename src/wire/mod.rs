//! Wire formats. Each has a reader, a writer and a stream; nothing outside this folder knows their fields.

mod chat;
mod content;

pub mod measures;
mod messages;
pub mod read;
pub mod refusal;
pub mod reply;
mod responses;
pub mod sse;
pub mod write;

use crate::json::{self, Object};
use hyper::StatusCode;
use reply::{Splice, Turn, Usage};
use serde::Deserialize;
use write::{Additions, Piece};

use crate::model::Decode;
use crate::text::tokens::Tokens;

#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Api {
    #[default]
    Chat,
    Responses,
    Messages,
}

impl Api {
    pub const ALL: [Self; 3] = [Self::Chat, Self::Responses, Self::Messages];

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

/// What a request says besides its messages.
#[derive(Debug, Default)]
pub struct Envelope {
    pub model: Option<String>,
    pub user: Option<String>,
    pub stream: bool,
    pub max_output: Option<Tokens>,
    /// A system prompt that stands outside the messages.
    pub system: Option<String>,
    /// The names of the client's tools; empty for a tool without one.
    pub tools: Vec<String>,
    pub has_hosted_tools: bool,
    /// The model must call a tool.
    pub forces_tool: bool,
    /// The reply has a form of its own, such as JSON or speech, which mixes neither with weir's tools nor with a job.
    pub wants_structure: bool,
    /// Something else keeps weir's tools out, such as several choices.
    pub excludes_tools: bool,
    /// The history is on the upstream's side.
    pub is_continuation: bool,
    /// The reply that the request continues, by the id that the client knows.
    pub continues: Option<String>,
}

/// The first of a request's tools: far more than leave room for weir's, and few enough to bound memory.
fn tools<'a>(fields: &'a Object<'_>) -> Vec<Object<'a>> {
    fields.items("tools").into_iter().take(1024).map(Object::of).collect()
}

/// The user, as both of OpenAI's formats name one.
fn openai_user(fields: &Object<'_>) -> Option<String> {
    let named =
        [fields.string("safety_identifier"), fields.string("user"), fields.object("metadata").string("user_id")];
    named.into_iter().flatten().find(|user| !user.trim().is_empty())
}

/// One of weir's own tools.
pub struct Tool {
    pub name: &'static str,
    pub description: &'static str,
    /// A JSON schema.
    pub parameters: &'static str,
}

/// A request that weir makes for itself from plain text.
pub struct Prompt<'a> {
    pub model: Option<&'a str>,
    pub text: &'a str,
    pub max_output: Tokens,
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

    // Writing one.

    /// A message with its edits applied.
    fn edit(&self, piece: &Piece<'_>) -> String;
    fn user_message(&self, text: &str) -> String {
        format!(r#"{{"role":"user","content":{}}}"#, json::quote(text))
    }
    /// The messages that answer calls, from each call's id and result.
    fn results(&self, answers: &[(String, String)]) -> Vec<String>;
    fn tool(&self, tool: &Tool) -> String;
    /// Applies what weir adds outside the history.
    fn finish<'a>(&self, fields: &mut Object<'a>, messages: &mut write::Messages<'a>, additions: &Additions<'a>);
    fn prompt(&self, prompt: &Prompt<'_>) -> String;
    /// A changed request that may pass where the upstream refused one of weir's own with `error`.
    fn amend(&self, _body: &str, _error: &str) -> Option<String> {
        None
    }

    // Replies.

    fn turn(&self, body: &Object<'_>) -> Option<Turn>;
    /// One reply made of the replies of all rounds, without the calls that `hides` names.
    fn merge(&self, bodies: &[Object<'_>], hides: reply::Hides) -> String;
    fn splice(&self, hides: reply::Hides) -> Box<dyn Splice>;
    /// The usage in a whole reply or in one event of a stream.
    fn usage(&self, body: &Object<'_>) -> Option<Usage>;
    /// Whether an event may come before an overflow error in a stream that began with status 200.
    fn is_preamble(&self, _event: &Object<'_>) -> bool {
        false
    }
    /// Whether a later request can continue a reply by its id, and replies repeat the request's tools.
    fn keeps_replies(&self) -> bool {
        false
    }
    fn overflows_in_stream(&self) -> bool {
        false
    }
    /// The error that an event of such a stream carries, as JSON.
    fn stream_error(&self, _event: &Object<'_>) -> Option<String> {
        None
    }
    fn error(&self, status: StatusCode, code: &str, message: &str) -> String {
        let kind = if status.is_server_error() { "server_error" } else { "invalid_request_error" };
        serde_json::json!({"error": {"message": message, "type": kind, "param": null, "code": code}}).to_string()
    }
}
