//! Stores that are locked, that refuse a record, or that stand behind a pooler.

use futures_util::future::join_all;

use crate::stores::fill;
use crate::support::stores::*;
use crate::support::*;

crate::on_both_stores!(
    what_was_queued_while_writes_were_blocked_arrives_once,
    one_bad_record_loses_no_other,
    a_replica_does_not_overwrite_what_another_has_learned,
    a_burst_is_no_outage,
);

async fn listed(weir: &Weir) -> usize {
    weir.admin("GET", "conversations?limit=500").await["data"]
        .as_array()
        .unwrap()
        .len()
}

async fn what_was_queued_while_writes_were_blocked_arrives_once(kind: Kind) {
    let (weir, upstream) = start(kind, "", "").await;
    weir.facts("POST", "?user=ann", "Lives in Bath.").await;
    let backdoor = Backdoor::open(&weir).await;
    backdoor.block_writes().await;
    for nth in 0..20 {
        Chat::new(Api::Chat)
            .of("ann")
            .ask(&weir, &format!("Chat {nth}."))
            .await;
        assert_contains!(upstream.last().system(), "Lives in Bath.");
    }
    weir.logged("takes no writes").await;
    backdoor.run("COMMIT").await;
    eventually("all arrive", async || listed(&weir).await == 20).await;
    assert_eq!(weir.admin("GET", "routes").await["data"][0]["requests"], 20);
    assert_eq!(weir.metric("weir_store_dropped_writes").await, 0.0);
    assert_eq!(weir.metric("weir_store_up").await, 1.0);
}

async fn one_bad_record_loses_no_other(kind: Kind) {
    let (weir, _upstream) = start(kind, "", "").await;
    let refusal = match kind {
        Kind::Sqlite => {
            "CREATE TRIGGER picky BEFORE INSERT ON conversations WHEN new.title = 'Chat 7.' \
             BEGIN SELECT RAISE(ABORT, 'no'); END"
        }
        Kind::Postgres => "ALTER TABLE conversations ADD CHECK (title <> 'Chat 7.')",
    };
    Backdoor::open(&weir).await.run(refusal).await;
    let weir = &weir;
    join_all((0..20).map(async |nth| {
        Chat::new(Api::Chat)
            .ask(weir, &format!("Chat {nth}."))
            .await
    }))
    .await;
    eventually("the rest arrive", async || {
        listed(weir).await == 19 && weir.metric("weir_store_dropped_writes").await == 1.0
    })
    .await;
    assert_eq!(weir.metric("weir_store_up").await, 1.0);
}

async fn a_replica_does_not_overwrite_what_another_has_learned(kind: Kind) {
    let (mut first, upstream) = start(kind, "", "").await;
    let second = replica_of(&first);
    Chat::new(Api::Chat)
        .ask(&second, "It now holds a profile that knows nothing.")
        .await;
    let mut long = Chat::new(Api::Chat);
    long.talk(14, 200).user("Well?");
    upstream.answer([Answer::error(
        400,
        "This model's maximum context length is 2000 tokens. However, you requested 2900 tokens.",
    )]);
    long.send(&first).await;
    first.flush().await;
    upstream.answer([Answer::error(
        400,
        "registry.ollama.ai/library/m does not support tools",
    )]);
    crate::recall::long_chat(Chat::new(Api::Chat))
        .ask(&second, "And?")
        .await;
    second.flush().await;
    first.crash_and_restart();
    Chat::new(Api::Chat)
        .user("Another.")
        .reply(&Turn::say("ok"))
        .talk(14, 200)
        .ask(&first, "Well?")
        .await;
    let seen = upstream.last();
    assert_le!(
        seen.tokens(),
        2000,
        "{} tokens, {:?}",
        seen.tokens(),
        seen.tools()
    );
    assert!(
        seen.tools().is_empty(),
        "{} tokens, {:?}",
        seen.tokens(),
        seen.tools()
    );
}

async fn a_burst_is_no_outage(kind: Kind) {
    let (weir, upstream) = start(kind, "", "").await;
    weir.facts("POST", "?user=ann", "Lives in Bath.").await;
    let large = |nth| {
        Chat::agent(Api::Chat)
            .of("ann")
            .user("Read.")
            .step("cat", &[&words(nth, 30_000)])
            .clone()
    };
    let chats: Vec<Chat> = (0..40).map(large).collect();
    join_all(chats.iter().map(|chat| chat.send(&weir))).await;
    for seen in upstream.take() {
        assert_contains!(seen.system(), "Lives in Bath.");
    }
    assert_lacks!(weir.log(), "the store");
    assert_eq!(weir.metric("weir_store_dropped_writes").await, 0.0);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_locked_table_leaves_no_connections_behind() {
    let (weir, upstream) = start(Kind::Postgres, "limits.store_time = '50ms'", "").await;
    let (mut chat, _) = fill(&weir, &upstream, "ann").await;
    let locker = Backdoor::open(&weir).await;
    let watcher = Backdoor::open(&weir).await;
    locker.run("BEGIN; LOCK profiles, records").await;
    for round in 1..=30 {
        eventually("it tries again", async || {
            weir.log().matches("the store is back").count() + 1 >= round
        })
        .await;
        chat.ask(&weir, "Hello?").await;
    }
    let open = watcher
        .count("pg_stat_activity WHERE application_name = 'weir' AND datname = current_database()")
        .await;
    assert_le!(open, 12, "{open} connections");
}

/// `WEIR_TEST_PGBOUNCER` is the URL of a PgBouncer in transaction mode, before the same server.
#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_pooler_in_transaction_mode_serves_as_the_store() {
    let upstream = Upstream::start(|_| Answer::say("ok")).await;
    let store = new_store(Kind::Postgres).await.replace(
        &server_url(),
        &std::env::var("WEIR_TEST_PGBOUNCER").unwrap(),
    );
    let mut weir = Weir::start(&format!(
        "{store}{}",
        settings(&upstream, 4000, "memory = true")
    ));
    let (mut chat, last) = fill(&weir, &upstream, "ann").await;
    join_all((0..12).map(async |nth| {
        Chat::new(Api::Chat)
            .of("bob")
            .ask(&weir, &format!("Harbour {nth}."))
            .await
    }))
    .await;
    weir.admin("DELETE", "users?user=bob").await;
    assert_lacks!(weir.log(), "the store");
    weir.settle_and_crash().await;
    chat.ask(&weir, "Still there?").await;
    assert!(upstream.last().extends(&last));
}

/// The server lets the role `weir` in only by its certificate, which lies beside its own as
/// `client.crt` and `client.key`.
#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_is_shown_a_client_certificate() {
    let folder = tempfile::tempdir().unwrap();
    let store = new_store(Kind::Postgres).await;
    let url = store
        .split('\'')
        .nth(1)
        .unwrap()
        .replace("//postgres@", "//weir@");
    let export = |options: &str| {
        run(
            folder.path(),
            &[
                "export",
                "--store",
                &format!("{url}?sslmode=require{options}"),
            ],
            &[],
        )
    };
    let stem = std::env::var("WEIR_TEST_POSTGRES_CA")
        .unwrap()
        .replace("server.crt", "client");
    assert_contains!(export("").unwrap_err(), "certificate");
    assert_contains!(
        export(&format!("&sslcert={stem}.crt")).unwrap_err(),
        "holds no key"
    );
    export(&format!("&sslcert={stem}.crt&sslkey={stem}.key")).unwrap();
}
