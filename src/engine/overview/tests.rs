//! The text of an overview, for a given history and cut. `INSTA_UPDATE=always` rewrites snapshots.

use serde_json::json;

use super::test_history::{History, words};
use super::{Answer, Excerpts, Notes, Removal, reference};
use crate::engine::agents::StepIndex;
use crate::engine::settings::Settings;
use crate::model::Spans;
use crate::text::tokens::{self, Tokens};

const ROOM: Tokens = 16_000;

/// The overview of all of `history`, before a new message of the user's.
fn overview(history: &History) -> String {
    compose(history, None, 4000)
}

fn compose(history: &History, notes: Option<&Notes>, limit: Tokens) -> String {
    let gone = Spans::before(history.messages.len(), []);
    let request = History {
        messages: history.messages.clone(),
    }
    .user("Go on.")
    .request();
    let conversation = &request.conversation;
    let settings = Settings::default();
    let index = StepIndex::of(conversation);
    let removal = Removal {
        conversation,
        gone: &gone,
        reference: reference(conversation, &gone),
        recall: true,
    };
    Excerpts::gather(&request, &index, notes, &settings, ROOM, ROOM).compose(&removal, limit)
}

/// The lines under the heading that opens with `title`.
fn section<'a>(overview: &'a str, title: &str) -> Vec<&'a str> {
    let heading = format!("## {title}");
    let from_heading = overview
        .lines()
        .skip_while(|line| !line.starts_with(&heading));
    from_heading
        .skip(1)
        .take_while(|line| line.starts_with("- "))
        .collect()
}

fn notes(answers: &[&str]) -> Notes {
    let mut notes = Notes::default();
    for answer in answers {
        notes.merge(&Answer::parse(answer, "", &notes).unwrap());
    }
    notes
}

fn coding_run() -> History {
    let tasks = "1. Round the totals of invoices once\n2. Round the totals of refunds once\n\
                 3. Remove the old rounding helper";
    let todos = json!({"todos": [{"content": "Round the refunds", "status": "pending"}]});
    let mut history = History::default();
    history
        .user("# AGENTS.md instructions\n\n<INSTRUCTIONS>\nUse tabs.\n</INSTRUCTIONS>")
        .user("Do the open tasks, and never touch migrations/.")
        .shell("./tasks", tasks)
        .step("TodoWrite", todos, "Saved.")
        .step("read", json!({"path": "billing/tax.py"}), &words(300))
        .step(
            "edit",
            json!({"path": "billing/tax.py", "new": "def round_once(): ..."}),
            "ok",
        )
        .step(
            "edit",
            json!({"path": "billing/tax.py", "new": "total = round_once()"}),
            "ok",
        )
        .shell("grep -rn legacy .", "billing/old.py: legacy")
        .shell(
            "pytest",
            "Exit code 1\nError: the refund is off by one cent",
        )
        .shell(
            "rm -r old",
            "The user rejected this tool call. The user said: keep it.",
        )
        .reply("Invoices are done. Shall I go on with refunds?");
    history
}

#[test]
fn a_coding_run() {
    insta::assert_snapshot!(overview(&coding_run()));
}

#[test]
fn notes_say_how_far_they_reach() {
    let mut notes = notes(&["## Goal\n- Round once.\n## Open issues\n- Refunds."]);
    notes.covers = 8;
    insta::assert_snapshot!(compose(&coding_run(), Some(&notes), 4000));
}

#[test]
fn an_overview_keeps_to_every_limit() {
    let mut history = coding_run();
    history.talk(20, 150).work(30);
    for limit in (20..3000).step_by(97) {
        let size = tokens::count(&compose(&history, None, limit));
        assert!(size <= limit, "{size} tokens under a limit of {limit}");
    }
}

#[test]
fn standing_text_is_the_last_to_give_way() {
    let mut history = coding_run();
    history.talk(20, 150);
    let text = compose(&history, None, 400);
    assert!(text.contains("Use tabs."), "the rule file is lost:\n{text}");
}

#[test]
fn a_shortened_message_keeps_its_ends_and_its_rule() {
    let filler = "The river runs past the house. ".repeat(200);
    let mut history = History::default();
    history.user(&format!(
        "First this. {filler}Never push to main. {filler}Last this."
    ));
    let text = compose(&history, None, 400);
    for part in [
        "First this.",
        "Never push to main.",
        "Last this.",
        "[shortened: weir:",
    ] {
        assert!(text.contains(part), "{part:?} is lost:\n{text}");
    }
}

#[test]
fn scripts_that_open_alike_get_lines_that_differ() {
    let helper = "python - <<'EOF'\nimport pathlib\ndef sub(path, old, new):\n    \
                  file = pathlib.Path(path)\n    text = file.read_text()\n    \
                  assert old in text, path\n    file.write_text(text.replace(old, new))\n";
    let mut history = History::default();
    history.user("Rename them.");
    for name in ["cart", "invoice", "refund"] {
        history.shell(
            &format!("{helper}sub('shop/{name}.py', 'total', 'sum')\nEOF"),
            "",
        );
    }
    insta::assert_snapshot!(section(&overview(&history), "Steps").join("\n"));
}

#[test]
fn background_work_is_listed_until_its_end_is_reported() {
    let launched = "Async agent launched successfully.\nagentId: ";
    let mut history = History::default();
    history
        .user("Survey it.")
        .step(
            "Agent",
            json!({"description": "Map the parser"}),
            &format!("{launched}a1b2"),
        )
        .step(
            "Agent",
            json!({"description": "Map the store"}),
            &format!("{launched}c3d4"),
        )
        .shell(
            "npm run dev",
            "Command running in background with ID: b7x. Output is in a file.",
        )
        .shell(
            "make bench",
            "Wall time: 10 seconds\nProcess running with session ID 41",
        )
        .shell(
            "make docs",
            "Wall time: 10 seconds\nProcess running with session ID 42",
        )
        .step(
            "write_stdin",
            json!({"session_id": 41}),
            "Process running with session ID 41",
        )
        .step(
            "write_stdin",
            json!({"session_id": 42}),
            "Process exited with code 0",
        )
        .step(
            "spawn_agent",
            json!({"message": "Review the diff"}),
            r#"{"agent_id":"e5-f6"}"#,
        )
        .user(
            "<task-notification>\n<task-id>a1b2</task-id>\n<output-file>/tmp/a</output-file>\n\
             <status>completed</status>\n</task-notification>",
        )
        .work(100);
    insta::assert_snapshot!(section(&overview(&history), "Started").join("\n"));
}

#[test]
fn a_list_that_was_printed_again_is_quoted_as_it_is_now() {
    let rest = "- Renumber all of the berths at once\n- Print the tide table for the pilots";
    let mut history = History::default();
    history
        .user("Work.")
        .shell(
            "./tasks",
            &format!("- Count the cranes on the quay\n{rest}"),
        )
        .shell(
            "./tasks",
            &format!("- Paint the lighthouse in white\n{rest}"),
        );
    let text = overview(&history);
    assert!(
        text.contains("Paint the lighthouse"),
        "the new list is lost:\n{text}"
    );
    assert!(
        !text.contains("Count the cranes"),
        "the old list stays:\n{text}"
    );
}

#[test]
fn an_update_cannot_drop_a_fact() {
    let notes = notes(&[
        "## Key facts\n- The limit is 4096.",
        "## Key facts: UPDATE\n- It rains.",
    ]);
    assert_eq!(
        notes.render(1000, 1000),
        "## Key facts\n- The limit is 4096.\n- It rains.\n"
    );
}

#[test]
fn an_issue_that_an_update_leaves_out_is_put_back_once() {
    let first = "## Open issues\n- Flaky export.";
    let update = "## Open issues: UPDATE\n- Slow import.";
    let once = notes(&[first, update]).render(1000, 1000);
    assert_eq!(once, "## Open issues\n- Flaky export.\n- Slow import.\n");
    let twice = notes(&[first, update, update]).render(1000, 1000);
    assert_eq!(twice, "## Open issues\n- Slow import.\n");
}
