//! An erasure takes exactly what was named and what goes with it, whatever else happens meanwhile.
//!
//! The test keeps a model of the store. Two replicas erase at once, one is sometimes killed within
//! an erasure, and all rows that the model still has must be there byte for byte.

use std::collections::{BTreeMap, BTreeSet};

use tokio::io::AsyncWriteExt;

use crate::support::stores::*;
use crate::support::*;

crate::on_both_stores!(overlapping_erasures_and_kills_take_exactly_what_was_named);

const USERS: [&str; 2] = ["ann", "bea"];
const KEY: &str = "Bearer sk-first";

/// A user's message with its reply, and the fact that was learned from it.
#[derive(Clone)]
struct Said {
    user: &'static str,
    conversation: String,
    text: String,
    reply: String,
    fact: Option<String>,
}

/// The rows of an export that hold a passage, a fact or a conversation, each under its own name.
type Rows = BTreeMap<String, Value>;

/// A deletion, with the names of the rows that it has to take.
struct Erasure {
    path: String,
    takes: BTreeSet<String>,
    /// The passage through which it reaches the rest, unless it takes a whole user or conversation.
    through: Option<String>,
}

impl Erasure {
    /// The rows that are certain to be gone if this erasure comes second.
    fn certain_after(&self, first: &Self) -> BTreeSet<String> {
        match &self.through {
            Some(passage) if first.takes.contains(passage) => first.takes.clone(),
            _ => &first.takes | &self.takes,
        }
    }
}

fn assert_same(found: &Rows, expected: &Rows, context: &str) {
    for name in found.keys().chain(expected.keys()) {
        assert_eq!(found.get(name), expected.get(name), "{name}, at {context}");
    }
}

async fn overlapping_erasures_and_kills_take_exactly_what_was_named(kind: Kind) {
    for seed in 0..generated_cases() {
        let mut random = fastrand::Rng::with_seed(seed);
        let (first, upstream) = start(
            kind,
            "",
            "memory = true\nlearn_facts = true\nfacts.kinds = []",
        )
        .await;
        let mut replicas = [replica_of(&first), first];
        let mut all_said = Vec::new();
        for round in 0..6 {
            for chat in 0..4 {
                let weir = &replicas[chat % 2];
                all_said.extend(talk(weir, &upstream, &mut random, round * 10 + chat).await);
            }
            let place = format!("seed {seed}, round {round}");
            if round % 2 == 0 {
                check_two_at_once(&replicas, &mut random, &all_said, &place).await;
            } else {
                check_a_killed_one(&mut replicas, &mut random, &all_said, &place).await;
            }
        }
    }
}

/// Each replica erases something at the same time.
async fn check_two_at_once(
    replicas: &[Weir; 2],
    random: &mut fastrand::Rng,
    all_said: &[Said],
    place: &str,
) {
    let mut expected = rows(replicas).await;
    let one = erasure(random, &expected, all_said);
    let other = erasure(random, &expected, all_said);
    let statuses: [u16; 2] = tokio::join!(
        delete(&replicas[0], &one.path),
        delete(&replicas[1], &other.path)
    )
    .into();
    let context = format!("{place}: {} and {} gave {statuses:?}", one.path, other.path);
    let after = rows(replicas).await;
    // Either may come second, and find what it names, or the link to its copies, already gone.
    assert_contains!(statuses, &200, "{context}");
    let certain = &one.certain_after(&other) & &other.certain_after(&one);
    expected.retain(|name, _| {
        let may_go = one.takes.contains(name) || other.takes.contains(name);
        !certain.contains(name) && (!may_go || after.contains_key(name))
    });
    assert_same(&after, &expected, &context);
}

/// An erasure whose replica is killed is either whole, or was not begun.
async fn check_a_killed_one(
    replicas: &mut [Weir; 2],
    random: &mut fastrand::Rng,
    all_said: &[Said],
    place: &str,
) {
    let mut expected = rows(replicas).await;
    let killed = erasure(random, &expected, all_said);
    kill_within(&mut replicas[0], &killed.path, random.usize(..4)).await;
    let after = rows(replicas).await;
    if after != expected {
        expected.retain(|name, _| !killed.takes.contains(name));
    }
    assert_same(&after, &expected, &format!("{place}: {}", killed.path));
}

/// One chat. Its messages differ from others in a sign or a word, and some are exact copies.
async fn talk(
    weir: &Weir,
    upstream: &Upstream,
    random: &mut fastrand::Rng,
    number: usize,
) -> Vec<Said> {
    let user = USERS[random.usize(..2)];
    let mut chat = Chat::new(Api::Chat).of(user);
    let mut texts = vec![format!("Open case {number}.")];
    let doses = ["1.5", "15", "-15", "51"];
    texts.extend(
        random
            .choose_multiple(doses, 2)
            .iter()
            .map(|dose| format!("Tom takes {dose} mg daily.")),
    );
    let mut all = Vec::new();
    for (nth, text) in texts.into_iter().enumerate() {
        let reply = format!("Tom should see doctor {number}x{nth} about his mg.");
        let fact = (nth > 0 && random.bool()).then(|| format!("Has prescription {number}x{nth}."));
        let remember = fact
            .as_ref()
            .map(|fact| Answer::call("weir_remember", json!({"text": fact, "quote": text})));
        upstream.answer(remember.into_iter().chain([Answer::say(&reply)]));
        let answer = chat.user(&text).send(weir).await;
        chat.reply(&Turn::say(&reply));
        let conversation = answer.header("x-weir-conversation").to_owned();
        all.push(Said {
            user,
            conversation,
            text,
            reply,
            fact,
        });
    }
    all
}

fn passage_name(conversation: &str, text: &str) -> String {
    format!("passage {conversation} {text}")
}

impl Said {
    fn passages(&self) -> [String; 2] {
        [&self.text, &self.reply].map(|text| passage_name(&self.conversation, text))
    }

    fn fact_name(&self) -> Option<String> {
        self.fact.as_ref().map(|fact| format!("fact {fact}"))
    }

    fn conversation_name(&self) -> String {
        format!("conversation {}", self.conversation)
    }
}

/// Picks a user, a conversation, a passage or a fact, with the rows that by design go with it.
fn erasure(random: &mut fastrand::Rng, rows: &Rows, all_said: &[Said]) -> Erasure {
    let stored: Vec<&Said> = all_said
        .iter()
        .filter(|said| rows.contains_key(&said.passages()[0]))
        .collect();
    let named = *random.choice(&stored).unwrap();
    let user = named.user;
    let theirs = all_said.iter().filter(|said| said.user == user);
    let copies = theirs.clone().filter(|said| said.text == named.text);
    let fact = named.fact_name().filter(|name| rows.contains_key(name));
    let mut takes = BTreeSet::new();
    let path = match (random.usize(..8), fact) {
        (0, _) => {
            for said in theirs {
                takes.extend(
                    said.passages()
                        .into_iter()
                        .chain(said.fact_name())
                        .chain([said.conversation_name()]),
                );
            }
            format!("users?user={user}")
        }
        (1 | 2, _) => {
            takes.extend(
                theirs
                    .filter(|said| said.conversation == named.conversation)
                    .flat_map(Said::passages),
            );
            takes.insert(named.conversation_name());
            format!("conversations/{}", named.conversation)
        }
        (3 | 4, Some(fact)) => {
            takes.extend(copies.flat_map(Said::passages));
            takes.insert(fact.clone());
            format!("facts/{}?user={user}", rows[&fact]["id"].as_str().unwrap())
        }
        _ => {
            takes.extend(
                copies.flat_map(|said| said.passages().into_iter().chain(said.fact_name())),
            );
            format!("memory/{}?user={user}", rows[&named.passages()[0]]["id"])
        }
    };
    takes.retain(|name| rows.contains_key(name));
    let is_whole = path.starts_with("users") || path.starts_with("conversations");
    let through = (!is_whole).then(|| named.passages()[0].clone());
    Erasure {
        path,
        takes,
        through,
    }
}

async fn rows(replicas: &[Weir; 2]) -> Rows {
    replicas[0].flush().await;
    let mut rows = Rows::new();
    for line in exported(&replicas[1], &[]).await.lines() {
        let mut row: Value = serde_json::from_str(line).unwrap();
        let text = |field: &str| row[field].as_str().unwrap().to_owned();
        match row["table"].as_str() {
            Some("passages") => {
                rows.insert(passage_name(&text("conversation"), &text("words")), row);
            }
            Some("conversations") => {
                let name = format!("conversation {}", text("id"));
                // A title is its chat's first passage, and goes with that.
                row["title"].take();
                rows.insert(name, row);
            }
            Some("profiles") => {
                for fact in row["body"]["facts"].as_array().unwrap() {
                    rows.insert(
                        format!("fact {}", fact["text"].as_str().unwrap()),
                        fact.clone(),
                    );
                }
            }
            _ => {}
        }
    }
    rows
}

async fn delete(weir: &Weir, path: &str) -> u16 {
    weir.request(
        "DELETE",
        &format!("/_weir/{path}"),
        &[("authorization", KEY.into())],
        "",
    )
    .await
    .status
}

/// Kills weir after it has answered this many other requests beside the erasure.
async fn kill_within(weir: &mut Weir, path: &str, requests: usize) {
    let mut stream = tokio::net::TcpStream::connect(&weir.address).await.unwrap();
    let request =
        format!("DELETE /_weir/{path} HTTP/1.1\r\nhost: 127.0.0.1\r\nauthorization: {KEY}\r\n\r\n");
    stream.write_all(request.as_bytes()).await.unwrap();
    for _ in 0..requests {
        weir.admin("GET", "people").await;
    }
    weir.crash_and_restart();
}
