//! One suite for both stores. The PostgreSQL half is ignored unless asked for, and then needs
//! `WEIR_TEST_POSTGRES`: the URL of a server on which it may create databases.

use std::sync::Arc;

use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};

use crate::recall::{long_chat, search};
use crate::support::stores::*;
use crate::support::*;

crate::on_both_stores!(
    acknowledged_facts_survive_kills_under_load,
    all_state_moves_through_an_export,
    an_export_can_be_one_user_or_one_conversation,
    an_import_names_the_line_that_it_cannot_read,
    one_call_erases_a_user,
    idle_conversations_expire_but_facts_do_not,
    the_archive_stores_once_and_keeps_to_its_cap,
    an_archive_that_is_off_stores_nothing
);

/// Leaves a fact, a checkpoint, an archive and a hidden round behind, and returns the last call to
/// the upstream.
pub async fn fill(weir: &Weir, upstream: &Upstream, user: &str) -> (Chat, Seen) {
    weir.facts(
        "POST",
        &format!("?user={user}"),
        &format!("Fact of {user}."),
    )
    .await;
    let mut chat = long_chat(Chat::agent(Api::Chat).of(user));
    upstream.answer([Answer::Turn(search("locker"))]);
    chat.user(&format!("Words of {user}."))
        .step("cat", &[&words(1, 3000)])
        .go_on(weir)
        .await;
    eventually("it is listed", async || {
        weir.admin("GET", &format!("conversations?user={user}"))
            .await["data"][0]
            .is_object()
    })
    .await;
    (chat, upstream.last())
}

/// Sends a request to a weir that may be killed meanwhile. Gives the status, if there is one.
async fn try_post(client: &Client<HttpConnector, String>, url: String, body: Value) -> Option<u16> {
    let request = hyper::Request::post(url)
        .header("authorization", "Bearer sk-first")
        .body(body.to_string());
    let response = client.request(request.unwrap()).await.ok()?;
    Some(response.status().as_u16())
}

/// Adds facts until weir is gone, and sends the user and the text of each that was acknowledged.
async fn add_facts(
    address: String,
    user: String,
    worker: usize,
    acknowledged: mpsc::UnboundedSender<(String, String)>,
) {
    let client = Client::builder(TokioExecutor::new()).build_http();
    for nth in 0..40 {
        let url = format!("http://{address}/_weir/facts?user={user}");
        let text = format!("Fact {worker} {nth}.");
        match try_post(&client, url, json!({"text": text})).await {
            Some(200) => acknowledged.send((user.clone(), text)).unwrap(),
            Some(_) => {}
            None => return,
        }
    }
}

/// Sends chats that need a compaction until weir is gone.
async fn send_chats(address: String, user: String, worker: usize) {
    let client = Client::builder(TokioExecutor::new()).build_http();
    for nth in 0..40 {
        let url = format!("http://{address}{}", Api::Chat.path());
        let mut chat = Chat::new(Api::Chat).of(&user);
        chat.user(&format!("Fact {worker} {nth}."))
            .reply(&Turn::say("ok"))
            .talk(25, 200)
            .user("Hi.");
        if try_post(&client, url, chat.body()).await.is_none() {
            return;
        }
    }
}

async fn acknowledged_facts_survive_kills_under_load(kind: Kind) {
    let (mut weir, _upstream) = start(kind, "", "").await;
    let kills: usize = std::env::var("WEIR_TEST_KILLS").map_or(3, |kills| kills.parse().unwrap());
    let mut acknowledged = Vec::new();
    for kill in 0..kills {
        let (sender, mut added) = mpsc::unbounded_channel();
        let mut workers = tokio::task::JoinSet::new();
        for worker in 0..5 {
            let address = weir.address.clone();
            let user = format!("u{kill}");
            if worker < 3 {
                workers.spawn(add_facts(address, user, worker, sender.clone()));
            } else {
                workers.spawn(send_chats(address, user, worker));
            }
        }
        drop(sender);
        for _ in 0..5 + kill % 20 {
            acknowledged.push(added.recv().await.unwrap());
        }
        weir.crash_and_restart();
        workers.join_all().await;
        while let Ok(fact) = added.try_recv() {
            acknowledged.push(fact);
        }
    }
    for (user, text) in acknowledged {
        assert_contains!(weir.fact_texts(&user).await, &text);
    }
}

async fn all_state_moves_through_an_export(kind: Kind) {
    for (from, to) in [(Kind::Sqlite, kind), (kind, Kind::Sqlite)] {
        let (old, upstream) = start(from, "", "").await;
        let (mut chat, last) = fill(&old, &upstream, "ann").await;
        let mut new = Weir::start(&format!(
            "{}{}",
            new_store(to).await,
            settings(&upstream, 4000, "")
        ));
        let export = exported(&old, &[]).await;
        std::fs::write(
            new.file("all.jsonl"),
            format!("\u{feff}{}", export.replace('\n', "\r\n")),
        )
        .unwrap();
        for _ in 0..2 {
            new.run(&["import", "all.jsonl"]).unwrap();
        }
        assert_eq!(
            new.run(&["export"]).unwrap().lines().last(),
            export.lines().last()
        );
        new.crash_and_restart();
        chat.ask(&new, "Still there?").await;
        assert!(upstream.last().extends(&last));
        assert_eq!(new.fact_texts("ann").await, ["Fact of ann."]);
    }
}

async fn an_export_can_be_one_user_or_one_conversation(kind: Kind) {
    let (weir, upstream) = start(kind, "", "").await;
    fill(&weir, &upstream, "ann").await;
    fill(&weir, &upstream, "bob").await;
    let id = weir.admin("GET", "conversations?user=bob").await["data"][0]["id"]
        .as_str()
        .unwrap()
        .to_owned();
    let of_ann = exported(&weir, &["--user", "ann"]).await;
    assert_contains!(of_ann, "Fact of ann");
    assert_contains!(of_ann, "\"ann\"");
    assert_lacks!(of_ann, "Fact of bob");
    assert_lacks!(of_ann, "\"bob\"");
    let of_bobs_chat = exported(&weir, &["--conversation", &id]).await;
    assert_contains!(of_bobs_chat, "\"bob\"");
    assert_lacks!(of_bobs_chat, "Fact of bob");
    assert_lacks!(of_bobs_chat, "Fact of ann");
    assert_lacks!(of_bobs_chat, "\"ann\"");
}

async fn an_import_names_the_line_that_it_cannot_read(kind: Kind) {
    let (weir, upstream) = start(kind, "", "").await;
    fill(&weir, &upstream, "ann").await;
    std::fs::write(
        weir.file("bad.jsonl"),
        exported(&weir, &["--no-key"])
            .await
            .replacen("\"tenant\"", "\"tenement\"", 1),
    )
    .unwrap();
    assert_contains!(weir.run(&["import", "bad.jsonl"]).unwrap_err(), "line 2");
}

async fn one_call_erases_a_user(kind: Kind) {
    let (weir, upstream) = start(kind, "", "").await;
    let (mut chat, _) = fill(&weir, &upstream, "annabel").await;
    fill(&weir, &upstream, "bob").await;
    weir.admin("DELETE", "users?user=annabel").await;
    let export = exported(&weir, &[]).await;
    assert_lacks!(export, "annabel");
    assert_contains!(export, "Fact of bob.");
    assert!(!is_on_disk(&weir, "annabel"));
    chat.ask(&weir, "Who am I?").await;
    assert_lacks!(upstream.last().text(), "Fact of");
}

async fn idle_conversations_expire_but_facts_do_not(kind: Kind) {
    let (weir, upstream) = start(kind, "retention.idle = '2s'", "").await;
    fill(&weir, &upstream, "ann").await;
    eventually("the records expire", async || {
        !exported(&weir, &[]).await.contains("\"records\"")
    })
    .await;
    assert_eq!(weir.admin("GET", "conversations").await["data"], json!([]));
    assert_eq!(weir.fact_texts("ann").await.len(), 1);
}

async fn originals(weir: &Weir) -> usize {
    exported(weir, &[])
        .await
        .matches("\"kind\":\"original\"")
        .count()
}

/// Begins a chat with an output that is too large to stay whole. Equal seeds give equal outputs.
async fn read(weir: &Weir, task: &str, seed: usize) {
    Chat::agent(Api::Chat)
        .user(task)
        .step("cat", &[&words(seed, 3000)])
        .send(weir)
        .await;
}

async fn the_archive_stores_once_and_keeps_to_its_cap(kind: Kind) {
    let (weir, _upstream) = start(kind, "retention.archive = '20KB'", "").await;
    read(&weir, "One.", 0).await;
    read(&weir, "Two.", 0).await;
    assert_eq!(originals(&weir).await, 1);
    for seed in 1..20 {
        read(&weir, "More.", seed).await;
    }
    eventually("the oldest go", async || {
        (1..10).contains(&originals(&weir).await)
    })
    .await;
}

async fn an_archive_that_is_off_stores_nothing(kind: Kind) {
    let (weir, _upstream) = start(kind, "", "archive = false").await;
    read(&weir, "One.", 0).await;
    assert_eq!(originals(&weir).await, 0);
}

#[tokio::test]
async fn a_broken_file_fails_no_request_and_is_left_alone() {
    let upstream = Upstream::start(|_| Answer::say("ok")).await;
    let folder = Arc::new(tempfile::tempdir().unwrap());
    let file = folder.path().join("data/weir.db");
    let rubbish = "not a database, ".repeat(999);
    std::fs::create_dir(file.parent().unwrap()).unwrap();
    std::fs::write(&file, &rubbish).unwrap();
    let weir = Weir::start_in(folder, &settings(&upstream, 4000, ""), &[]);
    let mut chat = long_chat(Chat::new(Api::Chat).of("ann"));
    chat.ask(&weir, "One.").await;
    chat.ask(&weir, "Two.").await;
    let seen = upstream.take();
    assert_le!(seen[1].tokens(), 4000);
    assert!(seen[1].extends(&seen[0]));
    assert_eq!(weir.facts("POST", "?user=ann", "x").await.status, 503);
    assert_eq!(
        weir.get("/_weir/readyz").await.json()["store"],
        "unavailable"
    );
    assert_eq!(std::fs::read_to_string(&file).unwrap(), rubbish);
    std::fs::remove_file(&file).unwrap();
    eventually("it recovers", async || {
        weir.facts("POST", "?user=ann", "x").await.status == 200
    })
    .await;
}

#[cfg(unix)]
#[tokio::test]
async fn the_data_is_its_owners_alone() {
    use std::os::unix::fs::PermissionsExt;
    let (weir, upstream) = start(Kind::Sqlite, "", "").await;
    fill(&weir, &upstream, "ann").await;
    assert_eq!(weir.run(&["token", "--create"]).unwrap().trim().len(), 32);
    let files = std::fs::read_dir(weir.file("data"))
        .unwrap()
        .map(|file| file.unwrap().path());
    for file in files.chain([weir.file("data")]) {
        let mode = file.metadata().unwrap().permissions().mode();
        assert_eq!(mode & 0o077, 0, "{file:?}");
    }
}

/// `fixtures/store-1.db` is what format 1 stored for `fill`.
#[tokio::test]
async fn a_store_of_format_1_opens_whole() {
    let (made, upstream) = start(Kind::Sqlite, "", "").await;
    let (mut chat, _) = fill(&made, &upstream, "ann").await;
    let folder = Arc::new(tempfile::tempdir().unwrap());
    std::fs::create_dir(folder.path().join("data")).unwrap();
    std::fs::copy(
        concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/store-1.db"),
        folder.path().join("data/weir.db"),
    )
    .unwrap();
    let weir = Weir::start_in(
        folder,
        &format!(
            "retention.idle = '3650d'\n{}",
            settings(&upstream, 4000, "")
        ),
        &[],
    );
    let id = weir.admin("GET", "conversations").await["data"][0]["id"]
        .as_str()
        .unwrap()
        .to_owned();
    let part = async |name: &str| {
        weir.admin("GET", &format!("conversations/{id}/{name}"))
            .await["data"][0]
            .clone()
    };
    assert_eq!(
        weir.admin(
            "GET",
            &format!(
                "originals/{}",
                part("previews").await["original"].as_str().unwrap()
            )
        )
        .await["text"],
        words(1, 3000)
    );
    chat.ask(&weir, "Still there?").await;
    let text = upstream.last().text();
    assert_contains!(text, part("overviews").await["text"].as_str().unwrap());
    assert_contains!(
        text,
        part("recalls").await["calls"][0]["result"]
            .as_str()
            .unwrap()
    );
    assert_contains!(text, "Fact of ann.");
}

/// Two weirs on one PostgreSQL, before a writer whose notes are never the same twice.
async fn two_replicas() -> ([Weir; 2], Upstream) {
    let upstream = Upstream::start(|seen| {
        Answer::say(&format!(
            "## Goal\nNote {} of {}.",
            fastrand::u32(..),
            seen.purpose()
        ))
    })
    .await;
    let text = format!(
        "{}{}",
        new_store(Kind::Postgres).await,
        settings(&upstream, 4000, "overview = 'model'")
    );
    let replicas = [Weir::start(&text), Weir::start(&text)];
    (replicas, upstream)
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn replicas_share_checkpoints_and_jobs() {
    let (replicas, upstream) = two_replicas().await;
    let mut chat = Chat::agent(Api::Chat).of("ann");
    let mut forwarded = Vec::new();
    for turn in 0..30 {
        chat.user(&words(turn, 300));
        tokio::join!(chat.send(&replicas[0]), chat.send(&replicas[1]));
        let seen = upstream.take();
        assert_eq!(seen[0].body, seen[1].body);
        forwarded.push(seen[0].clone());
        chat.reply(&Turn::say("ok"));
        tokio::join!(replicas[0].finish_jobs(), replicas[1].finish_jobs());
    }
    let breaks = cache_breaks(&forwarded);
    let jobs = (replicas[0].metric("weir_jobs_total").await
        + replicas[1].metric("weir_jobs_total").await) as usize;
    assert_within!(breaks, 3..=5, "{breaks} compactions, {jobs} jobs");
    assert_within!(
        jobs,
        breaks..2 * breaks,
        "{breaks} compactions, {jobs} jobs"
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn replicas_share_rounds_and_facts() {
    let (replicas, upstream) = two_replicas().await;
    let (mut chat, last) = fill(&replicas[0], &upstream, "bob").await;
    chat.ask(&replicas[1], "On the other one.").await;
    assert!(upstream.last().extends(&last));
    replicas[1]
        .facts("POST", "?user=bob", "Edited there.")
        .await;
    chat.ask(&replicas[0], "And back.").await;
    assert_contains!(upstream.last().system(), "Edited there.");
}

#[derive(Clone, Copy, PartialEq)]
enum Link {
    Up,
    Hanging,
    Down,
}

/// Passes connections on to `server` while the link is up.
async fn relay(listener: TcpListener, server: String, state: watch::Receiver<Link>) {
    while let Ok((mut client, _)) = listener.accept().await {
        let mut state = state.clone();
        let server = server.clone();
        tokio::spawn(async move {
            let mut server = TcpStream::connect(server).await.unwrap();
            tokio::select! {
                biased;
                _ = state.wait_for(|link| *link != Link::Up) => {}
                _ = tokio::io::copy_bidirectional(&mut client, &mut server) => {}
            }
            let _ = state.wait_for(|link| *link != Link::Hanging).await;
        });
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_may_stop_or_hang_mid_run() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (link, state) = watch::channel(Link::Up);
    let server = server_url().rsplit('@').next().unwrap().to_owned();
    let store = new_store(Kind::Postgres)
        .await
        .replace(&server, &listener.local_addr().unwrap().to_string());
    tokio::spawn(relay(listener, server, state));
    let upstream = Upstream::start(|_| Answer::say("ok")).await;
    let weir = Weir::start(&format!("{store}{}", settings(&upstream, 4000, "")));
    eventually("it connects", async || {
        weir.metric("weir_store_up").await == 1.0
    })
    .await;
    let (mut chat, _) = fill(&weir, &upstream, "ann").await;
    for fault in [Link::Down, Link::Hanging] {
        link.send(fault).unwrap();
        for turn in 0..12 {
            chat.ask(&weir, &words(turn, 400)).await;
        }
        for seen in upstream.take() {
            assert_le!(seen.tokens(), 4000);
            assert_contains!(seen.system(), "Fact of ann.");
        }
        assert_eq!(weir.metric("weir_store_up").await, 0.0);
        link.send(Link::Up).unwrap();
        eventually("it recovers", async || {
            weir.facts("POST", "?user=ann", &format!("Back {}.", fault as u8))
                .await
                .status
                == 200
        })
        .await;
    }
}

/// `WEIR_TEST_POSTGRES_CA` is the server's certificate.
#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_is_verified_where_the_url_asks_for_it() {
    let folder = tempfile::tempdir().unwrap();
    let store = new_store(Kind::Postgres).await;
    let export = |options: &str| {
        run(
            folder.path(),
            &[
                "export",
                "--store",
                &format!("{}?{options}", store.split('\'').nth(1).unwrap()),
            ],
            &[],
        )
    };
    let root = std::env::var("WEIR_TEST_POSTGRES_CA").unwrap();
    assert!(export("sslmode=require").is_ok());
    assert!(export(&format!("sslmode=verify-full&sslrootcert={root}")).is_ok());
    assert_contains!(export("sslmode=verify-full").unwrap_err(), "certificate");
}

/// A limit on the size of files stands in for a full disk.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_full_disk_fails_no_request() {
    let (weir, upstream) = start(Kind::Sqlite, "", "").await;
    let (mut chat, _) = fill(&weir, &upstream, "ann").await;
    let limit_files = |bytes| {
        rlimit::prlimit(
            weir.process.id() as i32,
            rlimit::Resource::FSIZE,
            Some((bytes, rlimit::INFINITY)),
            None,
        )
        .unwrap()
    };
    limit_files(1024);
    for turn in 0..12 {
        chat.ask(&weir, &words(turn, 400)).await;
    }
    let seen = upstream.take();
    for seen in &seen {
        assert_le!(seen.tokens(), 4000);
        assert_contains!(seen.system(), "Fact of ann.");
    }
    assert_le!(cache_breaks(&seen), 3);
    assert_eq!(weir.facts("POST", "?user=ann", "Lost.").await.status, 503);
    assert_eq!(weir.metric("weir_store_up").await, 0.0);
    limit_files(rlimit::INFINITY);
    eventually("it recovers", async || {
        weir.facts("POST", "?user=ann", "Kept.").await.status == 200
    })
    .await;
    assert_eq!(weir.fact_texts("ann").await, ["Fact of ann.", "Kept."]);
}
