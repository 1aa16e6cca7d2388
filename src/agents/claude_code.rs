//! Claude Code. Its logs are under `~/.claude/projects`.

use serde_json::{Value, json};

use super::Agent;
use super::habits::{self, Habits, Reminders, Tag};
use super::launch::{ANTHROPIC_VARIABLE, BY_VARIABLES, Launcher};
use super::log::{Compaction, Log, append, blocks, last_branch, sum, text_of};
use crate::model::Api;

pub static AGENT: Agent = Agent {
    command: "claude",
    user_agent: "claude-",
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
        standing: &[r"Contents of \S+\.md", "Base directory for this skill:", "This session is being continued from"],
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
    read_log: Some(|row, rows| {
        let is_its = matches!(row["type"].as_str()?, "user" | "assistant") && row["message"].is_object();
        is_its.then(|| read_log(rows, row["isSidechain"] == true))
    }),
    launcher: Launcher {
        redirect: |launch, weir| {
            launch.set(ANTHROPIC_VARIABLE, weir.anthropic_origin());
            // Behind a base URL it would load every tool into its prompt.
            if std::env::var_os("ENABLE_TOOL_SEARCH").is_none() {
                launch.set("ENABLE_TOOL_SEARCH", "true");
            }
            Ok(())
        },
        ..BY_VARIABLES
    },
};

/// A subagent's rows are a side chain, in its own file or among its parent's.
fn read_log(rows: impl Iterator<Item = Value>, is_side_chain: bool) -> Log {
    let rows = rows.filter(|row| (row["isSidechain"] == true) == is_side_chain && row["uuid"].is_string());
    let is_prompt = |row: &Value| {
        row["type"] == "user" && row["isMeta"] != true && row["message"]["content"][0]["type"] != "tool_result"
    };
    let mut log = Log::new(Api::Messages);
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
