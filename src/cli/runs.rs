//! How another command finds a `weir run` that is going on, and talks to it.
//!
//! Each run keeps a private file in the data directory, named for its port, with its address and a
//! token for `/_weir/run/`.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use http_body_util::{BodyExt, Empty};
use hyper_util::rt::TokioIo;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::config::Config;
use crate::files;

/// Names the run's file for its program, and for all that the program starts.
pub const VARIABLE: &str = "WEIR_RUN";

#[derive(Deserialize, Serialize)]
pub struct Run {
    pub address: SocketAddr,
    pub token: String,
    /// The run's program and folder, for people to tell runs apart.
    pub label: String,
}

/// A run's file, which is removed when this is dropped.
pub struct RunFile(pub PathBuf);

/// The requests that a run answers.
#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Verb {
    Status,
    Pause,
    Resume,
    Show,
}

pub fn folder(config: &Config) -> PathBuf {
    config.data_dir().join("runs")
}

impl Run {
    /// Writes the file by which this run is found.
    pub fn announce(&self, config: &Config) -> Result<RunFile> {
        let file = std::path::absolute(folder(config).join(self.address.port().to_string()))?;
        // A run that was killed may have had this port.
        let _ = std::fs::remove_file(&file);
        serde_json::to_writer(files::create_private(&file)?, self)?;
        Ok(RunFile(file))
    }

    pub fn read(file: &Path) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(file).ok()?).ok()
    }

    /// The text of the run's answer.
    pub async fn ask(&self, verb: Verb, patience: Duration) -> Result<String> {
        let answer = tokio::time::timeout(patience, self.send(verb))
            .await
            .context("that run does not answer; it may be stopped")??;
        if let Some(text) = answer["text"].as_str() {
            return Ok(text.to_owned());
        }
        let problem = answer["error"]["message"].as_str().unwrap_or_default();
        bail!("{}", problem.trim_start_matches("weir: "))
    }

    async fn send(&self, verb: Verb) -> Result<Value> {
        let stream = tokio::net::TcpStream::connect(self.address).await?;
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        let request = match verb {
            Verb::Status => hyper::Request::get("/_weir/run/status"),
            Verb::Pause => hyper::Request::post("/_weir/run/pause"),
            Verb::Resume => hyper::Request::post("/_weir/run/resume"),
            Verb::Show => hyper::Request::get("/_weir/run/show"),
        };
        let request = request
            .header("host", "localhost")
            .header("x-weir-admin-token", &self.token)
            .body(Empty::<bytes::Bytes>::new())?;
        let response = sender.send_request(request).await?;
        let body = response.collect().await?.to_bytes();
        Ok(serde_json::from_slice(&body)?)
    }
}

impl Drop for RunFile {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.0);
    }
}
