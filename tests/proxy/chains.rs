//! Responses whose history stays on the upstream's side.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use crate::recall::search;
use crate::support::replies::{data_of, list};
use crate::support::*;

/// An upstream that keeps each response, and what its model read in each call.
#[derive(Clone, Default)]
struct Server {
    stored: Arc<Mutex<HashMap<String, Vec<Value>>>>,
    read: Arc<Mutex<Vec<String>>>,
}

impl Server {
    async fn start(&self) -> (Weir, Upstream) {
        let server = self.clone();
        scripted(3000, "", move |seen| server.answer(seen)).await
    }

    fn answer(&self, seen: &Seen) -> Answer {
        let mut stored = self.stored.lock().unwrap();
        let mut items = match seen.body["previous_response_id"]
            .as_str()
            .map(|id| stored.get(id))
        {
            Some(None) => return Answer::error(400, "Previous response not found."),
            linked => linked.flatten().cloned().unwrap_or_default(),
        };
        items.extend(seen.history().iter().cloned());
        let of_type = |kind: &str| items.iter().filter(|item| item["type"] == kind).count();
        if of_type("function_call") != of_type("function_call_output") {
            return Answer::error(400, "No tool output found.");
        }
        let newest = items[items.len() - 1].to_string();
        let turn = if newest.contains("zebra 7781") && newest.contains("function_call_output") {
            Turn::say("It is 7781.")
        } else if newest.contains("The code?") {
            search("locker")
        } else {
            Turn::say("Noted.")
        };
        self.read.lock().unwrap().push(json!(items).to_string());
        let id = format!("resp_{}", stored.len());
        items.extend(turn.messages(Api::Responses));
        stored.insert(id.clone(), items);
        if seen.body["stream"] == true {
            Answer::events(&turn.events(Api::Responses, &id, &seen.body))
        } else {
            Answer::Raw(
                200,
                Vec::new(),
                turn.whole(Api::Responses, &id, &seen.body).to_string(),
            )
        }
    }

    fn last_read(&self) -> String {
        self.read.lock().unwrap().last().unwrap().clone()
    }
}

/// Sends one message after the reply `link`. Gives the new reply's id, and its text.
async fn say(weir: &Weir, client: &Chat, link: &str, text: &str) -> (String, String) {
    let mut chat = if link.is_empty() {
        client.clone()
    } else {
        client.clone().with("previous_response_id", json!(link))
    };
    let reply = chat.user(text).send(weir).await;
    let whole = data_of(&reply.body)
        .pop()
        .map_or_else(|| reply.json(), |last| last["response"].clone());
    if !link.is_empty() {
        assert_eq!(whole["previous_response_id"], link, "{whole}");
    }
    (
        whole["id"].as_str().unwrap().to_owned(),
        Turn::read(Api::Responses, &reply.body).text,
    )
}

async fn long_chain(weir: &Weir, client: &Chat) -> Vec<String> {
    let mut ids = vec![say(weir, client, "", "Hello.").await.0];
    let secret = format!(
        "{} the locker opens with zebra 7781 {}",
        words(1, 150),
        words(2, 150)
    );
    for text in [secret]
        .into_iter()
        .chain((0..24).map(|turn| words(turn, 300)))
    {
        ids.push(say(weir, client, &ids[ids.len() - 1], &text).await.0);
    }
    ids
}

#[tokio::test]
async fn a_chain_keeps_its_link_until_a_cut() {
    for stream in [false, true] {
        let server = Server::default();
        let (weir, upstream) = server.start().await;
        long_chain(&weir, &Chat::new(Api::Responses).streaming(stream)).await;
        let seen = upstream.take();
        let (linked, whole): (Vec<&Seen>, Vec<&Seen>) = seen[1..]
            .iter()
            .partition(|seen| seen.body["previous_response_id"].is_string());
        assert_gt!(linked.len(), 15);
        for seen in &linked {
            assert_eq!(seen.history().len(), 1);
        }
        assert_ge!(whole.len(), 2);
        for seen in &whole {
            assert!(!seen.overview().is_empty());
        }
        for read in server.read.lock().unwrap().iter() {
            assert_lt!(count(read), 3600);
        }
    }
}

#[tokio::test]
async fn a_chain_leads_on_after_a_hidden_round_and_forks_from_before_its_cut() {
    for stream in [false, true] {
        let server = Server::default();
        let client = Chat::new(Api::Responses).streaming(stream);
        let (mut weir, _upstream) = server.start().await;
        let ids = long_chain(&weir, &client).await;
        let (answered, text) = say(&weir, &client, &ids[25], "The code?").await;
        assert_eq!(text, "It is 7781.");
        weir.crash_and_restart();
        say(&weir, &client, &answered, "Thanks.").await;
        assert_eq!(server.last_read().matches("It is 7781.").count(), 1);
        say(&weir, &client, &ids[1], "Another way.").await;
        let fork = server.last_read();
        assert_contains!(fork, "zebra 7781");
        assert_eq!(fork.matches("Noted.").count(), 2);
        assert_lacks!(fork, "weir-overview");
    }
}

#[tokio::test]
async fn a_link_that_is_unknown_anothers_or_erased_is_relayed() {
    let server = Server::default();
    let client = Chat::new(Api::Responses).of("ann");
    let (weir, upstream) = server.start().await;
    let ids = long_chain(&weir, &client).await;
    let is_relayed = async |client: Chat, link: &str| {
        let mut chat = client.with("previous_response_id", json!(link));
        chat.user(&words(3, 2000)).try_send(&weir).await;
        let seen = upstream.last();
        seen.body["previous_response_id"] == link && list(&seen.body["input"]) == chat.history
    };
    assert!(!is_relayed(client.clone(), &ids[25]).await);
    assert!(is_relayed(client.clone(), "resp_of_another_proxy").await);
    assert!(
        is_relayed(
            client.clone().header("authorization", "Bearer other"),
            &ids[25]
        )
        .await
    );
    assert!(is_relayed(client.clone().of("bob"), &ids[25]).await);
    let private = long_chain(&weir, &client.clone().header("x-weir-memory", "off")).await;
    assert!(is_relayed(client.clone(), &private[25]).await);
    assert_eq!(
        weir.request("DELETE", "/_weir/users?user=ann", &client.headers, "")
            .await
            .status,
        200
    );
    assert!(is_relayed(client, &ids[25]).await);
}

#[tokio::test]
async fn a_fork_keeps_its_history_when_the_other_branch_is_erased() {
    let server = Server::default();
    let client = Chat::new(Api::Responses).of("ann");
    let (weir, _upstream) = server.start().await;
    let ids = long_chain(&weir, &client).await;
    weir.flush().await;
    let trunk = weir.admin("GET", "conversations").await["data"][0]["id"].take();
    let fork = say(&weir, &client, &ids[20], "Another way.").await.0;
    let fork = say(&weir, &client, &fork, "Go on.").await.0;
    weir.admin(
        "DELETE",
        &format!("conversations/{}", trunk.as_str().unwrap()),
    )
    .await;
    assert_eq!(
        say(&weir, &client, &fork, "The code?").await.1,
        "It is 7781."
    );
    assert_contains!(server.last_read(), "weir-overview");
}

#[tokio::test]
async fn a_request_without_input_is_a_link_like_any_other() {
    let server = Server::default();
    let client = Chat::new(Api::Responses);
    let (weir, _upstream) = server.start().await;
    let mut id = say(&weir, &client, "", "Hello.").await.0;
    for link in ["resp_unknown".to_owned(), id.clone()] {
        for body in [
            json!({"model": "m", "previous_response_id": link}),
            json!({"model": "m", "previous_response_id": link, "input": []}),
        ] {
            let reply = weir
                .request(
                    "POST",
                    Api::Responses.path(),
                    &client.headers,
                    body.to_string(),
                )
                .await;
            assert_eq!(reply.status, if link == "resp_unknown" { 400 } else { 200 });
            id = reply.json()["id"].as_str().map_or(id, str::to_owned);
        }
    }
    for turn in 0..15 {
        id = say(&weir, &client, &id, &words(turn, 300)).await.0;
    }
    assert_contains!(server.last_read(), "weir-overview");
}

#[tokio::test]
async fn a_response_that_the_app_deletes_at_the_provider_is_not_kept() {
    let (weir, upstream) = plain(3000, "").await;
    let mut ids = Vec::new();
    for said in ["My diagnosis is zebra fever.", "I keep bees."] {
        let mut chat = Chat::new(Api::Responses).with("user", json!("ann"));
        ids.push(chat.user(said).send(&weir).await.json()["id"].take());
    }
    upstream.answer([Answer::Raw(200, vec![], r#"{"deleted": true}"#.into())]);
    let path = format!("/v1/responses/{}", ids[0].as_str().unwrap());
    let key = [("authorization", "Bearer sk-first".to_owned())];
    assert_eq!(weir.request("DELETE", &path, &key, "").await.status, 200);
    let export = stores::exported(&weir, &[]).await;
    assert_lacks!(export, "zebra");
    assert_eq!(export.matches(r#""kind":"link""#).count(), 1);
}

#[tokio::test]
async fn another_weir_does_not_store_an_erased_chain_again() {
    let (weir, _upstream) = Server::default().start().await;
    let mut previous = Value::Null;
    let mut say = async |text: &str| {
        let mut chat = Chat::new(Api::Responses)
            .of("ann")
            .with("previous_response_id", previous.take());
        previous = chat.user(text).send(&weir).await.json()["id"].take();
    };
    say("My diagnosis is zebra fever.").await;
    for turn in 0..6 {
        say(&words(turn, 700)).await;
    }
    weir.flush().await;
    stores::replica_of(&weir)
        .admin("DELETE", "users?user=ann")
        .await;
    say("Go on.").await;
    assert_lacks!(stores::exported(&weir, &[]).await, "zebra");
}
