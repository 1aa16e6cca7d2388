//! `weir replay` and `weir demo`: recorded conversations through the engine, with no model and no network.

mod demo;
mod edits;
mod generated;
pub mod input;
mod progress;
mod recording;
mod report;
mod score;
pub mod simulation;

use std::collections::BTreeSet;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, anyhow, bail, ensure};
pub use demo::{DemoArgs, demo};
use progress::Progress;
use recording::{NoReply, Recording};
use report::Trial;
use simulation::Simulation;

use crate::config::{self, Allowance, BUDGET_RULE, Config, Route, SMALLEST_BUDGET, Sources};
use crate::text::{counted, one_line, printable};
use crate::units::{Count, History};

/// What is tried on an agent's logs where nothing else is asked for.
const USUAL: [(Allowance, bool); 4] = [
    (Allowance::Auto, false),
    (Allowance::Auto, true),
    (Allowance::History(32_000), false),
    (Allowance::History(64_000), false),
];
const MOST_TRIALS: usize = 12;

#[derive(clap::Args)]
pub struct ReplayArgs {
    /// An agent's logs, or request bodies in any format that weir reads: files or folders, plain, .gz or .zst [default: the logs of Claude Code, Codex, Gemini CLI, opencode and pi]
    files: Vec<PathBuf>,
    /// The budgets to try, such as 64k,96k [default for request bodies: the config's, or 64k]
    #[arg(long, value_name = "TOKENS")]
    budget: Vec<String>,
    /// The sizes of history to try, on top of the system prompt and tools [default for an agent's logs: auto,32k,64k]
    #[arg(long, value_name = "TOKENS|auto")]
    history: Vec<String>,
    /// Try each of them with --keep-warm too
    #[arg(long)]
    keep_warm: bool,
    /// Load large lists of tools on demand. An agent's logs lack their tools
    #[arg(long)]
    defer_tools: bool,
    /// Dollars for a million input tokens [default: the model's list price]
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

pub fn run(options: &ReplayArgs) -> Result<()> {
    let flags = [
        ("price", options.price.clone()),
        ("defer_tools", options.defer_tools.then(|| "true".into())),
    ];
    let config = settings(
        options.config.clone(),
        flags
            .into_iter()
            .filter_map(|(key, value)| Some((key, value?)))
            .collect(),
    )?;
    let (asked, files, progress) = (
        options.allowances()?,
        options.all_files()?,
        Progress::default(),
    );
    let (mut simulations, mut trials, mut agents, mut passed_over) =
        (Vec::new(), Vec::new(), BTreeSet::new(), Vec::new());
    let paths: Vec<_> = files.iter().map(|(file, _)| file.as_path()).collect();
    for (nth, (file, is_named)) in files.iter().enumerate() {
        let recording = match input::read(file, &paths) {
            Err(error) if !is_named => {
                passed_over.push(error);
                continue;
            }
            recording => recording?,
        };
        if let Some(damage) = &recording.damage {
            progress.suspend(|| {
                eprintln!(
                    "{}",
                    printable(&format!("{} is damaged: {damage}.", file.display()))
                )
            });
        }
        agents.insert(recording.agent);
        if trials.is_empty() {
            trials = options.trials(&asked, &config, &recording);
            trials
                .iter_mut()
                .filter(|_| options.defer_tools)
                .for_each(|trial| trial.flag += " --defer-tools");
            let routes = |trial: &Trial| {
                config
                    .routes
                    .iter()
                    .map(|route| route.for_rehearsal(trial.allowance, trial.keeps_warm))
                    .collect()
            };
            simulations = trials
                .iter()
                .map(|trial| Simulation::new(routes(trial)))
                .collect();
        }
        let length = recording.len();
        let until = options.show.flatten().unwrap_or(length);
        ensure!(
            (1..=length).contains(&until),
            "{} has {}; --show counts from 1",
            recording.name,
            counted(length, "request")
        );
        progress.begin(
            format!(
                "{} (file {} of {})",
                one_line(&recording.name, 40),
                nth + 1,
                files.len()
            ),
            until * trials.len(),
        );
        for (simulation, trial) in simulations.iter_mut().zip(&mut trials) {
            let outcome = simulation.replay(&recording, until, || progress.tick())?;
            trial.scores.push((recording.name.clone(), outcome.score));
            trial.tools.clone_from(&simulation.tools);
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
    let (empty, faulty): (Vec<_>, Vec<_>) =
        passed_over.iter().partition(|error| error.is::<NoReply>());
    faulty
        .iter()
        .for_each(|error| eprintln!("Passed over a file: {}", printable(&format!("{error:#}"))));
    if !empty.is_empty() {
        eprintln!(
            "Passed over {} with no reply of a model.",
            counted(empty.len(), "file")
        );
    }
    match (options.show, options.json) {
        (Some(_), _) => Ok(()),
        (None, true) => Ok(report::json(&trials, &mut std::io::stdout())?),
        (None, false) => Ok(report::text(&trials, &agents, &mut std::io::stdout())?),
    }
}

impl ReplayArgs {
    /// Each with whether it was named itself, and not by its folder.
    fn all_files(&self) -> Result<Vec<(PathBuf, bool)>> {
        let mut files = Vec::new();
        if self.files.is_empty() {
            let places: Vec<PathBuf> = crate::agents::KNOWN
                .into_iter()
                .flat_map(|agent| (agent.logs.places)())
                .collect();
            for place in places.iter().filter(|place| place.exists()) {
                let found = if place.is_dir() {
                    input::files_in(place).unwrap_or_default()
                } else {
                    vec![place.clone()]
                };
                files.extend(found.into_iter().map(|file| (file, false)));
            }
            let listed: Vec<String> = places
                .iter()
                .map(|place| place.display().to_string())
                .collect();
            ensure!(
                !files.is_empty(),
                "there is no agent's log in {}; name a file or a folder",
                listed.join(", ")
            );
        }
        for path in &self.files {
            match path.is_dir() {
                true => files.extend(input::files_in(path)?.into_iter().map(|file| (file, false))),
                false => files.push((path.clone(), true)),
            }
        }
        Ok(files)
    }

    fn allowances(&self) -> Result<BTreeSet<Allowance>> {
        let sizes = |flag: &str,
                     lists: &[String],
                     of_tokens: fn(usize) -> Allowance|
         -> Result<Vec<Allowance>> {
            // `32,000` is one number.
            let each = lists
                .iter()
                .flat_map(|list| list.split(|mark| mark == ',' && list.parse::<Count>().is_err()));
            let size = |text: &str| match text.parse::<Count>() {
                Ok(Count(tokens)) if tokens >= SMALLEST_BUDGET => Ok(of_tokens(tokens)),
                _ if flag == "history" && text.parse() == Ok(History::Auto) => Ok(Allowance::Auto),
                other => Err(anyhow!(
                    "--{flag}: {}",
                    other.err().unwrap_or(BUDGET_RULE.into())
                )),
            };
            each.map(size).collect()
        };
        let (budgets, histories) = (
            sizes("budget", &self.budget, Allowance::Budget)?,
            sizes("history", &self.history, Allowance::History)?,
        );
        let all: BTreeSet<_> = budgets.into_iter().chain(histories).collect();
        ensure!(
            all.len() <= MOST_TRIALS,
            "try at most {MOST_TRIALS} budgets at once"
        );
        ensure!(
            all.len() <= 1 || self.show.is_none(),
            "--show takes one budget"
        );
        Ok(all)
    }

    fn trials(
        &self,
        asked: &BTreeSet<Allowance>,
        config: &Config,
        first: &Recording,
    ) -> Vec<Trial> {
        let allowances: Vec<Option<Allowance>> = match &self.config {
            _ if !asked.is_empty() => asked.iter().copied().map(Some).collect(),
            Some(_) => vec![None],
            None if first.agent.is_none() => {
                vec![
                    config.routes[0]
                        .engine
                        .policy
                        .budget()
                        .map(Allowance::Budget),
                ]
            }
            None if self.show.is_some() => vec![Some(Allowance::Auto)],
            None => {
                return USUAL
                    .map(|(allowance, keeps_warm)| Trial::new(Some(allowance), keeps_warm, None))
                    .into();
            }
        };
        let warmths = if self.keep_warm && self.show.is_none() {
            &[false, true][..]
        } else {
            &[false]
        };
        let trials = |allowance| {
            warmths
                .iter()
                .map(move |keeps_warm| Trial::new(allowance, *keeps_warm, self.config.as_deref()))
        };
        allowances.into_iter().flat_map(trials).collect()
    }
}

fn settings(file: Option<PathBuf>, flags: Vec<(&'static str, String)>) -> Result<Config> {
    // A route needs an upstream, though nothing is sent to it.
    let fallback_routes = vec![Route::to(
        "http://127.0.0.1:1".parse().map_err(anyhow::Error::msg)?,
    )];
    config::load(&Sources {
        file,
        flags,
        fallback_routes,
        ignores_variables: true,
        tolerates_missing_keys: true,
        serves_one_program: false,
    })
}
