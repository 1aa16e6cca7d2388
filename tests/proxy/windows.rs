//! Learning a model's window and its way of counting.

use crate::support::*;

crate::in_every_format!(
    an_overflow_is_retried_smaller_and_remembered,
    the_reply_has_its_reserve,
    a_reply_that_may_take_the_whole_window_gets_what_is_left,
    retries_end_after_two
);

fn window_of(window: usize, scale: f64) -> impl Fn(&Seen) -> Answer {
    move |seen| {
        let input = (seen.tokens() as f64 * scale) as usize;
        if input + seen.body[seen.api().limit()].as_u64().unwrap_or(0) as usize > window {
            Answer::error(
                400,
                &format!(
                    "maximum context length is {window} tokens. However, your messages resulted \
                     in {input} tokens"
                ),
            )
        } else {
            Answer::Turn(Turn {
                input_tokens: input as u64,
                ..Turn::say("ok")
            })
        }
    }
}

async fn an_overflow_is_retried_smaller_and_remembered(api: Api) {
    let (mut weir, upstream) = scripted(64_000, "", window_of(4000, 1.0)).await;
    Chat::new(api)
        .streaming(true)
        .talk(40, 200)
        .ask(&weir, "one")
        .await;
    assert_eq!(upstream.take().len(), 2);
    weir.settle_and_crash().await;
    Chat::new(api).talk(50, 300).ask(&weir, "two").await;
    assert_eq!(upstream.take().len(), 1);
}

async fn the_reply_has_its_reserve(api: Api) {
    let (weir, upstream) = scripted(64_000, "window = 8000", window_of(8000, 1.0)).await;
    Chat::new(api)
        .with(api.limit(), json!(2000))
        .talk(30, 200)
        .ask(&weir, "input at 80%")
        .await;
    assert_eq!(
        upstream
            .take()
            .iter()
            .map(|seen| seen.body[api.limit()].clone())
            .collect::<Vec<_>>(),
        [2000]
    );
}

async fn a_reply_that_may_take_the_whole_window_gets_what_is_left(api: Api) {
    let (weir, upstream) = scripted(64_000, "window = 8000", window_of(8000, 1.0)).await;
    let mut greedy = Chat::new(api).with(api.limit(), json!(8000));
    greedy.talk(10, 200).user("the whole window");
    assert_eq!(greedy.send(&weir).await.action(), "none");
    let seen = upstream.take();
    assert_eq!(seen.len(), 1);
    assert_within!(seen[0].body[api.limit()].as_u64().unwrap(), 5000..6000);
}

async fn retries_end_after_two(api: Api) {
    let (weir, upstream) = scripted(64_000, "", |_| {
        Answer::error(400, "Input is too long for requested model.")
    })
    .await;
    let reply = Chat::new(api)
        .talk(200, 200)
        .user("now")
        .try_send(&weir)
        .await;
    let sizes: Vec<usize> = upstream.take().iter().map(Seen::tokens).collect();
    assert_eq!(reply.status, 400);
    assert_contains!(reply.body, "Input is too long");
    assert_eq!(sizes.len(), 3, "{sizes:?}");
    assert!(sizes.is_sorted_by(|a, b| a > b), "{sizes:?}");
}

#[tokio::test]
async fn the_window_is_read_from_each_kind_of_list() {
    let (weir, upstream) = plain(64_000, "").await;
    let lists = [
        json!({
            "data": [
                {"id": "other", "max_model_len": 900_000},
                {"id": "m0", "max_model_len": 4000},
            ],
        }),
        json!({"data": [{"id": "any.gguf", "meta": {"n_ctx": 4000}}]}),
        json!({
            "data": [
                {"id": "m2", "context_length": 900_000, "top_provider": {"context_length": 4000}},
            ],
        }),
        json!({"data": [{"id": "m3", "max_input_tokens": 4000}]}),
        json!({
            "data": [{"id": "m4:latest", "owned_by": "library"}],
            "models": [{"name": "m4:latest", "context_length": 4000}],
        }),
    ];
    for (nth, list) in lists.into_iter().enumerate() {
        upstream.list_models(list);
        let mut chat = Chat::new(Api::Chat).with("model", json!(format!("m{nth}")));
        chat.talk(40, 200).user("now");
        eventually("the window lowers the budget", async || {
            chat.send(&weir).await.action() == "compacted"
        })
        .await;
        assert_le!(upstream.last().tokens(), 3000);
    }
}

#[tokio::test]
async fn counts_scale_up_to_the_upstreams_for_that_tenant_alone() {
    let (weir, upstream) = scripted(6000, "", window_of(1_000_000, 1.5)).await;
    let mut chat = Chat::new(Api::Chat);
    for _ in 0..30 {
        chat.talk(1, 300).ask(&weir, "next").await;
    }
    for seen in upstream.take() {
        assert_le!(seen.tokens(), 4000);
    }
    let reply = Chat::new(Api::Chat)
        .header("authorization", "Bearer another")
        .talk(22, 200)
        .user("now")
        .send(&weir)
        .await;
    assert_eq!(reply.action(), "none");
}

#[tokio::test]
async fn only_a_retry_that_passes_teaches_anything() {
    let (weir, upstream) = plain(64_000, "").await;
    let mut chat = Chat::new(Api::Chat);
    chat.talk(40, 200).user("now");
    upstream.answer((0..3).map(|_| {
        Answer::error(
            400,
            "Please reduce the length of the messages or completion",
        )
    }));
    assert_eq!(chat.try_send(&weir).await.status, 400);
    let echo =
        json!({"detail": [{"msg": "bad field", "input": "maximum context length is 512 tokens"}]});
    upstream.answer([Answer::Raw(422, vec![], echo.to_string())]);
    assert_eq!(chat.try_send(&weir).await.status, 422);
    assert_eq!(chat.send(&weir).await.action(), "none");
}
