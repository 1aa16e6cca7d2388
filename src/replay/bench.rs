//! A proxy and a scripted upstream on loopback, with no store, so that nothing is left on disk.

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

use super::edits;
use super::meter::{Meter, Score, Side};
use super::recording::{Recorded, Recording};
use crate::config::{Config, Route};
use crate::engine::limits::Limits;
use crate::http::{JSON, reply};
use crate::model::{Digest, Request, Role};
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
        let address = listener.local_addr()?;
        let scripted = format!("http://{}", upstream.local_addr()?).parse().map_err(anyhow::Error::msg)?;
        let app = App::start(config.aimed_at(&scripted), None).await?;
        let (config, arrived) = (app.config(), Arc::default());
        tokio::spawn(script(upstream, Arc::clone(&arrived)));
        tokio::spawn(server::run(app, listener, std::future::pending()));
        Ok(Self {
            client: Client::new(&config.upstream_settings())?,
            config,
            measures: Measures::default(),
            address,
            arrived,
        })
    }

    /// Sends the first `count` requests of a recording.
    pub async fn replay(&self, recording: &Recording, count: usize, tick: impl Fn()) -> Result<Outcome> {
        let (mut direct, mut proxied, mut outcome) = (Meter::default(), Meter::default(), Outcome::default());
        // Each recording is its own tenant, so that none profits from another.
        let key = HeaderValue::try_from(Digest::random().to_string())?;
        let (headers, mut last_overview) = (HeaderMap::from_iter([(hyper::header::AUTHORIZATION, key)]), None);
        for Recorded { source, body, reply, .. } in recording.requests.iter().take(count) {
            let route = self.route_for(&source.request).with_context(|| recording.name.clone())?;
            let uri = format!("http://{}{}{}", self.address, route.path, source.request.api.path()).parse()?;
            let body = Bytes::from(body);
            let mut response = self.client.post(&Target { uri, headers: headers.clone() }, body.clone()).await?;
            let answer = response.body_mut().whole(1 << 20).await?.unwrap_or_default();
            if !response.status().is_success() {
                bail!("{}: {}", recording.name, crate::wire::refusal::describe(&String::from_utf8_lossy(&answer)).1);
            }
            let arrived = self.arrived.lock().clone();
            let (sent, forwarded) = (self.read(source, body.clone())?, self.read(source, arrived.clone())?);
            let (score, prices) = (
                &mut outcome.score,
                Some(route.tariff(sent.envelope.model.as_deref()))
                    .filter(|tariff| tariff.is_priced)
                    .map(|tariff| tariff.at(0)),
            );
            score.requests += 1;
            score.unpriced += usize::from(prices.is_none());
            score.over += usize::from(forwarded.tokens > Limits::new(&route.engine, Default::default()).budget(&sent));
            score.direct.charge(prices, sent.tokens, direct.cached(&sent), 0);
            score.proxied.charge(prices, forwarded.tokens, proxied.cached(&forwarded), 0);

            let mut opening = forwarded.conversation.entries.iter().take_while(|entry| entry.role() != Role::Assistant);
            let opening = opening.find(|entry| entry.raw.contains("<weir-overview>"));
            let overview = opening.map(|entry| entry.measure.digest);
            score.proxied.compactions +=
                usize::from(overview.is_some() && std::mem::replace(&mut last_overview, overview) != overview);
            let edited = edits::edited_lines(reply);
            if !edited.is_empty() {
                let (all, lost) =
                    edits::count(&edited, &String::from_utf8_lossy(&body), &String::from_utf8_lossy(&arrived));
                (score.edits, score.proxied.blind_edits) = (score.edits + all, score.proxied.blind_edits + lost);
            }
            outcome.sizes.push((sent.tokens, forwarded.tokens));
            if outcome.sizes.len() == count {
                outcome.last = String::from_utf8_lossy(&arrived).into_owned();
                outcome.last_opening = opening.map(|entry| entry.message().text().to_owned()).unwrap_or_default();
            }
            tick();
        }
        Ok(outcome)
    }

    /// What an agent that compacted itself really sent, with its calls for summaries. `None` for any other recording.
    pub fn own_side(&self, recording: &Recording) -> Result<Option<Side>> {
        let Some((own, summaries)) = &recording.own else { return Ok(None) };
        let (mut side, mut meter) = (Side { compactions: summaries.len(), ..Side::default() }, Meter::default());
        let (mut summaries, mut before) = (summaries.iter(), (0, 0));
        let mut whole = recording.requests.iter();
        for Recorded { source, body_number, body, reply } in own.iter() {
            let (edited, whole) =
                (edits::edited_lines(reply), whole.next().map(|request| request.body).unwrap_or_default());
            side.blind_edits += edits::count(&edited, &whole, &body).1;
            let request = self.read(source, body.into())?;
            let prices = Some(self.route_for(&request)?.tariff(request.envelope.model.as_deref()))
                .filter(|tariff| tariff.is_priced)
                .map(|tariff| tariff.at(0));
            if body_number != before.0 {
                side.charge(prices, before.1, before.1, summaries.next().copied().unwrap_or_default());
            }
            side.charge(prices, request.tokens, meter.cached(&request), 0);
            before = (body_number, request.tokens);
        }
        Ok(Some(side))
    }

    fn route_for(&self, request: &Request) -> Result<&Arc<Route>> {
        let model = request.envelope.model.as_deref();
        self.config
            .routes
            .iter()
            .find(|route| model.is_none_or(|model| route.serves(model)))
            .context("no route serves its model")
    }

    fn read(&self, like: &Parsed, body: Bytes) -> Result<Request> {
        Ok(Parsed::from_bytes(like.request.api, body, &self.measures).context("a request became unreadable")?.request)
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
