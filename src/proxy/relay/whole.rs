//! Joins the replies to all of a request's calls into one body, for a client that does not stream.

use std::sync::Arc;

use bytes::Bytes;
use hyper::Response;

use super::rounds::{Delivery, Ending, rounds};
use super::unread::unread;
use crate::http::body::{Body, Watched, full};
use crate::http::error::ProxyError;
use crate::json::Object;
use crate::model::{Api, Kind, Turn};
use crate::proxy::Proxy;
use crate::proxy::exchange::Exchange;
use crate::telemetry::report::Report;
use crate::wire::reply::{Joining, ReplyCodec};

struct Whole {
    proxy: Arc<Proxy>,
    codec: &'static dyn ReplyCodec,
    bodies: Vec<String>,
    /// The latest reply as it came.
    last: Response<Bytes>,
}

pub async fn relay(
    mut exchange: Exchange,
    joining: Joining,
    response: Response<Watched>,
    report: &mut Report,
) -> Result<Response<Body>, ProxyError> {
    let codec = exchange.arrival.endpoint.api.replies();
    let mut whole = Whole {
        proxy: exchange.proxy.clone(),
        codec,
        bodies: Vec::new(),
        last: Response::default(),
    };
    if let Ending::Other(response) = rounds(&mut exchange, &mut whole, response, report).await? {
        return Ok(unread(response, report.take()));
    }
    let request = &exchange.arrival.parsed.request;
    if request.envelope.wants_structure
        && let Some((_, earlier)) = whole.bodies.split_last_mut()
    {
        for body in earlier {
            drop_remark(request.api, body);
        }
    }
    let is_revealed = whole.reveal_calls(&joining);
    if exchange.has_hidden_turns() || codec.are_stored_upstream() || is_revealed {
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
        *self.last.body_mut() = self.codec.merge(&bodies, &joining).into();
        crate::upstream::headers::for_new_body(self.last.headers_mut());
    }
}

/// Takes out of a hidden turn what the model said before its look-up. Joined to a structured
/// answer, it would break that.
fn drop_remark(api: Api, body: &mut String) {
    let mut fields = Object::of(body);
    let turn = api.replies().turn(&fields).unwrap_or_default();
    let messages = turn
        .messages
        .iter()
        .filter_map(|raw| api.requests().decode(raw));
    let has_text = messages
        .flat_map(|message| message.parts)
        .any(|part| part.kind == Kind::Text && !part.text.trim().is_empty());
    if has_text {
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
        let Some(turn) = self.codec.turn(&Object::of(&text)) else {
            response.body_mut().put_back(vec![bytes]);
            return Ok(Err(Ending::Other(response)));
        };
        self.bodies.push(text);
        self.last = response.map(|_| bytes);
        Ok(Ok(turn))
    }
}
