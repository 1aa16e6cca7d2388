//! pi's logs, under `~/.pi/agent/sessions`. They have one format for all providers, which is close to Messages.

use foldhash::HashMap;
use serde_json::{Value, json};

use super::{Compaction, Log, blocks, last_branch, sum};
use crate::model::Api;

pub fn read(rows: impl Iterator<Item = Value>) -> Log {
    let (mut log, mut places) = (Log::new("pi", Api::Messages), HashMap::<String, usize>::default());
    for row in last_branch(rows, ["id", "parentId"], |row| row["message"]["role"] == "user") {
        places.extend(row["id"].as_str().map(|id| (id.to_owned(), log.messages.len())));
        let message = &row["message"];
        let content: Vec<Value> = blocks(&message["content"]).iter().filter_map(block).collect();
        match (row["type"].as_str().unwrap_or_default(), message["role"].as_str().unwrap_or_default()) {
            ("message", "user") => log.add_blocks("user", content),
            ("message", "assistant") => {
                log.count_reply(
                    &message["model"],
                    log.messages.len(),
                    sum(&message["usage"], &["input", "cacheRead", "cacheWrite"]),
                );
                log.add_blocks("assistant", content);
            }
            ("message", "toolResult") => {
                let (id, is_error) = (&message["toolCallId"], message["isError"] == true);
                log.add_blocks(
                    "user",
                    vec![json!({"type": "tool_result", "tool_use_id": id, "content": content, "is_error": is_error})],
                );
            }
            ("message", "bashExecution") => log.add_blocks("user", blocks(&message["output"])),
            ("compaction", _) => {
                let (at, summary) = (log.messages.len(), row["summary"].as_str().unwrap_or_default().to_owned());
                let kept_from =
                    row["firstKeptEntryId"].as_str().and_then(|id| places.get(id)).map_or(at, |place| *place);
                let replacement = [json!({"role": "user", "content": summary})]
                    .into_iter()
                    .chain(log.messages[kept_from..].iter().cloned());
                log.compactions.push(Compaction { at, replacement: replacement.collect(), summary });
            }
            _ => {}
        }
    }
    log
}

fn block(block: &Value) -> Option<Value> {
    Some(match block["type"].as_str()? {
        "text" => json!({"type": "text", "text": block["text"].as_str()?}),
        "thinking" => json!({"type": "thinking", "thinking": block["thinking"].as_str()?, "signature": ""}),
        "toolCall" => {
            json!({"type": "tool_use", "id": block["id"], "name": block["name"], "input": block["arguments"]})
        }
        "image" => {
            json!({"type": "image", "source": {"type": "base64", "media_type": block["mimeType"], "data": block["data"]}})
        }
        _ => return None,
    })
}
