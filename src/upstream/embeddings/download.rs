//! Fetching a model's file from Hugging Face, once.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use hyper::body::Body;
use hyper::header::LOCATION;
use hyper::{HeaderMap, Method};
use indicatif::{ProgressBar, ProgressStyle};
use url::Url;

use crate::http::body::{Watched, full};
use crate::upstream::{Client, Target};

const HUB: &str = "https://huggingface.co";
const MOST_REDIRECTS: usize = 5;
const LARGEST_FILE: u64 = 256 << 20;

/// Whether a download shows on the terminal.
#[derive(Clone, Copy)]
pub enum Progress {
    Bar,
    Hidden,
}

/// `path` follows the hub's address. The file appears only once it is whole.
pub async fn fetch(client: &Client, path: &str, file: &Path, progress: Progress) -> Result<()> {
    let mut body = get(client, path).await?;
    let folder = file.parent().context("the file has no folder")?;
    let created = crate::files::create_private_folder(folder)
        .and_then(|()| tempfile::NamedTempFile::new_in(folder));
    let mut partial = created.with_context(|| format!("cannot write to {}", folder.display()))?;
    let bar = match progress {
        Progress::Bar => ProgressBar::new(body.size_hint().lower()),
        Progress::Hidden => ProgressBar::hidden(),
    };
    bar.set_style(ProgressStyle::with_template(
        "Fetching the embedding model {wide_bar} {bytes}/{total_bytes}",
    )?);
    while let Some(chunk) = body.chunk().await? {
        bar.inc(chunk.len() as u64);
        ensure!(
            bar.position() <= LARGEST_FILE,
            "the file is far larger than the model"
        );
        tokio::task::block_in_place(|| partial.write_all(&chunk))?;
    }
    bar.finish_and_clear();
    partial.as_file().sync_all()?;
    partial.persist(file)?;
    Ok(())
}

/// Follows the hub's redirects to the body of the file.
async fn get(client: &Client, path: &str) -> Result<Watched> {
    let hub = std::env::var("HF_ENDPOINT").unwrap_or_else(|_| HUB.into());
    let mut url = Url::parse(&format!("{}/{path}", hub.trim_end_matches('/')))
        .context("HF_ENDPOINT is no URL")?;
    for _ in 0..MOST_REDIRECTS {
        let target = Target::new(url.as_str().parse()?, HeaderMap::new());
        let response = client.send(Method::GET, target, full(""), || false).await?;
        let status = response.status();
        if status.is_redirection()
            && let Some(next) = response.headers().get(LOCATION)
        {
            url = url.join(next.to_str()?)?;
            continue;
        }
        let host = url.host_str().unwrap_or(HUB);
        ensure!(status.is_success(), "{host} answered {status}");
        return Ok(response.into_body());
    }
    bail!("{hub} redirects too often")
}
