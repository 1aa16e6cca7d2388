//! The dashboard's data on conversations and users. `tests/browser` drives the page itself.

use crate::support::stores::{self, Kind};
use crate::support::weir::ADMIN_TOKEN;
use crate::support::*;

/// The newest conversation, once it has had this many requests, with its latest one.
async fn newest(weir: &Weir, requests: usize) -> (Value, Value) {
    weir.counted(requests).await;
    let conversation = weir.admin("GET", "conversations").await["data"][0].clone();
    let latest = weir
        .admin(
            "GET",
            &format!(
                "conversations/{}/latest",
                conversation["id"].as_str().unwrap()
            ),
        )
        .await;
    (conversation, latest)
}

crate::in_written_formats!(
    the_latest_request_shows_its_previews_as_they_were_forwarded,
    the_latest_request_of_a_fork_shows_the_cut_that_it_inherits
);

/// A chat whose one request so far has a reminder before its task, and a large output.
async fn with_a_large_output(api: Api, weir: &Weir) -> Chat {
    let mut chat = Chat::agent(api);
    chat.user("<system-reminder>Be brief.</system-reminder>\nFind the leak.")
        .step("cat", &[&words(1, 3000)])
        .send(weir)
        .await;
    chat
}

async fn the_latest_request_shows_its_previews_as_they_were_forwarded(api: Api) {
    let (weir, upstream) = plain(4000, "").await;
    let chat = with_a_large_output(api, &weir).await;
    let (conversation, latest) = newest(&weir, 1).await;
    let sent = chat.body()[api.history()].as_array().unwrap().len();
    let preview = &latest["shortened"][0];
    assert_eq!(conversation["title"], "Find the leak.");
    assert_eq!(latest["messages"], json!(sent));
    assert_eq!(preview["message"], json!(sent));
    assert_contains!(
        upstream.last().body.to_string(),
        preview["text"].to_string().trim_matches('"')
    );
    let path = format!("originals/{}", preview["original"].as_str().unwrap());
    assert_eq!(weir.admin("GET", &path).await["text"], words(1, 3000));
}

async fn the_latest_request_of_a_fork_shows_the_cut_that_it_inherits(api: Api) {
    let (weir, upstream) = plain(4000, "").await;
    let mut chat = with_a_large_output(api, &weir).await;
    let (conversation, _) = newest(&weir, 1).await;
    chat.reply(&Turn::say("ok"))
        .talk(30, 200)
        .ask(&weir, "Well?")
        .await;
    for way in ["One way.", "Another way."] {
        chat.clone()
            .user(way)
            .reply(&Turn::say(way))
            .ask(&weir, "Go on.")
            .await;
    }
    let (fork, latest) = newest(&weir, 4).await;
    assert_ne!(fork["id"], conversation["id"], "{fork} {latest}");
    assert_eq!(fork["compactions"], 0, "{fork} {latest}");
    assert_eq!(latest["shortened"], json!([]), "{fork} {latest}");
    let seen = upstream.last();
    let body = chat.body();
    assert_contains!(
        seen.body.to_string(),
        latest["overview"]["text"].to_string().trim_matches('"')
    );
    let last_gone = latest["gone_parts"].as_array().unwrap().last().unwrap();
    let original = weir
        .admin(
            "GET",
            &format!("originals/{}", last_gone["original"].as_str().unwrap()),
        )
        .await["text"]
        .to_string();
    let number = latest["gone"][0]["last"].as_u64().unwrap() as usize;
    assert_eq!(last_gone["message"], number);
    assert_contains!(body[api.history()][number - 1].to_string(), &original);
    assert_contains!(
        seen.body.to_string(),
        body[api.history()][number]["content"]
            .to_string()
            .trim_matches('"')
    );
}

crate::on_both_stores!(
    paging_repeats_no_row_while_chats_begin,
    users_are_listed_in_pages_and_searched
);

/// Begins the `nth` chat, which is in turn ann's, bo's and nobody's.
async fn begin_chat(weir: &Weir, nth: usize) {
    Chat::new(Api::Chat)
        .of(["ann", "bo", ""][nth % 3])
        .user(&format!("Chat {nth}."))
        .send(weir)
        .await;
    weir.counted(nth + 1).await;
}

async fn paging_repeats_no_row_while_chats_begin(kind: Kind) {
    let (weir, _upstream) = stores::start(kind, "", "").await;
    for nth in 0..7 {
        begin_chat(&weir, nth).await;
    }
    let mut titles = Vec::new();
    let mut path = "conversations?limit=2".to_owned();
    for nth in 7.. {
        let page = weir.admin("GET", &path).await;
        titles.extend(
            page["data"]
                .as_array()
                .unwrap()
                .iter()
                .map(|row| row["title"].as_str().unwrap().to_owned()),
        );
        let Some(after) = page["next_after"].as_str() else {
            break;
        };
        path = format!("conversations?limit=2&after={after}");
        begin_chat(&weir, nth).await;
    }
    titles.sort();
    assert_eq!(
        titles,
        (0..7).map(|nth| format!("Chat {nth}.")).collect::<Vec<_>>()
    );
}

async fn users_are_listed_in_pages_and_searched(kind: Kind) {
    let (weir, _upstream) = stores::start(kind, "", "").await;
    for nth in 0..7 {
        begin_chat(&weir, nth).await;
    }
    weir.facts("POST", "?user=cy", "Likes tea.").await;
    let names = async |query: &str| {
        let page = weir.admin("GET", &format!("people?{query}")).await;
        page["data"]
            .as_array()
            .unwrap()
            .iter()
            .map(|row| row["user"].as_str().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!(names("").await, ["ann", "bo", "cy"]);
    assert_eq!(names("from=b&limit=1&offset=1").await, ["cy"]);
    weir.facts("POST", "?user=%C3%89mile", "Likes tea.").await;
    assert_eq!(names("q=%C3%A9mi").await, ["Émile"]);
}

/// A weir with two facts of ann's. The newer is too long, and leaves no room for the older.
async fn with_two_facts() -> (Weir, Upstream) {
    let (weir, upstream) = plain(4000, "facts = { length = 20, per_request = 30 }").await;
    for text in ["Likes green tea.", "Lives in a house by the river."] {
        weir.facts("POST", "?user=ann", text).await;
    }
    (weir, upstream)
}

async fn listed_facts(weir: &Weir) -> Value {
    weir.facts("GET", "?user=ann", "").await.json()["data"].take()
}

#[tokio::test]
async fn a_fact_says_whether_it_was_trimmed_or_left_out() {
    let (weir, _upstream) = with_two_facts().await;
    let facts = listed_facts(&weir).await;
    assert_eq!(facts[0]["trimmed"], false);
    assert_eq!(facts[0]["reaches_model"], false);
    assert_eq!(facts[1]["trimmed"], true);
    assert_eq!(facts[1]["reaches_model"], true);
}

#[tokio::test]
async fn a_deleted_fact_can_be_put_back_in_its_place() {
    let (weir, upstream) = with_two_facts().await;
    let before = listed_facts(&weir).await;
    let path = format!("/{}?user=ann", before[0]["id"].as_str().unwrap());
    weir.facts("DELETE", &path, "").await;
    let admin = [("x-weir-admin-token", ADMIN_TOKEN.to_owned())];
    for _ in 0..2 {
        assert_eq!(
            weir.request(
                "PUT",
                &format!("/_weir/api/facts{path}"),
                &admin,
                before[0].to_string()
            )
            .await
            .status,
            200
        );
    }
    assert_eq!(listed_facts(&weir).await, before);
    Chat::new(Api::Chat).of("ann").user("Hi.").send(&weir).await;
    let seen = upstream.last().body.to_string();
    assert_contains!(seen, "Lives in");
    assert_lacks!(seen, "green tea");
}

#[tokio::test]
async fn the_bare_address_leads_to_the_dashboard() {
    let (weir, _upstream) = plain(4000, "").await;
    assert_eq!(weir.get("/").await.header("location"), "/_weir/");
}
