//! Reading and rewriting a Responses request. Reasoning items form one message with the item after them.

use crate::json::{self, Object};
use crate::model::{Digest, Envelope, Kind, Message, Part, Role, Tenure};
use crate::wire::content::{self, Side};
use crate::wire::write::{Draft, Piece};
use crate::wire::{markers, tools};

const MOST_IN_A_RUN: usize = 10_000;

pub fn envelope(fields: &Object<'_>) -> Envelope {
    let tools = tools::envelope(fields);
    Envelope {
        has_unseen_input: tools.has_unseen_input || fields.has("prompt"),
        model: fields.string("model"),
        user: crate::wire::openai_user(fields),
        stream: fields.is_true("stream"),
        max_output: fields.number("max_output_tokens"),
        forces_tool: fields.word("tool_choice") == "required"
            || !fields.object("tool_choice").is_empty(),
        pins_tool_choice: fields.word("tool_choice") == "none"
            || !fields.object("tool_choice").is_empty(),
        // A background reply is fetched later, out of weir's sight.
        wants_structure: fields
            .object("text")
            .object("format")
            .word("type")
            .starts_with("json")
            || fields.is_true("background"),
        // A stored prompt may bring tools that weir's would replace.
        excludes_tools: fields.has("prompt") || fields.is_true("background"),
        is_continuation: fields.has("previous_response_id") || fields.has("conversation"),
        continues: fields.string("previous_response_id"),
        is_kept: fields.get("store") != Some("false")
            && !fields.is_true("background")
            && !fields.has("conversation"),
        ..tools
    }
}

/// One part for each item, in order, and then the unknown blocks of a message. `edit` relies on this.
pub fn decode(raw: &str) -> Option<Message> {
    let run = format!("[{raw}]");
    let mut message = Message::default();
    for item in json::items(&run).filter(|items| items.len() <= MOST_IN_A_RUN)? {
        let item = content::message(item)?;
        let id = item.text("call_id");
        if matches!(
            item.word("type"),
            "additional_tools" | "tool_search_output" | "mcp_list_tools"
        ) {
            message.ties.tenure = Tenure::Declaration;
            message.ties.declares = tools::names(item.get("tools"));
        }
        let (role, part) = match (item.word("type"), item.word("role")) {
            ("message" | "", role @ ("system" | "developer" | "user" | "assistant")) => {
                message
                    .parts
                    .push(content::read(Kind::Text, item.get("content")));
                message
                    .parts
                    .extend(content::unknown_blocks(item.get("content")));
                message.role = match role {
                    "user" => Role::User,
                    "assistant" => Role::Assistant,
                    _ => Role::System,
                };
                continue;
            }
            ("additional_tools", _) => (
                Role::System,
                Part::new(
                    Kind::Opaque,
                    tools::in_prompt(item.get("tools").unwrap_or_default()),
                ),
            ),
            ("configuration_update", _) => {
                message.ties.tenure = Tenure::Setting(setting_name(&item));
                (Role::Other, content::opaque(item.clone()))
            }
            ("reasoning", _) => {
                let unreadable_tokens = content::encrypted_tokens(item.word("encrypted_content"));
                let text = ["summary", "content"]
                    .map(|key| content::read(Kind::Text, item.get(key)).text)
                    .concat();
                (
                    Role::Assistant,
                    Part {
                        unreadable_tokens,
                        ..Part::new(Kind::SealedReasoning, text)
                    },
                )
            }
            ("function_call" | "custom_tool_call", _) => (
                Role::Assistant,
                Part::call(id, item.text("name"), item.text(arguments_key(&item))),
            ),
            ("shell_call_output", _) => {
                let streams = item
                    .items("output")
                    .into_iter()
                    .map(Object::of)
                    .flat_map(|run| [run.text("stdout"), run.text("stderr")]);
                (
                    Role::Tool,
                    Part {
                        id,
                        ..Part::new(
                            Kind::Result,
                            streams
                                .filter(|text| !text.is_empty())
                                .collect::<Vec<_>>()
                                .join("\n"),
                        )
                    },
                )
            }
            (kind, _)
                if kind.ends_with("_output")
                    && item
                        .get("output")
                        .is_some_and(|output| !output.starts_with('{')) =>
            {
                let id = item.string("call_id").unwrap_or_else(|| item.text("id"));
                (
                    Role::Tool,
                    Part {
                        id,
                        ..content::read(Kind::Result, item.get("output"))
                    },
                )
            }
            (kind, _) if kind.ends_with("_output") || kind.ends_with("_response") => (
                Role::Tool,
                Part {
                    id,
                    ..content::opaque(item.clone())
                },
            ),
            ("compaction" | "compaction_summary", _) => {
                (Role::Summary, content::opaque(item.clone()))
            }
            // A reference nearly always stands for something that the model said.
            (kind, _)
                if kind.contains("_call")
                    || kind.starts_with("mcp_")
                    || kind == "item_reference" =>
            {
                let mut call = item.clone();
                if let Some(output) = item.string("output") {
                    message.parts.push(Part::new(Kind::Text, output));
                    call.remove("output");
                }
                let refers_to = item.string("id").filter(|_| kind == "item_reference");
                (
                    Role::Assistant,
                    Part {
                        id,
                        name: kind.to_owned(),
                        refers_to,
                        ..content::opaque(call)
                    },
                )
            }
            _ => (Role::Other, content::opaque(item.clone())),
        };
        message.role = role;
        message.parts.push(part);
    }
    Some(message)
}

/// Names what an update sets, by its keys and theirs.
fn setting_name(update: &Object<'_>) -> Digest {
    let settings = update
        .fields()
        .filter(|(key, _)| !matches!(*key, "type" | "id") && !key.contains("metadata"));
    Digest::of(settings.flat_map(|(key, value)| {
        json::fields(value)
            .into_iter()
            .map(|(inner, _)| inner)
            .chain([key])
    }))
}

pub fn edit(piece: &Piece<'_>) -> String {
    let run = format!("[{}]", piece.raw);
    let items = json::items(&run).unwrap_or_default();
    let Some((last, reasoning)) = items
        .split_last()
        .filter(|_| piece.head.is_some() || !piece.levels.is_empty())
    else {
        return piece.raw.to_owned();
    };
    let mut item = Object::of(last);
    let block_type = if item.word("role") == "assistant" {
        "output_text"
    } else {
        "input_text"
    };
    if let Some(level) = piece.level(reasoning.len()) {
        let text = piece.new_text(reasoning.len());
        let (key, value) = match item.word("type") {
            "function_call" | "custom_tool_call" => {
                (arguments_key(&item), json::quote(text.unwrap_or("{}")))
            }
            "shell_call_output" => {
                let last = Object::of(item.items("output").pop().unwrap_or_default());
                (
                    "output",
                    json::array([last
                        .with("stdout", json::quote(text.unwrap_or_default()))
                        .with("stderr", r#""""#)
                        .json()]),
                )
            }
            _ if item.has("output") => (
                "output",
                content::change(item.get("output"), level, block_type),
            ),
            _ => (
                "content",
                content::change(item.get("content"), level, block_type),
            ),
        };
        item.set(key, value);
    }
    if let Some(head) = piece.head {
        item.set(
            "content",
            content::add(item.get("content"), head, Side::Head, block_type),
        );
    }
    [reasoning, &[&item.json()]].concat().join(",")
}

pub fn finish(draft: &mut Draft<'_>) {
    let Draft {
        source,
        view,
        extras,
        fields,
        system,
        ..
    } = draft;
    if let Some(facts) = &view.facts {
        let prompts = system
            .iter_mut()
            .zip(&source.system)
            .take_while(|(_, entry)| entry.role() == Role::System);
        let last = prompts
            .filter(|(_, entry)| entry.measure.ties.tenure == Tenure::History)
            .last();
        // An item would pile up in a history that the upstream keeps; instructions do not carry over.
        match last.filter(|_| !source.request.envelope.is_continuation) {
            Some((prompt, _)) => {
                *prompt =
                    content::add_to_message(prompt, &facts.text, Side::Tail, "input_text").into()
            }
            None => fields.set(
                "instructions",
                content::add(
                    fields.get("instructions"),
                    &facts.text,
                    Side::Tail,
                    "input_text",
                ),
            ),
        }
    }
    if view.forbids_tools {
        fields.set("tool_choice", r#""none""#);
    }
    if let Some(limit) = view.max_output {
        fields.set("max_output_tokens", limit.to_string());
    }
    if let Some(id) = extras.continues {
        fields.set("previous_response_id", json::quote(id));
    }
    if extras.instruction.is_some() {
        ["stream", "stream_options"]
            .iter()
            .for_each(|key| fields.remove(key));
        fields.set("store", "false");
    }
    markers::follow(draft, "input_text");
}

fn arguments_key(call: &Object<'_>) -> &'static str {
    if call.word("type") == "custom_tool_call" {
        "input"
    } else {
        "arguments"
    }
}
