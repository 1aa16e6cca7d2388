//! Tools on demand: the model loads and calls them through weir, and the client sees only its own.

use crate::support::*;

crate::in_every_format!(
    the_client_gets_ordinary_calls_and_the_cache_holds,
    a_mistake_is_mended_out_of_sight,
    arguments_are_the_clients_to_judge,
    a_call_that_stays_wrong_reaches_the_client,
    each_result_stays_with_its_call,
    a_tool_in_use_outlasts_a_compaction_and_a_restart,
);

const DEFERS: &str = "defer_tools = true";

fn wrapped(turn: Turn, id: &str, name: &str, arguments: Value) -> Turn {
    turn.call(
        id,
        "weir_call",
        json!({"name": name, "arguments": arguments}),
    )
}

fn names(turn: &Turn) -> Vec<&str> {
    turn.calls.iter().map(|(_, name, _)| &**name).collect()
}

fn answer_all(chat: &mut Chat, turn: &Turn) {
    chat.results(
        &turn
            .calls
            .iter()
            .map(|(id, ..)| (&**id, "Done."))
            .collect::<Vec<_>>(),
    );
}

async fn the_client_gets_ordinary_calls_and_the_cache_holds(api: Api) {
    for stream in [false, true] {
        let (weir, upstream) = plain(8000, DEFERS).await;
        let mut chat = Chat::agent(api).with_many_tools().streaming(stream);
        let beside = Turn::say("Both.").call("own", "shell", json!({}));
        upstream.answer([
            Answer::call("weir_tools", json!({"query": "errand7"})),
            Answer::Turn(wrapped(
                Turn::default(),
                "c1",
                "depot_job7",
                json!({"command": "go"}),
            )),
            Answer::Turn(wrapped(
                beside,
                "c2",
                "depot_job7",
                json!({"command": "on"}),
            )),
            Answer::Turn(Turn::default().call("c3", "depot_job9", json!({"command": "direct"}))),
        ]);
        chat.user("Run it.");
        for expected in [
            &["depot_job7"][..],
            &["shell", "depot_job7"],
            &["depot_job9"],
            &[],
        ] {
            let turn = chat.go_on(&weir).await;
            assert_eq!(names(&turn), expected);
            assert!(
                turn.calls
                    .iter()
                    .all(|(id, _, arguments)| id != "c1" || arguments == r#"{"command":"go"}"#)
            );
            answer_all(&mut chat, &turn);
        }
        let seen = upstream.take();
        assert_eq!(
            seen[0].tools(),
            [
                "shell",
                "weir_tools",
                "weir_call",
                "weir_search",
                "weir_read"
            ]
        );
        assert!(seen[0].tokens() < 1000 && seen[0].body["tools"].to_string().contains(" job59"));
        assert!(
            seen[1]
                .last_result()
                .contains(r#"{"name":"depot_job7","description":"Runs errand7."#)
        );
        assert!(seen.windows(2).all(|pair| pair[1].extends(&pair[0])));
        assert_eq!(
            Value::from(seen[4].history())
                .to_string()
                .matches(r#""name":"weir_call""#)
                .count(),
            3
        );

        eventually("it is booked", async || {
            weir.admin("GET", "tools").await["data"][0]["saved"]["requests"] == 4
        })
        .await;
        let books = weir.admin("GET", "tools").await["data"][0].take();
        assert!(books["saved"]["tokens"].as_u64().unwrap() > 4 * 5000 && books["declared"] == 60);
        assert_eq!(books["never_called"].as_array().unwrap().len(), 58);
    }
}

async fn a_mistake_is_mended_out_of_sight(api: Api) {
    let (weir, upstream) = plain(8000, DEFERS).await;
    let call = |name: &str, arguments: Value| {
        Answer::Turn(wrapped(Turn::default(), "c1", name, arguments))
    };
    upstream.answer([
        call("depot_job7", json!({"order": 7})),
        call("depot_fly", json!({})),
        Answer::call("weir_tools", json!({"query": "depot_job1, depot_nothing"})),
        call("depot_job7", json!(r#"{"command": "as a string"}"#)),
    ]);
    let turn = Chat::agent(api)
        .with_many_tools()
        .streaming(true)
        .ask(&weir, "Run it.")
        .await;
    assert_eq!(
        turn.calls,
        [(
            "c1".into(),
            "depot_job7".into(),
            r#"{"command":"as a string"}"#.into()
        )]
    );
    let results = upstream.last().results();
    assert!(
        results[0].contains("required arguments are missing: command.")
            && results[0].contains("Runs errand7."),
        "{}",
        results[0]
    );
    assert!(results[1].starts_with(r#"There is no tool named "depot_fly"."#));
    assert!(
        results[2].contains(r#"no tool named "depot_nothing""#)
            && results[2].matches("Runs errand").count() == 1
    );
}

async fn arguments_are_the_clients_to_judge(api: Api) {
    let (weir, upstream) = plain(8000, DEFERS).await;
    for arguments in [
        json!({"command": 7}),
        json!({"command": null, "more": "Köln"}),
    ] {
        upstream.answer([Answer::Turn(wrapped(
            Turn::default(),
            "c1",
            "depot_job7",
            arguments.clone(),
        ))]);
        let turn = Chat::agent(api)
            .with_many_tools()
            .ask(&weir, "Run it.")
            .await;
        assert_eq!(names(&turn), ["depot_job7"]);
        assert_eq!(turn.calls[0].2, arguments.to_string());
        assert_eq!(upstream.take().len(), 1);
    }
}

async fn a_call_that_stays_wrong_reaches_the_client(api: Api) {
    let (weir, upstream) = plain(8000, DEFERS).await;
    for (call, name) in [
        (json!({"name": "depot_job7", "arguments": {}}), "depot_job7"),
        (
            json!({"name": "depot_job7", "arguments": "go"}),
            "depot_job7",
        ),
        (json!({"name": "depot_fly", "arguments": {}}), "depot_fly"),
        (json!({"name": "weir_call"}), "unknown_tool"),
        (json!({}), "unknown_tool"),
    ] {
        upstream.script(move |_| Answer::call("weir_call", call.clone()));
        for stream in [false, true] {
            let mut chat = Chat::agent(api).with_many_tools().streaming(stream);
            assert_eq!(names(&chat.ask(&weir, "Run it.").await), [name]);
            assert_eq!(upstream.take().len(), 4);
        }
    }
}

async fn each_result_stays_with_its_call(api: Api) {
    let (weir, upstream) = plain(8000, DEFERS).await;
    let optional =
        json!({"type": "object", "properties": {"note": {"type": "string", "nullable": true}}});
    let mut chat = Chat::agent(api)
        .with_many_tools()
        .tool("depot_note", "Notes.", optional);
    let sound = wrapped(Turn::default(), "c1", "depot_note", json!({"note": null}));
    let mixed = wrapped(sound, "c2", "depot_job7", json!({})).call("c3", "depot_job9", json!({}));
    upstream.answer([
        Answer::Turn(Turn::say("Looking.").call("c0", "weir_tools", json!({"query": "shell"}))),
        Answer::Turn(mixed),
    ]);
    let turn = chat.ask(&weir, "Run them.").await;
    assert_eq!(names(&turn), ["depot_note", "depot_job9"]);
    chat.results(&[("c1", "Noted."), ("c3", "Ran.")])
        .go_on(&weir)
        .await;
    let (seen, is_by_order) = (
        upstream.last(),
        matches!(Dialect::spoken(), Some(Dialect::Gemini | Dialect::Ollama)),
    );
    let results: Vec<String> = seen
        .results()
        .iter()
        .map(|result| result[..4].to_owned())
        .collect();
    assert!(
        !is_by_order || results == ["shel", "Note", "Not ", "Ran."],
        "{results:?}"
    );
    assert!(seen.results()[0].starts_with("shell is among your tools"));
    let history = Value::from(seen.history()).to_string();
    assert_eq!(
        (
            history.matches(r#""name":"weir_call""#).count(),
            results.len()
        ),
        (3, 4),
        "{history}"
    );
}

async fn a_tool_in_use_outlasts_a_compaction_and_a_restart(api: Api) {
    let (mut weir, upstream) = plain(5000, DEFERS).await;
    let mut chat = Chat::agent(api).with_many_tools();
    let call = || {
        Answer::Turn(wrapped(
            Turn::default(),
            "c1",
            "depot_job7",
            json!({"command": "go"}),
        ))
    };
    upstream.answer([
        Answer::call("weir_tools", json!({"query": "depot_job7"})),
        call(),
    ]);
    let turn = chat.ask(&weir, "Run it.").await;
    answer_all(&mut chat, &turn);
    let first = upstream.last();
    chat.reply(&Turn::say("Ran."))
        .talk(30, 300)
        .ask(&weir, "Once more.")
        .await;
    weir.settle_and_crash().await;
    upstream.answer([call()]);
    assert_eq!(names(&chat.ask(&weir, "Now.").await), ["depot_job7"]);
    let last = upstream.last();
    assert!(
        !last.overview().is_empty()
            && last.text().contains("Runs errand7.")
            && last.tokens() <= 5000
    );
    assert_eq!(last.body["tools"], first.body["tools"]);
}

#[tokio::test]
async fn some_tools_and_some_clients_are_left_alone() {
    let (weir, upstream) = plain(8000, "defer_tools = true\ncore_tools = 'depot_job1?'").await;
    let many = Chat::agent(Api::Responses)
        .with_many_tools()
        .tool("bash", "", json!({}));
    let with_tool = |tool: Value| {
        many.clone().with(
            "tools",
            [&replies::list(&many.fields["tools"]).to_vec()[..], &[tool]]
                .concat()
                .into(),
        )
    };
    let forcing = with_tool(json!({"type": "web_search"})).with(
        "tool_choice",
        json!({"type": "function", "name": "depot_job5"}),
    );
    let reply = forcing.clone().user("Go.").send(&weir).await;
    let seen = upstream.last();
    assert!(
        ["bash", "depot_job5", "depot_job12", "", "weir_call"]
            .iter()
            .all(|name| seen.tools().contains(name))
    );
    assert!(
        !seen.tools().contains(&"depot_job6") && reply.json()["tools"] == forcing.fields["tools"]
    );

    with_tool(json!({"type": "tool_search"}))
        .user("Go.")
        .send(&weir)
        .await;
    assert!(!upstream.last().tools().contains(&"weir_call"));

    upstream.script(|seen| {
        if seen.tools().contains(&"weir_call") {
            Answer::error(400, "a description is too long")
        } else {
            Answer::say("ok")
        }
    });
    many.clone().user("Go.").send(&weir).await;
    assert_eq!(upstream.last().body["tools"], many.fields["tools"]);
}

#[tokio::test]
async fn a_large_list_is_named_with_its_price_and_replayed() {
    let (weir, upstream) = plain(20_000, "").await;
    let mut chat = Chat::agent(Api::Chat)
        .with_many_tools()
        .with("model", json!("gpt-4o"));
    chat.user("Go.")
        .reply(&Turn::default().call("c1", "depot_job7", json!({})))
        .results(&[("c1", "Done.")])
        .send(&weir)
        .await;
    assert_eq!(upstream.last().tools().len(), 63);
    weir.logged("--defer-tools would load 60 tools on demand")
        .await;
    weir.admin("GET", "routes").await;
    let report = weir.run(&["report"]).unwrap();
    assert!(
        report.contains("--defer-tools would have kept")
            && report.contains("Never called: 59 of 60"),
        "{report}"
    );

    (0..8).for_each(|_| _ = chat.step("ls", &["a"]));
    std::fs::write(weir.file("run.json"), chat.body().to_string()).unwrap();
    let replay = |flags: &[&str]| -> Value {
        serde_json::from_str(
            &run(
                weir.folder.path(),
                &[&["replay", "run.json", "--json"], flags].concat(),
                &[],
            )
            .unwrap(),
        )
        .unwrap()
    };
    let (whole, deferred) = (replay(&[]), replay(&["--defer-tools"]));
    assert!(
        whole["bill"].as_f64().unwrap() >= 1.0 && deferred["bill"].as_f64().unwrap() < 0.3,
        "{deferred}"
    );
    assert_eq!(
        deferred["tools"]["never_called"].as_array().unwrap().len(),
        59
    );
}
