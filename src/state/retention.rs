//! Forgetting: idle conversations, an archive over its cap, and a user who asks for it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde::Deserialize;

use super::{PATIENCE, Store, now};
use crate::db::{Database, Durability, Statement, sql};
use crate::units::{Size, Span};

/// Deleting in small transactions keeps other writes moving.
const ROWS_AT_ONCE: usize = 2000;

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct Retention {
    pub idle: Span,
    pub archive: Size,
}

impl Default for Retention {
    fn default() -> Self {
        Self { idle: Span::seconds(30 * 86_400), archive: Size(1 << 30) }
    }
}

impl Store {
    pub fn set_retention(&self, retention: Retention) {
        *self.retention.write() = retention;
        self.sweep_due.notify_one();
    }

    /// Erases all that is stored about a user, under one tenant or, for an empty one, under all. Returns the number of rows.
    pub async fn erase_user(&self, tenant: &str, user: &str) -> Result<u64> {
        self.flush(PATIENCE).await;
        let theirs = "person = $2 AND ($1 = '' OR tenant = $1)";
        let mut rows = self
            .delete_all(sql!(
                format!("DELETE FROM records WHERE id IN (SELECT id FROM records WHERE {theirs} LIMIT $3)"),
                tenant,
                user,
                ROWS_AT_ONCE
            ))
            .await?;
        let rest = ["conversations", "profiles"]
            .map(|table| sql!(format!("DELETE FROM {table} WHERE {theirs}"), tenant, user));
        rows += self.write(rest.into(), Durability::Synced).await?.iter().sum::<u64>();
        self.memory.clear();
        if let Database::Sqlite(sqlite) = &self.database {
            sqlite.scrub().await?;
        }
        Ok(rows)
    }

    pub(super) async fn sweep_forever(self: Arc<Self>) {
        loop {
            let retention = *self.retention.read();
            if let Err(error) = self.sweep(retention).await {
                tracing::debug!(error = super::describe(&error), "expiry is put off");
            }
            let pause = (retention.idle.0 / 4).clamp(Duration::from_millis(250), Duration::from_secs(600));
            let _ = tokio::time::timeout(pause, self.sweep_due.notified()).await;
        }
    }

    async fn sweep(&self, retention: Retention) -> Result<()> {
        let cutoff = now() - retention.idle.0.as_millis() as i64;
        let idle = "DELETE FROM conversations WHERE id IN (SELECT id FROM conversations WHERE updated < $1 LIMIT $2)";
        self.delete_all(sql!(idle, cutoff, ROWS_AT_ONCE)).await?;
        let orphans = "DELETE FROM records WHERE id IN (SELECT id FROM records WHERE at < $1 \
                       AND NOT EXISTS (SELECT 1 FROM conversations WHERE conversations.id = records.conversation) LIMIT $2)";
        self.delete_all(sql!(orphans, cutoff, ROWS_AT_ONCE)).await?;
        let over_cap = "DELETE FROM records WHERE id IN (SELECT id FROM (SELECT id, SUM(size) OVER (ORDER BY at DESC, id) AS newer \
                        FROM records WHERE kind = 'original') AS sums WHERE newer > $1 LIMIT $2)";
        self.delete_all(sql!(over_cap, retention.archive.0, ROWS_AT_ONCE)).await?;
        self.delete_all(sql!("DELETE FROM leases WHERE expires < $1", now())).await.map(drop)
    }

    /// Repeats a statement that deletes at most [`ROWS_AT_ONCE`] until nothing is left.
    async fn delete_all(&self, statement: Statement) -> Result<u64> {
        let mut total = 0;
        loop {
            let deleted: u64 =
                self.patient(self.database.transact(vec![statement.clone()], Durability::Written)).await?.iter().sum();
            total += deleted;
            if deleted < ROWS_AT_ONCE as u64 {
                return Ok(total);
            }
        }
    }
}
