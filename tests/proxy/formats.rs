//! The particulars of Ollama, Gemini, Bedrock and Vertex. Tests that run `in_every_format` cover
//! the rest.

use std::sync::Arc;

use crate::recall::long_chat;
use crate::support::dialects::{FRAMES, frame};
use crate::support::*;

fn sent(seen: &Seen) -> Value {
    serde_json::from_slice(&seen.raw).unwrap()
}

#[tokio::test]
async fn ollama_gets_no_more_than_its_window_and_keeps_its_model_loaded() {
    let upstream = Upstream::start(|_| Answer::say("## Key facts: APPEND\n- Rivers.")).await;
    let weir = Weir::start(&format!(
        "overview = 'model'\nupstream = '{}/v1'",
        upstream.url
    ));
    upstream.list_models(json!({"parameters": "stop \"x\"\nnum_ctx    3000"}));
    let client = Chat::new(Dialect::Ollama.speak());
    for (options, window) in [
        (json!({"seed": 1}), 3000),
        (json!({"seed": 1, "num_ctx": 6000}), 6000),
    ] {
        let mut chat = client
            .clone()
            .with("options", options.clone())
            .of(&window.to_string());
        let earlier = upstream.jobs().len();
        for turn in 0..30 {
            chat.ask(&weir, &words(turn, 300)).await;
            weir.finish_jobs().await;
        }
        let calls = upstream.take();
        let jobs = upstream.jobs().split_off(earlier);
        let largest = calls.iter().chain(&jobs).map(Seen::tokens).max().unwrap();
        assert_within!(largest, window / 2..window);
        assert!(!jobs.is_empty(), "{largest}");
        for body in calls.iter().chain(&jobs).map(sent) {
            assert_eq!(body["options"]["num_ctx"], options["num_ctx"]);
            assert_eq!(body["truncate"], false);
        }
    }
}

#[tokio::test]
async fn each_overflow_is_mended() {
    let refusal = |body: Value| Answer::Raw(400, Vec::new(), body.to_string());
    let too_long = json!({"message": "Input is too long for requested model."});
    let of_gemini = "The input token count exceeds the maximum number of tokens allowed 4000.";
    for (dialect, answer) in [
        (
            Dialect::Ollama,
            refusal(json!({"error": "the input length exceeds the context length"})),
        ),
        (
            Dialect::Gemini,
            refusal(json!([{"error": {"code": 400, "message": of_gemini}}])),
        ),
        (Dialect::Bedrock, refusal(too_long.clone())),
        (
            Dialect::Bedrock,
            Answer::Typed(
                FRAMES,
                vec![frame("exception", "validationException", &too_long).into()],
            ),
        ),
    ] {
        let (weir, upstream) = plain(20_000, "").await;
        upstream.answer([answer]);
        assert_eq!(
            long_chat(Chat::new(dialect.speak()).streaming(true))
                .ask(&weir, "Go.")
                .await
                .text,
            "ok"
        );
        let [refused, smaller] = &upstream.take()[..] else {
            panic!("{dialect:?}: not one retry")
        };
        assert_lt!(smaller.tokens(), refused.tokens());
    }
}

#[tokio::test]
async fn each_reply_is_billed_at_its_models_price() {
    let (weir, upstream) = plain(20_000, "").await;
    // Gemini's upstream reports half of the input as cached.
    for (dialect, model, dollars) in [
        (Dialect::Gemini, "gemini-2.5-pro", 0.06876),
        (
            Dialect::Bedrock,
            "claude-sonnet-4-5-20250929-v1:0",
            0.300015,
        ),
        (Dialect::Vertex, "claude-sonnet-4-5@20250929", 0.300015),
    ] {
        upstream.answer([Answer::Turn(Turn {
            input_tokens: 100_000,
            ..Turn::say("ok")
        })]);
        Chat::new(dialect.speak())
            .with("model", json!(model))
            .streaming(true)
            .ask(&weir, model)
            .await;
        let billed = async || weir.admin("GET", "conversations").await["data"][0].clone();
        eventually(model, async || billed().await["title"] == model).await;
        assert_eq!(billed().await["billed"]["dollars"], dollars);
    }
}

#[tokio::test]
async fn a_bare_upstream_serves_each_format_at_its_own_path() {
    let upstream = Upstream::start(|_| Answer::say("ok")).await;
    let weir = Weir::start(&format!(
        "overview = 'extract'\nbudget = 3000\nupstream = '{}'",
        upstream.url
    ));
    for (dialect, prefix) in [
        (Dialect::Ollama, ""),
        (Dialect::Gemini, "/v1beta"),
        (Dialect::Gemini, "/v1"),
        (Dialect::Bedrock, ""),
        (Dialect::Vertex, "/v1"),
    ] {
        let (path, body) = dialect.request(long_chat(Chat::new(dialect.base())).user("Go.").body());
        let path = path.replacen("/v1", prefix, 1);
        assert_eq!(
            weir.request("POST", &path, &[], body.to_string())
                .await
                .action(),
            "compacted",
            "{path}"
        );
        assert_eq!(upstream.last().uri, path);
    }
}

/// A chat with Bedrock that weir has to cut, though the client has signed it.
fn signed_chat() -> Chat {
    let signed = "AWS4-HMAC-SHA256 \
        Credential=AKIDCLIENT/20260101/us-east-1/bedrock/aws4_request, Signature=00";
    let mut chat = long_chat(Chat::new(Dialect::Bedrock.speak()).header("authorization", signed));
    chat.user("Go.");
    chat
}

#[tokio::test]
async fn a_refusal_of_a_clients_signature_gets_its_reason() {
    let (weir, upstream) = plain(3000, "").await;
    upstream.answer([Answer::error(
        403,
        "The request signature we calculated does not match.",
    )]);
    let refused = signed_chat().try_send(&weir).await;
    assert_contains!(
        refused.json()["message"].as_str().unwrap(),
        "routes.aws",
        "{refused:?}"
    );
}

#[tokio::test]
async fn a_clients_signature_is_replaced_with_the_routes() {
    let upstream = Upstream::start(|_| Answer::say("ok")).await;
    let chat = signed_chat();
    let keys = [
        ("AWS_ACCESS_KEY_ID", "AKIDROUTE"),
        ("AWS_SECRET_ACCESS_KEY", "secret"),
        ("AWS_SESSION_TOKEN", "session"),
    ];
    let settings = settings(&upstream, 3000, "aws.region = 'eu-west-1'");
    let weir = Weir::start_in(Arc::new(tempfile::tempdir().unwrap()), &settings, &keys);
    assert_eq!(chat.send(&weir).await.action(), "compacted");
    let seen = upstream.last();
    let signature = seen.header("authorization");
    assert_contains!(signature, "Credential=AKIDROUTE/");
    assert_contains!(signature, "/eu-west-1/bedrock/");
    assert_eq!(seen.header("x-amz-security-token"), "session");
}

#[tokio::test]
async fn what_passes_unbudgeted_is_reported_once() {
    let (weir, upstream) = scripted(4000, "path = '/'", |_| {
        Answer::Raw(200, Vec::new(), "{}".into())
    })
    .await;
    let nova = long_chat(Chat::new(Api::Messages))
        .user("Go.")
        .body()
        .to_string();
    weir.request(
        "POST",
        "/model/arn%3Aaws%3Abedrock%3Aprofile%2Fp1/invoke",
        &[],
        nova.clone(),
    )
    .await;
    assert_eq!(upstream.last().raw, nova);
    for path in [
        "/model/m/converse",
        "/api/generate",
        "/model/amazon.nova/invoke",
    ]
    .repeat(2)
    {
        weir.request("POST", path, &[], "{}").await;
    }
    Chat::new(Api::Responses)
        .with("conversation", json!("conv_1"))
        .user("Hi.")
        .send(&weir)
        .await;
    eventually("all is logged", async || {
        weir.log().matches(" status=").count() == 8
    })
    .await;
    assert_eq!(
        weir.log().matches("passes through with no budget").count(),
        5,
        "{}",
        weir.log()
    );
    assert_contains!(weir.admin("GET", "status").await.to_string(), "unbudgeted");
}

#[tokio::test]
async fn a_call_that_gemini_could_not_read_is_asked_for_again() {
    let ending = json!({
        "finishReason": "MALFORMED_FUNCTION_CALL",
        "finishMessage": "Malformed: weir_search(query=",
    });
    let body = json!({"candidates": [ending]});
    for stream in [false, true] {
        let (weir, upstream) = plain(3000, "").await;
        let garbled = || {
            if stream {
                Answer::Typed(
                    "text/event-stream",
                    vec![format!("data: {body}\n\n").into()],
                )
            } else {
                Answer::Raw(200, Vec::new(), body.to_string())
            }
        };
        let mut chat = long_chat(Chat::new(Dialect::Gemini.speak()).streaming(stream));
        upstream.answer([garbled()]);
        assert_eq!(chat.ask(&weir, "Go.").await.text, "ok");
        upstream.take();
        upstream.answer([(); 4].map(|()| garbled()));
        assert_eq!(chat.ask(&weir, "Again.").await.text, "");
        assert_eq!(
            upstream
                .take()
                .iter()
                .map(|seen| seen.tools().len())
                .collect::<Vec<_>>(),
            [2, 2, 2, 0]
        );
    }
}

#[tokio::test]
async fn ollama_refuses_no_request_that_it_would_have_served() {
    let upstream = Arc::new(Upstream::start(|_| Answer::say("ok")).await);
    let weir = Weir::start(&format!(
        "overview = 'extract'\nupstream = '{}/v1'",
        upstream.url
    ));
    let client = Chat::new(Dialect::Ollama.speak());
    upstream.list_models(json!({"models": []}));
    client.clone().ask(&weir, &words(1, 2000)).await;
    let lists = upstream.clone();
    upstream.script(move |seen| {
        lists
            .list_models(json!({"models": [{"name": seen.body["model"], "context_length": 3000}]}));
        if seen.tokens() > 3000 && sent(seen)["truncate"] == false {
            Answer::Raw(
                400,
                Vec::new(),
                json!({"error": "the input length exceeds the context length"}).to_string(),
            )
        } else {
            Answer::say("ok")
        }
    });
    let mut chat = client.clone();
    chat.talk(100, 300)
        .history
        .insert(2, json!({"role": "control", "content": "thinking"}));
    chat.ask(&weir, "Go.").await;
    assert_lt!(upstream.last().tokens(), 3000);
    client.with_system(words(2, 4000)).ask(&weir, "Go.").await;
}

#[tokio::test]
async fn googles_clients_keep_their_paths() {
    let upstream = Upstream::start(|_| Answer::Raw(200, Vec::new(), "{}".into())).await;
    let bare = Weir::start(&format!("upstream = '{}'", upstream.url));
    bare.request("POST", "/v1/files", &[("x-goog-api-key", "k".into())], "{}")
        .await;
    assert_eq!(upstream.last().uri, "/v1/files");
}

#[tokio::test]
async fn googles_clients_may_put_the_key_in_the_query() {
    let upstream = Upstream::start(|_| Answer::Raw(200, Vec::new(), "{}".into())).await;
    let keys =
        "api_key_env = 'HELD'\nclients = [{ tenant = 'shop', key = 'of-the-client-0123456789' }]";
    let folder = Arc::new(tempfile::tempdir().unwrap());
    let weir = Weir::start_in(
        folder,
        &settings(&upstream, 3000, keys),
        &[("HELD", "of-the-route")],
    );
    let path = "/v1/models/m:streamGenerateContent?key=of-the-client-0123456789&alt=sse";
    assert_eq!(
        weir.request("POST", &path.replace("client", "other"), &[], "{}")
            .await
            .status,
        401
    );
    weir.request("POST", path, &[], "{}").await;
    let seen = upstream.last();
    assert_eq!(seen.uri, "/v1/models/m:streamGenerateContent?alt=sse");
    assert_eq!(seen.header("x-goog-api-key"), "of-the-route");
}
