//! `weir status`, `pause`, `resume` and `show`, and the file by which they find a run.

use std::io::Write;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use http_body_util::{BodyExt, Empty};
use hyper::Method;
use hyper_util::rt::TokioIo;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Place;
use crate::config::Config;
use crate::files;
use crate::text::{one_line, printable};

pub const VARIABLE: &str = "WEIR_RUN";
const PATIENCE: Duration = Duration::from_secs(10);
/// A run that takes longer to say how it is has been stopped.
const LISTING_PATIENCE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct SteerArgs {
    /// Which run, as `weir status` lists them [default: the one that started this command, or else the only one]
    #[arg(long, env = VARIABLE, value_name = "RUN")]
    run: Option<PathBuf>,
    #[command(flatten)]
    place: Place,
}

#[derive(Deserialize, Serialize)]
pub struct Run {
    pub address: SocketAddr,
    pub token: String,
    /// Its program and its folder.
    pub label: String,
}

/// The run is found for as long as this lasts.
pub struct Listed(pub PathBuf);

impl Drop for Listed {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.0);
    }
}

fn folder(config: &Config) -> PathBuf {
    config.data_dir().join("runs")
}

impl Run {
    pub fn list(&self, config: &Config) -> Result<Listed> {
        let file = std::path::absolute(folder(config).join(self.address.port().to_string()))?;
        // One that was killed may have had this port.
        drop(Listed(file.clone()));
        serde_json::to_writer(files::create_private(&file)?, self)?;
        Ok(Listed(file))
    }

    fn read(file: &Path) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(file).ok()?).ok()
    }

    async fn ask(&self, method: Method, verb: &str, patience: Duration) -> Result<String> {
        let asking = async {
            let stream = tokio::net::TcpStream::connect(self.address).await?;
            let (mut sender, connection) =
                hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
            tokio::spawn(connection);
            let request = hyper::Request::builder()
                .method(method)
                .uri(format!("/_weir/run/{verb}"));
            let request = request
                .header("host", "localhost")
                .header("x-weir-admin-token", &self.token);
            let body = sender
                .send_request(request.body(Empty::<bytes::Bytes>::new())?)
                .await?
                .collect()
                .await?
                .to_bytes();
            let answer: Value = serde_json::from_slice(&body)?;
            let problem = || {
                answer["error"]["message"]
                    .as_str()
                    .unwrap_or_default()
                    .trim_start_matches("weir: ")
                    .to_owned()
            };
            answer["text"]
                .as_str()
                .map(str::to_owned)
                .with_context(problem)
        };
        tokio::time::timeout(patience, asking)
            .await
            .context("that run does not answer; it may be stopped")?
    }
}

/// The runs that answer, each with its status.
async fn running(config: &Config) -> Vec<(Run, String)> {
    let mut runs = Vec::new();
    for file in std::fs::read_dir(folder(config))
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
    {
        let Some(run) = Run::read(&file) else {
            continue;
        };
        match run.ask(Method::GET, "status", LISTING_PATIENCE).await {
            Ok(status) => runs.push((run, status)),
            Err(error) if error.is::<tokio::time::error::Elapsed>() => {
                runs.push((run, "stopped".into()))
            }
            Err(error)
                if error
                    .downcast_ref::<std::io::Error>()
                    .is_some_and(|error| error.kind() == std::io::ErrorKind::ConnectionRefused) =>
            {
                drop(Listed(file))
            }
            Err(_) => {}
        }
    }
    runs
}

pub async fn run(options: SteerArgs, method: Method, verb: &str) -> Result<()> {
    let run = match options.run.filter(|named| !named.as_os_str().is_empty()) {
        Some(named) => {
            let file = if named.is_absolute() {
                named
            } else {
                folder(&options.place.load()?).join(named)
            };
            Run::read(&file).context("that run has ended")?
        }
        None => {
            let mut runs = running(&options.place.load()?).await;
            ensure!(
                !runs.is_empty(),
                "no `weir run` is going on with this data directory; `weir serve` is steered from its dashboard"
            );
            if runs.len() > 1 {
                for (run, status) in &runs {
                    writeln!(
                        std::io::stdout(),
                        "--run {}  {}  {}",
                        run.address.port(),
                        one_line(&run.label, 80),
                        printable(status)
                    )?;
                }
                if verb == "status" {
                    return Ok(());
                }
                bail!("several runs are going on; choose one with --run");
            }
            runs.remove(0).0
        }
    };
    let mut out = std::io::stdout().lock();
    run.ask(method, verb, PATIENCE)
        .await?
        .lines()
        .try_for_each(|line| writeln!(out, "{}", printable(&line.replace('\t', "    "))))?;
    Ok(())
}
