//! What weir has learned about a model: its window, how it counts, and what it refuses.
//! Each tenant learns for itself, so that nobody's request can change another's limits.

use std::sync::Arc;
use std::time::Duration;

use hyper::{Method, Uri};
use moka::sync::Cache;
use serde::{Deserialize, Serialize};

use super::{Client, Target, headers};
use crate::engine::plan::room::LARGEST_SCALE;
use crate::http::body::full;
use crate::json::Object;
use crate::model::Digest;
use crate::state::{Record, Store, now};
use crate::text::tokens::Tokens;

/// A server may be restarted with other settings, so what its errors taught is dropped after this long.
const KEPT_FOR: Duration = Duration::from_secs(7 * 86_400);
const LIST_KEPT_FOR: Duration = Duration::from_secs(600);
const LIST_TIME: Duration = Duration::from_secs(5);
const LIST_BYTES: usize = 8 << 20;

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Model {
    /// From the upstream's list of models.
    pub listed_window: Option<Tokens>,
    /// From an overflow error.
    pub refused_window: Option<Tokens>,
    /// From an overflow error that gave no number, in weir's own count.
    pub input_limit: Option<Tokens>,
    /// By how many percent the upstream counts higher than weir.
    pub surcharge: u8,
    pub refuses_tools: bool,
    /// It has no system role, so facts have no place.
    pub refuses_system: bool,
    /// It refuses a tool call whose reasoning was dropped.
    pub needs_reasoning: bool,
    /// A request has waited for the list once, so that no other needs to.
    pub has_been_listed: bool,
    since: i64,
}

impl Record for Model {
    const KIND: &'static str = "model";
}

impl Model {
    pub fn window(&self) -> Option<Tokens> {
        self.listed_window.into_iter().chain(self.refused_window).min()
    }

    pub fn scale(&self) -> f64 {
        1.0 + f64::from(self.surcharge) / 100.0
    }

    /// Rises at once, since too low a scale overflows. It falls slowly, so that the budget does not flutter.
    pub fn learn_scale(&mut self, counted: Tokens, reported: Tokens) {
        let ratio = (reported as f64 / counted.max(1) as f64).clamp(1.0, LARGEST_SCALE);
        let surcharge = ((ratio - 1.0) * 100.0).ceil() as u8;
        if surcharge > self.surcharge {
            self.surcharge = surcharge;
        } else if surcharge + 5 < self.surcharge {
            self.surcharge -= 1;
        }
    }

    pub async fn load(store: &Store, key: Digest) -> Self {
        let known = store.get::<Self>(key).await.filter(|model| now() - model.since < KEPT_FOR.as_millis() as i64);
        known.map(|model| *model).unwrap_or_else(|| {
            let model = Self { since: now(), ..Self::default() };
            store.hold(key, Arc::new(model));
            model
        })
    }

    /// Changes what is remembered, and returns the result.
    pub fn update(store: &Store, key: Digest, change: impl FnOnce(&mut Self)) -> Self {
        let before = store.recent::<Self>(key).map_or(Self { since: now(), ..Self::default() }, |model| *model);
        let mut model = before;
        change(&mut model);
        if model != before {
            store.put(&Arc::default(), key, Arc::new(model));
        }
        model
    }
}

/// Which models' lists were asked for lately.
pub struct Lists(Cache<Digest, ()>);

impl Default for Lists {
    fn default() -> Self {
        Self(Cache::builder().max_capacity(10_000).time_to_live(LIST_KEPT_FOR).build())
    }
}

impl Lists {
    /// Whether the caller is the one to ask.
    pub fn claim(&self, key: Digest) -> bool {
        self.0.entry(key).or_default().is_fresh()
    }

    /// `list` is the upstream's `/models`, with the client's headers.
    pub async fn look_up(&self, client: &Client, store: &Store, key: Digest, list: Target, name: &str) {
        let Some(body) = get(client, list.clone()).await else { return };
        let body = Object::of(&body);
        let entries: Vec<Object<'_>> = body.items("data").into_iter().map(Object::of).collect();
        // llama.cpp serves its one model under any name.
        let only = entries.first().filter(|entry| entries.len() == 1 && entry.has("meta"));
        let entry = entries.iter().find(|entry| is_named(entry, "id", name)).or(only);
        let mut window = entry.and_then(listed_window);
        if window.is_none() && entry.is_some_and(|entry| entry.word("owned_by") == "library") {
            window = ollama_window(client, list, name).await;
            if window.is_none() {
                // Ollama knows the window only once the model is loaded, which this request will do.
                self.0.invalidate(&key);
            }
        }
        if let Some(window) = window.filter(|window| *window >= 256) {
            Model::update(store, key, |model| {
                if model.listed_window.is_some_and(|listed| listed != window) {
                    (model.refused_window, model.input_limit) = (None, None);
                }
                model.listed_window = Some(window);
            });
        }
    }
}

fn is_named(entry: &Object<'_>, key: &str, name: &str) -> bool {
    entry.text(key).trim_end_matches(":latest") == name.trim_end_matches(":latest")
}

fn listed_window(entry: &Object<'_>) -> Option<Tokens> {
    let own = ["max_model_len", "context_length", "max_input_tokens", "context_window", "max_context_length"]
        .map(|key| entry.number(key));
    own.into_iter()
        .chain([entry.object("meta").number("n_ctx"), entry.object("top_provider").number("context_length")])
        .flatten()
        .min()
}

async fn ollama_window(client: &Client, list: Target, name: &str) -> Option<Tokens> {
    let uri = Uri::builder()
        .scheme(list.uri.scheme()?.clone())
        .authority(list.uri.authority()?.clone())
        .path_and_query("/api/ps")
        .build()
        .ok()?;
    let body = get(client, Target { uri, ..list }).await?;
    Object::of(&body)
        .items("models")
        .into_iter()
        .map(Object::of)
        .find(|entry| is_named(entry, "name", name))?
        .number("context_length")
}

async fn get(client: &Client, mut target: Target) -> Option<String> {
    headers::for_another_call(&mut target.headers);
    target.headers.remove(hyper::header::ACCEPT);
    let fetch = async {
        let mut response = client
            .send(Method::GET, target, full(""), || false)
            .await
            .ok()
            .filter(|response| response.status().is_success())?;
        String::from_utf8(response.body_mut().whole(LIST_BYTES).await.ok()??.into()).ok()
    };
    tokio::time::timeout(LIST_TIME, fetch).await.ok()?
}
