//! Listing, deleting and moving memory, and its expiry.

use crate::memory::{KITCHEN, QUESTION, ann, shown};
use crate::support::stores::*;
use crate::support::*;

crate::on_both_stores!(
    a_passage_is_listed_with_its_tags_and_uses,
    an_app_sees_and_deletes_only_its_tenants_passages,
    the_command_searches_and_deletes_one_passage_or_all,
    a_deletion_reaches_the_copies_in_other_chats,
    memory_moves_through_an_export,
    memory_outlives_its_conversation_and_then_expires,
    what_was_used_stays_at_the_size_limit,
    words_that_are_said_again_are_the_latest_and_stay_with_each_chat,
    a_history_that_is_sent_again_is_kept_once
);

/// The passages that hold `query`.
async fn log(weir: &Weir, query: &str) -> Vec<Value> {
    let path = format!(
        "memory?user=ann&limit=500&tenant={}&q={query}",
        tenant(weir).await
    );
    let mut found = weir.admin("GET", &path).await["data"]
        .as_array()
        .unwrap()
        .clone();
    found.retain(|passage| passage["is_related"] != true);
    found
}

async fn tenant(weir: &Weir) -> String {
    weir.facts("POST", "?user=anchor", "Here.").await;
    weir.admin("GET", "users?user=anchor").await["data"][0]["tenant"]
        .as_str()
        .unwrap()
        .into()
}

/// A weir that knows of ann's kitchen, which it has recalled once, and of her spaniel.
async fn with_kitchen_and_spaniel(kind: Kind) -> (Weir, Upstream) {
    let (weir, upstream) = start(kind, "", "memory = true").await;
    ann()
        .header("x-weir-tags", "project=home")
        .user("Hi.")
        .reply(&Turn::say("Hello."))
        .ask(&weir, KITCHEN)
        .await;
    ann().ask(&weir, "My spaniel is called Biscuit.").await;
    shown(
        &weir,
        &upstream,
        &ann().header("x-weir-tags", "project=home"),
        QUESTION,
    )
    .await;
    (weir, upstream)
}

fn memory_command(weir: &Weir, arguments: &[&str]) -> Result<String, String> {
    weir.run(&[&["memory", "--user", "ann"], arguments].concat())
}

async fn a_passage_is_listed_with_its_tags_and_uses(kind: Kind) {
    let (weir, _upstream) = with_kitchen_and_spaniel(kind).await;
    let used = log(&weir, "oak").await.remove(0);
    let unused = log(&weir, "spaniel").await.remove(0);
    assert_eq!(used["text"], json!(KITCHEN));
    assert_eq!(used["uses"], 1);
    assert_eq!(used["tags"], json!({"project": "home"}));
    assert_eq!(unused["uses"], 0);
    assert!(used["used_at"].is_string());
    assert!(unused["used_at"].is_null());
}

async fn an_app_sees_and_deletes_only_its_tenants_passages(kind: Kind) {
    let (weir, _upstream) = with_kitchen_and_spaniel(kind).await;
    let used = log(&weir, "oak").await.remove(0);
    let by_app = async |method: &str, rest: &str, key: &str| {
        weir.request(
            method,
            &format!("/_weir/memory{rest}?user=ann"),
            &[("authorization", format!("Bearer {key}"))],
            "",
        )
        .await
    };
    let id = format!("/{}", used["id"].as_str().unwrap());
    assert_eq!(
        by_app("GET", "", "sk-second").await.json()["data"],
        json!([])
    );
    assert_eq!(by_app("DELETE", &id, "sk-second").await.status, 404);
    assert_eq!(by_app("DELETE", &id, "sk-first").await.status, 200);
    assert_lacks!(memory_command(&weir, &["list"]).unwrap(), "oak");
    assert!(!is_on_disk(&weir, "oak worktops"));
}

async fn the_command_searches_and_deletes_one_passage_or_all(kind: Kind) {
    let (weir, upstream) = with_kitchen_and_spaniel(kind).await;
    weir.flush().await;
    let found = memory_command(&weir, &["search", "spaniel"]).unwrap();
    let id = found.split(' ').next().unwrap();
    let tried = memory_command(&weir, &["delete", id, "--dry-run"]).unwrap();
    assert_starts_with!(tried, "Would delete 2 passages.\n");
    assert_eq!(
        memory_command(&weir, &["delete", id]).unwrap(),
        tried.replace("Would delete", "Deleted")
    );
    assert!(memory_command(&weir, &["delete"]).is_err());
    assert_lacks!(
        shown(&weir, &upstream, &ann(), "What is my spaniel called?").await,
        "Biscuit"
    );
    memory_command(&weir, &["delete", "--all"]).unwrap();
    assert!(log(&weir, "worktops").await.is_empty());
}

async fn a_deletion_reaches_the_copies_in_other_chats(kind: Kind) {
    let (weir, upstream) = start(kind, "", "memory = true").await;
    ann().ask(&weir, KITCHEN).await;
    let source = log(&weir, "oak").await[0]["conversation"]
        .as_str()
        .unwrap()
        .to_owned();
    let mut later = ann();
    upstream.answer([Answer::call("weir_search", json!({"query": "worktops"}))]);
    later.ask(&weir, QUESTION).await;
    assert_eq!(upstream.last().text().matches(KITCHEN).count(), 2);
    weir.flush().await;
    replica_of(&weir)
        .admin("DELETE", &format!("conversations/{source}"))
        .await;
    later.ask(&weir, "Say it again.").await;
    assert_lacks!(upstream.last().text(), "oak");
    assert_lacks!(exported(&weir, &[]).await, "oak w");
    assert!(!is_on_disk(&weir, "oak w"));
}

async fn memory_moves_through_an_export(kind: Kind) {
    let (old, upstream) = start(Kind::Sqlite, "", "memory = true").await;
    let mut chat = ann();
    for turn in 0..150 {
        chat.user(&words(turn, 5))
            .reply(&Turn::say(&format!("Take berth {turn}.")));
    }
    chat.ask(&old, KITCHEN).await;
    let mut new = Weir::start(&format!(
        "{}{}",
        new_store(kind).await,
        settings(&upstream, 4000, "memory = true")
    ));
    std::fs::write(
        new.file("ann.jsonl"),
        exported(&old, &["--user", "ann"]).await,
    )
    .unwrap();
    assert_contains!(new.run(&["import", "ann.jsonl"]).unwrap_err(), "--key");
    for _ in 0..2 {
        new.run(&["import", "ann.jsonl", "--key", "sk-first"])
            .unwrap();
    }
    new.crash_and_restart();
    let texts = async |weir: &Weir| {
        log(weir, "")
            .await
            .iter()
            .map(|one| one["text"].clone())
            .collect::<Vec<_>>()
    };
    assert_gt!(texts(&old).await.len(), 300);
    assert_eq!(texts(&new).await, texts(&old).await);
    assert_contains!(shown(&new, &upstream, &ann(), QUESTION).await, KITCHEN);
}

async fn memory_outlives_its_conversation_and_then_expires(kind: Kind) {
    let (weir, _upstream) = start(kind, "retention.idle = '1s'", "memory = true").await;
    ann().ask(&weir, KITCHEN).await;
    eventually("it is listed", async || {
        exported(&weir, &[]).await.contains("\"conversations\"")
    })
    .await;
    eventually("it expires", async || {
        !exported(&weir, &[]).await.contains("\"conversations\"")
    })
    .await;
    assert_eq!(log(&weir, "").await.len(), 2);
    let settings = std::fs::read_to_string(weir.file("weir.toml")).unwrap();
    std::fs::write(
        weir.file("weir.toml"),
        settings.replace("retention.idle", "retention.memory"),
    )
    .unwrap();
    weir.signal("HUP");
    eventually("memory expires", async || log(&weir, "").await.is_empty()).await;
}

async fn what_was_used_stays_at_the_size_limit(kind: Kind) {
    let (weir, upstream) = start(kind, "retention.memory_per_user = '3KB'", "memory = true").await;
    ann().ask(&weir, KITCHEN).await;
    ann().ask(&weir, "My spaniel is called Biscuit.").await;
    for nth in 0..16 {
        ann().ask(&weir, &words(nth, 60)).await;
        shown(&weir, &upstream, &ann(), QUESTION).await;
    }
    eventually("the unused goes", async || {
        log(&weir, "spaniel").await.is_empty()
    })
    .await;
    assert_eq!(log(&weir, "oak").await.len(), 1);
}

async fn words_that_are_said_again_are_the_latest_and_stay_with_each_chat(kind: Kind) {
    let (weir, upstream) = start(kind, "", "memory = true").await;
    let lisbon = "Deliver my parcels to the Lisbon office.";
    let porto = "Deliver my parcels to the Porto office.";
    let mut chat = ann();
    for text in [lisbon, porto, lisbon] {
        chat.ask(&weir, text).await;
    }
    let told = shown(&weir, &upstream, &ann(), "Which office gets my parcels?").await;
    assert_lt!(
        told.find("Porto").unwrap(),
        told.find("Lisbon").unwrap(),
        "{told}"
    );

    let first = log(&weir, "Porto").await[0]["conversation"]
        .as_str()
        .unwrap()
        .to_owned();
    ann()
        .user("I have moved house.")
        .reply(&Turn::say("Where to?"))
        .user(lisbon)
        .reply(&Turn::say("Fine."))
        .ask(&weir, "Thanks.")
        .await;
    weir.admin("DELETE", &format!("conversations/{first}"))
        .await;
    assert_eq!(log(&weir, "Lisbon").await.len(), 1);
    assert_eq!(log(&weir, "Porto").await.len(), 0);
}

async fn a_history_that_is_sent_again_is_kept_once(kind: Kind) {
    let (weir, upstream) = start(kind, "", "memory = true").await;
    let mut chat = ann();
    for turn in 0..8 {
        upstream.answer([Answer::say(&format!("Take berth {turn}."))]);
        chat.ask(&weir, &words(turn, 20)).await;
        chat.history.drain(..chat.history.len().saturating_sub(6));
    }
    assert_eq!(log(&weir, "").await.len(), 16);
}

#[tokio::test]
async fn an_erasure_of_few_or_of_many_passages_leaves_none_of_their_terms_on_disk() {
    for turns in [0, 100] {
        let (weir, _upstream) = start(Kind::Sqlite, "", "memory = true").await;
        Chat::new(Api::Chat)
            .of("bob")
            .talk(20, 40)
            .ask(&weir, KITCHEN)
            .await;
        ann()
            .talk(turns, 40)
            .ask(
                &weir,
                "Zanzibar xylophones quiver beside marzipan obelisks.",
            )
            .await;
        weir.flush().await;
        let Backdoor::Sqlite(store) = Backdoor::open(&weir).await else {
            unreachable!()
        };
        let terms: String = store
            .query_row(
                "SELECT terms FROM passages WHERE words LIKE 'Zanzibar%'",
                [],
                |row| row.get(0),
            )
            .unwrap();
        // The index leaves out what a term shares with the one before it.
        let left = || {
            terms
                .split(' ')
                .filter(|term| is_on_disk(&weir, &term[2..]))
                .count()
        };
        assert_eq!(left(), 11, "six stems, and the roots of five");
        weir.admin("DELETE", "users?user=ann").await;
        assert_eq!(left(), 0);
        assert_eq!(
            weir.admin("GET", "memory?user=bob&q=oak").await["data"][0]["text"],
            json!(KITCHEN)
        );
    }
}
