//! Asking an upstream for a model's window.

use std::time::Duration;

use hyper::Method;
use moka::sync::Cache;

use super::{Client, Target, headers};
use crate::json::Object;
use crate::model::{Api, Digest};
use crate::text::pattern;
use crate::text::tokens::Tokens;

/// How long weir waits before it asks about a model again. A shorter time notices a restarted
/// server sooner, and costs more calls. Chosen by judgement.
const LIST_KEPT_FOR: Duration = Duration::from_secs(600);
/// A longer wait finds the window of a slower server. Chosen by judgement.
const LIST_TIME: Duration = Duration::from_secs(5);
const LIST_BYTES: usize = 8 << 20;
/// A smaller number is no context window.
const SMALLEST_WINDOW: Tokens = 256;

/// Which models' lists were asked for lately.
pub struct Lists(Cache<Digest, ()>);

impl Default for Lists {
    fn default() -> Self {
        Self(
            Cache::builder()
                .max_capacity(10_000)
                .time_to_live(LIST_KEPT_FOR)
                .build(),
        )
    }
}

impl Lists {
    /// Whether the caller is the one to ask.
    pub fn is_first_to_ask(&self, key: Digest) -> bool {
        self.0.entry(key).or_default().is_fresh()
    }

    pub async fn window(&self, lookup: Lookup<'_>) -> Option<Tokens> {
        let window = match lookup.api {
            Api::Ollama => self.ollama_window(lookup).await,
            Api::Gemini => {
                let path = format!("/models/{}", lookup.name);
                Object::of(&lookup.fetch(&path, None).await?).number("inputTokenLimit")
            }
            _ => self.listed_window(lookup).await,
        };
        window.filter(|window| *window >= SMALLEST_WINDOW)
    }

    async fn listed_window(&self, lookup: Lookup<'_>) -> Option<Tokens> {
        let body = lookup.fetch("/models", None).await?;
        let body = Object::of(&body);
        let entries: Vec<Object<'_>> = body.items("data").into_iter().map(Object::of).collect();
        // llama.cpp serves its one model under any name.
        let only = match entries.as_slice() {
            [entry] if entry.has("meta") => Some(entry),
            _ => None,
        };
        let entry = entries
            .iter()
            .find(|entry| is_named(entry, "id", lookup.name))
            .or(only)?;
        // In Ollama's list the owner is the model's namespace, which can be anything.
        let may_be_ollama = !matches!(
            entry.word("owned_by"),
            "" | "system" | "openai" | "openai-internal"
        );
        match window_in(entry) {
            None if may_be_ollama => {
                self.loaded_window(Lookup {
                    base: lookup.base.strip_suffix("/v1")?,
                    ..lookup
                })
                .await
            }
            listed => listed,
        }
    }

    /// The request's window, or else the model's own, or else the server's. None of them counts
    /// beyond the length that the model was trained on.
    async fn ollama_window(&self, lookup: Lookup<'_>) -> Option<Tokens> {
        let question = serde_json::json!({"model": lookup.name}).to_string();
        let shown = lookup
            .fetch("/api/show", Some(question))
            .await
            .unwrap_or_default();
        let shown = Object::of(&shown);
        let about = shown.object("model_info");
        let trained = about.number(&format!(
            "{}.context_length",
            about.word("general.architecture")
        ));
        let window = match lookup.asked.or_else(|| num_ctx(&shown.text("parameters"))) {
            Some(window) => window,
            None => self.loaded_window(lookup).await?,
        };
        Some(trained.map_or(window, |trained| trained.min(window)))
    }

    async fn loaded_window(&self, lookup: Lookup<'_>) -> Option<Tokens> {
        let body = lookup.fetch("/api/ps", None).await?;
        let body = Object::of(&body);
        if body.has("models") {
            lookup.client.slots.note_ollama(&lookup.like.uri);
        }
        let loaded = body
            .items("models")
            .into_iter()
            .map(Object::of)
            .find(|entry| is_named(entry, "name", lookup.name));
        if loaded.is_none() && body.has("models") {
            // Ollama knows the window only once the model is loaded, which this request will do.
            self.0.invalidate(&lookup.key);
        }
        loaded?.number("context_length")
    }
}

/// The window that an Ollama model's own parameters set.
fn num_ctx(parameters: &str) -> Option<Tokens> {
    let found = pattern!(r"(?m)^num_ctx\s+([0-9]+)").captures(parameters)?;
    found[1].parse().ok()
}

fn is_named(entry: &Object<'_>, key: &str, name: &str) -> bool {
    entry
        .text(key)
        .trim_end_matches(":latest")
        .eq_ignore_ascii_case(name.trim_end_matches(":latest"))
}

/// Each kind of server has its own name for the window. The smallest that is given holds.
fn window_in(entry: &Object<'_>) -> Option<Tokens> {
    let own = [
        "max_model_len",
        "context_length",
        "max_input_tokens",
        "context_window",
        "max_context_length",
    ]
    .map(|key| entry.number(key));
    own.into_iter()
        .chain([
            entry.object("meta").number("n_ctx"),
            entry.object("top_provider").number("context_length"),
        ])
        .flatten()
        .min()
}

/// A question about one model.
#[derive(Clone, Copy)]
pub struct Lookup<'a> {
    pub client: &'a Client,
    pub api: Api,
    /// The upstream's base URL.
    pub base: &'a str,
    /// The client's request, whose headers and query go along.
    pub like: &'a Target,
    pub key: Digest,
    pub name: &'a str,
    /// A window that the request names.
    pub asked: Option<Tokens>,
}

impl Lookup<'_> {
    /// A `GET`, or a `POST` where there is a `body`. `None` on any failure.
    async fn fetch(&self, path: &str, body: Option<String>) -> Option<String> {
        let target = self.target(path)?;
        tokio::time::timeout(LIST_TIME, self.send(target, body))
            .await
            .ok()?
    }

    fn target(&self, path: &str) -> Option<Target> {
        // Gemini's `alt` asks for a stream.
        let pairs = self.like.uri.query().unwrap_or_default().split('&');
        let query: Vec<&str> = pairs.filter(|pair| !pair.starts_with("alt=")).collect();
        let uri = format!("{}{path}?{}", self.base, query.join("&"));
        let mut target = Target {
            uri: uri.trim_end_matches('?').parse().ok()?,
            ..self.like.clone()
        };
        headers::for_new_body(&mut target.headers);
        headers::for_another_call(&mut target.headers);
        target.headers.remove(hyper::header::ACCEPT);
        Some(target)
    }

    async fn send(&self, target: Target, body: Option<String>) -> Option<String> {
        let method = if body.is_some() {
            Method::POST
        } else {
            Method::GET
        };
        let body = body.unwrap_or_default().into();
        let mut response = self.client.send_whole(method, target, body).await.ok()?;
        if !response.status().is_success() {
            return None;
        }
        let bytes = response.body_mut().whole(LIST_BYTES).await.ok()??;
        String::from_utf8(bytes.into()).ok()
    }
}
