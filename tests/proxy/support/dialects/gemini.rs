//! Translates between Chat and Gemini's `generateContent`.

use super::chat_parts::{calls, chat_call, images, said, with_ids};
use crate::support::values::{list, take, text};
use crate::support::{Api, Turn, Value, json};

/// Gemini signs the first call of each step, and wants the signature back.
const SIGNATURE: &str = "c2lnbmVk";
const KNOWN_FIELDS: [&str; 5] = [
    "contents",
    "systemInstruction",
    "tools",
    "toolConfig",
    "generationConfig",
];

pub fn request(chat: &Value) -> Value {
    let mut body = json!({});
    let mut messages = list(&chat["messages"]);
    while let [system, rest @ ..] = messages
        && system["role"] == "system"
    {
        body["systemInstruction"] = json!({"parts": parts_of(system)});
        messages = rest;
    }
    body["contents"] = contents_of(messages).into();
    if let Some(tools) = chat["tools"].as_array() {
        let declarations: Value = tools.iter().map(declaration_of).collect();
        body["tools"] = json!([{"functionDeclarations": declarations}]);
    }
    if let Some(limit) = chat.get("max_tokens") {
        body["generationConfig"]["maxOutputTokens"] = limit.clone();
    }
    if chat.get("response_format").is_some() {
        body["generationConfig"]["responseMimeType"] = json!("application/json");
    }
    body
}

pub fn understand(body: &Value) -> Result<Value, String> {
    check(body)?;
    let mut messages = Vec::new();
    if let Some(system) = body.get("systemInstruction") {
        let parts = list(&system["parts"]).iter();
        let content = joined_text(parts.filter(|part| !is_thought(part)));
        messages.push(json!({"role": "system", "content": content}));
    }
    messages.extend(list(&body["contents"]).iter().flat_map(messages_of));
    let declarations = body["tools"][0]["functionDeclarations"].as_array();
    let tools: Option<Value> =
        declarations.map(|all| all.iter().map(|one| json!({"function": one})).collect());
    let limit = &body["generationConfig"]["maxOutputTokens"];
    Ok(json!({"messages": with_ids(messages), "tools": tools, "max_tokens": limit}))
}

/// One piece of a reply. `ended` is the whole turn, in its last chunk.
pub fn chunk(piece: &Turn, ended: Option<&Turn>) -> Value {
    let mut parts = parts_of(&piece.messages(Api::Chat)[0]);
    if !piece.reasoning.is_empty() {
        parts.insert(0, json!({"text": piece.reasoning, "thought": true}));
    }
    let written_calls = parts
        .iter_mut()
        .filter_map(|part| part.get_mut("functionCall"));
    for (call, (id, ..)) in written_calls.zip(&piece.calls) {
        call["id"] = json!(id);
    }
    let reason = ended.map(|turn| {
        if turn.is_cut_off {
            "MAX_TOKENS"
        } else {
            "STOP"
        }
    });
    json!({
        "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": reason}],
        "usageMetadata": ended.map(usage_of),
    })
}

/// Adds a chunk to the turn that has been read so far.
pub fn read_chunk(mut turn: Turn, chunk: &Value) -> Turn {
    for part in list(&chunk["candidates"][0]["content"]["parts"]) {
        if is_thought(part) {
            turn.reasoning += text(&part["text"]);
        } else {
            turn.text += text(&part["text"]);
        }
        let call = &part["functionCall"];
        if call.is_object() && turn.calls.is_empty() {
            assert_eq!(
                part["thoughtSignature"], SIGNATURE,
                "a step without its signature: {chunk}"
            );
        }
        if let Some(name) = call["name"].as_str() {
            turn = turn.call(text(&call["id"]), name, call["args"].clone());
        }
    }
    turn.input_tokens = chunk["usageMetadata"]["promptTokenCount"]
        .as_u64()
        .unwrap_or(0);
    turn
}

fn usage_of(turn: &Turn) -> Value {
    json!({
        "promptTokenCount": turn.input_tokens,
        "cachedContentTokenCount": turn.input_tokens / 2,
        "candidatesTokenCount": 1,
    })
}

fn declaration_of(tool: &Value) -> Value {
    let mut function = tool["function"].clone();
    function["parametersJsonSchema"] = take(&mut function, "parameters").unwrap();
    function
}

/// A step's results share one content, and name their calls in order.
fn contents_of(messages: &[Value]) -> Vec<Value> {
    let mut contents = Vec::<Value>::new();
    let mut unanswered = Vec::new();
    for message in messages {
        if message["role"] == "tool" {
            if contents.last().unwrap()["role"] == "model" {
                contents.push(json!({"role": "user", "parts": []}));
            }
            let name = unanswered.remove(0);
            let result = json!({"name": name, "response": {"output": message["content"]}});
            let parts = contents.last_mut().unwrap()["parts"]
                .as_array_mut()
                .unwrap();
            parts.push(json!({"functionResponse": result}));
        } else {
            unanswered = calls(message).map(|(name, _)| name).collect();
            let role = if message["role"] == "assistant" {
                "model"
            } else {
                "user"
            };
            contents.push(json!({"role": role, "parts": parts_of(message)}));
        }
    }
    contents
}

fn parts_of(message: &Value) -> Vec<Value> {
    let mut parts = Vec::new();
    let said = said(message);
    if !said.is_empty() {
        parts.push(json!({"text": said}));
    }
    for data in images(message) {
        parts.push(json!({"inlineData": {"mimeType": "image/png", "data": data}}));
    }
    for (nth, (name, args)) in calls(message).enumerate() {
        let mut part = json!({"functionCall": {"name": name, "args": args}});
        if nth == 0 {
            part["thoughtSignature"] = json!(SIGNATURE);
        }
        parts.push(part);
    }
    parts
}

/// Refuses what Gemini refuses.
fn check(body: &Value) -> Result<(), String> {
    for field in body.as_object().unwrap().keys() {
        if !KNOWN_FIELDS.contains(&field.as_str()) {
            return Err(format!("an unknown field: {field}"));
        }
    }
    if list(&body["tools"]).len() > 1 {
        return Err("a second list of tools".into());
    }
    let contents = list(&body["contents"]);
    for content in contents {
        let parts = list(&content["parts"]);
        if parts.is_empty() {
            return Err("a content without parts".into());
        }
        let first_call = parts.iter().find(|part| part["functionCall"].is_object());
        let accepted = [SIGNATURE, "skip_thought_signature_validator"];
        if first_call.is_some_and(|call| !accepted.contains(&text(&call["thoughtSignature"]))) {
            return Err("a step without its signature".into());
        }
    }
    let Some(last) = contents.last().filter(|last| last["role"] == "user") else {
        return Err("it ends with a model turn".into());
    };
    let mut from_result_on = list(&last["parts"])
        .iter()
        .skip_while(|part| part["functionResponse"].is_null());
    if from_result_on.any(|part| part["text"].is_string()) {
        return Err("it ends with text after a result".into());
    }
    Ok(())
}

/// The Chat messages for one content: one for each result, and then one for the rest.
fn messages_of(content: &Value) -> Vec<Value> {
    let parts = list(&content["parts"]);
    let mut messages = Vec::new();
    let mut calls = Vec::new();
    for part in parts {
        if let Some(result) = part.get("functionResponse") {
            messages.push(json!({"role": "tool", "content": result["response"]["output"]}));
        }
        if let Some(call) = part.get("functionCall") {
            calls.push(chat_call(&call["name"], &call["args"]));
        }
    }
    if messages.len() < parts.len() {
        messages.push(json!({
            "role": if content["role"] == "model" { "assistant" } else { "user" },
            "content": joined_text(parts.iter().filter(|part| !is_thought(part))),
            "reasoning_content": joined_text(parts.iter().filter(|part| is_thought(part))),
            "tool_calls": calls,
        }));
    }
    messages
}

fn is_thought(part: &Value) -> bool {
    part["thought"] == true
}

fn joined_text<'a>(parts: impl Iterator<Item = &'a Value>) -> String {
    let texts: Vec<&str> = parts.filter_map(|part| part["text"].as_str()).collect();
    texts.join("\n")
}
