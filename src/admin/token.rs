//! The admin token that weir makes for itself where the config names none.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::config::Config;
use crate::files;
use crate::model::Digest;
use crate::secret::Secret;

pub fn file(config: &Config) -> PathBuf {
    config.data_dir().join("admin-token")
}

pub fn read_or_make(config: &Config) -> Result<Secret> {
    read_or_make_at(&file(config))
}

pub fn read_or_make_at(file: &Path) -> Result<Secret> {
    if let Ok(mut new) = files::create_private(file)
        && let Err(error) = writeln!(new, "{}", Digest::random())
    {
        // An empty file would make every later start fail.
        let _ = std::fs::remove_file(file);
        return Err(error).with_context(|| format!("cannot write {}", file.display()));
    }
    read_at(file)
}

pub fn read(config: &Config) -> Result<Secret> {
    let file = file(config);
    ensure!(
        file.exists(),
        "there is no token in {}, since weir has not run with that data directory; give the same \
         --config or --data-dir as to `weir serve`, or make a token with --create",
        config.data_dir().display()
    );
    read_at(&file)
}

fn read_at(file: &Path) -> Result<Secret> {
    let token = files::read_text(file)
        .map_err(anyhow::Error::msg)?
        .trim()
        .to_owned();
    ensure!(
        !token.is_empty(),
        "{} is empty; delete it to have a new token made",
        file.display()
    );
    Ok(Secret::new(token))
}
