//! opencode. It keeps its logs in one SQLite database.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::Agent;
use super::habits::{self, Habits};
use super::launch::{self, ANTHROPIC_VARIABLE, BY_VARIABLES, Launcher, OPENAI_VARIABLE};
use super::log::{Call, Compaction, Logs, Rows, Thread, blocks, tokens};
use crate::model::Api;

/// A row for each message, with its parts.
const QUERY: &str = "SELECT json_object('opencode_run', session_id, 'id', id, 'message', json(data), 'parts', \
    json((SELECT json_group_array(json(data) ORDER BY id) FROM part WHERE message_id = message.id))) \
    FROM message ORDER BY session_id, id";

pub static AGENT: Agent = Agent {
    command: "opencode",
    user_agent: "opencode/",
    run_headers: &["x-parent-session-id", "x-session-affinity"],
    habits: Habits {
        kept_tools: &["todowrite"],
        core_tools: &[
            "patch",
            "batch",
            "codesearch",
            "lsp",
            "todoread",
            "plan_enter",
            "plan_exit",
        ],
        question_tools: &["question"],
        declines: &["the user rejected permission to use this specific tool call"],
        ..habits::NONE
    },
    logs: Logs {
        places: || {
            vec![std::env::var_os("OPENCODE_DB").map_or_else(
                || launch::folder("XDG_DATA_HOME", ".local/share").join("opencode/opencode.db"),
                PathBuf::from,
            )]
        },
        api: Api::Messages,
        read: |row, rows, _| row["opencode_run"].is_string().then(|| threads(rows)),
        query: Some(QUERY),
    },
    launcher: Launcher {
        redirect: |launch, weir| {
            launch.set(OPENAI_VARIABLE, &weir.openai);
            launch.set(ANTHROPIC_VARIABLE, &weir.anthropic);
            Ok(())
        },
        ..BY_VARIABLES
    },
};

fn threads(rows: Rows<'_>) -> Vec<Thread> {
    let rows: Vec<Value> = rows.collect();
    rows.chunk_by(|a, b| a["opencode_run"] == b["opencode_run"])
        .map(thread)
        .collect()
}

/// Each message of the assistant is one request, and holds its tools' results too.
fn thread(rows: &[Value]) -> Thread {
    let mut log = Thread::default();
    for row in rows {
        let (message, parts) = (&row["message"], blocks(&row["parts"]));
        let of_type = |kind: &'static str| parts.iter().filter(move |part| part["type"] == kind);
        let texts: Vec<Value> = of_type("text")
            .filter_map(|part| Some(json!({"type": "text", "text": part["text"].as_str()?})))
            .collect();
        if message["role"] == "user" {
            log.add_blocks("user", texts);
        } else if message["summary"] == true {
            let summary = super::log::text_of(&json!(texts));
            log.compactions.push(Compaction {
                at: log.messages.len(),
                replacement: vec![json!({"role": "user", "content": summary})],
                summary,
            });
        } else if !texts.is_empty() || of_type("tool").next().is_some() {
            let usage = &message["tokens"];
            let output = json!(tokens(&usage["output"]) + tokens(&usage["reasoning"]));
            let counts = [
                &usage["input"],
                &usage["cache"]["read"],
                &usage["cache"]["write"],
                &output,
            ];
            log.calls.push(Call::new(
                log.messages.len(),
                &row["id"],
                &message["time"]["created"],
                &message["modelID"],
                counts,
            ));
            let calls = of_type("tool").map(|part| json!({"type": "tool_use", "id": part["callID"], "name": part["tool"], "input": part["state"]["input"]}));
            log.add_blocks("assistant", texts.into_iter().chain(calls).collect());
            let results = of_type("tool").map(|part| {
                let (output, error) = (part["state"]["output"].as_str(), part["state"]["error"].as_str());
                json!({"type": "tool_result", "tool_use_id": part["callID"], "content": output.or(error).unwrap_or_default(), "is_error": error.is_some()})
            });
            log.add_blocks("user", results.collect());
        }
    }
    log
}
