//! Streams through the hidden loop: their dialects, their timing, and their failures.

use bytes::Bytes;

use crate::recall::{long_chat, search};
use crate::support::replies::data_of;
use crate::support::weir::read_until;
use crate::support::*;

crate::in_written_formats!(
    text_flows_before_the_round_ends,
    a_stream_may_be_split_at_any_byte,
    a_failure_at_any_step_is_an_error_in_the_stream,
    a_hidden_round_keeps_the_stream_alive,
    hanging_up_cancels_the_upstream_call
);

async fn text_flows_before_the_round_ends(api: Api) {
    let (weir, upstream) = scripted(4000, "", |_| Answer::Fed).await;
    let mut chat = Chat::agent(api).streaming(true);
    let events = Turn::say("early-late!!").events(api, "id", &json!({}));
    let feeding = async {
        let feed = upstream.next_feed().await;
        let early = events
            .iter()
            .position(|event| event.contains("early-"))
            .unwrap();
        for event in &events[..=early] {
            feed.send(Ok(event.clone().into())).unwrap();
        }
        feed
    };
    let body = chat.user("Hi.").body().to_string();
    let (mut response, _feed) = tokio::join!(weir.open("POST", api.path(), &[], body), feeding);
    read_until(response.body_mut(), "early-").await;
}

async fn a_stream_may_be_split_at_any_byte(api: Api) {
    let (weir, upstream) = plain(4000, "").await;
    for line_end in ["\n", "\r\n", "\r"] {
        let bytewise = |turn: Turn| {
            Answer::Pieces(
                turn.events(api, "id", &json!({}))
                    .concat()
                    .replace('\n', line_end)
                    .bytes()
                    .map(|byte| Bytes::from(vec![byte]))
                    .collect(),
            )
        };
        upstream.answer([
            bytewise(Turn {
                text: "Hé 🙂".into(),
                ..search("locker")
            }),
            bytewise(Turn::say("語です")),
        ]);
        let reply = long_chat(Chat::new(api).streaming(true))
            .user("Code?")
            .send(&weir)
            .await;
        assert_eq!(
            Turn::read(api, &reply.body.replace('\r', "\n"))
                .text
                .replace('\n', ""),
            "Hé 🙂語です"
        );
        assert_contains!(upstream.last().last_result(), "zebra 7781");
    }
}

async fn a_failure_at_any_step_is_an_error_in_the_stream(api: Api) {
    let upstream = Upstream::start(|_| Answer::say("ok")).await;
    let weir = Weir::start(&settings(&upstream, 4000, ""));
    let mut chat = long_chat(Chat::new(api).streaming(true));
    chat.user("Code?");
    let first = Turn {
        text: "Wait.".into(),
        ..search("locker")
    }
    .events(api, "a", &json!({}));
    let second = Turn::say("Done.").events(api, "b", &json!({}));
    let unfinished = |events: &[String]| events.len() - [3, 1, 2][api as usize];
    let mut failures = vec![
        vec![Answer::events(&first), Answer::error(429, "slow down")],
        vec![Answer::events(&first), Answer::Reset],
    ];
    failures.extend((1..=unfinished(&first)).map(|length| vec![Answer::events(&first[..length])]));
    failures.extend(
        (0..=unfinished(&second))
            .map(|length| vec![Answer::events(&first), Answer::events(&second[..length])]),
    );
    for (nth, answers) in failures.into_iter().enumerate() {
        upstream.answer(answers);
        let body = chat.send(&weir).await.body;
        let last = data_of(&body).pop().unwrap();
        let error = if api == Api::Responses {
            &last["response"]["error"]
        } else {
            &last["error"]
        };
        assert!(error["message"].is_string(), "{body}");
        assert_lacks!(body, "weir_");
        if nth == 0 {
            assert_contains!(body, "slow down");
        }
    }
}

async fn a_hidden_round_keeps_the_stream_alive(api: Api) {
    let upstream = Upstream::start(|seen| {
        if seen.results().is_empty() {
            Answer::Turn(search("locker"))
        } else {
            Answer::Hang
        }
    })
    .await;
    let weir = Weir::start(&format!(
        "limits.keep_alive = '20ms'\n{}",
        settings(&upstream, 4000, "")
    ));
    let body = long_chat(Chat::new(api).streaming(true))
        .user("Code?")
        .body()
        .to_string();
    read_until(
        weir.open("POST", api.path(), &[], body).await.body_mut(),
        if api == Api::Messages {
            "event: ping"
        } else {
            ": keep-alive"
        },
    )
    .await;
}

async fn hanging_up_cancels_the_upstream_call(api: Api) {
    let (weir, upstream) = scripted(4000, "", |_| Answer::Fed).await;
    for mut chat in [Chat::new(api), Chat::agent(api)] {
        chat.fields["stream"] = true.into();
        let feeding = async {
            let feed = upstream.next_feed().await;
            feed.send(Ok(Turn::say("Hello").events(api, "id", &json!({}))[..2]
                .concat()
                .into()))
                .unwrap();
            feed
        };
        let (response, feed) = tokio::join!(
            weir.open("POST", api.path(), &[], chat.user("Hi.").body().to_string()),
            feeding
        );
        drop(response);
        feed.closed().await;
    }
}

fn chunks(choices: &[Value]) -> Answer {
    let events = choices
        .iter()
        .map(|choices| format!("data: {}\n\n", json!({"id": "a", "choices": choices})));
    Answer::events(
        &events
            .chain(["data: [DONE]\n\n".into()])
            .collect::<Vec<_>>(),
    )
}

/// The choices of a chunk with these pieces of calls.
fn with_calls(calls: Value) -> Value {
    json!([{"index": 0, "delta": {"tool_calls": calls}}])
}

/// The choices of a last chunk.
fn ending(reason: &str) -> Value {
    json!([{"index": 0, "delta": {}, "finish_reason": reason}])
}

fn search_for(query: &str) -> Value {
    json!({"name": "weir_search", "arguments": json!({"query": query}).to_string()})
}

fn signature() -> Value {
    json!({"google": {"thought_signature": "c2ln"}})
}

/// Checks that weir reads a stream as two searches, and gives the first one's signature back.
async fn assert_read_as_two_searches(stream: &[Value]) {
    let (weir, upstream) = plain(4000, "").await;
    upstream.answer([chunks(stream), Answer::say("7781")]);
    let mut chat = long_chat(Chat::agent(Api::Chat).streaming(true));
    assert_eq!(chat.ask(&weir, "Code?").await.text, "7781");
    let seen = upstream.last();
    assert_eq!(seen.results().len(), 2);
    for result in seen.results() {
        assert_contains!(result, "zebra 7781");
    }
    let calls = &seen.history()[seen.history().len() - 3]["tool_calls"];
    assert_eq!(calls[0]["extra_content"], signature());
}

#[tokio::test]
async fn calls_may_lack_an_index_and_end_in_stop_and_a_signature_may_come_alone() {
    assert_read_as_two_searches(&[
        with_calls(json!([{"id": "x", "function": search_for("locker")}])),
        with_calls(json!([{"extra_content": signature()}])),
        with_calls(json!([{"id": "y", "function": search_for("zebra")}])),
        ending("stop"),
    ])
    .await;
}

#[tokio::test]
async fn every_call_may_have_index_0() {
    let first = json!({
        "index": 0,
        "id": "x",
        "function": search_for("locker"),
        "extra_content": signature(),
    });
    let second = json!({"index": 0, "id": "y", "function": search_for("zebra")});
    assert_read_as_two_searches(&[
        with_calls(json!([first])),
        with_calls(json!([second])),
        ending("tool_calls"),
    ])
    .await;
}

#[tokio::test]
async fn chunks_may_lack_ids_choices_and_deltas_and_the_finish_reason_may_come_with_the_calls() {
    let calls = json!([
        {"function": search_for("locker"), "extra_content": signature()},
        {"function": search_for("zebra")},
    ]);
    assert_read_as_two_searches(&[
        json!([]),
        json!([{"index": 0}]),
        json!([{"delta": {"tool_calls": calls}, "finish_reason": "tool_calls"}]),
    ])
    .await;
}

#[tokio::test]
async fn names_may_come_in_pieces_and_calls_interleaved() {
    let openings = json!([
        {"index": 0, "id": "x", "function": {"name": "we"}, "extra_content": signature()},
        {"index": 1, "id": "y", "function": {"name": "weir_search"}},
    ]);
    let middles = json!([
        {"index": 0, "function": {"name": "ir_search", "arguments": "{\"query\":"}},
        {"index": 1, "function": {"arguments": "{\"query\":\"zebra\"}"}},
    ]);
    let end = json!([{"index": 0, "function": {"arguments": "\"locker\"}"}}]);
    assert_read_as_two_searches(&[
        with_calls(openings),
        with_calls(middles),
        with_calls(end),
        ending("tool_calls"),
    ])
    .await;
}

#[tokio::test]
async fn reasoning_details_and_broken_arguments_are_made_fit_to_return() {
    let (weir, upstream) = plain(4000, "").await;
    let delta = |delta: Value| json!([{"index": 0, "delta": delta}]);
    let detail = |more: Value| delta(json!({"reasoning_details": [more]}));
    upstream.answer([chunks(&[
        detail(json!({"type": "reasoning.text", "index": 0, "text": "Let me "})),
        detail(json!({"type": "reasoning.text", "index": 0, "text": "look.", "signature": "c2ln"})),
        delta(json!({
            "tool_calls": [
                {
                    "index": 0,
                    "id": "x",
                    "function": {"name": "weir_search", "arguments": "{\"query"},
                },
            ],
        })),
    ])]);
    long_chat(Chat::new(Api::Chat).streaming(true))
        .ask(&weir, "Code?")
        .await;
    let seen = upstream.last();
    assert_eq!(
        seen.history()[seen.history().len() - 2]["reasoning_details"],
        json!([{"type": "reasoning.text", "index": 0, "text": "Let me look.", "signature": "c2ln"}])
    );
    assert_contains!(seen.last_result(), "not a JSON object");
}

#[tokio::test]
async fn a_stream_without_hidden_calls_keeps_its_bytes() {
    let (weir, upstream) = plain(4000, "").await;
    let events = [
        vec![": comment\n\n".to_owned()],
        Turn::say("Hi")
            .call("c", "shell", json!({}))
            .events(Api::Chat, "a", &json!({})),
    ]
    .concat();
    upstream.answer([Answer::events(&events)]);
    assert_eq!(
        Chat::agent(Api::Chat)
            .streaming(true)
            .user("Hi.")
            .send(&weir)
            .await
            .body,
        events.concat()
    );
}
