//! OpenAI Chat Completions, and the many servers that imitate it.

mod reply;
mod request;
mod stream;

use super::reply::{Hides, Splice, Turn, Usage};
use super::write::{Additions, Messages, Piece};
use super::{Envelope, Format, Prompt, Tool};
use crate::json::{self, Object};
use crate::model::{Decode, Message};

pub struct Chat;

impl Decode for Chat {
    fn decode(&self, raw: &str) -> Option<Message> {
        request::decode(raw)
    }
}

impl Format for Chat {
    fn path(&self) -> &'static str {
        "/chat/completions"
    }

    fn counted_fields(&self) -> &'static [&'static str] {
        &["tools", "functions", "response_format"]
    }

    fn envelope(&self, fields: &Object<'_>) -> Envelope {
        request::envelope(fields)
    }

    fn edit(&self, piece: &Piece<'_>) -> String {
        request::edit(piece)
    }

    fn results(&self, answers: &[(String, String)]) -> Vec<String> {
        let result =
            |(id, text): &(String, String)| serde_json::json!({"role": "tool", "tool_call_id": id, "content": text});
        answers.iter().map(|answer| result(answer).to_string()).collect()
    }

    fn tool(&self, Tool { name, description, parameters }: &Tool) -> String {
        let description = json::quote(description);
        format!(
            r#"{{"type":"function","function":{{"name":"{name}","description":{description},"parameters":{parameters}}}}}"#
        )
    }

    fn finish<'a>(&self, fields: &mut Object<'a>, messages: &mut Messages<'a>, additions: &Additions<'a>) {
        request::finish(fields, messages, additions);
    }

    fn prompt(&self, prompt: &Prompt<'_>) -> String {
        super::write::prompt(self, prompt, "max_tokens").json()
    }

    fn amend(&self, body: &str, error: &str) -> Option<String> {
        // OpenAI's reasoning models know the limit only by its newer name, and some other servers only by its older one.
        let mut fields = Object::parse(body).filter(|_| error.contains("max_completion_tokens"))?;
        let limit = fields.get("max_tokens")?.to_owned();
        fields.remove("max_tokens");
        Some(fields.with("max_completion_tokens", limit).json())
    }

    fn turn(&self, body: &Object<'_>) -> Option<Turn> {
        reply::turn(body)
    }

    fn merge(&self, bodies: &[Object<'_>], hides: Hides) -> String {
        reply::merge(bodies, hides)
    }

    fn splice(&self, hides: Hides) -> Box<dyn Splice> {
        Box::new(stream::ChatSplice::new(hides))
    }

    fn usage(&self, body: &Object<'_>) -> Option<Usage> {
        reply::usage(body.get("usage")?)
    }
}
