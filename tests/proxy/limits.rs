//! Both sides of the stated limits.

use http_body_util::BodyExt;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::support::weir::{raw_exchange, read_until};
use crate::support::*;

async fn limited(limits: &str, script: fn(&Seen) -> Answer) -> (Weir, Upstream) {
    let upstream = Upstream::start(script).await;
    (
        Weir::start(&format!(
            "limits = {{ {limits} }}\n{}",
            settings(&upstream, 4000, "")
        )),
        upstream,
    )
}

fn head(length: usize) -> String {
    format!(
        "POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\
         content-length: {length}\r\n\r\n"
    )
}

#[tokio::test]
async fn a_body_past_64_mib_is_refused_at_once_compressed_or_not() {
    let (weir, upstream) = plain(4000, "").await;
    assert_starts_with!(
        raw_exchange(&weir.address, &head((64 << 20) + 1)).await,
        "HTTP/1.1 413"
    );
    for (length, status) in [(64 << 20, 200), ((64 << 20) + 1, 413)] {
        let packed = zstd::encode_all(&vec![b'x'; length][..], 1).unwrap();
        assert_eq!(
            weir.request(
                "POST",
                Api::Chat.path(),
                &[("content-encoding", "zstd".into())],
                packed
            )
            .await
            .status,
            status
        );
    }
    assert_eq!(upstream.take().len(), 1);
}

#[tokio::test]
async fn bytes_buffered_in_all_are_bounded() {
    let (weir, _upstream) = limited("body = '100KiB', buffered = '100KiB'", |_| {
        Answer::say("ok")
    })
    .await;
    let post = async |length: usize| {
        weir.request("POST", Api::Chat.path(), &[], vec![b'x'; length])
            .await
            .status
    };
    assert_eq!(post(100 << 10).await, 200);
    assert_eq!(post((100 << 10) + 1).await, 413);
    let mut holder = None;
    eventually("the memory is taken", async || {
        let stream = holder.insert(TcpStream::connect(&weir.address).await.unwrap());
        let _ = stream
            .write_all((head(90_000) + &"x".repeat(80_000)).as_bytes())
            .await;
        weir.get("/_weir/healthz").await.status == 200 && post(50_000).await == 503
    })
    .await;
    drop(holder);
    eventually("the memory is back", async || post(50_000).await == 200).await;
}

#[tokio::test]
async fn connections_are_bounded() {
    let (weir, _upstream) = limited("connections = 2", |_| Answer::say("ok")).await;
    let ask = async || {
        raw_exchange(
            &weir.address,
            "GET /_weir/healthz HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n",
        )
        .await
    };
    let first = TcpStream::connect(&weir.address).await.unwrap();
    let _second = TcpStream::connect(&weir.address).await.unwrap();
    let refusal = ask().await;
    assert_starts_with!(refusal, "HTTP/1.1 503");
    assert_contains!(refusal, "limit of connections");
    drop(first);
    eventually("there is room again", async || {
        ask().await.starts_with("HTTP/1.1 200")
    })
    .await;
}

#[tokio::test]
async fn headers_are_bounded() {
    let (weir, _upstream) = plain(4000, "").await;
    for (length, status) in [(60_000, 200), (140_000, 431)] {
        let request = format!(
            "GET /_weir/healthz HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\nx: {}\r\n\r\n",
            "x".repeat(length)
        );
        assert_starts_with!(
            raw_exchange(&weir.address, &request).await,
            &format!("HTTP/1.1 {status}")
        );
    }
}

#[tokio::test]
async fn silent_clients_are_let_go() {
    let (weir, _upstream) = limited("header_time = '300ms', body_idle = '50ms'", |_| {
        Answer::say("ok")
    })
    .await;
    for unfinished in ["", "PRI * HT", "GET / HTTP/1.1\r\nhost: l"] {
        assert_lacks!(raw_exchange(&weir.address, unfinished).await, "200");
    }
    assert_starts_with!(
        raw_exchange(&weir.address, &(head(10) + "{")).await,
        "HTTP/1.1 408"
    );
}

#[tokio::test]
async fn only_a_silent_stream_is_cut() {
    let (weir, upstream) = limited(
        "stream_idle = '1s', reply_time = '1s', header_time = '1s'",
        |_| Answer::Fed,
    )
    .await;
    let (mut silent, _kept) = tokio::join!(
        weir.open("GET", "/v1/silent", &[], ""),
        upstream.next_feed()
    );
    let (mut flowing, feed) = tokio::join!(
        weir.open("GET", "/v1/flowing", &[], ""),
        upstream.next_feed()
    );
    let mut tick = async || {
        feed.send(Ok("tick".into())).unwrap();
        read_until(flowing.body_mut(), "tick").await;
    };
    let cut = tokio::spawn(async move { silent.frame().await.unwrap().is_err() });
    while !cut.is_finished() {
        tick().await;
    }
    assert!(cut.await.unwrap());
    for _ in 0..500 {
        tick().await;
    }
}

#[tokio::test]
async fn deep_nesting_is_carried_as_it_is() {
    let (weir, upstream) = plain(2000, "").await;
    let deep = "[".repeat(100_000) + &"]".repeat(100_000);
    let body = Chat::new(Api::Chat)
        .with("extra", json!("DEEP"))
        .talk(30, 200)
        .user("Hi.")
        .body()
        .to_string()
        .replace("\"DEEP\"", &deep);
    assert_eq!(
        weir.request("POST", Api::Chat.path(), &[], body)
            .await
            .action(),
        "compacted"
    );
    assert_contains!(String::from_utf8_lossy(&upstream.last().raw), &deep);
}

#[tokio::test]
async fn blocks_within_blocks_and_blocks_without_number_do_no_harm() {
    let (weir, _upstream) = plain(64_000, "").await;
    let nested = r#"[{"type":"file","content":"#.repeat(20_000) + "[]" + &"}]".repeat(20_000);
    let blocks =
        |count: usize| json!(vec![json!({"type": "text", "text": "a"}); count]).to_string();
    for api in Api::ALL {
        for (content, action) in [
            (nested.clone(), "none"),
            (blocks(10_000), "none"),
            (blocks(10_001), "unreadable"),
        ] {
            let body = format!(
                r#"{{"{}":[{{"role":"user","content":{content}}}]}}"#,
                api.history()
            );
            assert_eq!(
                weir.request("POST", api.path(), &[], body).await.action(),
                action
            );
        }
    }
}
