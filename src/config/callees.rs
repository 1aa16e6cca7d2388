//! The models that weir calls on its own.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::Upstream;
use crate::model::Api;
use crate::secret::Secret;
use crate::units::{Count, Share, Span};
use crate::upstream::aws::{self, Signer};
use crate::upstream::embeddings::{Embedder, LocalModel};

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

/// How a route signs its calls to Bedrock.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Aws {
    region: Option<String>,
    credentials_command: String,
}

impl Aws {
    /// The fault's key is within `aws`.
    pub(super) fn signer(
        &self,
        host: &str,
        needs_credentials: bool,
    ) -> Result<Signer, (&'static str, &'static str)> {
        let in_host = crate::text::pattern!(r"\.([a-z]{2}(?:-[a-z]+)+-[0-9])\.")
            .captures(host)
            .map(|found| found[1].to_owned());
        let region = self.region.clone().or(in_host).ok_or((
            "aws.region",
            "the upstream's host names none; write it like \"us-east-1\"",
        ))?;
        let command = shlex::split(&self.credentials_command)
            .ok_or(("aws.credentials_command", "a quote is not closed"))?;
        if needs_credentials && command.is_empty() && aws::in_variables().is_none() {
            return Err((
                "aws",
                "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give `aws.credentials_command`",
            ));
        }
        Ok(Signer::new(region.to_lowercase(), command))
    }
}

/// Who embeds passages and queries for memory.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Embeddings {
    /// With a model of the user's own, which runs inside weir.
    folder: Option<PathBuf>,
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
        Self {
            folder: None,
            upstream: None,
            model: None,
            api_key_env: None,
            api_key_file: None,
            wait,
        }
    }
}

impl Embeddings {
    pub(super) fn is_given(&self) -> bool {
        self.folder.is_some() || self.upstream.is_some() || self.model.is_some()
    }

    /// `beside` is the folder of the config.
    pub(super) fn embedder(
        &self,
        api_key: Option<Secret>,
        beside: &Path,
        data_dir: &Path,
    ) -> Option<Embedder> {
        match (&self.folder, &self.upstream, &self.model) {
            (Some(folder), None, _) => {
                Some(Embedder::Local(LocalModel::in_folder(beside.join(folder))))
            }
            (None, None, Some(model)) if model.eq_ignore_ascii_case("local") => {
                Some(Embedder::Local(LocalModel::usual(data_dir)))
            }
            (None, Some(upstream), Some(model)) => Some(Embedder::Server {
                uri: upstream.ending_in("/embeddings")?,
                model: model.clone(),
                api_key,
            }),
            _ => None,
        }
    }
}
