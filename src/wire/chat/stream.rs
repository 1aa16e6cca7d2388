//! Chat Completions streams across hidden rounds.
//!
//! Servers differ: some omit a call's `index`, give every call index 0, send calls whole, send
//! deltas that hold only a signature, end calls with `stop`, or send chunks without choices.

use hyper::StatusCode;

use super::deltas::Joined;
use super::reply::{as_history, is_cut_off, usage};
use crate::json::{self, Object};
use crate::model::{Hides, Turn};
use crate::wire::framing::{Event, Output};
use crate::wire::reply::ReplyCodec;
use crate::wire::reply::{Joining, Progress, Splice};

pub struct ChatSplice {
    joining: Joining,
    /// The id and time of the first chunk, which every later one repeats.
    identity: Object<'static>,
    /// Usage of the rounds before the current one.
    earlier_usage: Vec<String>,
    rounds_closed: usize,
    has_shown_text: bool,
    round: Arriving,
    closed: Arriving,
}

/// What has come of the reply to one call.
#[derive(Default)]
struct Arriving {
    message: Joined,
    calls: Vec<Call>,
    shown_calls: usize,
    finish_reason: String,
    usage: Option<String>,
    /// The chunks from the finish reason on.
    held: Vec<String>,
    /// The newest chunk, as a frame for chunks that weir makes.
    frame: Object<'static>,
    is_done: bool,
}

#[derive(Default)]
struct Call {
    index: Option<usize>,
    fields: Object<'static>,
    function: Object<'static>,
    /// Its index in the client's stream, once it is known to be the client's.
    shown_as: Option<usize>,
}

impl ChatSplice {
    pub fn new(joining: Joining) -> Self {
        Self {
            joining,
            identity: Object::default(),
            earlier_usage: Vec::new(),
            rounds_closed: 0,
            has_shown_text: false,
            round: Arriving::default(),
            closed: Arriving::default(),
        }
    }

    fn send(&self, mut chunk: Object<'_>, out: &mut Output) {
        self.identity
            .fields()
            .for_each(|(key, value)| chunk.set(key, value.to_owned()));
        if let Some(usage) = chunk.get("usage").and_then(|own| {
            self.joining
                .usage
                .total_with_sum(self.earlier_usage.iter().map(String::as_str).chain([own]))
        }) {
            chunk.set("usage", usage);
        }
        out.unnamed(&chunk.json());
    }

    /// What the client may see of a delta, and whether that is all of it.
    fn filter<'a>(&mut self, delta: &'a Object<'a>) -> (Object<'a>, bool) {
        let mut shown = delta.clone();
        let mut is_whole = true;
        if !delta.word("content").is_empty() {
            if self.has_shown_text && !self.round.message.has_text() {
                shown.set("content", format!(r#""\n\n{}""#, delta.word("content")));
            }
            self.has_shown_text = true;
        }
        if self.rounds_closed > 0 {
            shown.remove("role");
        }
        self.round.message.add(delta);
        let fragments = delta.items("tool_calls");
        if !fragments.is_empty() {
            let visible: Vec<String> = fragments
                .iter()
                .filter_map(|raw| self.round.call_fragment(raw, self.joining.hides))
                .collect();
            is_whole = visible == fragments;
            match visible.is_empty() {
                true => shown.remove("tool_calls"),
                false => shown.set("tool_calls", json::array(visible)),
            }
        }
        (shown, is_whole)
    }
}

impl Splice for ChatSplice {
    fn event(&mut self, event: &Event, out: &mut Output) -> Progress {
        let data = &event.data;
        if data == "[DONE]" {
            self.round.is_done = true;
            return Progress::Ended;
        }
        let Some(chunk) = Object::parse(data).filter(|chunk| !chunk.has("error")) else {
            out.pass(event);
            return if Object::of(data).has("error") {
                Progress::Failed
            } else {
                Progress::Going
            };
        };
        if self.identity.is_empty() && !chunk.word("id").is_empty() {
            self.identity = chunk
                .fields()
                .filter(|(key, _)| matches!(*key, "id" | "created"))
                .collect::<Object<'_>>()
                .into_owned();
        }
        if let Some(usage) = chunk.get("usage") {
            self.round.usage = Some(usage.to_owned());
        }
        let choices: Vec<Object<'_>> = chunk.items("choices").into_iter().map(Object::of).collect();
        let is_first = |choice: &&Object<'_>| choice.number("index").unwrap_or(0) == 0;
        let choice = choices.iter().find(is_first).cloned().unwrap_or_default();
        let delta = choice.object("delta");
        // A request for several choices has none of weir's tools. Its turn is the first choice.
        if !choices.iter().all(|choice| is_first(&choice)) {
            self.round.message.add(&delta);
            self.round
                .finish_reason
                .push_str(choice.word("finish_reason"));
            out.pass(event);
            return Progress::Going;
        }
        let (shown, is_whole) = self.filter(&delta);
        let with_choice =
            |choice: Object<'_>| chunk.clone().with("choices", json::array([choice.json()]));
        let reason = choice.word("finish_reason");
        if self.round.frame.is_empty() && !delta.is_empty() {
            self.round.frame = chunk.clone().into_owned();
            self.round.frame.remove("usage");
        }
        let has_news = shown
            .fields()
            .any(|(_, value)| !matches!(value, "null" | r#""""#));
        let is_ending = !reason.is_empty()
            || !self.round.held.is_empty()
            || (choice.is_empty() && chunk.has("usage"));
        if !reason.is_empty() {
            reason.clone_into(&mut self.round.finish_reason);
        }
        if is_ending && !has_news && is_whole {
            self.round.held.push(data.clone());
        } else if is_ending {
            let mut news = with_choice(
                choice
                    .clone()
                    .with("delta", shown.json())
                    .with("finish_reason", "null"),
            );
            news.remove("usage");
            if has_news {
                self.send(news, out);
            }
            self.round
                .held
                .push(with_choice(choice.clone().with("delta", "{}")).json());
        } else if is_whole && self.rounds_closed == 0 {
            out.pass(event);
        } else if has_news {
            self.send(with_choice(choice.clone().with("delta", shown.json())), out);
        }
        Progress::Going
    }

    fn end_round(&mut self, out: &mut Output) -> Option<Turn> {
        let mut round = std::mem::take(&mut self.round);
        if !round.is_done && round.finish_reason.is_empty() {
            return None;
        }
        let calls = json::array(round.calls.iter().map(|call| call.whole().json()));
        for call in round
            .calls
            .iter_mut()
            .filter(|call| call.shown_as.is_none())
        {
            if let Some(own) = self.joining.reveal(&call.function.json()) {
                call.function = Object::of(&own).into_owned();
            }
        }
        // Those, and a client's tool whose name is the start of one of weir's, are known only now.
        let late: Vec<String> = (0..round.calls.len())
            .filter_map(|index| round.show(index, |name| self.joining.hides.call(name)))
            .collect();
        if !late.is_empty() {
            let choice = format!(
                r#"[{{"index":0,"delta":{{"tool_calls":{}}},"finish_reason":null}}]"#,
                json::array(late)
            );
            self.send(round.frame.clone().with("choices", choice), out);
        }
        let mut message = round.message.message();
        message.set("tool_calls", calls);
        let turn = Turn {
            is_garbled: false,
            id: self.identity.text("id"),
            messages: vec![as_history(message)],
            item_ids: Vec::new(),
            usage: round.usage.as_deref().and_then(usage),
            is_cut_off: is_cut_off(&round.finish_reason),
        };
        self.earlier_usage.extend(round.usage.clone());
        self.rounds_closed += 1;
        self.closed = round;
        Some(turn)
    }

    fn finish(&mut self, out: &mut Output) {
        let round = std::mem::take(&mut self.closed);
        if round.usage.is_some() {
            self.earlier_usage.pop();
        }
        for data in &round.held {
            let mut chunk = Object::of(data);
            let choice = Object::of(chunk.items("choices").first().unwrap_or(&"")).into_owned();
            if round.shown_calls == 0
                && !round.calls.is_empty()
                && choice.word("finish_reason") == "tool_calls"
            {
                chunk.set(
                    "choices",
                    json::array([choice.with("finish_reason", r#""stop""#).json()]),
                );
            } else if self.rounds_closed == 1 {
                out.unnamed(data);
                continue;
            }
            self.send(chunk, out);
        }
        if round.is_done {
            out.unnamed("[DONE]");
        }
    }

    fn fail(&mut self, code: &str, message: &str, out: &mut Output) {
        out.unnamed(&super::Chat.error(StatusCode::BAD_GATEWAY, code, message));
    }
}

impl Arriving {
    /// Adds a piece of a call, and returns what the client may see of it.
    fn call_fragment(&mut self, raw: &str, hides: Hides) -> Option<String> {
        let fragment = Object::of(raw);
        let function = fragment.object("function");
        let position = self.position_of(&fragment, &function);
        let call = &mut self.calls[position];
        let is_new = call.fields.is_empty() && call.function.is_empty();
        for (key, value) in fragment
            .fields()
            .filter(|(_, value)| !matches!(*value, "null" | r#""""#))
        {
            if !matches!(key, "index" | "function") {
                call.fields.set(key, value.to_owned());
            }
        }
        if let Some(name) = function
            .get("name")
            .filter(|name| call.function.get("name") != Some(name))
        {
            call.function.append("name", name);
        }
        if let Some(arguments) = function.get("arguments") {
            call.function.append(
                "arguments",
                &if arguments.starts_with('"') {
                    arguments.into()
                } else {
                    json::quote(arguments)
                },
            );
        }
        let is_custom = call.fields.has("custom");
        let was_shown = call.shown_as.is_some();
        let whole = self.show(position, |name| !is_custom && hides.might(name));
        let shown_as = self.calls[position].shown_as?;
        if !was_shown && !is_new {
            return whole;
        }
        let has_hidden_calls = self.shown_calls < self.calls.len();
        Some(if has_hidden_calls {
            fragment.with("index", shown_as.to_string()).json()
        } else {
            raw.to_owned()
        })
    }

    /// Releases a call that was held back, unless `holds` says otherwise, and returns all of it so far.
    fn show(&mut self, position: usize, holds: impl Fn(&str) -> bool) -> Option<String> {
        let call = &mut self.calls[position];
        if call.shown_as.is_some() || holds(call.function.word("name")) {
            return None;
        }
        call.shown_as = Some(self.shown_calls);
        self.shown_calls += 1;
        Some(
            call.whole()
                .with("index", (self.shown_calls - 1).to_string())
                .json(),
        )
    }

    fn position_of(&mut self, fragment: &Object<'_>, function: &Object<'_>) -> usize {
        let (index, id) = (fragment.number("index"), fragment.word("id"));
        let looks_whole =
            !function.word("name").is_empty() && !function.word("arguments").is_empty();
        let latest = self.calls.iter().rposition(|call| {
            (index.is_none() || call.index == index)
                && (id.is_empty() || [id, ""].contains(&call.fields.word("id")))
        });
        // Where indexes and ids tell nothing, a whole call after complete arguments is the next one.
        let is_complete = |position: &usize| {
            Object::parse(&self.calls[*position].function.text("arguments")).is_some()
        };
        latest
            .filter(|position| !(looks_whole && is_complete(position)))
            .unwrap_or_else(|| {
                self.calls.push(Call {
                    index,
                    ..Call::default()
                });
                self.calls.len() - 1
            })
    }
}

impl Call {
    fn whole(&self) -> Object<'_> {
        let mut function = self.function.clone();
        if !function.has("arguments") {
            function.set("arguments", r#""""#);
        }
        match self.fields.has("custom") {
            true => self.fields.clone(),
            false => self
                .fields
                .clone()
                .with("type", r#""function""#)
                .with("function", function.json()),
        }
    }
}
