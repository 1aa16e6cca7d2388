//! Joins the replies to all of a request's calls into one body, for a client that does not stream.

use std::sync::Arc;

use bytes::Bytes;
use hyper::Response;

use super::rounds::{Delivery, Ending, rounds};
use super::unread::unread;
use crate::http::body::{Body, Watched, full};
use crate::http::error::ProxyError;
use crate::json::Object;
use crate::model::{Api, Kind, Part, Turn};
use crate::proxy::Proxy;
use crate::proxy::exchange::Exchange;
use crate::telemetry::report::Report;
use crate::wire::reply::Joining;
use crate::wire::screen;

struct Whole {
    proxy: Arc<Proxy>,
    api: Api,
    own_tools: &'static [&'static str],
    bodies: Vec<String>,
    /// A call that the model wrote as text was taken out of a body.
    is_screened: bool,
    /// The latest reply as it came.
    last: Response<Bytes>,
}

pub async fn relay(
    mut exchange: Exchange,
    joining: Joining,
    response: Response<Watched>,
    report: &mut Report,
) -> Result<Response<Body>, ProxyError> {
    let api = exchange.arrival.endpoint.api;
    let mut whole = Whole {
        proxy: exchange.proxy.clone(),
        api,
        own_tools: joining.own_tools,
        bodies: Vec::new(),
        is_screened: false,
        last: Response::default(),
    };
    if let Ending::Other(response) = rounds(&mut exchange, &mut whole, response, report).await? {
        return Ok(unread(response, report.take()));
    }
    let wants_structure = exchange.arrival.parsed.request.envelope.wants_structure;
    if let Some((_, earlier)) = whole.bodies.split_last_mut() {
        for body in earlier {
            drop_needless_text(api, body, wants_structure || joining.prefill.is_some());
        }
    }
    let is_revealed = whole.reveal_calls(&joining);
    let is_changed = exchange.has_hidden_turns() || is_revealed || whole.is_screened;
    if is_changed || api.replies().are_stored_upstream() {
        whole.merge(joining);
    }
    Ok(report.stamp(whole.last).map(full))
}

impl Whole {
    /// Turns the last reply's calls of deferred tools into the client's own. Returns whether it had
    /// any.
    fn reveal_calls(&mut self, joining: &Joining) -> bool {
        if let Some(last) = self.bodies.last_mut()
            && let Some(revealed) = joining.reveal(last)
        {
            *last = revealed;
            return true;
        }
        false
    }

    /// Replaces the body of the latest reply with one made of all the replies.
    fn merge(&mut self, joining: Joining) {
        // The calls of earlier turns were answered by weir, and stay hidden even where the last
        // turn's have passed.
        let joining = Joining {
            dispatch: None,
            ..joining
        };
        let bodies: Vec<_> = self.bodies.iter().map(|body| Object::of(body)).collect();
        *self.last.body_mut() = self.api.replies().merge(&bodies, &joining).into();
        crate::upstream::headers::for_new_body(self.last.headers_mut());
    }
}

/// Empties a hidden turn that would leave only an empty text in the reply. With `drops_remark`,
/// also one in which the model spoke before its look-up: that would break a structured answer, or
/// part a prefill from its continuation.
fn drop_needless_text(api: Api, body: &mut String, drops_remark: bool) {
    let mut fields = Object::of(body);
    let turn = api.replies().turn(&fields).unwrap_or_default();
    let messages = turn
        .messages
        .iter()
        .filter_map(|raw| api.requests().decode(raw));
    let parts: Vec<Part> = messages.flat_map(|message| message.parts).collect();
    let has_text = parts
        .iter()
        .any(|part| part.kind == Kind::Text && !part.text.trim().is_empty());
    let has_only_text = parts
        .iter()
        .all(|part| part.kind == Kind::Text || part.kind.is_reasoning());
    let is_needless = if has_text {
        drops_remark
    } else {
        has_only_text
    };
    if is_needless {
        fields.remove(api.replies().answer_field());
        *body = fields.json();
    }
}

impl Delivery for Whole {
    async fn turn(
        &mut self,
        mut response: Response<Watched>,
        _: bool,
    ) -> Result<Result<Turn, Ending>, ProxyError> {
        let Some(bytes) = response.body_mut().whole(self.proxy.limits.body.0).await? else {
            return Ok(Err(Ending::Other(response)));
        };
        let decoded = self
            .proxy
            .intake
            .decode(response.headers(), &bytes)
            .ok()
            .flatten()
            .unwrap_or_default();
        let text = String::from_utf8_lossy(&decoded).into_owned();
        let (text, turn) = if let Some(screened) = screen::whole(self.api, &text, self.own_tools) {
            self.is_screened = true;
            screened
        } else if let Some(turn) = self.api.replies().turn(&Object::of(&text)) {
            (text, turn)
        } else {
            response.body_mut().put_back(vec![bytes]);
            return Ok(Err(Ending::Other(response)));
        };
        self.bodies.push(text);
        self.last = response.map(|_| bytes);
        Ok(Ok(turn))
    }
}
