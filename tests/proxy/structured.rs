//! Requests for JSON: recall where the upstream takes tools beside a schema, and a full room where
//! it may not.

use crate::support::*;

crate::in_every_format!(
    a_clients_own_tools_bring_recall_beside_a_schema,
    a_last_call_for_json_fills_the_room_with_every_result,
);

const BUDGET: usize = 12_000;

fn for_json(chat: Chat) -> Chat {
    let (key, value) = chat.api.json_output();
    chat.with(key, value)
}

fn without_tools(mut chat: Chat) -> Chat {
    chat.fields.as_object_mut().unwrap().remove("tools");
    chat
}

fn add_page(chat: &mut Chat, page: usize) {
    chat.step(
        "cat",
        &[&format!("Page {page} opens here.\n{}", words(page, 9000))],
    );
}

async fn cuts_beyond_recall(weir: &Weir) -> usize {
    let status = weir.admin("GET", "status").await;
    let problems = replies::list(&status["problems"]).iter();
    problems
        .filter(|problem| problem["kind"] == "beyond_recall")
        .count()
}

async fn a_clients_own_tools_bring_recall_beside_a_schema(api: Api) {
    let (weir, upstream) = plain(BUDGET, "").await;
    let mut chat = for_json(Chat::agent(api));
    let output = format!("{}\nThe code is 7731.\n{}", words(1, 9000), words(2, 9000));
    upstream.answer([
        Answer::Turn(Turn::say("Let me look.").call(
            "c1",
            "weir_search",
            json!({"query": "code is"}),
        )),
        Answer::say(r#"{"code":7731}"#),
    ]);
    let turn = chat.user("Go.").step("cat", &[&output]).go_on(&weir).await;
    assert_contains!(upstream.last().last_result(), "7731");
    assert_eq!(turn.text, r#"{"code":7731}"#);
    assert_eq!(cuts_beyond_recall(&weir).await, 0);
}

async fn a_last_call_for_json_fills_the_room_with_every_result(api: Api) {
    let (weir, upstream) = plain(BUDGET, "").await;
    let mut chat = Chat::agent(api);
    chat.user("Read the pages.");
    for page in 0..3 {
        add_page(&mut chat, page);
        chat.send(&weir).await;
    }
    chat.reply(&Turn::say("I have read them."))
        .user("Now the report.");
    for_json(without_tools(chat)).send(&weir).await;
    let seen = upstream.last();
    for page in 0..3 {
        assert_contains!(
            seen.text(),
            &format!("Page {page} opens here."),
            "page {page}"
        );
    }
    assert_within!(seen.tokens(), BUDGET * 8 / 10..=BUDGET);
    assert_lacks!(seen.text(), "weir_");
    assert_eq!(cuts_beyond_recall(&weir).await, 1);
}

#[tokio::test]
async fn a_forced_only_tool_is_a_call_for_json() {
    let (weir, upstream) = plain(BUDGET, "").await;
    let choice = json!({"type": "function", "function": {"name": "shell"}});
    let mut chat = Chat::agent(Api::Chat).with("tool_choice", choice);
    add_page(chat.user("Read."), 0);
    add_page(&mut chat, 1);
    chat.send(&weir).await;
    assert_gt!(upstream.last().tokens(), BUDGET * 8 / 10);
    assert_eq!(cuts_beyond_recall(&weir).await, 1);
}

#[tokio::test]
async fn what_an_earlier_cut_took_returns_where_it_fits() {
    let (weir, upstream) = plain(BUDGET, "").await;
    let mut chat = Chat::new(Api::Chat);
    chat.talk(40, 400).ask(&weir, "And?").await;
    assert_lt!(upstream.last().tokens(), BUDGET * 6 / 10);
    for_json(chat).user("As JSON.").send(&weir).await;
    assert_gt!(upstream.last().tokens(), BUDGET * 7 / 10);
}

#[tokio::test]
async fn a_conversation_without_recall_still_hits_the_cache() {
    let (weir, upstream) = plain(BUDGET, "").await;
    let mut chat = for_json(without_tools(Chat::agent(Api::Chat)));
    add_page(chat.user("Read."), 0);
    add_page(&mut chat, 1);
    for turn in 0..20 {
        chat.go_on(&weir).await;
        chat.user(&words(turn, 200));
    }
    let seen = upstream.take();
    assert_le!(cache_breaks(&seen), 3);
    assert_contains!(seen[19].text(), "Page 0 opens here.");
}

#[tokio::test]
async fn an_upstream_that_refuses_the_tools_is_asked_without_and_listed() {
    let (weir, _upstream) = scripted(BUDGET, "", |seen| match seen.tools().len() {
        1 => Answer::say("{}"),
        _ => Answer::error(400, "only strict tools may go with a schema"),
    })
    .await;
    let mut chat = for_json(Chat::agent(Api::Chat));
    add_page(chat.user("Read."), 0);
    add_page(&mut chat, 1);
    chat.send(&weir).await;
    assert_eq!(cuts_beyond_recall(&weir).await, 1);
}
