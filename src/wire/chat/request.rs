//! Reading and rewriting a Chat Completions request.

use crate::json::{self, Object};
use crate::model::{Envelope, Kind, Message, Part, Role};
use crate::wire::content::{self, Side};
use crate::wire::write::{Draft, Piece};
use crate::wire::{markers, tools};

pub const REASONING_FIELDS: [&str; 2] = ["reasoning_content", "reasoning"];
pub const LIMIT_FIELDS: [&str; 2] = ["max_tokens", "max_completion_tokens"];
/// Each of these gives the reply a form that leaves no place for a hidden round.
const FIXED_FORMS: [&str; 6] = [
    "audio",
    "prediction",
    "grammar",
    "json_schema",
    "guided_json",
    "structured_outputs",
];

pub fn envelope(fields: &Object<'_>) -> Envelope {
    let tools = tools::envelope(fields);
    let choice = fields.object("tool_choice");
    let has_fixed_form = FIXED_FORMS.iter().any(|key| fields.has(key));
    Envelope {
        model: fields.string("model"),
        user: crate::wire::openai_user(fields),
        stream: fields.is_true("stream"),
        max_output: LIMIT_FIELDS.iter().rev().find_map(|key| fields.number(key)),
        has_hosted_tools: tools.has_hosted_tools || fields.has("web_search_options"),
        forces_tool: matches!(fields.word("tool_choice"), "required" | "any") || !choice.is_empty(),
        pins_tool_choice: fields.word("tool_choice") == "none" || !choice.is_empty(),
        excludes_tools: has_fixed_form
            || fields.has("functions")
            || fields.number("n").is_some_and(|choices| choices > 1),
        wants_structure: has_fixed_form
            || fields
                .object("response_format")
                .word("type")
                .starts_with("json"),
        ..tools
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
    let mut parts = vec![content::read(
        if role == Role::Tool {
            Kind::Result
        } else {
            Kind::Text
        },
        message.get("content"),
    )];
    if role == Role::Tool {
        parts[0].id = message
            .string("tool_call_id")
            .unwrap_or_else(|| message.text("name"));
    }
    for call in message.items("tool_calls").into_iter().map(Object::of) {
        let (holder, key) = arguments_place(&call);
        parts.push(call_part(call.text("id"), &call.object(holder), key));
    }
    if message.has("function_call") {
        let function = message.object("function_call");
        parts.push(call_part(function.text("name"), &function, "arguments"));
    }
    parts.extend(reasoning(&message));
    parts.extend(content::unknown_blocks(message.get("content")));
    let name = message
        .string("name")
        .filter(|name| role != Role::Tool && !name.trim().is_empty());
    Some(Message {
        role,
        parts,
        speaker: name.map(|name| crate::text::one_line(&name, 64)),
        ..Message::default()
    })
}

fn reasoning(message: &Object<'_>) -> Option<Part> {
    const LISTS: [&str; 2] = ["reasoning_details", "thinking_blocks"];
    let blocks: Vec<Object<'_>> = LISTS
        .iter()
        .flat_map(|key| message.items(key))
        .map(Object::of)
        .collect();
    let in_blocks = || {
        blocks
            .iter()
            .flat_map(|block| [block.text("text"), block.text("thinking")])
            .collect()
    };
    let text = REASONING_FIELDS
        .iter()
        .find_map(|key| message.string(key))
        .or_else(|| (!blocks.is_empty()).then(in_blocks))?;
    let sealed: String = blocks
        .iter()
        .flat_map(|block| [block.word("data"), block.word("signature")])
        .collect();
    let kind = if sealed.is_empty() {
        Kind::Reasoning
    } else {
        Kind::SealedReasoning
    };
    Some(Part {
        unreadable_tokens: content::signed_tokens(&sealed, &text),
        ..Part::new(kind, text)
    })
}

pub fn edit(piece: &Piece<'_>) -> String {
    let source = Object::of(piece.raw);
    let mut message = source.clone();
    if let Some(level) = piece.level(0) {
        message.set(
            "content",
            content::change(source.get("content"), level, "text"),
        );
    }
    let new_text = |part: usize| piece.new_text(part).map(json::quote);
    let calls = source.items("tool_calls");
    if (1..=calls.len()).any(|part| piece.level(part).is_some()) {
        let edited = calls.iter().enumerate().map(|(index, raw)| {
            let call = Object::of(raw);
            let (holder, key) = arguments_place(&call);
            let function =
                new_text(index + 1).map(|text| call.object(holder).with(key, text).json());
            function.map_or_else(
                || (*raw).to_owned(),
                |function| call.with(holder, function).json(),
            )
        });
        message.set("tool_calls", json::array(edited));
    }
    let mut next = calls.len() + 1;
    if source.has("function_call") {
        if let Some(text) = new_text(next) {
            message.set(
                "function_call",
                source
                    .object("function_call")
                    .with("arguments", text)
                    .json(),
            );
        }
        next += 1;
    }
    if let Some(text) = new_text(next) {
        REASONING_FIELDS
            .iter()
            .filter(|key| source.has(key))
            .for_each(|key| message.set(key, text.clone()));
        if source.has("reasoning_details") {
            message.set(
                "reasoning_details",
                format!(r#"[{{"type":"reasoning.text","text":{text}}}]"#),
            );
        }
    }
    if let Some(head) = piece.head {
        message.set(
            "content",
            content::add(message.get("content"), head, Side::Head, "text"),
        );
    }
    message.json()
}

pub fn finish(draft: &mut Draft<'_>) {
    let Draft {
        view,
        extras,
        fields,
        system,
        ..
    } = draft;
    if let Some(facts) = &view.facts {
        let prompt = system.pop().unwrap_or(r#"{"role":"system"}"#.into());
        system.push(content::add_to_message(&prompt, &facts.text, Side::Tail, "text").into());
    }
    if view.forbids_tools {
        fields.set("tool_choice", r#""none""#);
    }
    if let Some(limit) = view.max_output {
        let used: Vec<&str> = LIMIT_FIELDS
            .into_iter()
            .filter(|key| fields.has(key))
            .collect();
        for key in if used.is_empty() {
            vec!["max_tokens"]
        } else {
            used
        } {
            fields.set(key, limit.to_string());
        }
    }
    if extras.instruction.is_some() {
        ["n", "stream", "stream_options", "stop"]
            .iter()
            .for_each(|key| fields.remove(key));
    }
    markers::follow(draft, "text");
}

/// The field of a call that holds its name, and the key of its arguments there.
fn arguments_place(call: &Object<'_>) -> (&'static str, &'static str) {
    if call.has("custom") {
        ("custom", "input")
    } else {
        ("function", "arguments")
    }
}

fn call_part(id: String, function: &Object<'_>, key: &str) -> Part {
    Part::call(
        id,
        function.text("name"),
        content::read(Kind::Call, function.get(key)).text,
    )
}
