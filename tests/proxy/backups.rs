//! A backup of a running weir, and its restore, as `docs/storage.md` gives them.

use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::recall::{long_chat, search};
use crate::support::stores::{Kind, address, new_store, start};
use crate::support::*;

crate::on_both_stores!(
    an_export_under_load_restores_all,
    the_databases_own_backup_under_load_restores_all
);

async fn an_export_under_load_restores_all(kind: Kind) {
    let back_up = |folder: &Path, _: &str| {
        run(folder, &["export", "backup", "--config", "weir.toml"], &[]).unwrap();
    };
    let restore = |backup: &Path, new: &Weir| {
        new.run(&["import", backup.to_str().unwrap()]).unwrap();
    };
    restores_all(kind, back_up, restore).await;
}

async fn the_databases_own_backup_under_load_restores_all(kind: Kind) {
    let back_up = |folder: &Path, url: &str| match url {
        "" => {
            let store = rusqlite::Connection::open(folder.join("data/weir.db")).unwrap();
            store
                .execute("VACUUM INTO ?1", [folder.join("backup").to_str()])
                .unwrap();
        }
        _ => with_file("pg_dump", &folder.join("backup"), url),
    };
    let restore = |backup: &Path, new: &Weir| match address(new) {
        Some(url) => with_file("psql", backup, &url),
        None => {
            std::fs::copy(backup, new.file("data/weir.db")).unwrap();
        }
    };
    restores_all(kind, back_up, restore).await;
}

#[test]
fn an_export_of_a_store_that_is_not_there_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    assert_contains!(
        run(folder.path(), &["export", "backup"], &[]).unwrap_err(),
        "there is no store"
    );
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 0);
}

fn with_file(program: &str, file: &Path, url: &str) {
    let output = Command::new(program)
        .arg("--file")
        .arg(file)
        .arg(url)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    assert!(output.stderr.is_empty(), "{output:?}");
}

/// Runs `back_up` while another user's chats keep arriving.
async fn back_up_under_load(weir: &Weir, back_up: fn(&Path, &str)) {
    let folder = weir.folder.clone();
    let is_done = AtomicBool::new(false);
    let backup = async {
        let url = address(weir).unwrap_or_default();
        let outcome = tokio::task::spawn_blocking(move || back_up(folder.path(), &url)).await;
        is_done.store(true, Relaxed);
        outcome
    };
    let load = async {
        while !is_done.load(Relaxed) {
            Chat::new(Api::Chat)
                .of("bob")
                .ask(weir, &words(fastrand::usize(..), 50))
                .await;
        }
    };
    tokio::join!(backup, load).0.unwrap();
}

/// A weir that does not run, whose config names a store with nothing in it.
async fn stopped_and_empty(kind: Kind) -> (Weir, Upstream) {
    let (mut restored, upstream) = start(kind, "memory = true", "").await;
    restored.process.kill().unwrap();
    restored.process.wait().unwrap();
    std::fs::remove_dir_all(restored.file("data")).ok();
    std::fs::create_dir(restored.file("data")).unwrap();
    std::fs::write(
        restored.file("weir.toml"),
        format!(
            "{}memory = true\n{}",
            new_store(kind).await,
            settings(&upstream, 4000, "")
        ),
    )
    .unwrap();
    (restored, upstream)
}

/// `back_up` gets weir's folder, and the URL of its PostgreSQL if it has one.
async fn restores_all(kind: Kind, back_up: fn(&Path, &str), restore: fn(&Path, &Weir)) {
    let (weir, upstream) = start(kind, "memory = true", "").await;
    weir.facts("POST", "?user=ann", "Likes tea.").await;
    Chat::new(Api::Chat)
        .of("ann")
        .ask(&weir, "My bicycle is a green Brompton.")
        .await;
    let mut chat = long_chat(Chat::new(Api::Chat).of("ann"));
    upstream.answer([Answer::Turn(search("locker"))]);
    chat.ask(&weir, "The code?").await;
    let last = upstream.last();
    weir.flush().await;
    back_up_under_load(&weir, back_up).await;
    let (mut restored, upstream) = stopped_and_empty(kind).await;
    restore(&weir.file("backup"), &restored);
    restored.crash_and_restart();
    chat.ask(&restored, "Thanks.").await;
    assert!(
        upstream.last().extends(&last),
        "the conversation lost its cut or its hidden round"
    );
    Chat::new(Api::Chat)
        .of("ann")
        .ask(&restored, "Which colour is my bicycle?")
        .await;
    let text = upstream.last().text();
    assert_contains!(text, "Likes tea.");
    assert_contains!(text, "green Brompton");
    #[cfg(unix)]
    for file in std::fs::read_dir(restored.file("data")).unwrap().flatten() {
        assert_eq!(
            std::os::unix::fs::MetadataExt::mode(&file.metadata().unwrap()) & 0o077,
            0,
            "{file:?}"
        );
    }
}
