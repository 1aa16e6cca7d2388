//! One setting that a replay tries, with its score on each recording.

use std::path::{Path, PathBuf};

use super::score::{Score, ToolUse};
use crate::config::{Config, Route, SizeLimit};
use crate::text::printable;
use crate::text::tokens::Tokens;

#[derive(Default)]
pub struct Candidate {
    /// `None` for the policy that `config_file` gives.
    pub limit: Option<SizeLimit>,
    pub config_file: Option<PathBuf>,
    pub keeps_warm: bool,
    pub defers_tools: bool,
    /// By the name of the recording.
    pub scores: Vec<(String, Score)>,
    pub tools: ToolUse,
}

impl Candidate {
    pub fn keeping_warm(mut self) -> Self {
        self.keeps_warm = true;
        self
    }

    /// The routes of `config` under this setting.
    pub fn routes(&self, config: &Config) -> Vec<Route> {
        config
            .routes
            .iter()
            .map(|route| route.for_rehearsal(self.limit, self.keeps_warm))
            .collect()
    }

    /// The setting as a user would type it, such as `--history 32k`.
    pub fn flags(&self) -> String {
        let mut flags = match self.limit {
            Some(SizeLimit::Budget(tokens)) => format!("--budget {}", short(tokens)),
            Some(SizeLimit::History(tokens)) => format!("--history {}", short(tokens)),
            Some(SizeLimit::Auto) => "--history auto".into(),
            None => {
                let file = self.config_file.as_deref().unwrap_or(Path::new(""));
                printable(&format!("--config {}", file.display()))
            }
        };
        if self.keeps_warm {
            flags += " --keep-warm";
        }
        if self.defers_tools {
            flags += " --defer-tools";
        }
        flags
    }

    pub fn total(&self) -> Score {
        let mut total = Score::default();
        for (_, score) in &self.scores {
            total.add(score);
        }
        total
    }

    /// The score of each recording, and their total where there are several.
    pub fn rows(&self) -> Vec<(String, Score)> {
        let mut rows = self.scores.clone();
        if rows.len() > 1 {
            rows.push(("all".into(), self.total()));
        }
        rows
    }
}

fn short(tokens: Tokens) -> String {
    if tokens.is_multiple_of(1000) {
        format!("{}k", tokens / 1000)
    } else {
        tokens.to_string()
    }
}
