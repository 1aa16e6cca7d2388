//! Asking an upstream for a model's window.

use std::time::Duration;

use hyper::Method;
use moka::sync::Cache;

use super::{Client, Target, headers};
use crate::http::body::full;
use crate::json::Object;
use crate::model::Digest;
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
        Self(Cache::builder().max_capacity(10_000).time_to_live(LIST_KEPT_FOR).build())
    }
}

impl Lists {
    /// Whether the caller is the one to ask.
    pub fn claim(&self, key: Digest) -> bool {
        self.0.entry(key).or_default().is_fresh()
    }

    /// `list` is the upstream's `/models`, with the client's headers.
    pub async fn window(&self, client: &Client, key: Digest, list: Target, name: &str) -> Option<Tokens> {
        let body = get(client, list.clone()).await?;
        let body = Object::of(&body);
        let entries: Vec<Object<'_>> = body.items("data").into_iter().map(Object::of).collect();
        // llama.cpp serves its one model under any name.
        let only = entries.first().filter(|entry| entries.len() == 1 && entry.has("meta"));
        let entry = entries.iter().find(|entry| is_named(entry, "id", name)).or(only)?;
        // In Ollama's list the owner is the model's namespace, which can be anything.
        let may_be_ollama = !matches!(entry.word("owned_by"), "" | "system" | "openai" | "openai-internal");
        let window = match listed_window(entry) {
            None if may_be_ollama => self.ollama_window(client, key, list, name).await,
            listed => listed,
        };
        window.filter(|window| *window >= SMALLEST_WINDOW)
    }

    async fn ollama_window(&self, client: &Client, key: Digest, list: Target, name: &str) -> Option<Tokens> {
        let uri = format!("{}/api/ps", list.uri.to_string().rsplit_once("/v1/models")?.0).parse().ok()?;
        let body = get(client, Target { uri, ..list }).await?;
        let body = Object::of(&body);
        let loaded = body.items("models").into_iter().map(Object::of).find(|entry| is_named(entry, "name", name));
        if loaded.is_none() && body.has("models") {
            // Ollama knows the window only once the model is loaded, which this request will do.
            self.0.invalidate(&key);
        }
        loaded?.number("context_length")
    }
}

fn is_named(entry: &Object<'_>, key: &str, name: &str) -> bool {
    entry.text(key).trim_end_matches(":latest").eq_ignore_ascii_case(name.trim_end_matches(":latest"))
}

fn listed_window(entry: &Object<'_>) -> Option<Tokens> {
    let own = ["max_model_len", "context_length", "max_input_tokens", "context_window", "max_context_length"]
        .map(|key| entry.number(key));
    own.into_iter()
        .chain([entry.object("meta").number("n_ctx"), entry.object("top_provider").number("context_length")])
        .flatten()
        .min()
}

async fn get(client: &Client, mut target: Target) -> Option<String> {
    headers::for_new_body(&mut target.headers);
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
