//! What an operator sees and controls, and what strangers do not.

use crate::recall::search;
use crate::support::weir::{raw_exchange, read_until};
use crate::support::*;

#[tokio::test]
async fn the_api_shows_a_conversation_and_needs_the_token() {
    let (weir, upstream) = plain(4000, "prices.input = 2.5").await;
    let (mut chat, output) = (Chat::agent(Api::Chat), words(1, 3000));
    chat.user("Find the leak.")
        .step("cat", &[&output])
        .go_on(&weir)
        .await;
    upstream.answer([Answer::Turn(search("river"))]);
    chat.talk(30, 200).ask(&weir, "Well?").await;
    for way in ["One way.", "Another way."] {
        chat.clone()
            .user(way)
            .reply(&Turn::say("ok"))
            .ask(&weir, "Go on.")
            .await;
    }
    eventually("all is counted", async || {
        weir.admin("GET", "routes").await["data"][0]["requests"] == 4
    })
    .await;
    let (first, second) = (
        weir.admin("GET", "conversations?limit=1").await,
        weir.admin("GET", "conversations?limit=1&offset=1").await,
    );
    assert_eq!(
        (&first["next_offset"], &second["has_more"]),
        (&json!(1), &json!(false))
    );
    let main = [&first, &second]
        .into_iter()
        .map(|page| &page["data"][0])
        .find(|found| found["requests"] == 3)
        .unwrap();
    assert_eq!(
        (&main["title"], &main["compactions"]),
        (&json!("Find the leak."), &json!(1))
    );
    let part = async |name: &str| {
        weir.admin(
            "GET",
            &format!("conversations/{}/{name}", main["id"].as_str().unwrap()),
        )
        .await["data"]
            .clone()
    };
    assert_eq!(part("requests").await.as_array().unwrap().len(), 3);
    assert!(
        part("overviews").await[0]["text"]
            .as_str()
            .unwrap()
            .contains("Find the leak.")
    );
    assert_eq!(part("recalls").await[0]["calls"][0]["tool"], "weir_search");
    assert_eq!(
        weir.admin(
            "GET",
            &format!(
                "originals/{}",
                part("previews").await[0]["original"].as_str().unwrap()
            )
        )
        .await["text"],
        output
    );
    let route = &weir.admin("GET", "routes").await["data"][0];
    assert!(route["reported_cache_hit_rate"] == 0.5 && route["cost"]["saved"].as_f64() > Some(0.0));
    for headers in [vec![], chat.headers.clone()] {
        assert_eq!(
            weir.request("GET", "/_weir/api/conversations", &headers, "")
                .await
                .status,
            401
        );
    }
    assert!(
        weir.get("/_weir/")
            .await
            .header("content-security-policy")
            .starts_with("default-src 'none'")
    );
}

#[tokio::test]
async fn logs_metrics_and_the_store_hold_no_credential_and_logs_no_text() {
    let upstream = Upstream::start(|_| Answer::say("private answer")).await;
    let weir = Weir::start(&format!(
        "log_format = 'json'\n{}",
        settings(&upstream, 3000, "")
    ));
    weir.facts("POST", "?user=private-name", "A private fact.")
        .await;
    let mut chat = Chat::new(Api::Chat)
        .of("private-name")
        .with("model", json!("private-model"));
    chat.user("private words")
        .reply(&Turn::say("ok"))
        .talk(30, 200)
        .ask(&weir, "Hi.")
        .await;
    weir.get("/private-path?key=private").await;
    eventually("both are logged", async || {
        weir.log().matches(r#""message":"request""#).count() == 2
    })
    .await;
    eventually("both are counted", async || {
        weir.metric("weir_requests_total").await == 2.0
    })
    .await;
    let metrics = weir.get("/_weir/metrics").await.body;
    assert!(
        metrics.contains(r#"weir_requests_total{route="/v1",status="200"} 1"#)
            && metrics
                .lines()
                .all(|line| line.starts_with('#') || line.starts_with("weir_"))
    );
    assert!(
        weir.log()
            .lines()
            .all(|line| serde_json::from_str::<Value>(line).is_ok())
    );
    assert!(
        ["private", "sk-first", weir::ADMIN_TOKEN]
            .iter()
            .all(|text| !weir.log().contains(text) && !metrics.contains(text))
    );
    weir.admin("GET", "routes").await;
    assert!(!weir.run(&["export"]).unwrap().contains("sk-first"));
}

#[tokio::test]
async fn a_route_holds_the_key_and_admits_only_its_clients() {
    let upstream = Upstream::start(|_| Answer::say("ok")).await;
    let folder = std::sync::Arc::new(tempfile::tempdir().unwrap());
    std::fs::write(folder.path().join("key"), "\u{feff}sk-held\r\n").unwrap();
    let route = "api_key_file = 'key'\nclients = [{tenant = 'acme', key = 'sk-first'}, {tenant = 'acme', key_env = 'NEXT'}]";
    let weir = Weir::start_in(
        folder,
        &settings(&upstream, 4000, route),
        &[("NEXT", "sk-next")],
    );
    weir.facts("POST", "?user=ann", "Likes tea.").await;
    let mut rotated = Chat::new(Api::Chat)
        .of("ann")
        .header("authorization", "bearer sk-next");
    assert_eq!(
        (
            rotated.user("Hi.").send(&weir).await.action(),
            upstream.last().header("authorization")
        ),
        ("facts", "Bearer sk-held")
    );
    let stranger = rotated
        .header("authorization", "Bearer sk-held")
        .header("x-weir-bypass", "1");
    assert_eq!(
        [
            stranger.try_send(&weir).await.status,
            weir.get("/v1/files").await.status,
            weir.get("/_weir/facts?user=ann").await.status
        ],
        [401; 3]
    );
    assert!(upstream.take().is_empty());
}

#[tokio::test]
async fn web_pages_and_climbing_paths_are_refused() {
    let upstream = Upstream::start(|_| Answer::Raw(200, vec![], "{}".into())).await;
    let weir = Weir::start(&format!(
        "allowed_hosts = ['weir.test']\nallowed_origins = ['https://app.test/']\n{}",
        settings(&upstream, 4000, "")
    ));
    for (path, headers, status) in [
        ("/v1/files", "host: localhost:1", 200),
        ("/v1/files", "host: [::1]", 200),
        ("/v1/files", "host: WEIR.test", 200),
        (
            "/v1/files",
            "host: localhost\r\norigin: https://app.test",
            200,
        ),
        ("/v1/files", "host: rebound.test", 403),
        ("/_weir/facts?user=a", "host: 127.0.0.1.rebound.test", 403),
        (
            "/v1/files",
            "host: localhost\r\norigin: https://evil.test",
            403,
        ),
        ("/v1/files", "host: localhost\r\norigin: null", 403),
        (
            "/v1/files",
            "host: localhost\r\nsec-fetch-site: cross-site",
            403,
        ),
        ("/v1/../admin", "host: localhost", 400),
        ("/v1/%2e%2E/admin", "host: localhost", 400),
        ("/v1/a/..%2f..%5cadmin", "host: localhost", 400),
        ("/v1/%252e%252e;x/admin", "host: localhost", 400),
    ] {
        let answer = raw_exchange(
            &weir.address,
            &format!("GET {path} HTTP/1.1\r\n{headers}\r\nconnection: close\r\n\r\n"),
        )
        .await;
        assert!(
            answer.starts_with(&format!("HTTP/1.1 {status}")),
            "{path} {headers}: {answer}"
        );
        assert_eq!(upstream.take().len(), usize::from(status == 200));
    }
}

#[tokio::test]
async fn sighup_reloads_and_a_bad_config_changes_nothing() {
    let (weir, upstream) = plain(64_000, "").await;
    let mut chat = Chat::new(Api::Chat);
    assert_eq!(
        chat.talk(30, 200).user("Hi.").send(&weir).await.action(),
        "none"
    );
    for (text, logged, is_ok) in [
        (settings(&upstream, 2000, ""), "is reloaded", 1.0),
        ("budgit = 1".into(), "old config stays", 0.0),
    ] {
        std::fs::write(weir.file("weir.toml"), text).unwrap();
        weir.signal("HUP");
        weir.logged(logged).await;
        assert_eq!(
            (
                chat.send(&weir).await.action(),
                weir.metric("weir_config_ok").await
            ),
            ("compacted", is_ok)
        );
    }
}

#[tokio::test]
async fn sigterm_lets_a_stream_finish_and_flushes() {
    let (mut weir, upstream) = scripted(4000, "", |_| Answer::Fed).await;
    assert_eq!(
        (
            weir.get("/_weir/healthz").await.status,
            weir.get("/_weir/readyz").await.json()
        ),
        (200, json!({"status": "ready", "store": "ok"}))
    );
    let body = Chat::agent(Api::Chat)
        .streaming(true)
        .user("Last words.")
        .body()
        .to_string();
    let (mut response, feed) = tokio::join!(
        weir.open("POST", Api::Chat.path(), &[], body),
        upstream.next_feed()
    );
    weir.signal("TERM");
    weir.logged("draining").await;
    assert!(tokio::net::TcpStream::connect(&weir.address).await.is_err());
    feed.send(Ok(Turn::say("Bye.")
        .events(Api::Chat, "id", &json!({}))
        .concat()
        .into()))
        .unwrap();
    read_until(response.body_mut(), "[DONE]").await;
    eventually("it exits", async || {
        weir.process
            .try_wait()
            .unwrap()
            .is_some_and(|status| status.success())
    })
    .await;
    assert!(weir.run(&["export"]).unwrap().contains("Last words."));
}

#[tokio::test]
async fn the_drain_has_a_deadline() {
    let upstream = Upstream::start(|_| Answer::Fed).await;
    let mut weir = Weir::start(&format!(
        "limits.drain_time = '50ms'\n{}",
        settings(&upstream, 4000, "")
    ));
    let _open = tokio::join!(
        weir.open("GET", "/v1/endless", &[], ""),
        upstream.next_feed()
    );
    weir.signal("TERM");
    eventually("it exits", async || {
        weir.process.try_wait().unwrap().is_some()
    })
    .await;
}
