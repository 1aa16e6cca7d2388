//! What a format has to do to make one reply out of the model's turns.

use serde::Deserialize;

use super::Format;
use super::sse::{Event, Splitter};
use crate::json::{self, Object};
use crate::model::{Hides, Turn};

/// Usage objects nest their details this deep.
const USAGE_DEPTH: usize = 3;

/// Which input a reply reports after hidden rounds.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum UsageMode {
    /// Of all calls, which is what was billed.
    #[default]
    Summed,
    /// Of the last call, which is what an agent's context meter needs.
    Context,
}

/// How turns become one reply.
#[derive(Clone, Copy)]
pub struct Joining {
    pub hides: Hides,
    pub usage: UsageMode,
}

/// How far a round's stream has come.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Progress {
    Going,
    Ended,
    /// The upstream sent an error, and it was passed on.
    Failed,
}

/// Joins the streams of several rounds into the one stream that the client sees.
pub trait Splice: Send {
    /// Passes on what the client may see of `event`. The events that end a reply are held back.
    fn event(&mut self, event: &Event, out: &mut String) -> Progress;
    /// Closes the round. `None` where its stream broke off.
    fn end_round(&mut self, out: &mut String) -> Option<Turn>;
    /// Ends the reply on the last round that was closed.
    fn finish(&mut self, out: &mut String);
    fn fail(&mut self, code: &str, message: &str, out: &mut String);
    /// The id under which the client may later continue this reply on the upstream's side.
    fn shown_id(&self) -> Option<String> {
        None
    }
    fn keep_alive(&self) -> &'static str {
        ": keep-alive\n\n"
    }
}

impl UsageMode {
    /// The usage of a whole reply from that of each call, as JSON.
    pub fn total<'a>(self, calls: impl IntoIterator<Item = &'a str>) -> Option<String> {
        let calls: Vec<&str> = calls.into_iter().collect();
        let summed =
            calls.iter().map(|call| (*call).to_owned()).reduce(|sum, next| json::sum(&sum, &next, USAGE_DEPTH))?;
        if self == Self::Summed || calls.len() == 1 {
            return Some(summed);
        }
        let (all, last) = (Object::of(&summed), Object::of(calls.last()?));
        let is_input =
            |key: &str| ["input", "prompt", "cache"].iter().any(|word| key.contains(word)) && !key.contains("cost");
        let of_context = |(key, sum)| Some((key, if is_input(key) { last.get(key)? } else { sum }));
        let mut usage: Object<'_> = all.fields().filter_map(of_context).collect();
        let input = |usage: &Object<'_>| usage.number("input_tokens").or(usage.number("prompt_tokens")).unwrap_or(0);
        if let Some(total) = all.number("total_tokens") {
            usage.set("total_tokens", (total + input(&last)).saturating_sub(input(&all)).to_string());
        }
        Some(usage.json())
    }
}

/// The turn in a reply that has arrived in full, whole or as a stream.
pub fn read_turn(format: &dyn Format, reply: &str) -> Option<Turn> {
    if let Some(body) = Object::parse(reply) {
        return format.turn(&body);
    }
    let mut splice = format.splice(Joining { hides: Hides::Named(&[]), usage: UsageMode::Summed });
    let (mut events, mut out) = (Splitter::default(), String::new());
    events.push(reply.as_bytes());
    events.close();
    events.find(|event| splice.event(event, &mut out) != Progress::Going);
    splice.end_round(&mut out)
}
