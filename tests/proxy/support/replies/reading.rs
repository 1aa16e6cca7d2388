//! Reads a reply back, whole or streamed, and fails the test on all that a client would reject.

use super::Turn;
use crate::support::asserts::*;
use crate::support::values::{data_of, list, text};
use crate::support::{Api, Value, json};

impl Turn {
    /// Panics unless `body` is one well-formed reply without a trace of weir.
    pub fn read(api: Api, body: &str) -> Self {
        assert_lacks!(body, "weir_", "the client sees weir");
        assert_lacks!(body, "<weir-", "the client sees weir");
        let whole = serde_json::from_str(body).unwrap_or_else(|_| assemble(api, body));
        let choice = &whole["choices"][0];
        let message = &choice["message"];
        let usage = &whole["usage"];
        let input_tokens = usage["prompt_tokens"]
            .as_u64()
            .or(usage["input_tokens"].as_u64());
        let mut turn = Self {
            text: text(&message["content"]).into(),
            reasoning: text(&message["reasoning_content"]).into(),
            input_tokens: input_tokens.unwrap_or(0),
            ..Self::default()
        };
        // Each format has one of these lists.
        for items in [&message["tool_calls"], &whole["output"], &whole["content"]] {
            for item in list(items) {
                turn.read_item(item);
            }
        }
        if api != Api::Responses {
            let reason = [text(&choice["finish_reason"]), text(&whole["stop_reason"])].concat();
            assert_eq!(
                reason.starts_with("tool_"),
                !turn.calls.is_empty(),
                "the finish reason disagrees with the calls: {body}"
            );
        }
        turn
    }

    fn read_item(&mut self, item: &Value) {
        match text(&item["type"]) {
            "function" => {
                let function = &item["function"];
                self.read_call(&item["id"], &function["name"], text(&function["arguments"]));
            }
            "function_call" => {
                self.read_call(&item["call_id"], &item["name"], text(&item["arguments"]))
            }
            "tool_use" => self.read_call(&item["id"], &item["name"], &item["input"].to_string()),
            "reasoning" | "thinking" => {
                self.reasoning += text(&item["summary"][0]["text"]);
                self.reasoning += text(&item["thinking"]);
            }
            _ => {
                self.text += text(&item["content"][0]["text"]);
                self.text += text(&item["text"]);
            }
        }
    }

    fn read_call(&mut self, id: &Value, name: &Value, arguments: &str) {
        self.calls
            .push((text(id).into(), text(name).into(), arguments.into()));
    }
}

/// The whole reply that a stream adds up to.
fn assemble(api: Api, stream: &str) -> Value {
    match api {
        Api::Chat => assemble_chat(stream),
        Api::Responses => assemble_responses(stream),
        Api::Messages => assemble_messages(stream),
    }
}

fn assemble_chat(stream: &str) -> Value {
    assert_eq!(stream.matches("[DONE]").count(), 1, "{stream}");
    assert_ends_with!(stream.trim_end(), "[DONE]");
    let events = data_of(stream);
    let mut message = json!({});
    let mut calls = Vec::new();
    let mut reason = String::new();
    let mut usage = &Value::Null;
    for event in &events {
        if event["id"] != "" {
            assert_eq!(
                event["id"],
                events[events.len() - 1]["id"],
                "the id changes: {stream}"
            );
        }
        let choice = &event["choices"][0];
        let delta = &choice["delta"];
        append(&mut message["content"], &delta["content"]);
        append(
            &mut message["reasoning_content"],
            &delta["reasoning_content"],
        );
        for piece in list(&delta["tool_calls"]) {
            add_piece_of_call(&mut calls, piece);
        }
        reason += text(&choice["finish_reason"]);
        if event["usage"].is_object() {
            usage = &event["usage"];
        }
    }
    assert_contains!(
        ["stop", "tool_calls", "length"],
        &reason.as_str(),
        "not one finish reason: {stream}"
    );
    message["tool_calls"] = calls.into();
    json!({"choices": [{"message": message, "finish_reason": reason}], "usage": usage})
}

fn add_piece_of_call(calls: &mut Vec<Value>, piece: &Value) {
    let index = piece["index"].as_u64().unwrap() as usize;
    if index == calls.len() {
        calls.push(json!({"type": "function", "id": piece["id"]}));
    }
    for key in ["name", "arguments"] {
        append(&mut calls[index]["function"][key], &piece["function"][key]);
    }
}

fn assemble_responses(stream: &str) -> Value {
    let events = data_of(stream);
    for (nth, event) in events.iter().enumerate() {
        assert_eq!(event["sequence_number"], nth, "{stream}");
    }
    for kind in ["response.created", "response.completed"] {
        assert_eq!(of_type(&events, kind).count(), 1, "{kind} in {stream}");
    }
    let mut items = Vec::new();
    for (nth, event) in of_type(&events, "response.output_item.done").enumerate() {
        assert_eq!(event["output_index"], nth, "{stream}");
        items.push(event["item"].clone());
    }
    let whole = events[events.len() - 1]["response"].clone();
    assert_eq!(whole["id"], events[0]["response"]["id"]);
    assert_eq!(whole["output"], Value::from(items));
    whole
}

fn assemble_messages(stream: &str) -> Value {
    let events = data_of(stream);
    for kind in ["message_start", "message_delta", "message_stop"] {
        assert_eq!(of_type(&events, kind).count(), 1, "{kind} in {stream}");
    }
    let mut blocks = Vec::new();
    for (nth, event) in of_type(&events, "content_block_start").enumerate() {
        assert_eq!(event["index"], nth, "{stream}");
        blocks.push(event["content_block"].clone());
    }
    for event in of_type(&events, "content_block_delta") {
        let block = &mut blocks[event["index"].as_u64().unwrap() as usize];
        for (key, more) in event["delta"].as_object().unwrap() {
            if key != "type" {
                append(&mut block[key], more);
            }
        }
    }
    for block in &mut blocks {
        block["input"] = serde_json::from_str(text(&block["partial_json"])).unwrap_or_default();
    }
    let ending = of_type(&events, "message_delta").next().unwrap();
    let usage = if ending["usage"]["input_tokens"].is_null() {
        &events[0]["message"]["usage"]
    } else {
        &ending["usage"]
    };
    json!({"content": blocks, "stop_reason": ending["delta"]["stop_reason"], "usage": usage})
}

fn of_type<'a>(events: &'a [Value], kind: &str) -> impl Iterator<Item = &'a Value> {
    events.iter().filter(move |event| event["type"] == kind)
}

fn append(to: &mut Value, more: &Value) {
    *to = json!([text(to), text(more)].concat());
}
