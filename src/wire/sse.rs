//! Server-sent events.

use hyper::HeaderMap;

use super::framing::{Event, Framing, MAX_EVENT_BYTES, Splitter};

pub struct Sse;

impl Framing for Sse {
    fn labels(&self, headers: &HeaderMap) -> bool {
        super::framing::has_type(headers, "text/event-stream")
    }

    fn splitter(&self) -> Box<dyn Splitter> {
        Box::new(Lines::default())
    }

    fn write(&self, name: &str, data: &str, out: &mut Vec<u8>) {
        let named = if name.is_empty() {
            String::new()
        } else {
            format!("event: {name}\n")
        };
        // Line breaks in JSON are only ever white space.
        out.extend(format!("{named}data: {}\n\n", data.replace(['\r', '\n'], " ")).as_bytes());
    }

    fn filler(&self) -> &'static [u8] {
        b": keep-alive\n\n"
    }
}

fn event(framed: &[u8]) -> Event {
    let text = String::from_utf8_lossy(framed);
    let lines = text
        .trim_start_matches('\u{feff}')
        .split(['\r', '\n'])
        .filter_map(|line| line.strip_prefix("data:"));
    Event {
        data: lines.map(str::trim).collect::<Vec<_>>().join("\n"),
        framed: framed.to_vec(),
    }
}

#[derive(Default)]
struct Lines {
    buffer: Vec<u8>,
    /// Where the event in progress starts, its current line starts, and the search goes on.
    event: usize,
    line: usize,
    scanned: usize,
}

impl Splitter for Lines {
    fn push(&mut self, bytes: &[u8]) {
        self.buffer.drain(..self.event);
        (self.line, self.scanned, self.event) =
            (self.line - self.event, self.scanned - self.event, 0);
        self.buffer.extend_from_slice(bytes);
    }

    fn is_overfull(&self) -> bool {
        self.buffer.len() - self.event > MAX_EVENT_BYTES
    }

    fn close(&mut self) {
        if !self.buffer[self.event..].trim_ascii().is_empty() {
            self.push(b"\n\n");
        }
    }
}

impl Iterator for Lines {
    type Item = Event;

    fn next(&mut self) -> Option<Event> {
        while let Some(found) = memchr::memchr2(b'\r', b'\n', &self.buffer[self.scanned..]) {
            let at = self.scanned + found;
            self.scanned = match (self.buffer[at], self.buffer.get(at + 1)) {
                (b'\r', None) => {
                    // A line feed may follow in the next piece.
                    self.scanned = at;
                    return None;
                }
                (b'\r', Some(b'\n')) => at + 2,
                _ => at + 1,
            };
            if std::mem::replace(&mut self.line, self.scanned) == at {
                let start = std::mem::replace(&mut self.event, self.scanned);
                return Some(event(&self.buffer[start..self.scanned]));
            }
        }
        self.scanned = self.buffer.len();
        None
    }
}
