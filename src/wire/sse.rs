//! Server-sent events, the framing of most streams: lines of `field: value`, with an empty line
//! after each event.

use hyper::HeaderMap;

use super::framing::{Event, Framing, MAX_EVENT_BYTES, Splitter};

pub struct Sse;

impl Framing for Sse {
    fn matches_content_type(&self, headers: &HeaderMap) -> bool {
        super::framing::has_type(headers, "text/event-stream")
    }

    fn splitter(&self) -> Box<dyn Splitter> {
        Box::new(Reader::default())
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

/// Positions are offsets into `buffer`.
#[derive(Default)]
struct Reader {
    buffer: Vec<u8>,
    event_start: usize,
    line_start: usize,
    /// The search for a line break goes on from here, so that no byte is searched twice.
    scanned: usize,
}

impl Splitter for Reader {
    fn push(&mut self, bytes: &[u8]) {
        let consumed = self.event_start;
        self.buffer.drain(..consumed);
        self.event_start = 0;
        self.line_start -= consumed;
        self.scanned -= consumed;
        self.buffer.extend_from_slice(bytes);
    }

    fn has_given_up(&self) -> bool {
        self.buffer.len() - self.event_start > MAX_EVENT_BYTES
    }

    fn close(&mut self) {
        if !self.buffer[self.event_start..].trim_ascii().is_empty() {
            self.push(b"\n\n");
        }
    }
}

impl Iterator for Reader {
    type Item = Event;

    fn next(&mut self) -> Option<Event> {
        while let Some(found) = memchr::memchr2(b'\r', b'\n', &self.buffer[self.scanned..]) {
            let line_end = self.scanned + found;
            let next_line = match self.buffer[line_end..] {
                [b'\r'] => {
                    // A line feed may follow in the next piece.
                    self.scanned = line_end;
                    return None;
                }
                [b'\r', b'\n', ..] => line_end + 2,
                _ => line_end + 1,
            };
            let is_empty_line = line_end == self.line_start;
            self.line_start = next_line;
            self.scanned = next_line;
            if is_empty_line {
                let event = parse_event(&self.buffer[self.event_start..next_line]);
                self.event_start = next_line;
                return Some(event);
            }
        }
        self.scanned = self.buffer.len();
        None
    }
}

fn parse_event(framed: &[u8]) -> Event {
    let text = String::from_utf8_lossy(framed);
    let data_lines: Vec<&str> = text
        .trim_start_matches('\u{feff}')
        .split(['\r', '\n'])
        .filter_map(|line| line.strip_prefix("data:"))
        .map(str::trim)
        .collect();
    Event {
        data: data_lines.join("\n"),
        framed: framed.to_vec(),
    }
}
