//! The steps from an empty database to the current format.

use anyhow::{Result, bail};

/// Each entry takes the schema from one version to the next. A released entry never changes.
pub const MIGRATIONS: [&str; 4] = [
    include_str!("schema/1.sql"),
    include_str!("schema/2.sql"),
    include_str!("schema/3.sql"),
    include_str!("schema/4.sql"),
];

/// Fails for a version that this release does not know.
pub fn known_format(version: i64) -> Result<usize> {
    match usize::try_from(version) {
        Ok(format) if format <= MIGRATIONS.len() => Ok(format),
        _ => bail!(
            "the store has format {version}, which a newer weir wrote; this one knows up to {}",
            MIGRATIONS.len()
        ),
    }
}

/// The migrations that a store at `version` lacks. A line that is only for one database ends in a
/// comment with its name, and those that end in `foreign` are left out.
pub fn pending_migrations(version: i64, foreign: &str) -> Result<Vec<String>> {
    let mut pending = Vec::new();
    for migration in &MIGRATIONS[known_format(version)?..] {
        let own_lines = migration.lines().filter(|line| !line.ends_with(foreign));
        pending.push(own_lines.collect::<Vec<_>>().join("\n"));
    }
    Ok(pending)
}
