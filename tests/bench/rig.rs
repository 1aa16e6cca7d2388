//! A weir, an upstream that does next to nothing, and generated text.

use std::convert::Infallible;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, Either, Full, StreamBody};
use hyper::body::{Body, Frame, Incoming};
use hyper::{Request, Response};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Makes each request of wrk's a new chat.
const WRK_SCRIPT: &str = r#"
local nth = math.floor(os.time() % 100000) * 10000000
request = function()
  nth += 1
  local body = '{"model":"m","messages":[{"role":"user","content":"'
    .. string.format("%d", nth) .. ' TEXT"}]}'
  local headers = {["content-type"] = "application/json", authorization = "Bearer k"}
  return wrk.format("POST", "/v1/chat/completions", headers, body)
end"#;

const NGINX: &str = "daemon off; worker_processes auto; pid nginx.pid; error_log stderr; events {}
http { access_log off; keepalive_requests 1000000;
  upstream model { server UPSTREAM; keepalive 64; keepalive_requests 1000000; }
  server { listen ADDRESS; location / { proxy_pass http://model; proxy_http_version 1.1; \
  proxy_set_header Connection ''; } } }";

/// A process that listens on a free port, until it is dropped.
pub struct Server {
    pub address: String,
    process: Child,
}

impl Server {
    async fn start(command: impl FnOnce(&str) -> Command) -> Self {
        let address = std::net::TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
            .to_string();
        let mut process = command(&address)
            .stderr(Stdio::null())
            .spawn()
            .expect("the program is installed");
        while TcpStream::connect(&address).await.is_err() {
            assert!(
                process.try_wait().unwrap().is_none(),
                "the server did not start"
            );
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        Self { address, process }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // nginx takes its workers along only when asked politely.
        let _ = Command::new("sh")
            .args(["-c", r#"kill "$0""#, &self.process.id().to_string()])
            .status();
        let _ = self.process.wait();
    }
}

/// A weir before the upstream of [`respond`], and a client for it.
pub struct Rig {
    pub address: String,
    weir: Server,
    upstream: String,
    pub folder: tempfile::TempDir,
    client: Client<HttpConnector, Full<Bytes>>,
}

impl Rig {
    pub async fn start() -> Self {
        Self::with("").await
    }

    pub async fn with(settings: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let folder = tempfile::tempdir().unwrap();
        let upstream = listener.local_addr().unwrap().to_string();
        tokio::spawn(serve(listener));
        std::fs::write(
            folder.path().join("weir.toml"),
            format!(
                "budget = 32000\noverview = 'extract'\nadmin_token = 't'\n\
                limits.drain_time = '0s'\n{settings}"
            ),
        )
        .unwrap();
        let weir = Server::start(|address| {
            let mut command = Command::new(
                std::env::var_os("WEIR_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_weir").into()),
            );
            command.current_dir(folder.path()).args([
                "serve",
                "--config",
                "weir.toml",
                "--data-dir",
                "data",
                "--listen",
                address,
            ]);
            command.args(["--upstream", &format!("http://{upstream}/v1")]);
            command
        });
        let weir = weir.await;
        Self {
            address: weir.address.clone(),
            weir,
            upstream,
            folder,
            client: Client::builder(TokioExecutor::new()).build_http(),
        }
    }

    /// A plain reverse proxy before the same upstream, to compare with.
    pub async fn nginx(&self) -> Server {
        Server::start(|address| {
            std::fs::write(
                self.folder.path().join("nginx.conf"),
                NGINX
                    .replace("UPSTREAM", &self.upstream)
                    .replace("ADDRESS", address),
            )
            .unwrap();
            let mut command = Command::new("nginx");
            command
                .arg("-p")
                .arg(self.folder.path())
                .args(["-c", "nginx.conf"]);
            command
        })
        .await
    }

    /// Requests a second over four seconds, on 32 connections.
    pub async fn wrk(&self, address: &str) -> u64 {
        let script = self.folder.path().join("chat.lua");
        std::fs::write(&script, WRK_SCRIPT.replace("TEXT", &text(0, 300)[..950])).unwrap();
        let mut command = Command::new("wrk");
        command
            .args(["-t1", "-c32", "-d4s", "-s"])
            .arg(script)
            .arg(format!("http://{address}"));
        let output =
            tokio::task::spawn_blocking(move || command.output().expect("wrk is installed"))
                .await
                .unwrap();
        let report = String::from_utf8(output.stdout).unwrap();
        assert!(!report.contains("Non-2xx"), "{report}");
        assert!(!report.contains("Socket errors"), "{report}");
        report
            .lines()
            .find_map(|line| line.strip_prefix("Requests/sec:"))
            .unwrap()
            .trim()
            .parse::<f64>()
            .unwrap() as u64
    }

    pub async fn open(&self, body: String) -> Response<Incoming> {
        let request = Request::post(format!("http://{}/v1/chat/completions", self.address))
            .body(body.into())
            .unwrap();
        let response = self.client.request(request).await.unwrap();
        assert_eq!(response.status(), 200);
        response
    }

    /// Times a chat request, to the end of its reply.
    pub async fn post(&self, body: String) -> Duration {
        let began = Instant::now();
        self.open(body).await.collect().await.unwrap();
        began.elapsed()
    }

    /// Times a call of the admin API.
    pub async fn admin(&self, method: &str, path: &str) -> Duration {
        let request = Request::builder()
            .method(method)
            .uri(format!("http://{}/_weir/api/{path}", self.address));
        let began = Instant::now();
        let response = self
            .client
            .request(
                request
                    .header("authorization", "Bearer t")
                    .body(Full::default())
                    .unwrap(),
            )
            .await
            .unwrap();
        assert_eq!(response.status(), 200, "{path}");
        response.collect().await.unwrap();
        began.elapsed()
    }

    /// A field of `/proc/PID/status`.
    pub fn megabytes(&self, field: &str) -> u64 {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", self.weir.process.id())).unwrap();
        let kibibytes: u64 = status
            .lines()
            .find(|line| line.starts_with(field))
            .unwrap()
            .split_whitespace()
            .nth(1)
            .unwrap()
            .parse()
            .unwrap();
        kibibytes * 1024 / 1_000_000
    }
}

async fn serve(listener: TcpListener) {
    while let Ok((stream, _)) = listener.accept().await {
        stream.set_nodelay(true).unwrap();
        tokio::spawn(
            hyper::server::conn::http1::Builder::new()
                .serve_connection(TokioIo::new(stream), hyper::service::service_fn(respond)),
        );
    }
}

/// The model's name is the script: `endless` opens a stream that never ends, and `search QUERY`
/// searches once.
async fn respond(
    request: Request<Incoming>,
) -> hyper::http::Result<Response<impl Body<Data = Bytes, Error = BoxError>>> {
    let body = request.collect().await.unwrap().to_bytes();
    let body = std::str::from_utf8(&body).unwrap();
    let model = body.split('"').nth(3).unwrap_or_default();
    if model == "endless" {
        let event = "data: {\"choices\":[{\"delta\":{\"content\":\"Hi\"}}]}\n\n";
        let first = Ok::<_, Infallible>(Frame::data(Bytes::from(event)));
        let events = StreamBody::new(stream::iter([first]).chain(stream::pending()));
        return Response::builder()
            .header("content-type", "text/event-stream")
            .body(Either::Left(events));
    }
    let message = match model.strip_prefix("search ") {
        Some(query) if body.contains("weir_search") && !body.contains("\"found\"") => {
            let arguments = json!({"query": query}).to_string();
            let function = json!({"name": "weir_search", "arguments": arguments});
            json!({"tool_calls": [{"id": "found", "function": function}]}).to_string()
        }
        _ => r#"{"content":"ok"}"#.to_owned(),
    };
    let answer =
        format!(r#"{{"choices":[{{"message":{message}}}],"usage":{{"prompt_tokens":1}}}}"#);
    Response::builder().body(Either::Right(Full::<Bytes>::from(answer)))
}

/// About `tokens` tokens: common words, a long tail of made-up ones, and now and then a path.
pub fn text(seed: u64, tokens: usize) -> String {
    const COMMON: [&str; 16] = [
        "the", "value", "and", "returns", "with", "error", "of", "testing", "in", "request",
        "when", "files", "to", "changed", "is", "result",
    ];
    const SYLLABLES: [&str; 12] = [
        "ka", "to", "mi", "ren", "sol", "va", "un", "der", "li", "po", "ex", "an",
    ];
    let mut random = fastrand::Rng::with_seed(seed);
    let mut word = |_| match random.usize(..40) {
        0 => format!("src/kato_{}.rs", random.usize(..5000)),
        1..8 => (0..random.usize(2..5))
            .map(|_| SYLLABLES[random.usize(..12)])
            .collect(),
        _ => COMMON[random.usize(..16)].to_owned(),
    };
    (0..tokens * 3 / 4)
        .map(&mut word)
        .collect::<Vec<_>>()
        .join(" ")
}

/// An agent's run of about `tokens` tokens, which ends where a request would.
pub fn history(seed: u64, tokens: usize) -> Vec<Value> {
    let step = |nth: u64| {
        let seed = (seed << 32) + 2 * nth;
        let call = json!({
            "id": "c",
            "type": "function",
            "function": {
                "name": "shell",
                "arguments": json!({"command": text(seed, 40)}).to_string(),
            },
        });
        [
            json!({"role": "assistant", "tool_calls": [call]}),
            json!({"role": "tool", "tool_call_id": "c", "content": text(seed + 1, 750)}),
        ]
    };
    [json!({"role": "user", "content": format!("Task {seed}.")})]
        .into_iter()
        .chain((0..tokens as u64 / 800).flat_map(step))
        .collect()
}

pub fn median<T: Copy + Ord>(mut values: Vec<T>) -> T {
    values.sort_unstable();
    values[values.len() / 2]
}
