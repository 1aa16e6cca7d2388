//! In notes and overviews, only equal text is a repeat, and the last one stays.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::overview::until_compacted;
use crate::support::*;

/// The overview once a writer has given each of `answers`, in order.
async fn noted(answers: Vec<Answer>) -> String {
    let count = answers.len();
    let calls = AtomicUsize::new(0);
    let answers = std::sync::Mutex::new(answers.into_iter());
    let (weir, upstream) = scripted(8000, "overview = 'model'", move |seen| {
        if seen.purpose().is_empty() {
            return Answer::say("ok");
        }
        let filler = format!(
            "## Timeline: APPEND\n- Round {}.",
            calls.fetch_add(1, Relaxed)
        );
        answers
            .lock()
            .unwrap()
            .next()
            .unwrap_or(Answer::say(&filler))
    })
    .await;
    let mut chat = Chat::new(Api::Chat);
    let mut overview = String::new();
    for _ in 0..count {
        overview = until_compacted(&weir, &upstream, &mut chat)
            .await
            .pop()
            .unwrap()
            .overview();
    }
    overview
}

#[tokio::test]
async fn a_rule_that_is_given_again_stands_last() {
    let staging = "From now on, run every migration against the staging database only, and \
        never against production.";
    let production = "Change of plan: from now on run every migration against the production \
        database, staging is gone.";
    let (weir, upstream) = plain(4000, "").await;
    let mut chat = Chat::new(Api::Chat);
    for rule in [staging, production, staging] {
        chat.user(rule).reply(&Turn::say("Understood."));
    }
    chat.talk(12, 500).user("Run it.").send(&weir).await;
    let overview = upstream.last().overview();
    assert_eq!(overview.matches(staging).count(), 1, "{overview}");
    assert_lt!(
        overview.find(production).unwrap(),
        overview.find(staging).unwrap()
    );
}

#[tokio::test]
async fn items_that_only_look_alike_all_stay() {
    let facts = "- Dose is 1.5 mg\n- Dose is 15 mg\n- Alert at < 0\n- Alert at > 0\n\
        - [2024] Revenue was 3 million\n- {\"port\": 80}\n";
    let overview = noted(vec![
        Answer::say(&format!(
            "## Title\nDoses\n## Key facts\n{facts}## Open issues\n\
             - Export of March invoices fails.\n- Export of April invoices fails."
        )),
        Answer::say(
            "## Key facts: UPDATE\n- [1] Smith gives 1.5 or 15 mg, at 0, in 2024: Revenue 3 on 80\n\
             ## Open issues: APPEND\n- Done: Export of March invoices fails.",
        ),
    ])
    .await;
    assert_contains!(overview, &format!("{facts}- [1] Smith"));
    assert_contains!(overview, "April invoices");
    assert_lacks!(overview, "March invoices");
}

#[tokio::test]
async fn a_noted_rule_that_comes_again_moves_to_the_end() {
    let rules =
        "## Standing instructions: APPEND\n- Use staging.\n- Use production.\n- Use staging.";
    let overview = noted(vec![Answer::say(rules)]).await;
    assert_contains!(
        overview,
        "instructions\n- Use production.\n- Use staging.\n"
    );
}

#[tokio::test]
async fn a_writer_that_broke_off_leaves_no_note() {
    for (reason, is_noted) in [
        ("eos", true),
        ("error", false),
        ("model_length", false),
        ("abort", false),
    ] {
        let message = json!({"role": "assistant", "content": "## Key facts\n- Never deploy to"});
        let reply = json!({"choices": [{"message": message, "finish_reason": reason}]});
        let overview = noted(vec![Answer::Raw(200, vec![], reply.to_string())]).await;
        assert_eq!(overview.contains("Never deploy to"), is_noted, "{reason}");
    }
}
