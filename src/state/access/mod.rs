//! The database as the tables reach it: its health, deadlines, and a queue for writes.

mod queue;
mod writer;

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use parking_lot::{Mutex, RwLock};
pub use queue::{Order, Queue};
use serde::de::DeserializeOwned;
use tokio::sync::Notify;

use super::gate::Gate;
use super::{Retention, now};
use crate::db::postgres::Postgres;
use crate::db::sqlite::Sqlite;
use crate::db::{Database, Durability, Exclusive, MIGRATIONS, Reader, Row, Statement, sql};
use crate::model::Digest;
use crate::secret::Secret;

/// The deadline for what no chat request waits for.
pub const PATIENCE: Duration = Duration::from_secs(10);
/// Building an index on a large store takes minutes.
const MIGRATION_TIME: Duration = Duration::from_secs(3600);
/// An erasure is one transaction, however much it takes.
const ERASURE_TIME: Duration = Duration::from_secs(600);
const RECONNECT_PAUSE: Duration = Duration::from_millis(500);
/// Deleting in small transactions keeps other writes moving.
pub const ROWS_AT_ONCE: usize = 1000;

pub struct StoreSettings {
    /// `None` for SQLite in `data_dir`.
    pub url: Option<Secret>,
    /// `None` to hold only recent state, in memory.
    pub data_dir: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    /// The longest that a chat request waits for the store.
    pub request_deadline: Duration,
    pub retention: Retention,
}

pub struct Access {
    pub(super) database: Database,
    pub request_deadline: Duration,
    pub queue: Queue,
    pub(super) gate: Gate,
    /// Keys the hashes of credentials and histories. It is a stopgap until the store has been reached once.
    key: RwLock<Digest>,
    /// The format that it had when it was opened.
    found_format: OnceLock<usize>,
    is_read_only: bool,
    health: Health,
}

#[derive(Default)]
struct Health {
    is_up: AtomicBool,
    writes_fail: AtomicBool,
    went_down: Notify,
    /// When it last failed, and why.
    last_failure: Mutex<Option<(i64, String)>>,
    /// Counts the answers to chat requests, which tell a busy store from a lost one.
    answers: AtomicU64,
}

impl Access {
    pub fn new(settings: &StoreSettings, is_read_only: bool) -> Result<Self> {
        let url = settings
            .url
            .as_ref()
            .map(|url| url.expose().split_once(':').unwrap_or_default());
        let database = match (
            url.map(|(scheme, rest)| (scheme.to_lowercase(), rest)),
            &settings.data_dir,
        ) {
            (None, None) => Database::Absent,
            (None, Some(folder)) => Database::Sqlite(Sqlite::new(folder.join("weir.db"))),
            (Some((scheme, rest)), _) if scheme == "sqlite" => {
                Database::Sqlite(Sqlite::new(rest.strip_prefix("//").unwrap_or(rest).into()))
            }
            (Some((scheme, rest)), _) if scheme.starts_with("postgres") => Database::Postgres(
                Postgres::new(&format!("postgres:{rest}"), settings.ca_file.as_deref())?,
            ),
            _ => bail!(
                "key `store`: write it like \"postgres://user@host/database\" or \"sqlite:/path/to/weir.db\""
            ),
        };
        let (key, request_deadline) = (Digest::random().into(), settings.request_deadline);
        let (queue, gate, found_format, health) = Default::default();
        Ok(Self {
            database,
            request_deadline,
            queue,
            gate,
            key,
            found_format,
            is_read_only,
            health,
        })
    }

    pub fn key(&self) -> Digest {
        *self.key.read()
    }

    /// Whether other replicas may write to it.
    pub fn is_shared(&self) -> bool {
        matches!(self.database, Database::Postgres(_))
    }

    pub fn is_healthy(&self) -> bool {
        self.health.is_up.load(Relaxed) && !self.health.writes_fail.load(Relaxed)
    }

    pub fn last_failure(&self) -> Option<(i64, String)> {
        self.health.last_failure.lock().clone()
    }

    pub fn note_failure(&self, error: &anyhow::Error, consequence: &str) {
        *self.health.last_failure.lock() = Some((now(), describe(error)));
        tracing::warn!(error = describe(error), "{consequence}");
    }

    /// The format of its tables.
    pub fn format(&self) -> usize {
        self.found_format
            .get()
            .copied()
            .filter(|found| self.is_read_only && *found > 0)
            .unwrap_or(MIGRATIONS.len())
    }

    pub fn upgrade_notice(&self) -> Option<String> {
        let found = self
            .found_format
            .get()
            .filter(|found| (1..self.format()).contains(found))?;
        Some(format!(
            "the store is upgraded from format {found} to {}, which older releases cannot open",
            self.format()
        ))
    }

    pub fn is_missing(&self) -> bool {
        self.database.is_missing()
    }

    pub(super) async fn connect(&self) -> Result<()> {
        let format = within(PATIENCE, self.database.format()).await?;
        let _ = self.found_format.set(format);
        // A full disk can still be read, so nothing is written where nothing is pending.
        if format < self.format() {
            within(MIGRATION_TIME, self.database.migrate()).await?;
            self.upgrade_notice()
                .inspect(|notice| tracing::info!("{notice}"));
        }
        if !self.is_read_only {
            within(MIGRATION_TIME, super::migration::finish(&self.database)).await?;
        }
        within(PATIENCE, self.take_key()).await
    }

    async fn take_key(&self) -> Result<()> {
        let read = || {
            self.database.query(
                sql!("SELECT value FROM settings WHERE name = 'key'"),
                Reader::Chat,
            )
        };
        if read().await?.is_empty() {
            let own = sql!(
                "INSERT INTO settings VALUES ('key', $1) ON CONFLICT DO NOTHING",
                self.key()
            );
            self.database
                .transact(vec![own], Durability::Synced)
                .await?;
        }
        for (key,) in typed(read().await?)? {
            *self.key.write() = key;
        }
        self.queue.open();
        self.health.is_up.store(true, Relaxed);
        Ok(())
    }

    pub(super) async fn reconnect_forever(&self) {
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

    /// For a chat request. After one failure, requests skip the store until it is back.
    pub(super) async fn urgent<T: DeserializeOwned>(&self, statement: Statement) -> Result<Vec<T>> {
        let Health {
            is_up,
            answers,
            went_down,
            ..
        } = &self.health;
        ensure!(is_up.load(Relaxed), "the store is unavailable");
        let before = answers.load(Relaxed);
        let rows = within(
            self.request_deadline,
            Box::pin(self.database.query(statement, Reader::Chat)),
        )
        .await;
        match &rows {
            Ok(_) => _ = answers.fetch_add(1, Relaxed),
            // A store that has answered others meanwhile is only busy.
            Err(error) if answers.load(Relaxed) == before && is_up.swap(false, Relaxed) => {
                self.note_failure(error, "the store failed; requests go through without it");
                went_down.notify_one();
            }
            Err(_) => {}
        }
        typed(rows?)
    }

    /// For a chat request's look-up. A slow index costs the memory, and says nothing of the rest of the store.
    pub(super) async fn search<T: DeserializeOwned>(&self, statement: Statement) -> Result<Vec<T>> {
        typed(
            within(
                self.request_deadline,
                self.patient(self.database.query(statement, Reader::Search)),
            )
            .await?,
        )
    }

    pub(super) async fn read<T: DeserializeOwned>(&self, statement: Statement) -> Result<Vec<T>> {
        typed(self.rows(statement).await?)
    }

    pub(super) async fn rows(&self, statement: Statement) -> Result<Vec<Row>> {
        self.patient(self.database.query(statement, Reader::Browser))
            .await
    }

    pub(super) async fn write(
        &self,
        statements: Vec<Statement>,
        durability: Durability,
    ) -> Result<Vec<u64>> {
        let result = self
            .patient(self.database.transact(statements, durability))
            .await;
        let failure = result
            .as_ref()
            .err()
            .filter(|error| !crate::db::is_bad_record(error));
        if let (Some(error), false) = (
            failure,
            self.health.writes_fail.swap(failure.is_some(), Relaxed),
        ) {
            self.note_failure(
                error,
                "the store takes no writes; recent state is held in memory",
            );
        }
        result
    }

    /// `None` where its precondition failed.
    pub(super) async fn write_alone(&self, transaction: Exclusive) -> Result<Option<Vec<u64>>> {
        ensure!(self.health.is_up.load(Relaxed), "the store is unavailable");
        within(ERASURE_TIME, self.database.transact_alone(transaction)).await
    }

    /// For statements that may change nothing, and so say nothing of whether the store takes writes.
    pub(super) async fn tidy(&self, statements: Vec<Statement>) -> Result<Vec<u64>> {
        self.patient(self.database.transact(statements, Durability::Written))
            .await
    }

    /// Deletes the rows that meet `condition`, a few at a time, `between` two statements each. Returns their number.
    pub(super) async fn delete(
        &self,
        table: &str,
        condition: &Statement,
        between: [&[Statement]; 2],
    ) -> Result<u64> {
        let some = format!(
            "SELECT id FROM {table} WHERE {} LIMIT {ROWS_AT_ONCE}",
            condition.sql
        );
        // As an array, the ids keep PostgreSQL from reading the whole table to join them.
        let among = if self.is_shared() {
            format!("= ANY(ARRAY({some}))")
        } else {
            format!("IN ({some})")
        };
        let statements = [
            between[0],
            &[condition.reworded(format!("DELETE FROM {table} WHERE id {among}"))],
            between[1],
        ]
        .concat();
        let mut total = 0;
        loop {
            let deleted = self.tidy(statements.clone()).await?[between[0].len()];
            total += deleted;
            if deleted < ROWS_AT_ONCE as u64 {
                return Ok(total);
            }
        }
    }

    pub(super) async fn delete_where(&self, table: &str, condition: &Statement) -> Result<u64> {
        self.delete(table, condition, [&[], &[]]).await
    }

    pub(super) async fn patient<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        ensure!(self.health.is_up.load(Relaxed), "the store is unavailable");
        within(PATIENCE, work).await
    }

    pub(super) fn start_writer(self: &Arc<Self>) {
        self.queue.has_writer.store(true, Relaxed);
        tokio::spawn(writer::write_forever(self.clone()));
    }

    /// Waits until all that is queued has been tried, or for `deadline`.
    pub async fn flush(&self, deadline: Duration) {
        if self.queue.has_writer.load(Relaxed) && !self.health.writes_fail.load(Relaxed) {
            self.queue.is_flushed_within(deadline).await;
        }
    }

    /// Makes what a request stored visible to the next one, wherever that arrives. A local store only
    /// has to survive a crash, which is worth a few milliseconds and no more.
    pub async fn settle(&self) {
        if self.is_healthy() {
            self.queue
                .settle(if self.is_shared() {
                    self.request_deadline
                } else {
                    Duration::from_millis(20)
                })
                .await;
        }
    }
}

fn typed<T: DeserializeOwned>(rows: Vec<Row>) -> Result<Vec<T>> {
    Ok(rows.into_iter().map(Row::read).collect::<Result<_, _>>()?)
}

pub(super) async fn within<T>(
    deadline: Duration,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    tokio::time::timeout(deadline, work)
        .await
        .unwrap_or_else(|_| Err(anyhow!("no answer within {deadline:?}")))
}

/// The first line alone: PostgreSQL's details quote the row.
pub fn describe(error: &anyhow::Error) -> String {
    format!("{error:#}")
        .lines()
        .next()
        .unwrap_or_default()
        .to_owned()
}
