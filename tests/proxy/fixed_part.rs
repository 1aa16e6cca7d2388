//! What is not history, and so outlives every cut.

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
    assert!(
        seen.api() != Api::Messages
            || (0..roles.len()).all(|at| roles[at] != "system" || is_placed(at)),
        "{roles:?}"
    );
}

async fn later_system_messages_stay_whole_and_once(api: Api) {
    let (weir, upstream) = plain(5000, "").await;
    let (environment, mut chat) = (
        format!("Today is Friday. {}", words(7, 700)),
        Chat::agent(api),
    );
    chat.user("Go.").history.push(system(api, &environment));
    for step in 0..40 {
        chat.step("ls", &[&words(step, 300)]);
        match step {
            3 | 6 => chat.history.push(system(api, "Plan mode is on.")),
            9 | 25 => _ = chat.reply(&Turn::say("Done.")).user("Go on."),
            _ => {}
        }
        chat.send(&weir).await;
    }
    let seen = upstream.take();
    seen.iter().for_each(assert_order);
    assert!(
        seen.iter()
            .all(|seen| seen.text().contains(&environment) && seen.tokens() <= 5000)
    );
    assert_eq!(seen[39].text().matches("Plan mode is on.").count(), 1);
    let breaks = seen
        .windows(2)
        .filter(|pair| !pair[1].extends(&pair[0]))
        .count() as f64;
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
    let mut chat = Chat {
        system: Some(prompt.clone()),
        ..Chat::new(api)
    };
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
    assert!(upstream.last().tokens() <= count(&prompt) + 3000 && !weir.log().contains("--history"));
}

async fn a_budget_that_leaves_little_room_is_reported_once(api: Api) {
    let (weir, _upstream) = plain(4000, "").await;
    let mut chat = Chat {
        system: Some(words(0, 3300)),
        ..Chat::new(api)
    };
    for _ in 0..3 {
        chat.ask(&weir, "Hi.").await;
    }
    eventually("all is logged", async || {
        weir.log().matches("status=200").count() == 3
    })
    .await;
    assert!(
        weir.log().matches("--history").count() == 1 && weir.log().contains("of a budget of 4,000"),
        "{}",
        weir.log()
    );
}

async fn deferred_tools_take_no_room_and_count_toward_no_limit(api: Api) {
    let (weir, upstream) = plain(3000, "").await;
    let mut chat = Chat::agent(api);
    let deferred = |nth: usize| json!({"type": "function", "name": format!("t{nth}"), "description": words(nth, 100), "defer_loading": true});
    chat.fields["tools"]
        .as_array_mut()
        .unwrap()
        .extend((0..200).map(deferred));
    assert_eq!(
        chat.talk(5, 200).user("Hi.").send(&weir).await.action(),
        "none"
    );
    assert!(upstream.last().tools().contains(&"weir_search"));
}

#[tokio::test]
async fn tools_and_settings_in_the_input_stay_and_their_calls_reach_the_client() {
    let (weir, upstream) = plain(3000, "").await;
    weir.facts("POST", "?user=ann", "Likes tea.").await;
    let tools = json!([{"type": "namespace", "name": "functions", "tools": [{"type": "function", "name": "wait"}]}]);
    let declared = json!({"type": "additional_tools", "role": "developer", "tools": tools});
    let (setting, unknown) = (
        json!({"type": "configuration_update", "reasoning": {"effort": "low"}}),
        json!({"type": "novelty"}),
    );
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
    assert!(
        seen.history()[1..4] == [declared, setting, unknown]
            && seen.text().contains("Likes tea.")
            && !seen.overview().is_empty()
    );
}

#[tokio::test]
async fn a_loaded_tool_stays_loaded_and_then_counts() {
    let (weir, upstream) = plain(5000, "").await;
    let mut chat = Chat::agent(Api::Messages);
    let deferred = json!({"name": "deploy", "description": words(1, 1000), "input_schema": {}, "defer_loading": true});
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
    assert!(received(chat.send(&weir).await) > before + 1000);
    chat.reply(&Turn::say("Loaded."))
        .talk(40, 200)
        .user("Deploy.")
        .send(&weir)
        .await;
    let seen = upstream.last();
    assert!(
        seen.history()[2]["content"][0]["content"][0] == reference
            && !seen.overview().is_empty()
            && seen.tokens() <= 5000
    );
}

#[tokio::test]
async fn a_compaction_block_stays_the_first_block() {
    let (weir, upstream) = plain(3000, "").await;
    let block = json!({"type": "compaction", "content": "So far: a river."});
    let mut chat = Chat::agent(Api::Messages);
    chat.history
        .push(json!({"role": "user", "content": [block, {"type": "text", "text": "Go on."}]}));
    (0..20).for_each(|step| _ = chat.step("ls", &[&words(step, 300)]));
    chat.reply(&Turn::say("Done."))
        .talk(20, 200)
        .user("More.")
        .send(&weir)
        .await;
    let seen = upstream.last();
    assert!(seen.history()[0]["content"][0] == block && !seen.overview().is_empty());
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
        let cited = json!({"type": "text", "text": "A river.", "citations": [{"type": "char_location", "document_index": 0}]});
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
            [&document, &cited].map(|block| blocks.contains(&block)),
            [stays; 2]
        );
        assert!(seen.text().contains("A river."));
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
        assert!((3000..6000).contains(&received), "{received}");
    }
}
