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
    nothing_erased_stays_and_nothing_else_goes,
    a_record_that_two_conversations_share_goes_with_the_last,
    two_chats_that_open_alike_stay_two,
    a_compacted_chat_that_goes_on_stores_nothing_erased,
    a_dry_run_lists_what_the_real_one_takes,
    a_round_that_quoted_a_conversation_goes_with_it,
    erased_words_stay_out_of_echoes_titles_imports_and_old_histories,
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
    weir.admin("GET", "routes").await;
}

async fn a_request_in_flight_brings_back_no_user(kind: Kind) {
    let (weir, upstream) = start(kind, "", "memory = true").await;
    let (other, (mut chat, _)) = (replica_of(&weir), fill(&weir, &upstream, "annabel").await);
    meanwhile(
        &weir,
        &upstream,
        chat.user("I saw a heron."),
        other.admin("DELETE", "users?user=annabel"),
    )
    .await;
    assert!(!exported(&weir, &[]).await.contains("annabel") && !is_on_disk(&weir, "heron"));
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
    assert!(!exported(&weir, &[]).await.contains(&id) && !is_on_disk(&weir, "heron"));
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
    assert!(!exported(&weir, &[]).await.contains("ferrets") && !is_on_disk(&weir, "ferrets"));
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
    assert!(has_round(&last) && !has_round(&upstream.last()));
}

async fn a_job_on_another_replica_stores_no_fact_of_an_erased_user(kind: Kind) {
    let (weir, upstream) = start(kind, "", "learn_facts = true\nfacts.idle = '0s'").await;
    let (other, gate) = (
        replica_of(&weir),
        std::sync::Arc::new(tokio::sync::Notify::new()),
    );
    let (held, found) = (
        gate.clone(),
        r#"{"kind": "entity", "text": "Keeps ferrets.", "quote": "I keep ferrets"}"#,
    );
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
    assert!(!exported(&weir, &[]).await.contains("ferrets"));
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
    assert!(left["data"][0]["user"] == "ann" && left["data"][1].is_null());
}

/// A client's chat, with the words that are its own.
struct Talker {
    chat: Chat,
    user: usize,
    words: Vec<String>,
}

/// Requests with hidden searches, jobs for notes, and erasures while a round is under way.
async fn nothing_erased_stays_and_nothing_else_goes(kind: Kind) {
    let marked = regex::Regex::new("zq[0-9]+x").unwrap();
    let words_in = move |text: &str| {
        marked
            .find_iter(text)
            .map(|word| word.as_str().to_owned())
            .collect::<Vec<_>>()
    };
    for seed in 0..std::env::var("WEIR_TEST_CASES").map_or(2, |cases| cases.parse().unwrap()) {
        let (weir, upstream) = start(kind, "", "memory = true\noverview = 'model'").await;
        let quoted = words_in.clone();
        upstream.script(move |seen| match seen.purpose() {
            "" => Answer::say("ok"),
            _ => Answer::say(&format!(
                "## Key facts: APPEND\n- Saw {}.",
                quoted(&seen.text()).join(" ")
            )),
        });
        let (mut random, mut talkers) = (fastrand::Rng::with_seed(seed), Vec::<Talker>::new());
        let (mut kept, mut erased) = (Vec::<String>::new(), Vec::<(String, String)>::new());
        let key = |user: usize| [("authorization", format!("Bearer sk-{}", user / 2))];
        let passages = async |user: usize| {
            let path = format!("/_weir/memory?limit=500&user=u{}", user % 2);
            weir.request("GET", &path, &key(user), "").await.json()["data"]
                .as_array()
                .unwrap()
                .clone()
        };
        for step in 0..60 {
            if talkers.len() < 6 {
                let user = random.usize(..4);
                let chat = Chat::new(Api::ALL[step % 3])
                    .of(&format!("u{}", user % 2))
                    .header("authorization", &key(user)[0].1);
                talkers.push(Talker {
                    chat,
                    user,
                    words: Vec::new(),
                });
            }
            let (word, at, victim) = (
                format!("zq{step}x"),
                random.usize(..talkers.len()),
                random.usize(..talkers.len()),
            );
            let (user, first_word) = (talkers[victim].user, talkers[victim].words.first().cloned());
            let holds_it = |passage: &Value| {
                first_word
                    .as_ref()
                    .is_some_and(|word| passage["text"].as_str().unwrap().contains(word))
            };
            let passage = passages(user)
                .await
                .into_iter()
                .find(holds_it)
                .filter(|_| random.usize(..4) == 0);
            let (how, gate) = (
                random.usize(..3),
                std::sync::Arc::new(tokio::sync::Notify::new()),
            );
            let search =
                |id: &str| Turn::default().call(id, "weir_search", json!({"query": "locker code"}));
            weir.finish_jobs().await;
            upstream.answer([
                Answer::Turn(search("a")),
                Answer::After(gate.clone(), search("b")),
            ]);
            talkers[at].words.push(word.clone());
            kept.push(word.clone());
            let text = format!("My locker code is {word}. {}", words(step, 700));
            let (_, earlier) = tokio::join!(talkers[at].chat.ask(&weir, &text), async {
                let mut earlier = Vec::new();
                eventually("the round is under way", async || {
                    earlier.extend(upstream.take());
                    earlier.len() >= 2
                })
                .await;
                if let Some(passage) = &passage {
                    let id = passage["conversation"].as_str().unwrap();
                    let tenant = weir.admin("GET", &format!("conversations/{id}")).await["tenant"]
                        .as_str()
                        .unwrap()
                        .to_owned();
                    let whose = format!("?user=u{}&tenant={tenant}", user % 2);
                    let paths = [
                        format!("users{whose}"),
                        format!("conversations/{id}"),
                        format!("memory/{}{whose}", passage["id"].as_str().unwrap()),
                    ];
                    weir.admin("DELETE", &paths[how]).await;
                }
                gate.notify_one();
                earlier
            });
            let shows_erased = |seen: &Seen, erased: &[(String, String)]| {
                erased.iter().any(|(word, _)| seen.text().contains(word))
            };
            assert!(
                !earlier.iter().any(|seen| shows_erased(seen, &erased)),
                "seed {seed}, step {step}"
            );
            let sends_it_itself = talkers[at].words.clone();
            if let Some(passage) = passage {
                // A passage leaves the rest of its conversation, which still holds its words.
                let home = if how == 2 {
                    passage["conversation"].as_str().unwrap()
                } else {
                    "none"
                };
                let gone = talkers
                    .iter()
                    .enumerate()
                    .filter(|(nth, talker)| *nth == victim || (how == 0 && talker.user == user));
                let gone: Vec<usize> = gone.map(|(nth, _)| nth).collect();
                let left: Vec<String> = passages(user)
                    .await
                    .iter()
                    .flat_map(|passage| words_in(passage["text"].as_str().unwrap()))
                    .collect();
                for talker in gone.into_iter().rev().map(|nth| talkers.remove(nth)) {
                    erased.extend(
                        talker
                            .words
                            .into_iter()
                            .take(if how == 2 { 1 } else { usize::MAX })
                            .map(|word| (word, home.to_owned())),
                    );
                }
                if how == 0 {
                    assert!(left.is_empty(), "seed {seed}, step {step}");
                    kept.retain(|word| talkers.iter().any(|talker| talker.words.contains(word)));
                }
            }
            let of_others: Vec<_> = erased
                .iter()
                .filter(|(word, _)| !sends_it_itself.contains(word))
                .cloned()
                .collect();
            assert!(
                !upstream
                    .take()
                    .iter()
                    .any(|seen| shows_erased(seen, &of_others)),
                "seed {seed}, step {step}"
            );
            kept.retain(|word| {
                erased.iter().all(|(gone, _)| gone != word)
                    && (talkers.iter().any(|talker| talker.words.contains(word))
                        || !sends_it_itself.contains(word))
            });
        }
        weir.finish_jobs().await;
        let export = exported(&weir, &[]).await;
        assert!(
            erased.len() > 3 && !upstream.jobs().is_empty(),
            "seed {seed} tries too little: {erased:?}"
        );
        for (word, home) in erased {
            assert_eq!(
                export
                    .lines()
                    .find(|row| row.contains(&word) && !row.contains(&home)),
                None,
                "seed {seed}: {word}"
            );
        }
        for word in kept {
            assert!(
                export
                    .lines()
                    .any(|row| row.contains("\"passages\"") && row.contains(&word)),
                "seed {seed}: {word}"
            );
        }
    }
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
            assert!(
                exported(&weir, &["--conversation", id])
                    .await
                    .contains(r#""kind":"original""#)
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
        eventually("all are counted", async || {
            weir.admin("GET", "totals").await["total"]["requests"] == 6
        })
        .await;
        let listed = weir.admin("GET", "conversations").await;
        assert_eq!(
            [0, 1, 2].map(|nth| listed["data"][nth]["requests"].as_u64()),
            [Some(3), Some(3), None]
        );
        let id = weir.admin("GET", "memory?user=ann&q=tulips").await["data"][0]["conversation"]
            .as_str()
            .unwrap()
            .to_owned();
        weir.admin("DELETE", &format!("conversations/{id}")).await;
        let left = exported(&weir, &[]).await;
        assert!(!left.contains("tulips"), "{left}");
        // Memory holds an opening that is sent twice in a row once, since a retry looks the same.
        for text in ["Bed 0 has nettles", "Bed 1 has nettles"] {
            assert!(left.contains(text), "{text} is not in {left}");
        }
    }
}

/// The model repeats all that it is shown, and each client goes on sending its history after an erasure.
async fn erased_words_stay_out_of_echoes_titles_imports_and_old_histories(kind: Kind) {
    let marked = regex::Regex::new("zq[0-9]+x").unwrap();
    for seed in 0..std::env::var("WEIR_TEST_CASES").map_or(2, |cases| cases.parse().unwrap()) {
        let (weir, upstream) = start(kind, "", "memory = true").await;
        let quoted = marked.clone();
        upstream.script(move |seen| {
            // What weir brought for the newest message, and that message itself.
            let newest = seen.history().last().unwrap().to_string();
            let codes: std::collections::BTreeSet<&str> = quoted
                .find_iter(&newest)
                .map(|code| code.as_str())
                .collect();
            Answer::say(
                &codes
                    .iter()
                    .map(|code| format!("Your locker has the code {code}. "))
                    .collect::<String>(),
            )
        });
        let key = [("authorization", "Bearer sk-first".to_owned())];
        let listed = async || {
            weir.admin("GET", "memory?user=ann&limit=500").await["data"]
                .as_array()
                .unwrap()
                .clone()
        };
        let (mut random, mut imports) = (fastrand::Rng::with_seed(seed), Vec::new());
        let mut chats = Api::ALL.map(|api| Chat::new(api).of("ann"));
        let (mut kept, mut erased) = (Vec::<String>::new(), Vec::<String>::new());
        for step in 0..30 {
            let said = format!("The locker has the code zq{step}x.");
            if step % 5 == 4 {
                imports.push(json!({"messages": [{"role": "user", "content": said, "time": "2024-01-01T00:00:00Z"}]}));
            } else {
                random.choice(&mut chats).unwrap().ask(&weir, &said).await;
            }
            for import in &imports {
                weir.request("POST", "/_weir/memory?user=ann", &key, import.to_string())
                    .await;
            }
            kept.push(said);
            if random.usize(..4) == 0 {
                let own: Vec<Value> = listed()
                    .await
                    .into_iter()
                    .filter(|passage| passage["voice"] == "user")
                    .collect();
                let (victim, how) = (random.choice(&own).unwrap(), random.usize(..5));
                let (path, field) = match how {
                    0 => ("users?user=ann".to_owned(), "voice"),
                    1 => (
                        format!("conversations/{}", victim["conversation"].as_str().unwrap()),
                        "conversation",
                    ),
                    _ => (
                        format!("memory/{}?user=ann", victim["id"].as_str().unwrap()),
                        "id",
                    ),
                };
                assert_eq!(
                    weir.request("DELETE", &format!("/_weir/{path}"), &key, "")
                        .await
                        .status,
                    200
                );
                let gone = |said: &mut String| {
                    own.iter()
                        .any(|one| one["text"] == *said && one[field] == victim[field])
                };
                erased.extend(kept.extract_if(.., gone));
            }
            let (log, titles) = (
                weir.request("GET", "/_weir/memory?user=ann&limit=500", &key, "")
                    .await
                    .body,
                weir.admin("GET", "conversations").await,
            );
            for said in &erased {
                let code = marked.find(said).unwrap().as_str();
                assert!(
                    !log.contains(code) && !titles.to_string().contains(code),
                    "seed {seed}, step {step}: {code} in {log}"
                );
            }
            assert_eq!(
                kept.iter().find(|said| !log.contains(*said)),
                None,
                "seed {seed}, step {step}"
            );
        }
        assert!(erased.len() > 2, "seed {seed} tries too little");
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
        assert!(
            exported(&weir, &[])
                .await
                .contains(r#""kind":"checkpoint""#)
        );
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
        assert!(!exported(&weir, &[]).await.contains("zebra"), "{named}");

        chat.ask(&weir, "Go on.").await;
        let first = upstream.last();
        chat.ask(&weir, "And on.").await;
        assert!(first.overview().contains(SAID), "{named}");
        assert!(upstream.last().extends(&first), "{named}");
        for turn in 8..14 {
            chat.ask(&weir, &words(turn, 700)).await;
        }
        assert!(!exported(&weir, &[]).await.contains("zebra"), "{named}");
    }
}

async fn a_dry_run_lists_what_the_real_one_takes(kind: Kind) {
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
    let before = exported(&weir, &[]).await;
    let passage = weir.admin("GET", "memory?user=ann&q=bees").await["data"][0].take();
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

    let mut tried = weir
        .admin("DELETE", &format!("{of_passage}&dry_run=true"))
        .await;
    tried["dry_run"] = json!(false);
    assert_eq!(weir.admin("DELETE", &of_passage).await, tried);
    let after = exported(&weir, &[]).await;
    assert!(!after.contains("epilepsy"));
    assert!(after.contains("Epilepsy runs in dogs too."));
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
    weir.admin("GET", "routes").await;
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
        assert!(!upstream.last().text().contains("91,500"));
        assert!(!exported(&weir, &[]).await.contains("91,500"));
    }
}

#[tokio::test]
async fn without_a_user_only_the_whole_summary_under_the_same_prompt_opens_a_cut_history() {
    let (weir, upstream) = start(Kind::Sqlite, "", "").await;
    let hers = Chat::agent(Api::Chat);
    let his = Chat {
        system: Some("You serve someone else.".into()),
        ..hers.clone()
    };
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
