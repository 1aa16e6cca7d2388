//! The little SQL plumbing that both databases share. Statements are written once, with `$1` parameters.

pub mod postgres;
mod row;
pub mod sqlite;

use anyhow::{Result, bail};

use postgres::Postgres;
pub use row::{Row, Value};
use sqlite::Sqlite;

/// Each entry takes the schema from one version to the next. A released entry never changes.
pub const MIGRATIONS: [&str; 4] = [
    include_str!("schema/1.sql"),
    include_str!("schema/2.sql"),
    include_str!("schema/3.sql"),
    include_str!("schema/4.sql"),
];

#[derive(Clone, Debug)]
pub struct Statement {
    pub sql: std::borrow::Cow<'static, str>,
    pub parameters: Vec<Value>,
}

/// `sql!("… $1", value)`.
macro_rules! sql {
    ($text:expr $(, $parameter:expr)* $(,)?) => {
        $crate::db::Statement { sql: $text.into(), parameters: vec![$($parameter.into()),*] }
    };
}
pub(crate) use sql;

#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Durability {
    /// Survives the process.
    Written,
    /// Survives the machine.
    Synced,
}

/// A synced transaction that runs while no other does, so that every write comes wholly before or
/// after it.
pub struct Exclusive {
    /// A query. Unless it gives a row, nothing is changed.
    pub precondition: Statement,
    pub statements: Vec<Statement>,
    /// Makes the last statements just before the commit, for those that state its time.
    pub closing: Box<dyn FnOnce() -> Vec<Statement> + Send>,
}

/// Who asks. Each has connections that the others cannot take.
#[derive(Clone, Copy)]
pub enum Reader {
    /// For the state of a chat request.
    Chat,
    /// For a chat request's look-ups in memory.
    Search,
    /// For all that no chat request waits for.
    Browser,
}

pub enum Database {
    Sqlite(Sqlite),
    Postgres(Postgres),
    /// It holds nothing, and takes every write.
    Absent,
}

impl Database {
    /// Connecting would create a missing file.
    pub fn is_missing(&self) -> bool {
        matches!(self, Self::Sqlite(sqlite) if !sqlite.path.exists())
    }

    /// Connects, and gives the store's format: 0 for a new one.
    pub async fn format(&self) -> Result<usize> {
        let version = match self {
            Self::Sqlite(sqlite) => sqlite.version().await,
            Self::Postgres(postgres) => postgres.version().await,
            Self::Absent => Ok(0),
        };
        Ok(MIGRATIONS.len() - pending_migrations(version?, "")?.len())
    }

    pub async fn migrate(&self) -> Result<()> {
        match self {
            Self::Sqlite(sqlite) => sqlite.migrate().await,
            Self::Postgres(postgres) => postgres.migrate().await,
            Self::Absent => Ok(()),
        }
    }

    pub async fn query(&self, statement: Statement, reader: Reader) -> Result<Vec<Row>> {
        match self {
            Self::Sqlite(sqlite) => sqlite.query(statement, reader).await,
            Self::Postgres(postgres) => postgres.query(statement, reader).await,
            Self::Absent => Ok(Vec::new()),
        }
    }

    /// All or nothing. Returns how many rows each statement changed.
    pub async fn transact(
        &self,
        statements: Vec<Statement>,
        durability: Durability,
    ) -> Result<Vec<u64>> {
        match self {
            Self::Sqlite(sqlite) => sqlite.transact(statements, durability).await,
            Self::Postgres(postgres) => postgres.transact(statements).await,
            Self::Absent => Ok(vec![0; statements.len()]),
        }
    }

    /// Returns how many rows each of its `statements` changed, or `None` where its precondition failed.
    pub async fn transact_alone(&self, transaction: Exclusive) -> Result<Option<Vec<u64>>> {
        match self {
            Self::Sqlite(sqlite) => sqlite.transact_alone(transaction).await,
            Self::Postgres(postgres) => postgres.transact_alone(transaction).await,
            Self::Absent => Ok(Some(vec![0; transaction.statements.len()])),
        }
    }
}

/// Whether a statement failed for what it holds, so that trying it again is useless and its neighbours are innocent.
pub fn is_bad_record(error: &anyhow::Error) -> bool {
    sqlite::is_bad_record(error) || postgres::is_bad_record(error)
}

/// The migrations that a store at `version` lacks, without the lines that end in `foreign`.
fn pending_migrations(version: i64, foreign: &str) -> Result<Vec<String>> {
    let own_lines = |text: &&str| {
        text.lines()
            .filter(|line| !line.ends_with(foreign))
            .collect::<Vec<_>>()
            .join("\n")
    };
    match usize::try_from(version)
        .ok()
        .and_then(|version| MIGRATIONS.get(version..))
    {
        Some(pending) => Ok(pending.iter().map(own_lines).collect()),
        None => {
            bail!(
                "the store has format {version}, which a newer weir wrote; this one knows up to {}",
                MIGRATIONS.len()
            )
        }
    }
}

impl Statement {
    /// With `text` in the place of its own, and the same parameters.
    pub fn reworded(&self, text: String) -> Self {
        Self {
            sql: text.into(),
            parameters: self.parameters.clone(),
        }
    }

    /// Adds a parameter, and gives its place, such as `$3`.
    pub fn bind(&mut self, value: impl Into<Value>) -> String {
        self.parameters.push(value.into());
        format!("${}", self.parameters.len())
    }
}

/// `$1, $2, …`
pub fn places(count: usize) -> String {
    (1..=count)
        .map(|place| format!("${place}"))
        .collect::<Vec<_>>()
        .join(", ")
}
