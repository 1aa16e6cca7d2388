//! Translates between Chat and Ollama's own `/api/chat`.

use super::chat_parts::{calls, chat_call, images, said, with_ids};
use crate::support::values::{list, take, text};
use crate::support::{Api, Turn, Value, json};

pub fn request(mut body: Value) -> Value {
    body["messages"] = list(&body["messages"]).iter().map(to_ollama).collect();
    body["stream"] = json!(body["stream"] == true);
    if let Some(limit) = take(&mut body, "max_tokens") {
        body["options"]["num_predict"] = limit;
    }
    if take(&mut body, "response_format").is_some() {
        body["format"] = json!("json");
    }
    body
}

pub fn understand(sent: &Value) -> Result<Value, String> {
    let messages = list(&sent["messages"]);
    if !messages.iter().all(is_well_typed) {
        return Err("content or arguments of another type".into());
    }
    let mut body = sent.clone();
    body["messages"] = with_ids(messages.iter().map(from_ollama).collect());
    // Ollama streams unless it is told not to.
    body["stream"] = (sent["stream"] != false).then_some(true).into();
    body["max_tokens"] = sent["options"]["num_predict"].clone();
    Ok(body)
}

/// One piece of a reply. `ended` is the whole turn, in its last chunk.
pub fn chunk(piece: &Turn, ended: Option<&Turn>) -> Value {
    let mut message = to_ollama(&piece.messages(Api::Chat)[0]);
    for (nth, (id, ..)) in piece.calls.iter().enumerate() {
        message["tool_calls"][nth]["id"] = json!(id);
    }
    json!({
        "model": "m",
        "message": message,
        "done": ended.is_some(),
        "done_reason": ended.map(|turn| if turn.is_cut_off { "length" } else { "stop" }),
        "prompt_eval_count": ended.map(|turn| turn.input_tokens),
        "eval_count": ended.map(|_| 1),
    })
}

/// Adds a chunk to the turn that has been read so far.
pub fn read_chunk(mut turn: Turn, chunk: &Value) -> Turn {
    let message = &chunk["message"];
    turn.text += text(&message["content"]);
    turn.reasoning += text(&message["thinking"]);
    for call in list(&message["tool_calls"]) {
        let function = &call["function"];
        turn = turn.call(
            text(&call["id"]),
            text(&function["name"]),
            function["arguments"].clone(),
        );
    }
    turn.input_tokens = chunk["prompt_eval_count"].as_u64().unwrap_or(0);
    turn
}

fn is_well_typed(message: &Value) -> bool {
    let mut calls = list(&message["tool_calls"]).iter();
    message["content"].is_string() && calls.all(|call| call["function"]["arguments"].is_object())
}

/// A message without ids, as Ollama's Python library sends it.
fn to_ollama(message: &Value) -> Value {
    let calls: Value = calls(message)
        .map(|(name, arguments)| json!({"function": {"name": name, "arguments": arguments}}))
        .collect();
    let mut own = json!({
        "role": message["role"],
        "content": said(message),
        "images": images(message),
        "tool_calls": calls,
        "thinking": message["reasoning_content"],
    });
    own.as_object_mut()
        .unwrap()
        .retain(|_, value| !value.is_null() && *value != json!([]));
    own
}

fn from_ollama(message: &Value) -> Value {
    let calls = list(&message["tool_calls"])
        .iter()
        .map(|call| chat_call(&call["function"]["name"], &call["function"]["arguments"]));
    json!({
        "role": message["role"],
        "content": message["content"],
        "tool_calls": calls.collect::<Value>(),
        "reasoning_content": message["thinking"],
    })
}
