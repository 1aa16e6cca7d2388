//! Codex's logs, under `~/.codex/sessions`.

use serde_json::{Value, json};

use super::{Compaction, Log, sum};
use crate::model::Api;

pub fn read(rows: impl Iterator<Item = Value>) -> Log {
    let (mut log, mut model) = (Log::new("codex", Api::Responses), Value::Null);
    for mut row in rows {
        let payload = row["payload"].take();
        match row["type"].as_str().unwrap_or_default() {
            "turn_context" => model = payload["model"].clone(),
            "response_item" => log.messages.extend(item(payload)),
            "event_msg" if payload["type"] == "token_count" => {
                let first_reply = log.messages.iter().position(is_the_models).unwrap_or(log.messages.len());
                log.count_reply(&model, first_reply, sum(&payload["info"]["last_token_usage"], &["input_tokens"]));
            }
            "compacted" => {
                let summary = payload["message"].as_str().unwrap_or_default().to_owned();
                // The model's answer to the call for a summary is logged as if it were a reply.
                let is_summary = |last: &mut Value| {
                    last["role"] == "assistant" && summary.ends_with(&super::text_of(&last["content"]))
                };
                log.messages.pop_if(is_summary);
                let replacement = match payload["replacement_history"].as_array() {
                    Some(items) => items.iter().cloned().filter_map(item).collect(),
                    None => vec![json!({"role": "user", "content": summary})],
                };
                log.compactions.retain(|earlier| earlier.at <= log.messages.len());
                log.compactions.push(Compaction { at: log.messages.len(), replacement, summary });
            }
            _ => {}
        }
    }
    log
}

/// Without what Codex keeps for itself.
fn item(mut payload: Value) -> Option<Value> {
    payload.as_object_mut()?.retain(|key, _| !key.starts_with("internal_"));
    (payload["type"] != "ghost_snapshot").then_some(payload)
}

fn is_the_models(item: &Value) -> bool {
    item["role"] == "assistant"
        || item["type"].as_str().is_some_and(|kind| kind == "reasoning" || kind.ends_with("_call"))
}
