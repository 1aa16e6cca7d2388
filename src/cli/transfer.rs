//! `weir export` and `weir import`.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::{Place, whose};
use crate::files;
use crate::proxy::identity;
use crate::state::Access;
use crate::state::transfer::{self, Selection};
use crate::text::counted;

#[derive(clap::Args)]
pub struct Export {
    /// A new file to write [default: standard output]
    file: Option<PathBuf>,
    /// Only this user's data
    #[arg(long, value_name = "NAME")]
    user: Option<crate::model::UserName>,
    /// Only this tenant's data
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
    /// Only this conversation
    #[arg(long, value_name = "ID")]
    conversation: Option<String>,
    /// Leave the store's hashing key out of a whole export. A part never has it
    #[arg(long)]
    no_key: bool,
    #[command(flatten)]
    place: Place,
}

#[derive(clap::Args)]
pub struct Import {
    /// A file from `weir export` [default: standard input]
    file: Option<PathBuf>,
    /// File one tenant's data under the tenant of this credential
    #[arg(long, conflicts_with = "tenant")]
    key: Option<String>,
    /// File one tenant's data under this tenant
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
    #[command(flatten)]
    place: Place,
}

pub async fn export(options: Export) -> Result<()> {
    let config = options.place.load()?;
    // An empty export would pass for a backup.
    ensure!(
        !Access::new(&config.store_settings(), true)?.is_missing(),
        "there is no store to export; pass the --config, --data-dir or --store that weir runs with"
    );
    let store = whose::open_store(&config, true).await?;
    let filters = [
        options.tenant,
        options.user.map(|user| user.to_string()),
        options.conversation,
    ];
    ensure!(
        filters.iter().flatten().all(|filter| !filter.is_empty()),
        "an empty name would export everything; leave the flag out for that"
    );
    let omits_key = options.no_key || filters.iter().any(Option::is_some);
    let [mut tenant, user, conversation] = filters.map(Option::unwrap_or_default);
    if tenant.is_empty() && conversation.is_empty() && !user.is_empty() {
        tenant = whose::sole_tenant(&store, &user).await?.unwrap_or_default();
    }
    let mut out: BufWriter<Box<dyn Write>> =
        BufWriter::new(match options.file.filter(|file| file != "-") {
            Some(file) => Box::new(
                files::create_private(&file)
                    .with_context(|| format!("cannot create {}", file.display()))?,
            ),
            None => Box::new(std::io::stdout()),
        });
    let rows = transfer::export(
        &store.access,
        &Selection {
            tenant,
            user,
            conversation,
            omits_key,
        },
        &mut out,
    )
    .await?;
    out.flush()?;
    eprintln!("Exported {}.", counted(rows, "row"));
    Ok(())
}

pub async fn import(options: Import) -> Result<()> {
    // The file is read twice, and a pipe only once. The copy has no name, so it cannot be left behind.
    let (config, mut copy) = (options.place.load()?, tempfile::tempfile()?);
    let file = options.file.filter(|file| file != "-");
    let name = file
        .as_ref()
        .map_or("standard input".into(), |file| file.display().to_string());
    match &file {
        Some(file) => File::open(file).and_then(|mut input| std::io::copy(&mut input, &mut copy)),
        None => std::io::copy(&mut std::io::stdin(), &mut copy),
    }
    .with_context(|| format!("cannot read {name}"))?;
    let store = whose::open_store(&config, false).await?;
    let of_key = options
        .key
        .map(|key| identity::tenant(&config, store.access.key(), vec![key.trim().as_bytes()]));
    let rows = transfer::import(&store, &copy, options.tenant.or(of_key))
        .await
        .context(name)?;
    eprintln!(
        "Imported {}. Restart any weir that was already running on this store.",
        counted(rows, "row")
    );
    Ok(())
}
