//! The embedded store: one file that only its owner can read.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use rusqlite::types::{Assign, ValueRef};
use rusqlite::{Connection, ToSql, TransactionBehavior, params_from_iter};
use tokio::sync::Mutex;

use crate::db::{Durability, MIGRATIONS, Row, Statement, Value, pending_migrations};
use crate::files;

type Slot = Arc<Mutex<Option<Connection>>>;

/// Reads have a connection of their own, so that they never queue behind a write.
pub struct Sqlite {
    path: Arc<Path>,
    reader: Slot,
    writer: Slot,
}

impl Sqlite {
    pub fn new(path: PathBuf) -> Self {
        Self { path: path.into(), reader: Slot::default(), writer: Slot::default() }
    }

    pub async fn migrate(&self) -> Result<()> {
        self.run(&self.writer, |connection| {
            let version = |connection: &Connection| connection.query_row("PRAGMA user_version", [], |row| row.get(0));
            // A full disk can still be read, so nothing is written where nothing is pending.
            if !pending_migrations(version(connection)?)?.is_empty() {
                let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
                for migration in pending_migrations(version(&transaction)?)? {
                    transaction.execute_batch(migration)?;
                }
                transaction.pragma_update(None, "user_version", MIGRATIONS.len() as i64)?;
                transaction.commit()?;
            }
            Ok(())
        })
        .await
    }

    pub async fn query(&self, statement: Statement) -> Result<Vec<Row>> {
        self.run(&self.reader, move |connection| {
            let mut prepared = connection.prepare_cached(&statement.sql.replace('$', "?"))?;
            let columns = prepared.column_count();
            let rows = prepared.query_map(params_from_iter(&statement.parameters), |row| {
                (0..columns).map(|index| row.get_ref(index).map(value)).collect()
            })?;
            Ok(rows.collect::<Result<_, _>>()?)
        })
        .await
    }

    pub async fn transact(&self, statements: Vec<Statement>, durability: Durability) -> Result<Vec<u64>> {
        self.run(&self.writer, move |connection| {
            connection.pragma_update(
                None,
                "synchronous",
                if durability == Durability::Synced { "FULL" } else { "NORMAL" },
            )?;
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let mut changed = Vec::with_capacity(statements.len());
            for run in statements.chunk_by(|a, b| a.sql == b.sql) {
                let mut prepared = transaction.prepare_cached(&run[0].sql.replace('$', "?"))?;
                for statement in run {
                    changed.push(prepared.execute(params_from_iter(&statement.parameters))? as u64);
                }
            }
            transaction.commit()?;
            Ok(changed)
        })
        .await
    }

    /// Empties the write-ahead log, which may still hold what was just erased.
    pub async fn scrub(&self) -> Result<()> {
        self.run(
            &self.writer,
            |connection| Ok(connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))?),
        )
        .await
    }

    /// Off the async threads. After an error the connection is opened anew.
    async fn run<T: Send + 'static>(
        &self,
        slot: &Slot,
        work: impl FnOnce(&mut Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (mut slot, path) = (slot.clone().lock_owned().await, self.path.clone());
        let task = tokio::task::spawn_blocking(move || {
            let mut connection = slot
                .take()
                .map_or_else(|| open(&path).with_context(|| format!("cannot open {}", path.display())), Ok)?;
            let result = work(&mut connection)?;
            *slot = Some(connection);
            Ok(result)
        });
        task.await?
    }
}

fn open(path: &Path) -> Result<Connection> {
    // Closing any handle of the file would drop this process's locks on it, so only a new one is touched.
    if !path.exists() {
        files::create_private(path).map(drop).or_else(|error| if path.exists() { Ok(()) } else { Err(error) })?;
    }
    let connection = Connection::open(path)?;
    connection.busy_timeout(Duration::from_secs(3))?;
    connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA secure_delete = ON; PRAGMA journal_size_limit = 16000000; PRAGMA cache_size = -8000; PRAGMA wal_autocheckpoint = 4000;")?;
    Ok(connection)
}

fn value(value: ValueRef<'_>) -> Value {
    match value {
        ValueRef::Integer(number) => Value::Number(number),
        ValueRef::Text(text) => Value::Text(String::from_utf8_lossy(text).into_owned()),
        ValueRef::Blob(bytes) => Value::Bytes(bytes.to_vec()),
        ValueRef::Null | ValueRef::Real(_) => Value::Number(0),
    }
}

impl ToSql for Value {
    fn to_sql(&self, assign: Assign) -> rusqlite::Result<()> {
        match self {
            Self::Number(number) => number.to_sql(assign),
            Self::Text(text) => text.to_sql(assign),
            Self::Bytes(bytes) => bytes.to_sql(assign),
        }
    }
}
