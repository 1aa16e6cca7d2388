//! The parts that all deleting commands share: `--dry-run`, and the list of what went.

use std::io::{self, Write};

use crate::state::erasure::{Erased, Run};
use crate::text::{counted, one_line};

/// A passage is cut to this many characters in the list.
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
        let removed = if self.dry_run {
            "Would remove"
        } else {
            "Removed"
        };
        let deleted = if self.dry_run {
            "Would delete"
        } else {
            "Deleted"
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
