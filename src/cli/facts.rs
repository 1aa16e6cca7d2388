//! `weir facts`. It works on the store itself, whether or not a weir is running on it.

use std::io::Write;

use anyhow::Result;
use jiff::Timestamp;

use super::deletion::DryRun;
use super::whose::Whose;
use crate::engine::facts::{Author, Fact, Saved};
use crate::state::Origin;
use crate::state::erasure::{change_facts, forget};

#[derive(clap::Args)]
pub struct FactsArgs {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    whose: Whose,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print each fact with its id and author
    List {
        /// Print JSON, with every field
        #[arg(long)]
        json: bool,
    },
    /// Add a fact
    Add {
        #[arg(required = true)]
        text: Vec<String>,
    },
    /// Change a fact's text
    Edit {
        id: String,
        #[arg(required = true)]
        text: Vec<String>,
    },
    /// Remove a fact, and the sentence in memory that it was learned from
    Remove {
        id: String,
        #[command(flatten)]
        dry_run: DryRun,
    },
}

pub async fn run(options: FactsArgs) -> Result<()> {
    let (config, store, owner) = options
        .whose
        .open(matches!(options.action, Action::List { .. }))
        .await?;
    let (origin, settings, mut out) = (
        Origin::of(&owner),
        config.fact_settings(),
        std::io::stdout(),
    );
    let saved: Saved = match options.action {
        Action::List { json } => {
            let facts = store.profiles.facts(&owner).await?;
            return Ok(if json {
                writeln!(out, "{:#}", serde_json::json!({"data": facts}))
            } else {
                facts
                    .iter()
                    .try_for_each(|listed| writeln!(out, "{}", line(&listed.fact)))
            }?);
        }
        Action::Add { text } => {
            change_facts(&store, &origin, |profile| {
                profile.add(
                    Fact::by_person(&text.join(" "), Timestamp::now()),
                    &settings,
                )
            })
            .await??
        }
        Action::Edit { id, text } => {
            change_facts(&store, &origin, |profile| {
                profile.edit(&id, &text.join(" "), &settings, Timestamp::now())
            })
            .await??
        }
        Action::Remove { id, dry_run } => {
            let (removed, erased) = forget(&store, &origin, &[], dry_run.run(), |profile| {
                profile.remove(&id)
            })
            .await?;
            removed?;
            return Ok(dry_run.report(&erased)?);
        }
    };
    if saved.trimmed {
        eprintln!("The fact was trimmed to {} characters.", settings.length.0);
    }
    Ok(writeln!(out, "{}", line(&saved.fact))?)
}

fn line(fact: &Fact) -> String {
    crate::text::printable(&format!(
        "{}  {}  {}",
        fact.id,
        if fact.author == Author::Person {
            "person"
        } else {
            "model "
        },
        fact.text
    ))
}
