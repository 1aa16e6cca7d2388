//! Erased stays erased, whatever was under way and on whichever replica.

use crate::stores::fill;
use crate::support::stores::*;
use crate::support::*;

crate::on_both_stores!(
    a_request_in_flight_brings_back_no_user,
    a_request_in_flight_brings_back_no_conversation,
    a_request_in_flight_pins_no_deleted_fact,
    another_replica_replays_nothing_of_an_erased_user,
    a_job_on_another_replica_stores_no_fact_of_an_erased_user,
);

/// Runs `erase` while the upstream holds back its reply to `chat`.
async fn meanwhile(weir: &Weir, upstream: &Upstream, chat: &Chat, erase: impl Future) {
    let gate = std::sync::Arc::new(tokio::sync::Notify::new());
    upstream.take();
    upstream.answer([Answer::After(gate.clone(), Turn::say("Noted, the heron."))]);
    let count = weir.metric("weir_requests_total").await;
    tokio::join!(chat.send(weir), async {
        eventually("it is forwarded", async || !upstream.take().is_empty()).await;
        erase.await;
        gate.notify_one();
    });
    eventually("it is counted", async || weir.metric("weir_requests_total").await > count).await;
    weir.admin("GET", "routes").await;
}

async fn a_request_in_flight_brings_back_no_user(kind: Kind) {
    let (weir, upstream) = start(kind, "", "memory = true").await;
    let (other, (mut chat, _)) = (replica_of(&weir), fill(&weir, &upstream, "annabel").await);
    meanwhile(&weir, &upstream, chat.user("I saw a heron."), other.admin("DELETE", "users?user=annabel")).await;
    assert!(!exported(&weir, &[]).await.contains("annabel") && !is_on_disk(&weir, "heron"));
    Chat::new(Api::Chat).of("annabel").ask(&weir, "A new start.").await;
    eventually("later chats are kept", async || exported(&weir, &[]).await.contains("A new start.")).await;
}

async fn a_request_in_flight_brings_back_no_conversation(kind: Kind) {
    let (weir, upstream) = start(kind, "", "").await;
    let mut chat = Chat::new(Api::Chat);
    chat.ask(&weir, "I saw a heron.").await;
    eventually("it is listed", async || weir.admin("GET", "conversations").await["data"][0].is_object()).await;
    let id = weir.admin("GET", "conversations").await["data"][0]["id"].as_str().unwrap().to_owned();
    meanwhile(&weir, &upstream, chat.user("Twice."), weir.admin("DELETE", &format!("conversations/{id}"))).await;
    assert!(!exported(&weir, &[]).await.contains(&id) && !is_on_disk(&weir, "heron"));
}

async fn a_request_in_flight_pins_no_deleted_fact(kind: Kind) {
    let (weir, upstream) = start(kind, "", "").await;
    let other = replica_of(&weir);
    weir.facts("POST", "?user=ann", "Keeps ferrets.").await;
    meanwhile(&weir, &upstream, Chat::new(Api::Chat).of("ann").user("Hi."), other.facts("DELETE", "?user=ann", ""))
        .await;
    assert!(!exported(&weir, &[]).await.contains("ferrets") && !is_on_disk(&weir, "ferrets"));
}

async fn another_replica_replays_nothing_of_an_erased_user(kind: Kind) {
    let (weir, upstream) = start(kind, "", "").await;
    let (mut chat, last) = fill(&weir, &upstream, "ann").await;
    replica_of(&weir).admin("DELETE", "users?user=ann").await;
    chat.ask(&weir, "Who am I?").await;
    let has_round = |seen: &Seen| Value::from(seen.history()).to_string().contains(r#""name":"weir_search""#);
    assert!(has_round(&last) && !has_round(&upstream.last()));
}

async fn a_job_on_another_replica_stores_no_fact_of_an_erased_user(kind: Kind) {
    let (weir, upstream) = start(kind, "", "learn_facts = true\nfacts.idle = '0s'").await;
    let (other, gate) = (replica_of(&weir), std::sync::Arc::new(tokio::sync::Notify::new()));
    let (held, found) = (gate.clone(), r#"{"kind": "entity", "text": "Keeps ferrets.", "quote": "I keep ferrets"}"#);
    upstream.script(move |seen| {
        if seen.purpose().is_empty() { Answer::say("ok") } else { Answer::After(held.clone(), Turn::say(found)) }
    });
    Chat::new(Api::Chat).of("ann").ask(&weir, "I keep ferrets.").await;
    eventually("the job asks", async || !upstream.jobs().is_empty()).await;
    other.admin("DELETE", "users?user=ann").await;
    gate.notify_one();
    weir.finish_jobs().await;
    assert!(!exported(&weir, &[]).await.contains("ferrets"));
}

#[tokio::test]
async fn a_name_with_a_wide_space_is_another_user() {
    let (weir, _upstream) = start(Kind::Sqlite, "", "").await;
    for user in ["ann", "ann\u{3000}", "ann\u{a0}"] {
        Chat::new(Api::Chat).with("user", json!(user)).ask(&weir, "Hi.").await;
    }
    eventually("all are listed", async || weir.admin("GET", "people").await["data"][2].is_object()).await;
    assert_eq!(exported(&weir, &["--user", "ann\u{a0}"]).await.matches("\"conversations\"").count(), 1);
    for name in ["ann%E3%80%80", "+ann%C2%A0"] {
        weir.admin("DELETE", &format!("users?user={name}")).await;
    }
    let left = weir.admin("GET", "people").await;
    assert!(left["data"][0]["user"] == "ann" && left["data"][1].is_null());
}
