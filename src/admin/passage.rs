//! A passage of memory as the API and the command line show it.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::engine::memory::Passage;

/// The id is given as text, since JavaScript would round the number.
pub fn listed(passage: &Passage) -> Value {
    json!({
        "id": passage.id.to_string(),
        "at": time(passage.at),
        "voice": passage.voice,
        "speaker": (!passage.speaker.is_empty()).then_some(&passage.speaker),
        "text": passage.text,
        "tags": passage.tags,
        "conversation": passage.conversation,
        "uses": passage.uses,
        "used_at": (passage.uses > 0).then(|| time(passage.used_at)),
    })
}

fn time(milliseconds: i64) -> Timestamp {
    Timestamp::from_millisecond(milliseconds).unwrap_or_default()
}
