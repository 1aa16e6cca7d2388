//! Relays the same bytes, and notes the usage that passes.

use hyper::Response;

use crate::http::body::{Body, Passing, Watched};
use crate::json::Object;
use crate::model::Usage;
use crate::telemetry::report::Report;
use crate::wire::Endpoint;
use crate::wire::framing::{Event, Splitter};
use crate::wire::reply::{Progress, ReplyCodec};

/// The usage of a longer reply goes uncounted.
const METERED_BYTES: usize = 1 << 20;

struct Meter {
    codec: &'static dyn ReplyCodec,
    report: Report,
    events: Option<Box<dyn Splitter>>,
    whole: Vec<u8>,
    usage: Option<Usage>,
    last_event: Option<Event>,
}

pub fn relay(
    response: Response<Watched>,
    Endpoint { api, framing, .. }: Endpoint,
    mut report: Report,
) -> Response<Body> {
    let response = report.stamp(response);
    let events = framing
        .labels(response.headers())
        .then(|| framing.splitter());
    let mut meter = Meter {
        codec: api.replies(),
        report,
        events,
        whole: Vec::new(),
        usage: None,
        last_event: None,
    };
    response.map(|body| body.observed(move |passing| meter.see(passing)))
}

impl Meter {
    fn see(&mut self, passing: Passing<'_>) {
        match (passing, &mut self.events) {
            (Passing::Break, _) => self.report.fail(),
            (_, Some(events)) if events.is_overfull() => {}
            (Passing::Chunk(chunk), Some(events)) => {
                events.push(chunk);
                self.read_events();
            }
            (Passing::End, Some(events)) => {
                events.close();
                self.read_events();
                if self
                    .last_event
                    .take()
                    .is_none_or(|last| self.codec.progress(&last.data) != Progress::Ended)
                {
                    self.report.fail();
                }
            }
            (Passing::Chunk(chunk), None) if self.whole.len() < METERED_BYTES => {
                self.whole.extend_from_slice(chunk)
            }
            _ => {}
        }
    }

    /// Parses only the events that may matter.
    fn read_events(&mut self) {
        for event in self
            .events
            .iter_mut()
            .flatten()
            .filter(|event| !event.data.is_empty())
        {
            if event.data.contains(self.codec.usage_mark()) {
                self.usage = self
                    .usage
                    .into_iter()
                    .chain(self.codec.usage(&Object::of(&event.data)))
                    .reduce(Usage::latest);
            }
            if event.data.contains("\"error\"")
                && self.codec.progress(&event.data) == Progress::Failed
            {
                self.report.fail();
            }
            self.last_event = Some(event);
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        let whole = || {
            self.codec
                .usage(&Object::of(std::str::from_utf8(&self.whole).ok()?))
        };
        self.report.add_usage(self.usage.or_else(whole));
    }
}
