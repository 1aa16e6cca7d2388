//! What people can see of memory and take out of it, and what expires.

use crate::memory::{KITCHEN, QUESTION, ann, shown};
use crate::support::stores::*;
use crate::support::*;

crate::on_both_stores!(
    memory_is_listed_searched_and_deleted,
    a_deletion_reaches_the_copies_in_other_chats,
    memory_moves_through_an_export,
    memory_outlives_its_conversation_and_then_expires,
    what_was_used_stays_at_the_size_limit,
    words_that_are_said_again_are_the_latest_and_stay_with_each_chat,
    a_history_that_is_sent_again_is_kept_once,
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

async fn memory_is_listed_searched_and_deleted(kind: Kind) {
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
    let (used, unused) = (
        log(&weir, "oak").await.remove(0),
        log(&weir, "spaniel").await.remove(0),
    );
    assert_eq!(
        [&used["text"], &used["uses"], &used["tags"], &unused["uses"]],
        [
            &json!(KITCHEN),
            &json!(1),
            &json!({"project": "home"}),
            &json!(0)
        ]
    );
    assert!(used["used_at"].is_string() && unused["used_at"].is_null());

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
        (
            by_app("GET", "", "sk-second").await.json()["data"].clone(),
            by_app("DELETE", &id, "sk-second").await.status
        ),
        (json!([]), 404)
    );
    assert_eq!(by_app("DELETE", &id, "sk-first").await.status, 200);
    let command =
        |arguments: &[&str]| weir.run(&[&["memory", "--user", "ann"], arguments].concat());
    assert!(!command(&["list"]).unwrap().contains("oak") && !is_on_disk(&weir, "oak worktops"));
    let found = command(&["search", "spaniel"]).unwrap();
    let id = found.split(' ').next().unwrap();
    let tried = command(&["delete", id, "--dry-run"]).unwrap();
    assert!(tried.starts_with("Would delete 2 passages.\n"), "{tried}");
    assert_eq!(
        command(&["delete", id]).unwrap(),
        tried.replace("Would delete", "Deleted")
    );
    assert!(
        command(&["delete"]).is_err()
            && !shown(&weir, &upstream, &ann(), "What is my spaniel called?")
                .await
                .contains("Biscuit")
    );
    command(&["delete", "--all"]).unwrap();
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
    weir.admin("GET", "routes").await;
    replica_of(&weir)
        .admin("DELETE", &format!("conversations/{source}"))
        .await;
    later.ask(&weir, "Say it again.").await;
    assert!(
        !upstream.last().text().contains("oak")
            && !exported(&weir, &[]).await.contains("oak w")
            && !is_on_disk(&weir, "oak w")
    );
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
    assert!(
        new.run(&["import", "ann.jsonl"])
            .unwrap_err()
            .contains("--key")
    );
    (0..2).for_each(|_| {
        _ = new
            .run(&["import", "ann.jsonl", "--key", "sk-first"])
            .unwrap()
    });
    new.crash_and_restart();
    let texts = async |weir: &Weir| {
        log(weir, "")
            .await
            .iter()
            .map(|one| one["text"].clone())
            .collect::<Vec<_>>()
    };
    assert!(texts(&old).await.len() > 300 && texts(&new).await == texts(&old).await);
    assert!(
        shown(&new, &upstream, &ann(), QUESTION)
            .await
            .contains(KITCHEN)
    );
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
    let [lisbon, porto] =
        ["Lisbon", "Porto"].map(|town| format!("Deliver my parcels to the {town} office."));
    let mut chat = ann();
    for text in [&lisbon, &porto, &lisbon] {
        chat.ask(&weir, text).await;
    }
    let told = shown(&weir, &upstream, &ann(), "Which office gets my parcels?").await;
    assert!(
        told.find("Porto").unwrap() < told.find("Lisbon").unwrap(),
        "{told}"
    );

    let first = log(&weir, "Porto").await[0]["conversation"]
        .as_str()
        .unwrap()
        .to_owned();
    ann()
        .user("I have moved house.")
        .reply(&Turn::say("Where to?"))
        .user(&lisbon)
        .reply(&Turn::say("Fine."))
        .ask(&weir, "Thanks.")
        .await;
    weir.admin("DELETE", &format!("conversations/{first}"))
        .await;
    assert_eq!(
        (
            log(&weir, "Lisbon").await.len(),
            log(&weir, "Porto").await.len()
        ),
        (1, 0)
    );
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
        weir.admin("GET", "routes").await;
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
        assert_eq!(
            (
                left(),
                weir.admin("GET", "memory?user=bob&q=oak").await["data"][0]["text"].clone()
            ),
            (0, json!(KITCHEN))
        );
    }
}
