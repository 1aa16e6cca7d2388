//! A backup of a running weir, and its restore, as `docs/storage.md` gives them.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::recall::{long_chat, search};
use crate::support::stores::{Kind, start};
use crate::support::*;

crate::on_both_stores!(a_backup_under_load_restores_facts_memory_and_conversations);

async fn a_backup_under_load_restores_facts_memory_and_conversations(kind: Kind) {
    let (weir, upstream) = start(kind, "memory = true", "").await;
    weir.facts("POST", "?user=ann", "Likes tea.").await;
    Chat::new(Api::Chat).of("ann").ask(&weir, "My bicycle is a green Brompton.").await;
    let mut chat = long_chat(Chat::new(Api::Chat).of("ann"));
    upstream.answer([Answer::Turn(search("locker"))]);
    chat.ask(&weir, "The code?").await;
    let last = upstream.last();
    weir.admin("GET", "routes").await;

    let (folder, is_done) = (weir.folder.clone(), AtomicBool::new(false));
    let backup = async {
        let export = move || run(folder.path(), &["export", "backup.jsonl", "--config", "weir.toml"], &[]);
        let outcome = tokio::task::spawn_blocking(export).await.unwrap();
        is_done.store(true, Relaxed);
        outcome
    };
    let load = async {
        while !is_done.load(Relaxed) {
            Chat::new(Api::Chat).of("bob").ask(&weir, &words(fastrand::usize(..), 50)).await;
        }
    };
    tokio::join!(backup, load).0.unwrap();

    let (mut restored, upstream) = start(kind, "memory = true", "").await;
    restored.process.kill().unwrap();
    restored.process.wait().unwrap();
    restored.run(&["import", weir.file("backup.jsonl").to_str().unwrap()]).unwrap();
    restored.crash_and_restart();
    chat.ask(&restored, "Thanks.").await;
    assert!(upstream.last().extends(&last), "the conversation lost its cut or its hidden round");
    Chat::new(Api::Chat).of("ann").ask(&restored, "Which colour is my bicycle?").await;
    let text = upstream.last().text();
    assert!(text.contains("Likes tea.") && text.contains("green Brompton"), "{text}");
}
