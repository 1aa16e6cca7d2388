//! Claude Code. Its logs are under `~/.claude/projects`.

use foldhash::HashMap;
use serde_json::{Value, json};

use super::Agent;
use super::habits::{self, Habits, Reminders, Tag};
use super::launch::{self, ANTHROPIC_VARIABLE, BY_VARIABLES, Launch, Launcher};
use super::log::{Call, Compaction, Logs, Rows, Thread, append, blocks, branches, text_of, tokens};
use crate::model::Api;

/// These open no conversation.
const SUBCOMMANDS: [&str; 9] = [
    "agents",
    "auth",
    "config",
    "doctor",
    "install",
    "mcp",
    "plugin",
    "setup-token",
    "update",
];

pub static AGENT: Agent = Agent {
    command: "claude",
    user_agent: "claude-",
    run_headers: &["x-claude-code-session-id"],
    habits: Habits {
        tags: &[
            ("system-reminder", Tag::Reminder),
            ("command-name", Tag::Typed),
            ("command-args", Tag::Typed),
            ("command-message", Tag::Notice),
            ("local-command-caveat", Tag::Notice),
            ("local-command-stdout", Tag::Notice),
            ("local-command-stderr", Tag::Notice),
            ("bash-stdout", Tag::Notice),
            ("bash-stderr", Tag::Notice),
            ("task-notification", Tag::Notice),
            ("ide_opened_file", Tag::Notice),
            ("ide_selection", Tag::Notice),
        ],
        rule_files: &["CLAUDE"],
        standing: &[
            r"Contents of \S+\.md",
            "Base directory for this skill:",
            "This session is being continued from",
        ],
        notices: &[
            r"\[Request interrupted by user[\w ]*\]",
            r"Tool loaded\.",
            "Caveat: The messages below were generated.*",
        ],
        reminders: Reminders {
            before_words: &[
                r"(?:the\s+)?user\s+(?:has\s+|just\s+)?(?:sent|wrote|typed|said|says|added|replied|interrupted)\b[^:\n]{0,120}:",
            ],
            after_words: &["IMPORTANT: After completing", "Please address this message"],
            standing: &[
                r"contents of \S+\.md",
                "# claudeMd",
                "skills (?:are available|were invoked)",
                "deferred tools are",
            ],
            modes: &["(?:(?:you have )?exited )?plan mode"],
        },
        kept_tools: &["todowrite", "taskcreate", "taskupdate", "exitplanmode"],
        question_tools: &["askuserquestion"],
        declines: &[
            "the user doesn.t want to (?:proceed with this tool use|take this action)",
            "permission (?:to use|for this) .{0,200} denied",
        ],
        ..habits::NONE
    },
    logs: Logs {
        places: || vec![launch::folder("CLAUDE_CONFIG_DIR", ".claude").join("projects")],
        api: Api::Messages,
        read: |row, rows, _| {
            (matches!(row["type"].as_str()?, "user" | "assistant") && row["message"].is_object())
                .then(|| threads(rows))
        },
        query: None,
    },
    launcher: Launcher {
        redirect: |launch, weir| {
            launch.set(ANTHROPIC_VARIABLE, weir.anthropic_origin());
            // Behind a base URL, older versions load every tool into the prompt. Gateways refuse the alternative.
            if launch.is_to_anthropic && std::env::var_os("ENABLE_TOOL_SEARCH").is_none() {
                launch.set("ENABLE_TOOL_SEARCH", "true");
            }
            let settings = status_line(launch);
            let end = launch
                .arguments
                .iter()
                .position(|word| word == "--")
                .unwrap_or(launch.arguments.len());
            launch.arguments.splice(
                end..end,
                settings.map(|settings| format!("--settings={settings}").into()),
            );
            Ok(())
        },
        ..BY_VARIABLES
    },
};

/// Settings that put `weir status` in the status line, unless there is none or the user has their own.
fn status_line(launch: &Launch) -> Option<Value> {
    let options = launch
        .arguments
        .iter()
        .filter_map(|word| word.to_str())
        .take_while(|word| *word != "--");
    let rules_it_out =
        |word: &str| matches!(word, "-p" | "--print") || word.starts_with("--settings");
    let is_subcommand = launch
        .arguments
        .first()
        .is_some_and(|word| SUBCOMMANDS.iter().any(|name| word == name));
    let here = std::env::current_dir().unwrap_or_default();
    let folders = here
        .ancestors()
        .map(|folder| folder.join(".claude"))
        .chain([launch::folder("CLAUDE_CONFIG_DIR", ".claude")]);
    let mut files = folders
        .flat_map(|folder| ["settings.json", "settings.local.json"].map(|name| folder.join(name)));
    if is_subcommand
        || options.into_iter().any(rules_it_out)
        || files.any(|file| {
            crate::files::read_text(&file).is_ok_and(|text| text.contains("\"statusLine\""))
        })
    {
        return None;
    }
    let command = shlex::try_join([launch.weir.as_ref()?.to_str()?, "status"]).ok()?;
    Some(json!({"statusLine": {"type": "command", "command": command, "refreshInterval": 10}}))
}

/// A subagent's rows are a side chain, in its own file or among its parent's.
fn threads(rows: Rows<'_>) -> Vec<Thread> {
    let (mut main, mut side_chains, mut chain_of) =
        (Vec::new(), Vec::<Vec<Value>>::new(), HashMap::default());
    // The call for a summary is counted with the compaction in the main log.
    let is_for_a_summary = |row: &Value| {
        row["agentId"]
            .as_str()
            .is_some_and(|id| id.starts_with("acompact"))
    };
    for row in rows.filter(|row| row["uuid"].is_string() && !is_for_a_summary(row)) {
        if row["isSidechain"] != true {
            main.push(row);
            continue;
        }
        let names = [
            &row["agentId"],
            &row["parentUuid"],
            &row["logicalParentUuid"],
            &row["uuid"],
        ]
        .map(|name| name.as_str().map(str::to_owned));
        let chain = names
            .iter()
            .flatten()
            .find_map(|name| chain_of.get(name).copied())
            .unwrap_or(side_chains.len());
        chain_of.extend(names.into_iter().flatten().map(|name| (name, chain)));
        side_chains.resize_with(side_chains.len().max(chain + 1), Vec::new);
        side_chains[chain].push(row);
    }
    let is_prompt = |row: &Value| {
        row["type"] == "user"
            && row["isMeta"] != true
            && row["message"]["content"][0]["type"] != "tool_result"
    };
    side_chains
        .into_iter()
        .chain([main])
        .flat_map(|rows| branches(rows.into_iter(), ["uuid", "parentUuid"], is_prompt, thread))
        .collect()
}

fn thread(rows: &[Value]) -> Thread {
    let mut log = Thread::default();
    let mut latest_reply: Option<(Value, usize)> = None;
    for row in rows {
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
                blocks(&row["rendered"])
                    .iter()
                    .flat_map(|text| blocks(&text["content"]))
                    .collect(),
            ),
            // The program wrote this one itself, such as for an error.
            "assistant" if message["model"] == "<synthetic>" || content.is_empty() => {}
            // Each block of a reply has a row, and results may stand between them.
            "assistant" => match &latest_reply {
                Some((id, at)) if message["id"] == *id && !message["id"].is_null() => {
                    append(&mut log.messages[*at], content);
                    // Only the last row has all of the output.
                    if let Some(usage) = log.calls.last_mut().and_then(|call| call.usage.as_mut()) {
                        usage.output = usage.output.max(tokens(&message["usage"]["output_tokens"]));
                    }
                }
                _ => {
                    let usage = &message["usage"];
                    let counts = [
                        "input_tokens",
                        "cache_read_input_tokens",
                        "cache_creation_input_tokens",
                        "output_tokens",
                    ]
                    .map(|key| &usage[key]);
                    let mut call = Call::new(
                        log.messages.len(),
                        &message["id"],
                        &row["timestamp"],
                        &message["model"],
                        counts,
                    );
                    call.usage.iter_mut().for_each(|known| {
                        known.written_for_long =
                            tokens(&usage["cache_creation"]["ephemeral_1h_input_tokens"])
                    });
                    log.calls.push(call);
                    log.add_blocks("assistant", content);
                    latest_reply = Some((message["id"].clone(), log.messages.len() - 1));
                }
            },
            _ => {}
        }
    }
    log
}
