//! Gemini CLI. It keeps its logs under `~/.gemini/tmp`, as records that later ones replace or take back.

use std::io::Write;

use anyhow::Result;
use serde_json::{Value, json};

use super::Agent;
use super::habits::{self, Habits, Tag};
use super::launch::{self, BaseUrls, Launch, Launcher};
use super::log::{Call, Logs, Rows, Thread, leave, tokens};
use crate::model::Api;

const BASE_URL: &str = "GOOGLE_GEMINI_BASE_URL";
const VERTEX_URL: &str = "GOOGLE_VERTEX_BASE_URL";
const DEFAULTS: &str = "GEMINI_CLI_SYSTEM_DEFAULTS_PATH";

pub static AGENT: Agent = Agent {
    command: "gemini",
    user_agent: "GeminiCLI",
    run_headers: &[],
    habits: Habits {
        tags: &[("session_context", Tag::Setting), ("hook_context", Tag::Notice)],
        notices: &[r"Please continue\."],
        kept_tools: &["exit_plan_mode"],
        declines: &[r"\[operation cancelled\] reason: user (?:denied|did not allow)"],
        ..habits::NONE
    },
    launcher: Launcher { base_urls: |_| Ok(BaseUrls { google: Some(base_url()), ..BaseUrls::default() }), redirect },
    logs: Logs {
        places: || vec![launch::folder("GEMINI_CLI_HOME", "").join(".gemini/tmp")],
        api: Api::Gemini,
        read: |row, rows, _| (row["sessionId"].is_string() && row["projectHash"].is_string()).then(|| threads(rows)),
        query: None,
    },
};

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

fn uses_vertex() -> bool {
    variable("GOOGLE_GENAI_USE_VERTEXAI").as_deref() == Some("true")
}

fn base_url() -> String {
    let region =
        variable("GOOGLE_CLOUD_LOCATION").filter(|region| region != "global" && variable("GOOGLE_API_KEY").is_none());
    match uses_vertex() {
        true => variable(VERTEX_URL).unwrap_or(format!(
            "https://{}aiplatform.googleapis.com",
            region.map(|region| region + "-").unwrap_or_default()
        )),
        false => variable(BASE_URL).unwrap_or("https://generativelanguage.googleapis.com".into()),
    }
}

fn redirect(launch: &mut Launch, weir: &BaseUrls<String>) -> Result<()> {
    launch.set(if uses_vertex() { VERTEX_URL } else { BASE_URL }, &weir.google);
    if uses_vertex() || variable("GEMINI_API_KEY").is_none() {
        return Ok(());
    }
    // With a base URL it no longer concludes from the key how to sign in. A default yields to the user's own choice.
    let own = crate::files::read_text(&variable(DEFAULTS).map_or_else(system_defaults, Into::into)).unwrap_or_default();
    let mut defaults = crate::json::value(&own).filter(Value::is_object).unwrap_or(json!({}));
    let is_open = |path: &str| defaults.pointer(path).is_none_or(Value::is_object);
    if is_open("/security") && is_open("/security/auth") && defaults.pointer("/security/auth/selectedType").is_none() {
        defaults["security"]["auth"]["selectedType"] = json!("gemini-api-key");
    }
    let mut file = tempfile::Builder::new().prefix("weir-").suffix(".json").tempfile()?;
    write!(file, "{defaults}")?;
    launch.set(DEFAULTS, &file.path().to_string_lossy());
    launch.file = Some(file);
    Ok(())
}

fn system_defaults() -> std::path::PathBuf {
    let folder = match std::env::consts::OS {
        "macos" => "/Library/Application Support/GeminiCli",
        "windows" => r"C:\ProgramData\gemini-cli",
        _ => "/etc/gemini-cli",
    };
    let settings = variable("GEMINI_CLI_SYSTEM_SETTINGS_PATH").unwrap_or(format!("{folder}/settings.json"));
    std::path::Path::new(&settings).with_file_name("system-defaults.json")
}

/// The branches that the user took back, and last the one that stayed. The agent's own later edits are passed over.
fn threads(rows: Rows<'_>) -> Vec<Thread> {
    let (mut records, mut places, mut threads) =
        (Vec::<Value>::new(), foldhash::HashMap::<String, usize>::default(), Vec::new());
    for row in rows {
        let place = |id: &Value, records: &[Value]| {
            places
                .get(id.as_str()?)
                .copied()
                .filter(|place| records.get(*place).is_some_and(|known| known["id"] == *id))
        };
        if let Some(place) = place(&row["$rewindTo"], &records) {
            leave(&mut threads, || thread(&records));
            records.truncate(place);
        } else if let Some(place) = place(&row["id"], &records).filter(|_| row["type"].is_string()) {
            records[place] = row;
        } else if let Some(id) = row["id"].as_str().filter(|_| row["type"].is_string()) {
            places.insert(id.to_owned(), records.len());
            records.push(row);
        }
    }
    threads.push(thread(&records));
    threads
}

fn thread(records: &[Value]) -> Thread {
    let mut log = Thread::default();
    let parts = |content: &Value| match content {
        Value::String(text) if !text.is_empty() => vec![json!({"text": text})],
        other => other.as_array().into_iter().flatten().filter(|part| part.is_object()).cloned().collect(),
    };
    for record in records {
        let mut own = parts(&record["content"]);
        // A call's record has its result, which comes again as a user's.
        own.retain(|part| {
            part["functionResponse"].is_null() && part["functionCall"].is_null() && part["thought"] != true
        });
        let calls = record["toolCalls"].as_array().map_or(&[][..], Vec::as_slice);
        own.extend(calls.iter().map(|call| json!({"functionCall": {"name": call["name"], "args": call["args"]}})));
        match record["type"].as_str() {
            Some("user") if !own.is_empty() => log.messages.push(json!({"role": "user", "parts": own})),
            Some("gemini") if !own.is_empty() => {
                let count = |name: &str| tokens(&record["tokens"][name]);
                let counts = [
                    count("input").saturating_sub(count("cached")),
                    count("cached"),
                    0,
                    count("output") + count("thoughts"),
                ]
                .map(Value::from);
                log.calls.push(Call::new(
                    log.messages.len(),
                    &record["id"],
                    &record["timestamp"],
                    &record["model"],
                    counts.each_ref(),
                ));
                log.messages.push(json!({"role": "model", "parts": own}));
                let results: Vec<Value> = calls.iter().flat_map(|call| parts(&call["result"])).collect();
                log.messages.extend((!results.is_empty()).then(|| json!({"role": "user", "parts": results})));
            }
            _ => {}
        }
    }
    log
}
