//! `POST /_weir/compact`.

use crate::support::stores::exported;
use crate::support::*;

crate::in_written_formats!(its_bodies_fit_and_extend_and_nothing_is_called_or_stored);

async fn compact(weir: &Weir, chat: &Chat, path: &str) -> Reply {
    weir.request(
        "POST",
        &format!("/_weir/compact?path={path}"),
        &chat.headers,
        chat.body().to_string(),
    )
    .await
}

async fn its_bodies_fit_and_extend_and_nothing_is_called_or_stored(api: Api) {
    let (weir, upstream) = plain(
        4000,
        "overview = 'model'\nmemory = true\nlearn_facts = true",
    )
    .await;
    let mut chat = Chat::agent(api).of("ann");
    assert_eq!(
        compact(&weir, Chat::agent(api).user("Hi."), api.path())
            .await
            .json()["body"],
        Chat::agent(api).user("Hi.").body()
    );
    weir.facts("POST", "?user=ann", "Likes tea.").await;
    let (before, mut answers) = (exported(&weir, &[]).await, Vec::new());
    chat.user("Go.");
    for step in 0..40 {
        answers.push(
            compact(&weir, chat.step("ls", &[&words(step, 250)]), api.path())
                .await
                .json(),
        );
    }
    assert!(upstream.take().is_empty() && upstream.jobs().is_empty());
    assert_eq!(exported(&weir, &[]).await, before);
    assert!(
        answers[39]["tokens_received"].as_u64() > Some(10_000)
            && answers[39]["tokens_forwarded"].as_u64() <= Some(4000)
    );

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
    assert!(
        seen.iter()
            .all(|seen| seen.tokens() <= 4000 && seen.system().contains("Likes tea."))
    );
    assert!(
        seen.iter()
            .all(|seen| !String::from_utf8_lossy(&seen.raw).contains("weir_"))
            && !seen[39].overview().is_empty()
    );
    assert!(
        seen.windows(2)
            .filter(|pair| !pair[1].extends(&pair[0]))
            .count()
            <= 8
    );
}

#[tokio::test]
async fn it_needs_the_routes_key_a_known_path_and_json() {
    let (weir, _upstream) = plain(
        4000,
        "clients = [{ key = 'sk-first', tenant = 'ours' }]\nno_room = 'refuse'",
    )
    .await;
    let (chat, path) = (Chat::new(Api::Chat).user("Hi.").clone(), Api::Chat.path());
    assert_eq!(compact(&weir, &chat, path).await.status, 200);
    assert_eq!(
        compact(
            &weir,
            &Chat {
                system: Some(words(1, 9000)),
                ..chat.clone()
            },
            path
        )
        .await
        .status,
        400
    );
    assert_eq!(
        compact(
            &weir,
            &chat.clone().header("authorization", "Bearer other"),
            path
        )
        .await
        .status,
        401
    );
    let action = async |body: &str| {
        let reply = weir
            .request(
                "POST",
                &format!("/_weir/compact?path={path}"),
                &chat.headers,
                body.to_owned(),
            )
            .await;
        reply.header("x-weir-action").to_owned()
    };
    assert_eq!(action(r#"{"messages": 3}"#).await, "unreadable");
    assert_eq!(
        action(&chat.clone().talk(40, 200).user("Hi.").body().to_string()).await,
        "compacted"
    );
    assert_eq!(compact(&weir, &chat, "/v1/embeddings").await.status, 400);
    assert_eq!(
        compact(&weir, &chat, "/v2/chat/completions").await.status,
        404
    );
    assert_eq!(
        weir.request(
            "POST",
            &format!("/_weir/compact?path={path}"),
            &chat.headers,
            "["
        )
        .await
        .status,
        400
    );
}
