//! OpenAI Responses.

mod reply;
mod request;
mod stream;

use super::reply::{Hides, Splice, Turn, Usage};
use super::write::{self, Additions, Messages, Piece};
use super::{Envelope, Format, Prompt, Tool};
use crate::json::{self, Object};
use crate::model::{Decode, Message};

pub struct Responses;

impl Decode for Responses {
    fn decode(&self, raw: &str) -> Option<Message> {
        request::decode(raw)
    }
}

impl Format for Responses {
    fn path(&self) -> &'static str {
        "/responses"
    }

    fn history_field(&self) -> &'static str {
        "input"
    }

    fn bare_history(&self, json: &str) -> Option<String> {
        json.starts_with('"').then(|| format!(r#"{{"role":"user","content":{json}}}"#))
    }

    fn joins_next(&self, raw: &str) -> bool {
        raw.contains(r#""reasoning""#) && Object::of(raw).word("type") == "reasoning"
    }

    fn counted_fields(&self) -> &'static [&'static str] {
        &["tools", "text"]
    }

    fn envelope(&self, fields: &Object<'_>) -> Envelope {
        request::envelope(fields)
    }

    fn edit(&self, piece: &Piece<'_>) -> String {
        request::edit(piece)
    }

    fn results(&self, answers: &[(String, String)]) -> Vec<String> {
        let result = |(id, text): &(String, String)| serde_json::json!({"type": "function_call_output", "call_id": id, "output": text});
        answers.iter().map(|answer| result(answer).to_string()).collect()
    }

    fn tool(&self, Tool { name, description, parameters }: &Tool) -> String {
        let description = json::quote(description);
        format!(
            r#"{{"type":"function","name":"{name}","description":{description},"parameters":{parameters},"strict":false}}"#
        )
    }

    fn finish<'a>(&self, fields: &mut Object<'a>, messages: &mut Messages<'a>, additions: &Additions<'a>) {
        request::finish(fields, messages, additions);
    }

    fn prompt(&self, prompt: &Prompt<'_>) -> String {
        write::prompt(self, prompt, "max_output_tokens").with("store", "false").json()
    }

    fn turn(&self, body: &Object<'_>) -> Option<Turn> {
        reply::turn(body)
    }

    fn merge(&self, bodies: &[Object<'_>], hides: Hides) -> String {
        reply::merge(bodies, hides)
    }

    fn splice(&self, hides: Hides) -> Box<dyn Splice> {
        Box::new(stream::ResponsesSplice::new(hides))
    }

    fn usage(&self, body: &Object<'_>) -> Option<Usage> {
        reply::usage(body.get("usage").or(body.object("response").get("usage"))?)
    }

    fn is_preamble(&self, event: &Object<'_>) -> bool {
        matches!(event.word("type"), "" | "response.created" | "response.queued" | "response.in_progress")
            && !event.has("error")
    }

    fn stream_error(&self, event: &Object<'_>) -> Option<String> {
        let nested =
            event.get("error").map(str::to_owned).or_else(|| event.object("response").get("error").map(str::to_owned));
        nested.or_else(|| (event.word("type") == "error").then(|| event.json()))
    }

    fn keeps_replies(&self) -> bool {
        true
    }

    fn overflows_in_stream(&self) -> bool {
        true
    }
}
