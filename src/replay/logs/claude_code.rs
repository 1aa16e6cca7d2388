//! Claude Code's logs, under `~/.claude/projects`.

use serde_json::{Value, json};

use super::{Compaction, Log, append, blocks, last_branch, sum, text_of};
use crate::model::Api;

/// A subagent's rows are a side chain, in its own file or among its parent's.
pub fn read(rows: impl Iterator<Item = Value>, is_side_chain: bool) -> Log {
    let rows = rows.filter(|row| (row["isSidechain"] == true) == is_side_chain && row["uuid"].is_string());
    let is_prompt = |row: &Value| {
        row["type"] == "user" && row["isMeta"] != true && row["message"]["content"][0]["type"] != "tool_result"
    };
    let mut log = Log::new("claude", Api::Messages);
    let mut latest_reply: Option<(Value, usize)> = None;
    for row in last_branch(rows, ["uuid", "parentUuid"], is_prompt) {
        let (message, content) = (&row["message"], blocks(&row["message"]["content"]));
        match row["type"].as_str().unwrap_or_default() {
            "user" if row["isCompactSummary"] == true => log.compactions.push(Compaction {
                at: log.messages.len(),
                replacement: vec![json!({"role": "user", "content": content})],
                summary: text_of(&message["content"]),
            }),
            "user" => log.add_blocks("user", content),
            "attachment" => log.add_blocks(
                "user",
                blocks(&row["rendered"]).iter().flat_map(|text| blocks(&text["content"])).collect(),
            ),
            // The program wrote this one itself, such as for an error.
            "assistant" if message["model"] == "<synthetic>" || content.is_empty() => {}
            // Each block of a reply has a row, and results may stand between them.
            "assistant" => match &latest_reply {
                Some((id, at)) if message["id"] == *id && !message["id"].is_null() => {
                    append(&mut log.messages[*at], content)
                }
                _ => {
                    let input = sum(
                        &message["usage"],
                        &["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"],
                    );
                    log.count_reply(&message["model"], log.messages.len(), input);
                    log.add_blocks("assistant", content);
                    latest_reply = Some((message["id"].clone(), log.messages.len() - 1));
                }
            },
            _ => {}
        }
    }
    log
}
