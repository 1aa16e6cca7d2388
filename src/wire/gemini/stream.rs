//! Joins the Gemini streams of several rounds into one. Each event has the form of a whole reply,
//! and a call arrives in one piece.

use hyper::StatusCode;

use super::reply::{
    candidate, error, is_call, is_last, parts_of, turn_of, visible_parts, with_parts, with_total,
};
use crate::json::{self, Object};
use crate::model::Turn;
use crate::wire::framing::{Event, Output};
use crate::wire::reply::{Joining, Progress, Splice};

pub struct GeminiSplice {
    joining: Joining,
    /// The last event of each closed round, with only the parts that the client has yet to get.
    endings: Vec<Object<'static>>,
    round: Round,
}

/// The upstream's reply in one round, as far as it has arrived.
#[derive(Default)]
struct Round {
    parts: Vec<String>,
    /// The parts from the first call on. They wait until it is known who gets which call.
    held: Vec<String>,
    usage: Option<String>,
    /// The event with the finish reason.
    ending: Option<Object<'static>>,
}

impl Splice for GeminiSplice {
    fn event(&mut self, event: &Event, out: &mut Output) -> Progress {
        let chunk = Object::of(&event.data);
        let parts = parts_of(&chunk);
        self.round.parts.extend_from_slice(&parts);
        if let Some(usage) = chunk.get("usageMetadata") {
            self.round.usage = Some(usage.to_owned());
        }
        if chunk.has("error") {
            out.pass(event);
            return Progress::Failed;
        }
        if !self.hides_anything() {
            // Other candidates may go on after the first has ended, so nothing is held back.
            if is_last(&chunk) {
                self.round.ending = Some(chunk.into_owned());
            }
            out.pass(event);
        } else if is_last(&chunk) {
            self.round.held.extend(parts);
            self.round.ending = Some(chunk.into_owned());
        } else {
            self.round.relay_until_call(event, &chunk, &parts, out);
        }
        // The stream has no last event of its own, and the usage may follow the finish reason.
        Progress::Going
    }

    fn end_round(&mut self, out: &mut Output) -> Option<Turn> {
        let round = std::mem::take(&mut self.round);
        let mut ending = round.ending?;
        if let Some(usage) = round.usage {
            ending.set("usageMetadata", usage);
        }
        let turn = turn_of(&ending, &round.parts);
        let mut unsent = visible_parts(round.held, &self.joining);
        let has_only_hidden_calls = !unsent.iter().any(|part| is_call(part))
            && round.parts.iter().any(|part| is_call(part));
        if has_only_hidden_calls {
            // Another round will follow, so the rest is sent now, without a finish reason.
            if !unsent.iter().all(|part| is_empty_text(part)) {
                out.unnamed(&with_parts(&unfinished(&ending), &unsent).json());
            }
            unsent.clear();
        }
        if ending.has("candidates") {
            ending = with_parts(&ending, &unsent);
        }
        self.endings.push(ending);
        Some(turn)
    }

    fn finish(&mut self, out: &mut Output) {
        // Where nothing is hidden, the client has had the ending already.
        if self.hides_anything()
            && let Some(last) = self.endings.last()
        {
            out.unnamed(&with_total(last.clone(), &self.endings, &self.joining).json());
        }
    }

    fn fail(&mut self, _code: &str, message: &str, out: &mut Output) {
        out.unnamed(&error(StatusCode::BAD_GATEWAY, message));
    }

    /// Google's libraries take a comment for the opening of an error, and forget a turn with an
    /// event that has no part. So this is an event with an empty text.
    fn keep_alive(&self, out: &mut Output) {
        out.unnamed(r#"{"candidates":[{"content":{"role":"model","parts":[{"text":""}]}}]}"#);
    }
}

impl GeminiSplice {
    pub fn new(joining: Joining) -> Self {
        Self {
            joining,
            endings: Vec::new(),
            round: Round::default(),
        }
    }

    fn hides_anything(&self) -> bool {
        self.joining.hides.might("")
    }
}

impl Round {
    /// Sends the parts before the round's first call, and holds back the others.
    fn relay_until_call(
        &mut self,
        event: &Event,
        chunk: &Object<'_>,
        parts: &[String],
        out: &mut Output,
    ) {
        let first_held = if self.held.is_empty() {
            parts.iter().take_while(|part| !is_call(part)).count()
        } else {
            0
        };
        let (sent, held) = parts.split_at(first_held);
        if held.is_empty() {
            out.pass(event);
        } else if !sent.is_empty() {
            out.unnamed(&with_parts(chunk, sent).json());
        }
        self.held.extend_from_slice(held);
    }
}

fn is_empty_text(raw: &str) -> bool {
    let part = Object::of(raw);
    part.has("text") && part.word("text").is_empty()
}

fn unfinished<'a>(ending: &Object<'a>) -> Object<'a> {
    let candidate = candidate(ending).without("finishReason");
    ending
        .clone()
        .with("candidates", json::array([candidate.json()]))
}
