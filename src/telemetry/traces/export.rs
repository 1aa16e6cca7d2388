//! Sends spans over OTLP, as the `OTEL_*` variables say. A thread does so from a bounded queue,
//! which drops what is late.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, bail};
use bytes::Bytes;
use hyper::{Request, Response};
use opentelemetry::trace::TracerProvider;
use opentelemetry_http::{HttpClient, HttpError};
use opentelemetry_otlp::tonic_types::transport::{Certificate, ClientTlsConfig};
use opentelemetry_otlp::{SpanExporter, WithExportConfig, WithHttpConfig, WithTonicConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider, SpanData};
use tokio::runtime::Handle;

use crate::upstream::{Client, ClientSettings, Target};

const USUAL_TIMEOUT: Duration = Duration::from_secs(10);
const FLUSH_TIME: Duration = Duration::from_secs(2);
const LONGEST_ANSWER: usize = 1 << 20;

pub struct Exporter {
    provider: SdkTracerProvider,
    pub tracer: SdkTracer,
}

impl Exporter {
    /// `None` unless the variables ask for OTLP.
    pub fn from_variables(ca_file: Option<PathBuf>) -> Result<Option<Self>> {
        if !is_asked_for() {
            return Ok(None);
        }
        let ca_file = setting("CERTIFICATE").map(PathBuf::from).or(ca_file);
        let protocol = setting("PROTOCOL").map(|name| name.to_lowercase());
        let exporter = match protocol.as_deref() {
            Some("grpc") => over_grpc(ca_file)?,
            None | Some("http/protobuf") => over_http(ca_file)?,
            Some(_) => bail!("OTEL_EXPORTER_OTLP_PROTOCOL has to be http/protobuf or grpc"),
        };
        let exporter = Logged {
            exporter,
            is_failing: AtomicBool::new(false),
        };
        let provider = SdkTracerProvider::builder()
            .with_resource(resource())
            .with_batch_exporter(exporter)
            .build();
        Ok(Some(Self {
            tracer: provider.tracer("weir"),
            provider,
        }))
    }

    pub async fn finish(&self) {
        let provider = self.provider.clone();
        let _ =
            tokio::task::spawn_blocking(move || provider.shutdown_with_timeout(FLUSH_TIME)).await;
    }
}

fn is_asked_for() -> bool {
    if variable("SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        return false;
    }
    match variable("TRACES_EXPORTER") {
        Some(names) => names
            .split(',')
            .any(|name| name.trim().eq_ignore_ascii_case("otlp")),
        None => setting("ENDPOINT").is_some(),
    }
}

fn over_grpc(ca_file: Option<PathBuf>) -> Result<SpanExporter> {
    let mut tls = ClientTlsConfig::new().with_enabled_roots();
    if let Some(file) = ca_file {
        let pem = crate::files::read_text(&file).map_err(anyhow::Error::msg)?;
        tls = tls.ca_certificate(Certificate::from_pem(pem));
    }
    let builder = SpanExporter::builder().with_tonic().with_timeout(timeout());
    Ok(builder.with_tls_config(tls).build()?)
}

fn over_http(ca_file: Option<PathBuf>) -> Result<SpanExporter> {
    let time = timeout();
    let client = Client::new(&ClientSettings {
        ca_file,
        connect_time: time,
        reply_time: time,
        stream_idle: time,
    })?;
    let sender = Sender {
        client,
        runtime: Handle::current(),
    };
    let builder = SpanExporter::builder().with_http().with_timeout(time);
    Ok(builder.with_http_client(sender).build()?)
}

fn timeout() -> Duration {
    match setting("TIMEOUT").and_then(|ms| ms.parse().ok()) {
        // 0 asks for no limit, but every wait has one.
        None | Some(0) => USUAL_TIMEOUT,
        Some(ms) => Duration::from_millis(ms),
    }
}

/// The service is called `weir`, unless one of two variables names it.
fn resource() -> Resource {
    let is_named = variable("RESOURCE_ATTRIBUTES").is_some_and(|all| all.contains("service.name"));
    match variable("SERVICE_NAME") {
        Some(name) => Resource::builder().with_service_name(name).build(),
        None if is_named => Resource::builder().build(),
        None => Resource::builder().with_service_name("weir").build(),
    }
}

/// A setting for traces, or else for all signals.
fn setting(name: &str) -> Option<String> {
    variable(&format!("EXPORTER_OTLP_TRACES_{name}"))
        .or_else(|| variable(&format!("EXPORTER_OTLP_{name}")))
}

fn variable(name: &str) -> Option<String> {
    let value = std::env::var(format!("OTEL_{name}")).ok()?;
    let value = value.trim();
    (!value.is_empty()).then(|| value.to_owned())
}

/// Logs when exports begin to fail, and when they work again. The library's errors hold no address
/// and no header.
#[derive(Debug)]
struct Logged {
    exporter: SpanExporter,
    is_failing: AtomicBool,
}

impl opentelemetry_sdk::trace::SpanExporter for Logged {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let outcome = self.exporter.export(batch).await;
        let was_failing = self.is_failing.swap(outcome.is_err(), Relaxed);
        match &outcome {
            Err(error) if !was_failing => {
                tracing::warn!("spans do not reach the collector: {error}")
            }
            Ok(()) if was_failing => tracing::info!("spans reach the collector again"),
            _ => {}
        }
        outcome
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}

/// weir's own client, for the exporter's thread, which has no runtime.
struct Sender {
    client: Client,
    runtime: Handle,
}

impl std::fmt::Debug for Sender {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("Sender")
    }
}

#[async_trait::async_trait]
impl HttpClient for Sender {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let (head, body) = request.into_parts();
        let client = self.client.clone();
        let sending = async move {
            let (head, mut answer) = client
                .post(&Target::new(head.uri, head.headers), body)
                .await?
                .into_parts();
            Ok(Response::from_parts(
                head,
                answer.whole(LONGEST_ANSWER).await?.unwrap_or_default(),
            ))
        };
        self.runtime.spawn(sending).await?
    }
}
