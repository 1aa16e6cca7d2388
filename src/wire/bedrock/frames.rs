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
    fn labels(&self, headers: &HeaderMap) -> bool {
        framing::has_type(headers, "application/vnd.amazon.eventstream")
    }

    fn splitter(&self) -> Box<dyn Splitter> {
        Box::new(Reader::default())
    }

    fn write(&self, name: &str, data: &str, out: &mut Vec<u8>) {
        let (kind, header, name, payload) = match name {
            "error" => {
                let message = Object::of(data).object("error").text("message");
                (
                    "exception",
                    ":exception-type",
                    "internalServerException",
                    json!({"message": message}),
                )
            }
            _ => (
                "event",
                ":event-type",
                "chunk",
                json!({"bytes": STANDARD.encode(data)}),
            ),
        };
        let headers = [
            (header, name),
            (":content-type", "application/json"),
            (":message-type", kind),
        ];
        let headers =
            headers.map(|(name, value)| Header::new(name, HeaderValue::String(value.into())));
        // It fails only for a frame of gigabytes.
        let _ = write_message_to(
            &Message::new_from_parts(headers.into(), payload.to_string()),
            out,
        );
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

    fn is_overfull(&self) -> bool {
        self.is_broken
    }
}

impl Iterator for Reader {
    type Item = Event;

    fn next(&mut self) -> Option<Event> {
        let length = u32::from_be_bytes(*self.buffer.first_chunk()?) as usize;
        self.is_broken |= !(SHORTEST_FRAME..=MAX_EVENT_BYTES).contains(&length);
        let framed = (!self.is_broken && length <= self.buffer.len())
            .then(|| self.buffer.split_to(length))?;
        let Ok(message) = read_message_from(&framed[..]) else {
            self.is_broken = true;
            return None;
        };
        let payload = String::from_utf8_lossy(message.payload());
        let payload = Object::of(&payload);
        let exception = message
            .headers()
            .iter()
            .find(|header| matches!(header.name().as_str(), ":exception-type" | ":error-code"));
        let data = match exception.and_then(|header| header.value().as_string().ok()) {
            Some(kind) => {
                json!({"type": "error", "error": {"type": kind.as_str(), "message": payload.text("message")}})
                    .to_string()
            }
            None => String::from_utf8_lossy(&STANDARD.decode(payload.text("bytes")).unwrap_or_default()).into_owned(),
        };
        Some(Event {
            data,
            framed: framed.into(),
        })
    }
}
