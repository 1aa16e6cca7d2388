//! `weir check`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;

use super::{SettingFlags, load_with_routes};
use crate::config::Sources;
use crate::state::Store;
use crate::text::{counted, grouped};
use crate::tls;

#[derive(clap::Args)]
pub struct CheckArgs {
    /// The same as --config
    file: Option<PathBuf>,
    /// Play a short conversation against the real upstream, and report what it accepted, cached and billed
    #[arg(long, requires = "model")]
    live: bool,
    /// The model for --live
    #[arg(long, value_name = "NAME", requires = "live")]
    model: Option<String>,
    #[command(flatten)]
    settings: SettingFlags,
}

pub async fn run(options: &CheckArgs) -> Result<()> {
    let sources = options.settings.sources();
    let config = load_with_routes(&Sources {
        file: options.file.clone().or(sources.file),
        ..sources
    })?;
    tls::roots(config.ca_file.as_deref())?;
    config.tls()?;
    if let Some(model) = options.model.as_deref().filter(|_| options.live) {
        return super::live::run(&config, model).await;
    }
    let store = if Store::new(&config.store_settings(), true)?
        .access
        .is_shared()
    {
        "PostgreSQL"
    } else {
        "SQLite"
    };
    let mut out = std::io::stdout().lock();
    writeln!(
        out,
        "The settings are valid. weir listens on {}, with {store} as its store and {} as its data directory.",
        config.listen.0,
        config.data_dir().display()
    )?;
    for (index, route) in config.routes.iter().enumerate() {
        let models = if route.models.is_empty() {
            "any model".into()
        } else {
            route.models.join(", ")
        };
        writeln!(
            out,
            "\n{}. {}/… ({models}) -> {}",
            index + 1,
            route.path,
            route.upstream
        )?;
        let traits = [
            Some(route.allowance()),
            route
                .engine
                .window
                .map(|window| format!("window {}", grouped(window))),
            Some(format!("overview {}", route.overview().name())),
            route
                .writer
                .model
                .as_ref()
                .map(|model| format!("written by {model}")),
            route.engine.learns_facts.then(|| "learns facts".into()),
            route.engine.memory.then(|| "remembers across chats".into()),
            route
                .embedder
                .as_ref()
                .map(|embedder| format!("embeddings by {}", embedder.model())),
            route.keeps_warm().then(|| "keeps the cache warm".into()),
            route
                .holdout
                .map(|share| format!("holds out {:.0}%", share.0 * 100.0)),
            route.observes().then(|| "only observes".into()),
            (!route.engine.recall.enabled).then(|| "no recall".into()),
            (!route.archive).then(|| "no archive".into()),
            route
                .api_key
                .as_ref()
                .map(|_| "holds the upstream's key".into()),
            (!route.clients.is_empty())
                .then(|| format!("admits {}", counted(route.clients.len(), "client key"))),
        ];
        writeln!(
            out,
            "   {}",
            traits.into_iter().flatten().collect::<Vec<_>>().join("; ")
        )?;
        if config.routes[..index]
            .iter()
            .any(|earlier| earlier.models.is_empty() && earlier.rest_of(&route.path).is_some())
        {
            writeln!(
                out,
                "   Never used: an earlier route takes all of its requests."
            )?;
        }
    }
    Ok(())
}
