//! `weir status`, `pause`, `resume` and `show`, which talk to a `weir run` that is going on.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::time::error::Elapsed;

use super::flags::Place;
use super::runs::{self, Run, VARIABLE, Verb};
use crate::config::Config;
use crate::text::{one_line, printable};

/// The longest wait for the run that was chosen.
const PATIENCE: Duration = Duration::from_secs(10);
/// A run that takes longer to give its status is listed as stopped.
const LISTING_PATIENCE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct SteerArgs {
    /// Which run, as `weir status` lists them [default: the one that started this command, or else
    /// the only one]
    #[arg(long, env = VARIABLE, value_name = "RUN")]
    run: Option<PathBuf>,
    #[command(flatten)]
    place: Place,
}

struct Running {
    run: Run,
    status: String,
}

pub async fn run(options: SteerArgs, verb: Verb) -> Result<()> {
    if let Some(named) = options.run.filter(|named| !named.as_os_str().is_empty()) {
        let file = if named.is_absolute() {
            named
        } else {
            runs::folder(&options.place.load()?).join(named)
        };
        let run = Run::read(&file).context("that run has ended")?;
        return print_answer(&run, verb).await;
    }
    match &find_running(&options.place.load()?).await[..] {
        [] => bail!(
            "no `weir run` is going on with this data directory; \
             `weir serve` is steered from its dashboard"
        ),
        [only] => print_answer(&only.run, verb).await,
        several => {
            print_choices(several)?;
            ensure!(
                verb == Verb::Status,
                "several runs are going on; choose one with --run"
            );
            Ok(())
        }
    }
}

/// Asks each run that has a file for its status, and removes the files of those that were killed.
async fn find_running(config: &Config) -> Vec<Running> {
    let mut running = Vec::new();
    let Ok(entries) = std::fs::read_dir(runs::folder(config)) else {
        return running;
    };
    for entry in entries.flatten() {
        let Some(run) = Run::read(&entry.path()) else {
            continue;
        };
        let status = match run.ask(Verb::Status, LISTING_PATIENCE).await {
            Ok(status) => status,
            Err(error) if error.is::<Elapsed>() => "stopped".into(),
            Err(error) => {
                if is_refused(&error) {
                    let _ = std::fs::remove_file(entry.path());
                }
                continue;
            }
        };
        running.push(Running { run, status });
    }
    running
}

fn is_refused(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
}

fn print_choices(running: &[Running]) -> io::Result<()> {
    for Running { run, status } in running {
        let port = run.address.port();
        let label = one_line(&run.label, 80);
        writeln!(io::stdout(), "--run {port}  {label}  {}", printable(status))?;
    }
    Ok(())
}

async fn print_answer(run: &Run, verb: Verb) -> Result<()> {
    let answer = run.ask(verb, PATIENCE).await?;
    let mut out = io::stdout().lock();
    for line in answer.lines() {
        writeln!(out, "{}", printable(&line.replace('\t', "    ")))?;
    }
    Ok(())
}
