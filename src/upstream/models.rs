//! Asking an upstream for a model's window.

use std::time::Duration;

use hyper::Method;
use moka::sync::Cache;

use super::{Client, Target, headers};
use crate::json::Object;
use crate::model::{Api, Digest};
use crate::text::pattern;
use crate::text::tokens::Tokens;

const LIST_KEPT_FOR: Duration = Duration::from_secs(600);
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
    pub fn claim(&self, key: Digest) -> bool {
        self.0.entry(key).or_default().is_fresh()
    }

    pub async fn window(&self, lookup: Lookup<'_>) -> Option<Tokens> {
        let window = match lookup.api {
            Api::Ollama => self.ollama_window(lookup).await,
            Api::Gemini => Object::of(
                &lookup
                    .fetch(&format!("/models/{}", lookup.name), None)
                    .await?,
            )
            .number("inputTokenLimit"),
            _ => self.listed_window(lookup).await,
        };
        window.filter(|window| *window >= SMALLEST_WINDOW)
    }

    async fn listed_window(&self, lookup: Lookup<'_>) -> Option<Tokens> {
        let body = lookup.fetch("/models", None).await?;
        let body = Object::of(&body);
        let entries: Vec<Object<'_>> = body.items("data").into_iter().map(Object::of).collect();
        // llama.cpp serves its one model under any name.
        let only = entries
            .first()
            .filter(|entry| entries.len() == 1 && entry.has("meta"));
        let entry = entries
            .iter()
            .find(|entry| is_named(entry, "id", lookup.name))
            .or(only)?;
        // In Ollama's list the owner is the model's namespace, which can be anything.
        let may_be_ollama = !matches!(
            entry.word("owned_by"),
            "" | "system" | "openai" | "openai-internal"
        );
        match listed_window(entry) {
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

    /// The request's, or else the model's own, or else the server's. None counts beyond the length it was trained on.
    async fn ollama_window(&self, lookup: Lookup<'_>) -> Option<Tokens> {
        let shown = lookup
            .fetch(
                "/api/show",
                Some(serde_json::json!({"model": lookup.name}).to_string()),
            )
            .await
            .unwrap_or_default();
        let (shown, own) = (Object::of(&shown), pattern!(r"(?m)^num_ctx\s+([0-9]+)"));
        let about = shown.object("model_info");
        let trained = about.number(&format!(
            "{}.context_length",
            about.word("general.architecture")
        ));
        let window = match lookup
            .asked
            .or_else(|| own.captures(&shown.text("parameters"))?[1].parse().ok())
        {
            Some(window) => window,
            None => self.loaded_window(lookup).await?,
        };
        Some(trained.map_or(window, |trained| trained.min(window)))
    }

    async fn loaded_window(&self, lookup: Lookup<'_>) -> Option<Tokens> {
        let body = lookup.fetch("/api/ps", None).await?;
        let body = Object::of(&body);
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

fn is_named(entry: &Object<'_>, key: &str, name: &str) -> bool {
    entry
        .text(key)
        .trim_end_matches(":latest")
        .eq_ignore_ascii_case(name.trim_end_matches(":latest"))
}

fn listed_window(entry: &Object<'_>) -> Option<Tokens> {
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
    async fn fetch(&self, path: &str, body: Option<String>) -> Option<String> {
        let query = self
            .like
            .uri
            .query()
            .into_iter()
            .flat_map(|query| query.split('&'))
            .filter(|pair| !pair.starts_with("alt="));
        let uri = format!(
            "{}{path}?{}",
            self.base,
            query.collect::<Vec<_>>().join("&")
        )
        .trim_end_matches('?')
        .parse()
        .ok()?;
        let mut target = Target {
            uri,
            ..self.like.clone()
        };
        headers::for_new_body(&mut target.headers);
        headers::for_another_call(&mut target.headers);
        target.headers.remove(hyper::header::ACCEPT);
        let fetch = async {
            let mut response = self
                .client
                .send_whole(
                    if body.is_some() {
                        Method::POST
                    } else {
                        Method::GET
                    },
                    target,
                    body.unwrap_or_default().into(),
                )
                .await
                .ok()
                .filter(|response| response.status().is_success())?;
            String::from_utf8(response.body_mut().whole(LIST_BYTES).await.ok()??.into()).ok()
        };
        tokio::time::timeout(LIST_TIME, fetch).await.ok()?
    }
}
