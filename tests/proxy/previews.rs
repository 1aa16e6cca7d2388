//! What the model is shown of an oversized output.

use crate::support::*;

crate::in_every_format!(
    a_preview_is_made_once_and_then_stays,
    the_largest_outputs_of_a_step_go_first,
    exempt_tools_and_observations
);

fn lines(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).map(|nth| line(nth) + "\n").collect()
}

async fn preview_of(weir: &Weir, upstream: &Upstream, output: &str) -> String {
    Chat::agent(Api::Chat)
        .user("Look.")
        .step("look", &[output])
        .send(weir)
        .await;
    upstream.last().last_result()
}

fn samples() -> Vec<(&'static str, String)> {
    let order = |nth: usize| match nth {
        217 => json!({"id": nth, "status": "failed", "error": "card declined"}),
        _ => json!({"id": nth, "status": "paid", "error": null}),
    };
    let log = lines(600, |nth| {
        match nth {
        310 => "2025-03-01 10:05:10 ERROR payment 310 lost: disk full\n    at Ledger.append(Ledger.java:88)".into(),
        _ if nth % 50 == 7 => format!("2025-03-01 10:00:{:02} WARN slow query took {nth} ms", nth % 60),
        _ => format!("2025-03-01 10:00:{:02} INFO handled request {nth}", nth % 60),
    }
    });
    let file = |nth: usize| {
        format!(
            "--- a/src/f{nth}.rs\n+++ b/src/f{nth}.rs\n@@ -1,9 +1,9 @@\n-let old = {nth};\n{}",
            lines(60, |line| format!("+let new_{line} = {nth};"))
        )
    };
    vec![
        (
            "json",
            format!(
                "{:#}",
                json!({"page": 1, "orders": (0..400).map(order).collect::<Value>()})
            ),
        ),
        ("json_lines", lines(400, |nth| order(nth).to_string())),
        (
            "csv",
            format!(
                "city,country,population\n{}",
                lines(700, |nth| format!("\"Town, {nth}\",PT,{}", nth * 31))
            ),
        ),
        (
            "table",
            format!(
                "NAME        READY   STATUS\n{}",
                lines(400, |nth| format!(
                    "web-{nth:<5}   1/1     {}",
                    if nth == 222 {
                        "CrashLoopBackOff"
                    } else {
                        "Running"
                    }
                ))
            ),
        ),
        (
            "log",
            log + "2025-03-01 10:09:00 INFO finished: 599 handled, 1 lost\n",
        ),
        ("diff", lines(6, file)),
        (
            "test_run",
            lines(6, file)
                + "=== test session starts ===\nFAILED test_sum.py::test_cents\n=== 1 failed, 8 passed ===\n",
        ),
        (
            "code",
            lines(30, |nth| {
                format!(
                    "pub fn step_{nth}(input: &str) -> usize {{\n{}}}",
                    lines(20, |line| format!("    let x = input.len() + {line};"))
                )
            }),
        ),
        (
            "search",
            lines(300, |nth| {
                format!("src/module_{}.rs:{nth}:    retry(attempt);", nth * nth % 7)
            }),
        ),
        (
            "html",
            format!(
                "<!doctype html><title>Help &amp; more</title><script>if (a<b) track()</script><nav>Home</nav>{}",
                lines(8, |nth| format!(
                    "<h2>Part {nth}</h2><p>The <b>text</b> of part {nth} goes {}</p>",
                    words(nth, 300)
                ))
            ),
        ),
        (
            "xml",
            format!(
                "<suite tests=\"300\">{}</suite>",
                lines(300, |nth| format!(
                    "<case name=\"t{nth}\">{}</case>",
                    if nth == 150 {
                        "<failure type=\"Timeout\">no reply in 5 s</failure>"
                    } else {
                        ""
                    }
                ))
            ),
        ),
        (
            "yaml",
            format!(
                "kind: List\nitems:\n{}",
                lines(200, |nth| format!(
                    "  - name: job{nth}\n    spec:\n      retries: {nth}"
                ))
            ),
        ),
        (
            "prose",
            format!(
                "# Field notes\n\n{}",
                lines(6, |nth| format!("## Day {nth}\n\n{}\n", words(nth, 400)))
            ),
        ),
    ]
}

#[tokio::test]
async fn each_kind_of_output_has_its_own_preview() {
    let (weir, upstream) = plain(8000, "previews.size = 260").await;
    for (name, output) in samples() {
        let preview = preview_of(&weir, &upstream, &output).await;
        assert!(count(&preview) <= 260, "{name}");
        insta::assert_snapshot!(name, preview);
        // As another system would have saved it.
        let saved = preview_of(
            &weir,
            &upstream,
            &format!("\u{feff}{}", output.replace('\n', "\r\n")),
        )
        .await;
        let body = |preview: &str| preview.lines().skip(1).collect::<Vec<_>>().join("\n");
        assert_eq!(
            body(&saved).lines().take(4).collect::<Vec<_>>(),
            body(&preview).lines().take(4).collect::<Vec<_>>(),
            "{name}"
        );
    }
}

#[tokio::test]
async fn a_line_in_a_preview_is_a_real_line() {
    let (weir, upstream) = plain(8000, "").await;
    let log = lines(900, |nth| {
        format!("ERROR shard {} refused write {}", nth % 9, nth * 7)
    });
    let preview = preview_of(&weir, &upstream, &log).await;
    let quoted: Vec<&str> = preview
        .lines()
        .filter(|line| !line.starts_with(['[', '…']))
        .collect();
    assert!(
        quoted.len() > 3
            && quoted
                .iter()
                .all(|line| log.lines().any(|real| real == *line)),
        "{preview}"
    );
}

#[tokio::test]
async fn a_test_run_names_every_failing_test() {
    let (weir, upstream) = plain(8000, "previews.size = 400").await;
    for (failure, verdict) in [
        (
            "t.py::NAME FAILED [ 3%]\nFAILED t.py::NAME - AssertionError: the total is off by a cent",
            "= 12 failed in 1s =",
        ),
        (
            "--- FAIL: NAME (0.00s)\n    sum_test.go:9: got 3, want 4",
            "FAIL",
        ),
        (
            "test sum::NAME ... FAILED",
            "test result: FAILED. 12 failed",
        ),
        (
            "    ✕ NAME (3 ms)\n  ● sum › NAME\n\n    expect(received).toBe(expected)",
            "Tests:  12 failed",
        ),
        (" FAIL  sum.test.ts > NAME", "      Tests  12 failed"),
        (
            "[ERROR]   SumTest.NAME:41 expected: <4> but was: <3>",
            "[ERROR] Tests run: 90, Failures: 12",
        ),
        (
            "rspec ./sum_spec.rb:4 # Sum NAME",
            "90 examples, 12 failures",
        ),
        ("not ok 7 - NAME", "1..90"),
    ] {
        let run = lines(12, |nth| {
            format!(
                "{}\n{}",
                words(nth, 300),
                failure.replace("NAME", &format!("case_{nth}x"))
            )
        });
        let run = run + verdict;
        let preview = preview_of(&weir, &upstream, &run).await;
        assert!(preview.contains("12 failing tests"), "{preview}");
        assert!(
            (0..12).all(|nth| preview.contains(&format!("case_{nth}x"))),
            "{preview}"
        );
        let is_real = |line: &str| {
            run.lines()
                .any(|real| real.starts_with(line.trim_end_matches('…')))
        };
        assert!(
            preview
                .lines()
                .filter(|line| !line.ends_with(']'))
                .all(is_real),
            "{preview}"
        );
    }
    let passed = format!(
        "=== test session starts ===\n=== PASSES ===\n____ test_sum ____\n{}",
        words(1, 4000)
    );
    assert!(
        !preview_of(&weir, &upstream, &passed)
            .await
            .contains("failing")
    );
}

#[tokio::test]
async fn hostile_outputs_get_previews_too() {
    let (weir, upstream) = plain(4000, "").await;
    for output in [
        " ".repeat(1_200_000),
        "[".repeat(50_000) + &"]".repeat(50_000),
        "<div>".repeat(40_000),
        "\0\u{1b}[".repeat(20_000),
        "語".repeat(90_000),
        "\n".repeat(300_000),
    ] {
        let preview = preview_of(&weir, &upstream, &output).await;
        assert!(
            count(&preview) <= 320 && references(&preview).len() == 1,
            "{preview}"
        );
    }
}

async fn a_preview_is_made_once_and_then_stays(api: Api) {
    let (weir, upstream) = plain(8000, "").await;
    let mut chat = Chat::agent(api);
    assert_eq!(
        chat.user("Look.")
            .step("cat", &[&words(1, 5000)])
            .send(&weir)
            .await
            .action(),
        "previewed"
    );
    let first = upstream.last();
    chat.step("cat", &[&words(2, 5000)]).send(&weir).await;
    let second = upstream.last();
    assert!(
        second.extends(&first)
            && references(&second.results()[0]) != references(&second.results()[1])
    );
}

async fn the_largest_outputs_of_a_step_go_first(api: Api) {
    let (weir, upstream) = plain(8000, "").await;
    let outputs = [words(1, 1200), words(2, 1700), words(3, 1100)];
    Chat::agent(api)
        .user("Look.")
        .step("cat", &outputs.each_ref().map(String::as_str))
        .send(&weir)
        .await;
    assert_eq!(
        upstream
            .last()
            .results()
            .iter()
            .zip(&outputs)
            .map(|(shown, output)| shown == output)
            .collect::<Vec<_>>(),
        [true, false, true]
    );
}

async fn exempt_tools_and_observations(api: Api) {
    let (weir, upstream) = plain(
        8000,
        "previews.exempt = ['SH*']\nuser_messages = 'observations'",
    )
    .await;
    let (task, output) = (words(0, 2500), words(1, 3000));
    Chat::agent(api)
        .user("Look.")
        .step("cat", &[&output])
        .send(&weir)
        .await;
    assert_eq!(upstream.last().last_result(), output);
    Chat::new(api)
        .user(&task)
        .reply(&Turn::say("cat it"))
        .user(&output)
        .send(&weir)
        .await;
    let text = upstream.last().text();
    assert!(text.contains(&task) && !text.contains(&output) && text.contains("[Preview of weir:"));
}
