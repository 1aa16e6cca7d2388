//! How the events of a stream travel as bytes. A codec sees only their data.

use hyper::HeaderMap;

use crate::json::Object;

/// A stream with a longer event is given up. This bounds the memory of one stream, and is chosen by
/// judgement to leave room for an event with a picture in it.
pub const MAX_EVENT_BYTES: usize = 32 << 20;

/// One way to put events into a body: server-sent events, JSON Lines or Amazon's frames.
pub trait Framing: Send + Sync {
    /// Whether a reply's headers say that it is such a stream.
    fn matches_content_type(&self, headers: &HeaderMap) -> bool;

    fn splitter(&self) -> Box<dyn Splitter>;

    /// Appends one event to `out`. `name` is empty for an event without one.
    fn write(&self, name: &str, data: &str, out: &mut Vec<u8>);

    /// Bytes that keep a connection open, and that no client takes for an event.
    fn filler(&self) -> &'static [u8];
}

pub(super) fn has_type(headers: &HeaderMap, wanted: &str) -> bool {
    let opening = headers
        .get(hyper::header::CONTENT_TYPE)
        .and_then(|kind| kind.as_bytes().get(..wanted.len()));
    opening.is_some_and(|opening| opening.eq_ignore_ascii_case(wanted.as_bytes()))
}

/// Gives whole events, wherever the network splits them.
pub trait Splitter: Iterator<Item = Event> + Send + Unpin {
    fn push(&mut self, bytes: &[u8]);

    /// Completes a last event that lacks its ending.
    fn close(&mut self);

    /// Whether the splitter has given up, on an event that is too long or a frame that is damaged.
    fn has_given_up(&self) -> bool;
}

#[derive(Clone)]
pub struct Event {
    pub data: String,
    /// The event with its framing, as it arrived, so that it can be passed on unchanged.
    pub(super) framed: Vec<u8>,
}

impl Event {
    /// An event as the upstream would have sent it, named after its `type` field.
    pub(super) fn new(data: String, framing: &dyn Framing) -> Self {
        let mut framed = Vec::new();
        framing.write(Object::of(&data).word("type"), &data, &mut framed);
        Self { data, framed }
    }
}

/// The events that are to be sent next.
pub struct Output {
    pub framing: &'static dyn Framing,
    bytes: Vec<u8>,
}

impl Output {
    pub fn new(framing: &'static dyn Framing) -> Self {
        Self {
            framing,
            bytes: Vec::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn take(&mut self) -> Option<Vec<u8>> {
        let bytes = std::mem::take(&mut self.bytes);
        (!bytes.is_empty()).then_some(bytes)
    }

    /// Passes an event on as it arrived.
    pub(super) fn pass(&mut self, event: &Event) {
        self.bytes.extend_from_slice(&event.framed);
    }

    pub(super) fn unnamed(&mut self, data: &str) {
        self.framing.write("", data, &mut self.bytes);
    }

    /// An event named after its `type` field.
    pub(super) fn named(&mut self, data: &Object<'_>) {
        self.framing
            .write(data.word("type"), &data.json(), &mut self.bytes);
    }

    pub(super) fn fill(&mut self) {
        self.bytes.extend_from_slice(self.framing.filler());
    }
}
