//! The parts of a Chat message, which the translations to Ollama and Gemini both need.

use crate::support::values::{list, text};
use crate::support::{Value, json};

/// All the text of a message.
pub fn said(message: &Value) -> String {
    let blocks = list(&message["content"])
        .iter()
        .map(|block| text(&block["text"]));
    blocks.chain([text(&message["content"])]).collect()
}

/// The base64 of each image in a message.
pub fn images(message: &Value) -> Vec<&str> {
    list(&message["content"])
        .iter()
        .filter_map(|block| Some(text(&block["image_url"]["url"]).split_once(',')?.1))
        .collect()
}

/// The name and the arguments of each call in a message.
pub fn calls(message: &Value) -> impl Iterator<Item = (&Value, Value)> {
    list(&message["tool_calls"]).iter().map(|call| {
        let function = &call["function"];
        let arguments = serde_json::from_str(text(&function["arguments"])).unwrap();
        (&function["name"], arguments)
    })
}

pub fn chat_call(name: &Value, arguments: &Value) -> Value {
    json!({"type": "function", "function": {"name": name, "arguments": arguments.to_string()}})
}

/// Pairs results with calls by their order.
pub fn with_ids(mut messages: Vec<Value>) -> Value {
    let mut answered = 0;
    for message in &mut messages {
        if message["role"] == "tool" {
            message["tool_call_id"] = json!(format!("call{answered}"));
            answered += 1;
        } else if let Some(calls) = message.get_mut("tool_calls").and_then(Value::as_array_mut) {
            for (nth, call) in calls.iter_mut().enumerate() {
                call["id"] = json!(format!("call{nth}"));
            }
            answered = 0;
        }
    }
    messages.into()
}
