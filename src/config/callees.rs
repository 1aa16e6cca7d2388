//! The models that weir calls on its own.

use std::path::PathBuf;

use serde::Deserialize;

use super::Upstream;
use crate::model::Api;
use crate::secret::Secret;
use crate::units::{Count, Share, Span};

/// Who writes overviews and draws facts.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Writer {
    pub model: Option<String>,
    pub upstream: Option<Upstream>,
    /// The format of `upstream`.
    pub api: Api,
    pub(super) api_key_env: Option<String>,
    pub(super) api_key_file: Option<PathBuf>,
    /// How long a compaction waits for an overview that is not ready.
    pub wait: Span,
    pub timeout: Span,
    /// What a tenant's jobs may spend: this share of its forwarded tokens, and the allowance on top.
    pub share: Share,
    pub allowance: Count,
    pub(super) prompt: Option<PathBuf>,
    #[serde(skip)]
    pub api_key: Option<Secret>,
}

impl Default for Writer {
    fn default() -> Self {
        Self {
            model: None,
            upstream: None,
            api: Api::Chat,
            api_key_env: None,
            api_key_file: None,
            wait: Span::seconds(0),
            timeout: Span::seconds(180),
            share: Share(0.5),
            allowance: Count(150_000),
            prompt: None,
            api_key: None,
        }
    }
}

/// Who embeds passages and queries for memory.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Embeddings {
    pub(super) upstream: Option<Upstream>,
    pub(super) model: Option<String>,
    pub(super) api_key_env: Option<String>,
    pub(super) api_key_file: Option<PathBuf>,
    /// How long a request waits for the embedding of its query.
    pub wait: Span,
}

impl Default for Embeddings {
    fn default() -> Self {
        let wait = Span(std::time::Duration::from_millis(400));
        Self { upstream: None, model: None, api_key_env: None, api_key_file: None, wait }
    }
}
