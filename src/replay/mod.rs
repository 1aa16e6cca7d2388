//! `weir replay` and `weir demo`: conversations through the real proxy, against a scripted upstream.

mod bench;
mod demo;
pub mod edits;
mod generated;
pub mod input;
mod meter;
mod progress;
mod recording;
mod report;

use std::collections::BTreeSet;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, anyhow, bail, ensure};
use bench::Bench;
pub use demo::{DemoArgs, demo};
use progress::Progress;
use recording::{NoReply, Recording};
use report::Trial;

use crate::config::{self, Allowance, BUDGET_RULE, Config, OverviewMode, Route, SMALLEST_BUDGET, Sources};
use crate::text::tokens::Tokens;
use crate::text::{counted, one_line, printable};
use crate::units::Count;

/// What is tried on an agent's logs where nothing else is asked for.
const USUAL_HISTORIES: [Tokens; 3] = [16_000, 32_000, 64_000];
const MOST_TRIALS: usize = 12;

#[derive(clap::Args)]
pub struct ReplayArgs {
    /// Logs of Claude Code, Codex or pi, or request bodies in any of the three formats: files or folders, plain or gzipped
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// The budgets to try, such as 64k,96k [default for request bodies: the config's, or 64k]
    #[arg(long, value_name = "TOKENS")]
    budget: Vec<String>,
    /// The sizes of history to try, on top of the system prompt and tools [default for an agent's logs: 16k,32k,64k]
    #[arg(long, value_name = "TOKENS")]
    history: Vec<String>,
    /// Dollars for a million input tokens [default: by model, from weir's table]
    #[arg(long, value_name = "DOLLARS")]
    price: Option<String>,
    /// Plan with the settings of this file's routes
    #[arg(long, short, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print the request that the model would see instead of the figures: the last one, or with --show=N the Nth
    #[arg(long, value_name = "N", num_args = 0..=1, require_equals = true)]
    show: Option<Option<usize>>,
    /// Print the figures as JSON Lines
    #[arg(long)]
    json: bool,
}

pub async fn run(options: &ReplayArgs) -> Result<()> {
    let config =
        settings(options.config.clone(), options.price.iter().map(|price| ("price", price.clone())).collect())?;
    let (asked, files, progress) = (options.allowances()?, options.all_files()?, Progress::default());
    let (mut benches, mut trials, mut agent, mut passed_over) = (Vec::new(), Vec::new(), None, Vec::new());
    for (nth, (file, is_named)) in files.iter().enumerate() {
        let recording = match input::read(file) {
            Err(error) if !is_named => {
                passed_over.push(error);
                continue;
            }
            recording => recording?,
        };
        if let Some(damage) = &recording.damage {
            progress.suspend(|| eprintln!("{}", printable(&format!("{} is damaged: {damage}.", file.display()))));
        }
        if trials.is_empty() {
            (agent, trials) = (recording.agent, options.trials(&asked, &config, &recording));
            for trial in &trials {
                benches.push(Bench::start(config.for_rehearsal(trial.allowance)).await?);
            }
        }
        let length = recording.requests.len();
        let until = options.show.flatten().unwrap_or(length);
        ensure!(
            (1..=length).contains(&until),
            "{} has {}; --show counts from 1",
            recording.name,
            counted(length, "request")
        );
        progress.begin(
            format!("{} (file {} of {})", one_line(&recording.name, 40), nth + 1, files.len()),
            until * trials.len(),
        );
        let own = benches[0].own_side(&recording)?;
        for (bench, trial) in benches.iter().zip(&mut trials) {
            let mut outcome = bench.replay(&recording, until, || progress.tick()).await?;
            outcome.score.direct = own.unwrap_or(outcome.score.direct);
            trial.scores.push((recording.name.clone(), outcome.score));
            if options.show.is_some() {
                let pretty = serde_json::from_str::<serde_json::Value>(&outcome.last)
                    .map_or(outcome.last, |body| format!("{body:#}"));
                progress.suspend(|| writeln!(std::io::stdout(), "{pretty}"))?;
            }
        }
    }
    drop(progress);
    if let (true, Some(error)) = (trials.is_empty(), passed_over.first()) {
        bail!("no file there is a recording; for one, {error:#}");
    }
    let (empty, faulty): (Vec<_>, Vec<_>) = passed_over.iter().partition(|error| error.is::<NoReply>());
    faulty.iter().for_each(|error| eprintln!("Passed over a file: {}", printable(&format!("{error:#}"))));
    if !empty.is_empty() {
        eprintln!("Passed over {} with no reply of a model.", counted(empty.len(), "file"));
    }
    match (options.show, options.json) {
        (Some(_), _) => Ok(()),
        (None, true) => Ok(report::json(&trials, &mut std::io::stdout())?),
        (None, false) => Ok(report::text(&trials, agent, &mut std::io::stdout())?),
    }
}

impl ReplayArgs {
    /// Each with whether it was named itself, and not by its folder.
    fn all_files(&self) -> Result<Vec<(PathBuf, bool)>> {
        let mut files = Vec::new();
        for path in &self.files {
            match path.is_dir() {
                true => files.extend(input::files_in(path)?.into_iter().map(|file| (file, false))),
                false => files.push((path.clone(), true)),
            }
        }
        Ok(files)
    }

    fn allowances(&self) -> Result<BTreeSet<Allowance>> {
        let sizes = |flag: &str, lists: &[String]| -> Result<Vec<Tokens>> {
            // `32,000` is one number.
            let each = lists.iter().flat_map(|list| list.split(|mark| mark == ',' && list.parse::<Count>().is_err()));
            let size = |text: &str| match text.parse::<Count>() {
                Ok(Count(tokens)) if tokens >= SMALLEST_BUDGET => Ok(tokens),
                other => Err(anyhow!("--{flag}: {}", other.err().unwrap_or(BUDGET_RULE.into()))),
            };
            each.map(size).collect()
        };
        let (budgets, histories) = (sizes("budget", &self.budget)?, sizes("history", &self.history)?);
        let all: BTreeSet<_> =
            budgets.into_iter().map(Allowance::Budget).chain(histories.into_iter().map(Allowance::History)).collect();
        ensure!(all.len() <= MOST_TRIALS, "try at most {MOST_TRIALS} budgets at once");
        ensure!(all.len() <= 1 || self.show.is_none(), "--show takes one budget");
        Ok(all)
    }

    fn trials(&self, asked: &BTreeSet<Allowance>, config: &Config, first: &Recording) -> Vec<Trial> {
        let trial = |allowance: Allowance| Trial {
            allowance: Some(allowance),
            flag: report::flag(allowance),
            scores: Vec::new(),
        };
        match &self.config {
            _ if !asked.is_empty() => asked.iter().copied().map(trial).collect(),
            Some(file) => {
                vec![Trial {
                    allowance: None,
                    flag: printable(&format!("--config {}", file.display())),
                    scores: Vec::new(),
                }]
            }
            None if first.agent.is_none() => {
                config.routes[0].engine.budget.map(Allowance::Budget).map(trial).into_iter().collect()
            }
            None if self.show.is_some() => vec![trial(Allowance::History(USUAL_HISTORIES[1]))],
            None => USUAL_HISTORIES.map(Allowance::History).map(trial).into(),
        }
    }
}

fn settings(file: Option<PathBuf>, mut flags: Vec<(&'static str, String)>) -> Result<Config> {
    flags.push(("overview", OverviewMode::Extract.name().to_owned()));
    // A rehearsal puts its own upstream in the place of this one.
    let fallback_routes = vec![Route::to("http://127.0.0.1:1".parse().map_err(anyhow::Error::msg)?)];
    config::load(&Sources {
        file,
        flags,
        fallback_routes,
        ignores_variables: true,
        tolerates_missing_keys: true,
        serves_one_program: false,
    })
}
