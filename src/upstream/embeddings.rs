//! Calls to an OpenAI-compatible `/embeddings`.

use anyhow::{Context, Result, anyhow, ensure};
use hyper::HeaderMap;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use serde::Deserialize;

use super::{Client, Target, headers};
use crate::secret::Secret;

const LONGEST_ANSWER: usize = 16 << 20;
const MOST_DIMENSIONS: usize = 8192;

#[derive(Clone, Debug)]
pub struct Embedder {
    pub uri: hyper::Uri,
    pub model: String,
    pub api_key: Option<Secret>,
}

#[derive(Deserialize)]
struct Answer {
    data: Vec<Item>,
}

#[derive(Deserialize)]
struct Item {
    #[serde(default)]
    index: usize,
    embedding: Vec<f32>,
}

impl Client {
    /// One embedding for each text. Nothing of a client's request goes along, least of all its credential.
    pub async fn embed(&self, embedder: &Embedder, texts: &[&str]) -> Result<Vec<Vec<f32>>> {
        let mut target = Target { uri: embedder.uri.clone(), headers: HeaderMap::new() };
        target.headers.insert(CONTENT_TYPE, HeaderValue::from_static(crate::http::JSON));
        target.headers.insert("x-weir-purpose", HeaderValue::from_static("embeddings"));
        if let Some(key) = &embedder.api_key {
            headers::set_credential(&mut target.headers, key, None);
        }
        let body = serde_json::json!({"model": embedder.model, "input": texts}).to_string();
        let mut response = self.post(&target, body.into()).await.map_err(|error| anyhow!(error.message()))?;
        ensure!(response.status().is_success(), "the answer was {}", response.status());
        let answer = response.body_mut().whole(LONGEST_ANSWER).await.ok().flatten().unwrap_or_default();
        let Answer { mut data } = serde_json::from_slice(&answer).ok().context("the answer holds no embeddings")?;
        let is_sound = |item: &Item| (1..=MOST_DIMENSIONS).contains(&item.embedding.len());
        ensure!(data.len() == texts.len() && data.iter().all(is_sound), "the answer lacks an embedding");
        data.sort_by_key(|item| item.index);
        Ok(data.into_iter().map(|item| item.embedding).collect())
    }
}
