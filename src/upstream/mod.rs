//! Calls to upstreams: pooled connections, TLS, `HTTPS_PROXY`, and deadlines.

pub mod aws;
pub mod embeddings;
pub mod headers;
pub mod models;

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use hyper::{HeaderMap, Method, Request, Response, Uri};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::net::TcpStream;
use tower_service::Service;

use crate::http::body::{Body, BoxError, Watched, full};
use crate::http::error::ProxyError;
use crate::tls;

/// Below the five seconds after which common servers close an idle connection: a POST that meets
/// a closing connection may have arrived, and so cannot be sent again.
const POOL_IDLE: Duration = Duration::from_secs(4);
/// TLS upstreams keep connections far longer, and a handshake costs more.
const TLS_POOL_IDLE: Duration = Duration::from_secs(50);
const POOLED_PER_HOST: usize = 512;

type Pool = hyper_util::client::legacy::Client<HttpsConnector<Connector>, Body>;

pub struct ClientSettings {
    pub ca_file: Option<std::path::PathBuf>,
    pub connect_time: Duration,
    pub reply_time: Duration,
    pub stream_idle: Duration,
}

#[derive(Clone)]
pub struct Client {
    plain: Pool,
    secure: Pool,
    reply_time: Duration,
    stream_idle: Duration,
}

/// Where a call goes, and with which headers.
#[derive(Clone)]
pub struct Target {
    pub uri: Uri,
    pub headers: HeaderMap,
    pub signer: Option<Arc<aws::Signer>>,
}

impl Target {
    pub fn new(uri: Uri, headers: HeaderMap) -> Self {
        Self {
            uri,
            headers,
            signer: None,
        }
    }
}

impl Client {
    pub fn new(settings: &ClientSettings) -> anyhow::Result<Self> {
        let mut direct = HttpConnector::new();
        direct.enforce_http(false);
        direct.set_nodelay(true);
        direct.set_keepalive(Some(Duration::from_secs(30)));
        direct.set_connect_timeout(Some(settings.connect_time));
        let connector = Connector {
            direct,
            proxies: Arc::new(Matcher::from_env()),
        };
        let https = HttpsConnectorBuilder::new()
            .with_tls_config(tls::client_config(tls::roots(
                settings.ca_file.as_deref(),
            )?)?)
            .https_or_http();
        let https = https
            .enable_http1()
            .enable_http2()
            .wrap_connector(connector);
        let pool = |idle: Duration| {
            let mut builder = hyper_util::client::legacy::Client::builder(TokioExecutor::new());
            builder
                .timer(TokioTimer::new())
                .pool_timer(TokioTimer::new())
                .pool_idle_timeout(idle)
                .pool_max_idle_per_host(POOLED_PER_HOST);
            builder
                .http2_keep_alive_interval(Duration::from_secs(60))
                .build(https.clone())
        };
        Ok(Self {
            plain: pool(POOL_IDLE),
            secure: pool(TLS_POOL_IDLE),
            reply_time: settings.reply_time,
            stream_idle: settings.stream_idle,
        })
    }

    pub async fn post(
        &self,
        target: &Target,
        body: Bytes,
    ) -> Result<Response<Watched>, ProxyError> {
        self.send_whole(Method::POST, target.clone(), body).await
    }

    /// Only a body that is all there can be signed.
    pub async fn send_whole(
        &self,
        method: Method,
        mut target: Target,
        body: Bytes,
    ) -> Result<Response<Watched>, ProxyError> {
        if let Some(signer) = target.signer.take() {
            let signed =
                Box::pin(signer.sign(&method, &target.uri, &mut target.headers, &body)).await;
            signed.map_err(|error| ProxyError::Unsigned(format!("{error:#}")))?;
        }
        self.send(method, target, full(body), || false).await
    }

    /// Sends once. The deadline for the reply starts anew for as long as `is_uploading`.
    pub async fn send(
        &self,
        method: Method,
        target: Target,
        body: Body,
        is_uploading: impl Fn() -> bool,
    ) -> Result<Response<Watched>, ProxyError> {
        let host = target.uri.authority().cloned();
        let host = || host.as_ref().map(ToString::to_string).unwrap_or_default();
        let pool = if target.uri.scheme_str() == Some("https") {
            &self.secure
        } else {
            &self.plain
        };
        let mut request = Request::new(body);
        (
            *request.method_mut(),
            *request.uri_mut(),
            *request.headers_mut(),
        ) = (method, target.uri, target.headers);
        let mut pending = pool.request(request);
        let mut response = loop {
            match tokio::time::timeout(self.reply_time, &mut pending).await {
                Ok(Ok(response)) => break response,
                Ok(Err(error)) => {
                    let cause = anyhow::Error::new(error);
                    let is_late = cause.chain().any(|link| {
                        link.downcast_ref::<std::io::Error>()
                            .is_some_and(|io| io.kind() == std::io::ErrorKind::TimedOut)
                    });
                    let cause = format!("{}: {}", host(), cause.root_cause());
                    return Err(if is_late {
                        ProxyError::Timeout(cause)
                    } else {
                        ProxyError::Unreachable(cause)
                    });
                }
                Err(_) if is_uploading() => {}
                Err(_) => {
                    return Err(ProxyError::Timeout(format!(
                        "{} sent no reply within {:?}",
                        host(),
                        self.reply_time
                    )));
                }
            }
        };
        headers::strip_hop_by_hop(response.headers_mut());
        *response.version_mut() = Default::default();
        Ok(response.map(|body| Watched::new(body, self.stream_idle)))
    }
}

/// Connects directly, or through the tunnel that `HTTPS_PROXY` and `NO_PROXY` ask for.
#[derive(Clone)]
struct Connector {
    direct: HttpConnector,
    proxies: Arc<Matcher>,
}

impl Service<Uri> for Connector {
    type Response = TokioIo<TcpStream>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.direct.poll_ready(context).map_err(Into::into)
    }

    fn call(&mut self, destination: Uri) -> Self::Future {
        let Some(proxy) = self
            .proxies
            .intercept(&destination)
            .filter(|_| destination.scheme_str() == Some("https"))
        else {
            return self.direct.call(destination).err_into().boxed();
        };
        let tunnel = Tunnel::new(proxy.uri().clone(), self.direct.clone());
        proxy
            .basic_auth()
            .into_iter()
            .fold(tunnel, |tunnel, auth| tunnel.with_auth(auth.clone()))
            .call(destination)
            .err_into()
            .boxed()
    }
}
