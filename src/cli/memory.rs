//! `weir memory`. It works on the store itself, whether or not a weir is running on it.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::deletion::DryRun;
use super::whose::Whose;
use crate::admin::memory::listed;
use crate::admin::past_chats::PastChat;
use crate::model::Tags;
use crate::state::erasure::{Target, erase};
use crate::state::search::search;
use crate::state::{Owner, Store};
use crate::text::{counted, one_line};

#[derive(clap::Args)]
pub struct MemoryArgs {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    whose: Whose,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print the newest passages, each with its id
    List(Listing),
    /// Print the passages that hold these words, and then related ones
    Search {
        #[arg(required = true)]
        words: Vec<String>,
        #[command(flatten)]
        listing: Listing,
    },
    /// Add the chats in a data export of ChatGPT's or Claude's
    Import {
        /// The zip file, its folder, or its conversations.json
        export: PathBuf,
    },
    /// Delete passages, with their copies, their replies and the facts that quote them
    #[command(alias = "remove")]
    Delete {
        #[arg(required_unless_present = "all", conflicts_with = "all")]
        ids: Vec<i64>,
        /// Delete all of this user's passages
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        dry_run: DryRun,
    },
}

#[derive(clap::Args)]
struct Listing {
    /// The most passages to print
    #[arg(long, default_value_t = 50)]
    limit: u32,
    /// Print JSON, with every field
    #[arg(long)]
    json: bool,
}

pub async fn run(options: MemoryArgs) -> Result<()> {
    let is_read_only = !matches!(
        options.action,
        Action::Delete { .. } | Action::Import { .. }
    );
    let ((_, store, owner), mut out) = (options.whose.open(is_read_only).await?, std::io::stdout());
    let (query, listing) = match options.action {
        Action::List(listing) => (None, listing),
        Action::Search { words, listing } => (Some(words.join(" ")), listing),
        Action::Import { export } => return import(&store, &owner, &export).await,
        Action::Delete { ids, all, dry_run } => {
            let target = if all {
                Target::Memory(&owner)
            } else {
                Target::Passages(&owner, &ids)
            };
            let erased = erase(&store, target, dry_run.run()).await?;
            let erased = erased.context(
                "this user's memory has no passage with such an id, so nothing was deleted",
            )?;
            return Ok(dry_run.report(&erased)?);
        }
    };
    let mut passages = match &query {
        Some(words) => {
            let found = search(&store, &owner, words, Vec::new()).await?;
            [found.holding, found.related].concat()
        }
        None => {
            store
                .passages
                .list(&owner, listing.limit as usize + 1, 0)
                .await?
        }
    };
    if passages.len() > listing.limit as usize {
        passages.truncate(listing.limit as usize);
        eprintln!("There are more; raise --limit to see them.");
    }
    if listing.json {
        return Ok(writeln!(
            out,
            "{:#}",
            serde_json::json!({"data": passages.iter().map(listed).collect::<Vec<_>>()})
        )?);
    }
    for passage in passages {
        let who = one_line(
            if passage.speaker.is_empty() {
                passage.voice.name()
            } else {
                &passage.speaker
            },
            64,
        );
        writeln!(
            out,
            "{}  {}  {who}: {}",
            passage.id,
            jiff::Timestamp::from_millisecond(passage.at)?.strftime("%Y-%m-%d"),
            one_line(&passage.text, 1000)
        )?;
    }
    Ok(())
}

async fn import(store: &Store, owner: &Owner, export: &Path) -> Result<()> {
    let chats = super::chat_exports::read(export)
        .with_context(|| format!("cannot import {}", export.display()))?;
    let (total, mut count, mut added) = (chats.len(), 0, 0);
    for body in indicatif::ProgressBar::new(total as u64)
        .wrap_iter(chats.into_iter())
        .flatten()
    {
        if let Ok(chat) = PastChat::read(store, owner, Tags::default(), body.into()) {
            (count, added) = (count + 1, added + chat.store(store, owner).await?);
        }
    }
    let mut out = std::io::stdout();
    writeln!(
        out,
        "Read {}, and added {}.",
        counted(count, "chat"),
        counted(added as usize, "passage")
    )?;
    if count < total {
        writeln!(
            out,
            "Left out {} that could not be read.",
            counted(total - count, "chat")
        )?;
    }
    Ok(())
}
