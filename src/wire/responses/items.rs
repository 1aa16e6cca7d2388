//! Reading and editing the items of a Responses history.
//!
//! Reasoning items form one message with the item after them, since the API takes neither without
//! the other. The raw form of a message is therefore one or more items with commas between them.

use crate::json::{self, Object};
use crate::model::{Digest, Kind, Level, Message, Part, Role, Tenure};
use crate::wire::codec::{Edit, ToolAnswer};
use crate::wire::content::{self, MOST_BLOCKS, Side};
use crate::wire::tools;

/// One part for each item, in order, and then the unknown blocks of a message. [`edit`] relies on
/// this. The last item gives the role.
pub fn decode(raw: &str) -> Option<Message> {
    let list = format!("[{raw}]");
    let items = json::items(&list)?;
    if items.len() > MOST_BLOCKS {
        return None;
    }
    let mut message = Message::default();
    for item in items {
        let item = content::message(item)?;
        add_ties(&mut message, &item);
        message.role = add_parts(&mut message.parts, item);
    }
    Some(message)
}

/// Only the last item can change, since the reasoning before it is sealed.
pub fn edit(edit: &Edit<'_>) -> String {
    if !edit.changes_text() {
        return edit.raw.to_owned();
    }
    let list = format!("[{}]", edit.raw);
    let items = json::items(&list).unwrap_or_default();
    let Some((last, reasoning)) = items.split_last() else {
        return edit.raw.to_owned();
    };
    let mut item = Object::of(last);
    if let Some(level) = edit.level(reasoning.len()) {
        replace_text(&mut item, level);
    }
    if let Some(head) = edit.head {
        let content = content::add(item.get("content"), head, Side::Head, text_type(&item));
        item.set("content", content);
    }
    [reasoning, &[&item.json()]].concat().join(",")
}

pub fn result(answer: &ToolAnswer<'_>) -> String {
    let id = json::quote(answer.call_id);
    let output = answer.content("input_text");
    format!(r#"{{"type":"function_call_output","call_id":{id},"output":{output}}}"#)
}

fn add_ties(message: &mut Message, item: &Object<'_>) {
    match item.word("type") {
        "additional_tools" | "tool_search_output" | "mcp_list_tools" => {
            message.ties.tenure = Tenure::Declaration;
            message.ties.declares = tools::names(item.get("tools"));
        }
        "configuration_update" => message.ties.tenure = Tenure::Setting(setting_name(item)),
        _ => {}
    }
}

/// Adds the parts of one item, and returns its role.
fn add_parts(parts: &mut Vec<Part>, item: Object<'_>) -> Role {
    if let Some(role) = role_of_message(&item) {
        parts.push(content::read(Kind::Text, item.get("content")));
        parts.extend(content::unknown_blocks(item.get("content")));
        return role;
    }
    match item.word("type") {
        "additional_tools" => {
            let declarations = tools::in_prompt(item.get("tools").unwrap_or_default());
            parts.push(Part::new(Kind::Opaque, declarations));
            Role::System
        }
        "reasoning" => {
            parts.push(reasoning_part(&item));
            Role::Assistant
        }
        "function_call" | "custom_tool_call" => {
            let arguments = item.text(arguments_key(&item));
            parts.push(Part::call(
                item.text("call_id"),
                item.text("name"),
                arguments,
            ));
            Role::Assistant
        }
        kind if kind.ends_with("_output") || kind.ends_with("_response") => {
            parts.push(result_part(item));
            Role::Tool
        }
        "compaction" | "compaction_summary" => {
            parts.push(content::opaque(item));
            Role::Summary
        }
        // A reference nearly always stands for something that the model said.
        kind if kind.contains("_call") || kind.starts_with("mcp_") || kind == "item_reference" => {
            add_built_in_call(parts, item);
            Role::Assistant
        }
        _ => {
            parts.push(content::opaque(item));
            Role::Other
        }
    }
}

/// `None` for an item that is no plain message.
fn role_of_message(item: &Object<'_>) -> Option<Role> {
    if !matches!(item.word("type"), "message" | "") {
        return None;
    }
    match item.word("role") {
        "system" | "developer" => Some(Role::System),
        "user" => Some(Role::User),
        "assistant" => Some(Role::Assistant),
        _ => None,
    }
}

fn reasoning_part(item: &Object<'_>) -> Part {
    let summary = content::read(Kind::Text, item.get("summary")).text;
    let thoughts = content::read(Kind::Text, item.get("content")).text;
    Part {
        unreadable_tokens: content::encrypted_tokens(item.word("encrypted_content")),
        ..Part::new(Kind::SealedReasoning, summary + &thoughts)
    }
}

/// A result whose output is not text, such as a screenshot, is only carried.
fn result_part(item: Object<'_>) -> Part {
    let kind = item.word("type");
    let has_text = item
        .get("output")
        .is_some_and(|output| !output.starts_with('{'));
    if kind == "shell_call_output" {
        Part {
            id: item.text("call_id"),
            ..Part::new(Kind::Result, shell_output(&item))
        }
    } else if kind.ends_with("_output") && has_text {
        Part {
            id: item.string("call_id").unwrap_or_else(|| item.text("id")),
            ..content::read(Kind::Result, item.get("output"))
        }
    } else {
        Part {
            id: item.text("call_id"),
            ..content::opaque(item)
        }
    }
}

fn shell_output(item: &Object<'_>) -> String {
    let streams: Vec<String> = item
        .objects("output")
        .flat_map(|command| [command.text("stdout"), command.text("stderr")])
        .filter(|text| !text.is_empty())
        .collect();
    streams.join("\n")
}

/// A call of a built-in tool may hold its own output. That becomes a text, so it can be shortened.
fn add_built_in_call(parts: &mut Vec<Part>, mut item: Object<'_>) {
    if let Some(output) = item.string("output") {
        parts.push(Part::new(Kind::Text, output));
        item.remove("output");
    }
    let kind = item.word("type").to_owned();
    let refers_to = if kind == "item_reference" {
        item.string("id")
    } else {
        None
    };
    parts.push(Part {
        id: item.text("call_id"),
        name: kind,
        refers_to,
        ..content::opaque(item)
    });
}

/// Names the setting that an update changes, by its keys and the keys within them.
fn setting_name(update: &Object<'_>) -> Digest {
    let mut keys = Vec::new();
    for (key, value) in update.fields() {
        if !matches!(key, "type" | "id") && !key.contains("metadata") {
            keys.extend(json::fields(value).into_iter().map(|(inner, _)| inner));
            keys.push(key);
        }
    }
    Digest::of(keys)
}

fn replace_text(item: &mut Object<'_>, level: &Level) {
    let text = level.text().map(|new| &*new.text);
    match item.word("type") {
        "function_call" | "custom_tool_call" => {
            item.set(arguments_key(item), json::quote(text.unwrap_or("{}")));
        }
        "shell_call_output" => {
            // The last command stands for all, and keeps its outcome.
            let mut command = Object::of(item.items("output").pop().unwrap_or_default());
            command.set("stdout", json::quote(text.unwrap_or_default()));
            command.set("stderr", r#""""#);
            item.set("output", json::array([command.json()]));
        }
        _ => {
            let key = if item.has("output") {
                "output"
            } else {
                "content"
            };
            item.set(key, content::change(item.get(key), level, text_type(item)));
        }
    }
}

fn text_type(item: &Object<'_>) -> &'static str {
    if item.word("role") == "assistant" {
        "output_text"
    } else {
        "input_text"
    }
}

fn arguments_key(call: &Object<'_>) -> &'static str {
    if call.word("type") == "custom_tool_call" {
        "input"
    } else {
        "arguments"
    }
}
