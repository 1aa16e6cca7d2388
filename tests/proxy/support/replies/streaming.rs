//! Writes a reply as the events of a stream. Text and arguments come in two pieces each.

use super::Turn;
use crate::support::values::{halves, list, text};
use crate::support::{Api, Value, json};

impl Turn {
    /// The events of the reply to `request`, each ready to be sent.
    pub fn events(&self, api: Api, id: &str, request: &Value) -> Vec<String> {
        let whole = self.whole(api, id, request);
        match api {
            Api::Chat => chat_events(self, &whole),
            Api::Responses => responses_events(&whole).iter().map(named_event).collect(),
            Api::Messages => messages_events(&whole).iter().map(named_event).collect(),
        }
    }
}

fn named_event(event: &Value) -> String {
    format!("event: {}\ndata: {event}\n\n", text(&event["type"]))
}

fn chat_events(turn: &Turn, whole: &Value) -> Vec<String> {
    let id = &whole["id"];
    let mut chunks = Vec::new();
    for delta in chat_deltas(turn) {
        let choice = json!({"index": 0, "delta": delta, "finish_reason": null});
        chunks.push(json!({"id": id, "choices": [choice]}));
    }
    let reason = &whole["choices"][0]["finish_reason"];
    chunks.push(json!({"id": id, "choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}));
    chunks.push(json!({"id": id, "choices": [], "usage": whole["usage"]}));
    let events = chunks.iter().map(|chunk| format!("data: {chunk}\n\n"));
    events.chain(["data: [DONE]\n\n".into()]).collect()
}

fn chat_deltas(turn: &Turn) -> Vec<Value> {
    let mut deltas = vec![json!({"role": "assistant"})];
    if !turn.reasoning.is_empty() {
        deltas.extend(halves(&turn.reasoning).map(|half| json!({"reasoning_content": half})));
    }
    if !turn.text.is_empty() {
        deltas.extend(halves(&turn.text).map(|half| json!({"content": half})));
    }
    for (index, (id, name, arguments)) in turn.calls.iter().enumerate() {
        let function = json!({"name": name, "arguments": ""});
        let opening = json!({"index": index, "id": id, "type": "function", "function": function});
        deltas.push(json!({"tool_calls": [opening]}));
        for half in halves(arguments) {
            deltas.push(json!({"tool_calls": [{"index": index, "function": {"arguments": half}}]}));
        }
    }
    deltas
}

fn responses_events(whole: &Value) -> Vec<Value> {
    let opening = json!({
        "id": whole["id"],
        "output": [],
        "tools": whole["tools"],
        "instructions": whole["instructions"],
    });
    let mut events = vec![json!({"type": "response.created", "response": opening})];
    for (index, item) in list(&whole["output"]).iter().enumerate() {
        events.push(json!({
            "type": "response.output_item.added",
            "output_index": index,
            "item": {"type": item["type"], "name": item["name"]},
        }));
        if let Some(text) = item["content"][0]["text"].as_str() {
            for half in halves(text) {
                events.push(json!({
                    "type": "response.output_text.delta",
                    "output_index": index,
                    "delta": half,
                }));
            }
        }
        events.push(
            json!({"type": "response.output_item.done", "output_index": index, "item": item}),
        );
    }
    events.push(json!({"type": "response.completed", "response": whole}));
    for (nth, event) in events.iter_mut().enumerate() {
        event["sequence_number"] = nth.into();
    }
    events
}

fn messages_events(whole: &Value) -> Vec<Value> {
    let message = json!({"id": whole["id"], "content": [], "usage": whole["usage"]});
    let mut events = vec![json!({"type": "message_start", "message": message})];
    for (index, block) in list(&whole["content"]).iter().enumerate() {
        events.push(
            json!({"type": "content_block_start", "index": index, "content_block": emptied(block)}),
        );
        for delta in block_deltas(block) {
            events.push(json!({"type": "content_block_delta", "index": index, "delta": delta}));
        }
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    events.push(json!({
        "type": "message_delta",
        "delta": {"stop_reason": whole["stop_reason"]},
        "usage": {"output_tokens": 1},
    }));
    events.push(json!({"type": "message_stop"}));
    events
}

/// A block as its first event gives it, before the deltas fill it.
fn emptied(block: &Value) -> Value {
    match text(&block["type"]) {
        "text" => json!({"type": "text", "text": ""}),
        "thinking" => json!({"type": "thinking", "thinking": ""}),
        _ => json!({"type": "tool_use", "id": block["id"], "name": block["name"], "input": {}}),
    }
}

fn block_deltas(block: &Value) -> [Value; 2] {
    match text(&block["type"]) {
        "text" => halves(text(&block["text"])).map(|half| json!({"text": half})),
        "thinking" => [
            json!({"thinking": block["thinking"]}),
            json!({"signature": "signed"}),
        ],
        _ => halves(&block["input"].to_string()).map(|half| json!({"partial_json": half})),
    }
}
