//! The flags of `weir replay`, and the files and candidates that they ask for.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};

use super::candidate::Candidate;
use super::input;
use super::recording::Recording;
use super::settings::offline_sources;
use crate::agents;
use crate::config::{self, BUDGET_RULE, Config, SMALLEST_BUDGET, SizeLimit};
use crate::text::tokens::Tokens;
use crate::units::{Count, History};

/// Each limit takes one more pass over every recording, so this bounds the time of a replay.
const MOST_LIMITS: usize = 12;

#[derive(clap::Args)]
pub struct ReplayArgs {
    /// An agent's logs, or request bodies in any format that weir reads: files or folders, plain,
    /// .gz or .zst [default: the logs of Claude Code, Codex, Gemini CLI, opencode and pi]
    files: Vec<PathBuf>,
    /// The budgets to try, such as 64k,96k [default for request bodies: the config's, or 64k]
    #[arg(long, value_name = "TOKENS")]
    budget: Vec<String>,
    /// The sizes of history to try, on top of the system prompt and tools [default for an agent's
    /// logs: auto,32k,64k]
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
    /// Print the request that the model would see instead of the figures: the last one, or with
    /// --show=N the Nth
    #[arg(long, value_name = "N", num_args = 0..=1, require_equals = true)]
    pub(super) show: Option<Option<usize>>,
    /// Print the figures as JSON Lines
    #[arg(long)]
    pub(super) json: bool,
}

pub struct InputFile {
    pub path: PathBuf,
    /// Whether the user named the file itself. One that was only found in a folder may well be no
    /// recording, and is then passed over.
    pub is_named: bool,
}

impl ReplayArgs {
    pub(super) fn load_config(&self) -> Result<Config> {
        let mut sources = offline_sources();
        sources.file.clone_from(&self.config);
        sources.add_flag("price", self.price.as_deref());
        sources.add_switch("defer_tools", self.defer_tools);
        config::load(&sources)
    }

    pub(super) fn input_files(&self) -> Result<Vec<InputFile>> {
        if self.files.is_empty() {
            return agents_logs();
        }
        let mut files = Vec::new();
        for path in &self.files {
            if path.is_dir() {
                files.extend(input::files_in(path)?.into_iter().map(InputFile::found));
            } else {
                files.push(InputFile {
                    path: path.clone(),
                    is_named: true,
                });
            }
        }
        Ok(files)
    }

    /// The values of `--budget` and `--history`.
    pub(super) fn asked_limits(&self) -> Result<BTreeSet<SizeLimit>> {
        let mut limits = BTreeSet::new();
        for text in list_items(&self.budget) {
            limits.insert(SizeLimit::Budget(parse_size("--budget", text)?));
        }
        for text in list_items(&self.history) {
            if text.parse() == Ok(History::Auto) {
                limits.insert(SizeLimit::Auto);
            } else {
                limits.insert(SizeLimit::History(parse_size("--history", text)?));
            }
        }
        ensure!(
            limits.len() <= MOST_LIMITS,
            "try at most {MOST_LIMITS} budgets at once"
        );
        ensure!(
            limits.len() <= 1 || self.show.is_none(),
            "--show takes one budget"
        );
        Ok(limits)
    }

    /// The settings to compare. Where none are `asked`, they depend on the kind of the `first`
    /// recording.
    pub(super) fn candidates(
        &self,
        asked: &BTreeSet<SizeLimit>,
        config: &Config,
        first: &Recording,
    ) -> Vec<Candidate> {
        let limits = if !asked.is_empty() {
            asked.iter().copied().map(Some).collect()
        } else if self.config.is_some() {
            vec![None]
        } else if first.agent.is_none() {
            let budget = config.routes[0].engine.policy.budget();
            vec![budget.map(SizeLimit::Budget)]
        } else if self.show.is_some() {
            vec![Some(SizeLimit::Auto)]
        } else {
            return self.usual_candidates();
        };
        let mut candidates = Vec::new();
        for limit in limits {
            candidates.push(self.candidate(limit));
            if self.keep_warm && self.show.is_none() {
                candidates.push(self.candidate(limit).keeping_warm());
            }
        }
        candidates
    }

    /// The candidates for an agent's logs, where nothing else is asked for.
    fn usual_candidates(&self) -> Vec<Candidate> {
        vec![
            self.candidate(Some(SizeLimit::Auto)),
            self.candidate(Some(SizeLimit::Auto)).keeping_warm(),
            self.candidate(Some(SizeLimit::History(32_000))),
            self.candidate(Some(SizeLimit::History(64_000))),
        ]
    }

    fn candidate(&self, limit: Option<SizeLimit>) -> Candidate {
        Candidate {
            limit,
            config_file: self.config.clone(),
            defers_tools: self.defer_tools,
            ..Candidate::default()
        }
    }
}

impl InputFile {
    fn found(path: PathBuf) -> Self {
        Self {
            path,
            is_named: false,
        }
    }
}

/// The logs of every known agent on this machine.
fn agents_logs() -> Result<Vec<InputFile>> {
    let mut files = Vec::new();
    let mut places = Vec::new();
    for place in agents::KNOWN
        .into_iter()
        .flat_map(|agent| (agent.logs.places)())
    {
        places.push(place.display().to_string());
        if place.is_dir() {
            files.extend(input::files_in(&place).unwrap_or_default());
        } else if place.exists() {
            files.push(place);
        }
    }
    ensure!(
        !files.is_empty(),
        "there is no agent's log in {}; name a file or a folder",
        places.join(", ")
    );
    Ok(files.into_iter().map(InputFile::found).collect())
}

/// Splits values like `64k,96k`, but not `32,000`, which is one number.
fn list_items(lists: &[String]) -> Vec<&str> {
    let mut items = Vec::new();
    for list in lists {
        if list.parse::<Count>().is_ok() {
            items.push(list.as_str());
        } else {
            items.extend(list.split(','));
        }
    }
    items
}

fn parse_size(flag: &str, text: &str) -> Result<Tokens> {
    let Count(tokens) = text
        .parse()
        .map_err(|problem| anyhow!("{flag}: {problem}"))?;
    ensure!(tokens >= SMALLEST_BUDGET, "{flag}: {BUDGET_RULE}");
    Ok(tokens)
}
