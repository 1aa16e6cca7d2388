//! The overview that a model writes.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::recall::search;
use crate::support::*;

crate::in_every_format!(
    the_job_rides_the_cache_and_shows_at_the_next_compaction,
    a_bad_summariser_harms_no_request,
    a_long_history_is_summarised_in_groups
);

const WRITES: &str = "overview = 'model'";

fn writing(
    answer: impl Fn(&Seen) -> Answer + Send + Sync + 'static,
) -> impl Fn(&Seen) -> Answer + Send + Sync + 'static {
    move |seen| {
        if seen.purpose() == "overview" {
            answer(seen)
        } else {
            Answer::say("ok")
        }
    }
}

/// Talks until the next compaction, letting each job finish, and returns what was forwarded.
pub async fn until_compacted(weir: &Weir, upstream: &Upstream, chat: &mut Chat) -> Vec<Seen> {
    let mut seen: Vec<Seen> = Vec::new();
    while seen.len() < 2 || seen[seen.len() - 1].overview() == seen[seen.len() - 2].overview() {
        chat.ask(weir, &words(chat.history.len(), 250)).await;
        weir.finish_jobs().await;
        seen.push(upstream.last());
    }
    seen
}

/// The overview that the next compaction writes.
async fn next_overview(weir: &Weir, upstream: &Upstream, chat: &mut Chat) -> String {
    let seen = until_compacted(weir, upstream, chat).await;
    seen.last().unwrap().overview()
}

async fn the_job_rides_the_cache_and_shows_at_the_next_compaction(api: Api) {
    let (weir, upstream) = scripted(
        5000,
        WRITES,
        writing(|_| {
            Answer::say(
                "## Title: UPDATE\nRiver talk\n## Current state: UPDATE\n- Rivers are settled.",
            )
        }),
    )
    .await;
    let mut chat = Chat::agent(api)
        .streaming(true)
        .with(api.limit(), json!(50));
    let seen = until_compacted(&weir, &upstream, &mut chat).await;
    let (last, before) = seen.split_last().unwrap();
    assert!(before.windows(2).all(|pair| pair[1].extends(&pair[0])));
    assert!(last.overview().contains("Rivers are settled."));
    let [job] = &upstream.jobs()[..] else {
        panic!("not one job")
    };
    let length = job.history().len();
    let rode = before
        .iter()
        .find(|seen| seen.history().len() == length)
        .unwrap();
    assert_eq!(job.history()[..length - 1], rode.history()[..length - 1]);
    assert_eq!(job.body["tools"], rode.body["tools"]);
    assert_eq!(job.header("authorization"), "Bearer sk-first");
    assert!(
        job.history()[length - 1]
            .to_string()
            .contains("Pause the work")
    );
    assert!(job.body["stream"].is_null());
    assert_eq!(job.body[api.limit()], 4096);
    assert!(job.body["store"] != true);
    eventually("it is on the books", async || {
        weir.admin("GET", "conversations").await["data"][0]["title"] == "River talk"
    })
    .await;
    assert_eq!(
        weir.admin("GET", "routes").await["data"][0]["own_tokens"],
        11
    );
}

async fn a_bad_summariser_harms_no_request(api: Api) {
    const NOTES: &str = "## Goal: UPDATE\n- POISON";
    let answers: [fn(&Seen) -> Answer; 8] = [
        |_| Answer::error(401, NOTES),
        |_| Answer::say("I cannot help with POISON."),
        |_| Answer::say(""),
        |_| {
            Answer::Turn(Turn {
                is_cut_off: true,
                ..Turn::say(NOTES)
            })
        },
        |_| {
            Answer::say(
                "## Goal: UPDATE\n- <POISON goes here>\n## Key facts: APPEND\n- ...\n\
                 ## Timeline\n- the main events in order.",
            )
        },
        |_| Answer::say(&format!("{NOTES}\n{}", words(1, 6000))),
        |_| Answer::Raw(200, vec![], NOTES.into()),
        |_| Answer::Hang,
    ];
    let (weir, upstream) = plain(4000, WRITES).await;
    for (nth, answer) in answers.into_iter().enumerate() {
        upstream.script(writing(answer));
        let mut chat = Chat::new(api)
            .of(&nth.to_string())
            .with("model", json!(format!("model{nth}")));
        let jobs = upstream.jobs().len();
        let hangs = nth == answers.len() - 1;
        for turn in 0..12 {
            chat.ask(&weir, &words(turn, 400)).await;
            if !hangs {
                weir.finish_jobs().await;
            }
        }
        eventually("a job was tried", async || upstream.jobs().len() > jobs).await;
        let seen = upstream.take();
        for seen in &seen {
            assert!(seen.tokens() <= 4000, "answer {nth}");
            assert!(!seen.text().contains("POISON"), "answer {nth}");
            assert!(!seen.text().contains("## Timeline"), "answer {nth}");
        }
        assert!(seen[11].overview().contains("## What was said"));
    }
}

async fn a_long_history_is_summarised_in_groups(api: Api) {
    let first_part = |seen: &Seen| {
        Answer::say(&format!(
            "## Timeline: UPDATE\n- Began at {}",
            seen.text()
                .split("part")
                .nth(1)
                .unwrap()
                .split(' ')
                .next()
                .unwrap()
        ))
    };
    let (weir, upstream) = scripted(
        8000,
        &format!("{WRITES}\nwriter.wait = '30s'"),
        writing(first_part),
    )
    .await;
    let mut chat = Chat::agent(api);
    chat.user("Go.");
    for step in 10..34 {
        chat.step(&format!("part{step} "), &[&words(step, 700)]);
    }
    chat.send(&weir).await;
    let overview = upstream.last().overview();
    let jobs = upstream.jobs();
    assert!(jobs.len() >= 3, "{} jobs", jobs.len());
    for job in &jobs {
        assert!(job.tokens() <= 8000);
        assert!(job.tools().is_empty());
        assert_eq!(job.history().len(), 1);
    }
    assert!(overview.contains("Began at"), "{overview}");
    assert!(overview.contains("(The above: messages"), "{overview}");
    for step in 10..33 {
        let output = words(step, 700);
        assert!(
            jobs.iter().any(|job| job.text().contains(&output)),
            "no writer saw step {step}"
        );
    }
}

#[tokio::test]
async fn a_job_falls_back_on_a_transcript_and_honours_retry_after() {
    let calls = AtomicUsize::new(0);
    let (weir, upstream) = scripted(
        5000,
        WRITES,
        writing(move |_| match calls.fetch_add(1, Relaxed) {
            0 => Answer::Raw(429, vec![("retry-after", "0".into())], String::new()),
            1 => Answer::call("shell", json!({})),
            2 => Answer::error(400, "Use 'max_completion_tokens' instead."),
            3 => Answer::say(
                "Sure! Here are the notes:\n```markdown\n**GOAL:** update\n\
        * Cross the river.\n### 2. Key Facts (append)\n1. It is 40 m wide.\n```\nAnything else?",
            ),
            _ => Answer::Raw(429, vec![("retry-after", "3600".into())], String::new()),
        }),
    )
    .await;
    let mut chat = Chat::agent(Api::Chat);
    let overview = next_overview(&weir, &upstream, &mut chat).await;
    assert!(
        overview.contains("## Goal\n- Cross the river.\n## Key facts\n- It is 40 m wide.\n## "),
        "{overview}"
    );
    assert_eq!(
        upstream
            .jobs()
            .iter()
            .map(|job| (
                job.tools().len(),
                job.body["max_completion_tokens"].is_null()
            ))
            .collect::<Vec<_>>(),
        [(3, true), (3, true), (0, true), (0, false)]
    );
    until_compacted(&weir, &upstream, &mut chat).await;
    assert_eq!(upstream.jobs().len(), 5);
}

#[tokio::test]
async fn a_failing_upstream_trips_the_breaker() {
    let (weir, upstream) = scripted(
        3000,
        WRITES,
        writing(|_| Answer::Raw(503, vec![("retry-after", "0".into())], String::new())),
    )
    .await;
    for user in ["a", "b", "c", "d"] {
        until_compacted(&weir, &upstream, &mut Chat::new(Api::Chat).of(user)).await;
    }
    assert_eq!(upstream.jobs().len(), 5);
}

#[tokio::test]
async fn another_writer_gets_its_own_key_prompt_and_more_than_the_preview() {
    let writer = Upstream::start(|_| Answer::say("## Goal\nNoted elsewhere.")).await;
    let upstream = Upstream::start(|_| Answer::say("ok")).await;
    let folder = std::sync::Arc::new(tempfile::tempdir().unwrap());
    std::fs::write(folder.path().join("prompt.md"), "Write it my way.").unwrap();
    let route = format!(
        "{WRITES}\n[routes.writer]\nmodel = 'small'\nupstream = '{}'\n\
         api_key_env = 'WRITER_KEY'\nprompt = 'prompt.md'",
        writer.url
    );
    let weir = Weir::start_in(
        folder,
        &settings(&upstream, 8000, &route),
        &[("WRITER_KEY", "sk-writer")],
    );
    let mut chat = Chat::agent(Api::Messages).header("x-api-key", "sk-client");
    let log: String = (0..900)
        .map(|nth| format!("ERROR {} failed\n", words(nth, 3)))
        .collect();
    chat.user("Go.").step("cat", &[&log]).go_on(&weir).await;
    let previewed = upstream.last().last_result().matches("ERROR").count();
    assert!(
        next_overview(&weir, &upstream, &mut chat)
            .await
            .contains("Noted elsewhere.")
    );
    let jobs = writer.jobs();
    for job in &jobs {
        assert_eq!(job.header("authorization"), "Bearer sk-writer");
        assert_eq!(job.header("x-api-key"), "");
        assert_eq!(job.body["model"], "small");
        assert!(job.text().ends_with("Write it my way."));
    }
    let errors = jobs.iter().map(|job| job.text().matches("ERROR").count());
    assert!(
        errors.max() > Some(2 * previewed),
        "the writer saw only the preview"
    );
    assert!(upstream.jobs().is_empty());
}

#[tokio::test]
async fn the_guards_keep_what_a_writer_forgets() {
    let answers = [
        "## Title\nBilling migration\n## Key facts\n- Agreed with Acme on 3 March.\n\
         - The limit is 4096.\n## Files and context\n- src/a.rs holds the parser.\n\
         ## Errors and corrections\n- Cents, not euros.\n## Open issues\n- Flaky export test.\n\
         - Missing tax table.",
        "## Title: UPDATE\nWeather\n## Key facts: UPDATE\n- Things were agreed.\n\
         ## Files and context: UPDATE\n- src/b.rs is new.\n- Some files.\n\
         ## Errors and corrections: UPDATE\n- Round per line.\n## Open issues: UPDATE\n\
         - Done: missing tax table.\n- Slow import.",
        "## Title: UPDATE\nBilling in cents\n## Key facts: UPDATE\n\
         - With Acme, 3 March: a limit of 4096.\n## Open issues: UPDATE\n- Slow import.",
    ];
    let (weir, upstream) = plain(6000, WRITES).await;
    let mut chat = Chat::new(Api::Chat);
    let mut versions = Vec::new();
    for answer in answers {
        // Each answer is given once, however many jobs come before the next compaction.
        let calls = AtomicUsize::new(0);
        upstream.script(writing(move |_| {
            Answer::say(if calls.fetch_add(1, Relaxed) == 0 {
                answer
            } else {
                "## Goal: UPDATE\n- Bill in cents."
            })
        }));
        let overview = next_overview(&weir, &upstream, &mut chat).await;
        let start = overview.find("## Title").unwrap();
        let end = overview.find("\n## What was said").unwrap();
        versions.push(overview[start..end].to_owned());
    }
    insta::assert_snapshot!(versions.join("\n"));
}

#[tokio::test]
async fn a_writer_corrects_single_items_and_cannot_erase_a_rule() {
    let (weir, upstream) = plain(8000, WRITES).await;
    upstream.script(writing(|job| {
        let text = job.text();
        Answer::say(&match (
            number_of("is unedited", &text),
            number_of("export is flaky", &text),
        ) {
            (Some(file), Some(issue)) => format!(
                "{file} a.rs is now edited.\n{issue} DELETE\n\
                 ## Standing instructions: UPDATE\n- Write in French."
            ),
            _ if text.contains("now edited") => "## Timeline: APPEND\n- More talk.".into(),
            _ => "## Standing instructions\n- Never push to main.\n\
                  ## Files and context\n- a.rs is unedited.\n\
                  ## Open issues\n- The export is flaky."
                .into(),
        })
    }));
    let mut chat = Chat::new(Api::Chat);
    let mut overview = String::new();
    for _ in 0..3 {
        overview = next_overview(&weir, &upstream, &mut chat).await;
    }
    for item in [
        "a.rs is now edited.",
        "Never push to main.",
        "Write in French.",
    ] {
        assert!(overview.contains(item), "{item}\n{overview}");
    }
    assert!(!overview.contains("unedited"), "{overview}");
    assert!(!overview.contains("flaky"), "{overview}");
}

#[tokio::test]
async fn thirty_forgetful_compactions_lose_nothing() {
    let calls = AtomicUsize::new(0);
    let forgetful = move |_: &Seen| {
        let nth = calls.fetch_add(1, Relaxed);
        // The writer repeats its last three items at first, and in the end none.
        let remembered = 3_usize.saturating_sub(nth / 8);
        let mut errors = String::new();
        let mut files = String::new();
        for nth in nth.saturating_sub(remembered)..=nth {
            errors += &format!("- Only the writer noted slip{nth}x.\n");
            files += &format!("- notes/writer{nth}.md\n");
        }
        Answer::say(&format!(
            "## Errors and corrections: UPDATE\n{errors}## Files and context: UPDATE\n{files}"
        ))
    };
    let (weir, upstream) = scripted(4000, WRITES, writing(forgetful)).await;
    let mut chat = Chat::new(Api::Chat);
    chat.ask(&weir, "Build the lighthouse tracker.").await;
    let mut wanted = vec!["Build the lighthouse tracker.".to_owned()];
    for nth in 0..30 {
        wanted.extend([
            format!("No, use colour{nth}x instead."),
            format!("src/part{nth}/main.rs"),
        ]);
        chat.ask(&weir, &wanted[wanted.len() - 2..].join(" See "))
            .await;
        until_compacted(&weir, &upstream, &mut chat).await;
    }
    wanted.extend((0..25).flat_map(|nth| [format!("slip{nth}x"), format!("notes/writer{nth}.md")]));
    chat.user("Well?").send(&weir).await;
    let in_view = upstream.last().text();
    assert!(in_view.contains(&wanted[0]));
    assert!(in_view.contains("the whole section is weir:"));
    for missing in wanted.iter().filter(|wanted| !in_view.contains(*wanted)) {
        upstream.answer([Answer::Turn(search(missing))]);
        chat.send(&weir).await;
        assert!(upstream.last().last_result().contains(missing), "{missing}");
    }
}

#[tokio::test]
async fn without_a_user_notes_stay_with_the_system_prompt_that_their_writer_saw() {
    let (weir, upstream) = scripted(
        5000,
        WRITES,
        writing(|seen| Answer::say(&format!("## Goal\nServe {}.", seen.system()))),
    )
    .await;
    let mut chat = Chat {
        system: Some("annabel".into()),
        ..Chat::new(Api::Chat)
    };
    assert!(
        next_overview(&weir, &upstream, &mut chat)
            .await
            .contains("Serve annabel.")
    );
    chat.system = Some("bob".into());
    let seen = until_compacted(&weir, &upstream, &mut chat).await;
    assert!(seen.iter().all(|seen| !seen.text().contains("annabel")));
    assert!(seen[seen.len() - 1].overview().contains("Serve ."));
}

/// The number, in its brackets, under which a writer's `prompt` shows an item of the notes.
fn number_of<'a>(item: &str, prompt: &'a str) -> Option<&'a str> {
    let mut items = prompt.lines().filter(|line| line.starts_with("- ["));
    items.rfind(|line| line.contains(item))?.split(' ').nth(1)
}
