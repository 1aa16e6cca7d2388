//! What the commands that delete have in common: `--dry-run`, and the list of what went.

use std::io::{self, Write};

use crate::state::erasure::{Erased, Run};
use crate::text::{counted, one_line};

/// A longer text is cut in the list.
const LINE_LENGTH: usize = 200;

#[derive(clap::Args)]
pub struct DryRun {
    /// List what would go, and delete nothing
    #[arg(long)]
    dry_run: bool,
}

impl DryRun {
    pub fn run(&self) -> Run {
        if self.dry_run { Run::Dry } else { Run::Real }
    }

    pub fn report(&self, erased: &Erased) -> io::Result<()> {
        let mut out = io::stdout().lock();
        let [removed, deleted] = match self.run() {
            Run::Real => ["Removed", "Deleted"],
            Run::Dry => ["Would remove", "Would delete"],
        };
        for fact in &erased.removal.facts {
            writeln!(out, "{removed}: {}", one_line(&fact.text, usize::MAX))?;
        }
        let passages = &erased.removal.passages;
        if !passages.is_empty() || erased.removal.facts.is_empty() {
            writeln!(out, "{deleted} {}.", counted(passages.len(), "passage"))?;
        }
        for removed in passages {
            let passage = &removed.entry.passage;
            let text = one_line(&passage.text, LINE_LENGTH);
            writeln!(out, "{}  {}: {text}", passage.id, passage.voice.name())?;
            if !removed.rest.is_empty() {
                writeln!(
                    out,
                    "  This part stays: {}",
                    one_line(&removed.rest, LINE_LENGTH)
                )?;
            }
        }
        Ok(())
    }
}
