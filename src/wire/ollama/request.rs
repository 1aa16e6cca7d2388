//! Reading and rewriting a request to Ollama. Its clients drop the ids of calls, so calls and
//! results pair by their order.

use std::borrow::Cow;

use crate::json::{self, Object};
use crate::model::{Attachment, Digest, Envelope, Kind, Message, OWN_TOOL_PREFIX, Part, Role};
use crate::text::tokens::Tokens;
use crate::wire::codec::{Draft, Edit, Prompt, ToolAnswer};
use crate::wire::content::{self, Side};
use crate::wire::tools;

pub fn envelope(fields: &Object<'_>) -> Envelope {
    let options = fields.object("options");
    Envelope {
        model: fields.string("model"),
        stream: !fields.is_false("stream"),
        max_output: options.number("num_predict"),
        window: options.number("num_ctx").filter(|window| *window > 0),
        wants_structure: fields.get("format").is_some_and(|format| format != r#""""#),
        ..tools::envelope(fields)
    }
}

/// The parts are: the content, then each call, then the thinking. [`edit`] relies on this order.
pub fn decode(raw: &str) -> Option<Message> {
    let message = content::message(raw)?;
    let role = match &*message.word("role").to_ascii_lowercase() {
        "system" | "developer" => Role::System,
        "user" => Role::User,
        "assistant" => Role::Assistant,
        "tool" => Role::Tool,
        _ => Role::Other,
    };
    let kind = if role == Role::Tool {
        Kind::Result
    } else {
        Kind::Text
    };
    let mut parts = vec![Part {
        name: message.text("tool_name"),
        attachments: images(&message).map(attachment).collect(),
        ..Part::new(kind, message.text("content"))
    }];
    parts.extend(message.objects("tool_calls").map(call_part));
    if let Some(thinking) = message.string("thinking") {
        parts.push(Part::new(Kind::Reasoning, thinking));
    }
    Some(Message {
        role,
        parts,
        ..Message::default()
    })
}

pub fn edit(edit: &Edit<'_>) -> String {
    let source = Object::of(edit.raw);
    let mut message = source.clone();
    if let Some(level) = edit.level(0) {
        message.set("content", json::quote(edit.new_text(0).unwrap_or_default()));
        if !level.keeps_attachments() {
            message.remove("images");
        }
    }
    let calls = source.items("tool_calls");
    if (1..=calls.len()).any(|part| edit.level(part).is_some()) {
        let edited = calls
            .iter()
            .zip(1..)
            .map(|(call, part)| with_arguments(call, edit.new_text(part)));
        message.set("tool_calls", json::array(edited));
    }
    let thinking_part = calls.len() + 1;
    if edit.level(thinking_part).is_some() {
        message.set(
            "thinking",
            json::quote(edit.new_text(thinking_part).unwrap_or_default()),
        );
    }
    if let Some(head) = edit.head {
        message.set(
            "content",
            content::add(message.get("content"), head, Side::Head, ""),
        );
    }
    message.json()
}

/// The image with this digest in a message, as a JSON string.
pub fn image(raw: &str, digest: Digest) -> Option<String> {
    let message = Object::of(raw);
    let image = images(&message).find(|image| image_digest(image) == digest)?;
    Some(image.to_owned())
}

pub fn result(answer: &ToolAnswer<'_>) -> String {
    let mut message = Object::of(r#"{"role":"tool"}"#);
    message.set("content", json::quote(answer.text));
    message.set("tool_name", json::quote(answer.tool));
    if !answer.call_id.is_empty() {
        message.set("tool_call_id", json::quote(answer.call_id));
    }
    if let Some(image) = &answer.attachment {
        message.set("images", json::array([image]));
    }
    message.json()
}

pub fn finish(draft: &mut Draft<'_>) {
    let view = draft.view;
    if let Some(facts) = &view.facts {
        add_facts(draft, &facts.text);
    }
    if let Some(limit) = view.max_output {
        limit_output(&mut draft.fields, &Object::default(), limit);
    }
    if draft.extras.is_job() {
        make_job(&mut draft.fields);
    }
    if !view.insertions.is_empty() {
        order_results(&mut draft.history);
    }
    // Ollama would otherwise drop the oldest messages in silence, the overview first.
    if !draft.extras.may_truncate {
        draft.fields.set("truncate", "false");
    }
}

/// Another `num_ctx` would reload the model, so a job repeats the options of the request `like`.
pub fn limit_output(fields: &mut Object<'_>, like: &Object<'_>, limit: Tokens) {
    let options = fields
        .get("options")
        .or(like.get("options"))
        .unwrap_or("{}");
    let options = Object::of(options).with("num_predict", limit.to_string());
    fields.set("options", options.json());
}

pub fn finish_prompt<'a>(fields: &mut Object<'a>, prompt: &Prompt<'a>) {
    for (key, value) in prompt.like.fields() {
        if matches!(key, "think" | "shift") {
            fields.set(key, value);
        }
    }
    fields.set("truncate", "false");
    make_job(fields);
}

/// Without a system prompt, the facts open the first message. A system message of weir's would
/// displace the one that the model comes with.
fn add_facts(draft: &mut Draft<'_>, facts: &str) {
    if let Some(prompt) = draft.system.last_mut() {
        *prompt = content::add_to_message(prompt, facts, Side::Tail, "").into();
    } else if let Some(first) = draft.history.first_mut() {
        *first = content::add_to_message(first, facts, Side::Head, "").into();
    }
}

fn make_job(fields: &mut Object<'_>) {
    let options = fields.object("options").without("stop");
    fields.set("options", options.json());
    fields.set("stream", "false");
}

/// weir's results are written before the client's, but all have to be in the order of the calls.
fn order_results(history: &mut [Cow<'_, str>]) {
    for at in 0..history.len() {
        let own_calls = positions_of_own_calls(&history[at]);
        if own_calls.is_empty() {
            continue;
        }
        let later = &mut history[at + 1..];
        let results = later
            .iter()
            .take_while(|raw| Object::of(raw).word("role") == "tool")
            .count();
        // weir's nth result moves back to its call's position. The last one goes first, so that
        // the others are still where they were.
        for (nth, position) in own_calls.into_iter().enumerate().rev() {
            if position < results {
                later[nth..=position].rotate_left(1);
            }
        }
    }
}

/// The positions of the calls of weir's tools among all of a message's calls.
fn positions_of_own_calls(message: &str) -> Vec<usize> {
    if !message.contains(OWN_TOOL_PREFIX) {
        return Vec::new();
    }
    Object::of(message)
        .objects("tool_calls")
        .enumerate()
        .filter(|(_, call)| {
            call.object("function")
                .word("name")
                .starts_with(OWN_TOOL_PREFIX)
        })
        .map(|(position, _)| position)
        .collect()
}

fn call_part(call: Object<'_>) -> Part {
    let function = call.object("function");
    let arguments = json::compact(function.get("arguments").unwrap_or("{}"));
    Part {
        own_id: call.string("id"),
        ..Part::call(String::new(), function.text("name"), arguments)
    }
}

fn with_arguments(raw_call: &str, arguments: Option<&str>) -> String {
    let mut call = Object::of(raw_call);
    if let Some(arguments) = arguments {
        let function = call.object("function").with("arguments", arguments);
        call.set("function", function.json());
    }
    call.json()
}

fn images<'a>(message: &'a Object<'_>) -> impl Iterator<Item = &'a str> {
    message
        .items("images")
        .into_iter()
        .take(content::MOST_BLOCKS)
}

fn image_digest(image: &str) -> Digest {
    Digest::of(["image", image])
}

fn attachment(image: &str) -> Attachment {
    Attachment {
        label: "image".into(),
        text: None,
        digest: image_digest(image),
        is_document: false,
    }
}
