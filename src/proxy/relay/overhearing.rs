//! Puts a reply together for its listener, while the meter relays it unchanged.

use crate::json::Object;
use crate::model::{Hides, Turn};
use crate::state::sightings::Listener;
use crate::wire::framing::{Event, Output};
use crate::wire::reply::{Joining, Progress, Splice, UsageMode};
use crate::wire::{Endpoint, RequestCodec};

/// A longer stream is not put together, and its conversation goes by its history alone.
const LONGEST_STREAM: usize = 8 << 20;

pub struct Overhearing {
    /// `None` once it has been told, or given up on.
    listener: Option<Box<Listener>>,
    endpoint: Endpoint,
    codec: &'static dyn RequestCodec,
    /// Gathers the turn of a stream. Its output goes nowhere.
    splice: Option<Box<dyn Splice>>,
    length: usize,
}

impl Overhearing {
    pub fn new(
        listener: Box<Listener>,
        endpoint: Endpoint,
        codec: &'static dyn RequestCodec,
    ) -> Self {
        Self {
            listener: Some(listener),
            endpoint,
            codec,
            splice: None,
            length: 0,
        }
    }

    pub fn whole(&mut self, body: &Object<'_>) {
        self.tell(self.endpoint.api.replies().turn(body));
    }

    /// A client may send its next request as soon as it has the last event, so that one tells the
    /// listener.
    pub fn event(&mut self, event: &Event) {
        self.length += event.data.len();
        if self.length > LONGEST_STREAM {
            self.listener = None;
            self.splice = None;
        }
        if self.listener.is_none() {
            return;
        }
        let replies = self.endpoint.api.replies();
        let splice = self.splice.get_or_insert_with(|| {
            replies.splice(Joining::new(Hides::Named(&[]), UsageMode::default()))
        });
        if splice.event(event, &mut Output::new(self.endpoint.framing)) == Progress::Ended {
            self.end_stream();
        }
    }

    pub fn end_stream(&mut self) {
        if let Some(mut splice) = self.splice.take() {
            self.tell(splice.end_round(&mut Output::new(self.endpoint.framing)));
        }
    }

    fn tell(&mut self, turn: Option<Turn>) {
        if let Some(mut listener) = self.listener.take()
            && let Some(turn) = turn
        {
            for message in turn
                .messages
                .iter()
                .filter_map(|raw| self.codec.decode(raw))
            {
                listener.hear(message.parts);
            }
            listener.finish();
        }
    }
}
