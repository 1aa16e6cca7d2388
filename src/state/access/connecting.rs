//! Reaches the database: at the start, with its migrations and its key, and again after a loss.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;

use super::{Access, PATIENCE, within};
use crate::db::{Durability, Reader, sql};
use crate::model::Digest;
use crate::state::migration;

/// Building an index on a large store takes minutes.
const MIGRATION_TIME: Duration = Duration::from_secs(3600);
const RECONNECT_PAUSE: Duration = Duration::from_millis(500);

impl Access {
    pub(in crate::state) async fn connect(&self) -> Result<()> {
        let format = within(PATIENCE, self.database.format()).await?;
        let _ = self.found_format.set(format);
        // A full disk can still be read, so nothing is written where nothing is pending.
        if format < self.format() {
            within(MIGRATION_TIME, self.database.migrate()).await?;
            if let Some(notice) = self.upgrade_notice() {
                tracing::info!("{notice}");
            }
        }
        if !self.is_read_only {
            within(MIGRATION_TIME, migration::finish(&self.database)).await?;
        }
        within(PATIENCE, self.take_key()).await
    }

    /// The first weir to reach a store gives it its key, and all others take that one.
    async fn take_key(&self) -> Result<()> {
        if self.stored_key().await?.is_none() {
            let own = sql!(
                "INSERT INTO settings VALUES ('key', $1) ON CONFLICT DO NOTHING",
                self.key()
            );
            self.database
                .transact(vec![own], Durability::Synced)
                .await?;
        }
        if let Some(key) = self.stored_key().await? {
            *self.key.write() = key;
        }
        self.queue.open();
        self.health.is_up.store(true, Relaxed);
        Ok(())
    }

    async fn stored_key(&self) -> Result<Option<Digest>> {
        let query = sql!("SELECT value FROM settings WHERE name = 'key'");
        let Some(row) = self.database.query(query, Reader::Chat).await?.pop() else {
            return Ok(None);
        };
        let (key,) = row.read()?;
        Ok(Some(key))
    }

    pub(in crate::state) async fn reconnect_forever(&self) {
        loop {
            if self.health.is_up.load(Relaxed) {
                self.health.went_down.notified().await;
            } else if self.connect().await.is_ok() {
                tracing::info!("the store is back");
            } else {
                tokio::time::sleep(RECONNECT_PAUSE).await;
            }
        }
    }
}
