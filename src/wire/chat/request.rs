//! Reading and rewriting a Chat Completions request.

use crate::engine::plan::Change;
use crate::json::{self, Object};
use crate::model::{Kind, Message, Part, Role};
use crate::wire::content::{self, Side};
use crate::wire::write::{Additions, Messages, Piece};
use crate::wire::{Envelope, Format};

pub const REASONING_FIELDS: [&str; 2] = ["reasoning_content", "reasoning"];
const LIMIT_FIELDS: [&str; 2] = ["max_completion_tokens", "max_tokens"];

pub fn envelope(fields: &Object<'_>) -> Envelope {
    let tools = crate::wire::tools(fields);
    let choice = fields.object("tool_choice");
    Envelope {
        model: fields.string("model"),
        user: crate::wire::openai_user(fields),
        stream: fields.is_true("stream"),
        max_output: LIMIT_FIELDS.iter().find_map(|key| fields.number(key)),
        tools: tools.iter().map(|tool| tool.object(tool.word("type")).text("name")).collect(),
        has_hosted_tools: fields.has("web_search_options")
            || tools.iter().any(|tool| !matches!(tool.word("type"), "function" | "custom")),
        forces_tool: matches!(fields.word("tool_choice"), "required" | "any") || !choice.is_empty(),
        excludes_tools: fields.has("functions") || fields.number("n").is_some_and(|choices| choices > 1),
        wants_structure: fields.object("response_format").word("type").starts_with("json")
            || ["audio", "prediction", "grammar", "json_schema", "guided_json", "structured_outputs"]
                .iter()
                .any(|key| fields.has(key)),
        ..Envelope::default()
    }
}

/// The parts are: the content, then each call, then the reasoning, then the rest. `edit` relies on this order.
pub fn decode(raw: &str) -> Option<Message> {
    let message = content::message(raw)?;
    let role = match message.word("role") {
        "system" | "developer" => Role::System,
        "user" => Role::User,
        "assistant" => Role::Assistant,
        "tool" | "function" => Role::Tool,
        _ => return None,
    };
    let mut parts =
        vec![content::read(if role == Role::Tool { Kind::Result } else { Kind::Text }, message.get("content"))];
    if role == Role::Tool {
        parts[0].id = message.string("tool_call_id").unwrap_or_else(|| message.text("name"));
    }
    for call in message.items("tool_calls").into_iter().map(Object::of) {
        let (holder, key) = arguments_place(&call);
        parts.push(call_part(call.text("id"), &call.object(holder), key));
    }
    if message.has("function_call") {
        let function = message.object("function_call");
        parts.push(call_part(function.text("name"), &function, "arguments"));
    }
    let reasoning = REASONING_FIELDS.iter().find_map(|key| message.string(key));
    let is_sealed = message
        .items("reasoning_details")
        .into_iter()
        .map(Object::of)
        .any(|detail| detail.has("data") || !detail.word("signature").is_empty());
    if reasoning.is_some() || message.has("reasoning_details") {
        let details =
            || message.items("reasoning_details").into_iter().map(|detail| Object::of(detail).text("text")).collect();
        parts.push(Part::new(
            if is_sealed { Kind::SealedReasoning } else { Kind::Reasoning },
            reasoning.unwrap_or_else(details),
        ));
    }
    parts.extend(content::unknown_blocks(message.get("content")));
    Some(Message { role, parts })
}

pub fn edit(piece: &Piece<'_>) -> String {
    let source = Object::of(piece.raw);
    let mut message = source.clone();
    if let Some(change) = piece.change(0) {
        message.set("content", content::change(source.get("content"), change, "text"));
    }
    let new_text = |part: usize| piece.change(part).and_then(Change::text).map(json::quote);
    let calls = source.items("tool_calls");
    if (1..=calls.len()).any(|part| piece.change(part).is_some()) {
        let edited = calls.iter().enumerate().map(|(index, raw)| {
            let call = Object::of(raw);
            let (holder, key) = arguments_place(&call);
            let function = new_text(index + 1).map(|text| call.object(holder).with(key, text).json());
            function.map_or_else(|| (*raw).to_owned(), |function| call.with(holder, function).json())
        });
        message.set("tool_calls", json::array(edited));
    }
    let mut next = calls.len() + 1;
    if source.has("function_call") {
        if let Some(text) = new_text(next) {
            message.set("function_call", source.object("function_call").with("arguments", text).json());
        }
        next += 1;
    }
    if let Some(text) = new_text(next) {
        REASONING_FIELDS.iter().filter(|key| source.has(key)).for_each(|key| message.set(key, text.clone()));
        if source.has("reasoning_details") {
            message.set("reasoning_details", format!(r#"[{{"type":"reasoning.text","text":{text}}}]"#));
        }
    }
    if let Some(head) = piece.head {
        message.set("content", content::add(message.get("content"), head, Side::Head, "text"));
    }
    message.json()
}

pub fn finish<'a>(fields: &mut Object<'a>, messages: &mut Messages<'a>, additions: &Additions<'a>) {
    if let Some(facts) = additions.facts {
        let prompt = messages.system.pop().unwrap_or(r#"{"role":"system"}"#.into());
        messages.system.push(content::add_to_message(&prompt, facts, Side::Tail, "text").into());
    }
    if additions.forbids_tools {
        fields.set("tool_choice", r#""none""#);
    }
    if let Some(limit) = additions.max_output {
        let used: Vec<&str> = LIMIT_FIELDS.into_iter().filter(|key| fields.has(key)).collect();
        for key in if used.is_empty() { vec!["max_tokens"] } else { used } {
            fields.set(key, limit.to_string());
        }
    }
    if let Some(instruction) = additions.instruction {
        ["n", "stream", "stream_options", "stop", "store", "metadata"].iter().for_each(|key| fields.remove(key));
        match messages.history.last_mut().filter(|last| Object::of(last).word("role") == "user") {
            Some(last) => *last = content::add_to_message(last, instruction, Side::Tail, "text").into(),
            None => messages.history.push(super::Chat.user_message(instruction).into()),
        }
    }
}

/// The field of a call that holds its name, and the key of its arguments there.
fn arguments_place(call: &Object<'_>) -> (&'static str, &'static str) {
    if call.has("custom") { ("custom", "input") } else { ("function", "arguments") }
}

fn call_part(id: String, function: &Object<'_>, key: &str) -> Part {
    Part::call(id, function.text("name"), content::read(Kind::Call, function.get(key)).text)
}
