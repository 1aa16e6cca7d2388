//! Servers such as Ollama, at the address that they print and with no config.

use crate::support::*;

#[tokio::test]
async fn an_upstream_without_a_path_gets_the_path_that_was_sent() {
    let upstream = Upstream::start(|_| Answer::Raw(200, Vec::new(), "{}".into())).await;
    for config in ["", "[[routes]]"] {
        let weir = Weir::start(&format!("{config}\nupstream = '{}'", upstream.url));
        for (sent, forwarded) in [
            ("/v1/chat/completions", "/v1/chat/completions"),
            ("/v1/messages", "/v1/messages"),
            ("/v1/embeddings", "/v1/embeddings"),
            ("/v1/v1/messages", "/v1/messages"),
            ("/v1/api/chat", "/api/chat"),
        ] {
            weir.request("POST", sent, &[], "{}").await;
            assert_eq!(upstream.last().uri, forwarded, "{config}");
        }
    }
}

#[tokio::test]
async fn a_path_that_a_route_names_is_replaced() {
    let upstream = Upstream::start(|_| Answer::say("ok")).await;
    let weir = Weir::start(&format!(
        "[[routes]]\npath = '/v1'\nupstream = '{}'",
        upstream.url
    ));
    Chat::new(Api::Chat).ask(&weir, "Hello.").await;
    assert_eq!(upstream.last().uri, "/chat/completions");
}

/// The first call for notes never ends, so weir has to hang up on it.
async fn notes_give_way_to_a_client(api: Api) {
    let upstream = Upstream::start(|seen| match seen.purpose() {
        "" => Answer::say("ok"),
        _ => Answer::Fed,
    })
    .await;
    upstream.list_models(json!({"data": [{"id": "m", "owned_by": "library"}], "models": []}));
    let weir = Weir::start(&format!("budget = 8000\nupstream = '{}'", upstream.url));
    Chat::new(api).talk(8, 750).ask(&weir, "Go on.").await;
    let first_call = upstream.next_feed().await;

    upstream.script(|_| Answer::say("## Goal\n- Cross the river."));
    Chat::new(api).ask(&weir, "Hello.").await;
    eventually("weir hangs up", async || first_call.is_closed()).await;
    weir.finish_jobs().await;
    let jobs = upstream.jobs();
    assert_eq!(jobs.len(), 2);
    assert_eq!(jobs[0].raw, jobs[1].raw);
}

#[tokio::test]
async fn notes_give_way_on_ollamas_own_api() {
    notes_give_way_to_a_client(Dialect::Ollama.speak()).await;
}

#[tokio::test]
async fn notes_give_way_on_ollamas_chat_completions() {
    notes_give_way_to_a_client(Api::Chat).await;
}

#[tokio::test]
async fn a_body_that_is_handed_back_leaves_ollama_free_to_truncate() {
    let (weir, _upstream) = plain(4000, "").await;
    for turns in [1, 30] {
        let (path, body) =
            Dialect::Ollama.request(Chat::new(Api::Chat).talk(turns, 200).user("Go.").body());
        let path = format!("/_weir/compact?path={path}");
        let answer = weir
            .request("POST", &path, &[], body.to_string())
            .await
            .json();
        assert_eq!(answer["body"]["model"], "m");
        assert_eq!(answer["body"].get("truncate"), None);
    }
}
