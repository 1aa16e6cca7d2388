//! What the dashboard is told of conversations and users. `tests/browser` drives the page itself.

use crate::support::stores::{self, Kind};
use crate::support::weir::ADMIN_TOKEN;
use crate::support::*;

/// The newest conversation, once it has had this many requests, with its latest one.
async fn newest(weir: &Weir, requests: usize) -> (Value, Value) {
    eventually("it is counted", async || {
        weir.admin("GET", "totals").await["total"]["requests"] == requests
    })
    .await;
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

crate::in_written_formats!(the_latest_request_is_shown_as_it_was_forwarded);

async fn the_latest_request_is_shown_as_it_was_forwarded(api: Api) {
    let (weir, upstream) = plain(4000, "").await;
    let (mut chat, output) = (Chat::agent(api), words(1, 3000));
    chat.user("<system-reminder>Be brief.</system-reminder>\nFind the leak.")
        .step("cat", &[&output])
        .send(&weir)
        .await;
    let (conversation, latest) = newest(&weir, 1).await;
    let (sent, preview) = (
        chat.body()[api.history()].as_array().unwrap().len(),
        &latest["shortened"][0],
    );
    assert_eq!(
        (
            &conversation["title"],
            &latest["messages"],
            &preview["message"]
        ),
        (&json!("Find the leak."), &json!(sent), &json!(sent))
    );
    assert!(
        upstream
            .last()
            .body
            .to_string()
            .contains(preview["text"].to_string().trim_matches('"'))
    );
    assert_eq!(
        weir.admin(
            "GET",
            &format!("originals/{}", preview["original"].as_str().unwrap())
        )
        .await["text"],
        output
    );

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
    assert!(
        fork["id"] != conversation["id"]
            && fork["compactions"] == 0
            && latest["shortened"] == json!([]),
        "{fork} {latest}"
    );
    let (seen, body) = (upstream.last(), chat.body());
    assert!(
        seen.body
            .to_string()
            .contains(latest["overview"]["text"].to_string().trim_matches('"'))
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
    assert!(
        last_gone["message"] == number
            && body[api.history()][number - 1]
                .to_string()
                .contains(&original)
    );
    assert!(
        seen.body.to_string().contains(
            body[api.history()][number]["content"]
                .to_string()
                .trim_matches('"')
        )
    );
}

crate::on_both_stores!(paging_repeats_no_row_and_users_are_listed);

async fn paging_repeats_no_row_and_users_are_listed(kind: Kind) {
    let (weir, _upstream) = stores::start(kind, "", "").await;
    let start = async |nth: usize| {
        Chat::new(Api::Chat)
            .of(["ann", "bo", ""][nth % 3])
            .user(&format!("Chat {nth}."))
            .send(&weir)
            .await;
        newest(&weir, nth + 1).await;
    };
    for nth in 0..7 {
        start(nth).await;
    }
    let (mut titles, mut path) = (Vec::new(), "conversations?limit=2".to_owned());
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
        start(nth).await;
    }
    titles.sort();
    assert_eq!(
        titles,
        (0..7).map(|nth| format!("Chat {nth}.")).collect::<Vec<_>>()
    );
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

#[tokio::test]
async fn a_fact_says_whether_it_was_trimmed_or_left_out_and_can_be_put_back() {
    let (weir, upstream) = plain(4000, "facts = { length = 20, per_request = 30 }").await;
    for text in ["Likes green tea.", "Lives in a house by the river."] {
        weir.facts("POST", "?user=ann", text).await;
    }
    let listed = async || weir.facts("GET", "?user=ann", "").await.json()["data"].clone();
    let before = listed().await;
    let flags = [0, 1].map(|nth| {
        (
            before[nth]["trimmed"] == true,
            before[nth]["reaches_model"] == true,
        )
    });
    assert_eq!(flags, [(false, false), (true, true)]);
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
    assert_eq!(listed().await, before);
    Chat::new(Api::Chat).of("ann").user("Hi.").send(&weir).await;
    let seen = upstream.last().body.to_string();
    assert!(seen.contains("Lives in") && !seen.contains("green tea"));
}

#[tokio::test]
async fn the_bare_address_leads_to_the_dashboard() {
    let (weir, _upstream) = plain(4000, "").await;
    assert_eq!(weir.get("/").await.header("location"), "/_weir/");
}
