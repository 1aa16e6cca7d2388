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

const DAY: i64 = 86_400_000;

/// What the settings state. The store keeps each value until another is stated.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct Retention {
    idle: Option<Span>,
    archive: Option<Size>,
    memory: Option<Span>,
    /// The text in one user's log.
    memory_per_user: Option<Size>,
}

/// In milliseconds and bytes.
#[derive(Clone, Copy)]
pub(super) struct InForce {
    idle: i64,
    pub archive: i64,
    memory: i64,
    memory_per_user: i64,
}

impl Default for InForce {
    fn default() -> Self {
        Self { idle: 30 * DAY, archive: 1 << 30, memory: 365 * DAY, memory_per_user: 20_000_000 }
    }
}

/// Older formats did not record what they were told to keep, so no default applies to their data for a while.
pub(super) fn grace() -> Statement {
    let (name, value) = grace_from(now());
    state(name, value)
}

pub(super) fn grace_from(at: i64) -> (&'static str, i64) {
    ("defaults_from", at + InForce::default().idle)
}

fn state(name: &str, value: i64) -> Statement {
    sql!("INSERT INTO retention VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET value = $2", name, value)
}

impl Retention {
    fn statements(self) -> Vec<Statement> {
        let (time, size) = (|span: Span| span.0.as_millis(), |size: Size| size.0 as u128);
        let values = [
            ("idle", self.idle.map(time)),
            ("archive", self.archive.map(size)),
            ("memory", self.memory.map(time)),
            ("memory_per_user", self.memory_per_user.map(size)),
        ];
        values
            .into_iter()
            .filter_map(|(name, value)| Some(state(name, value?.try_into().unwrap_or(i64::MAX))))
            .collect()
    }
}

impl Store {
    pub fn set_retention(&self, retention: Retention) {
        *self.stated_retention.lock() = retention;
        self.sweep_due.notify_one();
    }

    /// Whether so much has been logged that a sweep should not wait.
    pub(super) fn have_logs_grown(&self) -> bool {
        let (logs, limit) = (self.grown_logs.lock(), self.retention.read().memory_per_user as usize);
        logs.len() > MOST_GROWN_LOGS || logs.values().any(|growth| *growth > limit / 10)
    }

    pub(super) async fn sweep_forever(self: Arc<Self>) {
        loop {
            let InForce { idle, memory, .. } = match self.sweep().await {
                Ok(()) => *self.retention.read(),
                Err(error) => {
                    tracing::debug!(error = super::describe(&error), "expiry is put off");
                    InForce { idle: 20_000, ..*self.retention.read() }
                }
            };
            let pause = Duration::from_millis((idle.min(memory) / 4).clamp(250, 600_000) as u64);
            let _ = tokio::time::timeout(pause, self.sweep_due.notified()).await;
        }
    }

    /// Stores what this weir was told, and reads what holds.
    pub(super) async fn agree_on_retention(&self) -> Result<InForce> {
        let stated = *self.stated_retention.lock();
        if stated != Retention::default() {
            self.write(stated.statements(), Durability::Synced).await?;
            let mut pending = self.stated_retention.lock();
            *pending = if *pending == stated { Retention::default() } else { *pending };
        }
        let rows = self.read(sql!("SELECT name, value FROM retention")).await?;
        let stored = |name: &str| rows.iter().find(|row| row[0].text() == name).map(|row| row[1].number());
        let (usual, is_in_grace) = (InForce::default(), stored("defaults_from").is_some_and(|from| now() < from));
        let value = |name: &str, default: i64| stored(name).unwrap_or(if is_in_grace { i64::MAX } else { default });
        let in_force = InForce {
            idle: value("idle", usual.idle),
            archive: value("archive", usual.archive),
            memory: value("memory", usual.memory),
            memory_per_user: value("memory_per_user", usual.memory_per_user),
        };
        *self.retention.write() = in_force;
        Ok(in_force)
    }

    async fn sweep(&self) -> Result<()> {
        let retention = self.agree_on_retention().await?;
        let grown = std::mem::take(&mut *self.grown_logs.lock());
        self.flush(super::PATIENCE).await;
        self.delete_where("conversations", sql!("updated < $1", now() - retention.idle)).await?;
        let orphaned =
            "at < $1 AND NOT EXISTS (SELECT 1 FROM conversations WHERE conversations.id = records.conversation)";
        self.delete_where("records", sql!(orphaned, now() - retention.idle)).await?;
        let past_cap = "SELECT at FROM (SELECT at, SUM(size) OVER (ORDER BY at DESC ROWS UNBOUNDED PRECEDING) AS newer \
            FROM records WHERE kind = 'original') AS sums WHERE newer > $1 LIMIT 1";
        for row in self.read(sql!(past_cap, retention.archive)).await? {
            self.delete_where("records", sql!("kind = 'original' AND at <= $1", row[0].number())).await?;
        }
        self.delete_passages(sql!("id < $1", memory::first_id(now() - retention.memory))).await?;
        for owner in grown.keys() {
            self.trim_log(owner, retention.memory_per_user).await?;
        }
        if let crate::db::Database::Sqlite(sqlite) = &self.database {
            self.purge_index(sqlite).await?;
        }
        let expired = vec![erasures::expire(), sql!("DELETE FROM leases WHERE expires < $1", now())];
        self.patient(self.database.transact(expired, Durability::Written)).await.map(drop)
    }

    /// What was said or used longest ago goes first, and of that the least used.
    async fn trim_log(&self, owner: &Owner, limit: i64) -> Result<()> {
        let past_limit = "SELECT id FROM (SELECT id, SUM(size) OVER (ORDER BY CASE WHEN used_at > at THEN used_at ELSE at END DESC, \
                          uses DESC, id DESC) AS kept FROM passages WHERE person = $1 AND tenant = $2) AS sums WHERE kept > $3";
        for rows in self.read(sql!(past_limit, &*owner.user, &*owner.tenant, limit)).await?.chunks(ROWS_AT_ONCE) {
            let ids = memory::list(rows.iter().map(|row| row[0].number()));
            self.delete_passages(sql!(format!("id IN ({ids})"))).await?;
        }
        Ok(())
    }

    /// Deletes the rows that meet `condition`, a few at a time. Returns their number.
    pub(super) async fn delete_where(&self, table: &str, condition: Statement) -> Result<u64> {
        self.delete_between(table, condition, &[], &[]).await
    }

    /// The same, with statements `before` and `after` in each transaction.
    pub(super) async fn delete_between(
        &self,
        table: &str,
        condition: Statement,
        before: &[Statement],
        after: &[Statement],
    ) -> Result<u64> {
        let some = format!("SELECT id FROM {table} WHERE {} LIMIT {ROWS_AT_ONCE}", condition.sql);
        // As an array, the ids keep PostgreSQL from reading the whole table to join them.
        let among = if self.is_shared() { format!("= ANY(ARRAY({some}))") } else { format!("IN ({some})") };
        let statement = Statement { sql: format!("DELETE FROM {table} WHERE id {among}").into(), ..condition };
        let mut total = 0;
        loop {
            let statements = [before, std::slice::from_ref(&statement), after].concat();
            let deleted = self.patient(self.database.transact(statements, Durability::Written)).await?[before.len()];
            total += deleted;
            if deleted < ROWS_AT_ONCE as u64 {
                return Ok(total);
            }
        }
    }
}
