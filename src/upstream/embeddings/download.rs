//! Fetching a model's file from Hugging Face, once.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use hyper::body::Body;
use hyper::header::LOCATION;
use hyper::{HeaderMap, Method};
use indicatif::{ProgressBar, ProgressStyle};
use url::Url;

use crate::http::body::full;
use crate::upstream::{Client, Target};

const HUB: &str = "https://huggingface.co";
const MOST_REDIRECTS: usize = 5;
const LARGEST_FILE: u64 = 256 << 20;

/// `path` follows the hub's address. The file appears only once it is whole.
pub async fn fetch(client: &Client, path: &str, file: &Path, shows_progress: bool) -> Result<()> {
    let hub = std::env::var("HF_ENDPOINT").unwrap_or_else(|_| HUB.into());
    let mut url = Url::parse(&format!("{}/{path}", hub.trim_end_matches('/')))
        .context("HF_ENDPOINT is no URL")?;
    for _ in 0..MOST_REDIRECTS {
        let target = Target::new(url.as_str().parse()?, HeaderMap::new());
        let mut response = client.send(Method::GET, target, full(""), || false).await?;
        if let Some(next) = response
            .headers()
            .get(LOCATION)
            .filter(|_| response.status().is_redirection())
        {
            url = url.join(next.to_str()?)?;
            continue;
        }
        ensure!(
            response.status().is_success(),
            "{} answered {}",
            url.host_str().unwrap_or(HUB),
            response.status()
        );
        let folder = file.parent().context("the file has no folder")?;
        let created = crate::files::create_private_folder(folder)
            .and_then(|()| tempfile::NamedTempFile::new_in(folder));
        let mut partial =
            created.with_context(|| format!("cannot write to {}", folder.display()))?;
        let length = response.body().size_hint().lower();
        let bar = if shows_progress {
            ProgressBar::new(length)
        } else {
            ProgressBar::hidden()
        };
        bar.set_style(ProgressStyle::with_template(
            "Fetching the embedding model {wide_bar} {bytes}/{total_bytes}",
        )?);
        while let Some(chunk) = response.body_mut().chunk().await? {
            bar.inc(chunk.len() as u64);
            ensure!(
                bar.position() <= LARGEST_FILE,
                "the file is far larger than the model"
            );
            tokio::task::block_in_place(|| partial.write_all(&chunk))?;
        }
        bar.finish_and_clear();
        partial.as_file().sync_all()?;
        return Ok(partial.persist(file).map(drop)?);
    }
    bail!("{hub} redirects too often")
}
