//! `POST /_weir/compact`.

use crate::support::stores::exported;
use crate::support::*;

crate::in_written_formats!(
    a_short_body_comes_back_as_it_is,
    its_bodies_fit_and_extend_and_nothing_is_called_or_stored
);

async fn compact(weir: &Weir, chat: &Chat, path: &str) -> Reply {
    weir.request(
        "POST",
        &format!("/_weir/compact?path={path}"),
        &chat.headers,
        chat.body().to_string(),
    )
    .await
}

async fn a_short_body_comes_back_as_it_is(api: Api) {
    let (weir, _upstream) = plain(
        4000,
        "overview = 'model'\nmemory = true\nlearn_facts = true",
    )
    .await;
    assert_eq!(
        compact(&weir, Chat::agent(api).user("Hi."), api.path())
            .await
            .json()["body"],
        Chat::agent(api).user("Hi.").body()
    );
}

async fn its_bodies_fit_and_extend_and_nothing_is_called_or_stored(api: Api) {
    let (weir, upstream) = plain(
        4000,
        "overview = 'model'\nmemory = true\nlearn_facts = true",
    )
    .await;
    let mut chat = Chat::agent(api).of("ann");
    weir.facts("POST", "?user=ann", "Likes tea.").await;
    let before = exported(&weir, &[]).await;
    let mut answers = Vec::new();
    chat.user("Go.");
    for step in 0..40 {
        answers.push(
            compact(&weir, chat.step("ls", &[&words(step, 250)]), api.path())
                .await
                .json(),
        );
    }
    assert!(upstream.take().is_empty());
    assert!(upstream.jobs().is_empty());
    assert_eq!(exported(&weir, &[]).await, before);
    assert_gt!(answers[39]["tokens_received"].as_u64(), Some(10_000));
    assert_le!(answers[39]["tokens_forwarded"].as_u64(), Some(4000));
    // The upstream judges each body, as it would a gateway's.
    for answer in answers {
        let reply = weir
            .request(
                "POST",
                api.path(),
                &[("x-weir-bypass", "1".into())],
                answer["body"].to_string(),
            )
            .await;
        assert_eq!(reply.status, 200, "{}", reply.body);
    }
    let seen = upstream.take();
    for seen in &seen {
        assert_le!(seen.tokens(), 4000);
        assert_contains!(seen.system(), "Likes tea.");
    }
    for seen in &seen {
        assert_lacks!(String::from_utf8_lossy(&seen.raw), "weir_");
    }
    assert!(!seen[39].overview().is_empty());
    assert_le!(cache_breaks(&seen), 8);
}

/// A weir that admits one key and refuses what has no room, and a chat with that key.
async fn guarded() -> (Weir, Chat) {
    let (weir, _upstream) = plain(
        4000,
        "clients = [{ key = 'sk-first', tenant = 'ours' }]\nno_room = 'refuse'",
    )
    .await;
    let chat = Chat::new(Api::Chat).user("Hi.").clone();
    (weir, chat)
}

async fn post(weir: &Weir, chat: &Chat, body: &'static str) -> Reply {
    let path = format!("/_weir/compact?path={}", Api::Chat.path());
    weir.request("POST", &path, &chat.headers, body).await
}

#[tokio::test]
async fn it_needs_the_routes_key() {
    let (weir, chat) = guarded().await;
    let path = Api::Chat.path();
    assert_eq!(compact(&weir, &chat, path).await.status, 200);
    let stranger = chat.header("authorization", "Bearer other");
    assert_eq!(compact(&weir, &stranger, path).await.status, 401);
}

#[tokio::test]
async fn it_refuses_a_prompt_that_leaves_no_room() {
    let (weir, chat) = guarded().await;
    let chat = chat.with_system(words(1, 9000));
    assert_eq!(compact(&weir, &chat, Api::Chat.path()).await.status, 400);
}

#[tokio::test]
async fn it_says_what_it_did() {
    let (weir, mut chat) = guarded().await;
    assert_eq!(
        post(&weir, &chat, r#"{"messages": 3}"#).await.action(),
        "unreadable"
    );
    chat.talk(40, 200).user("Hi.");
    assert_eq!(
        compact(&weir, &chat, Api::Chat.path()).await.action(),
        "compacted"
    );
}

#[tokio::test]
async fn it_needs_a_known_path_and_json() {
    let (weir, chat) = guarded().await;
    assert_eq!(compact(&weir, &chat, "/v1/embeddings").await.status, 400);
    assert_eq!(
        compact(&weir, &chat, "/v2/chat/completions").await.status,
        404
    );
    assert_eq!(post(&weir, &chat, "[").await.status, 400);
}
