//! Gemini CLI. It keeps its logs under `~/.gemini/tmp`, as records that later ones replace or take back.

mod startup;

use anyhow::Result;
use serde_json::{Value, json};

use startup::Startup;

use super::Agent;
use super::habits::{self, Habits, Tag};
use super::launch::{BaseUrls, Launch, Launcher};
use super::log::{Call, Compaction, Logs, Rows, Thread, leave, tokens};
use crate::model::Api;

/// Each is a copy of the history. Any further ones are passed over.
const MOST_EDITS: usize = 128;

pub static AGENT: Agent = Agent {
    command: "gemini",
    user_agent: "GeminiCLI",
    run_headers: &[],
    habits: Habits {
        tags: &[
            ("session_context", Tag::Setting),
            ("hook_context", Tag::Notice),
        ],
        notices: &[r"Please continue\."],
        kept_tools: &["exit_plan_mode"],
        core_tools: &[
            "run_shell_command",
            "replace",
            "grep_search",
            "invoke_agent",
            "ask_user",
            "enter_plan_mode",
        ],
        declines: &[r"\[operation cancelled\] reason: user (?:denied|did not allow)"],
        ..habits::NONE
    },
    launcher: Launcher {
        base_urls: |arguments| {
            Ok(BaseUrls {
                google: Some(Startup::expected(arguments).checked_base_url()?),
                ..BaseUrls::default()
            })
        },
        redirect,
    },
    logs: Logs {
        places: || vec![startup::home().join(".gemini/tmp")],
        api: Api::Gemini,
        read: |row, rows, _| {
            (row["sessionId"].is_string() && row["projectHash"].is_string()).then(|| threads(rows))
        },
        query: None,
    },
};

fn redirect(launch: &mut Launch, weir: &BaseUrls<String>) -> Result<()> {
    let startup = Startup::expected(&launch.arguments);
    launch.set(startup.base_url_variable(), &weir.google);
    if let Some(key) = startup.key_to_pin() {
        launch.set(startup::KEY, key);
    }
    // With a base URL it no longer concludes from the key how to sign in. The user's own choice stays.
    if startup.would_choose_key() {
        launch.set("GEMINI_CLI_AUTH_OVERRIDE", "gemini-api-key");
    }
    Ok(())
}

/// Records in the order of their first lines. A repeated id replaces the earlier one.
#[derive(Default)]
struct Records {
    list: Vec<Value>,
    places: foldhash::HashMap<String, usize>,
}

impl Records {
    fn place(&self, id: &Value) -> Option<usize> {
        self.places.get(id.as_str()?).copied().filter(|place| {
            self.list
                .get(*place)
                .is_some_and(|known| known["id"] == *id)
        })
    }

    fn put(&mut self, record: &Value) {
        match (
            self.place(&record["id"]),
            record["id"].as_str().filter(|_| record["type"].is_string()),
        ) {
            (_, None) => {}
            (Some(place), _) => self.list[place] = record.clone(),
            (None, Some(id)) => {
                self.places.insert(id.to_owned(), self.list.len());
                self.list.push(record.clone());
            }
        }
    }

    fn rewind(&mut self, id: &Value) {
        self.list.truncate(self.place(id).unwrap_or(usize::MAX));
    }

    fn patch(&mut self, patch: &Value) {
        for update in items(&patch["updates"]) {
            let Some(place) = self.place(&update["id"]) else {
                continue;
            };
            let record = &mut self.list[place];
            update
                .get("content")
                .inspect(|content| record["content"] = (*content).clone());
            let calls = record["toolCalls"]
                .as_array_mut()
                .into_iter()
                .flatten()
                .filter(|call| call.is_object());
            calls
                .zip(items(&update["toolCalls"]))
                .for_each(|(call, new)| call["result"] = new["result"].clone());
        }
        for id in items(&patch["removeIds"]) {
            self.place(id)
                .into_iter()
                .for_each(|place| self.list[place] = Value::Null);
        }
    }
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The branches that the user took back, and last the one that stayed.
fn threads(rows: Rows<'_>) -> Vec<Thread> {
    // As they were written, and as the agent has since shortened or summarised them.
    let (mut written, mut edited): (Records, Records) = Default::default();
    let (mut threads, mut compactions) = (Vec::new(), Vec::<Compaction>::new());
    for row in rows {
        let replaces_all = row["$set"]["messages"].is_array();
        if written.place(&row["$rewindTo"]).is_some() {
            leave(&mut threads, || Thread {
                compactions: compactions.clone(),
                ..thread(&written.list)
            });
            [&mut written, &mut edited]
                .into_iter()
                .for_each(|records| records.rewind(&row["$rewindTo"]));
            let length = if compactions.is_empty() {
                0
            } else {
                thread(&written.list).messages.len()
            };
            compactions.retain(|compaction| compaction.at <= length);
        } else if replaces_all && written.list.is_empty() {
            for record in items(&row["$set"]["messages"]) {
                [&mut written, &mut edited]
                    .into_iter()
                    .for_each(|records| records.put(record));
            }
        } else if (replaces_all || row["$patch"].is_object()) && compactions.len() < MOST_EDITS {
            if replaces_all {
                edited = Records::default();
                items(&row["$set"]["messages"])
                    .iter()
                    .for_each(|record| edited.put(record));
            }
            edited.patch(&row["$patch"]);
            let (at, replacement) = (
                thread(&written.list).messages.len(),
                thread(&edited.list).messages,
            );
            compactions.push(Compaction {
                at,
                replacement,
                summary: String::new(),
            });
        } else {
            [&mut written, &mut edited]
                .into_iter()
                .for_each(|records| records.put(&row));
        }
    }
    threads.push(Thread {
        compactions,
        ..thread(&written.list)
    });
    threads
}

fn thread(records: &[Value]) -> Thread {
    let mut log = Thread::default();
    let parts = |content: &Value| match content {
        Value::String(text) if !text.is_empty() => vec![json!({"text": text})],
        other => items(other)
            .iter()
            .filter(|part| part.is_object())
            .cloned()
            .collect(),
    };
    for record in records {
        let mut own = parts(&record["content"]);
        // A call's record has its result, which comes again as a user's.
        own.retain(|part| {
            part["functionResponse"].is_null()
                && part["functionCall"].is_null()
                && part["thought"] != true
        });
        let calls = items(&record["toolCalls"]);
        own.extend(
            calls
                .iter()
                .map(|call| json!({"functionCall": {"name": call["name"], "args": call["args"]}})),
        );
        match record["type"].as_str() {
            Some("user") if !own.is_empty() => {
                log.messages.push(json!({"role": "user", "parts": own}))
            }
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
                let results: Vec<Value> = calls
                    .iter()
                    .flat_map(|call| parts(&call["result"]))
                    .collect();
                log.messages.extend(
                    (!results.is_empty()).then(|| json!({"role": "user", "parts": results})),
                );
            }
            _ => {}
        }
    }
    log
}
