//! Reading and rewriting a Messages request.

use super::order;
use crate::json::{self, Object};
use crate::model::{Digest, Envelope, Kind, Level, Message, Part, Role, Tenure, Ties};
use crate::wire::content::{self, Side};
use crate::wire::write::{Draft, Piece};
use crate::wire::{markers, tools};

/// The least that `thinking.budget_tokens` may be.
const SMALLEST_THINKING_BUDGET: usize = 1024;

pub fn envelope(fields: &Object<'_>) -> Envelope {
    let tools = tools::envelope(fields);
    Envelope {
        model: fields.string("model"),
        user: fields
            .object("metadata")
            .string("user_id")
            .map(lasting_user),
        stream: fields.is_true("stream"),
        max_output: fields.number("max_tokens"),
        has_hosted_tools: tools.has_hosted_tools || fields.has("mcp_servers"),
        forces_tool: matches!(fields.object("tool_choice").word("type"), "any" | "tool"),
        pins_tool_choice: matches!(fields.object("tool_choice").word("type"), "none" | "tool"),
        wants_structure: fields.has("output_format")
            || fields.has("prefill")
            || fields.object("output_config").has("format"),
        excludes_tools: fields.has("prefill"),
        is_continuation: fields.has("thread"),
        ..tools
    }
}

/// Claude Code's id without the part that changes with each conversation. Any other id stays whole.
fn lasting_user(id: String) -> String {
    let parts = Object::of(&id);
    let is_its_key =
        |(key, _): (&str, &str)| matches!(key, "device_id" | "account_uuid" | "session_id");
    if parts.fields().all(is_its_key) && parts.has("device_id") && parts.has("session_id") {
        // One account is one person, on whichever device.
        let lasting = ["account_uuid", "device_id"]
            .map(|key| parts.text(key))
            .into_iter()
            .find(|part| !part.is_empty());
        return lasting.unwrap_or(id.clone());
    }
    let older_form = crate::text::pattern!(
        r"^(user_[0-9a-f]{64}_account_(?:[0-9a-f-]{36})?)_session_[0-9a-f-]{36}$"
    );
    older_form.replace(&id, "$1").into_owned()
}

/// The parts are: all text and attachments, then each other block in order. `edit` relies on this.
pub fn decode(raw: &str) -> Option<Message> {
    let message = content::message(raw)?;
    let blocks: Vec<Object<'_>> = message
        .items("content")
        .into_iter()
        .map(Object::of)
        .collect();
    let own = if blocks.is_empty() {
        content::read(Kind::Text, message.get("content"))
    } else {
        content::gather(Kind::Text, &blocks)
    };
    let (mut parts, ties) = (vec![own], ties(&message, &blocks));
    parts.extend(blocks.into_iter().filter(is_own_part).map(block_part));
    let has_results = parts.iter().any(|part| part.kind == Kind::Result);
    // Some agents append notices to tool results. Those are not the user speaking.
    let spoken = parts[0].text.trim();
    let is_silent = spoken.is_empty()
        || (spoken.starts_with("<system-reminder>") && spoken.ends_with("</system-reminder>"));
    let role = match message.word("role") {
        "user" if has_results && is_silent => Role::Tool,
        "user" => Role::User,
        "assistant" => Role::Assistant,
        "system" => Role::System,
        _ => return None,
    };
    Some(Message {
        role,
        parts,
        ties,
        speaker: None,
    })
}

fn ties(message: &Object<'_>, blocks: &[Object<'_>]) -> Ties {
    let mut ties = Ties::default();
    if message.word("role") == "system" && message.has("output_config") {
        ties.tenure = Tenure::Setting(Digest::of(
            message.object("output_config").fields().map(|(key, _)| key),
        ));
    }
    for block in blocks {
        match block.word("type") {
            "compaction" => ties.tenure = Tenure::Summary,
            "tool_addition" | "tool_removal" => ties.tenure = Tenure::Declaration,
            _ => ties.cites |= block.items("citations").into_iter().any(counts_documents),
        }
        let (tool, found) = (block.object("tool"), block.object("content"));
        ties.declares
            .extend(tool.object("definition").string("name"));
        ties.loads.extend(
            tool.string("name")
                .filter(|_| block.word("type") == "tool_addition"),
        );
        let references = block
            .items("content")
            .into_iter()
            .chain(found.items("tool_references"));
        let is_reference = |raw: &&str| raw.len() < 1000 && raw.contains("tool_reference");
        ties.loads.extend(
            references
                .filter(is_reference)
                .filter_map(|raw| Object::of(raw).string("tool_name")),
        );
    }
    ties
}

fn counts_documents(citation: &str) -> bool {
    ["document_index", "search_result_index"]
        .iter()
        .any(|key| Object::of(citation).has(key))
}

fn is_own_part(block: &Object<'_>) -> bool {
    block.word("type").ends_with("tool_result")
        || !(content::is_text(block) || content::is_attachment(block))
}

fn block_part(block: Object<'_>) -> Part {
    match block.word("type") {
        "tool_use" => Part::call(
            block.text("id"),
            block.text("name"),
            json::compact(block.get("input").unwrap_or("{}")),
        ),
        "tool_result" => Part {
            id: block.text("tool_use_id"),
            is_error: block.is_true("is_error"),
            ..content::read(Kind::Result, block.get("content"))
        },
        "thinking" | "redacted_thinking" => Part {
            unreadable_tokens: content::encrypted_tokens(block.word("data"))
                + content::signed_tokens(block.word("signature"), block.word("thinking")),
            ..Part::new(Kind::BoundReasoning, block.text("thinking"))
        },
        _ => {
            let (id, name) = (
                block
                    .string("tool_use_id")
                    .unwrap_or_else(|| block.text("id")),
                block.text("name"),
            );
            Part {
                id,
                name,
                ..content::opaque(block)
            }
        }
    }
}

pub fn edit(piece: &Piece<'_>) -> String {
    let message = Object::of(piece.raw);
    if piece.levels.is_empty()
        && piece.head.is_none()
        && !piece.drops_citations
        && !piece.raw.contains("thinking\"")
    {
        return piece.raw.to_owned();
    }
    let mut part = 0;
    let edited = content::blocks(message.get("content"), "text")
        .into_iter()
        .filter_map(|raw| {
            let mut block = Object::of(&raw);
            if piece.drops_citations && block.items("citations").into_iter().any(counts_documents) {
                block.remove("citations");
                return Some(block.json());
            }
            if !is_own_part(&block) {
                return Some(raw.into_owned());
            }
            part += 1;
            match (block.word("type"), piece.level(part)) {
                ("thinking" | "redacted_thinking", _) if piece.is_stale => None,
                (_, Some(Level::Gone)) => None,
                ("tool_result", Some(level)) => Some(
                    block
                        .clone()
                        .with(
                            "content",
                            content::change(block.get("content"), level, "text"),
                        )
                        .json(),
                ),
                ("tool_use", Some(_)) => Some(
                    block
                        .clone()
                        .with("input", piece.new_text(part).unwrap_or("{}"))
                        .json(),
                ),
                _ => Some(raw.into_owned()),
            }
        });
    let mut content = json::array(edited);
    if let Some(level) = piece.level(0) {
        content = content::change(Some(&content), level, "text");
    }
    if let Some(head) = piece.head {
        content = content::add(Some(&content), head, Side::Head, "text");
    }
    if content == "[]" {
        content = json::array([content::text_block("text", "…")]);
    }
    message.with("content", content).json()
}

pub fn finish(draft: &mut Draft<'_>) {
    let Draft {
        source,
        view,
        extras,
        fields,
        history,
        ..
    } = draft;
    if let Some(facts) = &view.facts {
        let system = json::array(content::blocks(fields.get("system"), "text"));
        fields.set(
            "system",
            content::add(Some(&system), &facts.text, Side::Tail, "text"),
        );
    }
    if view.forbids_tools {
        fields.set("tool_choice", r#"{"type":"none"}"#);
    }
    if let Some(limit) = view.max_output {
        limit_output(fields, limit, extras.instruction.is_some());
    }
    if extras.instruction.is_some() {
        ["stream", "stop_sequences"]
            .iter()
            .for_each(|key| fields.remove(key));
    }
    order::join_results(history);
    let entries = &source.request.conversation.entries;
    if view.kept(view.gone.end() + 1).any(|index| {
        entries
            .get(index)
            .is_some_and(|entry| entry.role() == Role::System)
    }) && !view.gone.is_empty()
    {
        order::place_system_messages(history);
    }
    markers::follow(draft, "text");
    if draft.extras.marks_cache {
        markers::supply(draft);
    }
}

/// The limit has to exceed the thinking budget. A job leaves that budget alone, since a change would miss the cache.
fn limit_output(fields: &mut Object<'_>, limit: usize, is_job: bool) {
    if fields
        .object("thinking")
        .number("budget_tokens")
        .is_some_and(|budget| budget >= limit)
    {
        if is_job {
            return;
        }
        match limit > SMALLEST_THINKING_BUDGET {
            true => {
                let budget = (limit / 2).max(SMALLEST_THINKING_BUDGET).to_string();
                fields.set(
                    "thinking",
                    fields
                        .object("thinking")
                        .with("budget_tokens", budget)
                        .json(),
                );
            }
            false => fields.remove("thinking"),
        }
    }
    fields.set("max_tokens", limit.to_string());
}
