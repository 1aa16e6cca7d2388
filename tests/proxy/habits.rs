//! Apps that rewrite their history: wrappers, notes at a depth, windows, prefills and shared
//! starters. Each chat stays one conversation, and is shown nothing of another.

use std::collections::BTreeSet;

use fastrand::Rng;

use crate::support::stores::{self, Kind};
use crate::support::*;

crate::in_every_format!(each_chat_is_one_conversation_and_sees_no_other);
crate::on_both_stores!(a_named_chat_is_erased_by_its_name);

const STARTER: &str = "What can you do?";
const TURNS: usize = 14;

#[derive(Clone, Copy, Debug)]
enum Habit {
    Plain,
    /// Sources stand around the newest question alone.
    Wrapper,
    /// A note stands before this many of the last turns.
    Note(usize),
    /// Only this many earlier turns are sent.
    Window(usize),
    /// The app writes the first word of each reply.
    Prefill,
}

/// One visitor of an app. All that is said in the chat carries the visitor's mark.
struct Visitor {
    blank: Chat,
    habit: Habit,
    mark: String,
    turns: Vec<(String, String)>,
    ids: BTreeSet<String>,
}

impl Visitor {
    fn new(blank: Chat, habit: Habit, number: usize) -> Self {
        Self {
            blank,
            habit,
            mark: format!("visitor{number}x"),
            turns: Vec::new(),
            ids: BTreeSet::new(),
        }
    }

    fn request(&self, question: &str) -> Chat {
        let mut chat = self.blank.clone();
        let length = self.turns.len();
        for (turn, (asked, answer)) in self.turns.iter().enumerate() {
            match self.habit {
                Habit::Window(size) if turn + size < length => continue,
                Habit::Note(depth) if turn + depth == length => {
                    chat.user(&format!("[Keep it slow.] {asked}"))
                }
                _ => chat.user(asked),
            };
            chat.reply(&Turn::say(answer));
        }
        match self.habit {
            Habit::Wrapper => chat.user(&format!(
                "<context>{}</context>\n{question}",
                words(length, 80)
            )),
            Habit::Prefill => chat.user(question).reply(&Turn::say("Well,")),
            _ => chat.user(question),
        };
        chat
    }

    /// Returns the reply that weir gave.
    async fn talk(&mut self, weir: &Weir, upstream: &Upstream, searches: bool) -> Reply {
        let turn = self.turns.len();
        let question = match turn {
            0 => STARTER.to_owned(),
            _ => format!("{} asks {}", self.mark, words(turn, 200)),
        };
        let answer = format!(" {} is told {}", self.mark, words(turn + 50, 200));
        let query = json!({"query": self.mark});
        let said = answer.clone();
        let calls = std::sync::atomic::AtomicUsize::new(0);
        upstream.script(move |seen| {
            let is_first_call = calls.fetch_add(1, std::sync::atomic::Ordering::Relaxed) == 0;
            if searches && is_first_call && seen.tools().contains(&"weir_search") {
                Answer::call("weir_search", query.clone())
            } else {
                Answer::say(&said)
            }
        });
        let reply = self.request(&question).send(weir).await;
        self.ids
            .insert(reply.header("x-weir-conversation").to_owned());
        let prefill = if matches!(self.habit, Habit::Prefill) {
            "Well,"
        } else {
            ""
        };
        self.turns.push((question, format!("{prefill}{answer}")));
        reply
    }
}

async fn each_chat_is_one_conversation_and_sees_no_other(api: Api) {
    for seed in 0..generated_cases().div_ceil(2) {
        let mut random = Rng::with_seed(seed * 3 + api as u64);
        let (weir, upstream) = plain(4000, "").await;
        let mut habits = vec![
            Habit::Plain,
            Habit::Wrapper,
            Habit::Note(random.usize(1..4)),
            Habit::Window(random.usize(1..12)),
        ];
        // Gemini takes no request that ends on the model's turn.
        if !matches!(Dialect::spoken(), Some(Dialect::Gemini)) {
            habits.push(Habit::Prefill);
        }
        let mut visitors = Vec::new();
        for (number, habit) in habits.into_iter().enumerate() {
            visitors.push(Visitor::new(
                Chat::new(api).streaming(random.bool()),
                habit,
                number,
            ));
        }
        for _ in 0..TURNS {
            random.shuffle(&mut visitors);
            for visitor in &mut visitors {
                let searches = random.usize(..4) == 0 && !matches!(visitor.habit, Habit::Prefill);
                visitor.talk(&weir, &upstream, searches).await;
                for seen in upstream.take() {
                    let others = seen.text().replace(&visitor.mark, "");
                    assert!(
                        !others.contains("visitor"),
                        "seed {seed}: {:?} saw another chat",
                        visitor.habit
                    );
                }
            }
        }
        for visitor in &visitors {
            assert_eq!(visitor.ids.len(), 1, "seed {seed}: {:?}", visitor.habit);
        }
        let all: BTreeSet<&String> = visitors.iter().flat_map(|visitor| &visitor.ids).collect();
        assert_eq!(all.len(), visitors.len(), "seed {seed}");
    }
}

#[tokio::test]
async fn a_crowd_that_clicks_one_starter_keeps_its_ids() {
    let (weir, upstream) = plain(4000, "").await;
    let mut crowd: Vec<Visitor> = (0..20)
        .map(|number| Visitor::new(Chat::new(Api::Chat), Habit::Plain, number))
        .collect();
    for _ in 0..2 {
        for visitor in &mut crowd {
            visitor.talk(&weir, &upstream, false).await;
        }
    }
    for visitor in &crowd {
        assert_eq!(visitor.ids.len(), 1, "{}", visitor.mark);
    }
}

#[tokio::test]
async fn two_chats_with_one_stock_answer_are_not_merged() {
    let stock = words(1, 60);
    let answer = stock.clone();
    let (weir, _upstream) = scripted(4000, "", move |_| Answer::say(&answer)).await;
    let mut ids = Vec::new();
    for opening in ["Sources. Where is my parcel?", "Sources. Where is my bill?"] {
        let reply = Chat::new(Api::Chat).user(opening).send(&weir).await;
        ids.push(reply.header("x-weir-conversation").to_owned());
    }
    let mut first = Chat::new(Api::Chat);
    let reply = first
        .user("Where is my parcel?")
        .reply(&Turn::say(&stock))
        .user("Thanks.")
        .send(&weir)
        .await;
    assert_ne!(reply.header("x-weir-conversation"), ids[1]);
}

#[tokio::test]
async fn a_note_at_a_depth_keeps_its_overview_between_cuts() {
    let (weir, upstream) = plain(6000, "").await;
    let mut visitor = Visitor::new(Chat::new(Api::Chat), Habit::Note(2), 0);
    let mut overviews = BTreeSet::new();
    for _ in 0..40 {
        visitor.talk(&weir, &upstream, false).await;
        overviews.insert(upstream.last().overview());
    }
    assert_within!(overviews.len(), 2..10);
}

#[tokio::test]
async fn a_sliding_window_keeps_its_id_over_a_restart_and_all_of_its_memory() {
    let (mut weir, upstream) = plain(8000, "memory = true").await;
    let mut visitor = Visitor::new(Chat::new(Api::Chat).of("ann"), Habit::Window(3), 0);
    for turn in 0..9 {
        if turn == 7 {
            weir.settle_and_crash().await;
        }
        visitor.talk(&weir, &upstream, false).await;
    }
    assert_eq!(visitor.ids.len(), 1);
    let log = weir
        .admin("GET", "memory?user=ann&limit=200")
        .await
        .to_string();
    for (question, _) in &visitor.turns[1..] {
        assert_contains!(log, &question[..40]);
    }
}

#[tokio::test]
async fn a_chat_is_not_told_its_own_first_question() {
    let question = "My green lamp from order 7781 flickers at the switch.";
    let (weir, upstream) = plain(8000, "memory = true").await;
    let wrapped = format!(
        "Answer from this.\n<context>{}</context>\n{question}",
        words(1, 300)
    );
    Chat::new(Api::Chat).of("ann").ask(&weir, &wrapped).await;
    let mut chat = Chat::new(Api::Chat).of("ann");
    chat.user(question)
        .reply(&Turn::say("ok"))
        .ask(&weir, "Can the switch of the green lamp be mended?")
        .await;
    assert_lacks!(upstream.last().text(), "<weir-memory>");
}

async fn id_of(weir: &Weir, user: &str, name: &str, question: &str) -> String {
    let mut chat = Chat::new(Api::Chat)
        .of(user)
        .header("x-weir-conversation", name);
    let reply = chat.user(question).send(weir).await;
    reply.header("x-weir-conversation").to_owned()
}

async fn a_named_chat_is_erased_by_its_name(kind: Kind) {
    let (weir, _upstream) = stores::start(kind, "", "memory = true").await;
    let hers = id_of(&weir, "ann", "chat 1", "My canoe is called Juniper.").await;
    assert_eq!(
        id_of(&weir, "ann", "chat 1", "My kiln is a Rohde.").await,
        hers
    );
    assert_eq!(
        id_of(&weir, "ann", &hers, "My bees swarmed in May.").await,
        hers
    );
    assert_ne!(
        id_of(&weir, "bob", "chat 1", "My sledge is called Thistle.").await,
        hers
    );
    weir.counted(4).await;
    assert_eq!(
        weir.admin("GET", "conversations/chat%201?user=ann").await["requests"],
        3
    );
    assert_contains!(
        weir.admin("GET", "memory?user=ann").await.to_string(),
        "Juniper"
    );

    let tenant = weir.admin("GET", &format!("conversations/{hers}")).await["tenant"].take();
    weir.admin("DELETE", "conversations/chat%201?user=ann")
        .await;
    let her_memory = format!("memory?user=ann&tenant={}", tenant.as_str().unwrap());
    assert_eq!(weir.admin("GET", &her_memory).await["data"], json!([]));
    assert_contains!(
        weir.admin("GET", "memory?user=bob").await.to_string(),
        "Thistle"
    );
}

#[tokio::test]
async fn a_routes_tags_keep_its_memory_apart() {
    let upstream = Upstream::start(|_| Answer::say("ok")).await;
    let route = |model: &str, tags: &str| {
        format!(
            "[[routes]]\nupstream = '{}/v1'\nmodels = ['{model}']\nmemory = true\ntags = {tags}\n",
            upstream.url
        )
    };
    let routes = [
        route("a", "'app=diary'"),
        route("b", "{ app = 'shop' }"),
        route("c", "['App=Diary']"),
    ];
    let weir = Weir::start(&routes.concat());
    let chat = |model: &str| Chat::new(Api::Chat).of("ann").with("model", json!(model));
    chat("a").ask(&weir, "My canoe is called Juniper.").await;

    chat("b")
        .header("x-weir-tags", "app=diary")
        .ask(&weir, "What is my canoe called?")
        .await;
    assert_lacks!(upstream.last().text(), "Juniper");
    chat("c").ask(&weir, "What is my canoe called?").await;
    assert_contains!(upstream.last().text(), "Juniper");
}

#[tokio::test]
async fn an_erased_window_is_not_stored_again() {
    let (weir, upstream) = plain(8000, "memory = true").await;
    let mut visitor = Visitor::new(Chat::new(Api::Chat).of("ann"), Habit::Window(3), 0);
    for _ in 0..7 {
        visitor.talk(&weir, &upstream, false).await;
    }
    weir.admin(
        "DELETE",
        &format!("conversations/{}", visitor.ids.first().unwrap()),
    )
    .await;
    for _ in 0..5 {
        visitor.talk(&weir, &upstream, false).await;
    }
    let log = weir
        .admin("GET", "memory?user=ann&limit=200")
        .await
        .to_string();
    for (turn, (question, _)) in visitor.turns.iter().enumerate().skip(1) {
        assert_eq!(log.contains(&question[..60]), turn >= 7, "turn {turn}");
    }
}

#[tokio::test]
async fn a_hidden_round_is_replayed_before_a_reply_that_the_app_retells() {
    for remark in ["", "Let me look. "] {
        let (weir, upstream) = plain(8000, "").await;
        let mut chat = Chat::new(Api::Chat);
        chat.talk(30, 400).user("Add it up.");
        let search = Turn::say(remark).call("hidden001", "weir_search", json!({"query": "zebra"}));
        upstream.answer([Answer::Turn(search), Answer::say("print(1 + 2)")]);
        let reply = chat.clone().go_on(&weir).await;

        let mut other = chat.clone();
        other
            .reply(&Turn::say("print(4)\nCalling tools: [python]"))
            .ask(&weir, "4")
            .await;
        assert_eq!(upstream.last().results().len(), 0, "{remark:?}");

        chat.reply(&Turn::say(&format!(
            "{}\nCalling tools: [python]",
            reply.text
        )));
        for observation in ["3", "Go on."] {
            chat.ask(&weir, observation).await;
            let seen = upstream.last();
            assert_eq!(seen.results().len(), 1, "{remark:?}, {observation}");
            assert_contains!(seen.text(), "Calling tools");
        }
    }
}
