//! JSON Lines, the framing of Ollama's streams: one event to a line.

use bytes::BytesMut;
use hyper::HeaderMap;

use crate::wire::framing::{self, Event, Framing, MAX_EVENT_BYTES, Splitter};

pub struct Lines;

impl Framing for Lines {
    fn matches_content_type(&self, headers: &HeaderMap) -> bool {
        framing::has_type(headers, "application/x-ndjson")
    }

    fn splitter(&self) -> Box<dyn Splitter> {
        Box::new(Reader::default())
    }

    fn write(&self, _name: &str, data: &str, out: &mut Vec<u8>) {
        out.extend(format!("{}\n", data.replace(['\r', '\n'], " ")).as_bytes());
    }

    /// A space joins the next line, which JSON allows to open with white space.
    fn filler(&self) -> &'static [u8] {
        b" "
    }
}

#[derive(Default)]
struct Reader {
    buffer: BytesMut,
    /// This many bytes of the buffer are known to hold no line break.
    scanned: usize,
}

impl Splitter for Reader {
    fn push(&mut self, bytes: &[u8]) {
        self.buffer.extend_from_slice(bytes);
    }

    fn close(&mut self) {
        if !self.buffer.trim_ascii().is_empty() && !self.buffer.ends_with(b"\n") {
            self.push(b"\n");
        }
    }

    fn has_given_up(&self) -> bool {
        self.buffer.len() > MAX_EVENT_BYTES
    }
}

impl Iterator for Reader {
    type Item = Event;

    fn next(&mut self) -> Option<Event> {
        let Some(found) = memchr::memchr(b'\n', &self.buffer[self.scanned..]) else {
            self.scanned = self.buffer.len();
            return None;
        };
        let line = self.buffer.split_to(self.scanned + found + 1);
        self.scanned = 0;
        Some(Event {
            data: String::from_utf8_lossy(&line).trim().to_owned(),
            framed: line.into(),
        })
    }
}
