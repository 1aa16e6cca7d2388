//! Large stores: SQLite, and PostgreSQL too where `WEIR_TEST_POSTGRES` names a server.

use serde_json::{Value, json};

use crate::rig::{Rig, median};

const TURNS: usize = 20_000;
const USERS: usize = 50;
const CONVERSATIONS: usize = 2_000_000;

enum Store {
    Sqlite(rusqlite::Connection),
    Postgres(tokio_postgres::Client),
}

impl Store {
    async fn open(server: Option<&str>, settings: &str) -> (Rig, Self) {
        let connect = async |url: &str| {
            let (client, connection) = tokio_postgres::connect(url, tokio_postgres::NoTls)
                .await
                .unwrap();
            tokio::spawn(connection);
            client
        };
        let Some(server) = server else {
            let rig = Rig::with(settings).await;
            let connection =
                rusqlite::Connection::open(rig.folder.path().join("data/weir.db")).unwrap();
            connection
                .execute_batch("PRAGMA cache_size = -1000000")
                .unwrap();
            return (rig, Self::Sqlite(connection));
        };
        let name = "weir_bench";
        let admin = connect(&format!("{server}/postgres")).await;
        admin
            .batch_execute(&format!("DROP DATABASE IF EXISTS {name} WITH (FORCE)"))
            .await
            .unwrap();
        admin
            .batch_execute(&format!("CREATE DATABASE {name}"))
            .await
            .unwrap();
        let url = format!("{server}/{name}");
        (
            Rig::with(&format!("store = '{url}?sslmode=disable'\n{settings}")).await,
            Self::Postgres(connect(&url).await),
        )
    }

    fn name(&self) -> &'static str {
        if matches!(self, Self::Sqlite(_)) {
            "SQLite"
        } else {
            "PostgreSQL"
        }
    }

    async fn run(&self, sql: &str) {
        match self {
            Self::Sqlite(connection) => connection.execute_batch(sql).unwrap(),
            Self::Postgres(client) => client.batch_execute(sql).await.unwrap(),
        }
    }

    async fn on_postgres(&self, sql: &str) {
        if matches!(self, Self::Postgres(_)) {
            self.run(sql).await;
        }
    }

    async fn number(&self, on_sqlite: &str, on_postgres: &str) -> i64 {
        match self {
            Self::Sqlite(connection) => connection
                .query_row(on_sqlite, [], |row| row.get(0))
                .unwrap(),
            Self::Postgres(client) => client.query_one(on_postgres, &[]).await.unwrap().get(0),
        }
    }

    /// `rows` is what follows `FROM`.
    async fn count(&self, rows: &str) -> i64 {
        let sql = format!("SELECT COUNT(*) FROM {rows}");
        self.number(&sql, &sql).await
    }

    async fn bytes(&self) -> i64 {
        let pages = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
        self.number(pages, "SELECT pg_database_size(current_database())")
            .await
    }
}

/// `None` for SQLite, and then the URL of the PostgreSQL server if there is one.
fn servers() -> impl Iterator<Item = Option<String>> {
    [None]
        .into_iter()
        .chain(std::env::var("WEIR_TEST_POSTGRES").ok().map(Some))
}

/// Words from a vocabulary of 30,000, of which few are common and most are rare, as in a language.
fn prose(seed: usize, words: usize) -> String {
    let mut random = fastrand::Rng::with_seed(seed as u64);
    (0..words)
        .map(|_| {
            format!(
                "w{:05}",
                (30_020_f64 / 20.0).powf(random.f64()).mul_add(20.0, -20.0) as u32
            )
        })
        .collect::<Vec<_>>()
        .join(" ")
}

fn chat(user: &str, messages: &[Value]) -> String {
    json!({"model": "m", "user": user, "messages": messages}).to_string()
}

/// Sends ann's turns through weir, a hundred to a chat.
async fn fill_memory(rig: &Rig) {
    for first in (0..TURNS).step_by(100) {
        let mut messages = Vec::new();
        for nth in first..first + 99 {
            let role = if nth.is_multiple_of(2) {
                "user"
            } else {
                "assistant"
            };
            messages.push(json!({"role": role, "content": prose(nth, 30)}));
        }
        rig.post(chat("ann", &messages)).await;
        rig.admin("GET", "routes").await;
    }
}

/// Gives each other user a copy of ann's passages, with terms of their own.
async fn copy_to_other_users(store: &Store) {
    store.on_postgres("DROP INDEX passage_index").await;
    for nth in 1..USERS {
        let copy = format!(
            "INSERT INTO passages (id, tenant, person, reference, conversation, thread, place, \
             at, voice, speaker, tags, uses, used_at, size, words, terms) \
             SELECT id - CAST({nth} AS BIGINT) * 2000000000 * 1000, tenant, 'u{nth}', reference, \
             '{nth}' || conversation, '{nth}' || thread, place, at, voice, speaker, tags, uses, \
             used_at, size, words, replace(' ' || terms, ' ', ' u{nth}') \
             FROM passages WHERE person = 'ann' ORDER BY id"
        );
        store.run(&copy).await;
    }
    let index = "CREATE INDEX passage_index ON passages USING gin (to_tsvector('simple', \
        terms)) WITH (fastupdate = off)";
    for step in [
        "SET maintenance_work_mem = '1GB'",
        index,
        "VACUUM ANALYZE",
        "CHECKPOINT",
    ] {
        store.on_postgres(step).await;
    }
}

/// Times a question of a user with a large memory, of a new user, and of nobody.
pub async fn memory() {
    for server in servers() {
        let (rig, store) = Store::open(server.as_deref(), "memory = true").await;
        let empty = store.bytes().await;
        fill_memory(&rig).await;
        let per_turn = (store.bytes().await - empty) / TURNS as i64;
        copy_to_other_users(&store).await;
        let mut with = Vec::new();
        let mut newcomer = Vec::new();
        let mut without = Vec::new();
        for nth in 0..200 {
            let question = [json!({"role": "user", "content": prose(TURNS + nth, 8)})];
            with.push(rig.post(chat("ann", &question)).await);
            newcomer.push(rig.post(chat(&format!("new{nth}"), &question)).await);
            without.push(rig.post(chat("", &question)).await);
        }
        let recalled = store.count("passages WHERE uses > 0").await;
        assert!(recalled > 200, "only {recalled} passages were recalled");
        let with = median(with);
        let turns = store.count("passages").await;
        let recall = with.saturating_sub(median(newcomer));
        let added = with.saturating_sub(median(without));
        println!(
            "memory on {}: adds {added:.1?} among {turns} turns, {recall:.1?} more than for a \
             new user; {per_turn} bytes for a turn of 209",
            store.name()
        );
    }
}

/// Each conversation has one record, and each user twenty conversations.
pub async fn dashboard() {
    for server in servers() {
        let (rig, store) = Store::open(server.as_deref(), "").await;
        let now = jiff::Timestamp::now().as_millisecond();
        store
            .run(&format!(
                "WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL \
                 SELECT n + 1 FROM numbers WHERE n < {CONVERSATIONS}) \
                 INSERT INTO conversations (id, tenant, person, route, model, title, started, \
                 updated, requests, received, forwarded, compactions) \
                 SELECT 'c' || n, 't', 'u' || (n % 100000), '/v1', 'm', 'A title', {now}, {now} \
                 - n, 1, 1, 1, 0 FROM numbers; \
                 INSERT INTO records SELECT id, 'read', tenant, person, id, updated, 2, '{{}}' \
                 FROM conversations"
            ))
            .await;
        store.on_postgres("VACUUM ANALYZE").await;
        let mut report = format!("dashboard on {}:", store.name());
        for (what, method, path) in [
            ("a page", "GET", "conversations?offset=10"),
            ("a user's", "GET", "conversations?user=u1"),
            ("erasing a user", "DELETE", "users?user=u2"),
            ("a conversation", "DELETE", "conversations/c3"),
        ] {
            let mut times = Vec::new();
            for nth in 0..9 {
                times.push(rig.admin(method, &format!("{path}{nth}")).await);
            }
            report += &format!(" {what} {:.1?};", median(times));
        }
        println!("{report} among {CONVERSATIONS} conversations");
    }
}
