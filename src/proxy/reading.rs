//! Takes in the body of a request to a model, chooses its route, and reads it.

use std::sync::Arc;

use bytes::Bytes;
use hyper::body::Incoming;
use hyper::header::CONTENT_ENCODING;
use hyper::http::request::Parts;

use super::{Proxy, identity, routing};
use crate::config::{Config, Route};
use crate::engine::Mode;
use crate::http::error::ProxyError;
use crate::json::Object;
use crate::state::now;
use crate::wire::Endpoint;
use crate::wire::read::{Outline, Parsed, SCAN_SPEEDUP};

/// The work that unpacking a compressed body is taken to be, in bytes of text. Its size is not
/// known beforehand, so this is enough to take it off the threads that serve connections.
const UNPACKING: usize = 1 << 20;

pub struct Received<'a> {
    pub route: &'a Arc<Route>,
    pub endpoint: Endpoint,
    /// The body as the client sent it, perhaps compressed.
    pub sent: Bytes,
    /// `None` where weir does not know the body's encoding.
    pub unpacked: Option<Bytes>,
    /// `None` where the request is unreadable, or bypasses weir.
    pub parsed: Option<Arc<Parsed>>,
    /// When its head came in, in Unix milliseconds.
    pub at: i64,
}

/// The little that has to be read of a body before its route is known.
struct Skimmed {
    model: Option<String>,
    /// With the work that reading all of it takes.
    outline: Option<(Outline, usize)>,
}

impl Received<'_> {
    /// Frees all else, which would otherwise be held until the upstream answers.
    pub fn into_sent(self) -> Bytes {
        self.sent
    }
    pub fn mode(&self, head: &Parts) -> Mode {
        match &self.parsed {
            Some(parsed) => Mode::of(
                &parsed.request,
                self.route.observes(),
                self.endpoint.counts_only,
            ),
            None if wants_bypass(head) => Mode::Bypass,
            None => Mode::Unreadable,
        }
    }
}

impl Proxy {
    pub(super) async fn receive<'a>(
        &self,
        config: &'a Config,
        head: &'a Parts,
        body: Incoming,
        endpoint: Endpoint,
    ) -> Result<Received<'a>, ProxyError> {
        let at = now();
        turn_away_strangers(config, head)?;
        let sent = self.intake.read(body).await?;
        let work = if head.headers.contains_key(CONTENT_ENCODING) {
            UNPACKING
        } else {
            0
        };
        let unpacked = self
            .cpu
            .run(work, || self.intake.decode(&head.headers, &sent))
            .await?;

        let work = unpacked.as_ref().map_or(0, Bytes::len) / SCAN_SPEEDUP;
        let skimmed = self
            .cpu
            .run(work, || self.skim(head, endpoint, unpacked.as_ref()))
            .await;
        let route = routing::choose(config, head, skimmed.model.as_deref())?;

        let mut parsed = None;
        if let Some((outline, work)) = skimmed.outline {
            let reading = self
                .cpu
                .run(work, || outline.read(&self.measures).map(Arc::new));
            parsed = self.fail_open(route, "reading it", reading).await.flatten();
        }
        Ok(Received {
            route,
            endpoint,
            sent,
            unpacked,
            parsed,
            at,
        })
    }

    fn skim(&self, head: &Parts, endpoint: Endpoint, body: Option<&Bytes>) -> Skimmed {
        let outline =
            body.and_then(|body| Outline::parse(endpoint.api, body.clone(), &self.measures));
        let Some(mut outline) =
            outline.filter(|outline| endpoint.takes(&head.uri, &outline.fields()))
        else {
            let model = endpoint.model_in(&head.uri).or_else(|| model_of(body?));
            return Skimmed {
                model,
                outline: None,
            };
        };
        endpoint.complete(&mut outline.envelope, &head.uri);
        let model = outline.envelope.model.clone();
        if wants_bypass(head) {
            return Skimmed {
                model,
                outline: None,
            };
        }
        let work = outline.work();
        Skimmed {
            model,
            outline: Some((outline, work)),
        }
    }
}

pub fn wants_bypass(head: &Parts) -> bool {
    let Some(value) = head.headers.get("x-weir-bypass") else {
        return false;
    };
    ["1", "true", "yes"]
        .iter()
        .any(|yes| value.as_bytes().eq_ignore_ascii_case(yes.as_bytes()))
}

/// Refuses a request that no route would admit, before weir spends memory on its body.
fn turn_away_strangers(config: &Config, head: &Parts) -> Result<(), ProxyError> {
    let mut routes = config.routes_for(head.uri.path());
    if !routes.any(|route| identity::admit(route, head).is_ok()) {
        routing::choose(config, head, None)?;
    }
    Ok(())
}

fn model_of(body: &[u8]) -> Option<String> {
    Object::of(std::str::from_utf8(body).ok()?).string("model")
}
