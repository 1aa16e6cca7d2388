//! What weir keeps: facts, the state of conversations, and an archive. A request never fails because
//! of the store: reads have a deadline, writes are queued, and recent state is held in memory too.

pub mod archive;
pub mod conversations;
mod erasures;
mod format_1;
pub mod ledger;
pub mod lineage;
pub mod memory;
mod models;
mod notes;
mod openers;
mod profiles;
mod queue;
mod records;
mod retention;
pub mod shown;
pub mod transfer;
pub mod turns;
mod writer;

use std::future::Future;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::db::{Database, Durability, MIGRATIONS, Reader, Row, Statement, sql};
use anyhow::{Context, Result, anyhow, bail};
pub use conversations::Activity;
use parking_lot::{Mutex, RwLock};
pub use profiles::{ListedFact, Use};
pub use records::{Encoded, Record};
pub use retention::Retention;
use tokio::sync::Notify;

use crate::db::{postgres, sqlite};
use crate::model::Digest;
pub use crate::model::Owner;
use crate::secret::Secret;

/// The deadline for what no chat request waits for.
const PATIENCE: Duration = Duration::from_secs(10);
/// Building an index on a large store takes minutes.
const MIGRATION_TIME: Duration = Duration::from_secs(3600);
const RECONNECT_PAUSE: Duration = Duration::from_millis(500);

/// The one tenant of a weir whose user is fixed.
pub const PERSONAL_TENANT: &str = "personal";

/// Opens the name of a tenant that is known only by its key.
pub const UNNAMED_TENANT: &str = "key-";

/// What a record is erased and expired with.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    pub owner: Owner,
    pub conversation: String,
    /// When its request arrived. An erasure after that voids its writes.
    pub began: i64,
}

impl Origin {
    /// For work on a user's data that begins now, outside any conversation.
    pub fn of(owner: &Owner) -> Self {
        Self { owner: owner.clone(), conversation: String::new(), began: now() }
    }
}

pub struct Settings {
    /// `None` for SQLite in `data_dir`.
    pub url: Option<Secret>,
    /// `None` to hold only recent state, in memory.
    pub data_dir: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    /// The longest that a chat request waits for the store.
    pub request_deadline: Duration,
    pub retention: Retention,
}

pub struct Store {
    database: Database,
    /// Keys the hashes of credentials and histories. It is a stopgap until the store has been reached once.
    key: RwLock<Digest>,
    has_key: AtomicBool,
    is_up: AtomicBool,
    writes_fail: AtomicBool,
    went_down: Notify,
    /// When it last failed, and why.
    last_failure: Mutex<Option<(i64, String)>>,
    /// Counts the answers to chat requests, which tell a busy store from a lost one.
    answers: AtomicU64,
    pub request_deadline: Duration,
    cache: records::Cache,
    openers: openers::Openers,
    shelves: memory::vectors::Shelves,
    log_sizes: memory::index::LogSizes,
    /// When the caches were last emptied.
    cleared_at: AtomicI64,
    /// Users whose log has grown since the last sweep, with its growth in bytes.
    grown_logs: Arc<Mutex<foldhash::HashMap<Owner, usize>>>,
    queue: queue::Queue,
    /// What this weir was told and has yet to store.
    stated_retention: Mutex<Retention>,
    /// As of the latest sweep.
    retention: RwLock<retention::InForce>,
    /// The format that it had when it was opened.
    found_format: std::sync::OnceLock<usize>,
    is_read_only: bool,
    sweep_due: Notify,
}

impl Store {
    /// Checks the settings, without connecting.
    pub fn new(settings: &Settings) -> Result<Self> {
        let database = match settings.url.as_ref().map(Secret::expose) {
            None => settings
                .data_dir
                .as_ref()
                .map_or(Database::Absent, |folder| Database::Sqlite(sqlite::Sqlite::new(folder.join("weir.db")))),
            Some(url) => match url.split_once(':').map(|(scheme, rest)| (scheme.to_lowercase(), rest)) {
                Some((scheme, rest)) if scheme == "sqlite" => {
                    Database::Sqlite(sqlite::Sqlite::new(PathBuf::from(rest.strip_prefix("//").unwrap_or(rest))))
                }
                Some((scheme, rest)) if scheme.starts_with("postgres") => Database::Postgres(postgres::Postgres::new(
                    &format!("postgres:{rest}"),
                    settings.ca_file.as_deref(),
                )?),
                _ => {
                    bail!("key `store`: write it like \"postgres://user@host/database\" or \"sqlite:/path/to/weir.db\"")
                }
            },
        };
        Ok(Self {
            database,
            key: RwLock::new(Digest::random()),
            has_key: AtomicBool::new(false),
            is_up: AtomicBool::new(false),
            writes_fail: AtomicBool::new(false),
            went_down: Notify::new(),
            last_failure: Mutex::default(),
            request_deadline: settings.request_deadline,
            answers: AtomicU64::new(0),
            cache: records::Cache::default(),
            openers: Default::default(),
            shelves: Default::default(),
            log_sizes: Default::default(),
            cleared_at: AtomicI64::new(now()),
            grown_logs: Arc::default(),
            queue: queue::Queue::default(),
            stated_retention: Mutex::new(settings.retention),
            retention: RwLock::default(),
            found_format: Default::default(),
            is_read_only: false,
            sweep_due: Notify::new(),
        })
    }

    /// For a command, which has no use for a store that does not answer.
    /// One that only reads leaves an older format as it is.
    pub async fn connected(settings: &Settings, is_read_only: bool) -> Result<Self> {
        let store = Self { is_read_only, ..Self::new(settings)? };
        store.connect().await.context("the store is unavailable")?;
        Ok(store)
    }

    /// For the server, which goes on without the store and keeps trying.
    pub async fn start(settings: &Settings) -> Result<Arc<Self>> {
        let store = Arc::new(Self::new(settings)?);
        let (first_try, tried) = tokio::sync::oneshot::channel();
        let connecting = store.clone();
        tokio::spawn(async move {
            // Another weir may sweep at any time, so what this one was told is stored before it serves.
            let _ = first_try.send(
                async {
                    connecting.connect().await?;
                    connecting.agree_on_retention().await.map(drop)
                }
                .await,
            );

            connecting.reconnect_forever().await;
        });
        if let Err(error) = within(Duration::from_secs(3), async { tried.await? }).await {
            store.note_failure(&error);
            tracing::warn!(error = format!("{error:#}"), "the store is unavailable; requests go through without it");
        }
        store.queue.has_writer.store(true, Relaxed);
        tokio::spawn(store.clone().write_forever());
        tokio::spawn(store.clone().sweep_forever());
        Ok(store)
    }

    pub fn key(&self) -> Digest {
        *self.key.read()
    }

    /// Whether other replicas may write to it.
    pub fn is_shared(&self) -> bool {
        matches!(self.database, Database::Postgres(_))
    }

    pub fn is_healthy(&self) -> bool {
        self.is_up.load(Relaxed) && !self.writes_fail.load(Relaxed)
    }

    pub fn last_failure(&self) -> Option<(i64, String)> {
        self.last_failure.lock().clone()
    }

    fn note_failure(&self, error: &anyhow::Error) {
        *self.last_failure.lock() = Some((now(), describe(error)));
    }

    /// Takes or renews the right to run a job. Without a shared store, or with a broken one, it is always granted.
    pub async fn lease(&self, name: &str, holder: Digest, time: Duration) -> bool {
        let claim = sql!(
            "INSERT INTO leases VALUES ($1, $2, $3) ON CONFLICT (name) DO UPDATE SET holder = $2, expires = $3 WHERE leases.holder = $2 OR leases.expires < $4",
            name,
            holder,
            now() + time.as_millis() as i64,
            now(),
        );
        !self.is_shared() || self.write(vec![claim], Durability::Written).await.map_or(true, |changed| changed == [1])
    }

    async fn connect(&self) -> Result<()> {
        // A full disk can still be read, so nothing is written where nothing is pending.
        let format = within(PATIENCE, self.database.format()).await?;
        let _ = self.found_format.set(format);
        if format < self.format() {
            within(MIGRATION_TIME, self.database.migrate()).await?;
            self.upgrade_notice().inspect(|notice| tracing::info!("{notice}"));
        }
        within(PATIENCE, self.take_key()).await
    }

    /// The format of its tables.
    fn format(&self) -> usize {
        self.found_format.get().copied().filter(|found| self.is_read_only && *found > 0).unwrap_or(MIGRATIONS.len())
    }

    pub fn upgrade_notice(&self) -> Option<String> {
        let found = self.found_format.get().filter(|found| (1..self.format()).contains(found))?;
        Some(format!(
            "the store is upgraded from format {found} to {}, which older releases cannot open",
            self.format()
        ))
    }

    async fn take_key(&self) -> Result<()> {
        let read = || self.database.query(sql!("SELECT value FROM settings WHERE name = 'key'"), Reader::Chat);
        let mut rows = read().await?;
        if rows.is_empty() {
            self.database
                .transact(
                    vec![sql!("INSERT INTO settings VALUES ('key', $1) ON CONFLICT DO NOTHING", self.key())],
                    Durability::Synced,
                )
                .await?;
            rows = read().await?;
        }
        if let Some(row) = rows.first() {
            *self.key.write() = row[0].text().to_owned().try_into()?;
        }
        self.has_key.store(true, Relaxed);
        self.is_up.store(true, Relaxed);
        Ok(())
    }

    async fn reconnect_forever(self: Arc<Self>) {
        loop {
            if self.is_up.load(Relaxed) {
                self.went_down.notified().await;
            } else if self.connect().await.is_ok() {
                tracing::info!("the store is back");
            } else {
                tokio::time::sleep(RECONNECT_PAUSE).await;
            }
        }
    }

    /// For a chat request. After one failure, requests skip the store until it is back.
    async fn urgent(&self, statement: Statement) -> Result<Vec<Row>> {
        if !self.is_up.load(Relaxed) {
            bail!("the store is unavailable");
        }
        let before = self.answers.load(Relaxed);
        let rows = within(self.request_deadline, Box::pin(self.database.query(statement, Reader::Chat))).await;
        match &rows {
            Ok(_) => _ = self.answers.fetch_add(1, Relaxed),
            // A store that has answered others meanwhile is only busy.
            Err(error) if self.answers.load(Relaxed) == before => self.mark_down(error),
            Err(_) => {}
        }
        rows
    }

    fn mark_down(&self, error: &anyhow::Error) {
        if self.is_up.swap(false, Relaxed) {
            self.note_failure(error);
            tracing::warn!(error = describe(error), "the store failed; requests go through without it");
            self.went_down.notify_one();
        }
    }

    async fn read(&self, statement: Statement) -> Result<Vec<Row>> {
        self.patient(self.database.query(statement, Reader::Browser)).await
    }

    async fn write(&self, statements: Vec<Statement>, durability: Durability) -> Result<Vec<u64>> {
        let result = self.patient(self.database.transact(statements, durability)).await;
        let failure = result.as_ref().err().filter(|error| !crate::db::is_bad_record(error));
        if let (Some(error), false) = (failure, self.writes_fail.swap(failure.is_some(), Relaxed)) {
            self.note_failure(error);
            tracing::warn!(error = describe(error), "the store takes no writes; recent state is held in memory");
        }
        result
    }

    /// Removes what was just deleted from SQLite's full-text index and write-ahead log.
    async fn scrub(&self) -> Result<()> {
        let Database::Sqlite(sqlite) = &self.database else { return Ok(()) };
        self.purge_index(sqlite).await?;
        within(PATIENCE, sqlite.scrub()).await
    }

    async fn patient<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        if self.is_up.load(Relaxed) { within(PATIENCE, work).await } else { bail!("the store is unavailable") }
    }
}

/// Unix milliseconds.
pub fn now() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

/// The condition for the rows of the user `$1`, or all for an empty one. An OR of the two would use no index.
fn of_user(user: &str) -> &'static str {
    if user.is_empty() { "$1 = ''" } else { "person = $1 AND person <> ''" }
}

async fn within<T>(deadline: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(deadline, work).await.unwrap_or_else(|_| Err(anyhow!("no answer within {deadline:?}")))
}

/// The first line alone: PostgreSQL's details quote the row.
pub fn describe(error: &anyhow::Error) -> String {
    format!("{error:#}").lines().next().unwrap_or_default().to_owned()
}
