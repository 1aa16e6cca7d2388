//! Codex. It takes its base URL from its settings alone, never from a variable. Its logs are under `~/.codex/sessions`.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use figment::providers::Toml;
use serde_json::{Value, json};

use super::Agent;
use super::habits::{self, Habits, Tag};
use super::launch::{self, BaseUrls, Launch, Launcher};
use super::log::{self, Call, Compaction, Logs, Siblings, Thread, text_of, tokens};
use crate::model::{Api, Digest};

const BASE_URL: &str = "openai_base_url";
/// A fork of a fork is followed back this far.
const MOST_ANCESTORS: usize = 16;

pub static AGENT: Agent = Agent {
    command: "codex",
    user_agent: "codex",
    run_headers: &["session-id", "session_id"],
    habits: Habits {
        tags: &[
            ("environment_context", Tag::Setting),
            ("user_instructions", Tag::Setting),
            ("skill", Tag::Standing),
            ("turn_aborted", Tag::Notice),
        ],
        rule_tags: &[(r"# AGENTS\.md instructions", "INSTRUCTIONS")],
        kept_tools: &["update_plan"],
        core_tools: &[
            "exec_command",
            "shell_command",
            "write_stdin",
            "apply_patch",
            "view_image",
            "*_agent",
        ],
        question_tools: &["request_user_input"],
        declines: &["(?:exec command |patch )?rejected by user"],
        ..habits::NONE
    },
    launcher: Launcher {
        base_urls,
        redirect,
    },
    logs: Logs {
        places: || vec![launch::folder("CODEX_HOME", ".codex").join("sessions")],
        api: Api::Responses,
        read: |row, rows, siblings| {
            (matches!(row["type"].as_str()?, "session_meta" | "response_item")
                && row["payload"].is_object())
            .then(|| {
                let inherited = inherited(row, siblings, MOST_ANCESTORS);
                threads(
                    inherited.is_none(),
                    inherited.into_iter().flatten().chain(rows),
                )
            })
        },
        query: None,
    },
};

fn base_urls(arguments: &[OsString]) -> Result<BaseUrls<Option<String>>> {
    let (home, options) = (launch::folder("CODEX_HOME", ".codex"), options(arguments));
    let profile_at = |nth: usize| match options[nth]
        .strip_prefix("--profile")
        .or(options[nth].strip_prefix("-p"))?
    {
        "" => options.get(nth + 1).map(String::as_str),
        attached => Some(attached.trim_start_matches('=')),
    };
    let mut profiles: Vec<&str> = (0..options.len()).filter_map(profile_at).collect();
    profiles.dedup();
    let ignores_config = options.iter().any(|word| word == "--ignore-user-config");
    ensure!(
        profiles.len() + usize::from(ignores_config) <= 1,
        "its arguments choose more than one file of settings"
    );

    // Each overrides those before it.
    let layers = [PathBuf::from("/etc/codex/config.toml")]
        .into_iter()
        .chain((!ignores_config).then(|| home.join("config.toml")))
        .chain(
            profiles
                .iter()
                .map(|name| home.join(format!("{name}.config.toml"))),
        );
    let mut openai = None;
    for file in layers {
        let settings = launch::settings::<Toml>(&file, BASE_URL)?;
        let in_table = |name: &&str| settings.contains(&format!("profiles.{name}.{BASE_URL}"));
        ensure!(
            !profiles.iter().any(in_table),
            "{} has a table for that profile",
            file.display()
        );
        openai = settings.extract_inner::<String>(BASE_URL).ok().or(openai);
    }
    Ok(BaseUrls {
        openai: openai.filter(|url| !url.is_empty()),
        ..BaseUrls::default()
    })
}

fn redirect(launch: &mut Launch, weir: &BaseUrls<String>) -> Result<()> {
    let options = options(&launch.arguments);
    if !options.iter().any(|word| {
        word.split_once(BASE_URL)
            .is_some_and(|(_, rest)| rest.trim_start().starts_with('='))
    }) {
        // A subcommand's own `-c` replaces those before it, so this one goes beside the last.
        let at = options
            .iter()
            .rposition(|word| word.starts_with("-c") || word.starts_with("--config"))
            .unwrap_or(0);
        launch.arguments.insert(
            at,
            format!("--config={BASE_URL}={}", json!(weir.openai)).into(),
        );
    }
    Ok(())
}

fn options(arguments: &[OsString]) -> Vec<String> {
    arguments
        .iter()
        .map(|word| word.to_string_lossy().into_owned())
        .take_while(|word| word != "--")
        .collect()
}

/// The rows of the parent's log that a fork only points to. `None` where that log is missing.
fn inherited(heading: &Value, siblings: Siblings<'_>, ancestors: usize) -> Option<Vec<Value>> {
    let base = &heading["payload"]["history_base"];
    let Some(parent) = base["thread_id"].as_str() else {
        return Some(Vec::new());
    };
    let (text, end) = (siblings(parent)?, base["end_ordinal_exclusive"].as_u64());
    let mut rows = inherited(
        &log::rows(&text).next()?,
        siblings,
        ancestors.checked_sub(1)?,
    )?;
    rows.extend(log::rows(&text).take_while(|row| end.is_none() || row["ordinal"].as_u64() < end));
    Some(rows)
}

fn threads(lacks_its_start: bool, rows: impl Iterator<Item = Value>) -> Vec<Thread> {
    let (mut log, mut left) = (
        Thread {
            lacks_its_start,
            ..Thread::default()
        },
        Vec::new(),
    );
    let (mut run, mut model, mut total) = (Value::Null, Value::Null, Value::Null);
    // Where each of the user's turns begins, and how many messages there were at the last count of tokens.
    let (mut turns, mut counted) = (Vec::new(), 0);
    // A fork copies rows under new times, so a call is known by all that came before it.
    let mut so_far = Digest::default();
    for mut row in rows {
        let payload = row["payload"].take();
        match row["type"].as_str().unwrap_or_default() {
            "session_meta" => run = payload["id"].clone(),
            "turn_context" => model = payload["model"].clone(),
            "response_item" => {
                so_far = so_far.with(&payload.to_string());
                log.messages.extend(item(payload));
            }
            "event_msg" if payload["type"] == "user_message" => turns.push(
                log.messages.len()
                    - usize::from(
                        log.messages
                            .last()
                            .is_some_and(|last| last["role"] == "user"),
                    ),
            ),
            "event_msg" if payload["type"] == "thread_rolled_back" => {
                let kept = turns.len().saturating_sub(tokens(&payload["num_turns"]));
                let Some(length) = turns.drain(kept..).next() else {
                    continue;
                };
                log::leave(&mut left, || log.clone());
                log.messages.truncate(length);
                log.calls.retain(|call| call.at < length);
                log.compactions.retain(|compaction| compaction.at <= length);
                counted = log.messages.len();
            }
            // A count is repeated when the rate limits change.
            "event_msg" if payload["type"] == "token_count" && payload["info"].is_object() => {
                let (usage, new_total) = (
                    &payload["info"]["last_token_usage"],
                    &payload["info"]["total_token_usage"],
                );
                if counted == log.messages.len() || (!new_total.is_null() && *new_total == total) {
                    continue;
                }
                let reply =
                    (counted..log.messages.len()).find(|at| is_the_models(&log.messages[*at]));
                let at = reply
                    .filter(|at| log.calls.last().is_none_or(|last| last.at < *at))
                    .unwrap_or(log.messages.len());
                let [read, written] =
                    ["cached_input_tokens", "cache_write_input_tokens"].map(|key| &usage[key]);
                let uncached = json!(
                    tokens(&usage["input_tokens"]).saturating_sub(tokens(read) + tokens(written))
                );
                let id = json!(format!("{run} {so_far} {usage}"));
                log.calls.push(Call::new(
                    at,
                    &id,
                    &row["timestamp"],
                    &model,
                    [&uncached, read, written, &usage["output_tokens"]],
                ));
                (counted, total) = (log.messages.len(), new_total.clone());
            }
            "compacted" => {
                let summary = payload["message"].as_str().unwrap_or_default().to_owned();
                // The model's answer to the call for a summary is logged as if it were a reply.
                let is_summary = |last: &mut Value| {
                    last["role"] == "assistant" && summary.ends_with(&text_of(&last["content"]))
                };
                log.messages.pop_if(is_summary);
                log.calls.retain(|call| call.at < log.messages.len());
                counted = log.messages.len();
                let replacement = match payload["replacement_history"].as_array() {
                    Some(items) => items.iter().cloned().filter_map(item).collect(),
                    None => vec![json!({"role": "user", "content": summary})],
                };
                log.compactions
                    .retain(|earlier| earlier.at <= log.messages.len());
                log.compactions.push(Compaction {
                    at: log.messages.len(),
                    replacement,
                    summary,
                });
            }
            _ => {}
        }
    }
    left.push(log);
    left
}

/// Without what Codex keeps for itself.
fn item(mut payload: Value) -> Option<Value> {
    payload
        .as_object_mut()?
        .retain(|key, _| !key.starts_with("internal_"));
    (payload["type"] != "ghost_snapshot").then_some(payload)
}

fn is_the_models(item: &Value) -> bool {
    item["role"] == "assistant"
        || item["type"]
            .as_str()
            .is_some_and(|kind| kind == "reasoning" || kind.ends_with("_call"))
}
