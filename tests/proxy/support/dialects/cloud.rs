//! Anthropic's Messages as Bedrock and Vertex serve it: with the model in the path, and on Bedrock
//! with a stream in Amazon's binary frames.

use aws_smithy_eventstream::frame::{read_message_from, write_message_to};
use aws_smithy_types::event_stream::{Header, HeaderValue, Message};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;

use crate::support::values::{data_of, take, text};
use crate::support::{Value, json};

/// The content type of a stream of frames.
pub const FRAMES: &str = "application/vnd.amazon.eventstream";

pub fn bedrock_request(mut body: Value) -> Value {
    take(&mut body, "model");
    take(&mut body, "stream");
    body["anthropic_version"] = json!("bedrock-2023-05-31");
    body
}

pub fn vertex_request(mut body: Value) -> Value {
    take(&mut body, "model");
    body["anthropic_version"] = json!("vertex-2023-10-16");
    body
}

pub fn understand(sent: &Value, refused_fields: &[&str]) -> Result<Value, String> {
    if !sent["anthropic_version"].is_string() {
        return Err("no anthropic_version".into());
    }
    if refused_fields.iter().any(|field| !sent[field].is_null()) {
        return Err("extra inputs".into());
    }
    Ok(sent.clone())
}

/// A frame for each event.
pub fn frames(events: &[String]) -> Vec<Bytes> {
    let mut frames = Vec::new();
    for event in data_of(&events.concat()) {
        let payload = json!({"bytes": STANDARD.encode(event.to_string())});
        frames.push(frame("event", "chunk", &payload).into());
    }
    frames
}

/// One of Amazon's frames. `kind` is `event` or `exception`.
pub fn frame(kind: &str, name: &str, payload: &Value) -> Vec<u8> {
    let headers = [
        (":message-type".to_owned(), kind),
        (format!(":{kind}-type"), name),
    ];
    let headers = headers
        .map(|(header, value)| Header::new(header, HeaderValue::String(value.to_owned().into())));
    let mut framed = Vec::new();
    write_message_to(
        &Message::new_from_parts(headers.into(), payload.to_string()),
        &mut framed,
    )
    .unwrap();
    framed
}

/// The event stream that frames carry. An exception has no `bytes`, and stands for itself.
pub fn events_in(mut frames: &[u8]) -> String {
    let mut events = String::new();
    while !frames.is_empty() {
        let payload: Value =
            serde_json::from_slice(read_message_from(&mut frames).unwrap().payload()).unwrap();
        let event = String::from_utf8(STANDARD.decode(text(&payload["bytes"])).unwrap()).unwrap();
        events += &format!(
            "data: {}\n\n",
            if event.is_empty() {
                payload.to_string()
            } else {
                event
            }
        );
    }
    events
}
