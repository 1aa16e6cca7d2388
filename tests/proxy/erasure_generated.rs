//! Generated chats and erasures, checked against a model of what has to stay and what has to go.
//! Each message has a code of its own, as in `zq7x`. Each case is a seed, which a failure names.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use fastrand::Rng;
use tokio::sync::Notify;

use crate::support::replies::list;
use crate::support::stores::*;
use crate::support::*;

crate::on_both_stores!(
    nothing_erased_stays_and_nothing_else_goes,
    erased_words_stay_out_of_echoes_titles_imports_and_old_histories
);

/// Requests with hidden searches, jobs for notes, and erasures while a round is under way.
async fn nothing_erased_stays_and_nothing_else_goes(kind: Kind) {
    for seed in 0..generated_cases() {
        let (weir, upstream) = start(kind, "", "memory = true\noverview = 'model'").await;
        let mut random = Rng::with_seed(seed);
        let mut model = Model::default();
        upstream.script(|seen| match seen.purpose() {
            "" => Answer::say("ok"),
            _ => Answer::say(&format!(
                "## Key facts: APPEND\n- Saw {}.",
                codes_in(&seen.text()).join(" ")
            )),
        });
        for step in 0..60 {
            let place = format!("seed {seed}, step {step}");
            model
                .step(&weir, &upstream, &mut random, step, &place)
                .await;
        }
        weir.finish_jobs().await;
        assert_gt!(model.erased.len(), 3, "seed {seed} tries too little");
        assert!(!upstream.jobs().is_empty(), "seed {seed} has no job");
        model.check_export(&exported(&weir, &[]).await, seed);
    }
}

/// The model repeats all that it is shown, and each client goes on sending its history after an
/// erasure.
async fn erased_words_stay_out_of_echoes_titles_imports_and_old_histories(kind: Kind) {
    for seed in 0..generated_cases() {
        let (weir, upstream) = start(kind, "", "memory = true").await;
        upstream.script(repeat_newest_codes);
        let mut random = Rng::with_seed(seed);
        let mut imports = Vec::new();
        let mut chats = Api::ALL.map(|api| Chat::new(api).of("ann"));
        let mut kept = Vec::new();
        let mut erased = Vec::new();
        for step in 0..30 {
            let said = format!("The locker has the code zq{step}x.");
            if step % 5 == 4 {
                let message =
                    json!({"role": "user", "content": said, "time": "2024-01-01T00:00:00Z"});
                imports.push(json!({"messages": [message]}).to_string());
            } else {
                random.choice(&mut chats).unwrap().ask(&weir, &said).await;
            }
            for import in &imports {
                as_anns_app(&weir, "POST", "memory?user=ann", import).await;
            }
            kept.push(said);
            if random.usize(..4) == 0 {
                let gone = erase_something_of_anns(&weir, &mut random).await;
                erased.extend(kept.extract_if(.., |said| gone.contains(&json!(said))));
            }
            check_anns_memory(&weir, &kept, &erased, &format!("seed {seed}, step {step}")).await;
        }
        assert_gt!(erased.len(), 2, "seed {seed} tries too little");
    }
}

/// One of four people: two tenants have the same two names each.
#[derive(Clone, Copy, PartialEq)]
struct Person(usize);

impl Person {
    fn name(self) -> String {
        format!("u{}", self.0 % 2)
    }

    fn key(self) -> String {
        format!("Bearer sk-{}", self.0 / 2)
    }

    async fn passages(self, weir: &Weir) -> Vec<Value> {
        let path = format!("/_weir/memory?limit=500&user={}", self.name());
        let reply = weir
            .request("GET", &path, &[("authorization", self.key())], "")
            .await;
        reply.json()["data"].as_array().unwrap().clone()
    }
}

/// A client's chat, with the codes that it has said.
struct Talker {
    chat: Chat,
    person: Person,
    codes: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Scope {
    User,
    Conversation,
    Passage,
}

/// An erasure of a talker's first passage, of its conversation or of its user.
struct Erasure {
    talker: usize,
    person: Person,
    passage: Value,
    scope: Scope,
}

impl Erasure {
    fn conversation(&self) -> &str {
        self.passage["conversation"].as_str().unwrap()
    }

    async fn run(&self, weir: &Weir) {
        let conversation = format!("conversations/{}", self.conversation());
        let tenant = weir.admin("GET", &conversation).await["tenant"].take();
        let whose = format!(
            "?user={}&tenant={}",
            self.person.name(),
            tenant.as_str().unwrap()
        );
        let path = match self.scope {
            Scope::User => format!("users{whose}"),
            Scope::Conversation => conversation,
            Scope::Passage => format!("memory/{}{whose}", self.passage["id"].as_str().unwrap()),
        };
        weir.admin("DELETE", &path).await;
    }
}

#[derive(Debug)]
struct Erased {
    code: String,
    /// An erased passage leaves the rest of its conversation, which may still hold its code.
    may_stay_in: Option<String>,
}

/// The chats that go on, and the codes that the store must and must not hold.
#[derive(Default)]
struct Model {
    talkers: Vec<Talker>,
    kept: Vec<String>,
    erased: Vec<Erased>,
}

impl Model {
    /// One talker says a new code, and sometimes another's words are erased meanwhile.
    async fn step(
        &mut self,
        weir: &Weir,
        upstream: &Upstream,
        random: &mut Rng,
        step: usize,
        place: &str,
    ) {
        if self.talkers.len() < 6 {
            let person = Person(random.usize(..4));
            let chat = Chat::new(Api::ALL[step % 3])
                .of(&person.name())
                .header("authorization", &person.key());
            self.talkers.push(Talker {
                chat,
                person,
                codes: Vec::new(),
            });
        }
        let speaker = random.usize(..self.talkers.len());
        let erasure = self.choose_erasure(weir, random).await;
        let code = format!("zq{step}x");
        let text = format!("My locker code is {code}. {}", words(step, 700));
        self.talkers[speaker].codes.push(code.clone());
        self.kept.push(code);
        let speakers_codes = self.talkers[speaker].codes.clone();

        let chat = &mut self.talkers[speaker].chat;
        let before_erasure = ask_across(weir, upstream, chat, &text, erasure.as_ref()).await;
        self.check_none_is_shown(&before_erasure, &[], place);
        if let Some(erasure) = erasure {
            self.apply(&erasure);
            if erasure.scope == Scope::User {
                for passage in erasure.person.passages(weir).await {
                    assert!(
                        codes_in(passage["text"].as_str().unwrap()).is_empty(),
                        "{place}: {passage}"
                    );
                }
            }
        }
        // The speaker's own request still carries its history, erased or not.
        self.check_none_is_shown(&upstream.take(), &speakers_codes, place);
        self.kept
            .retain(|code| self.erased.iter().all(|erased| erased.code != *code));
        self.kept
            .retain(|code| is_said_by_any(&self.talkers, code) || !speakers_codes.contains(code));
    }

    async fn choose_erasure(&self, weir: &Weir, random: &mut Rng) -> Option<Erasure> {
        let talker = random.usize(..self.talkers.len());
        let person = self.talkers[talker].person;
        let first_code = self.talkers[talker].codes.first();
        let passage = person.passages(weir).await.into_iter().find(|passage| {
            first_code.is_some_and(|code| passage["text"].as_str().unwrap().contains(code))
        });
        let is_due = passage.is_some() && random.usize(..4) == 0;
        let scope = [Scope::User, Scope::Conversation, Scope::Passage][random.usize(..3)];
        if !is_due {
            return None;
        }
        Some(Erasure {
            talker,
            person,
            passage: passage?,
            scope,
        })
    }

    /// Ends the chats that an erasure has touched, and notes the codes that went.
    fn apply(&mut self, erasure: &Erasure) {
        let mut ended = vec![self.talkers.remove(erasure.talker)];
        let mut may_stay_in = None;
        match erasure.scope {
            Scope::User => {
                ended.extend(
                    self.talkers
                        .extract_if(.., |talker| talker.person == erasure.person),
                );
                self.kept.retain(|code| is_said_by_any(&self.talkers, code));
            }
            Scope::Conversation => {}
            Scope::Passage => {
                ended[0].codes.truncate(1);
                may_stay_in = Some(erasure.conversation().to_owned());
            }
        }
        for code in ended.into_iter().flat_map(|talker| talker.codes) {
            self.erased.push(Erased {
                code,
                may_stay_in: may_stay_in.clone(),
            });
        }
    }

    fn check_none_is_shown(&self, calls: &[Seen], excused: &[String], place: &str) {
        for text in calls.iter().map(Seen::text) {
            for erased in &self.erased {
                if !excused.contains(&erased.code) {
                    assert_lacks!(text, &erased.code, "{place}");
                }
            }
        }
    }

    fn check_export(&self, export: &str, seed: u64) {
        for erased in &self.erased {
            for row in export.lines() {
                if !erased
                    .may_stay_in
                    .as_ref()
                    .is_some_and(|id| row.contains(id))
                {
                    assert_lacks!(row, &erased.code, "seed {seed}");
                }
            }
        }
        let passages: String = export
            .lines()
            .filter(|row| row.contains("\"passages\""))
            .collect();
        for code in &self.kept {
            assert_contains!(codes_in(&passages), &code.as_str(), "seed {seed}");
        }
    }
}

fn is_said_by_any(talkers: &[Talker], code: &String) -> bool {
    talkers.iter().any(|talker| talker.codes.contains(code))
}

/// Asks with two hidden searches, and runs `erasure` while the second is held back. Gives the calls
/// that the upstream got before that.
async fn ask_across(
    weir: &Weir,
    upstream: &Upstream,
    chat: &mut Chat,
    text: &str,
    erasure: Option<&Erasure>,
) -> Vec<Seen> {
    let gate = Arc::new(Notify::new());
    let search = |id| Turn::default().call(id, "weir_search", json!({"query": "locker code"}));
    weir.finish_jobs().await;
    upstream.answer([
        Answer::Turn(search("a")),
        Answer::After(gate.clone(), search("b")),
    ]);
    let mut calls = Vec::new();
    let meanwhile = async {
        eventually("the round is under way", async || {
            calls.extend(upstream.take());
            calls.len() >= 2
        })
        .await;
        if let Some(erasure) = erasure {
            erasure.run(weir).await;
        }
        gate.notify_one();
    };
    tokio::join!(chat.ask(weir, text), meanwhile);
    calls
}

fn codes_in(text: &str) -> Vec<&str> {
    static CODE: LazyLock<regex::Regex> = LazyLock::new(|| regex::Regex::new("zq[0-9]+x").unwrap());
    CODE.find_iter(text).map(|code| code.as_str()).collect()
}

/// Repeats the codes of the newest message, and of the passages that weir brought for it.
fn repeat_newest_codes(seen: &Seen) -> Answer {
    let newest = seen.history().last().unwrap().to_string();
    let mut reply = String::new();
    for code in BTreeSet::from_iter(codes_in(&newest)) {
        reply += &format!("Your locker has the code {code}. ");
    }
    Answer::say(&reply)
}

async fn as_anns_app(weir: &Weir, method: &str, path: &str, body: &str) -> Reply {
    let key = [("authorization", "Bearer sk-first".to_owned())];
    weir.request(method, &format!("/_weir/{path}"), &key, body.to_owned())
        .await
}

/// Erases ann, one of her conversations or one of her passages. Gives the texts that have to go.
async fn erase_something_of_anns(weir: &Weir, random: &mut Rng) -> Vec<Value> {
    let listed = weir.admin("GET", "memory?user=ann&limit=500").await;
    let hers: Vec<&Value> = list(&listed["data"])
        .iter()
        .filter(|passage| passage["voice"] == "user")
        .collect();
    let named = random.choice(&hers).unwrap();
    let conversation = named["conversation"].as_str().unwrap();
    let id = named["id"].as_str().unwrap();
    // All the passages that go have this field in common with the named one.
    let (path, field) = match random.usize(..5) {
        0 => ("users?user=ann".to_owned(), "voice"),
        1 => (format!("conversations/{conversation}"), "conversation"),
        _ => (format!("memory/{id}?user=ann"), "id"),
    };
    assert_eq!(as_anns_app(weir, "DELETE", &path, "").await.status, 200);
    let gone = hers.iter().filter(|passage| passage[field] == named[field]);
    gone.map(|passage| passage["text"].clone()).collect()
}

async fn check_anns_memory(weir: &Weir, kept: &[String], erased: &[String], place: &str) {
    let memory = as_anns_app(weir, "GET", "memory?user=ann&limit=500", "")
        .await
        .body;
    let titles = weir.admin("GET", "conversations").await.to_string();
    for code in codes_in(&erased.concat()) {
        assert_lacks!(memory, code, "{place}");
        assert_lacks!(titles, code, "{place}");
    }
    for said in kept {
        assert_contains!(memory, said, "{place}");
    }
}
