//! weir as a plain proxy: headers, errors, other paths, encodings and TLS.

use std::io::Write;
use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::support::*;

crate::in_written_formats!(
    an_upstreams_error_passes_whole,
    unreadable_bodies_are_forwarded_as_they_are,
    a_bypass_is_forwarded_as_it_is,
    own_errors_take_the_formats_shape
);

async fn an_upstreams_error_passes_whole(api: Api) {
    let (weir, upstream) = scripted(4000, "", |_| {
        Answer::Raw(
            429,
            vec![("retry-after", "7".into())],
            "{\"error\": \"slow\"}".into(),
        )
    })
    .await;
    let reply = Chat::agent(api)
        .streaming(true)
        .user("Hi.")
        .try_send(&weir)
        .await;
    assert_eq!(reply.status, 429);
    assert_eq!(reply.header("retry-after"), "7");
    assert_eq!(reply.body, "{\"error\": \"slow\"}");
    assert_eq!(upstream.take().len(), 1);
}

async fn unreadable_bodies_are_forwarded_as_they_are(api: Api) {
    let (weir, upstream) =
        scripted(1000, "", |_| Answer::error(400, "the upstream's own words")).await;
    let with = |history: &str| format!("{{\"{}\": {history}}}", api.history()).into_bytes();
    for body in [
        b"".to_vec(),
        b"\xff\xfe".to_vec(),
        b"[1]".to_vec(),
        b"{\"model\":".to_vec(),
        with("7"),
        with("[]"),
        with("[null]"),
        with(&"[".repeat(100_000)),
    ] {
        let reply = weir.request("POST", api.path(), &[], body.clone()).await;
        assert_ge!(reply.status, 400);
        assert_eq!(reply.action(), "unreadable");
        assert_eq!(upstream.last().raw, body);
    }
}

async fn a_bypass_is_forwarded_as_it_is(api: Api) {
    let (weir, upstream) =
        scripted(1000, "", |_| Answer::error(400, "the upstream's own words")).await;
    let mut chat = Chat::agent(api).header("x-weir-bypass", "1");
    assert_eq!(
        chat.talk(20, 200)
            .user("Hi.")
            .try_send(&weir)
            .await
            .action(),
        "bypassed"
    );
    assert_eq!(upstream.last().raw, chat.body().to_string());
}

async fn own_errors_take_the_formats_shape(api: Api) {
    let upstream = Upstream::start(|seen| {
        if seen.body["model"] == "slow" {
            Answer::Hang
        } else {
            Answer::Reset
        }
    })
    .await;
    let weir = Weir::start(&format!(
        "limits.reply_time = '1s'\n{}",
        settings(&upstream, 4000, "models = ['slow', 'gone']")
    ));
    for (model, status, cause) in [
        ("other", 404, "no route"),
        ("gone", 502, "cannot reach"),
        ("slow", 504, "no reply within"),
    ] {
        let reply = Chat::new(api)
            .with("model", json!(model))
            .user("Hi.")
            .try_send(&weir)
            .await;
        assert_eq!(reply.status, status, "{reply:?}");
        assert_contains!(
            reply.json()["error"]["message"].as_str().unwrap(),
            cause,
            "{reply:?}"
        );
        assert_eq!(reply.json()["type"] == "error", api == Api::Messages);
    }
    // The POST that may have arrived was not sent again.
    assert_eq!(upstream.take().len(), 2);
}

#[tokio::test]
async fn headers_pass_but_weirs_own_stop() {
    let (weir, upstream) = plain(4000, "").await;
    let passed = [
        (
            "traceparent",
            "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01",
        ),
        ("tracestate", "a=b"),
        ("anthropic-beta", "x"),
        ("x-api-key", "k"),
    ];
    let stopped = [
        ("x-weir-user", "ann"),
        ("x-weir-purpose", "overview"),
        ("proxy-authorization", "p"),
        ("x-hop", "1"),
        ("connection", "x-hop"),
    ];
    passed
        .iter()
        .chain(&stopped)
        .fold(Chat::agent(Api::Chat), |chat, (name, value)| {
            chat.header(name, value)
        })
        .user("Hi.")
        .send(&weir)
        .await;
    let seen = upstream.last();
    for (name, value) in &passed {
        assert_eq!(seen.header(name), *value);
    }
    for (name, _) in &stopped {
        assert!(seen.header(name).is_empty());
    }
    assert_eq!(format!("http://{}", seen.header("host")), upstream.url);
    weir.logged("0af7651916cd43dd8448eb211c80319c").await;
}

#[tokio::test]
async fn routes_match_on_path_and_model_and_other_paths_pass_unread() {
    let upstream = Upstream::start(|_| Answer::Raw(201, vec![], "made".into())).await;
    let route = |path: &str, models: &str, to: &str| {
        format!(
            "[[routes]]\npath = '{path}'\nmodels = [{models}]\nupstream = '{}{to}'\n",
            upstream.url
        )
    };
    let weir = Weir::start(
        &[
            route("/v1", "'GPT-5*'", "/five/"),
            route("/v1/", "", "/rest?api-version=1"),
            route("other", "", ""),
        ]
        .concat(),
    );
    for (path, body, expected) in [
        (
            "/v1/chat/completions",
            r#"{"model":"gpt-5-mini"}"#,
            "/five/chat/completions",
        ),
        (
            "/v1/chat/completions?a=b",
            r#"{"model":"llama"}"#,
            "/rest/chat/completions?api-version=1&a=b",
        ),
        ("/v1/embeddings", r#"{"model":"llama"}"#, "/five/embeddings"),
        (
            "/v1/responses/compact",
            r#"{"input":[]}"#,
            "/five/responses/compact",
        ),
        ("/other/files/a.b", "binary", "/files/a.b"),
    ] {
        let reply = weir.request("POST", path, &[], body).await;
        let seen = upstream.last();
        assert_eq!(reply.status, 201);
        assert_eq!(reply.body, "made");
        assert_eq!(seen.uri, expected);
        assert_eq!(&seen.raw[..], body.as_bytes());
    }
    assert_eq!(weir.get("/v10/models").await.status, 404);
}

#[tokio::test]
async fn compressed_bodies_are_read() {
    let (weir, upstream) = plain(2000, "").await;
    let gzip = |bytes: &[u8]| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    };
    let short = Chat::new(Api::Chat).user("Hi.").body().to_string();
    let long = Chat::new(Api::Chat)
        .talk(30, 200)
        .user("Hi.")
        .body()
        .to_string();
    for (encoding, short, long) in [
        ("GZIP", gzip(short.as_bytes()), gzip(long.as_bytes())),
        (
            "zstd",
            zstd::encode_all(short.as_bytes(), 1).unwrap(),
            zstd::encode_all(long.as_bytes(), 1).unwrap(),
        ),
    ] {
        let headers = [("content-encoding", encoding.to_owned())];
        weir.request("POST", Api::Chat.path(), &headers, short.clone())
            .await;
        let seen = upstream.last();
        assert_eq!(seen.header("content-encoding"), encoding);
        assert_eq!(seen.raw[..], short[..]);
        assert_eq!(
            weir.request("POST", Api::Chat.path(), &headers, long)
                .await
                .action(),
            "compacted"
        );
        assert_eq!(upstream.last().header("content-encoding"), "");
    }
}

/// An upstream that speaks HTTP/2 over TLS, and the PEM of its self-signed certificate.
async fn tls_upstream() -> (Upstream, String) {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = rustls::pki_types::PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
    let mut tls = rustls::ServerConfig::builder_with_provider(Arc::new(
        rustls::crypto::aws_lc_rs::default_provider(),
    ))
    .with_safe_default_protocol_versions()
    .unwrap()
    .with_no_client_auth()
    .with_single_cert(vec![made.cert.der().clone()], key.into())
    .unwrap();
    tls.alpn_protocols = vec![b"h2".to_vec()];
    let upstream = Upstream::start_with(Some(Arc::new(tls).into()), |_| Answer::say("ok")).await;
    (upstream, made.cert.pem())
}

/// An HTTPS proxy that takes one connection, which has to ask for `target`.
async fn tunnel_once(proxy: TcpListener, target: String) {
    let mut client = proxy.accept().await.unwrap().0;
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        head.push(client.read_u8().await.unwrap());
    }
    assert_starts_with!(
        String::from_utf8_lossy(&head),
        &format!("CONNECT {target} ")
    );
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
    drop(proxy);
    let mut server = TcpStream::connect(target).await.unwrap();
    tokio::io::copy_bidirectional(&mut client, &mut server)
        .await
        .ok();
}

#[tokio::test]
async fn an_upstream_with_an_unknown_certificate_is_refused() {
    let (upstream, _) = tls_upstream().await;
    let untrusting = Weir::start(&settings(&upstream, 4000, ""));
    assert_contains!(
        Chat::new(Api::Chat)
            .user("Hi.")
            .try_send(&untrusting)
            .await
            .body,
        "certificate"
    );
}

#[tokio::test]
async fn tls_and_http2_work_through_an_https_proxy() {
    let (upstream, certificate) = tls_upstream().await;
    let folder = Arc::new(tempfile::tempdir().unwrap());
    std::fs::write(folder.path().join("ca.pem"), certificate).unwrap();
    let proxy = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let proxy_url = format!("http://{}", proxy.local_addr().unwrap());
    let settings = format!("ca_file = 'ca.pem'\n{}", settings(&upstream, 4000, ""));
    let weir = Weir::start_in(folder, &settings, &[("HTTPS_PROXY", &proxy_url)]);
    // The second request has to reuse the proxy's one connection.
    let tunnel = tokio::spawn(tunnel_once(proxy, upstream.url.replace("https://", "")));
    let client = hyper_util::client::legacy::Client::builder(hyper_util::rt::TokioExecutor::new())
        .http2_only(true)
        .build_http::<String>();
    for _ in 0..2 {
        let request = hyper::Request::post(format!("http://{}{}", weir.address, Api::Chat.path()))
            .body(Chat::new(Api::Chat).user("Hi.").body().to_string());
        assert_eq!(
            client.request(request.unwrap()).await.unwrap().status(),
            200
        );
        assert_eq!(upstream.last().version, hyper::Version::HTTP_2);
    }
    assert!(!tunnel.is_finished());
}
