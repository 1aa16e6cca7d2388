//! Sends spans over OTLP, as the `OTEL_*` variables say. A thread does so from a bounded queue, which drops what is late.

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

fn variable(name: &str) -> Option<String> {
    std::env::var(format!("OTEL_{name}"))
        .ok()
        .map(|value| value.trim().to_owned())
        .filter(|value| !value.is_empty())
}

/// A setting for traces, or else for all signals.
fn setting(name: &str) -> Option<String> {
    variable(&format!("EXPORTER_OTLP_TRACES_{name}"))
        .or_else(|| variable(&format!("EXPORTER_OTLP_{name}")))
}

impl Exporter {
    /// `None` unless the variables ask for OTLP.
    pub fn from_variables(ca_file: Option<PathBuf>) -> Result<Option<Self>> {
        let is_asked = variable("TRACES_EXPORTER").map_or(setting("ENDPOINT").is_some(), |names| {
            names
                .split(',')
                .any(|name| name.trim().eq_ignore_ascii_case("otlp"))
        });
        if !is_asked
            || variable("SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true"))
        {
            return Ok(None);
        }
        let ca_file = setting("CERTIFICATE").map(PathBuf::from).or(ca_file);
        // 0 asks for no limit, but every wait has one.
        let time = setting("TIMEOUT")
            .and_then(|ms| ms.parse().ok())
            .filter(|ms| *ms > 0);
        let time = time.map_or(USUAL_TIMEOUT, Duration::from_millis);
        let exporter = match setting("PROTOCOL")
            .map(|name| name.to_lowercase())
            .as_deref()
        {
            Some("grpc") => {
                let own = ca_file
                    .as_deref()
                    .map(crate::files::read_text)
                    .transpose()
                    .map_err(anyhow::Error::msg)?;
                let tls = ClientTlsConfig::new()
                    .with_enabled_roots()
                    .ca_certificates(own.map(Certificate::from_pem));
                SpanExporter::builder()
                    .with_tonic()
                    .with_timeout(time)
                    .with_tls_config(tls)
                    .build()?
            }
            None | Some("http/protobuf") => {
                let client = Client::new(&ClientSettings {
                    ca_file,
                    connect_time: time,
                    reply_time: time,
                    stream_idle: time,
                })?;
                SpanExporter::builder()
                    .with_http()
                    .with_timeout(time)
                    .with_http_client(Sender(client, Handle::current()))
                    .build()?
            }
            Some(_) => bail!("OTEL_EXPORTER_OTLP_PROTOCOL has to be http/protobuf or grpc"),
        };
        let is_named =
            variable("RESOURCE_ATTRIBUTES").is_some_and(|all| all.contains("service.name"));
        let resource = match variable("SERVICE_NAME").or_else(|| (!is_named).then(|| "weir".into()))
        {
            Some(name) => Resource::builder().with_service_name(name),
            None => Resource::builder(),
        };
        let exporter = Logged {
            exporter,
            is_failing: AtomicBool::new(false),
        };
        let provider = SdkTracerProvider::builder()
            .with_resource(resource.build())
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

/// Logs when exports begin to fail, and when they work again. The library's errors hold no address and no header.
#[derive(Debug)]
struct Logged {
    exporter: SpanExporter,
    is_failing: AtomicBool,
}

impl opentelemetry_sdk::trace::SpanExporter for Logged {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let outcome = self.exporter.export(batch).await;
        match (&outcome, self.is_failing.swap(outcome.is_err(), Relaxed)) {
            (Err(error), false) => tracing::warn!("spans do not reach the collector: {error}"),
            (Ok(()), true) => tracing::info!("spans reach the collector again"),
            _ => {}
        }
        outcome
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}

/// weir's own client, for the exporter's thread, which has no runtime.
struct Sender(Client, Handle);

impl std::fmt::Debug for Sender {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("Sender")
    }
}

#[async_trait::async_trait]
impl HttpClient for Sender {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let ((head, body), client) = (request.into_parts(), self.0.clone());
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
        self.1.spawn(sending).await?
    }
}
