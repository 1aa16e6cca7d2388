//! Starts weir on either store, and looks into that store directly.

use super::*;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Sqlite,
    Postgres,
}

/// Runs one `async fn(Kind)` as a test for each store.
#[macro_export]
macro_rules! on_both_stores {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[tokio::test]
            async fn sqlite() {
                super::$name($crate::support::stores::Kind::Sqlite).await;
            }

            #[tokio::test]
            #[ignore = "needs PostgreSQL"]
            async fn postgres() {
                super::$name($crate::support::stores::Kind::Postgres).await;
            }
        }
    )*};
}

pub fn server_url() -> String {
    std::env::var("WEIR_TEST_POSTGRES")
        .expect("set WEIR_TEST_POSTGRES, as in postgres://postgres@127.0.0.1:5432")
}

/// The line of settings for a new, empty store.
pub async fn new_store(kind: Kind) -> String {
    if kind == Kind::Sqlite {
        return String::new();
    }
    let (client, connection) =
        tokio_postgres::connect(&format!("{}/postgres", server_url()), tokio_postgres::NoTls)
            .await
            .unwrap();
    tokio::spawn(connection);
    let name = format!("weir_test_{}", fastrand::u64(..));
    client
        .batch_execute(&format!("CREATE DATABASE {name}"))
        .await
        .unwrap();
    format!("store = '{}/{name}'\n", server_url())
}

/// A weir on a new store, with a budget of 4,000. `top` and `route` are more TOML.
pub async fn start(kind: Kind, top: &str, route: &str) -> (Weir, Upstream) {
    let upstream = Upstream::start(|_| Answer::say("ok")).await;
    (
        Weir::start(&format!(
            "{}{top}\n{}",
            new_store(kind).await,
            settings(&upstream, 4000, route)
        )),
        upstream,
    )
}

/// The output of `weir export`, once all is written.
pub async fn exported(weir: &Weir, flags: &[&str]) -> String {
    weir.flush().await;
    weir.run(&[&["export"], flags].concat()).unwrap()
}

/// A connection of the test's own to a weir's store.
pub enum Backdoor {
    Sqlite(rusqlite::Connection),
    Postgres(tokio_postgres::Client),
}

impl Backdoor {
    pub async fn open(weir: &Weir) -> Self {
        let Some(url) = address(weir) else {
            return Self::Sqlite(rusqlite::Connection::open(weir.file("data/weir.db")).unwrap());
        };
        let (client, connection) = tokio_postgres::connect(&url, tokio_postgres::NoTls)
            .await
            .unwrap();
        tokio::spawn(connection);
        Self::Postgres(client)
    }

    pub async fn run(&self, sql: &str) {
        match self {
            Self::Sqlite(connection) => connection.execute_batch(sql).unwrap(),
            Self::Postgres(client) => client.batch_execute(sql).await.unwrap(),
        }
    }

    /// `rows` is what follows `FROM`.
    pub async fn count(&self, rows: &str) -> i64 {
        let sql = format!("SELECT COUNT(*) FROM {rows}");
        match self {
            Self::Sqlite(connection) => connection.query_row(&sql, [], |row| row.get(0)).unwrap(),
            Self::Postgres(client) => client.query_one(&sql, &[]).await.unwrap().get(0),
        }
    }

    /// Locks weir out of writing until the test runs `COMMIT`.
    pub async fn block_writes(&self) {
        self.run(match self {
            Self::Sqlite(_) => "BEGIN IMMEDIATE",
            Self::Postgres(_) => "BEGIN; LOCK records, conversations, passages IN EXCLUSIVE MODE",
        })
        .await;
    }
}

/// The URL of a weir's PostgreSQL, if it has one.
pub fn address(weir: &Weir) -> Option<String> {
    settings_of(weir)
        .strip_prefix("store = '")
        .map(|rest| rest.split('\'').next().unwrap().to_owned())
}

/// A second weir on the same store.
pub fn replica_of(weir: &Weir) -> Weir {
    Weir::start_in(weir.folder.clone(), &settings_of(weir), &[])
}

/// Whether any file in the data directory holds `text`.
pub fn is_on_disk(weir: &Weir, text: &str) -> bool {
    let mut files = std::fs::read_dir(weir.file("data")).into_iter().flatten();
    files.any(|file| {
        String::from_utf8_lossy(&std::fs::read(file.unwrap().path()).unwrap()).contains(text)
    })
}

fn settings_of(weir: &Weir) -> String {
    std::fs::read_to_string(weir.file("weir.toml")).unwrap()
}
