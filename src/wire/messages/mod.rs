//! Anthropic Messages.

mod markers;
mod reply;
mod request;
mod stream;

use hyper::StatusCode;
use serde_json::json;

use super::reply::{Hides, Splice, Turn, Usage};
use super::write::{self, Additions, Piece};
use super::{Envelope, Format, Prompt, Tool};
use crate::json::{self, Object};
use crate::model::{Decode, Message};

/// Opens a message of weir's own results. Its spacing tells it from a client's.
const RESULTS_OPENING: &str = r#"{ "role":"user", "content":"#;

pub struct Messages;

/// Whether a body has something that only this format has.
pub fn recognises(body: &Object<'_>) -> bool {
    let is_ours =
        |block: &str| matches!(Object::of(block).word("type"), "tool_use" | "tool_result" | "thinking" | "image");
    body.has("system")
        || body.items("tools").into_iter().any(|tool| Object::of(tool).has("input_schema"))
        || body
            .items("messages")
            .into_iter()
            .any(|message| Object::of(message).items("content").into_iter().any(is_ours))
}

impl Decode for Messages {
    fn decode(&self, raw: &str) -> Option<Message> {
        request::decode(raw)
    }
}

impl Format for Messages {
    fn path(&self) -> &'static str {
        "/messages"
    }

    fn counted_fields(&self) -> &'static [&'static str] {
        &["tools", "output_config", "output_format"]
    }

    fn envelope(&self, fields: &Object<'_>) -> Envelope {
        request::envelope(fields)
    }

    fn edit(&self, piece: &Piece<'_>) -> String {
        request::edit(piece)
    }

    fn results(&self, answers: &[(String, String)]) -> Vec<String> {
        let blocks: Vec<_> = answers
            .iter()
            .map(|(id, text)| json!({"type": "tool_result", "tool_use_id": id, "content": text}))
            .collect();
        vec![format!("{RESULTS_OPENING}{}}}", json!(blocks))]
    }

    fn tool(&self, Tool { name, description, parameters }: &Tool) -> String {
        format!(r#"{{"name":"{name}","description":{},"input_schema":{parameters}}}"#, json::quote(description))
    }

    fn finish<'a>(&self, fields: &mut Object<'a>, messages: &mut write::Messages<'a>, additions: &Additions<'a>) {
        request::finish(fields, messages, additions);
    }

    fn prompt(&self, prompt: &Prompt<'_>) -> String {
        write::prompt(self, prompt, "max_tokens").json()
    }

    fn turn(&self, body: &Object<'_>) -> Option<Turn> {
        reply::turn(body)
    }

    fn merge(&self, bodies: &[Object<'_>], hides: Hides) -> String {
        reply::merge(bodies, hides)
    }

    fn splice(&self, hides: Hides) -> Box<dyn Splice> {
        Box::new(stream::MessagesSplice::new(hides))
    }

    fn usage(&self, body: &Object<'_>) -> Option<Usage> {
        reply::usage(body.get("usage").or(body.object("message").get("usage"))?)
    }

    fn error(&self, status: StatusCode, _code: &str, message: &str) -> String {
        let kind = match status.as_u16() {
            401 => "authentication_error",
            403 => "permission_error",
            404 => "not_found_error",
            413 => "request_too_large",
            503 => "overloaded_error",
            504 => "timeout_error",
            500.. => "api_error",
            _ => "invalid_request_error",
        };
        json!({"type": "error", "error": {"type": kind, "message": message}}).to_string()
    }
}
