//! Messages streams across hidden rounds: one `message_start`, blocks numbered without gaps, one ending.

use std::collections::BTreeMap;

use hyper::StatusCode;

use super::reply::{assistant_message, is_cut_off, is_hidden, total_usage, usage};
use crate::json::{self, Object};
use crate::model::Turn;
use crate::wire::framing::{Event, Output};
use crate::wire::reply::ReplyCodec;
use crate::wire::reply::{Joining, Progress, Splice};

pub struct MessagesSplice {
    joining: Joining,
    id: Option<String>,
    shown_blocks: usize,
    has_shown_call: bool,
    /// The usage of each closed round.
    usages: Vec<String>,
    round: Arriving,
    closed: Arriving,
}

/// What has come of the reply to one call.
#[derive(Default)]
struct Arriving {
    blocks: BTreeMap<usize, Block>,
    usage: Object<'static>,
    /// The `message_delta` and `message_stop` events.
    ending: Option<Object<'static>>,
    stop: Option<Event>,
}

struct Block {
    fields: Object<'static>,
    /// A call's input, which arrives as pieces of JSON text.
    input: Object<'static>,
    shown_as: Option<usize>,
}

impl MessagesSplice {
    pub fn new(joining: Joining) -> Self {
        Self {
            joining,
            id: None,
            shown_blocks: 0,
            has_shown_call: false,
            usages: Vec::new(),
            round: Arriving::default(),
            closed: Arriving::default(),
        }
    }

    fn block_event(&mut self, data: &Object<'_>, event: &Event, out: &mut Output) {
        let index = data.number("index").unwrap_or(0);
        if data.word("type") == "content_block_start" {
            let fields = data.object("content_block").into_owned();
            let shown_as = (!is_hidden(&fields, self.joining.hides)).then_some(self.shown_blocks);
            self.shown_blocks += usize::from(shown_as.is_some());
            self.has_shown_call |= shown_as.is_some() && fields.word("type") == "tool_use";
            self.round.blocks.insert(
                index,
                Block {
                    fields,
                    input: Object::default(),
                    shown_as,
                },
            );
        }
        let Some(block) = self.round.blocks.get_mut(&index) else {
            return out.pass(event);
        };
        for (key, value) in data.object("delta").fields() {
            match key {
                "text" | "thinking" | "signature" | "content" => block.fields.append(key, value),
                "partial_json" => block.input.append(key, value),
                "citation" => block.fields.extend("citations", [value]),
                _ => {}
            }
        }
        match block.shown_as {
            Some(shown_as) if shown_as == index => out.pass(event),
            Some(shown_as) => out.named(&data.clone().with("index", shown_as.to_string())),
            None => {}
        }
    }
}

impl Splice for MessagesSplice {
    fn event(&mut self, event: &Event, out: &mut Output) -> Progress {
        let text = &event.data;
        let data = Object::of(text);
        match data.word("type") {
            "message_start" => {
                let message = data.object("message");
                self.round.usage = message.object("usage").into_owned();
                if self.id.is_none() {
                    self.id = Some(message.text("id"));
                    out.pass(event);
                }
            }
            "content_block_start" | "content_block_delta" | "content_block_stop" => {
                self.block_event(&data, event, out)
            }
            "message_delta" => {
                let usage = data.object("usage");
                usage
                    .fields()
                    .filter(|(_, value)| *value != "null")
                    .for_each(|(key, value)| self.round.usage.set(key, value.to_owned()));
                self.round.ending = Some(data.clone().into_owned());
            }
            "message_stop" => {
                self.round.stop = Some(event.clone());
                return Progress::Ended;
            }
            kind => {
                out.pass(event);
                if kind == "error" {
                    return Progress::Failed;
                }
            }
        }
        Progress::Going
    }

    fn end_round(&mut self, out: &mut Output) -> Option<Turn> {
        self.closed = std::mem::take(&mut self.round);
        let round = &self.closed;
        if round.ending.is_none() && round.stop.is_none() {
            return None;
        }
        let whole = |block: &Block| {
            let input = block.input.text("partial_json");
            match Object::parse(&input) {
                Some(_) => block.fields.clone().with("input", input.as_str()).json(),
                None => block.fields.json(),
            }
        };
        for own in round
            .blocks
            .values()
            .filter(|block| block.shown_as.is_none())
            .filter_map(|block| self.joining.reveal(&whole(block)))
        {
            let (call, index) = (Object::of(&own), self.shown_blocks);
            let (opening, input) = (
                call.clone().with("input", "{}").json(),
                json::quote(call.get("input").unwrap_or("{}")),
            );
            for event in [
                format!(
                    r#"{{"type":"content_block_start","index":{index},"content_block":{opening}}}"#
                ),
                format!(
                    r#"{{"type":"content_block_delta","index":{index},"delta":{{"type":"input_json_delta","partial_json":{input}}}}}"#
                ),
                format!(r#"{{"type":"content_block_stop","index":{index}}}"#),
            ] {
                out.named(&Object::of(&event));
            }
            (self.shown_blocks, self.has_shown_call) = (index + 1, true);
        }
        self.usages.push(round.usage.json());
        Some(Turn {
            is_garbled: false,
            id: self.id.clone().unwrap_or_default(),
            messages: vec![assistant_message(
                round.blocks.values().map(whole).collect(),
            )],
            item_ids: Vec::new(),
            usage: usage(&round.usage.json()),
            is_cut_off: round
                .ending
                .as_ref()
                .is_some_and(|ending| is_cut_off(ending.object("delta").word("stop_reason"))),
        })
    }

    fn finish(&mut self, out: &mut Output) {
        if let Some(mut ending) = self.closed.ending.take() {
            if !self.has_shown_call && ending.object("delta").word("stop_reason") == "tool_use" {
                ending.set(
                    "delta",
                    ending
                        .object("delta")
                        .with("stop_reason", r#""end_turn""#)
                        .json(),
                );
            }
            if let Some(usage) =
                total_usage(self.joining.usage, self.usages.iter().map(String::as_str))
                    .filter(|_| self.usages.len() > 1)
            {
                ending.set("usage", usage);
            }
            out.named(&ending);
        }
        self.closed.stop.take().inspect(|stop| out.pass(stop));
    }

    fn fail(&mut self, code: &str, message: &str, out: &mut Output) {
        out.named(&Object::of(&super::Messages.error(
            StatusCode::BAD_GATEWAY,
            code,
            message,
        )));
    }

    fn keep_alive(&self, out: &mut Output) {
        out.named(&Object::of(r#"{"type":"ping"}"#));
    }
}
