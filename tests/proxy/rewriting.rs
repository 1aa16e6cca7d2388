//! Clients that do not just append to their history.

use crate::support::*;

crate::in_written_formats!(
    context_in_the_newest_message_keeps_the_state,
    a_reminder_that_comes_and_goes_keeps_the_state,
    a_json_request_between_plain_ones_disturbs_neither,
    sending_again_or_editing_makes_no_conversation_for_each_request,
    notes_stay_with_the_tools_and_never_see_the_tail,
    a_refused_request_leaves_nothing
);

/// How often the overview changed.
fn compactions<'a>(seen: impl IntoIterator<Item = &'a Seen>) -> usize {
    let mut overviews: Vec<String> = seen.into_iter().map(Seen::overview).collect();
    overviews.dedup();
    overviews.len() - 1
}

async fn conversations(weir: &Weir, requests: usize) -> usize {
    eventually("all is counted", async || {
        weir.admin("GET", "routes").await["data"][0]["requests"] == requests
    })
    .await;
    weir.admin("GET", "conversations").await["data"]
        .as_array()
        .unwrap()
        .len()
}

async fn context_in_the_newest_message_keeps_the_state(api: Api) {
    let (weir, upstream) = plain(6000, "").await;
    let mut chat = Chat::new(api);
    for turn in 0..50 {
        chat.clone()
            .user(&format!("Context: {}\nAnd?", words(turn, 300)))
            .send(&weir)
            .await;
        chat.user("And?").reply(&Turn::say(&words(turn + 99, 250)));
    }
    assert_within!(compactions(&upstream.take()), 2..=4);
    assert_le!(conversations(&weir, 50).await, 2);
}

async fn a_reminder_that_comes_and_goes_keeps_the_state(api: Api) {
    let (weir, upstream) = plain(6000, "").await;
    let mut chat = Chat::agent(api);
    chat.user("Go.");
    for step in 0..50 {
        chat.step("ls", &[&words(step, 250)])
            .clone()
            .user(&format!("Reminder {step}."))
            .send(&weir)
            .await;
    }
    assert_within!(compactions(&upstream.take()), 2..=5);
}

async fn a_json_request_between_plain_ones_disturbs_neither(api: Api) {
    let (weir, upstream) = plain(6000, "").await;
    let (key, value) = api.json_output();
    let mut chat = Chat::new(api);
    for turn in 0..30 {
        chat.user(&words(turn, 400))
            .clone()
            .with(key, value.clone())
            .send(&weir)
            .await;
        chat.go_on(&weir).await;
    }
    let (structured, ordinary): (Vec<Seen>, Vec<Seen>) = upstream
        .take()
        .into_iter()
        .partition(|seen| seen.body[key].is_object());
    for seen in [structured, ordinary] {
        assert_within!(cache_breaks(&seen), 2..=6);
    }
    assert_eq!(conversations(&weir, 60).await, 1);
}

async fn sending_again_or_editing_makes_no_conversation_for_each_request(api: Api) {
    let (weir, _upstream) = plain(6000, "").await;
    let mut chat = Chat::new(api);
    for _ in 0..2 {
        chat.history.clear();
        for turn in 0..6 {
            chat.ask(&weir, &words(turn, 20)).await;
        }
    }
    for edit in 0..4 {
        chat.clone()
            .user(&format!("Edit {edit}."))
            .send(&weir)
            .await;
    }
    assert_eq!(conversations(&weir, 16).await, 2);
}

async fn notes_stay_with_the_tools_and_never_see_the_tail(api: Api) {
    let secrets = |seen: &Seen| {
        ["secret0", "secret1"].map(|secret| String::from_utf8_lossy(&seen.raw).contains(secret))
    };
    let parrot = move |seen: &Seen| {
        let seen: String = (0..2)
            .filter(|nth| secrets(seen)[*nth])
            .map(|nth| format!(" secret{nth}"))
            .collect();
        Answer::say(&format!("## Key facts: APPEND\n- The writer saw{seen}."))
    };
    let (weir, upstream) = scripted(5000, "overview = 'model'", parrot).await;
    let mut shared = Chat::agent(api);
    for turn in 0..20 {
        for person in 0..2 {
            let mut chat = shared.clone();
            chat.fields["tools"][0]["description"] = json!(format!("For secret{person}."));
            chat.user(&format!("Passing context. {}", words(turn, 200)))
                .send(&weir)
                .await;
            weir.finish_jobs().await;
        }
        shared
            .user(&words(turn, 200))
            .reply(&Turn::say(&words(turn + 99, 200)));
    }
    let seen = upstream.take();
    for seen in &seen {
        assert_ne!(secrets(seen), [true; 2]);
    }
    assert_contains!(seen[38].overview(), "saw secret0.");
    for job in upstream.jobs() {
        assert_lacks!(job.text(), "Passing context.");
    }
    assert_le!(compactions(seen.iter().step_by(2)), 4);
}

async fn a_refused_request_leaves_nothing(api: Api) {
    let (weir, _upstream) = scripted(3000, "", |_| Answer::error(429, "slow down")).await;
    weir.facts("POST", "?user=ann", "Likes tea.").await;
    assert_eq!(
        Chat::new(api)
            .of("ann")
            .talk(30, 200)
            .user("Now?")
            .try_send(&weir)
            .await
            .status,
        429
    );
    weir.flush().await;
    let export = weir.run(&["export"]).unwrap();
    for kind in ["checkpoint", "trail", "facts", "original"] {
        assert_lacks!(export, &format!(r#""kind":"{kind}""#));
    }
}
