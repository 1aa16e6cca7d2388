//! Anthropic Messages.

mod order;
mod reply;
mod request;
mod stream;

use hyper::StatusCode;
use serde_json::json;

use super::reply::{Joining, Progress, ReplyCodec, Splice};
use super::sse::Sse;
use super::write::{Draft, Piece, Prompt};
use super::{Answered, FieldNames, Format, RequestCodec, content};
use crate::json::{self, Object};
use crate::model::{Decode, Envelope, Kind, Message, Turn, Usage};

/// Opens a message of weir's own results. Its spacing tells it from a client's.
const RESULTS_OPENING: &str = r#"{ "role":"user", "content":"#;

pub(super) static FORMAT: Format = Format {
    path: "/messages",
    counting_path: Some("/count_tokens"),
    requests: &Messages,
    replies: &Messages,
    framing: &Sse,
};

struct Messages;

/// Whether a body has something that only this format has.
pub fn recognises(body: &Object<'_>) -> bool {
    let is_ours = |block: &str| {
        matches!(
            Object::of(block).word("type"),
            "tool_use" | "tool_result" | "thinking" | "image"
        )
    };
    body.has("system")
        || body
            .items("tools")
            .into_iter()
            .any(|tool| Object::of(tool).has("input_schema"))
        || body.items("messages").into_iter().any(|message| {
            Object::of(message)
                .items("content")
                .into_iter()
                .any(is_ours)
        })
}

impl Decode for Messages {
    fn decode(&self, raw: &str) -> Option<Message> {
        request::decode(raw)
    }
}

impl RequestCodec for Messages {
    fn names(&self) -> &'static FieldNames {
        &FieldNames {
            history: "messages",
            system: "system",
            counted: &["tools", "output_config", "output_format"],
            limits: &["max_tokens"],
            terms: &[
                "anthropic_version",
                "anthropic_beta",
                "metadata",
                "billing_policy",
                "service_tier",
                "speed",
                "inference_geo",
            ],
            dispensable_terms: &["speed"],
        }
    }

    fn envelope(&self, fields: &Object<'_>) -> Envelope {
        request::envelope(fields)
    }

    fn system_prompt(&self, fields: &Object<'_>) -> Option<String> {
        fields
            .get("system")
            .map(|system| content::read(Kind::Text, Some(system)).text)
    }

    fn edit(&self, piece: &Piece<'_>) -> String {
        request::edit(piece)
    }

    fn results(&self, answers: &[Answered<'_>]) -> Vec<String> {
        let block = |answer: &Answered<'_>| {
            let content = match &answer.attachment {
                Some(attachment) => {
                    json::array([&content::text_block("text", answer.text), attachment])
                }
                None => json::quote(answer.text),
            };
            format!(
                r#"{{"type":"tool_result","tool_use_id":{},"content":{content}}}"#,
                json::quote(answer.call_id)
            )
        };
        vec![format!(
            "{RESULTS_OPENING}{}}}",
            json::array(answers.iter().map(block))
        )]
    }

    fn tool(&self, name: &str, description: &str, parameters: &str) -> String {
        format!(
            r#"{{"name":"{name}","description":{},"input_schema":{parameters}}}"#,
            json::quote(description)
        )
    }

    fn finish(&self, draft: &mut Draft<'_>) {
        request::finish(draft);
    }

    fn make_ping(&self, fields: &mut Object<'_>) -> Option<()> {
        let needs_output = fields.object("thinking").word("type") == "enabled"
            || fields.object("output_config").has("format")
            || matches!(fields.object("tool_choice").word("type"), "any" | "tool")
            || fields.has("compaction");
        fields.remove("stream");
        fields.set("max_tokens", "0");
        (!needs_output).then_some(())
    }

    fn finish_prompt<'a>(&self, fields: &mut Object<'a>, prompt: &Prompt<'a>) {
        // Claude Code's headers go with this block, which says which program is calling.
        let is_attribution = |block: &&str| {
            Object::of(block)
                .word("text")
                .starts_with("x-anthropic-billing-header:")
        };
        if let Some(attribution) = prompt
            .like
            .items("system")
            .first()
            .copied()
            .filter(is_attribution)
        {
            fields.set("system", json::array([attribution]));
        }
    }
}

impl ReplyCodec for Messages {
    fn turn(&self, body: &Object<'_>) -> Option<Turn> {
        reply::turn(body)
    }

    fn merge(&self, bodies: &[Object<'_>], joining: &Joining) -> String {
        reply::merge(bodies, joining)
    }

    fn answer_field(&self) -> &'static str {
        "content"
    }

    fn splice(&self, joining: Joining) -> Box<dyn Splice> {
        Box::new(stream::MessagesSplice::new(joining))
    }

    fn progress(&self, data: &str) -> Progress {
        match Object::of(data).word("type") {
            "message_stop" => Progress::Ended,
            "error" => Progress::Failed,
            _ if data == "[DONE]" => Progress::Ended,
            _ => Progress::Going,
        }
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
