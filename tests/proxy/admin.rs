//! The operator's API, logs and signals, and the guards that keep strangers out.

use crate::recall::search;
use crate::support::weir::{raw_exchange, read_until};
use crate::support::*;

/// A weir that has seen a chat with a preview, a compaction and a search, and one fork of it.
async fn with_a_forked_chat() -> Weir {
    let (weir, upstream) = plain(4000, "prices.input = 2.5").await;
    let mut chat = Chat::agent(Api::Chat);
    let output = words(1, 3000);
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
    weir
}

#[tokio::test]
async fn conversations_are_listed_in_pages() {
    let weir = with_a_forked_chat().await;
    let first = weir.admin("GET", "conversations?limit=1").await;
    let second = weir.admin("GET", "conversations?limit=1&offset=1").await;
    assert_eq!(first["next_offset"], 1);
    assert_eq!(second["has_more"], false);
    let main = [&first, &second]
        .into_iter()
        .map(|page| &page["data"][0])
        .find(|found| found["requests"] == 3)
        .unwrap();
    assert_eq!(main["title"], "Find the leak.");
    assert_eq!(main["compactions"], 1);
}

#[tokio::test]
async fn the_api_shows_each_part_of_a_conversation() {
    let weir = with_a_forked_chat().await;
    let listed = weir.admin("GET", "conversations").await;
    let main = replies::list(&listed["data"])
        .iter()
        .find(|found| found["requests"] == 3)
        .unwrap();
    let part = async |name: &str| {
        weir.admin(
            "GET",
            &format!("conversations/{}/{name}", main["id"].as_str().unwrap()),
        )
        .await["data"]
            .clone()
    };
    assert_eq!(part("requests").await.as_array().unwrap().len(), 3);
    assert_contains!(
        part("overviews").await[0]["text"].as_str().unwrap(),
        "Find the leak."
    );
    assert_eq!(part("recalls").await[0]["calls"][0]["tool"], "weir_search");
    let previews = part("previews").await;
    let path = format!("originals/{}", previews[0]["original"].as_str().unwrap());
    assert_eq!(weir.admin("GET", &path).await["text"], words(1, 3000));
}

#[tokio::test]
async fn a_route_shows_its_cache_hits_and_its_saving() {
    let weir = with_a_forked_chat().await;
    let route = &weir.admin("GET", "routes").await["data"][0];
    assert_eq!(route["reported_cache_hit_rate"], 0.5);
    assert_gt!(route["cost"]["saved"].as_f64(), Some(0.0));
}

#[tokio::test]
async fn the_api_needs_the_admin_token() {
    let (weir, _upstream) = plain(4000, "").await;
    for headers in [vec![], Chat::new(Api::Chat).headers] {
        let reply = weir
            .request("GET", "/_weir/api/conversations", &headers, "")
            .await;
        assert_eq!(reply.status, 401, "{headers:?}");
    }
}

#[tokio::test]
async fn the_dashboard_forbids_other_sources() {
    let (weir, _upstream) = plain(4000, "").await;
    assert_starts_with!(
        weir.get("/_weir/").await.header("content-security-policy"),
        "default-src 'none'"
    );
}

/// A weir that logs JSON, after two requests in which every name and text says "private".
async fn after_private_requests() -> Weir {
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
    weir
}

#[tokio::test]
async fn metrics_and_json_logs_keep_their_formats() {
    let weir = after_private_requests().await;
    let metrics = weir.get("/_weir/metrics").await.body;
    assert_contains!(
        metrics,
        r#"weir_requests_total{route="/v1",status="200"} 1"#
    );
    for sample in metrics.lines().filter(|line| !line.starts_with('#')) {
        assert_starts_with!(sample, "weir_");
    }
    for line in weir.log().lines() {
        assert!(line.parse::<Value>().is_ok(), "not JSON: {line}");
    }
}

#[tokio::test]
async fn logs_metrics_and_the_store_hold_no_credential_and_logs_no_text() {
    let weir = after_private_requests().await;
    let metrics = weir.get("/_weir/metrics").await.body;
    for text in ["private", "sk-first", weir::ADMIN_TOKEN] {
        assert_lacks!(weir.log(), text);
        assert_lacks!(metrics, text);
    }
    weir.flush().await;
    assert_lacks!(weir.run(&["export"]).unwrap(), "sk-first");
}

async fn holding_a_key() -> (Weir, Upstream) {
    let upstream = Upstream::start(|_| Answer::say("ok")).await;
    let folder = std::sync::Arc::new(tempfile::tempdir().unwrap());
    std::fs::write(folder.path().join("key"), "\u{feff}sk-held\r\n").unwrap();
    let route = "api_key_file = 'key'\n\
        clients = [{tenant = 'acme', key = 'sk-first'}, {tenant = 'acme', key_env = 'NEXT'}]";
    let weir = Weir::start_in(
        folder,
        &settings(&upstream, 4000, route),
        &[("NEXT", "sk-next")],
    );
    (weir, upstream)
}

#[tokio::test]
async fn a_route_puts_its_own_key_in_place_of_each_key_of_a_tenant() {
    let (weir, upstream) = holding_a_key().await;
    weir.facts("POST", "?user=ann", "Likes tea.").await;
    let mut rotated = Chat::new(Api::Chat)
        .of("ann")
        .header("authorization", "bearer sk-next");
    assert_eq!(rotated.user("Hi.").send(&weir).await.action(), "facts");
    assert_eq!(upstream.last().header("authorization"), "Bearer sk-held");
}

#[tokio::test]
async fn a_route_with_clients_admits_nobody_else() {
    let (weir, upstream) = holding_a_key().await;
    let mut stranger = Chat::new(Api::Chat)
        .of("ann")
        .header("authorization", "Bearer sk-held")
        .header("x-weir-bypass", "1");
    assert_eq!(stranger.user("Hi.").try_send(&weir).await.status, 401);
    assert_eq!(weir.get("/v1/files").await.status, 401);
    assert_eq!(weir.get("/_weir/facts?user=ann").await.status, 401);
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
        assert_starts_with!(answer, &format!("HTTP/1.1 {status}"), "{path} {headers}");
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
        assert_eq!(chat.send(&weir).await.action(), "compacted");
        assert_eq!(weir.metric("weir_config_ok").await, is_ok);
    }
}

#[tokio::test]
async fn a_new_weir_is_healthy_and_ready() {
    let (weir, _upstream) = plain(4000, "").await;
    assert_eq!(weir.get("/_weir/healthz").await.status, 200);
    assert_eq!(
        weir.get("/_weir/readyz").await.json(),
        json!({"status": "ready", "store": "ok"})
    );
}

#[tokio::test]
async fn sigterm_lets_a_stream_finish_and_flushes() {
    let (mut weir, upstream) = scripted(4000, "", |_| Answer::Fed).await;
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
    assert_contains!(weir.run(&["export"]).unwrap(), "Last words.");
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
