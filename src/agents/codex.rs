//! Codex. It takes its base URL from its settings alone, never from a variable. Its logs are under `~/.codex/sessions`.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use figment::providers::Toml;
use serde_json::{Value, json};

use super::Agent;
use super::habits::{self, Habits, Tag};
use super::launch::{self, BaseUrls, Launch, Launcher};
use super::log::{Compaction, Log, sum, text_of};
use crate::model::Api;

const BASE_URL: &str = "openai_base_url";

pub static AGENT: Agent = Agent {
    command: "codex",
    user_agent: "codex",
    habits: Habits {
        tags: &[
            ("environment_context", Tag::Setting),
            ("user_instructions", Tag::Setting),
            ("skill", Tag::Standing),
            ("turn_aborted", Tag::Notice),
        ],
        rule_tags: &[(r"# AGENTS\.md instructions", "INSTRUCTIONS")],
        kept_tools: &["update_plan"],
        question_tools: &["request_user_input"],
        declines: &["(?:exec command |patch )?rejected by user"],
        ..habits::NONE
    },
    launcher: Launcher { base_urls, redirect },
    read_log: Some(|row, rows| {
        (matches!(row["type"].as_str()?, "session_meta" | "response_item") && row["payload"].is_object())
            .then(|| read_log(rows))
    }),
};

fn base_urls(arguments: &[OsString]) -> Result<BaseUrls<Option<String>>> {
    let (home, options) = (launch::folder("CODEX_HOME", ".codex"), options(arguments));
    let profile_at = |nth: usize| match options[nth].strip_prefix("--profile").or(options[nth].strip_prefix("-p"))? {
        "" => options.get(nth + 1).map(String::as_str),
        attached => Some(attached.trim_start_matches('=')),
    };
    let mut profiles: Vec<&str> = (0..options.len()).filter_map(profile_at).collect();
    profiles.dedup();
    let ignores_config = options.iter().any(|word| word == "--ignore-user-config");
    ensure!(profiles.len() + usize::from(ignores_config) <= 1, "its arguments choose more than one file of settings");

    // Each overrides those before it.
    let layers = [PathBuf::from("/etc/codex/config.toml")]
        .into_iter()
        .chain((!ignores_config).then(|| home.join("config.toml")))
        .chain(profiles.iter().map(|name| home.join(format!("{name}.config.toml"))));
    let mut openai = None;
    for file in layers {
        let settings = launch::settings::<Toml>(&file, BASE_URL)?;
        let in_table = |name: &&str| settings.contains(&format!("profiles.{name}.{BASE_URL}"));
        ensure!(!profiles.iter().any(in_table), "{} has a table for that profile", file.display());
        openai = settings.extract_inner::<String>(BASE_URL).ok().or(openai);
    }
    Ok(BaseUrls { openai: openai.filter(|url| !url.is_empty()), ..BaseUrls::default() })
}

fn redirect(launch: &mut Launch, weir: &BaseUrls<String>) -> Result<()> {
    let options = options(&launch.arguments);
    if !options.iter().any(|word| word.split_once(BASE_URL).is_some_and(|(_, rest)| rest.trim_start().starts_with('=')))
    {
        // A subcommand's own `-c` replaces those before it, so this one goes beside the last.
        let at = options.iter().rposition(|word| word.starts_with("-c") || word.starts_with("--config")).unwrap_or(0);
        launch.arguments.insert(at, format!("--config={BASE_URL}={}", json!(weir.openai)).into());
    }
    Ok(())
}

fn options(arguments: &[OsString]) -> Vec<String> {
    arguments.iter().map(|word| word.to_string_lossy().into_owned()).take_while(|word| word != "--").collect()
}

fn read_log(rows: impl Iterator<Item = Value>) -> Log {
    let (mut log, mut model) = (Log::new(Api::Responses), Value::Null);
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
                let is_summary =
                    |last: &mut Value| last["role"] == "assistant" && summary.ends_with(&text_of(&last["content"]));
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
