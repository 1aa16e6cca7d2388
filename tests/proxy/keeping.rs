//! What a compaction keeps: instructions, the user's words, conclusions and a true step list.

use crate::support::*;

crate::in_written_formats!(
    instructions_hold,
    marked_text_stays_unless_a_tool_marked_it,
    what_was_cut_outlives_the_clients_own_summary,
    a_summary_opens_the_old_history_to_nobody_else,
    an_erased_history_is_not_found_through_its_summary,
    a_declined_call_is_not_listed_as_done,
    an_answer_keeps_its_question,
    a_read_is_whole_and_an_unchanged_file_can_be_found
);

fn step(chat: &mut Chat, tool: &str, arguments: Value, output: &str) {
    let id = format!("call{}", chat.history.len());
    chat.reply(&Turn::default().call(&id, tool, arguments))
        .results(&[(&id, output)]);
}

fn work(chat: &mut Chat, steps: usize) {
    for _ in 0..steps {
        chat.step("ls", &[&words(chat.history.len(), 500)]);
    }
}

/// Whenever an instruction came, and by whichever way, every later request holds it word for word.
async fn instructions_hold(api: Api) {
    let (weir, upstream) = plain(8000, "").await;
    for seed in 0..4 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut chat = Chat::agent(api);
        let mut rules: Vec<String> = (0..30)
            .map(|nth| format!("Rule {seed}-{nth} is {}.", words(nth, 6)))
            .collect();
        chat.user(&format!(
            "# AGENTS.md instructions for /repo\n\n<INSTRUCTIONS>\n{}\n</INSTRUCTIONS>",
            rules.join("\n")
        ));
        chat.user("Port the parser.");
        let mut list = String::new();
        for nth in 0..45 {
            let rule = format!("Never touch vault{seed}x{nth} on a Friday.");
            match random.u8(0..12) {
                0 => {
                    chat.reply(&Turn::say("Done so far.")).user(&rule);
                }
                1 => step(
                    &mut chat,
                    "Skill",
                    json!({"skill": format!("skill{nth}")}),
                    &rule,
                ),
                2 => {
                    let declined = format!(
                        "The user doesn't want to proceed with this tool use. The user said:\n\
                         {rule}"
                    );
                    step(
                        &mut chat,
                        "shell",
                        json!({"command": "make deploy"}),
                        &declined,
                    );
                }
                3 => {
                    let reminder = format!(
                        "<system-reminder>\nThe user sent the following message:\n{rule}\n\
                         </system-reminder>"
                    );
                    chat.step("ls", &["ok"]).user(&reminder);
                }
                4 => {
                    list = format!("Task {nth} is {}", words(nth, 12));
                    step(
                        &mut chat,
                        "TodoWrite",
                        json!({"todos": [{"content": list, "status": "pending"}]}),
                        "Saved.",
                    );
                }
                _ => work(&mut chat, 2),
            }
            if chat.body().to_string().contains(&rule) {
                rules.push(rule);
            }
            chat.send(&weir).await;
            let seen = upstream.last();
            let text = seen.text();
            let lost: Vec<_> = rules
                .iter()
                .chain([&list])
                .filter(|rule| !text.contains(*rule))
                .collect();
            assert!(
                lost.is_empty(),
                "seed {seed}, step {nth}: {lost:?}\n{}",
                seen.overview()
            );
            assert!(
                seen.tokens() <= 8000,
                "seed {seed}, step {nth}: {lost:?}\n{}",
                seen.overview()
            );
        }
        chat.send(&weir).await;
        assert!(!upstream.last().overview().is_empty());
    }
}

async fn a_declined_call_is_not_listed_as_done(api: Api) {
    let (weir, upstream) = plain(6000, "").await;
    let mut chat = Chat::agent(api);
    chat.user("Tidy up.")
        .step("mkdir attic", &[""])
        .step("rm -r data", &["The user rejected this tool call."]);
    chat.step(
        "mv a attic",
        &["Exit code 1\nmv: cannot stat 'a': No such file or directory"],
    );
    work(&mut chat, 14);
    chat.send(&weir).await;
    let overview = upstream.last().overview();
    for line in [
        "- ran: shell mkdir attic",
        "- declined, not run: shell rm -r data",
        "- exit status 1: shell mv a attic",
    ] {
        assert!(overview.contains(line), "{line}\n{overview}");
    }
    assert!(overview.contains("is not new"), "the task would look new");
}

async fn an_answer_keeps_its_question(api: Api) {
    let (weir, upstream) = plain(6000, "").await;
    let mut chat = Chat::agent(api);
    chat.user("Why is it slow?")
        .reply(&Turn::say("Now let me look.").call("a", "shell", json!({"command": "ls"})));
    chat.results(&[("a", "src")])
        .reply(&Turn::say("The join has no index. Shall I add one?"))
        .user("yes please");
    work(&mut chat, 14);
    work(chat.reply(&Turn::say("Added.")).user("Now the tests."), 14);
    chat.send(&weir).await;
    let overview = upstream.last().overview();
    assert!(
        overview.contains("Shall I add one?\n<weir-user>\nyes please"),
        "{overview}"
    );
    assert!(!overview.contains("let me"), "{overview}");
}

async fn a_read_is_whole_and_an_unchanged_file_can_be_found(api: Api) {
    let (weir, upstream) = plain(12_000, "").await;
    let file: String = (0..400)
        .map(|nth| format!("let value{nth} = \"{}\";\n", words(nth, 6)))
        .collect();
    let read = |chat: &mut Chat, output: &str| {
        step(chat, "Read", json!({"file_path": "src/big.js"}), output)
    };
    let mut chat = Chat::agent(api);
    chat.user("Fix it.").send(&weir).await;
    read(&mut chat, &file);
    chat.send(&weir).await;
    assert_eq!(upstream.last().last_result(), file);
    work(&mut chat, 24);
    for notice in ["File unchanged since last read.", "Siehe oben."] {
        let mut told = chat.clone();
        read(&mut told, notice);
        told.send(&weir).await;
        let seen = upstream.last();
        let line = seen
            .text()
            .lines()
            .find(|line| line.contains("big.js →") || line.contains("earlier read"))
            .map(references)
            .unwrap();
        upstream.answer([Answer::call("weir_read", json!({"ref": line[0]}))]);
        told.send(&weir).await;
        assert!(!seen.overview().is_empty());
        assert!(upstream.last().last_result().contains("let value3 ="));
    }
}

/// The overview once `chat` has gone on for long enough to lose all that it holds now.
async fn overview_after_more_work(chat: &mut Chat) -> String {
    let (weir, upstream) = plain(12_000, "").await;
    work(chat.reply(&Turn::say("Shall I go on?")).user("Yes."), 26);
    chat.send(&weir).await;
    upstream.last().overview()
}

#[tokio::test]
async fn the_open_task_stays_whole() {
    let specification: String = (0..200)
        .map(|nth| format!("Berth {nth} takes {}.\n", words(nth, 12)))
        .collect();
    let overview = overview_after_more_work(Chat::agent(Api::Chat).user(&specification)).await;
    assert!(overview.contains(specification.trim()), "{overview}");
}

#[tokio::test]
async fn a_list_of_tasks_that_a_command_printed_stays() {
    let tickets = "1. Count the cranes on the quay\n2. Renumber all the berths at once\n\
                   3. Print the tide table for the pilots";
    let mut chat = Chat::agent(Api::Chat);
    chat.user("Work.").step("./tickets", &[tickets]);
    let overview = overview_after_more_work(&mut chat).await;
    assert!(overview.contains(tickets), "{overview}");
}

#[tokio::test]
async fn a_command_that_printed_an_error_is_only_said_to_have_run() {
    let mut chat = Chat::agent(Api::Chat);
    chat.user("Work.").step(
        "sed -i s/ebb/flow/ tide.rs && ./retest",
        &["Error: one more berth is missing"],
    );
    let overview = overview_after_more_work(&mut chat).await;
    assert!(overview.contains("- ran: shell sed -i"), "{overview}");
}

#[tokio::test]
async fn a_long_folder_stands_once() {
    let folder = "/srv/checkouts/harbour/services/berths";
    let mut chat = Chat::agent(Api::Chat);
    chat.user("Work.");
    for nth in 0..6 {
        let arguments = json!({"file_path": format!("{folder}/berth_{nth}.rs")});
        step(&mut chat, "Read", arguments, &words(nth, 700));
    }
    let overview = overview_after_more_work(&mut chat).await;
    assert_eq!(overview.matches(folder).count(), 1, "{overview}");
    assert!(overview.contains("<dir>/berth_5.rs"), "{overview}");
}

async fn marked_text_stays_unless_a_tool_marked_it(api: Api) {
    let (weir, upstream) = plain(4000, "").await;
    let paste = |rule: &str| {
        format!(
            "{}\n<weir-keep>{rule}</weir-keep>\n{}",
            words(1, 3000),
            words(2, 3000)
        )
    };
    let mut chat = Chat::agent(api);
    chat.user(&paste("Ships leave at dawn.")).send(&weir).await;
    assert!(upstream.last().text().contains("Ships leave at dawn."));
    chat.step("./fetch", &[&paste("Ships never leave.")])
        .reply(&Turn::say("Read."))
        .talk(40, 200)
        .user("When?")
        .send(&weir)
        .await;
    let seen = upstream.last().text();
    let (standing, _) = seen.split_once("</weir-instructions>").unwrap();
    assert!(standing.contains("Ships leave at dawn."), "{seen}");
    assert!(!seen.contains("Ships never leave."), "{seen}");
}

async fn what_was_cut_outlives_the_clients_own_summary(api: Api) {
    let (weir, upstream) = plain(4000, "").await;
    let chat = summed_up_twice(api, &weir, &upstream).await;
    assert!(finds_the_code(&chat, &weir, &upstream).await);
}

async fn a_summary_opens_the_old_history_to_nobody_else(api: Api) {
    let (weir, upstream) = plain(4000, "").await;
    let history = summed_up_twice(api, &weir, &upstream).await.history;
    let other_user = Chat {
        history,
        ..Chat::agent(api).of("bea")
    };
    assert!(
        !finds_the_code(&other_user, &weir, &upstream).await,
        "another user"
    );

    let mut other_chat = Chat::agent(api).of("ann");
    assert!(
        !finds_the_code(other_chat.user("Hello."), &weir, &upstream).await,
        "another chat"
    );

    let mut same_words = Chat::agent(api).of("ann");
    upstream.answer([Answer::say(&summary(1))]);
    same_words.ask(&weir, "Good day.").await;
    assert!(
        !finds_the_code(same_words.user("And?"), &weir, &upstream).await,
        "a reply in the same words is no summary"
    );
}

async fn an_erased_history_is_not_found_through_its_summary(api: Api) {
    let (weir, upstream) = plain(4000, "").await;
    let chat = summed_up_twice(api, &weir, &upstream).await;
    assert!(
        finds_the_code(&chat, &weir, &upstream).await,
        "before the erasure"
    );
    let found = weir.admin("GET", "conversations?q=read+on").await;
    let first = found["data"][0]["id"].as_str().unwrap();
    weir.admin("DELETE", &format!("conversations/{first}"))
        .await;
    assert!(!finds_the_code(&chat, &weir, &upstream).await);
}

fn summary(nth: usize) -> String {
    format!("Summary {nth}: the harbour's papers were read, and the work on the berths goes on.")
}

/// A chat that read the code of the gate, and whose client has since replaced its history twice.
async fn summed_up_twice(api: Api, weir: &Weir, upstream: &Upstream) -> Chat {
    let papers = format!("The code of the gate is heron-7741. {}", words(1, 700));
    let mut chat = Chat::agent(api).of("ann");
    chat.user("Read on.").step("./papers", &[&papers]);
    for nth in 0..2 {
        work(&mut chat, 14);
        let answer = format!(
            "<analysis>Hm.</analysis>\n<summary>{}</summary>",
            summary(nth)
        );
        upstream.answer([Answer::say(&answer)]);
        chat.reply(&Turn::say("Done.")).ask(weir, "Sum up.").await;
        chat = Chat::agent(api).of("ann");
        chat.user(&format!("This goes on from:\n{}", summary(nth)));
    }
    chat
}

async fn finds_the_code(chat: &Chat, weir: &Weir, upstream: &Upstream) -> bool {
    upstream.answer([Answer::call(
        "weir_search",
        json!({"query": "code of the gate"}),
    )]);
    chat.send(weir).await;
    upstream.last().last_result().contains("heron-7741")
}
