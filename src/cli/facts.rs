//! `weir facts`. It works on the store itself, whether or not a weir is running on it.

use std::io::Write;

use anyhow::{Context, Result};
use jiff::Timestamp;

use super::Place;
use crate::engine::facts::{Author, Fact, Saved};
use crate::proxy::identity;
use crate::state::{Owner, PERSONAL_TENANT, Store};

#[derive(clap::Args)]
pub struct Options {
    #[command(subcommand)]
    action: Action,
    /// Whose facts
    #[arg(long, value_name = "NAME", global = true)]
    user: Option<String>,
    /// The credential that the user's app sends with its chat requests
    #[arg(long, env = "WEIR_KEY", hide_env_values = true, global = true)]
    key: Option<String>,
    /// A tenant's name instead of --key. With neither: the only tenant that knows the user, else that of `serve --user`
    #[arg(long, value_name = "NAME", global = true)]
    tenant: Option<String>,
    #[command(flatten)]
    place: Place,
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
    /// Remove a fact
    Remove { id: String },
}

pub async fn run(options: Options) -> Result<()> {
    let config = options.place.load()?;
    let user = options
        .user
        .or(config.user.clone())
        .map(|user| identity::user_name(user.as_bytes()))
        .filter(|user| !user.is_empty());
    let user = user.context("name the user with --user")?;
    let store = Store::connected(&config.store_settings()).await?;
    let tenant = match options
        .tenant
        .or(options.key.map(|key| identity::tenant(&config, store.key(), vec![key.trim().as_bytes()])))
    {
        Some(tenant) => tenant,
        None => identity::sole_tenant(&config, &store, &user).await?.unwrap_or_else(|| {
            eprintln!(
                "These are the facts for `weir serve --user {user}`. For an app's user, pass its credential with --key."
            );
            PERSONAL_TENANT.into()
        }),
    };
    let (owner, settings, mut out) = (Owner { tenant, user }, config.fact_settings(), std::io::stdout());
    let saved: Saved = match options.action {
        Action::List { json } => {
            let facts = store.profile(&owner).await?.unwrap_or_default().facts;
            return Ok(if json {
                writeln!(out, "{:#}", serde_json::json!({"data": facts}))
            } else {
                facts.iter().try_for_each(|fact| writeln!(out, "{}", line(fact)))
            }?);
        }
        Action::Add { text } => {
            store
                .change_profile(&owner, |profile| {
                    profile.add(Fact::by_person(&text.join(" "), Timestamp::now()), &settings)
                })
                .await??
        }
        Action::Edit { id, text } => {
            store
                .change_profile(&owner, |profile| profile.edit(&id, &text.join(" "), &settings, Timestamp::now()))
                .await??
        }
        Action::Remove { id } => {
            return Ok(writeln!(
                out,
                "Removed: {}",
                store.change_profile(&owner, |profile| profile.remove(&id)).await??.text
            )?);
        }
    };
    if saved.trimmed {
        eprintln!("The fact was trimmed to {} characters.", settings.length.0);
    }
    Ok(writeln!(out, "{}", line(&saved.fact))?)
}

fn line(fact: &Fact) -> String {
    format!("{}  {}  {}", fact.id, if fact.author == Author::Person { "person" } else { "model " }, fact.text)
}
