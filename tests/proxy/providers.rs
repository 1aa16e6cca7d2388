//! Real providers' demands on hidden rounds, retries and jobs, and where a key may go.

use crate::recall::{long_chat, search};
use crate::support::replies::{data_of, list};
use crate::support::*;

crate::in_written_formats!(
    usage_can_tell_the_contexts_size,
    a_round_is_replayed_when_the_client_fills_in_defaults,
    the_model_is_told_of_the_limit_before_its_tools_change,
    an_overflow_as_a_streams_first_event_is_retried,
    a_413_is_retried_with_fewer_pictures,
    a_stray_400_teaches_nothing,
    a_job_keeps_to_the_clients_output_cap
);

async fn usage_can_tell_the_contexts_size(api: Api) {
    let (weir, upstream) = plain(4000, "").await;
    let sum = regex::Regex::new(r#""weir":\{"(input|prompt)_tokens":230"#).unwrap();
    for stream in [false, true] {
        let turns = [
            Turn {
                input_tokens: 100,
                ..search("locker")
            },
            Turn {
                input_tokens: 130,
                ..Turn::say("ok")
            },
        ];
        upstream.answer(turns.map(Answer::Turn));
        let reply = long_chat(Chat::new(api).streaming(stream))
            .user("Code?")
            .send(&weir)
            .await;
        assert_eq!(Turn::read(api, &reply.body).input_tokens, 130);
        let takes_another_field =
            !matches!(Dialect::spoken(), Some(Dialect::Gemini | Dialect::Ollama));
        assert_eq!(
            sum.is_match(&reply.body),
            takes_another_field,
            "{}",
            reply.body
        );
        assert_eq!(
            reply.body.contains(r#""iterations":[{"input_tokens":100"#),
            api == Api::Messages,
            "{}",
            reply.body
        );
    }
}

async fn a_round_is_replayed_when_the_client_fills_in_defaults(api: Api) {
    let (weir, upstream) = plain(4000, "").await;
    for (echoed, is_replayed) in [
        (json!({"command": "ls", "wait": false}), true),
        (json!({"command": "pwd"}), false),
    ] {
        let mut chat = long_chat(Chat::agent(api).of(&is_replayed.to_string()));
        upstream.answer(
            [
                search("locker"),
                Turn::default().call("own", "shell", json!({"command": "ls"})),
            ]
            .map(Answer::Turn),
        );
        chat.user("Go.").send(&weir).await;
        chat.reply(&Turn::default().call("own", "shell", echoed))
            .results(&[("own", "a.txt")])
            .send(&weir)
            .await;
        assert_eq!(
            upstream.last().results().len(),
            1 + usize::from(is_replayed)
        );
    }
}

async fn the_model_is_told_of_the_limit_before_its_tools_change(api: Api) {
    let (weir, upstream) = plain(8000, "recall.rounds = 2").await;
    upstream.answer([(); 3].map(|()| Answer::Turn(search("locker"))));
    long_chat(Chat::agent(api)).ask(&weir, "Code?").await;
    let calls = upstream.take();
    assert_eq!(calls.len(), 4);
    assert_eq!(cache_breaks(&calls), 0);
    assert_contains!(calls[2].last_result(), "the last use");
    assert_starts_with!(calls[3].last_result(), "Not run");
}

async fn an_overflow_as_a_streams_first_event_is_retried(api: Api) {
    let (weir, upstream) = plain(64_000, "").await;
    let error = json!({
        "type": "error",
        "error": {"message": "Cannot truncate prompt with n_keep (9000) >= n_ctx (4096)"},
    });
    upstream.answer([Answer::events(&[
        ": processing\n\n".into(),
        format!("data: {error}\n\n"),
    ])]);
    assert_eq!(
        Chat::new(api)
            .streaming(true)
            .talk(40, 200)
            .ask(&weir, "Now?")
            .await
            .text,
        "ok"
    );
    assert_le!(upstream.last().tokens(), 4096);
}

async fn a_413_is_retried_with_fewer_pictures(api: Api) {
    let gateway = |seen: &Seen| {
        if seen.raw.len() > 100_000 {
            Answer::error(413, "too large")
        } else {
            Answer::say("ok")
        }
    };
    let (weir, upstream) = scripted(64_000, "", gateway).await;
    let mut chat = Chat::new(api);
    for nth in 0..8 {
        let picture = format!("pic{nth}").repeat(7000);
        chat.image("And this?", &picture).go_on(&weir).await;
        assert_contains!(upstream.last().body.to_string(), &picture);
    }
}

async fn a_stray_400_teaches_nothing(api: Api) {
    let (weir, upstream) = plain(4000, "").await;
    upstream.answer([Answer::error(400, "something odd")]);
    let mut chat = long_chat(Chat::new(api));
    chat.ask(&weir, "One.").await;
    chat.ask(&weir, "Two.").await;
    assert_eq!(
        upstream
            .take()
            .iter()
            .map(|seen| seen.tools().len())
            .collect::<Vec<_>>(),
        [2, 0, 2]
    );
}

async fn a_job_keeps_to_the_clients_output_cap(api: Api) {
    let (weir, upstream) = plain(4000, "overview = 'model'").await;
    Chat::agent(api)
        .with(api.limit(), json!(1024))
        .talk(40, 200)
        .ask(&weir, "Now?")
        .await;
    weir.finish_jobs().await;
    assert!(!upstream.jobs().is_empty());
    for job in upstream.jobs() {
        assert_eq!(job.body[api.limit()], 1024);
    }
}

#[tokio::test]
async fn a_refusal_of_tools_holds_for_its_own_api_alone() {
    let picky = |seen: &Seen| {
        if seen.api() == Api::Chat && !seen.tools().is_empty() {
            Answer::error(400, "Function tools are not supported on this endpoint")
        } else {
            Answer::say("ok")
        }
    };
    let (weir, upstream) = scripted(4000, "", picky).await;
    for (nth, api) in [Api::Chat, Api::Chat, Api::Responses]
        .into_iter()
        .enumerate()
    {
        long_chat(Chat::new(api).of(&nth.to_string()))
            .ask(&weir, "Hi.")
            .await;
    }
    assert_eq!(
        upstream
            .take()
            .iter()
            .map(|seen| seen.tools().len())
            .collect::<Vec<_>>(),
        [2, 0, 0, 2]
    );
}

fn thinking(text: &str) -> Value {
    json!([{"type": "thinking", "thinking": [{"type": "text", "text": text}]}])
}

/// A stream of these deltas, which ends with its cost in dollars.
fn priced_stream(deltas: &[Value], cost: f64) -> Answer {
    let last = json!({
        "choices": [{"delta": {}, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 1, "cost": cost},
    });
    let events: Vec<String> = deltas
        .iter()
        .map(|delta| json!({"choices": [{"delta": delta}]}))
        .chain([last])
        .map(|chunk| format!("data: {chunk}\n\n"))
        .collect();
    Answer::events(&events)
}

/// A hidden search whose thinking comes in pieces, in two providers' forms at once.
fn thoughtful_search() -> Vec<Value> {
    let call = json!({
        "index": 0,
        "id": "abcdefghi",
        "function": {"name": "weir_search", "arguments": "{}"},
    });
    let deltas = [
        json!({"channel": "analysis", "content": thinking("I should ")}),
        json!({
            "content": thinking("look."),
            "thinking_blocks": [{"type": "thinking", "index": 0, "thinking": "One "}],
        }),
        json!({
            "content": "Looking",
            "thinking_blocks": [{"type": "thinking", "index": 0, "thinking": "moment."}],
        }),
        json!({
            "content": " now.",
            "thinking_blocks": [{"type": "thinking", "index": 0, "thinking": "", "signature": "s"}],
        }),
        json!({"tool_calls": [call]}),
    ];
    deltas.into()
}

/// Streams a request whose two calls cost 0.1 and 0.2. Gives the reply, and the second call.
async fn stream_two_calls() -> (Reply, Seen) {
    let (weir, upstream) = plain(4000, "").await;
    upstream.answer([
        priced_stream(&thoughtful_search(), 0.1),
        priced_stream(&[], 0.2),
    ]);
    let reply = long_chat(Chat::new(Api::Chat).streaming(true))
        .user("Code?")
        .send(&weir)
        .await;
    (reply, upstream.last())
}

#[tokio::test]
async fn the_costs_of_hidden_rounds_add_up_exactly() {
    let (reply, _) = stream_two_calls().await;
    assert_eq!(
        data_of(&reply.body).pop().unwrap()["usage"]["cost"].to_string(),
        "0.3"
    );
}

#[tokio::test]
async fn a_streamed_turn_is_replayed_as_a_message() {
    let (_, seen) = stream_two_calls().await;
    let mut replayed = seen.history().iter().nth_back(1).unwrap().clone();
    replayed.as_object_mut().unwrap().remove("tool_calls");
    let content = json!([thinking("I should look.")[0], {"type": "text", "text": "Looking now."}]);
    let blocks = json!([{"type": "thinking", "thinking": "One moment.", "signature": "s"}]);
    assert_eq!(
        replayed,
        json!({"role": "assistant", "content": content, "thinking_blocks": blocks})
    );
}

#[tokio::test]
async fn a_reply_that_is_echoed_by_reference_keeps_its_round() {
    let (weir, upstream) = plain(4000, "").await;
    let reply = |mut item: Value, id: &str| {
        item["id"] = id.into();
        Answer::Raw(
            200,
            vec![],
            json!({"id": "r", "output": [{"type": "reasoning", "id": format!("rs_{id}")}, item]})
                .to_string(),
        )
    };
    let item = |turn: Turn| turn.messages(Api::Responses).remove(0);
    upstream.answer([
        reply(item(search("locker")), "call"),
        reply(item(Turn::say("7781")), "said"),
    ]);
    let mut chat = long_chat(Chat::agent(Api::Responses));
    let output = chat.user("Code?").send(&weir).await.json()["output"].clone();
    let last = upstream.last();
    chat.history.extend(
        list(&output)
            .iter()
            .map(|item| json!({"type": "item_reference", "id": item["id"]})),
    );
    chat.user("Thanks.").send(&weir).await;
    assert!(upstream.last().extends(&last));
}

#[tokio::test]
async fn a_marker_follows_a_hidden_round_and_there_is_never_a_fifth() {
    let (weir, upstream) = plain(8000, "").await;
    let marked = |text: &str| {
        json!([
            {"type": "text", "text": text, "cache_control": {"type": "ephemeral"}},
        ])
    };
    let mut chat = Chat::agent(Api::Messages);
    chat.talk(2, 50).user("");
    for index in [0, 1, 2, 4] {
        chat.history[index]["content"] = marked("Hello.");
    }
    upstream.answer([Answer::Turn(search("hello"))]);
    chat.send(&weir).await;
    let seen = upstream.last();
    assert_eq!(seen.body.to_string().matches("cache_control").count(), 4);
    assert!(seen.history().last().unwrap()["content"][0]["cache_control"].is_object());
}

#[tokio::test]
async fn a_thread_is_a_continuation() {
    let (weir, upstream) = plain(1000, "").await;
    let mut chat = Chat::agent(Api::Messages).with(
        "thread",
        json!({"type": "continue", "previous_message_id": "m"}),
    );
    chat.user(&words(1, 3000)).send(&weir).await;
    assert_eq!(upstream.last().body, chat.body());
}

#[tokio::test]
async fn a_transcript_job_brings_what_the_clients_headers_require() {
    let backend = |seen: &Seen| match (
        seen.body["stream"] == true,
        seen.body["max_output_tokens"].is_null(),
    ) {
        (false, _) => Answer::error(400, "Stream must be set to true"),
        (_, false) => Answer::error(400, "Unsupported parameter: max_output_tokens"),
        _ => Answer::say("## Goal\n- Cross the river."),
    };
    let (weir, upstream) = scripted(4000, "overview = 'model'\nwriter.wait = '30s'", backend).await;
    let mut chat = Chat::new(Api::Responses).streaming(true).with(
        "reasoning",
        json!({"context": "all_turns", "effort": "high"}),
    );
    chat.talk(25, 200).ask(&weir, "Now?").await;
    assert_contains!(upstream.last().overview(), "Cross the river.");
    for job in upstream.jobs() {
        assert_eq!(job.body["reasoning"], json!({"context": "all_turns"}));
    }
}

#[tokio::test]
async fn a_key_goes_to_its_own_provider_or_nowhere() {
    let ok = |_: &Seen| Answer::Raw(200, vec![], "{}".into());
    let openai = Upstream::start(ok).await;
    let anthropic = Upstream::start(ok).await;
    let route = |models: &str, upstream: &Upstream| {
        format!(
            "[[routes]]\nmodels = '{models}'\nupstream = '{}/v1'\n",
            upstream.url
        )
    };
    let weir = Weir::start(&[route("gpt-*", &openai), route("claude-*", &anthropic)].concat());
    for (path, (name, value), [to_openai, to_anthropic], status) in [
        (
            "/v1/files",
            ("anthropic-version", "2023-06-01"),
            [0, 1],
            200,
        ),
        ("/v1/messages/batches", ("x-api-key", "any"), [0, 1], 200),
        (
            "/v1/files",
            ("authorization", "Bearer sk-ant-oat01"),
            [0, 1],
            200,
        ),
        ("/v1/files", ("authorization", "Bearer any"), [1, 0], 200),
        ("/v1/files", ("accept", "*/*"), [1, 0], 200),
        ("/v1/files", ("x-goog-api-key", "any"), [0, 0], 404),
    ] {
        let reply = weir.request("GET", path, &[(name, value.into())], "").await;
        assert_eq!(openai.take().len(), to_openai, "{path} {name}");
        assert_eq!(anthropic.take().len(), to_anthropic, "{path} {name}");
        assert_eq!(reply.status, status, "{path} {name}");
        assert_eq!(reply.body.contains("meant for Google"), status == 404);
    }
}
