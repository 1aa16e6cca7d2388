//! A proxy and a scripted upstream on loopback, with a store that is thrown away.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::HeaderValue;
use hyper::service::service_fn;
use hyper::{HeaderMap, Method, StatusCode};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::TcpListener;

use super::input::Recording;
use super::meter::{Meter, Score};
use crate::config::Config;
use crate::engine::limits::Limits;
use crate::http::{JSON, reply};
use crate::model::Digest;
use crate::server::{self, App};
use crate::text::tokens::Tokens;
use crate::upstream::{Client, Target};
use crate::wire::measures::Measures;
use crate::wire::read::Parsed;

pub struct Bench {
    config: Arc<Config>,
    client: Client,
    measures: Measures,
    address: SocketAddr,
    /// The last body that reached the upstream.
    arrived: Arc<Mutex<Bytes>>,
    _folder: tempfile::TempDir,
}

#[derive(Default)]
pub struct Outcome {
    pub score: Score,
    /// Tokens sent and forwarded, for each request.
    pub sizes: Vec<(Tokens, Tokens)>,
    pub last: String,
    last_opening: String,
}

impl Outcome {
    pub fn overview(&self) -> Option<&str> {
        self.last_opening.split_once("<weir-overview>\n")?.1.split("</weir-overview>").next()
    }
}

impl Bench {
    pub async fn start(config: Config) -> Result<Self> {
        let (upstream, listener) =
            (TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?, TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?);
        let (folder, address) = (tempfile::tempdir()?, listener.local_addr()?);
        let scripted = format!("http://{}", upstream.local_addr()?).parse().map_err(anyhow::Error::msg)?;
        let app = App::start(config.aimed_at(&scripted, folder.path()), None).await?;
        let (config, arrived) = (app.config(), Arc::default());
        tokio::spawn(script(upstream, Arc::clone(&arrived)));
        tokio::spawn(server::run(app, listener, std::future::pending()));
        Ok(Self {
            client: Client::new(&config.upstream_settings())?,
            config,
            measures: Measures::default(),
            address,
            arrived,
            _folder: folder,
        })
    }

    /// Sends the first `count` requests of a recording.
    pub async fn replay(&self, recording: &Recording, count: usize, tick: impl Fn()) -> Result<Outcome> {
        let config = &self.config;
        let (mut direct, mut proxied, mut outcome) = (Meter::default(), Meter::default(), Outcome::default());
        // Each recording is its own tenant, so that none profits from another.
        let headers = HeaderMap::from_iter([(
            hyper::header::AUTHORIZATION,
            HeaderValue::try_from(Digest::random().to_string())?,
        )]);
        let mut last_overview = None;
        for (source, body) in recording.requests().take(count) {
            let model = source.request.envelope.model.as_deref();
            let route = config
                .routes
                .iter()
                .find(|route| model.is_none_or(|model| route.serves(model)))
                .with_context(|| format!("{}: no route serves its model", recording.name))?;
            let target = Target {
                uri: format!("http://{}{}{}", self.address, route.path, source.format.path()).parse()?,
                headers: headers.clone(),
            };
            let body = Bytes::from(body);
            let mut response = self.client.post(&target, body.clone()).await?;
            let answer = response.body_mut().whole(1 << 20).await?.unwrap_or_default();
            if !response.status().is_success() {
                bail!("{}: {}", recording.name, crate::wire::refusal::describe(&String::from_utf8_lossy(&answer)).1);
            }
            let arrived = self.arrived.lock().clone();
            let read = |body: Bytes| {
                Parsed::from_bytes(source.request.api, body, &self.measures)
                    .map(|parsed| parsed.request)
                    .context("a request became unreadable")
            };
            let (sent, forwarded) = (read(body)?, read(arrived.clone())?);
            let opening = forwarded.conversation.entries.first();
            let overview =
                opening.filter(|entry| entry.raw.contains("<weir-overview>")).map(|entry| entry.measure.digest);
            outcome.score.add(&Score {
                requests: 1,
                sent: sent.tokens,
                forwarded: forwarded.tokens,
                largest: forwarded.tokens,
                compactions: usize::from(
                    overview.is_some() && std::mem::replace(&mut last_overview, overview) != overview,
                ),
                over: usize::from(forwarded.tokens > Limits::new(&route.engine, Default::default()).budget(&sent)),
                direct_cost: direct.charge(&sent, &route.prices),
                cost: proxied.charge(&forwarded, &route.prices),
            });
            outcome.sizes.push((sent.tokens, forwarded.tokens));
            if outcome.sizes.len() == count {
                outcome.last = String::from_utf8_lossy(&arrived).into_owned();
                outcome.last_opening = opening.map(|entry| entry.message().text().to_owned()).unwrap_or_default();
            }
            tick();
        }
        Ok(outcome)
    }
}

/// Accepts every request with an empty answer: the recording supplies the model's replies.
async fn script(listener: TcpListener, arrived: Arc<Mutex<Bytes>>) {
    while let Ok((stream, _)) = listener.accept().await {
        let arrived = arrived.clone();
        let service = service_fn(move |request: hyper::Request<Incoming>| {
            let arrived = arrived.clone();
            async move {
                if request.method() == Method::POST {
                    let body = request.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
                    *arrived.lock() = body;
                }
                Ok::<_, Infallible>(reply(StatusCode::OK, JSON, "{}"))
            }
        });
        tokio::spawn(hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}
