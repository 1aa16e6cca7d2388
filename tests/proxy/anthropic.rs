//! The particulars of Anthropic's Messages.

use crate::support::*;

fn markers(seen: &Seen) -> usize {
    seen.body.to_string().matches("cache_control").count()
}

fn marked(text: &str) -> Value {
    json!([{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}])
}

#[tokio::test]
async fn cache_markers_survive_a_cut_and_never_exceed_four() {
    let (weir, upstream) = plain(4000, "cache_markers = true").await;
    weir.facts("POST", "?user=ann", "Likes tea.").await;
    let mut chat = Chat::new(Api::Messages).of("ann").with(
        "system",
        json!([marked("attribution")[0], marked("rules")[0]]),
    );
    chat.talk(3, 100).user("now");
    chat.history[0]["content"] = marked("one");
    chat.history[2]["content"] = marked("two");
    chat.send(&weir).await;
    let seen = upstream.last();
    assert_eq!(markers(&seen), 4);
    assert_eq!(seen.body["system"][0], marked("attribution")[0]);
    assert_eq!(seen.body["system"][1], marked("rules")[0]);
    assert_contains!(
        seen.body["system"][2]["text"].as_str().unwrap(),
        "Likes tea."
    );
    chat.reply(&Turn::say("ok"))
        .talk(30, 200)
        .user("later")
        .send(&weir)
        .await;
    let seen = upstream.last();
    assert_eq!(markers(&seen), 3);
    assert_eq!(seen.history().last().unwrap()["content"], marked("later"));
}

#[tokio::test]
async fn a_request_without_cache_markers_gets_two() {
    let (weir, upstream) = plain(4000, "cache_markers = true").await;
    Chat::agent(Api::Messages)
        .user("none of its own")
        .send(&weir)
        .await;
    assert_eq!(markers(&upstream.last()), 2);
}

#[tokio::test]
async fn a_message_with_results_and_text_is_never_split_from_its_call() {
    let (weir, upstream) = plain(3000, "").await;
    let mut chat = Chat::agent(Api::Messages);
    chat.user("Start.");
    for step in 0..30 {
        chat.step("ls", &[&words(step, 300)]);
        if step % 9 == 0 {
            chat.history.last_mut().unwrap()["content"]
                .as_array_mut()
                .unwrap()
                .push(json!({"type": "text", "text": format!("Also do task {step}.")}));
        }
        chat.send(&weir).await;
        let seen = upstream.last();
        assert_le!(seen.tokens(), 3000);
        assert_contains!(seen.text(), &format!("Also do task {}.", step / 9 * 9));
    }
}

#[tokio::test]
async fn server_tools_and_documents_pass_whole() {
    let (weir, upstream) = plain(6000, "").await;
    let mut chat = Chat::agent(Api::Messages);
    chat.talk(40, 200).history.extend([
        json!({
            "role": "user",
            "content": [
                {
                    "type": "document",
                    "source": {"type": "text", "media_type": "text/plain", "data": "The deed."},
                },
                {"type": "text", "text": "Check."},
            ],
        }),
        json!({
            "role": "assistant",
            "content": [
                {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}},
                {"type": "web_search_tool_result", "tool_use_id": "s", "content": []},
                {"type": "text", "text": "Done.", "citations": []},
            ],
        }),
        json!({"role": "user", "content": "Thanks."}),
    ]);
    chat.send(&weir).await;
    assert_ends_with!(upstream.last().history(), &chat.history[80..]);
}

#[tokio::test]
async fn stale_thinking_is_dropped_after_a_compaction_or_an_error() {
    let (weir, upstream) = plain(4000, "").await;
    let thinking = |seen: &Seen| seen.body.to_string().matches("\"signature\"").count();
    upstream.script(|_| Answer::Turn(Turn::say("ok").thinking("hm")));
    let mut chat = Chat::agent(Api::Messages);
    chat.talk(14, 200);
    for _ in 0..3 {
        chat.ask(&weir, "small").await;
    }
    chat.ask(&weir, &words(1, 1000)).await;
    chat.ask(&weir, "after").await;
    let seen = upstream.take();
    assert_eq!(
        seen.iter().map(thinking).collect::<Vec<_>>(),
        [0, 1, 2, 0, 1]
    );
    assert!(seen[4].extends(&seen[3]));
    upstream.answer([Answer::error(
        400,
        "The block is bound to a different conversation",
    )]);
    chat.ask(&weir, "again").await;
    chat.ask(&weir, "and again").await;
    assert_eq!(
        upstream.take().iter().map(thinking).collect::<Vec<_>>(),
        [2, 0, 0]
    );
    upstream.answer([Answer::error(
        400,
        "Expected `thinking` or `redacted_thinking`, but found `tool_use`",
    )]);
    chat.ask(&weir, "an older model").await;
    assert_gt!(thinking(&upstream.last()), 0);
}

#[tokio::test]
async fn count_tokens_counts_what_would_be_forwarded_and_stores_nothing() {
    let (weir, upstream) = scripted(3000, "overview = 'model'", |_| {
        Answer::Raw(200, vec![], r#"{"input_tokens":7}"#.into())
    })
    .await;
    let body = Chat::agent(Api::Messages)
        .talk(40, 200)
        .user("now")
        .body()
        .to_string();
    assert_eq!(
        weir.request(
            "POST",
            "/v1/messages/count_tokens?beta=true",
            &[],
            body.clone()
        )
        .await
        .body,
        r#"{"input_tokens":7}"#
    );
    let counted = upstream.last();
    assert!(upstream.jobs().is_empty());
    assert_eq!(weir.admin("GET", "conversations").await["data"], json!([]));
    assert_lacks!(weir.run(&["export"]).unwrap(), "checkpoint");
    weir.request("POST", "/v1/messages", &[], body).await;
    assert_eq!(upstream.last().body, counted.body);
}

#[tokio::test]
async fn the_user_is_the_part_of_the_id_that_stays() {
    let (weir, _upstream) = plain(4000, "").await;
    weir.facts("POST", "?user=d1", "Likes tea.").await;
    for (device, session, action) in [
        ("d1", "s1", "facts"),
        ("d1", "s2", "facts"),
        ("d2", "s1", "none"),
    ] {
        let id =
            json!({"device_id": device, "account_uuid": "", "session_id": session}).to_string();
        let mut chat = Chat {
            headers: vec![("x-api-key", "sk-first".into())],
            ..Chat::new(Api::Messages).with("metadata", json!({"user_id": id}))
        };
        assert_eq!(chat.user("Hi.").send(&weir).await.action(), action);
    }
}

#[tokio::test]
async fn the_id_of_another_app_is_not_taken_apart() {
    let (weir, _upstream) = plain(4000, "").await;
    weir.facts("POST", "?user=d1", "Likes tea.").await;
    for id in [
        r#"{"app":"d1","requester":"bob"}"#,
        r#"{"account_uuid":"d1","user_id":42}"#,
        "d1_session_bob",
    ] {
        let mut chat = Chat::new(Api::Messages).with("metadata", json!({"user_id": id}));
        assert_eq!(chat.user("Hi.").send(&weir).await.action(), "none", "{id}");
    }
}

#[tokio::test]
async fn only_claude_codes_own_ids_lose_their_session() {
    let (weir, _upstream) = plain(4000, "").await;
    let claude = format!("user_{}_account__session_UUID", "a".repeat(64));
    let shapes = [
        "guest_session_UUID",
        "user_1_account_2_session_UUID",
        r#"{"app":"a","session_id":"UUID"}"#,
        &claude,
    ];
    for shape in shapes {
        for digit in ["1", "2"] {
            let id = shape.replace(
                "UUID",
                &format!("{}-0000-4000-8000-000000000000", digit.repeat(8)),
            );
            Chat::new(Api::Messages)
                .with("metadata", json!({"user_id": id}))
                .user("Hi.")
                .send(&weir)
                .await;
        }
    }
    weir.counted(8).await;
    assert_eq!(
        weir.admin("GET", "people").await["data"]
            .as_array()
            .unwrap()
            .len(),
        7
    );
}

#[tokio::test]
async fn a_server_tools_late_result_keeps_its_call() {
    let (weir, upstream) = plain(3000, "").await;
    let mut chat = Chat::agent(Api::Messages);
    chat.talk(9, 200)
        .user("Go.")
        .step("ls", &[&words(1, 600)])
        .step("ls", &[&words(2, 600)]);
    let mut prepend = |index: usize, block: Value| {
        chat.history[index]["content"]
            .as_array_mut()
            .unwrap()
            .insert(0, block)
    };
    prepend(
        19,
        json!({"type": "server_tool_use", "id": "s", "name": "code_execution", "input": {}}),
    );
    prepend(
        21,
        json!({"type": "code_execution_tool_result", "tool_use_id": "s", "content": {}}),
    );
    assert_eq!(chat.send(&weir).await.action(), "compacted");
    assert_ends_with!(upstream.last().history(), &chat.history[19..]);
}
