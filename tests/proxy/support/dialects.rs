//! The formats that tests do not write by hand. A test speaks Chat or Messages, and both its client and its upstream
//! translate, so weir meets only the dialect. The upstream refuses what the real one refuses.

use std::cell::Cell;

use aws_smithy_eventstream::frame::{read_message_from, write_message_to};
use aws_smithy_types::event_stream::{Header, HeaderValue, Message};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;

use super::replies::{data_of, list, text};
use super::{Api, Turn, Value, json};

pub const FRAMES: &str = "application/vnd.amazon.eventstream";
const SIGNATURE: &str = "c2lnbmVk";

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Dialect {
    Ollama,
    Gemini,
    Bedrock,
    Vertex,
}

thread_local!(static SPOKEN: Cell<Option<Dialect>> = const { Cell::new(None) });

impl Dialect {
    /// From now on, this test's chats speak it. Gives the format to write them in.
    pub fn speak(self) -> Api {
        SPOKEN.set(Some(self));
        self.base()
    }

    pub fn spoken() -> Option<Self> {
        SPOKEN.get()
    }

    pub fn base(self) -> Api {
        if matches!(self, Self::Ollama | Self::Gemini) {
            Api::Chat
        } else {
            Api::Messages
        }
    }

    pub fn of(uri: &str) -> Option<Self> {
        [
            ("/api/chat", Self::Ollama),
            ("enerateContent", Self::Gemini),
            ("/invoke", Self::Bedrock),
            ("awPredict", Self::Vertex),
        ]
        .into_iter()
        .find_map(|(mark, dialect)| uri.contains(mark).then_some(dialect))
    }

    /// The path and the body that a client sends.
    pub fn request(self, mut body: Value) -> (String, Value) {
        let (streams, model) = (body["stream"] == true, text(&body["model"]).to_owned());
        let verb = |whole: &'static str, streamed| if streams { streamed } else { whole };
        let path = match self {
            Self::Ollama => {
                body["messages"] = list(&body["messages"]).iter().map(to_ollama).collect();
                body["stream"] = streams.into();
                if let Some(limit) = take(&mut body, "max_tokens") {
                    body["options"]["num_predict"] = limit;
                }
                if take(&mut body, "response_format").is_some() {
                    body["format"] = json!("json");
                }
                "/api/chat".into()
            }
            Self::Gemini => {
                body = to_gemini(&body);
                format!(
                    "/models/{model}:{}",
                    verb("generateContent", "streamGenerateContent?alt=sse")
                )
            }
            Self::Bedrock => {
                take(&mut body, "model");
                take(&mut body, "stream");
                body["anthropic_version"] = json!("bedrock-2023-05-31");
                format!(
                    "/model/anthropic.{model}/{}",
                    verb("invoke", "invoke-with-response-stream")
                )
            }
            Self::Vertex => {
                take(&mut body, "model");
                body["anthropic_version"] = json!("vertex-2023-10-16");
                let verb = verb("rawPredict", "streamRawPredict");
                format!("/projects/p/locations/l/publishers/anthropic/models/{model}:{verb}")
            }
        };
        (format!("/v1{path}"), body)
    }

    /// What the upstream got, in the test's format.
    pub fn understand(self, uri: &str, sent: &Value) -> Result<Value, String> {
        let mut body = sent.clone();
        let refuse = |is_wrong: bool, why: &str| {
            if is_wrong {
                Err(why.to_owned())
            } else {
                Ok(())
            }
        };
        match self {
            Self::Ollama => {
                let is_wrong = |message: &Value| {
                    !message["content"].is_string()
                        || list(&message["tool_calls"])
                            .iter()
                            .any(|call| !call["function"]["arguments"].is_object())
                };
                refuse(
                    list(&sent["messages"]).iter().any(is_wrong),
                    "content or arguments of another type",
                )?;
                body["messages"] =
                    with_ids(list(&sent["messages"]).iter().map(from_ollama).collect());
                (body["stream"], body["max_tokens"]) = (
                    (sent["stream"] != false).then_some(true).into(),
                    sent["options"]["num_predict"].clone(),
                );
            }
            Self::Gemini => body = from_gemini(sent)?,
            Self::Bedrock | Self::Vertex => {
                refuse(
                    !sent["anthropic_version"].is_string(),
                    "no anthropic_version",
                )?;
                refuse(
                    !sent["model"].is_null()
                        || (self == Self::Bedrock && !sent["stream"].is_null()),
                    "extra inputs",
                )?;
            }
        }
        if self != Self::Ollama {
            let named = regex::Regex::new(r"/models?/(?:anthropic\.)?([^/:]+)").unwrap();
            body["model"] = json!(named.captures(uri).unwrap()[1]);
            body["stream"] = uri.contains("stream").then_some(true).into();
        }
        Ok(body)
    }

    /// The content type and the pieces of a reply.
    pub fn reply(self, turn: &Turn, id: &str, request: &Value) -> (&'static str, Vec<Bytes>) {
        let streams = request["stream"] == true;
        let (kind, pieces): (_, Vec<Vec<u8>>) = match self {
            Self::Bedrock | Self::Vertex if !streams => (
                "application/json",
                vec![turn.whole(Api::Messages, id, request).to_string().into()],
            ),
            Self::Vertex => (
                "text/event-stream",
                turn.events(Api::Messages, id, request)
                    .into_iter()
                    .map(Into::into)
                    .collect(),
            ),
            Self::Bedrock => {
                let chunk = |event: &Value| {
                    frame(
                        "event",
                        "chunk",
                        &json!({"bytes": STANDARD.encode(event.to_string())}),
                    )
                };
                (
                    FRAMES,
                    data_of(&turn.events(Api::Messages, id, request).concat())
                        .iter()
                        .map(chunk)
                        .collect(),
                )
            }
            _ if !streams => (
                "application/json",
                vec![self.chunk(turn, Some(turn)).to_string().into()],
            ),
            _ => {
                let (early, late) = turn
                    .text
                    .split_at(turn.text.floor_char_boundary(turn.text.len() / 2));
                let calls = Turn {
                    calls: turn.calls.clone(),
                    ..Turn::default()
                };
                let pieces = [
                    Turn::default().thinking(&turn.reasoning),
                    Turn::say(early),
                    Turn::say(late),
                    calls,
                ];
                let chunks = pieces
                    .iter()
                    .filter(|piece| **piece != Turn::default())
                    .map(|piece| self.chunk(piece, None));
                let chunks = chunks.chain([self.chunk(&Turn::default(), Some(turn))]);
                match self {
                    Self::Ollama => (
                        "application/x-ndjson",
                        chunks.map(|chunk| format!("{chunk}\n").into()).collect(),
                    ),
                    _ => (
                        "text/event-stream",
                        chunks
                            .map(|chunk| format!("data: {chunk}\r\n\r\n").into())
                            .collect(),
                    ),
                }
            }
        };
        (kind, pieces.into_iter().map(Bytes::from).collect())
    }

    /// `ended` is the whole turn, in its last chunk.
    fn chunk(self, piece: &Turn, ended: Option<&Turn>) -> Value {
        let message = &piece.messages(Api::Chat)[0];
        let reason = |usual: &str, cut_off| {
            ended.map(|turn| if turn.is_cut_off { cut_off } else { usual }.to_owned())
        };
        let input = ended.map(|turn| turn.input_tokens);
        let mut ids = piece.calls.iter().map(|(id, ..)| json!(id));
        if self == Self::Ollama {
            let mut message = to_ollama(message);
            (0..)
                .zip(ids)
                .for_each(|(nth, id): (usize, _)| message["tool_calls"][nth]["id"] = id);
            return json!({"model": "m", "message": message, "done": ended.is_some(), "done_reason": reason("stop", "length"),
                "prompt_eval_count": input, "eval_count": input.map(|_| 1)});
        }
        let thought = (!piece.reasoning.is_empty())
            .then(|| json!({"text": piece.reasoning, "thought": true}));
        let mut parts: Vec<Value> = thought.into_iter().chain(gemini_parts(message)).collect();
        parts
            .iter_mut()
            .filter_map(|part| part.get_mut("functionCall"))
            .for_each(|call| call["id"] = ids.next().unwrap());
        json!({"candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": reason("STOP", "MAX_TOKENS")}],
            "usageMetadata": input.map(|input| json!({"promptTokenCount": input, "cachedContentTokenCount": input / 2, "candidatesTokenCount": 1}))})
    }

    /// A good reply, in the test's format.
    pub fn read(self, reply: &[u8]) -> String {
        let written = String::from_utf8_lossy(reply);
        let whole = serde_json::from_slice::<Value>(reply).ok();
        let chunks: Vec<Value> = match self {
            Self::Bedrock if whole.is_none() => return events_in(reply),
            Self::Bedrock | Self::Vertex => return written.into(),
            Self::Ollama => written
                .lines()
                .map(|line| serde_json::from_str(line).unwrap())
                .collect(),
            Self::Gemini => whole.map_or_else(|| data_of(&written), |whole| vec![whole]),
        };
        assert!(
            !written.contains("weir_"),
            "the client sees weir: {written}"
        );
        let is_last = |chunk: &Value| {
            chunk["done"] == true || chunk["candidates"][0]["finishReason"].is_string()
        };
        assert_eq!(
            chunks.iter().position(is_last),
            Some(chunks.len() - 1),
            "not one ending: {written}"
        );
        let mut turn = Turn::default();
        for chunk in &chunks {
            let (message, parts) = (
                &chunk["message"],
                list(&chunk["candidates"][0]["content"]["parts"]),
            );
            turn.text += text(&message["content"]);
            turn.reasoning += text(&message["thinking"]);
            for part in parts {
                *if part["thought"] == true {
                    &mut turn.reasoning
                } else {
                    &mut turn.text
                } += text(&part["text"]);
                let is_first_call = part["functionCall"].is_object() && turn.calls.is_empty();
                assert!(
                    !is_first_call || part["thoughtSignature"] == SIGNATURE,
                    "a step without its signature: {written}"
                );
                if let Some(name) = part["functionCall"]["name"].as_str() {
                    turn = turn.call(
                        text(&part["functionCall"]["id"]),
                        name,
                        part["functionCall"]["args"].clone(),
                    );
                }
            }
            for call in list(&message["tool_calls"]) {
                turn = turn.call(
                    text(&call["id"]),
                    text(&call["function"]["name"]),
                    call["function"]["arguments"].clone(),
                );
            }
            turn.input_tokens = chunk["prompt_eval_count"]
                .as_u64()
                .or(chunk["usageMetadata"]["promptTokenCount"].as_u64())
                .unwrap_or(0);
        }
        turn.whole(Api::Chat, "id", &Value::Null).to_string()
    }
}

fn take(object: &mut Value, key: &str) -> Option<Value> {
    object.as_object_mut()?.remove(key)
}

/// The text and the images of a Chat message.
fn content(message: &Value) -> (String, Vec<&str>) {
    let blocks = list(&message["content"]).iter();
    let images = blocks
        .clone()
        .filter_map(|block| Some(text(&block["image_url"]["url"]).split_once(',')?.1));
    (
        blocks
            .map(|block| text(&block["text"]))
            .chain([text(&message["content"])])
            .collect(),
        images.collect(),
    )
}

fn calls(message: &Value) -> impl Iterator<Item = (&Value, Value)> {
    let each = list(&message["tool_calls"])
        .iter()
        .map(|call| &call["function"]);
    each.map(|call| {
        (
            &call["name"],
            serde_json::from_str(text(&call["arguments"])).unwrap(),
        )
    })
}

fn chat_call(name: &Value, arguments: &Value) -> Value {
    json!({"type": "function", "function": {"name": name, "arguments": arguments.to_string()}})
}

/// Pairs results with calls by their order.
fn with_ids(mut messages: Vec<Value>) -> Value {
    let mut answered = 0;
    for message in &mut messages {
        if message["role"] == "tool" {
            message["tool_call_id"] = json!(format!("call{answered}"));
            answered += 1;
        } else if let Some(calls) = message.get_mut("tool_calls").and_then(Value::as_array_mut) {
            calls
                .iter_mut()
                .enumerate()
                .for_each(|(nth, call)| call["id"] = json!(format!("call{nth}")));
            answered = 0;
        }
    }
    messages.into()
}

/// Without ids, as Ollama's Python library sends it.
fn to_ollama(message: &Value) -> Value {
    let (said, images) = content(message);
    let calls: Value = calls(message)
        .map(|(name, arguments)| json!({"function": {"name": name, "arguments": arguments}}))
        .collect();
    let mut own = json!({"role": message["role"], "content": said, "images": images, "tool_calls": calls, "thinking": message["reasoning_content"]});
    own.as_object_mut()
        .unwrap()
        .retain(|_, value| !value.is_null() && *value != json!([]));
    own
}

fn from_ollama(message: &Value) -> Value {
    let calls = list(&message["tool_calls"])
        .iter()
        .map(|call| chat_call(&call["function"]["name"], &call["function"]["arguments"]));
    json!({"role": message["role"], "content": message["content"], "tool_calls": calls.collect::<Value>(), "reasoning_content": message["thinking"]})
}

fn gemini_parts(message: &Value) -> Vec<Value> {
    let (said, images) = content(message);
    let mut calls: Vec<Value> = calls(message)
        .map(|(name, args)| json!({"functionCall": {"name": name, "args": args}}))
        .collect();
    calls
        .iter_mut()
        .take(1)
        .for_each(|first| first["thoughtSignature"] = json!(SIGNATURE));
    let images = images
        .into_iter()
        .map(|data| json!({"inlineData": {"mimeType": "image/png", "data": data}}));
    (!said.is_empty())
        .then(|| json!({"text": said}))
        .into_iter()
        .chain(images)
        .chain(calls)
        .collect()
}

fn to_gemini(chat: &Value) -> Value {
    let (mut body, mut contents, mut open) = (json!({}), Vec::<Value>::new(), Vec::new());
    for message in list(&chat["messages"]) {
        match text(&message["role"]) {
            "system" if contents.is_empty() => {
                body["systemInstruction"] = json!({"parts": gemini_parts(message)})
            }
            "tool" => {
                if contents.last().unwrap()["role"] == "model" {
                    contents.push(json!({"role": "user", "parts": []}));
                }
                let part = json!({"functionResponse": {"name": open.remove(0), "response": {"output": message["content"]}}});
                contents.last_mut().unwrap()["parts"]
                    .as_array_mut()
                    .unwrap()
                    .push(part);
            }
            role => {
                open = calls(message).map(|(name, _)| name).collect();
                contents.push(
                    json!({"role": if role == "assistant" { "model" } else { "user" }, "parts": gemini_parts(message)}),
                );
            }
        }
    }
    body["contents"] = contents.into();
    if chat["tools"].is_array() {
        let declared = list(&chat["tools"]).iter().map(|tool| {
            let mut function = tool["function"].clone();
            function["parametersJsonSchema"] = take(&mut function, "parameters").unwrap();
            function
        });
        body["tools"] = json!([{"functionDeclarations": declared.collect::<Value>()}]);
    }
    if let Some(limit) = chat.get("max_tokens") {
        body["generationConfig"]["maxOutputTokens"] = limit.clone();
    }
    if chat.get("response_format").is_some() {
        body["generationConfig"]["responseMimeType"] = json!("application/json");
    }
    body
}

fn from_gemini(body: &Value) -> Result<Value, String> {
    let known = [
        "contents",
        "systemInstruction",
        "tools",
        "toolConfig",
        "generationConfig",
    ];
    if let Some(unknown) = body
        .as_object()
        .unwrap()
        .keys()
        .find(|key| !known.contains(&key.as_str()))
    {
        return Err(format!("an unknown field: {unknown}"));
    }
    let contents = list(&body["contents"]);
    let last_parts = contents
        .last()
        .filter(|last| last["role"] == "user")
        .map_or(&[][..], |last| list(&last["parts"]));
    let mut from_result_on = last_parts
        .iter()
        .skip_while(|part| part["functionResponse"].is_null());
    if last_parts.is_empty()
        || from_result_on.any(|part| part["text"].is_string())
        || list(&body["tools"]).len() > 1
    {
        return Err("it ends with a model turn, or has a second list of tools".into());
    }
    let said = |parts: &[Value], is_thought: bool| {
        let texts = parts
            .iter()
            .filter(|part| (part["thought"] == true) == is_thought)
            .filter_map(|part| part["text"].as_str());
        texts.collect::<Vec<_>>().join("\n")
    };
    let system = body
        .get("systemInstruction")
        .map(|system| json!({"role": "system", "content": said(list(&system["parts"]), false)}));
    let mut messages: Vec<Value> = system.into_iter().collect();
    for content in contents {
        let parts = list(&content["parts"]);
        let of = |key: &'static str| parts.iter().filter(move |part| part[key].is_object());
        if of("functionCall")
            .next()
            .is_some_and(|first| first["thoughtSignature"] != SIGNATURE)
            || parts.is_empty()
        {
            return Err("a step without its signature, or a content without parts".into());
        }
        messages.extend(
            of("functionResponse")
                .map(|part| json!({"role": "tool", "content": part["functionResponse"]["response"]["output"]})),
        );
        let calls: Vec<Value> = of("functionCall")
            .map(|part| chat_call(&part["functionCall"]["name"], &part["functionCall"]["args"]))
            .collect();
        if of("functionResponse").count() < parts.len() {
            let role = if content["role"] == "model" {
                "assistant"
            } else {
                "user"
            };
            messages.push(json!({"role": role, "content": said(parts, false), "reasoning_content": said(parts, true), "tool_calls": calls}));
        }
    }
    let tools = body["tools"][0]["functionDeclarations"].as_array();
    let tools = tools.map(|tools| {
        tools
            .iter()
            .map(|function| json!({"function": function}))
            .collect::<Value>()
    });
    Ok(
        json!({"messages": with_ids(messages), "tools": tools, "max_tokens": body["generationConfig"]["maxOutputTokens"]}),
    )
}

/// One of Amazon's frames. `kind` is `event` or `exception`.
pub fn frame(kind: &str, name: &str, payload: &Value) -> Vec<u8> {
    let headers = [
        (":message-type".to_owned(), kind),
        (format!(":{kind}-type"), name),
    ];
    let headers = headers
        .map(|(header, value)| Header::new(header, HeaderValue::String(value.to_owned().into())));
    let mut framed = Vec::new();
    write_message_to(
        &Message::new_from_parts(headers.into(), payload.to_string()),
        &mut framed,
    )
    .unwrap();
    framed
}

fn events_in(mut frames: &[u8]) -> String {
    let mut events = String::new();
    while !frames.is_empty() {
        let payload: Value =
            serde_json::from_slice(read_message_from(&mut frames).unwrap().payload()).unwrap();
        let event = String::from_utf8(STANDARD.decode(text(&payload["bytes"])).unwrap()).unwrap();
        events += &format!(
            "data: {}\n\n",
            if event.is_empty() {
                payload.to_string()
            } else {
                event
            }
        );
    }
    events
}
