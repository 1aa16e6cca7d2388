//! OpenAI Chat Completions, and the many servers that imitate it.

mod deltas;
mod reply;
mod request;
mod stream;

use super::provider::Provider;
use super::reply::{Joining, Progress, ReplyCodec, Splice};
use super::sse::Sse;
use super::write::{Draft, Piece};
use super::{Answered, FieldNames, Format, RequestCodec, content};
use crate::json::{self, Object};
use crate::model::{Decode, Envelope, Message, Turn, Usage};

pub(super) static FORMAT: Format = Format {
    path: "/chat/completions",
    counting_path: None,
    requests: &Chat,
    replies: &Chat,
    framing: &Sse,
};

struct Chat;

impl Decode for Chat {
    fn decode(&self, raw: &str) -> Option<Message> {
        request::decode(raw)
    }
}

impl RequestCodec for Chat {
    fn names(&self) -> &'static FieldNames {
        &FieldNames {
            history: "messages",
            system: "",
            counted: &["tools", "functions", "response_format"],
            limits: &request::LIMIT_FIELDS,
            terms: &[
                "store",
                "metadata",
                "safety_identifier",
                "service_tier",
                "prompt_cache_key",
                "prompt_cache_retention",
                "prompt_cache_options",
                "inference_geo",
            ],
            dispensable_terms: &["store"],
        }
    }

    fn envelope(&self, fields: &Object<'_>) -> Envelope {
        request::envelope(fields)
    }

    fn edit(&self, piece: &Piece<'_>) -> String {
        request::edit(piece)
    }

    fn results(&self, answers: &[Answered<'_>]) -> Vec<String> {
        let result = |answer: &Answered<'_>| {
            serde_json::json!({"role": "tool", "tool_call_id": answer.call_id, "content": answer.text}).to_string()
        };
        // Only a user's message can hold an attachment.
        let attachments: Vec<String> = answers
            .iter()
            .filter_map(|answer| answer.attachment.clone())
            .collect();
        let caption = content::text_block("text", "[Not a new message: what weir_read returned.]");
        let shown = (!attachments.is_empty()).then(|| {
            format!(
                r#"{{"role":"user","content":{}}}"#,
                json::array([caption].into_iter().chain(attachments))
            )
        });
        answers.iter().map(result).chain(shown).collect()
    }

    fn tool(&self, name: &str, description: &str, parameters: &str) -> String {
        let description = json::quote(description);
        format!(
            r#"{{"type":"function","function":{{"name":"{name}","description":{description},"parameters":{parameters}}}}}"#
        )
    }

    fn finish(&self, draft: &mut Draft<'_>) {
        request::finish(draft);
    }

    fn make_ping(&self, fields: &mut Object<'_>) -> Option<()> {
        let is_openais = Provider::of_model(&fields.text("model")) == Some(Provider::OpenAi);
        let used = request::LIMIT_FIELDS
            .into_iter()
            .find(|key| fields.has(key));
        request::LIMIT_FIELDS
            .into_iter()
            .chain(["n", "stream", "stream_options"])
            .for_each(|key| fields.remove(key));
        fields.set(
            used.unwrap_or(if is_openais {
                "max_completion_tokens"
            } else {
                "max_tokens"
            }),
            "16",
        );
        Some(())
    }
}

impl ReplyCodec for Chat {
    fn turn(&self, body: &Object<'_>) -> Option<Turn> {
        reply::turn(body)
    }

    fn merge(&self, bodies: &[Object<'_>], joining: &Joining) -> String {
        reply::merge(bodies, joining)
    }

    fn answer_field(&self) -> &'static str {
        "choices"
    }

    fn splice(&self, joining: Joining) -> Box<dyn Splice> {
        Box::new(stream::ChatSplice::new(joining))
    }

    fn progress(&self, data: &str) -> Progress {
        let chunk = Object::of(data);
        // Not every upstream ends on `[DONE]`.
        let is_last = data == "[DONE]"
            || chunk.has("usage")
            || crate::text::pattern!(r#""finish_reason": *"\w"#).is_match(data);
        if chunk.has("error") {
            Progress::Failed
        } else if is_last {
            Progress::Ended
        } else {
            Progress::Going
        }
    }

    fn usage(&self, body: &Object<'_>) -> Option<Usage> {
        reply::usage(body.get("usage")?)
    }
}
