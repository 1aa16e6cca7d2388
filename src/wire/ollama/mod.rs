//! Ollama's `/api/chat`.

mod lines;
mod reply;
mod request;

use super::Format;
use crate::json::Object;

pub(super) static FORMAT: Format = Format {
    path: "/api/chat",
    counting_path: None,
    requests: &Ollama,
    replies: &Ollama,
    framing: &lines::Lines,
};

struct Ollama;

/// Whether a body has something that only this format has.
pub fn recognises(body: &Object<'_>) -> bool {
    let is_ours = |message: &str| {
        ["tool_name", "images"]
            .iter()
            .any(|key| Object::of(message).has(key))
    };
    ["options", "keep_alive", "think"]
        .iter()
        .any(|key| body.has(key))
        || body.items("messages").into_iter().any(is_ours)
}
