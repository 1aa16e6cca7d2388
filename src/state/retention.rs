//! Expiry: idle conversations, old memory, and what is over its cap.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde::Deserialize;

use super::{Owner, Store, erasures, memory, now};
use crate::db::{Durability, Statement, sql};
use crate::units::{Size, Span};

/// Deleting in small transactions keeps other writes moving.
const ROWS_AT_ONCE: usize = 1000;
const MOST_GROWN_LOGS: usize = 1000;

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct Retention {
    pub idle: Span,
    pub archive: Size,
    pub memory: Span,
    /// The text in one user's log.
    pub memory_per_user: Size,
}

impl Default for Retention {
    fn default() -> Self {
        Self {
            idle: Span::seconds(30 * 86_400),
            archive: Size(1 << 30),
            memory: Span::seconds(365 * 86_400),
            memory_per_user: Size(20_000_000),
        }
    }
}

impl Store {
    pub fn set_retention(&self, retention: Retention) {
        *self.retention.write() = retention;
        self.sweep_due.notify_one();
    }

    /// Whether so much has been logged that a sweep should not wait.
    pub(super) fn have_logs_grown(&self) -> bool {
        let (logs, limit) = (self.grown_logs.lock(), self.retention.read().memory_per_user.0);
        logs.len() > MOST_GROWN_LOGS || logs.values().any(|growth| *growth > limit / 10)
    }

    pub(super) async fn sweep_forever(self: Arc<Self>) {
        loop {
            let retention = *self.retention.read();
            if let Err(error) = self.sweep(retention).await {
                tracing::debug!(error = super::describe(&error), "expiry is put off");
            }
            let pause = (retention.idle.0.min(retention.memory.0) / 4)
                .clamp(Duration::from_millis(250), Duration::from_secs(600));
            let _ = tokio::time::timeout(pause, self.sweep_due.notified()).await;
        }
    }

    async fn sweep(&self, retention: Retention) -> Result<()> {
        let grown = std::mem::take(&mut *self.grown_logs.lock());
        self.flush(super::PATIENCE).await;
        let before = |span: Span| now().saturating_sub(span.0.as_millis().try_into().unwrap_or(i64::MAX));
        self.delete_where("conversations", sql!("updated < $1", before(retention.idle))).await?;
        let orphaned =
            "at < $1 AND NOT EXISTS (SELECT 1 FROM conversations WHERE conversations.id = records.conversation)";
        self.delete_where("records", sql!(orphaned, before(retention.idle))).await?;
        let past_cap = "SELECT at FROM (SELECT at, SUM(size) OVER (ORDER BY at DESC ROWS UNBOUNDED PRECEDING) AS newer \
                        FROM records WHERE kind = 'original') AS sums WHERE newer > $1 LIMIT 1";
        for row in self.read(sql!(past_cap, retention.archive.0)).await? {
            self.delete_where("records", sql!("kind = 'original' AND at <= $1", row[0].number())).await?;
        }
        self.delete_where("passages", sql!("id < $1", memory::first_id(before(retention.memory)))).await?;
        for owner in grown.keys() {
            self.trim_log(owner, retention.memory_per_user.0).await?;
        }
        let expired = vec![erasures::expire(), sql!("DELETE FROM leases WHERE expires < $1", now())];
        self.patient(self.database.transact(expired, Durability::Written)).await.map(drop)
    }

    /// What was said or used longest ago goes first, and of that the least used.
    async fn trim_log(&self, owner: &Owner, limit: usize) -> Result<()> {
        let past_limit = "SELECT id FROM (SELECT id, SUM(size) OVER (ORDER BY CASE WHEN used_at > at THEN used_at ELSE at END DESC, \
                          uses DESC, id DESC) AS kept FROM passages WHERE person = $1 AND tenant = $2) AS sums WHERE kept > $3";
        for rows in self.read(sql!(past_limit, &*owner.user, &*owner.tenant, limit)).await?.chunks(ROWS_AT_ONCE) {
            let ids = memory::list(rows.iter().map(|row| row[0].number()));
            self.delete_where("passages", sql!(format!("id IN ({ids})"))).await?;
        }
        Ok(())
    }

    /// Deletes the rows that meet `condition`, a few at a time. Returns their number.
    pub(super) async fn delete_where(&self, table: &str, condition: Statement) -> Result<u64> {
        let some = format!("SELECT id FROM {table} WHERE {} LIMIT {ROWS_AT_ONCE}", condition.sql);
        // As an array, the ids keep PostgreSQL from reading the whole table to join them.
        let among = if self.is_shared() { format!("= ANY(ARRAY({some}))") } else { format!("IN ({some})") };
        let statement = Statement { sql: format!("DELETE FROM {table} WHERE id {among}").into(), ..condition };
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
