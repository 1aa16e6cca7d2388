//! `weir facts`: lists and changes a user's facts in the store, whether or not a weir is running.

use std::io::Write;

use anyhow::Result;
use jiff::Timestamp;

use super::deletion::DryRun;
use super::whose::{Purpose, UserData, Whose};
use crate::engine::facts::{Author, Fact, Saved};
use crate::engine::settings::FactLimits;
use crate::state::Origin;
use crate::state::erasure::{change_facts, forget};
use crate::text::printable;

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
    let purpose = match options.action {
        Action::List { .. } => Purpose::Read,
        _ => Purpose::Write,
    };
    let data = options.whose.open(purpose).await?;
    match options.action {
        Action::List { json: true } => list_as_json(&data).await,
        Action::List { json: false } => list(&data).await,
        Action::Add { text } => add(&data, &text.join(" ")).await,
        Action::Edit { id, text } => edit(&data, &id, &text.join(" ")).await,
        Action::Remove { id, dry_run } => remove(&data, &id, &dry_run).await,
    }
}

async fn list(data: &UserData) -> Result<()> {
    for listed in data.store.profiles.facts(&data.owner).await?.iter() {
        print_fact(&listed.fact)?;
    }
    Ok(())
}

async fn list_as_json(data: &UserData) -> Result<()> {
    let facts = data.store.profiles.facts(&data.owner).await?;
    Ok(writeln!(
        std::io::stdout(),
        "{:#}",
        serde_json::json!({"data": facts})
    )?)
}

async fn add(data: &UserData, text: &str) -> Result<()> {
    let limits = data.config.fact_settings();
    let saved = change_facts(&data.store, &Origin::of(&data.owner), |profile| {
        profile.add(Fact::by_person(text, Timestamp::now()), &limits)
    })
    .await??;
    print_saved(&saved, &limits)
}

async fn edit(data: &UserData, id: &str, text: &str) -> Result<()> {
    let limits = data.config.fact_settings();
    let saved = change_facts(&data.store, &Origin::of(&data.owner), |profile| {
        profile.edit(id, text, &limits, Timestamp::now())
    })
    .await??;
    print_saved(&saved, &limits)
}

async fn remove(data: &UserData, id: &str, dry_run: &DryRun) -> Result<()> {
    let origin = Origin::of(&data.owner);
    let (removed, erased) = forget(&data.store, &origin, &[], dry_run.run(), |profile| {
        profile.remove(id)
    })
    .await?;
    removed?;
    Ok(dry_run.report(&erased)?)
}

fn print_saved(saved: &Saved, limits: &FactLimits) -> Result<()> {
    if saved.trimmed {
        eprintln!("The fact was trimmed to {} characters.", limits.length.0);
    }
    print_fact(&saved.fact)
}

fn print_fact(fact: &Fact) -> Result<()> {
    let author = if fact.author == Author::Person {
        "person"
    } else {
        "model"
    };
    let line = format!("{}  {author:6}  {}", fact.id, fact.text);
    Ok(writeln!(std::io::stdout(), "{}", printable(&line))?)
}
