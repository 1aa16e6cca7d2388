//! Wire formats; nothing outside this folder knows their fields. A format is three things: its endpoint, its codecs
//! for requests and for replies, and the framing of its streams.

mod bedrock;
pub mod calls;
mod chat;
mod content;
pub mod endpoint;
pub mod framing;
mod gemini;
mod markers;
pub mod measures;
mod messages;
mod ollama;
pub mod provider;
pub mod read;
pub mod refusal;
pub mod reply;
mod responses;
mod sse;
pub mod tools;
mod vertex;
pub mod write;

pub use endpoint::Endpoint;
use framing::Framing;
use reply::ReplyCodec;
pub use responses::chain;
use write::{Draft, Piece, Prompt};

use crate::json::{self, Object};
use crate::model::{Api, Decode, Digest, Envelope, UserName};
use crate::text::tokens::Tokens;

struct Format {
    /// The end of its endpoint's path.
    path: &'static str,
    /// What follows that in the path of the endpoint that only counts a request.
    counting_path: Option<&'static str>,
    requests: &'static dyn RequestCodec,
    replies: &'static dyn ReplyCodec,
    framing: &'static dyn Framing,
}

impl Api {
    fn format(self) -> &'static Format {
        match self {
            Self::Chat => &chat::FORMAT,
            Self::Responses => &responses::FORMAT,
            Self::Messages => &messages::FORMAT,
            Self::Ollama => &ollama::FORMAT,
            Self::Gemini => &gemini::FORMAT,
        }
    }

    pub fn path(self) -> &'static str {
        self.format().path
    }

    pub fn requests(self) -> &'static dyn RequestCodec {
        self.format().requests
    }

    pub fn replies(self) -> &'static dyn ReplyCodec {
        self.format().replies
    }

    pub fn framing(self) -> &'static dyn Framing {
        self.format().framing
    }
}

/// The user, as both of OpenAI's formats name one.
fn openai_user(fields: &Object<'_>) -> Option<String> {
    let named = [
        fields.string("safety_identifier"),
        fields.string("user"),
        fields.object("metadata").string("user_id"),
    ];
    named
        .into_iter()
        .flatten()
        .find(|user| !UserName::parse(user).is_empty())
}

/// weir's answer to a call, ready to be written.
pub struct Answered<'a> {
    pub call_id: &'a str,
    pub tool: &'a str,
    pub text: &'a str,
    /// An attachment's block, as the client sent it.
    pub attachment: Option<String>,
}

/// The names of a request's fields.
pub struct FieldNames {
    pub history: &'static str,
    /// Empty where the system prompt is a message.
    pub system: &'static str,
    /// Those that reach the model as JSON, such as tools.
    pub counted: &'static [&'static str],
    /// Those that the output limit goes by, the usual one first. Empty where it stands within another.
    pub limits: &'static [&'static str],
    /// Those that say how a call is stored or billed, who makes it and where it may go. weir's own calls keep them.
    pub terms: &'static [&'static str],
    /// The terms that a job may leave out where its writer, unlike the client's model, does not know them.
    pub dispensable_terms: &'static [&'static str],
}

/// The terms that gateways take in any format: OpenRouter's, Vercel's, LiteLLM's and vLLM's.
const GATEWAY_TERMS: [&str; 12] = [
    "user",
    "provider",
    "session_id",
    "trace",
    "providerOptions",
    "no-log",
    "turn_off_message_logging",
    "litellm_metadata",
    "litellm_session_id",
    "tags",
    "cache",
    "cache_salt",
];

impl FieldNames {
    fn is_term(&self, key: &str) -> bool {
        self.terms.contains(&key) || GATEWAY_TERMS.contains(&key)
    }
}

pub trait RequestCodec: Decode {
    fn names(&self) -> &'static FieldNames;

    /// The message that a history given as a bare string stands for.
    fn bare_history(&self, _json: &str) -> Option<String> {
        None
    }

    /// Whether an item of the history forms one message with the next, which is in the `rest` of the body.
    fn joins_next(&self, _raw: &str, _rest: &str) -> bool {
        false
    }

    fn envelope(&self, fields: &Object<'_>) -> Envelope;

    /// A system prompt that stands outside the messages.
    fn system_prompt(&self, _fields: &Object<'_>) -> Option<String> {
        None
    }

    /// A message with its edits applied.
    fn edit(&self, piece: &Piece<'_>) -> String;

    fn user_message(&self, text: &str) -> String {
        format!(r#"{{"role":"user","content":{}}}"#, json::quote(text))
    }

    /// The attachment with this digest in a message, as it can be sent again.
    fn attachment(&self, raw: &str, digest: Digest) -> Option<String> {
        content::attachment_block(raw, digest)
    }

    /// The messages that answer calls.
    fn results(&self, answers: &[Answered<'_>]) -> Vec<String>;

    /// The declaration of one of weir's tools.
    fn tool(&self, name: &str, description: &str, parameters: &str) -> String;

    /// Adds such declarations to the request's.
    fn add_tools(&self, fields: &mut Object<'_>, tools: Vec<String>) {
        fields.extend("tools", tools);
    }

    /// Whether `finish` has something to do whatever the view.
    fn changes_every_request(&self) -> bool {
        false
    }

    /// Sets the output limit, by the name that the request `like` has for it.
    fn set_limit(&self, fields: &mut Object<'_>, like: &Object<'_>, limit: Tokens) {
        let names = self.names().limits;
        names
            .iter()
            .find(|name| like.has(name))
            .or(names.first())
            .inspect(|name| fields.set(name, limit.to_string()));
    }

    /// Applies what weir adds outside the history.
    fn finish(&self, draft: &mut Draft<'_>);

    /// Makes a request ask for next to no output. `None` where that would be refused, or would miss the cache.
    fn make_ping(&self, fields: &mut Object<'_>) -> Option<()>;

    /// Adds what a request of weir's own needs beside its model, its text and its limit.
    fn finish_prompt<'a>(&self, _fields: &mut Object<'a>, _prompt: &Prompt<'a>) {}
}
