//! Reading and rewriting a Messages request.

use std::borrow::Cow;

use super::markers;
use crate::engine::plan::Change;
use crate::json::{self, Object};
use crate::model::{Kind, Message, Part, Role};
use crate::wire::content::{self, Side};
use crate::wire::write::{Additions, Messages, Piece};
use crate::wire::{Envelope, Format};

/// The least that `thinking.budget_tokens` may be.
const SMALLEST_THINKING_BUDGET: usize = 1024;

pub fn envelope(fields: &Object<'_>) -> Envelope {
    let tools = crate::wire::tools(fields);
    Envelope {
        model: fields.string("model"),
        user: fields.object("metadata").string("user_id").and_then(lasting_user),
        stream: fields.is_true("stream"),
        max_output: fields.number("max_tokens"),
        system: fields.get("system").map(|system| content::read(Kind::Text, Some(system)).text),
        tools: tools.iter().map(|tool| tool.text("name")).collect(),
        has_hosted_tools: fields.has("mcp_servers") || tools.iter().any(|tool| !tool.has("input_schema")),
        forces_tool: matches!(fields.object("tool_choice").word("type"), "any" | "tool"),
        wants_structure: fields.has("output_format")
            || fields.has("prefill")
            || fields.object("output_config").has("format"),
        ..Envelope::default()
    }
}

/// The part of a user id that stays from one conversation to the next.
fn lasting_user(id: String) -> Option<String> {
    const CHANGING: [&str; 5] = ["session", "sessionid", "conversationid", "threadid", "requestid"];
    let Some(parts) = Object::parse(&id) else {
        let lasting = crate::text::pattern!(r"^(user_.*_account_.*)_session_.*$|^(.+)_session_[0-9a-f-]{36}$");
        return Some(lasting.replace(&id, "$1$2").into_owned());
    };
    let mut lasting: Vec<(&str, &str)> = parts
        .fields()
        .filter(|(key, value)| {
            !CHANGING.contains(&&*crate::text::words::bare(key)) && !matches!(*value, "null" | r#""""#)
        })
        .collect();
    lasting.sort_unstable();
    match lasting[..] {
        [] => None,
        // One account is one person, on whichever device.
        [(_, only)] | [("account_uuid", only), ("device_id", _)] => {
            Some(json::string(only).unwrap_or_else(|| only.to_owned()))
        }
        _ => Some(lasting.into_iter().collect::<Object<'_>>().json()),
    }
}

/// The parts are: all text and attachments, then each other block in order. `edit` relies on this.
pub fn decode(raw: &str) -> Option<Message> {
    let message = content::message(raw)?;
    let blocks: Vec<Object<'_>> = message.items("content").into_iter().map(Object::of).collect();
    let own = if blocks.is_empty() {
        content::read(Kind::Text, message.get("content"))
    } else {
        content::gather(Kind::Text, &blocks)
    };
    let mut parts = vec![own];
    parts.extend(blocks.into_iter().filter(is_own_part).map(block_part));
    let has_results = parts.iter().any(|part| part.kind == Kind::Result);
    // Some agents append notices to tool results. Those are not the user speaking.
    let spoken = parts[0].text.trim();
    let is_silent =
        spoken.is_empty() || (spoken.starts_with("<system-reminder>") && spoken.ends_with("</system-reminder>"));
    let role = match message.word("role") {
        "user" if has_results && is_silent => Role::Tool,
        "user" => Role::User,
        "assistant" => Role::Assistant,
        "system" => Role::System,
        _ => return None,
    };
    Some(Message { role, parts })
}

fn is_own_part(block: &Object<'_>) -> bool {
    block.word("type").ends_with("tool_result") || !(content::is_text(block) || content::is_attachment(block))
}

fn block_part(block: Object<'_>) -> Part {
    match block.word("type") {
        "tool_use" => {
            Part::call(block.text("id"), block.text("name"), json::compact(block.get("input").unwrap_or("{}")))
        }
        "tool_result" => Part { id: block.text("tool_use_id"), ..content::read(Kind::Result, block.get("content")) },
        "thinking" | "redacted_thinking" => Part {
            unreadable_tokens: content::encrypted_tokens(block.word("data")),
            ..Part::new(Kind::BoundReasoning, block.text("thinking"))
        },
        _ => {
            let (id, name) = (block.string("tool_use_id").unwrap_or_else(|| block.text("id")), block.text("name"));
            Part { id, name, ..content::opaque(block) }
        }
    }
}

pub fn edit(piece: &Piece<'_>) -> String {
    let message = Object::of(piece.raw);
    if piece.edits.is_empty() && piece.head.is_none() && !piece.raw.contains("thinking\"") {
        return piece.raw.to_owned();
    }
    let mut part = 0;
    let edited = blocks(message.get("content")).into_iter().filter_map(|raw| {
        let block = Object::of(&raw);
        if !is_own_part(&block) {
            return Some(raw.into_owned());
        }
        part += 1;
        match (block.word("type"), piece.change(part)) {
            ("thinking" | "redacted_thinking", _) if piece.is_stale => None,
            (_, Some(Change::Remove)) => None,
            ("tool_result", Some(change)) => {
                Some(block.clone().with("content", content::change(block.get("content"), change, "text")).json())
            }
            ("tool_use", Some(change)) => Some(block.clone().with("input", change.text().unwrap_or("{}")).json()),
            _ => Some(raw.into_owned()),
        }
    });
    let mut content = json::array(edited);
    if let Some(change) = piece.change(0) {
        content = content::change(Some(&content), change, "text");
    }
    if let Some(head) = piece.head {
        content = content::add(Some(&content), head, Side::Head, "text");
    }
    if content == "[]" {
        content = json::array([content::text_block("text", "…")]);
    }
    message.with("content", content).json()
}

/// Content as blocks, however it was spelled.
pub fn blocks(content: Option<&str>) -> Vec<Cow<'_, str>> {
    match content.and_then(json::items) {
        Some(blocks) => blocks.into_iter().map(Cow::Borrowed).collect(),
        None => content
            .filter(|text| !json::escaped(text).is_empty())
            .map(|text| format!(r#"{{"type":"text","text":{text}}}"#).into())
            .into_iter()
            .collect(),
    }
}

pub fn finish<'a>(fields: &mut Object<'a>, messages: &mut Messages<'a>, additions: &Additions<'a>) {
    if let Some(facts) = additions.facts {
        let system = json::array(blocks(fields.get("system")));
        fields.set("system", content::add(Some(&system), facts, Side::Tail, "text"));
    }
    if additions.forbids_tools {
        fields.set("tool_choice", r#"{"type":"none"}"#);
    }
    if let Some(limit) = additions.max_output {
        limit_output(fields, limit, additions.instruction.is_some());
    }
    join_results(&mut messages.history);
    markers::place(fields, messages, additions.marks_cache);
    if let Some(instruction) = additions.instruction {
        ["stream", "stop_sequences"].iter().for_each(|key| fields.remove(key));
        match messages.history.last_mut().filter(|last| Object::of(last).word("role") == "user") {
            Some(last) => {
                let message = Object::of(last);
                let content =
                    content::add(Some(&json::array(blocks(message.get("content")))), instruction, Side::Tail, "text");
                *last = message.with("content", content).json().into();
            }
            None => messages.history.push(super::Messages.user_message(instruction).into()),
        }
    }
}

/// The limit has to exceed the thinking budget. A job leaves that budget alone, since a change would miss the cache.
fn limit_output(fields: &mut Object<'_>, limit: usize, is_job: bool) {
    if fields.object("thinking").number("budget_tokens").is_some_and(|budget| budget >= limit) {
        if is_job {
            return;
        }
        match limit > SMALLEST_THINKING_BUDGET {
            true => {
                let budget = (limit / 2).max(SMALLEST_THINKING_BUDGET).to_string();
                fields.set("thinking", fields.object("thinking").with("budget_tokens", budget).json());
            }
            false => fields.remove("thinking"),
        }
    }
    fields.set("max_tokens", limit.to_string());
}

/// All results of one turn belong in one message: weir's, then the client's.
fn join_results(history: &mut Vec<Cow<'_, str>>) {
    history.dedup_by(|next, results| {
        // What has been joined is written without this spelling, so it is not joined again.
        let message = if results.starts_with(super::RESULTS_OPENING) { Object::of(next) } else { Object::default() };
        let theirs = message.items("content");
        let joins = theirs.first().is_some_and(|block| Object::of(block).word("type") == "tool_result");
        if joins {
            let content = json::array(Object::of(results).items("content").into_iter().chain(theirs));
            *results = message.clone().with("content", content).json().into();
        }
        joins
    });
}
