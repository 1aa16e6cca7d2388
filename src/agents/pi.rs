//! pi. It takes its base URLs from `models.json` alone, never from a variable.
//! Its logs, under `~/.pi/agent/sessions`, have one format for all providers, which is close to Messages.

use std::ffi::OsString;
use std::io::Write;

use anyhow::{Result, ensure};
use figment::providers::Json;
use figment::value::Dict;
use foldhash::HashMap;
use serde_json::{Value, json};

use super::launch::{self, BaseUrls, Launch, Launcher};
use super::log::{Call, Compaction, Logs, Thread, blocks, branches, tokens};
use super::{Agent, habits};
use crate::model::Api;

const PROVIDERS: [&str; 3] = ["openai", "anthropic", "openai-codex"];
/// Each counts only as the first word, and calls no model.
const SUBCOMMANDS: [&str; 8] = [
    "install",
    "remove",
    "uninstall",
    "update",
    "list",
    "config",
    "auth",
    "mcp",
];

/// pi's footer has a place for each extension.
const STATUS_LINE: &str = "pi.on('turn_end', async (_, context) => {
  if (context.hasUI) context.ui.setStatus('weir', (await pi.exec(WEIR, ['status'])).stdout.trim());
});
";

pub static AGENT: Agent = Agent {
    command: "pi",
    user_agent: "pi/",
    run_headers: &[],
    habits: habits::NONE,
    launcher: Launcher {
        base_urls,
        redirect,
    },
    logs: Logs {
        places: || vec![launch::folder("PI_CODING_AGENT_DIR", ".pi/agent").join("sessions")],
        api: Api::Messages,
        read: |row, rows, _| {
            (row["type"] == "session" && row["cwd"].is_string()).then(|| {
                branches(
                    rows,
                    ["id", "parentId"],
                    |row| row["message"]["role"] == "user",
                    thread,
                )
            })
        },
        query: None,
    },
};

fn base_urls(_: &[OsString]) -> Result<BaseUrls<Option<String>>> {
    let file = launch::folder("PI_CODING_AGENT_DIR", ".pi/agent").join("models.json");
    let settings = launch::settings::<Json>(&file, "baseUrl")?;
    for provider in PROVIDERS {
        let models: Vec<Dict> = settings
            .extract_inner(&format!("providers.{provider}.models"))
            .unwrap_or_default();
        ensure!(
            !models.iter().any(|model| model.contains_key("baseUrl")),
            "in {}, a model of `{provider}` has its own",
            file.display()
        );
    }
    let [openai, anthropic, chatgpt] = PROVIDERS.map(|name| {
        settings
            .extract_inner(&format!("providers.{name}.baseUrl"))
            .ok()
    });
    Ok(BaseUrls {
        openai,
        anthropic,
        chatgpt,
        google: None,
    })
}

fn redirect(launch: &mut Launch, weir: &BaseUrls<String>) -> Result<()> {
    if launch
        .arguments
        .first()
        .is_some_and(|word| SUBCOMMANDS.iter().any(|name| word == name))
    {
        return Ok(());
    }
    let moved = PROVIDERS
        .into_iter()
        .zip([&weir.openai, weir.anthropic_origin(), &weir.chatgpt])
        .filter(|(_, url)| !url.is_empty());
    let calls: String = moved
        .map(|(name, url)| {
            format!(
                "pi.registerProvider({}, {});\n",
                json!(name),
                json!({"baseUrl": url})
            )
        })
        .collect();
    let mut file = tempfile::Builder::new()
        .prefix("weir-")
        .suffix(".ts")
        .tempfile()?;
    let status = launch
        .weir
        .as_ref()
        .and_then(|weir| weir.to_str())
        .map(|weir| STATUS_LINE.replace("WEIR", &json!(weir).to_string()))
        .unwrap_or_default();
    write!(file, "export default function (pi) {{\n{calls}{status}}}\n")?;
    launch
        .arguments
        .splice(..0, ["--extension".into(), file.path().into()]);
    launch.file = Some(file);
    Ok(())
}

fn thread(rows: &[Value]) -> Thread {
    let (mut log, mut places) = (Thread::default(), HashMap::<String, usize>::default());
    for row in rows {
        places.extend(
            row["id"]
                .as_str()
                .map(|id| (id.to_owned(), log.messages.len())),
        );
        let message = &row["message"];
        let content: Vec<Value> = blocks(&message["content"])
            .iter()
            .filter_map(block)
            .collect();
        match (
            row["type"].as_str().unwrap_or_default(),
            message["role"].as_str().unwrap_or_default(),
        ) {
            ("message", "user") => log.add_blocks("user", content),
            ("message", "assistant") if !content.is_empty() => {
                // A row's id is too short to stand alone.
                let id = row["id"].as_str().map_or(Value::Null, |id| {
                    json!(format!("{id} {}", row["timestamp"]))
                });
                let counts = ["input", "cacheRead", "cacheWrite", "output"]
                    .map(|key| &message["usage"][key]);
                let mut call = Call::new(
                    log.messages.len(),
                    &id,
                    &row["timestamp"],
                    &message["model"],
                    counts,
                );
                call.usage.iter_mut().for_each(|usage| {
                    usage.written_for_long = tokens(&message["usage"]["cacheWrite1h"])
                });
                log.calls.push(call);
                log.add_blocks("assistant", content);
            }
            ("message", "toolResult") => {
                let (id, is_error) = (&message["toolCallId"], message["isError"] == true);
                log.add_blocks(
                    "user",
                    vec![json!({"type": "tool_result", "tool_use_id": id, "content": content, "is_error": is_error})],
                );
            }
            ("message", "bashExecution") if message["excludeFromContext"] != true => {
                log.add_blocks("user", blocks(&message["output"]))
            }
            ("custom_message", _) => log.add_blocks(
                "user",
                blocks(&row["content"]).iter().filter_map(block).collect(),
            ),
            ("branch_summary", _) => log.add_blocks("user", blocks(&row["summary"])),
            ("compaction", _) => {
                let (at, summary) = (
                    log.messages.len(),
                    row["summary"].as_str().unwrap_or_default().to_owned(),
                );
                let kept_from = row["firstKeptEntryId"]
                    .as_str()
                    .and_then(|id| places.get(id))
                    .map_or(at, |place| *place);
                let replacement = [json!({"role": "user", "content": summary})]
                    .into_iter()
                    .chain(log.messages[kept_from..].iter().cloned());
                log.compactions.push(Compaction {
                    at,
                    replacement: replacement.collect(),
                    summary,
                });
            }
            _ => {}
        }
    }
    log
}

fn block(block: &Value) -> Option<Value> {
    Some(match block["type"].as_str()? {
        "text" => json!({"type": "text", "text": block["text"].as_str()?}),
        "thinking" => {
            json!({"type": "thinking", "thinking": block["thinking"].as_str()?, "signature": ""})
        }
        "toolCall" => {
            json!({"type": "tool_use", "id": block["id"], "name": block["name"], "input": block["arguments"]})
        }
        "image" => {
            json!({"type": "image", "source": {"type": "base64", "media_type": block["mimeType"], "data": block["data"]}})
        }
        _ => return None,
    })
}
