//! What a model says: written in each format, whole or streamed, and read back as strictly as a client would.

use super::{Api, Value, json};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Turn {
    pub reasoning: String,
    pub text: String,
    /// Id, name and arguments.
    pub calls: Vec<(String, String, String)>,
    pub is_cut_off: bool,
    /// Set when a reply is read.
    pub input_tokens: u64,
}

impl Turn {
    pub fn say(text: &str) -> Self {
        Self {
            text: text.into(),
            ..Self::default()
        }
    }

    pub fn thinking(self, reasoning: &str) -> Self {
        Self {
            reasoning: reasoning.into(),
            ..self
        }
    }

    pub fn call(mut self, id: &str, name: &str, arguments: Value) -> Self {
        self.calls
            .push((id.into(), name.into(), arguments.to_string()));
        self
    }

    pub fn messages(&self, api: Api) -> Vec<Value> {
        let (has_reasoning, has_text) = (!self.reasoning.is_empty(), !self.text.is_empty());
        let calls = self.calls.iter().map(|(id, name, arguments)| match api {
            Api::Chat => json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}),
            Api::Responses => json!({"type": "function_call", "call_id": id, "name": name, "arguments": arguments}),
            Api::Messages => json!({"type": "tool_use", "id": id, "name": name, "input": serde_json::from_str::<Value>(arguments).unwrap()}),
        });
        match api {
            Api::Chat => {
                let mut message =
                    json!({"role": "assistant", "content": has_text.then_some(&self.text)});
                if has_reasoning {
                    message["reasoning_content"] = json!(self.reasoning);
                }
                if !self.calls.is_empty() {
                    message["tool_calls"] = calls.collect();
                }
                vec![message]
            }
            Api::Responses => {
                let reasoning = json!({"type": "reasoning", "summary": [{"type": "summary_text", "text": self.reasoning}], "encrypted_content": "sealed"});
                let text = json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": self.text}]});
                has_reasoning
                    .then_some(reasoning)
                    .into_iter()
                    .chain(has_text.then_some(text))
                    .chain(calls)
                    .collect()
            }
            Api::Messages => {
                let thinking =
                    json!({"type": "thinking", "thinking": self.reasoning, "signature": "signed"});
                let blocks = has_reasoning
                    .then_some(thinking)
                    .into_iter()
                    .chain(has_text.then(|| json!({"type": "text", "text": self.text})));
                vec![
                    json!({"role": "assistant", "content": blocks.chain(calls).collect::<Value>()}),
                ]
            }
        }
    }

    pub fn whole(&self, api: Api, id: &str, request: &Value) -> Value {
        let (messages, input) = (self.messages(api), self.input_tokens);
        let ending = |reasons: [&'static str; 3]| {
            reasons[if self.is_cut_off {
                2
            } else {
                usize::from(!self.calls.is_empty())
            }]
        };
        match api {
            Api::Chat => {
                json!({"id": id, "choices": [{"index": 0, "message": messages[0], "finish_reason": ending(["stop", "tool_calls", "length"])}],
                "usage": {"prompt_tokens": input, "completion_tokens": 1, "prompt_tokens_details": {"cached_tokens": input / 2}}})
            }
            Api::Responses => {
                json!({"id": id, "status": ending(["completed", "completed", "incomplete"]), "output": messages,
                "tools": request["tools"], "instructions": request["instructions"], "usage": {"input_tokens": input, "output_tokens": 1}})
            }
            Api::Messages => {
                json!({"id": id, "role": "assistant", "content": messages[0]["content"], "stop_reason": ending(["end_turn", "tool_use", "max_tokens"]),
                "usage": {"input_tokens": input, "output_tokens": 1}})
            }
        }
    }

    pub fn events(&self, api: Api, id: &str, request: &Value) -> Vec<String> {
        let whole = self.whole(api, id, request);
        let halves = |text: &str| {
            <[&str; 2]>::from(text.split_at(text.floor_char_boundary(text.len() / 2)))
                .map(str::to_owned)
        };
        let mut events = Vec::new();
        match api {
            Api::Chat => {
                let mut deltas = vec![json!({"role": "assistant"})];
                for (key, text) in [
                    ("reasoning_content", &self.reasoning),
                    ("content", &self.text),
                ]
                .into_iter()
                .filter(|(_, text)| !text.is_empty())
                {
                    deltas.extend(halves(text).map(|half| json!({key: half})));
                }
                for (index, (id, name, arguments)) in self.calls.iter().enumerate() {
                    deltas.push(json!({"tool_calls": [{"index": index, "id": id, "type": "function", "function": {"name": name, "arguments": ""}}]}));
                    deltas.extend(
                        halves(arguments)
                            .map(|half| json!({"tool_calls": [{"index": index, "function": {"arguments": half}}]})),
                    );
                }
                events.extend(
                    deltas.into_iter().map(
                        |delta| json!({"id": id, "choices": [{"index": 0, "delta": delta, "finish_reason": null}]}),
                    ),
                );
                events.push(json!({"id": id, "choices": [{"index": 0, "delta": {}, "finish_reason": whole["choices"][0]["finish_reason"]}]}));
                events.push(json!({"id": id, "choices": [], "usage": whole["usage"]}));
                return events
                    .iter()
                    .map(|event| format!("data: {event}\n\n"))
                    .chain(["data: [DONE]\n\n".into()])
                    .collect();
            }
            Api::Responses => {
                events.push(json!({"type": "response.created", "response": {"id": id, "output": [], "tools": request["tools"], "instructions": request["instructions"]}}));
                for (index, item) in list(&whole["output"]).iter().enumerate() {
                    events.push(json!({"type": "response.output_item.added", "output_index": index, "item": {"type": item["type"], "name": item["name"]}}));
                    if let Some(text) = item["content"][0]["text"].as_str() {
                        events.extend(halves(text).map(
                            |half| json!({"type": "response.output_text.delta", "output_index": index, "delta": half}),
                        ));
                    }
                    events.push(json!({"type": "response.output_item.done", "output_index": index, "item": item}));
                }
                events.push(json!({"type": "response.completed", "response": whole}));
                events
                    .iter_mut()
                    .enumerate()
                    .for_each(|(nth, event)| event["sequence_number"] = nth.into());
            }
            Api::Messages => {
                events.push(
                    json!({"type": "message_start", "message": {"id": id, "content": [], "usage": whole["usage"]}}),
                );
                for (index, block) in list(&whole["content"]).iter().enumerate() {
                    let (opening, deltas) = match text(&block["type"]) {
                        "text" => (
                            json!({"type": "text", "text": ""}),
                            halves(&self.text).map(|half| json!({"text": half})),
                        ),
                        "thinking" => (
                            json!({"type": "thinking", "thinking": ""}),
                            [
                                json!({"thinking": self.reasoning}),
                                json!({"signature": "signed"}),
                            ],
                        ),
                        _ => (
                            json!({"type": "tool_use", "id": block["id"], "name": block["name"], "input": {}}),
                            halves(&block["input"].to_string())
                                .map(|half| json!({"partial_json": half})),
                        ),
                    };
                    events.push(json!({"type": "content_block_start", "index": index, "content_block": opening}));
                    events.extend(
                        deltas.map(|delta| json!({"type": "content_block_delta", "index": index, "delta": delta})),
                    );
                    events.push(json!({"type": "content_block_stop", "index": index}));
                }
                events.push(json!({"type": "message_delta", "delta": {"stop_reason": whole["stop_reason"]}, "usage": {"output_tokens": 1}}));
                events.push(json!({"type": "message_stop"}));
            }
        }
        events
            .iter()
            .map(|event| format!("event: {}\ndata: {event}\n\n", text(&event["type"])))
            .collect()
    }

    /// Panics unless `body` is one well-formed reply without a trace of weir.
    pub fn read(api: Api, body: &str) -> Self {
        assert!(
            !body.contains("weir_") && !body.contains("<weir-"),
            "the client sees weir: {body}"
        );
        let whole = serde_json::from_str(body).unwrap_or_else(|_| assemble(api, body));
        let mut turn = Self::default();
        let message = &whole["choices"][0]["message"];
        (turn.text, turn.reasoning) = (
            text(&message["content"]).into(),
            text(&message["reasoning_content"]).into(),
        );
        for item in [&message["tool_calls"], &whole["output"], &whole["content"]]
            .into_iter()
            .flat_map(list)
        {
            let call = |id: &Value, name: &Value, arguments: &str| {
                (text(id).into(), text(name).into(), arguments.into())
            };
            match text(&item["type"]) {
                "function" => turn.calls.push(call(
                    &item["id"],
                    &item["function"]["name"],
                    text(&item["function"]["arguments"]),
                )),
                "function_call" => turn.calls.push(call(
                    &item["call_id"],
                    &item["name"],
                    text(&item["arguments"]),
                )),
                "tool_use" => {
                    turn.calls
                        .push(call(&item["id"], &item["name"], &item["input"].to_string()))
                }
                "reasoning" | "thinking" => turn
                    .reasoning
                    .extend([text(&item["summary"][0]["text"]), text(&item["thinking"])]),
                _ => turn
                    .text
                    .extend([text(&item["content"][0]["text"]), text(&item["text"])]),
            }
        }
        let reason = [&whole["choices"][0]["finish_reason"], &whole["stop_reason"]]
            .map(text)
            .concat();
        assert!(
            api == Api::Responses || reason.starts_with("tool_") != turn.calls.is_empty(),
            "the finish reason disagrees: {body}"
        );
        turn.input_tokens = whole["usage"]["prompt_tokens"]
            .as_u64()
            .or(whole["usage"]["input_tokens"].as_u64())
            .unwrap_or(0);
        turn
    }
}

pub fn data_of(stream: &str) -> Vec<Value> {
    stream
        .lines()
        .filter_map(|line| serde_json::from_str(line.strip_prefix("data:")?).ok())
        .collect()
}

fn assemble(api: Api, stream: &str) -> Value {
    let events = data_of(stream);
    let of_type = |kind: &'static str| events.iter().filter(move |event| event["type"] == kind);
    let append = |to: &mut Value, more: &Value| *to = json!(format!("{}{}", text(to), text(more)));
    match api {
        Api::Chat => {
            assert!(
                stream.matches("[DONE]").count() == 1 && stream.trim_end().ends_with("[DONE]"),
                "{stream}"
            );
            assert!(
                events.iter().all(|event| event["id"] == events[events.len() - 1]["id"] || event["id"] == ""),
                "the id changes: {stream}"
            );
            let (mut whole, mut calls) =
                (json!({"choices": [{"message": {}}]}), Vec::<Value>::new());
            for event in &events {
                let (choice, own) = (&event["choices"][0], &mut whole["choices"][0]);
                ["content", "reasoning_content"]
                    .into_iter()
                    .for_each(|key| append(&mut own["message"][key], &choice["delta"][key]));
                append(&mut own["finish_reason"], &choice["finish_reason"]);
                for piece in list(&choice["delta"]["tool_calls"]) {
                    let index = piece["index"].as_u64().unwrap() as usize;
                    if index == calls.len() {
                        calls.push(json!({"type": "function", "id": piece["id"]}));
                    }
                    ["name", "arguments"].into_iter().for_each(|key| {
                        append(&mut calls[index]["function"][key], &piece["function"][key])
                    });
                }
                if event["usage"].is_object() {
                    whole["usage"] = event["usage"].clone();
                }
            }
            assert!(
                ["stop", "tool_calls", "length"]
                    .contains(&text(&whole["choices"][0]["finish_reason"])),
                "not one finish reason: {stream}"
            );
            whole["choices"][0]["message"]["tool_calls"] = calls.into();
            whole
        }
        Api::Responses => {
            assert!(
                events
                    .iter()
                    .enumerate()
                    .all(|(nth, event)| event["sequence_number"] == nth),
                "{stream}"
            );
            assert!(
                of_type("response.output_item.done")
                    .enumerate()
                    .all(|(nth, event)| event["output_index"] == nth),
                "{stream}"
            );
            assert_eq!(
                (
                    of_type("response.created").count(),
                    of_type("response.completed").count()
                ),
                (1, 1),
                "{stream}"
            );
            let whole = events[events.len() - 1]["response"].clone();
            assert_eq!(whole["id"], events[0]["response"]["id"]);
            assert_eq!(
                whole["output"],
                of_type("response.output_item.done")
                    .map(|event| event["item"].clone())
                    .collect::<Value>()
            );
            whole
        }
        Api::Messages => {
            assert_eq!(
                ["message_start", "message_delta", "message_stop"]
                    .map(|kind| of_type(kind).count()),
                [1; 3],
                "{stream}"
            );
            assert!(
                of_type("content_block_start")
                    .enumerate()
                    .all(|(nth, event)| event["index"] == nth),
                "{stream}"
            );
            let mut blocks: Vec<Value> = of_type("content_block_start")
                .map(|event| event["content_block"].clone())
                .collect();
            for event in of_type("content_block_delta") {
                let block = &mut blocks[event["index"].as_u64().unwrap() as usize];
                event["delta"]
                    .as_object()
                    .unwrap()
                    .iter()
                    .filter(|(key, _)| *key != "type")
                    .for_each(|(key, more)| append(&mut block[key], more));
            }
            blocks.iter_mut().for_each(|block| {
                block["input"] =
                    serde_json::from_str(text(&block["partial_json"])).unwrap_or_default()
            });
            let ending = of_type("message_delta").next().unwrap();
            let usage = if ending["usage"]["input_tokens"].is_null() {
                &events[0]["message"]
            } else {
                ending
            };
            json!({"content": blocks, "stop_reason": ending["delta"]["stop_reason"], "usage": usage["usage"]})
        }
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
