//! What a release stored opens in every later one. To add a release's fixtures, run
//! `WEIR_TEST_BINARY=its/weir WEIR_TEST_FIXTURE=tests/fixtures/notes-N cargo test -- --ignored make_fixtures`.

use std::sync::Arc;

use crate::support::*;

const NOTED: &str = "Only the old writer knew this.";
const TURNS: usize = 16;

fn fixture(name: &str) -> String {
    format!("{}/tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))
}

fn config(upstream: &Upstream) -> String {
    format!("retention.idle = '3650d'\n{}", settings(upstream, 4000, "overview = 'model'"))
}

/// One with a user, and one whose notes are bound to its system prompt.
fn chats(turns: usize) -> [Chat; 2] {
    [Chat::agent(Api::Messages).of("ann"), Chat::agent(Api::Chat)].map(|mut chat| {
        (0..turns).for_each(|turn| _ = chat.user(&words(turn, 300)).reply(&Turn::say("ok")));
        chat
    })
}

#[tokio::test]
#[ignore = "writes fixtures"]
async fn make_fixtures() {
    let Ok(stem) = std::env::var("WEIR_TEST_FIXTURE") else { return };
    let writer = |seen: &Seen| {
        Answer::say(&if seen.purpose().is_empty() { "ok".into() } else { format!("## Key facts: APPEND\n- {NOTED}") })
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
    weir.signal("TERM");
    weir.process.wait().unwrap();
    std::fs::write(format!("{stem}.jsonl"), weir.run(&["export"]).unwrap()).unwrap();
    rusqlite::Connection::open(weir.file("data/weir.db"))
        .unwrap()
        .execute("VACUUM INTO ?1", [format!("{stem}.db")])
        .unwrap();
}

#[tokio::test]
async fn a_store_and_an_export_of_format_1_open_with_their_notes_in_use() {
    for is_export in [false, true] {
        let (upstream, folder) = (Upstream::start(|_| Answer::say("ok")).await, Arc::new(tempfile::tempdir().unwrap()));
        if is_export {
            run(folder.path(), &["import", &fixture("notes-1.jsonl")], &[]).unwrap();
        } else {
            std::fs::create_dir(folder.path().join("data")).unwrap();
            std::fs::copy(fixture("notes-1.db"), folder.path().join("data/weir.db")).unwrap();
        }
        let rows = |export: String| export.lines().count();
        assert_eq!(
            rows(run(folder.path(), &["export"], &[]).unwrap()),
            rows(std::fs::read_to_string(fixture("notes-1.jsonl")).unwrap())
        );
        let weir = Weir::start_in(folder, &config(&upstream), &[]);
        assert_eq!(weir.fact_texts("ann").await, ["Likes tea."]);
        for mut chat in chats(TURNS) {
            for turn in 0..12 {
                chat.ask(&weir, &words(turn + 99, 300)).await;
            }
            let seen = upstream.take();
            assert!(
                seen.iter().all(|seen| seen.overview().contains(NOTED)) && seen[0].overview() != seen[11].overview()
            );
        }
        assert_eq!(weir.admin("GET", "conversations").await["data"].as_array().unwrap().len(), 2);
    }
}
