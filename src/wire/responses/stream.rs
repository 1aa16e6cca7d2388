//! Responses streams across hidden rounds: one response, numbered without gaps, whose last event
//! agrees with all before it.

use std::collections::BTreeMap;

use serde_json::json;

use super::reply::{hide_additions, is_hidden, merge, turn_of};
use crate::json::{self, Object};
use crate::model::Turn;
use crate::wire::framing::{Event, Output};
use crate::wire::reply::{Joining, Progress, Splice};

pub struct ResponsesSplice {
    joining: Joining,
    /// The response as its first event showed it.
    opening: Option<Object<'static>>,
    next_sequence: Option<usize>,
    shown_items: usize,
    /// The final response of each closed round, and the newest one's last event.
    responses: Vec<Object<'static>>,
    ending: Object<'static>,
    round: Arriving,
}

/// What has come of the reply to one call.
#[derive(Default)]
struct Arriving {
    /// The client's index of each output item; `None` for a hidden one.
    shown_as: BTreeMap<usize, Option<usize>>,
    done: BTreeMap<usize, String>,
    ending: Option<Object<'static>>,
}

impl ResponsesSplice {
    pub fn new(joining: Joining) -> Self {
        Self {
            joining,
            opening: None,
            next_sequence: None,
            shown_items: 0,
            responses: Vec::new(),
            ending: Object::default(),
            round: Arriving::default(),
        }
    }

    fn send(&mut self, mut data: Object<'_>, out: &mut Output) {
        if let Some(own) = data.number("sequence_number") {
            let sequence = self.next_sequence.unwrap_or(own);
            data.set("sequence_number", sequence.to_string());
            self.next_sequence = Some(sequence + 1);
        }
        if data.has("response") {
            let mut response = data.object("response");
            hide_additions(&mut response, &self.joining);
            for (key, value) in self
                .opening
                .iter()
                .flat_map(Object::fields)
                .filter(|(key, _)| matches!(*key, "id" | "created_at"))
            {
                response.set(key, value);
            }
            data.set("response", response.json());
        }
        out.named(&data);
    }

    fn send_call(&mut self, raw: &str, out: &mut Output) {
        let (call, index) = (Object::of(raw), self.shown_items.to_string());
        let (arguments, id) = (
            call.get("arguments").unwrap_or(r#""""#),
            call.get("id").unwrap_or(r#""""#),
        );
        let opening = call
            .clone()
            .with("arguments", r#""""#)
            .with("status", r#""in_progress""#)
            .json();
        for (kind, fields) in [
            ("output_item.added", vec![("item", &*opening)]),
            (
                "function_call_arguments.delta",
                vec![("item_id", id), ("delta", arguments)],
            ),
            (
                "function_call_arguments.done",
                vec![
                    ("item_id", id),
                    ("name", call.get("name").unwrap_or("null")),
                    ("arguments", arguments),
                ],
            ),
            ("output_item.done", vec![("item", raw)]),
        ] {
            let kind = format!(r#""response.{kind}""#);
            let opening = [
                ("type", &*kind),
                ("sequence_number", "0"),
                ("output_index", &index),
            ];
            self.send(opening.into_iter().chain(fields).collect(), out);
        }
        self.shown_items += 1;
    }

    fn item_event(&mut self, data: Object<'_>, index: usize, out: &mut Output) {
        let (hides, shown_items) = (self.joining.hides, &mut self.shown_items);
        let shown_as = *self.round.shown_as.entry(index).or_insert_with(|| {
            (!is_hidden(&data.object("item"), hides))
                .then(|| std::mem::replace(shown_items, *shown_items + 1))
        });
        if let Some(item) = data
            .get("item")
            .filter(|_| data.word("type") == "response.output_item.done")
        {
            self.round.done.insert(index, item.to_owned());
        }
        match shown_as {
            Some(shown_as) if data.has("output_index") => {
                self.send(data.with("output_index", shown_as.to_string()), out)
            }
            Some(_) => self.send(data, out),
            None => {}
        }
    }
}

impl Splice for ResponsesSplice {
    fn event(&mut self, event: &Event, out: &mut Output) -> Progress {
        let text = &event.data;
        let data = Object::of(text);
        match data.word("type") {
            "" => {
                out.pass(event);
                return if data.has("error") {
                    Progress::Failed
                } else {
                    Progress::Going
                };
            }
            "response.created" | "response.queued" | "response.in_progress" => {
                if self.responses.is_empty() {
                    self.opening
                        .get_or_insert_with(|| data.object("response").into_owned());
                    self.send(data, out);
                }
            }
            "response.completed" | "response.incomplete" => {
                self.round.ending = Some(data.into_owned());
                return Progress::Ended;
            }
            "error" => self.send(data, out),
            "response.failed" => {
                let response = merge(
                    &[&self.responses[..], &[data.object("response").into_owned()]].concat(),
                    &self.joining,
                );
                self.send(data.with("response", response), out);
                return Progress::Failed;
            }
            // Some servers leave the index out; their items come one after the other.
            kind => match data.number("output_index") {
                Some(index) => self.item_event(data, index, out),
                None if data.has("item") || data.has("item_id") => {
                    let is_open = kind != "response.output_item.added"
                        && self.round.shown_as.len() > self.round.done.len();
                    self.item_event(data, self.round.shown_as.len() - usize::from(is_open), out);
                }
                None => self.send(data, out),
            },
        }
        Progress::Going
    }

    fn end_round(&mut self, out: &mut Output) -> Option<Turn> {
        let round = std::mem::take(&mut self.round);
        self.ending = round.ending?;
        let mut response = self.ending.object("response").into_owned();
        // Encrypted reasoning is only sure to be in the item's own last event.
        if round.done.len() >= response.items("output").len() {
            response.set("output", json::array(round.done.values()));
        }
        let turn = turn_of(&response, &response.items("output"));
        let revealed: Vec<String> = response
            .items("output")
            .into_iter()
            .filter_map(|item| self.joining.reveal(item))
            .collect();
        revealed.iter().for_each(|call| self.send_call(call, out));
        // They come last, as they did in the stream. The calls that they stand for are hidden.
        response.extend("output", revealed);
        self.responses.push(response);
        Some(turn)
    }

    fn finish(&mut self, out: &mut Output) {
        let ending = std::mem::take(&mut self.ending)
            .with("response", merge(&self.responses, &self.joining));
        self.send(ending, out);
    }

    fn fail(&mut self, code: &str, message: &str, out: &mut Output) {
        let error = json!({"type": "error", "sequence_number": 0, "code": code, "message": message, "param": null,
            "error": {"type": "server_error", "code": code, "message": message}});
        self.send(Object::of(&error.to_string()), out);
        let response = self
            .opening
            .clone()
            .unwrap_or_default()
            .with("status", r#""failed""#);
        let response = response.with(
            "error",
            json!({"code": "server_error", "message": message}).to_string(),
        );
        self.send(
            Object::of(r#"{"type":"response.failed","sequence_number":0}"#)
                .with("response", response.json()),
            out,
        );
    }

    fn shown_id(&self) -> Option<String> {
        self.opening.as_ref()?.string("id")
    }
}
