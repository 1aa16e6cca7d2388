//! The fixed part of a request, which is not history and so outlives every cut.

use crate::support::replies::list;
use crate::support::*;

crate::in_written_formats!(
    later_system_messages_stay_whole_and_once,
    history_is_the_room_whatever_the_prompt_takes,
    a_budget_that_leaves_little_room_is_reported_once,
    deferred_tools_take_no_room_and_count_toward_no_limit
);

fn system(api: Api, text: &str) -> Value {
    json!({"role": if api == Api::Responses { "developer" } else { "system" }, "content": text})
}

/// Anthropic's rule: a system message follows a user's, and is last or comes before an assistant's.
fn assert_order(seen: &Seen) {
    let roles: Vec<&str> = seen
        .history()
        .iter()
        .map(|message| message["role"].as_str().unwrap_or_default())
        .collect();
    let is_placed = |at: usize| {
        at > 0
            && roles[at - 1] == "user"
            && roles.get(at + 1).is_none_or(|next| *next == "assistant")
    };
    for (at, role) in roles.iter().enumerate() {
        if seen.api() == Api::Messages && *role == "system" {
            assert!(is_placed(at), "message {at} of {roles:?}");
        }
    }
}

async fn later_system_messages_stay_whole_and_once(api: Api) {
    let (weir, upstream) = plain(5000, "").await;
    let environment = format!("Today is Friday. {}", words(7, 700));
    let mut chat = Chat::agent(api);
    chat.user("Go.").history.push(system(api, &environment));
    for step in 0..40 {
        chat.step("ls", &[&words(step, 300)]);
        match step {
            3 | 6 => chat.history.push(system(api, "Plan mode is on.")),
            9 | 25 => {
                chat.reply(&Turn::say("Done.")).user("Go on.");
            }
            _ => {}
        }
        chat.send(&weir).await;
    }
    let seen = upstream.take();
    for seen in &seen {
        assert_order(seen);
        assert_contains!(seen.text(), &environment);
        assert_le!(seen.tokens(), 5000);
    }
    assert_eq!(seen[39].text().matches("Plan mode is on.").count(), 1);
    let breaks = cache_breaks(&seen) as f64;
    eventually("each break is a compaction", async || {
        weir.metric("weir_compactions_total").await == breaks
    })
    .await;
}

async fn history_is_the_room_whatever_the_prompt_takes(api: Api) {
    let upstream = Upstream::start(|_| Answer::say("ok")).await;
    let weir = Weir::start(&format!(
        "overview = 'extract'\nhistory = '3K'\nupstream = '{}/v1'",
        upstream.url
    ));
    let prompt = words(0, 70_000);
    let mut chat = Chat::new(api).with_system(prompt.clone());
    assert_eq!(
        chat.clone()
            .talk(10, 200)
            .user("Short.")
            .send(&weir)
            .await
            .action(),
        "none"
    );
    assert_eq!(
        chat.talk(30, 200).user("Long.").send(&weir).await.action(),
        "compacted"
    );
    assert_le!(upstream.last().tokens(), count(&prompt) + 3000);
    assert_lacks!(weir.log(), "--history");
}

async fn a_budget_that_leaves_little_room_is_reported_once(api: Api) {
    let (weir, _upstream) = plain(4000, "").await;
    let mut chat = Chat::new(api).with_system(words(0, 3300));
    for _ in 0..3 {
        chat.ask(&weir, "Hi.").await;
    }
    eventually("all is logged", async || {
        weir.log().matches("status=200").count() == 3
    })
    .await;
    assert_eq!(weir.log().matches("--history").count(), 1, "{}", weir.log());
    assert_contains!(weir.log(), "of a budget of 4,000");
}

async fn deferred_tools_take_no_room_and_count_toward_no_limit(api: Api) {
    let (weir, upstream) = plain(3000, "").await;
    let mut chat = Chat::agent(api);
    let deferred = |nth: usize| {
        json!({
            "type": "function",
            "name": format!("t{nth}"),
            "description": words(nth, 100),
            "defer_loading": true,
        })
    };
    chat.fields["tools"]
        .as_array_mut()
        .unwrap()
        .extend((0..200).map(deferred));
    assert_eq!(
        chat.talk(5, 200).user("Hi.").send(&weir).await.action(),
        "none"
    );
    assert_contains!(upstream.last().tools(), &"weir_search");
}

#[tokio::test]
async fn tools_and_settings_in_the_input_stay_and_their_calls_reach_the_client() {
    let (weir, upstream) = plain(3000, "").await;
    weir.facts("POST", "?user=ann", "Likes tea.").await;
    let tools = json!([
        {"type": "namespace", "name": "functions", "tools": [{"type": "function", "name": "wait"}]},
    ]);
    let declared = json!({"type": "additional_tools", "role": "developer", "tools": tools});
    let setting = json!({"type": "configuration_update", "reasoning": {"effort": "low"}});
    let unknown = json!({"type": "novelty"});
    let mut chat = Chat::new(Api::Responses).of("ann");
    chat.history.extend([
        system(Api::Responses, "You are an agent."),
        declared.clone(),
    ]);
    chat.talk(1, 200)
        .history
        .extend([setting.clone(), unknown.clone()]);
    upstream.answer([Answer::call("wait", json!({}))]);
    assert_eq!(
        chat.talk(30, 200).ask(&weir, "Wait.").await.calls[0].1,
        "wait"
    );
    let seen = upstream.last();
    assert_eq!(seen.history()[1..4], [declared, setting, unknown]);
    assert_contains!(seen.text(), "Likes tea.");
    assert!(!seen.overview().is_empty());
}

#[tokio::test]
async fn a_loaded_tool_stays_loaded_and_then_counts() {
    let (weir, upstream) = plain(5000, "").await;
    let mut chat = Chat::agent(Api::Messages);
    let deferred = json!({
        "name": "deploy",
        "description": words(1, 1000),
        "input_schema": {},
        "defer_loading": true,
    });
    chat.fields["tools"].as_array_mut().unwrap().push(deferred);
    let received = |reply: Reply| {
        reply
            .header("x-weir-tokens-received")
            .parse::<usize>()
            .unwrap()
    };
    let before = received(chat.user("Go.").step("find", &["x"]).send(&weir).await);
    let reference = json!({"type": "tool_reference", "tool_name": "deploy"});
    chat.history[2]["content"][0]["content"] = json!([reference]);
    assert_gt!(received(chat.send(&weir).await), before + 1000);
    chat.reply(&Turn::say("Loaded."))
        .talk(40, 200)
        .user("Deploy.")
        .send(&weir)
        .await;
    let seen = upstream.last();
    assert_eq!(seen.history()[2]["content"][0]["content"][0], reference);
    assert!(!seen.overview().is_empty());
    assert_le!(seen.tokens(), 5000);
}

#[tokio::test]
async fn a_compaction_block_stays_the_first_block() {
    let (weir, upstream) = plain(3000, "").await;
    let block = json!({"type": "compaction", "content": "So far: a river."});
    let mut chat = Chat::agent(Api::Messages);
    chat.history
        .push(json!({"role": "user", "content": [block, {"type": "text", "text": "Go on."}]}));
    for step in 0..20 {
        chat.step("ls", &[&words(step, 300)]);
    }
    chat.reply(&Turn::say("Done."))
        .talk(20, 200)
        .user("More.")
        .send(&weir)
        .await;
    let seen = upstream.last();
    assert_eq!(seen.history()[0]["content"][0], block);
    assert!(!seen.overview().is_empty());
}

#[tokio::test]
async fn a_citation_keeps_its_document_or_goes_with_it() {
    let (weir, upstream) = plain(4000, "").await;
    for (size, stays) in [(300, true), (3000, false)] {
        let document =
            json!({"type": "document", "source": {"type": "text", "data": words(1, size)}});
        let mut chat = Chat::new(Api::Messages);
        chat.history.push(
            json!({"role": "user", "content": [document, {"type": "text", "text": "Read."}]}),
        );
        let cited = json!({
            "type": "text",
            "text": "A river.",
            "citations": [{"type": "char_location", "document_index": 0}],
        });
        chat.reply(&Turn::say("Read."))
            .talk(30, 200)
            .user("Where?")
            .history
            .push(json!({"role": "assistant", "content": [cited]}));
        chat.user("Thanks.").send(&weir).await;
        let seen = upstream.last();
        let blocks: Vec<&Value> = seen
            .history()
            .iter()
            .flat_map(|message| list(&message["content"]))
            .collect();
        assert_eq!(
            blocks.contains(&&document),
            stays,
            "the document of {size} tokens"
        );
        assert_eq!(
            blocks.contains(&&cited),
            stays,
            "the citation of {size} tokens"
        );
        assert_contains!(seen.text(), "A river.");
    }
}

#[tokio::test]
async fn omitted_thinking_costs_what_its_signature_implies() {
    let (weir, _upstream) = plain(64_000, "").await;
    let block = json!([{"type": "thinking", "thinking": "", "signature": "Ab1/".repeat(6000)}]);
    for (api, reply) in [
        (
            Api::Messages,
            json!({"role": "assistant", "content": block}),
        ),
        (
            Api::Chat,
            json!({"role": "assistant", "content": "ok", "thinking_blocks": block}),
        ),
    ] {
        let mut chat = Chat::new(api);
        chat.user("Go.").history.push(reply);
        let received: usize = chat
            .user("And?")
            .send(&weir)
            .await
            .header("x-weir-tokens-received")
            .parse()
            .unwrap();
        assert_within!(received, 3000..6000);
    }
}
