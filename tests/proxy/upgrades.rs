//! What a release stored opens in every later one. To add a release's fixtures, run
//! `WEIR_TEST_BINARY=its/weir WEIR_TEST_FIXTURE=tests/fixtures/notes-N cargo test -- --ignored
//! make_fixtures`. For its PostgreSQL store, import that export with its binary, and keep the SQL
//! of `pg_dump --no-owner --inserts`.

use std::sync::Arc;

use crate::support::stores::{Kind, new_store};
use crate::support::*;

crate::on_both_stores!(each_released_store_and_export_opens_with_its_notes_in_use);

const NOTED: &str = "Only the old writer knew this.";
const TURNS: usize = 16;
const BOAT: &str = "My rowing boat is called Marigold.";
const DELETED_FACT: &str = "Keeps three ferrets.";
const ERASED: &str = "I was told last spring that I have lupus.";
const REPEATED: &str = "My pottery kiln is a Rohde.";
const ECHO: &str = "Your pottery kiln is a Rohde.";
const ONLY_RELATED: &str = "A Rohde reaches 1320 degrees within eight hours.";

fn fixture(name: &str) -> String {
    format!("{}/tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))
}

fn config(upstream: &Upstream) -> String {
    format!(
        "retention.idle = '3650d'\n{}",
        settings(upstream, 4000, "overview = 'model'\nmemory = true")
    )
}

/// One with a user, and one whose notes are bound to its system prompt.
fn chats(turns: usize) -> [Chat; 2] {
    [Chat::agent(Api::Messages).of("ann"), Chat::agent(Api::Chat)].map(|mut chat| {
        for turn in 0..turns {
            chat.user(&words(turn, 300)).reply(&Turn::say("ok"));
        }
        chat
    })
}

#[tokio::test]
#[ignore = "writes fixtures"]
async fn make_fixtures() {
    let Ok(stem) = std::env::var("WEIR_TEST_FIXTURE") else {
        return;
    };
    let writer = |seen: &Seen| {
        Answer::say(&if seen.purpose().is_empty() {
            "ok".into()
        } else {
            format!("## Key facts: APPEND\n- {NOTED}")
        })
    };
    let upstream = Upstream::start(writer).await;
    let mut weir = Weir::start(&config(&upstream));
    weir.facts("POST", "?user=ann", "Likes tea.").await;
    for mut chat in chats(0) {
        for turn in 0..TURNS {
            chat.ask(&weir, &words(turn, 300)).await;
            weir.finish_jobs().await;
        }
        assert!(upstream.last().overview().contains(NOTED));
    }
    Chat::new(Api::Chat).of("bea").ask(&weir, BOAT).await;
    leave_traces_of_erasures(&weir, &upstream).await;
    weir.signal("TERM");
    weir.process.wait().unwrap();
    std::fs::write(format!("{stem}.jsonl"), weir.run(&["export"]).unwrap()).unwrap();
    rusqlite::Connection::open(weir.file("data/weir.db"))
        .unwrap()
        .execute("VACUUM INTO ?1", [format!("{stem}.db")])
        .unwrap();
}

/// Cleo has a deleted fact, an erased passage, and a passage that a reply has repeated.
async fn leave_traces_of_erasures(weir: &Weir, upstream: &Upstream) {
    weir.facts("POST", "?user=cleo", DELETED_FACT).await;
    weir.facts("DELETE", "?user=cleo", "").await;
    cleo().ask(weir, ERASED).await;
    weir.admin("DELETE", "memory?user=cleo").await;
    cleo().ask(weir, REPEATED).await;
    upstream.answer([Answer::say(ECHO), Answer::say(ONLY_RELATED)]);
    cleo().ask(weir, "Which kiln do I own?").await;
    cleo().ask(weir, "How hot does my kiln get?").await;
    weir.admin("GET", "routes").await;
}

fn cleo() -> Chat {
    Chat::new(Api::Chat).of("cleo")
}

#[derive(Clone, Copy, Debug)]
enum Source {
    Store,
    Export,
}

async fn each_released_store_and_export_opens_with_its_notes_in_use(kind: Kind) {
    for format in 1..=3 {
        for source in [Source::Store, Source::Export] {
            let case = format!("{source:?} of format {format}");
            let upstream = Upstream::start(|_| Answer::say("ok")).await;
            let weir = open(kind, format, source, &upstream).await;
            assert_eq!(weir.fact_texts("ann").await, ["Likes tea."], "{case}");
            old_notes_outlast_a_new_cut(&weir, &upstream, &case).await;

            let conversations = weir.admin("GET", "conversations").await["data"].take();
            assert_eq!(
                conversations.as_array().unwrap().len(),
                [2, 3, 7][format - 1],
                "{case}"
            );
            // Format 1 had no memory across chats.
            Chat::new(Api::Chat)
                .of("bea")
                .ask(&weir, "What is my rowing boat called?")
                .await;
            assert_eq!(upstream.last().text().contains(BOAT), format > 1, "{case}");
            if format == 3 {
                what_format_3_recorded_of_erasures_holds(&weir).await;
            }
        }
    }
}

/// A weir on a copy of the fixture, which has to export as many rows as its release did.
async fn open(kind: Kind, format: usize, source: Source, upstream: &Upstream) -> Weir {
    let export = fixture(&format!("notes-{format}.jsonl"));
    let folder = Arc::new(tempfile::tempdir().unwrap());
    let setting = new_store(kind).await;
    let url = setting.split('\'').nth(1);
    let variables = Vec::from_iter(url.map(|url| ("WEIR_STORE", url)));
    match (source, url) {
        (Source::Export, _) => {
            run(folder.path(), &["import", &export], &variables).unwrap();
        }
        (Source::Store, Some(url)) => {
            let (client, connection) = tokio_postgres::connect(url, tokio_postgres::NoTls)
                .await
                .unwrap();
            tokio::spawn(connection);
            let dump = std::fs::read_to_string(fixture(&format!("notes-{format}.sql"))).unwrap();
            client.batch_execute(&dump).await.unwrap();
        }
        (Source::Store, None) => {
            std::fs::create_dir(folder.path().join("data")).unwrap();
            std::fs::copy(
                fixture(&format!("notes-{format}.db")),
                folder.path().join("data/weir.db"),
            )
            .unwrap();
        }
    }
    let exported_now = run(folder.path(), &["export"], &variables).unwrap();
    let exported_then = std::fs::read_to_string(export).unwrap();
    assert_eq!(
        rows_of_tenants(&exported_now),
        rows_of_tenants(&exported_then),
        "{source:?} of format {format}"
    );
    Weir::start_in(folder, &config(upstream), &variables)
}

fn rows_of_tenants(export: &str) -> usize {
    export
        .lines()
        .filter(|line| line.contains(r#""tenant":"#))
        .count()
}

async fn old_notes_outlast_a_new_cut(weir: &Weir, upstream: &Upstream, case: &str) {
    for mut chat in chats(TURNS) {
        for turn in 0..12 {
            chat.ask(weir, &words(turn + 99, 300)).await;
        }
        let seen = upstream.take();
        for (turn, request) in seen.iter().enumerate() {
            assert!(
                request.overview().contains(NOTED),
                "{case}: turn {turn} lacks the notes"
            );
        }
        assert_ne!(
            seen[0].overview(),
            seen[11].overview(),
            "{case}: no new cut"
        );
    }
}

async fn what_format_3_recorded_of_erasures_holds(weir: &Weir) {
    let repeated = weir.admin("GET", "memory?user=cleo&q=my+pottery").await["data"][0]["id"].take();
    weir.admin(
        "DELETE",
        &format!("memory/{}?user=cleo", repeated.as_str().unwrap()),
    )
    .await;
    cleo()
        .user(ERASED)
        .reply(&Turn::say("Sorry to hear it."))
        .ask(weir, "Plan my week.")
        .await;
    let log = weir.admin("GET", "memory?user=cleo").await.to_string();
    for (text, is_kept) in [
        (ERASED, false),
        (ECHO, false),
        (ONLY_RELATED, true),
        ("Plan my week.", true),
    ] {
        assert_eq!(log.contains(text), is_kept, "{text}");
    }
}
