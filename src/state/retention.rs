//! Expiry: idle conversations, old memory, and what is over its cap.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use foldhash::HashMap;
use parking_lot::Mutex;
use serde::Deserialize;

use super::access::{PATIENCE, ROWS_AT_ONCE};
use super::tables::{list, passage_index, passages};
use super::{Access, Owner, gate, now};
use crate::db::{Durability, Statement, sql};
use crate::units::{Size, Span};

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
    archive: i64,
    memory: i64,
    memory_per_user: i64,
}

impl Default for InForce {
    fn default() -> Self {
        Self {
            idle: 30 * DAY,
            archive: 1 << 30,
            memory: 365 * DAY,
            memory_per_user: 20_000_000,
        }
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
    sql!(
        "INSERT INTO retention VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET value = $2",
        name,
        value
    )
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

pub struct Sweeper {
    access: Arc<Access>,
    /// What this weir was told and has yet to store.
    stated: Mutex<Retention>,
    /// As of the latest sweep.
    in_force: Mutex<InForce>,
    /// Users whose log has grown since then, with its growth in bytes.
    grown_logs: Mutex<HashMap<Owner, usize>>,
}

impl Sweeper {
    pub(super) fn new(access: Arc<Access>, stated: Retention) -> Self {
        Self {
            access,
            stated: stated.into(),
            in_force: Mutex::default(),
            grown_logs: Mutex::default(),
        }
    }

    pub fn set_retention(&self, retention: Retention) {
        *self.stated.lock() = retention;
        self.access.queue.sweep_due.notify_one();
    }

    pub fn note_growth(&self, owner: &Owner, bytes: usize) {
        let (mut logs, limit) = (
            self.grown_logs.lock(),
            self.in_force.lock().memory_per_user as usize,
        );
        let is_full = logs.len() >= MOST_GROWN_LOGS;
        let growth = (!is_full).then(|| {
            logs.entry(owner.clone())
                .and_modify(|growth| *growth += bytes)
                .or_insert(bytes)
        });
        if growth.is_none_or(|growth| *growth > limit / 10) {
            self.access.queue.sweep_due.notify_one();
        }
    }

    pub(super) async fn sweep_forever(self: Arc<Self>) {
        loop {
            let swept = self.sweep().await.inspect_err(|error| {
                tracing::debug!(error = super::describe(error), "expiry is put off")
            });
            let InForce { idle, memory, .. } = *self.in_force.lock();
            let pause =
                (idle.min(memory) / 4).clamp(250, if swept.is_ok() { 600_000 } else { 5000 });
            let _ = tokio::time::timeout(
                Duration::from_millis(pause as u64),
                self.access.queue.sweep_due.notified(),
            )
            .await;
        }
    }

    /// Stores what this weir was told, and reads what holds.
    pub(super) async fn agree(&self) -> Result<InForce> {
        let stated = *self.stated.lock();
        if stated != Retention::default() {
            self.access
                .write(stated.statements(), Durability::Synced)
                .await?;
            let mut pending = self.stated.lock();
            *pending = if *pending == stated {
                Retention::default()
            } else {
                *pending
            };
        }
        let rows: Vec<(String, i64)> = self
            .access
            .read(sql!("SELECT name, value FROM retention"))
            .await?;
        let stored = |wanted: &str| {
            rows.iter()
                .find(|(name, _)| name == wanted)
                .map(|(_, value)| *value)
        };
        let (usual, is_in_grace) = (
            InForce::default(),
            stored("defaults_from").is_some_and(|from| now() < from),
        );
        let value = |name: &str, default: i64| {
            stored(name).unwrap_or(if is_in_grace { i64::MAX } else { default })
        };
        let in_force = InForce {
            idle: value("idle", usual.idle),
            archive: value("archive", usual.archive),
            memory: value("memory", usual.memory),
            memory_per_user: value("memory_per_user", usual.memory_per_user),
        };
        *self.in_force.lock() = in_force;
        self.access
            .queue
            .sweep_at
            .store(in_force.archive as usize / 10, Relaxed);
        Ok(in_force)
    }

    async fn sweep(&self) -> Result<()> {
        let (access, retention) = (&self.access, self.agree().await?);
        let (grown, idle_since) = (
            std::mem::take(&mut *self.grown_logs.lock()),
            now() - retention.idle,
        );
        access.queue.grown.store(0, Relaxed);
        access.flush(PATIENCE).await;
        access
            .delete_where("conversations", &sql!("updated < $1", idle_since))
            .await?;
        let orphaned = |table: &str| {
            format!(
                "at < $1 AND NOT EXISTS (SELECT 1 FROM conversations WHERE conversations.id = {table}.conversation)"
            )
        };
        let mut expired = Vec::from(["holders", "quotes"].map(|table| {
            sql!(
                format!("DELETE FROM {table} WHERE {}", orphaned(table)),
                idle_since
            )
        }));
        expired.push(sql!(
            "DELETE FROM erasures WHERE at < $1",
            now() - gate::MARKS_KEPT_MILLISECONDS.max(retention.memory)
        ));
        expired.push(sql!("DELETE FROM tools WHERE at < $1", idle_since));
        expired.push(sql!("DELETE FROM leases WHERE expires < $1", now()));
        access.tidy(expired).await?;
        let unheld = format!(
            "{} AND NOT EXISTS (SELECT 1 FROM holders WHERE record = records.id)",
            orphaned("records")
        );
        access
            .delete_where("records", &sql!(unheld, idle_since))
            .await?;
        let past_cap = "SELECT at FROM (SELECT at, SUM(size) OVER (ORDER BY at DESC ROWS UNBOUNDED PRECEDING) AS newer \
            FROM records WHERE kind = 'original') AS sums WHERE newer > $1 LIMIT 1";
        for (at,) in access
            .read::<(i64,)>(sql!(past_cap, retention.archive))
            .await?
        {
            access
                .delete_where("records", &sql!("kind = 'original' AND at <= $1", at))
                .await?;
        }
        let said_before = now() - retention.memory;
        passage_index::delete(
            access,
            &sql!(
                "id < $1 AND imported_at < $2",
                passages::first_id(said_before),
                said_before
            ),
        )
        .await?;
        while passage_index::renew_terms(access).await? {}
        for owner in grown.keys() {
            self.trim_log(owner, retention.memory_per_user).await?;
        }
        passage_index::purge(access).await
    }

    /// What was said or used longest ago goes first, and of that the least used.
    async fn trim_log(&self, owner: &Owner, limit: i64) -> Result<()> {
        let past_limit = "SELECT id FROM (SELECT id, SUM(size) OVER (ORDER BY CASE WHEN used_at > at THEN used_at ELSE at END DESC, \
            uses DESC, id DESC) AS kept FROM passages WHERE person = $1 AND tenant = $2) AS sums WHERE kept > $3";
        for ids in self
            .access
            .read::<(i64,)>(sql!(past_limit, &*owner.user, &*owner.tenant, limit))
            .await?
            .chunks(ROWS_AT_ONCE)
        {
            passage_index::delete(
                &self.access,
                &sql!(format!("id IN ({})", list(ids.iter().map(|(id,)| *id)))),
            )
            .await?;
        }
        Ok(())
    }
}
