//! Joins Ollama's streams of several rounds into one. Each line has the form of a whole reply, and
//! a call arrives in one piece.

use super::reply::{TEXT_FIELDS, error, progress, turn, with_total, with_visible_calls};
use crate::json::{self, Object};
use crate::model::Turn;
use crate::wire::framing::{Event, Output};
use crate::wire::reply::{Joining, Progress, Splice};

pub struct OllamaSplice {
    joining: Joining,
    /// The last line of each closed round.
    endings: Vec<Object<'static>>,
    has_shown_text: bool,
    round: Round,
}

/// The upstream's reply in one round, as far as it has arrived.
#[derive(Default)]
struct Round {
    /// The joined text under each of [`TEXT_FIELDS`].
    texts: Object<'static>,
    calls: Vec<String>,
    /// The line with `done`, with an empty message. It is held back, as another round may follow.
    ending: Option<Object<'static>>,
}

impl Splice for OllamaSplice {
    fn event(&mut self, event: &Event, out: &mut Output) -> Progress {
        let line = Object::of(&event.data);
        let progress = progress(&line);
        let message = line.object("message");
        let visible = self.add_message(&message);
        if progress == Progress::Ended {
            let ending = line
                .clone()
                .with("message", r#"{"role":"assistant","content":""}"#);
            self.round.ending = Some(ending.into_owned());
        }
        let is_unchanged = visible.fields().eq(message.fields());
        if is_unchanged && progress != Progress::Ended {
            out.pass(event);
        } else if has_content(&visible) {
            let mut unfinished = line.only(|key| matches!(key, "model" | "created_at"));
            unfinished.set("message", visible.json());
            unfinished.set("done", "false");
            out.unnamed(&unfinished.json());
        }
        progress
    }

    fn end_round(&mut self, _out: &mut Output) -> Option<Turn> {
        let round = std::mem::take(&mut self.round);
        let ending = round.ending?;
        let mut message = round.texts;
        if !round.calls.is_empty() {
            message.set("tool_calls", json::array(round.calls));
        }
        let whole_reply = ending.clone().with("message", message.json());
        self.endings.push(ending);
        turn(&whole_reply)
    }

    fn finish(&mut self, out: &mut Output) {
        if let Some(last) = self.endings.last() {
            out.unnamed(&with_total(last.clone(), &self.endings, &self.joining).json());
        }
    }

    fn fail(&mut self, _code: &str, message: &str, out: &mut Output) {
        out.unnamed(&error(message));
    }
}

impl OllamaSplice {
    pub fn new(joining: Joining) -> Self {
        Self {
            joining,
            endings: Vec::new(),
            has_shown_text: false,
            round: Round::default(),
        }
    }

    /// Adds a line's message to the round, and returns what the client may see of it.
    fn add_message<'a>(&mut self, message: &Object<'a>) -> Object<'a> {
        let mut visible = with_visible_calls(message.clone(), &self.joining);
        let text = message.word("content");
        if !text.is_empty() {
            // A blank line parts this round's text from that of an earlier round.
            if self.has_shown_text && self.round.texts.word("content").is_empty() {
                visible.set("content", format!(r#""\n\n{text}""#));
            }
            self.has_shown_text = true;
        }
        for key in TEXT_FIELDS {
            if let Some(piece) = message.get(key) {
                self.round.texts.append(key, piece);
            }
        }
        let calls = message.items("tool_calls");
        self.round
            .calls
            .extend(calls.into_iter().map(str::to_owned));
        visible
    }
}

fn has_content(message: &Object<'_>) -> bool {
    message.has("tool_calls") || TEXT_FIELDS.iter().any(|key| !message.word(key).is_empty())
}
