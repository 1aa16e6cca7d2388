//! Amazon's event stream. Each frame holds one of Anthropic's events in base64, or an exception.

use aws_smithy_eventstream::frame::{read_message_from, write_message_to};
use aws_smithy_types::event_stream::{Header, HeaderValue, Message};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::BytesMut;
use hyper::HeaderMap;
use serde_json::json;

use crate::json::Object;
use crate::wire::framing::{self, Event, Framing, MAX_EVENT_BYTES, Splitter};

/// A frame's two lengths and two checksums.
const SHORTEST_FRAME: usize = 16;

pub struct Frames;

impl Framing for Frames {
    fn matches_content_type(&self, headers: &HeaderMap) -> bool {
        framing::has_type(headers, "application/vnd.amazon.eventstream")
    }

    fn splitter(&self) -> Box<dyn Splitter> {
        Box::new(Reader::default())
    }

    fn write(&self, name: &str, data: &str, out: &mut Vec<u8>) {
        let message = if name == "error" {
            exception(data)
        } else {
            chunk(data)
        };
        // Writing fails only for a frame of gigabytes.
        let _ = write_message_to(&message, out);
    }

    fn filler(&self) -> &'static [u8] {
        b""
    }
}

#[derive(Default)]
struct Reader {
    buffer: BytesMut,
    /// Nothing after a damaged frame can be found.
    is_broken: bool,
}

impl Splitter for Reader {
    fn push(&mut self, bytes: &[u8]) {
        self.buffer.extend_from_slice(bytes);
    }

    fn close(&mut self) {}

    fn has_given_up(&self) -> bool {
        self.is_broken
    }
}

impl Iterator for Reader {
    type Item = Event;

    fn next(&mut self) -> Option<Event> {
        // A frame opens on its own length.
        let length = u32::from_be_bytes(*self.buffer.first_chunk()?) as usize;
        self.is_broken |= !(SHORTEST_FRAME..=MAX_EVENT_BYTES).contains(&length);
        if self.is_broken || length > self.buffer.len() {
            return None;
        }
        let framed = self.buffer.split_to(length);
        let Ok(message) = read_message_from(&framed[..]) else {
            self.is_broken = true;
            return None;
        };
        Some(Event {
            data: event_data(&message),
            framed: framed.into(),
        })
    }
}

/// Anthropic's event in a frame. An exception reads as Anthropic's `error` event.
fn event_data(frame: &Message) -> String {
    let payload = String::from_utf8_lossy(frame.payload());
    let payload = Object::of(&payload);
    let exception = frame
        .headers()
        .iter()
        .find(|header| matches!(header.name().as_str(), ":exception-type" | ":error-code"))
        .and_then(|header| header.value().as_string().ok());
    if let Some(kind) = exception {
        let error = json!({"type": kind.as_str(), "message": payload.text("message")});
        return json!({"type": "error", "error": error}).to_string();
    }
    let decoded = STANDARD.decode(payload.text("bytes")).unwrap_or_default();
    String::from_utf8_lossy(&decoded).into_owned()
}

fn chunk(event: &str) -> Message {
    let headers = vec![
        header(":event-type", "chunk"),
        header(":content-type", "application/json"),
        header(":message-type", "event"),
    ];
    Message::new_from_parts(
        headers,
        json!({"bytes": STANDARD.encode(event)}).to_string(),
    )
}

fn exception(error_event: &str) -> Message {
    let headers = vec![
        header(":exception-type", "internalServerException"),
        header(":content-type", "application/json"),
        header(":message-type", "exception"),
    ];
    let message = Object::of(error_event).object("error").text("message");
    Message::new_from_parts(headers, json!({"message": message}).to_string())
}

fn header(name: &'static str, value: &'static str) -> Header {
    Header::new(name, HeaderValue::String(value.into()))
}
