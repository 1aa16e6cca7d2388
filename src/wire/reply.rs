//! What a format has to do to make one reply out of the model's turns.

use bytestring::ByteString;
use hyper::StatusCode;
use serde::Deserialize;

use super::calls::Dispatch;
use super::framing::{Event, Output};
use crate::json::{self, Object};
use crate::model::{Api, Hides, Turn, Usage};

/// Usage objects nest their details this deep.
const USAGE_DEPTH: usize = 3;

/// Which input a reply reports after hidden rounds.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum UsageMode {
    /// Of all calls, which is what was billed.
    Summed,
    /// Of the last call, which apps take for the size of their context.
    #[default]
    Context,
}

/// How turns become one reply.
#[derive(Clone)]
pub struct Joining {
    pub hides: Hides,
    pub usage: UsageMode,
    pub dispatch: Option<Dispatch>,
    /// The client's own fields, for a reply that repeats those of its request.
    pub echoed: Vec<(&'static str, ByteString)>,
}

impl Joining {
    pub fn new(hides: Hides, usage: UsageMode) -> Self {
        Self {
            hides,
            usage,
            dispatch: None,
            echoed: Vec::new(),
        }
    }

    /// See [`Dispatch::reveal`].
    pub fn reveal(&self, json: &str) -> Option<String> {
        self.dispatch.as_ref()?.reveal(json)
    }
}

/// How far a round's stream has come.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Progress {
    Going,
    Ended,
    /// The upstream sent an error, and it was passed on.
    Failed,
}

pub trait ReplyCodec: Send + Sync {
    fn turn(&self, body: &Object<'_>) -> Option<Turn>;

    /// One reply made of the replies to all calls.
    fn merge(&self, bodies: &[Object<'_>], joining: &Joining) -> String;

    /// The field of a whole reply that holds what the model said.
    fn answer_field(&self) -> &'static str;

    fn splice(&self, joining: Joining) -> Box<dyn Splice>;

    /// How far a stream has come with the event that has this data.
    fn progress(&self, data: &str) -> Progress;

    /// An event without this has no usage.
    fn usage_mark(&self) -> &'static str {
        "_tokens\""
    }

    /// The usage in a whole reply or in one event of a stream.
    fn usage(&self, body: &Object<'_>) -> Option<Usage>;

    /// Whether an event may come before an overflow error in a stream that began with status 200.
    fn is_preamble(&self, event: &Object<'_>) -> bool {
        event.is_empty() || event.word("type") == "ping"
    }

    /// Whether a later request can continue a reply by its id, and replies repeat the request's tools.
    fn are_kept(&self) -> bool {
        false
    }

    /// The error that an event carries, as JSON.
    fn stream_error(&self, event: &Object<'_>) -> Option<String> {
        (event.has("error") || [event.word("type"), event.word("object")].contains(&"error"))
            .then(|| event.json())
    }

    fn error(&self, status: StatusCode, code: &str, message: &str) -> String {
        let kind = if status.is_server_error() {
            "server_error"
        } else {
            "invalid_request_error"
        };
        serde_json::json!({"error": {"message": message, "type": kind, "param": null, "code": code}}).to_string()
    }
}

/// Joins the streams of several rounds into the one stream that the client sees.
pub trait Splice: Send {
    /// Passes on what the client may see of `event`. The events that end a reply are held back.
    fn event(&mut self, event: &Event, out: &mut Output) -> Progress;
    /// Closes the round. `None` where its stream broke off.
    fn end_round(&mut self, out: &mut Output) -> Option<Turn>;
    /// Ends the reply on the last round that was closed.
    fn finish(&mut self, out: &mut Output);
    fn fail(&mut self, code: &str, message: &str, out: &mut Output);
    /// The id under which the client may later continue this reply on the upstream's side.
    fn shown_id(&self) -> Option<String> {
        None
    }
    fn keep_alive(&self, out: &mut Output) {
        out.fill();
    }
}

impl UsageMode {
    /// [`Self::total`], for a format whose clients take a field that they do not know: `weir` has the sum of all calls.
    pub fn total_with_sum<'a>(self, calls: impl IntoIterator<Item = &'a str>) -> Option<String> {
        let calls: Vec<&str> = calls.into_iter().collect();
        let total = self.total(calls.iter().copied())?;
        if self == Self::Summed || calls.len() == 1 {
            return Some(total);
        }
        let sum = Self::Summed.total(calls)?;
        Some(Object::of(&total).with("weir", sum).json())
    }

    /// The usage of a whole reply from that of each call, as JSON.
    pub fn total<'a>(self, calls: impl IntoIterator<Item = &'a str>) -> Option<String> {
        let calls: Vec<&str> = calls.into_iter().collect();
        let summed = calls
            .iter()
            .map(|call| (*call).to_owned())
            .reduce(|sum, next| json::sum(&sum, &next, USAGE_DEPTH))?;
        if self == Self::Summed || calls.len() == 1 {
            return Some(summed);
        }
        let (all, last) = (Object::of(&summed), Object::of(calls.last()?));
        let is_input = |key: &str| {
            ["input", "prompt", "cache"]
                .iter()
                .any(|word| key.contains(word))
                && !key.contains("cost")
        };
        let of_context = |(key, sum)| Some((key, if is_input(key) { last.get(key)? } else { sum }));
        let mut usage: Object<'_> = all.fields().filter_map(of_context).collect();
        let input = |usage: &Object<'_>| {
            ["input_tokens", "prompt_tokens", "promptTokenCount"]
                .iter()
                .find_map(|key| usage.number(key))
                .unwrap_or(0)
        };
        for (key, total) in ["total_tokens", "totalTokenCount"]
            .into_iter()
            .filter_map(|key| Some((key, all.number(key)?)))
        {
            usage.set(
                key,
                (total + input(&last))
                    .saturating_sub(input(&all))
                    .to_string(),
            );
        }
        Some(usage.json())
    }
}

/// The turn in a reply that has arrived in full, whole or as a stream.
pub fn read_turn(api: Api, reply: &str) -> Option<Turn> {
    let codec = api.replies();
    if let Some(body) = Object::parse(reply) {
        return codec.turn(&body);
    }
    let mut splice = codec.splice(Joining::new(Hides::Named(&[]), UsageMode::Summed));
    let (mut events, mut out) = (api.framing().splitter(), Output::new(api.framing()));
    events.push(reply.as_bytes());
    events.close();
    for event in events {
        match splice.event(&event, &mut out) {
            Progress::Going => {}
            Progress::Ended => break,
            Progress::Failed => return None,
        }
    }
    splice.end_round(&mut out)
}
