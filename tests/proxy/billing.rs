//! The provider's own bill, the causes of cache misses, the trial, and `weir check --live`.

use std::collections::HashSet;
use std::sync::Mutex;

use crate::support::replies::{list, text};
use crate::support::stores::{self, Kind};
use crate::support::*;

crate::in_written_formats!(what_the_provider_reports_is_what_is_billed);
crate::on_both_stores!(
    each_miss_has_its_cause_and_its_place,
    a_conversation_keeps_its_group_in_the_trial
);

fn with_usage(seen: &Seen, turn: Turn, usage: Value) -> Answer {
    let mut reply = turn.whole(seen.api(), "id", &seen.body);
    reply["usage"] = usage;
    Answer::Raw(
        200,
        vec![("content-type", "application/json".into())],
        reply.to_string(),
    )
}

/// For Chat Completions: a provider with a prefix cache that never expires.
fn caching(reply: fn(&Seen) -> Turn) -> impl Fn(&Seen) -> Answer + Send + Sync {
    let known = Mutex::new(HashSet::new());
    move |seen| {
        let (mut prefix, mut input, mut cached) = (seen.body["model"].to_string(), 0, 0);
        for piece in [&seen.body["tools"]].into_iter().chain(seen.history()) {
            let tokens = count(piece["content"].as_str().unwrap_or(&piece.to_string())) + 4;
            prefix += &piece.to_string();
            (input, cached) = (
                input + tokens,
                cached
                    + if known.lock().unwrap().insert(prefix.clone()) {
                        0
                    } else {
                        tokens
                    },
            );
        }
        with_usage(
            seen,
            reply(seen),
            json!({"prompt_tokens": input, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": cached}}),
        )
    }
}

async fn counted(weir: &Weir, requests: usize, path: &str) -> Value {
    eventually("all is counted", async || {
        weir.admin("GET", "totals").await["total"]["requests"] == requests
    })
    .await;
    weir.admin("GET", path).await
}

async fn what_the_provider_reports_is_what_is_billed(api: Api) {
    let (weir, upstream) = plain(
        4000,
        "prices = { input = 10, cache_read = 0.1, cache_write = 2, output = 5 }",
    )
    .await;
    let details = json!({"cached_tokens": 600, "cache_write_tokens": 300});
    let usage = match api {
        Api::Chat => {
            json!({"prompt_tokens": 1000, "completion_tokens": 40, "prompt_tokens_details": details})
        }
        Api::Responses => {
            json!({"input_tokens": 1000, "output_tokens": 40, "input_tokens_details": details})
        }
        Api::Messages => {
            json!({"input_tokens": 100, "cache_read_input_tokens": 600, "cache_creation_input_tokens": 300, "output_tokens": 40})
        }
    };
    upstream.script(move |seen| match seen.results().is_empty() {
        _ if seen.text().contains("Say nothing of it.") => {
            with_usage(seen, Turn::say("ok"), Value::Null)
        }
        true => with_usage(
            seen,
            Turn::default().call("a", "weir_search", json!({"query": "river"})),
            usage.clone(),
        ),
        false => with_usage(seen, Turn::say("ok"), usage.clone()),
    });
    Chat::agent(api).of("ann").ask(&weir, "Look it up.").await;
    let row = counted(&weir, 1, "totals?by=user").await["data"][0].clone();
    let billed = [
        "input",
        "cache_read",
        "cache_write",
        "output",
        "estimated_calls",
    ]
    .map(|kind| row["billed"][kind].as_u64().unwrap());
    assert_eq!(
        (&row["key"], billed),
        (&json!("ann"), [200, 1200, 600, 80, 0])
    );
    assert_eq!(row["billed"]["dollars"], json!(0.0192));

    Chat::agent(api).ask(&weir, "Say nothing of it.").await;
    let total = counted(&weir, 2, "totals").await["total"]["billed"].clone();
    assert!(
        total["estimated_calls"] == 1
            && total["estimated_dollars"].as_f64() > Some(0.0)
            && total["input"] == 200,
        "{total}"
    );
    weir.admin("DELETE", "users?user=ann").await;
    let rows = weir.admin("GET", "totals?by=user").await["data"].clone();
    assert!(
        list(&rows).len() == 1 && rows[0]["key"].is_null() && rows[0]["billed"] == total,
        "{rows}"
    );
    let report = weir.run(&["report"]).unwrap();
    assert!(
        report.contains("1 call without a usage")
            && report.contains("weir lost")
            && report.contains("--holdout"),
        "{report}"
    );
}

async fn each_miss_has_its_cause_and_its_place(kind: Kind) {
    let upstream = Upstream::start(caching(|_| Turn::say("ok"))).await;
    let weir = Weir::start(&format!(
        "{}\n{}",
        stores::new_store(kind).await,
        settings(&upstream, 9200, "prices.input = 1")
    ));
    let changes: [fn(&mut Chat); 8] = [
        |_| {},
        |chat| chat.history[2]["content"] = json!("Never mind."),
        |chat| chat.system = Some("Be brief.\nIt is noon.".into()),
        |chat| {
            chat.fields["tools"]
                .as_array_mut()
                .unwrap()
                .push(json!({"type": "function", "function": {"name": "mail"}}))
        },
        |_| {},
        |_| {},
        |_| {},
        |chat| chat.fields["model"] = json!("another"),
    ];
    let (mut chat, mut requests) = (
        Chat {
            system: Some("Be brief.\nIt is morning.".into()),
            ..Chat::agent(Api::Chat)
        },
        0,
    );
    for change in changes {
        change(&mut chat);
        for _ in 0..if requests == 0 { 5 } else { 1 } {
            requests += 1;
            chat.ask(&weir, &words(requests, 900)).await;
        }
    }
    let misses = counted(&weir, requests, "misses").await;
    let mut found: Vec<_> = list(&misses["data"])
        .iter()
        .map(|row| (text(&row["cause"]), text(&row["place"])))
        .collect();
    found.sort_unstable();
    let expected = [
        ("compaction", ""),
        ("history", "about message 4"),
        ("model", ""),
        ("system", "line 2 of the system prompt"),
        ("tools", "tool 2 in the list"),
    ];
    assert_eq!(found, expected);
    assert!(
        list(&misses["data"])
            .iter()
            .all(|row| row["requests"] == 1 && row["dollars"].as_f64() > Some(0.0)),
        "{misses}"
    );
    assert!(
        stores::exported(&weir, &[])
            .await
            .contains("line 2 of the system prompt")
    );
}

async fn a_conversation_keeps_its_group_in_the_trial(kind: Kind) {
    let (mut weir, upstream) = stores::start(kind, "", "holdout = '50%'").await;
    let mut chats: Vec<(Chat, bool)> = Vec::new();
    for nth in 0..40 {
        // Each two are one run of an agent.
        let mut chat = Chat::agent(Api::Chat)
            .header("user-agent", "claude-cli/2")
            .header("x-claude-code-session-id", &format!("run {}", nth / 2));
        let is_held_out = chat
            .user(&format!("Task {nth}."))
            .send(&weir)
            .await
            .action()
            .contains("held-out");
        assert!(
            chats
                .last()
                .is_none_or(|(_, parents)| nth % 2 == 0 || *parents == is_held_out)
        );
        chats.push((chat, is_held_out));
    }
    counted(&weir, 40, "trial").await;
    weir.settle_and_crash().await;
    for (chat, is_held_out) in &mut chats {
        chat.headers.retain(|(name, _)| *name != "user-agent");
        let reply = chat
            .reply(&Turn::say("ok"))
            .talk(14, 200)
            .user("And now?")
            .send(&weir)
            .await;
        assert_eq!(
            (
                reply.action().contains("held-out"),
                upstream.last().body == chat.body()
            ),
            (*is_held_out, *is_held_out)
        );
    }
    upstream.answer([Answer::error(500, "No.")]);
    chats[0].0.try_send(&weir).await;
    let group = if chats[0].1 { "held_out" } else { "with_weir" };
    eventually("the error counts", async || {
        weir.admin("GET", "trial").await[group]["errors"] == 1.0
    })
    .await;
    let (trial, held_out) = (
        weir.admin("GET", "trial").await,
        chats.iter().filter(|(_, is_held_out)| *is_held_out).count() / 2,
    );
    assert!(
        (1..20).contains(&held_out)
            && trial["held_out"]["conversations"] == held_out
            && trial["with_weir"]["conversations"] == 20 - held_out,
        "{trial}"
    );
    assert!(
        trial["verdict"] == "too_early"
            && weir.run(&["report"]).unwrap().contains("too early to tell")
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_live_check_says_what_was_accepted_and_names_what_is_wrong() {
    let upstream = Upstream::start(caching(|seen| {
        match seen.text().contains("Call weir_search") && seen.results().is_empty() {
            true => Turn::default().call("a", "weir_search", json!({"query": "crate 7"})),
            false => Turn::say("ok"),
        }
    }))
    .await;
    let folder = tempfile::tempdir().unwrap();
    let check = || {
        let keys = [("WEIR_KEY", "sk-mine"), ("OPENAI_API_KEY", "sk-not-for-it")];
        run(
            folder.path(),
            &[
                "check",
                "--live",
                "--model",
                "gpt-5",
                "--upstream",
                &format!("{}/v1", upstream.url),
            ],
            &keys,
        )
    };
    let out = check().unwrap();
    assert!(
        [
            "at most $",
            "a compacted history",
            "1 hidden round",
            "Cached: ",
            "That is $"
        ]
        .iter()
        .all(|part| out.contains(part)),
        "{out}"
    );
    assert!(
        upstream
            .take()
            .iter()
            .all(|seen| seen.header("authorization") == "Bearer sk-mine")
    );
    for (status, message, cause) in [
        (401, "Bad key sk-mine", "refused the key"),
        (
            404,
            "The model `gpt-5` does not exist",
            "does not know the model",
        ),
    ] {
        upstream.answer([Answer::error(status, message)]);
        let error = check().unwrap_err();
        assert!(
            error.contains(cause) && !error.contains("sk-mine"),
            "{error}"
        );
    }
    upstream.script(|seen| {
        with_usage(
            seen,
            Turn::say("ok"),
            json!({"prompt_tokens": 5000, "prompt_tokens_details": {"cached_tokens": 0}}),
        )
    });
    assert!(check().unwrap().contains("never read from a cache"));
}
