//! Server-sent events, split wherever the network splits them.

use crate::json::Object;

/// A stream with a longer event is given up.
pub const MAX_EVENT_BYTES: usize = 32 << 20;

/// One event with its closing blank line, as it arrived.
pub struct Event {
    pub raw: String,
}

impl Event {
    pub fn data(&self) -> String {
        let lines =
            self.raw.trim_start_matches('\u{feff}').split(['\r', '\n']).filter_map(|line| line.strip_prefix("data:"));
        lines.map(str::trim).collect::<Vec<_>>().join("\n")
    }
}

/// An event without a name.
pub fn unnamed(data: &str) -> String {
    // Line breaks in JSON are only ever white space.
    format!("data: {}\n\n", data.replace(['\r', '\n'], " "))
}

/// An event named after its `type` field.
pub fn named(data: &Object<'_>) -> String {
    format!("event: {}\n{}", data.word("type"), unnamed(&data.json()))
}

#[derive(Default)]
pub struct Splitter {
    buffer: Vec<u8>,
    /// Where the event in progress starts, its current line starts, and the search goes on.
    event: usize,
    line: usize,
    scanned: usize,
}

impl Splitter {
    pub fn push(&mut self, bytes: &[u8]) {
        self.buffer.drain(..self.event);
        (self.line, self.scanned, self.event) = (self.line - self.event, self.scanned - self.event, 0);
        self.buffer.extend_from_slice(bytes);
    }

    pub fn is_overfull(&self) -> bool {
        self.buffer.len() - self.event > MAX_EVENT_BYTES
    }

    /// Completes a last event that lacks its blank line.
    pub fn close(&mut self) {
        if !self.buffer[self.event..].trim_ascii().is_empty() {
            self.push(b"\n\n");
        }
    }
}

impl Iterator for Splitter {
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
                return Some(Event { raw: String::from_utf8_lossy(&self.buffer[start..self.scanned]).into_owned() });
            }
        }
        self.scanned = self.buffer.len();
        None
    }
}
