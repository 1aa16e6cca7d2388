//! `weir export` and `weir import`.

use std::fs::File;
use std::io::{BufReader, BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::Place;
use crate::files;
use crate::state::Store;
use crate::state::transfer::Selection;
use crate::text::counted;

#[derive(clap::Args)]
pub struct Export {
    /// A new file to write [default: standard output]
    file: Option<PathBuf>,
    /// Only this user's data
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Only this tenant's data
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
    /// Only this conversation
    #[arg(long, value_name = "ID")]
    conversation: Option<String>,
    /// Leave out the store's hashing key, for a file that is handed to someone rather than imported
    #[arg(long)]
    no_key: bool,
    #[command(flatten)]
    place: Place,
}

#[derive(clap::Args)]
pub struct Import {
    /// A file from `weir export` [default: standard input]
    file: Option<PathBuf>,
    #[command(flatten)]
    place: Place,
}

pub async fn export(options: Export) -> Result<()> {
    let store = Store::connected(&options.place.load()?.store_settings()).await?;
    let filters = [options.tenant, options.user, options.conversation];
    ensure!(
        filters.iter().flatten().all(|filter| !filter.is_empty()),
        "an empty name would export everything; leave the flag out for that"
    );
    let [tenant, user, conversation] = filters.map(Option::unwrap_or_default);
    let mut out: BufWriter<Box<dyn Write>> = BufWriter::new(match options.file.filter(|file| file != "-") {
        Some(file) => {
            Box::new(files::create_private(&file).with_context(|| format!("cannot create {}", file.display()))?)
        }
        None => Box::new(std::io::stdout()),
    });
    let rows = store.export(&Selection { tenant, user, conversation, omits_key: options.no_key }, &mut out).await?;
    out.flush()?;
    eprintln!("Exported {}.", counted(rows, "row"));
    Ok(())
}

pub async fn import(options: Import) -> Result<()> {
    let store = Store::connected(&options.place.load()?.store_settings()).await?;
    let imported = match options.file.filter(|file| file != "-") {
        Some(file) => {
            let input = File::open(&file).with_context(|| format!("cannot read {}", file.display()))?;
            store.import(BufReader::new(input)).await.with_context(|| file.display().to_string())?
        }
        None => store.import(std::io::stdin().lock()).await?,
    };
    eprintln!("Imported {}. Restart any weir that was already running on this store.", counted(imported.rows, "row"));
    if imported.key_differs {
        eprintln!(
            "This store has data under another hashing key, and keeps that key. Facts of named tenants apply as before. \
             The rest can be seen in the dashboard, but requests will not find it."
        );
    }
    Ok(())
}
