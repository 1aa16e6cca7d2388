//! `weir check`: validates the settings, and prints the routes that they come to.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;

use super::flags::{SettingFlags, load_with_routes};
use super::live;
use crate::config::{Config, Route};
use crate::state::Store;
use crate::text::{counted, grouped};
use crate::tls;

#[derive(clap::Args)]
pub struct CheckArgs {
    /// The same as --config
    file: Option<PathBuf>,
    /// Play a short conversation against the real upstream, and report what it accepted, cached and
    /// billed
    #[arg(long, requires = "model")]
    live: bool,
    /// The model for --live
    #[arg(long, value_name = "NAME", requires = "live")]
    model: Option<String>,
    #[command(flatten)]
    settings: SettingFlags,
}

pub async fn run(options: &CheckArgs) -> Result<()> {
    let mut sources = options.settings.sources();
    sources.file = options.file.clone().or(sources.file);
    let config = load_with_routes(&sources)?;
    // Certificates are loaded only to see that they can be.
    tls::roots(config.ca_file.as_deref())?;
    config.tls()?;
    match &options.model {
        Some(model) if options.live => live::run(&config, model).await,
        _ => print_settings(&config),
    }
}

fn print_settings(config: &Config) -> Result<()> {
    let store = Store::new(&config.store_settings(), true)?;
    let database = if store.access.is_shared() {
        "PostgreSQL"
    } else {
        "SQLite"
    };
    let mut out = std::io::stdout().lock();
    writeln!(
        out,
        "The settings are valid. weir listens on {}, \
         with {database} as its store and {} as its data directory.",
        config.listen.0,
        config.data_dir().display()
    )?;
    for (index, route) in config.routes.iter().enumerate() {
        let number = index + 1;
        let models = if route.models.is_empty() {
            "any model".into()
        } else {
            route.models.join(", ")
        };
        writeln!(
            out,
            "\n{number}. {}/… ({models}) -> {}",
            route.path, route.upstream
        )?;
        writeln!(out, "   {}", features(route).join("; "))?;
        let earlier = &config.routes[..index];
        if earlier.iter().any(|earlier| shadows(earlier, route)) {
            writeln!(
                out,
                "   Never used: an earlier route takes all of its requests."
            )?;
        }
    }
    Ok(())
}

fn shadows(earlier: &Route, later: &Route) -> bool {
    earlier.models.is_empty() && earlier.rest_of(&later.path).is_some()
}

/// A phrase for the route's policy, its overview, and each setting that is not the default.
fn features(route: &Route) -> Vec<String> {
    let engine = &route.engine;
    let writer = route.writer.model.as_ref();
    let embedder = route.embedder.as_ref();
    let clients = route.clients.len();
    let phrases = [
        Some(route.policy_in_words()),
        engine
            .window
            .map(|window| format!("window {}", grouped(window))),
        Some(format!("overview {}", route.overview().name())),
        writer.map(|model| format!("written by {model}")),
        engine.learns_facts.then(|| "learns facts".into()),
        engine.memory.then(|| "remembers across chats".into()),
        embedder.map(|embedder| format!("embeddings by {}", embedder.model())),
        route.keeps_warm().then(|| "keeps the cache warm".into()),
        route
            .holdout
            .map(|share| format!("holds out {:.0}%", share.0 * 100.0)),
        route.observes().then(|| "only observes".into()),
        (!engine.recall.enabled).then(|| "no recall".into()),
        (!route.archive).then(|| "no archive".into()),
        route
            .api_key
            .is_some()
            .then(|| "holds the upstream's key".into()),
        (clients > 0).then(|| format!("admits {}", counted(clients, "client key"))),
    ];
    phrases.into_iter().flatten().collect()
}
