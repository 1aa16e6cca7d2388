//! Erased stays erased, whatever was under way and on whichever replica.

use crate::stores::fill;
use crate::support::stores::*;
use crate::support::*;

crate::on_both_stores!(
    a_request_in_flight_brings_back_no_user,
    a_request_in_flight_brings_back_no_conversation,
    a_request_in_flight_pins_no_deleted_fact,
    another_replica_replays_nothing_of_an_erased_user,
    a_job_on_another_replica_stores_no_fact_of_an_erased_user,
    a_record_that_two_conversations_share_goes_with_the_last,
    two_chats_that_open_alike_stay_two,
    a_compacted_chat_that_goes_on_stores_nothing_erased,
    a_dry_run_lists_what_would_go_and_takes_nothing,
    a_dry_run_lists_what_the_real_one_takes,
    a_round_that_quoted_a_conversation_goes_with_it
);

/// Runs `erase` while the upstream holds back its reply to `chat`.
async fn meanwhile(weir: &Weir, upstream: &Upstream, chat: &Chat, erase: impl Future) {
    let gate = std::sync::Arc::new(tokio::sync::Notify::new());
    upstream.take();
    upstream.answer([Answer::After(gate.clone(), Turn::say("Noted, the heron."))]);
    let count = weir.metric("weir_requests_total").await;
    tokio::join!(chat.send(weir), async {
        eventually("it is forwarded", async || !upstream.take().is_empty()).await;
        erase.await;
        gate.notify_one();
    });
    eventually("it is counted", async || {
        weir.metric("weir_requests_total").await > count
    })
    .await;
    weir.flush().await;
}

async fn a_request_in_flight_brings_back_no_user(kind: Kind) {
    let (weir, upstream) = start(kind, "", "memory = true").await;
    let other = replica_of(&weir);
    let (mut chat, _) = fill(&weir, &upstream, "annabel").await;
    meanwhile(
        &weir,
        &upstream,
        chat.user("I saw a heron."),
        other.admin("DELETE", "users?user=annabel"),
    )
    .await;
    assert_lacks!(exported(&weir, &[]).await, "annabel");
    assert!(!is_on_disk(&weir, "heron"));
    Chat::new(Api::Chat)
        .of("annabel")
        .ask(&weir, "A new start.")
        .await;
    eventually("later chats are kept", async || {
        exported(&weir, &[]).await.contains("A new start.")
    })
    .await;
}

async fn a_request_in_flight_brings_back_no_conversation(kind: Kind) {
    let (weir, upstream) = start(kind, "", "").await;
    let mut chat = Chat::new(Api::Chat);
    chat.ask(&weir, "I saw a heron.").await;
    eventually("it is listed", async || {
        weir.admin("GET", "conversations").await["data"][0].is_object()
    })
    .await;
    let id = weir.admin("GET", "conversations").await["data"][0]["id"]
        .as_str()
        .unwrap()
        .to_owned();
    meanwhile(
        &weir,
        &upstream,
        chat.user("Twice."),
        weir.admin("DELETE", &format!("conversations/{id}")),
    )
    .await;
    assert_lacks!(exported(&weir, &[]).await, &id);
    assert!(!is_on_disk(&weir, "heron"));
}

async fn a_request_in_flight_pins_no_deleted_fact(kind: Kind) {
    let (weir, upstream) = start(kind, "", "").await;
    let other = replica_of(&weir);
    weir.facts("POST", "?user=ann", "Keeps ferrets.").await;
    meanwhile(
        &weir,
        &upstream,
        Chat::new(Api::Chat).of("ann").user("Hi."),
        other.facts("DELETE", "?user=ann", ""),
    )
    .await;
    assert_lacks!(exported(&weir, &[]).await, "ferrets");
    assert!(!is_on_disk(&weir, "ferrets"));
}

async fn another_replica_replays_nothing_of_an_erased_user(kind: Kind) {
    let (weir, upstream) = start(kind, "", "").await;
    let (mut chat, last) = fill(&weir, &upstream, "ann").await;
    replica_of(&weir).admin("DELETE", "users?user=ann").await;
    chat.ask(&weir, "Who am I?").await;
    let has_round = |seen: &Seen| {
        Value::from(seen.history())
            .to_string()
            .contains(r#""name":"weir_search""#)
    };
    assert!(has_round(&last));
    assert!(!has_round(&upstream.last()));
}

async fn a_job_on_another_replica_stores_no_fact_of_an_erased_user(kind: Kind) {
    let (weir, upstream) = start(kind, "", "learn_facts = true\nfacts.idle = '0s'").await;
    let other = replica_of(&weir);
    let gate = std::sync::Arc::new(tokio::sync::Notify::new());
    let held = gate.clone();
    let found = r#"{"kind": "entity", "text": "Keeps ferrets.", "quote": "I keep ferrets"}"#;
    upstream.script(move |seen| {
        if seen.purpose().is_empty() {
            Answer::say("ok")
        } else {
            Answer::After(held.clone(), Turn::say(found))
        }
    });
    Chat::new(Api::Chat)
        .of("ann")
        .ask(&weir, "I keep ferrets.")
        .await;
    eventually("the job asks", async || !upstream.jobs().is_empty()).await;
    other.admin("DELETE", "users?user=ann").await;
    gate.notify_one();
    weir.finish_jobs().await;
    assert_lacks!(exported(&weir, &[]).await, "ferrets");
}

#[tokio::test]
async fn a_name_with_a_wide_space_is_another_user() {
    let (weir, _upstream) = start(Kind::Sqlite, "", "").await;
    for user in ["ann", "ann\u{3000}", "ann\u{a0}"] {
        Chat::new(Api::Chat)
            .with("user", json!(user))
            .ask(&weir, "Hi.")
            .await;
    }
    eventually("all are listed", async || {
        weir.admin("GET", "people").await["data"][2].is_object()
    })
    .await;
    assert_eq!(
        exported(&weir, &["--user", "ann\u{a0}"])
            .await
            .matches("\"conversations\"")
            .count(),
        1
    );
    for name in ["ann%E3%80%80", "+ann%C2%A0"] {
        weir.admin("DELETE", &format!("users?user={name}")).await;
    }
    let left = weir.admin("GET", "people").await;
    assert_eq!(left["data"][0]["user"], "ann");
    assert!(left["data"][1].is_null());
}

async fn a_record_that_two_conversations_share_goes_with_the_last(kind: Kind) {
    for order in [[0, 1], [1, 0]] {
        let (weir, _upstream) = start(kind, "", "").await;
        for task in ["Review it.", "Document it."] {
            Chat::agent(Api::Chat)
                .of("ann")
                .user(task)
                .step("cat", &[&words(1, 3000)])
                .send(&weir)
                .await;
        }
        eventually("both are listed", async || {
            weir.admin("GET", "conversations").await["data"][1].is_object()
        })
        .await;
        let listed = weir.admin("GET", "conversations").await;
        for (nth, originals) in order.into_iter().zip([1, 0]) {
            let id = listed["data"][nth]["id"].as_str().unwrap();
            assert_contains!(
                exported(&weir, &["--conversation", id]).await,
                r#""kind":"original""#
            );
            weir.admin("DELETE", &format!("conversations/{id}")).await;
            assert_eq!(
                exported(&weir, &[])
                    .await
                    .matches(r#""kind":"original""#)
                    .count(),
                originals
            );
        }
    }
}

async fn two_chats_that_open_alike_stay_two(kind: Kind) {
    for is_greeted in [false, true] {
        let (weir, _upstream) = start(kind, "", "memory = true").await;
        let mut chats = [(); 2].map(|()| Chat::new(Api::Chat).of("ann"));
        for chat in &mut chats {
            if is_greeted {
                chat.user("Hi.").reply(&Turn::say("How can I help?"));
            }
            chat.ask(&weir, "Help me with my garden.").await;
        }
        for turn in 0..2 {
            for (chat, plant) in chats.iter_mut().zip(["tulips", "nettles"]) {
                chat.ask(&weir, &format!("Bed {turn} has {plant}.")).await;
            }
        }
        weir.counted(6).await;
        let listed = weir.admin("GET", "conversations").await;
        assert_eq!(listed["data"].as_array().unwrap().len(), 2, "{listed}");
        assert_eq!(listed["data"][0]["requests"], 3);
        assert_eq!(listed["data"][1]["requests"], 3);
        let id = weir.admin("GET", "memory?user=ann&q=tulips").await["data"][0]["conversation"]
            .as_str()
            .unwrap()
            .to_owned();
        weir.admin("DELETE", &format!("conversations/{id}")).await;
        let left = exported(&weir, &[]).await;
        assert_lacks!(left, "tulips");
        // Memory holds an opening that is sent twice in a row once, since a retry looks the same.
        for text in ["Bed 0 has nettles", "Bed 1 has nettles"] {
            assert_contains!(left, text);
        }
    }
}

async fn a_compacted_chat_that_goes_on_stores_nothing_erased(kind: Kind) {
    const SAID: &str = "My diagnosis is zebra fever.";
    for named in [
        "user",
        "passage",
        "conversation",
        "conversation without a user",
    ] {
        let (weir, upstream) = start(kind, "", "memory = true").await;
        let eraser = replica_of(&weir);
        let mut chat = Chat::new(Api::Chat);
        if !named.ends_with("without a user") {
            chat = chat.of("ann");
        }
        chat.ask(&weir, SAID).await;
        for turn in 0..8 {
            chat.ask(&weir, &words(turn, 700)).await;
        }
        assert_contains!(exported(&weir, &[]).await, r#""kind":"checkpoint""#);
        let path = match named {
            "user" => "users?user=ann".to_owned(),
            "passage" => {
                let found = weir.admin("GET", "memory?user=ann&q=zebra").await;
                format!(
                    "memory/{}?user=ann",
                    found["data"][0]["id"].as_str().unwrap()
                )
            }
            _ => {
                let listed = weir.admin("GET", "conversations").await;
                format!(
                    "conversations/{}",
                    listed["data"][0]["id"].as_str().unwrap()
                )
            }
        };
        eraser.admin("DELETE", &path).await;
        assert_lacks!(exported(&weir, &[]).await, "zebra", "{named}");

        chat.ask(&weir, "Go on.").await;
        let first = upstream.last();
        chat.ask(&weir, "And on.").await;
        assert_contains!(first.overview(), SAID, "{named}");
        assert!(upstream.last().extends(&first), "{named}");
        for turn in 8..14 {
            chat.ask(&weir, &words(turn, 700)).await;
        }
        assert_lacks!(exported(&weir, &[]).await, "zebra", "{named}");
    }
}

/// A weir with two chats of ann's, and a fact that quotes the first. Gives the quoted passage too.
async fn with_a_quoted_passage(kind: Kind) -> (Weir, Value) {
    let (weir, upstream) = start(kind, "", "memory = true\nlearn_facts = true").await;
    let fact = json!({"text": "Has epilepsy.", "quote": "I have epilepsy"});
    upstream.answer([
        Answer::call("weir_remember", fact),
        Answer::say("Avoid swimming alone."),
    ]);
    Chat::new(Api::Chat)
        .of("ann")
        .ask(&weir, "I have epilepsy. I keep bees.")
        .await;
    Chat::new(Api::Chat)
        .of("ann")
        .ask(&weir, "Epilepsy runs in dogs too.")
        .await;
    let passage = weir.admin("GET", "memory?user=ann&q=bees").await["data"][0].take();
    (weir, passage)
}

async fn a_dry_run_lists_what_would_go_and_takes_nothing(kind: Kind) {
    let (weir, passage) = with_a_quoted_passage(kind).await;
    let before = exported(&weir, &[]).await;
    let fact = weir.admin("GET", "facts?user=ann").await["data"][0]["id"].take();
    let of_passage = format!("memory/{}?user=ann", passage["id"].as_str().unwrap());
    for (path, facts, passages) in [
        ("users?user=ann".to_owned(), 1, 4),
        ("memory?user=ann".to_owned(), 1, 4),
        ("facts?user=ann".to_owned(), 1, 2),
        (format!("facts/{}?user=ann", fact.as_str().unwrap()), 1, 2),
        (
            format!(
                "conversations/{}?",
                passage["conversation"].as_str().unwrap()
            ),
            0,
            2,
        ),
        (of_passage.clone(), 1, 2),
    ] {
        let tried = weir.admin("DELETE", &format!("{path}&dry_run=True")).await;
        assert_eq!(tried["facts"].as_array().unwrap().len(), facts, "{path}");
        assert_eq!(
            tried["passages"].as_array().unwrap().len(),
            passages,
            "{path}"
        );
    }
    assert_eq!(
        weir.facts("DELETE", "?user=ann&dry_run=perhaps", "")
            .await
            .status,
        400
    );
    assert_eq!(exported(&weir, &[]).await, before);
}

async fn a_dry_run_lists_what_the_real_one_takes(kind: Kind) {
    let (weir, passage) = with_a_quoted_passage(kind).await;
    let of_passage = format!("memory/{}?user=ann", passage["id"].as_str().unwrap());
    let mut tried = weir
        .admin("DELETE", &format!("{of_passage}&dry_run=true"))
        .await;
    tried["dry_run"] = json!(false);
    assert_eq!(weir.admin("DELETE", &of_passage).await, tried);
    let after = exported(&weir, &[]).await;
    assert_lacks!(after, "epilepsy");
    assert_contains!(after, "Epilepsy runs in dogs too.");
}

const SUMMARY: &str = "The user and the assistant went through the harbour ledger in detail.
They agreed on the next steps for the audit of the northern quay.
The invoices of the spring are still to be compared with the receipts.
Nothing has been sent to the harbour master so far, and nobody asked for it.";

/// A chat that weir has cut, and that its model has summed up. Gives the conversation's id.
async fn summed_up(weir: &Weir, upstream: &Upstream, mut chat: Chat) -> String {
    let output = format!(
        "{}\nThe salary is 91,500 euros.\n{}",
        words(1, 3000),
        words(2, 3000)
    );
    chat.user("Audit the ledger.")
        .step("cat", &[&output])
        .go_on(weir)
        .await;
    upstream.answer([Answer::say(SUMMARY)]);
    let reply = chat.user("Sum it up.").send(weir).await;
    weir.flush().await;
    reply.header("x-weir-conversation").to_owned()
}

async fn finds_the_salary(
    weir: &Weir,
    upstream: &Upstream,
    chat: &mut Chat,
    opening: &str,
) -> bool {
    upstream.answer([Answer::call("weir_search", json!({"query": "salary"}))]);
    chat.ask(weir, opening).await;
    upstream.last().text().contains("91,500")
}

async fn a_round_that_quoted_a_conversation_goes_with_it(kind: Kind) {
    for mut chat in [Chat::agent(Api::Chat), Chat::agent(Api::Chat).of("ann")] {
        let (weir, upstream) = start(kind, "", "").await;
        let old = summed_up(&weir, &upstream, chat.clone()).await;
        assert!(finds_the_salary(&weir, &upstream, &mut chat, SUMMARY).await);
        weir.admin("DELETE", &format!("conversations/{old}")).await;
        chat.ask(&weir, "Go on.").await;
        assert_lacks!(upstream.last().text(), "91,500");
        assert_lacks!(exported(&weir, &[]).await, "91,500");
    }
}

#[tokio::test]
async fn without_a_user_only_the_whole_summary_under_the_same_prompt_opens_a_cut_history() {
    let (weir, upstream) = start(Kind::Sqlite, "", "").await;
    let hers = Chat::agent(Api::Chat);
    let his = hers.clone().with_system("You serve someone else.");
    summed_up(&weir, &upstream, hers.clone()).await;
    let line = SUMMARY.lines().last().unwrap();
    for (chat, opening, is_opened) in [
        (&his, SUMMARY, false),
        (&hers, line, false),
        (&hers, SUMMARY, true),
    ] {
        assert_eq!(
            finds_the_salary(&weir, &upstream, &mut chat.clone(), opening).await,
            is_opened,
            "{opening}"
        );
    }
}
