//! The preview of each kind of output, and the promises that hold for all of them.

mod generated;
mod samples;

use samples::{lines, words};
use serde_json::{Value, json};

use super::{Spec, preview, shorten, shorten_arguments};
use crate::model::Reference;
use crate::text::tokens::{self, Tokens};

/// Small enough for a snapshot to be read.
const LIMIT: Tokens = 260;

/// Declares one test for each sample, with a snapshot of its preview.
macro_rules! previews_of {
    ($($sample:ident),* $(,)?) => {$(
        #[test]
        fn $sample() {
            let shown = check(&samples::$sample());
            insta::assert_snapshot!(stringify!($sample), shown);
        }
    )*};
}

previews_of!(
    json,
    json_lines,
    json_with_rare_values,
    json_around_a_log,
    csv,
    csv_with_rare_values,
    aligned_table,
    log,
    diff,
    test_run,
    code,
    search,
    listing,
    html,
    xml,
    yaml,
    prose,
    one_long_line,
);

/// The preview of an output, once the promises of every preview are checked.
#[track_caller]
fn check(output: &str) -> String {
    let shown = preview(output, spec(LIMIT));
    assert!(tokens::count(&shown) <= LIMIT, "over the limit: {shown}");
    let saved_on_windows = format!("\u{feff}{}", output.replace('\n', "\r\n"));
    let shown_on_windows = preview(&saved_on_windows, spec(LIMIT));
    assert_eq!(first_lines(&shown_on_windows), first_lines(&shown));
    shown
}

/// The first lines under the heading. The heading itself counts characters, and so differs.
fn first_lines(preview: &str) -> Vec<&str> {
    preview.lines().skip(1).take(4).collect()
}

fn spec(limit: Tokens) -> Spec {
    Spec {
        reference: Reference::numbered(7),
        limit,
        recall: true,
    }
}

#[test]
fn a_quoted_line_is_a_real_line() {
    let log = lines(900, |nth| {
        format!("ERROR shard {} refused write {}", nth % 9, nth * 7)
    });
    let shown = preview(&log, spec(LIMIT));
    let quoted: Vec<&str> = shown
        .lines()
        .filter(|line| !line.starts_with(['[', '…']))
        .collect();
    assert!(quoted.len() > 3, "{shown}");
    for line in quoted {
        assert!(log.lines().any(|real| real == line), "made up: {line}");
    }
}

#[test]
fn a_few_odd_items_come_before_the_long_tail_of_another_field() {
    let orders = lines(620, |nth| {
        let coupon = if nth % 60 == 9 { nth } else { 0 };
        let status = if nth % 200 == 77 { "held" } else { "shipped" };
        let is_gift = nth % 15 == 4;
        json!({"coupon": coupon, "gift": is_gift, "status": status, "id": nth}).to_string()
    });
    let shown = preview(&orders, spec(400));
    assert_eq!(shown.matches(r#""status":"held""#).count(), 3, "{shown}");
}

#[test]
fn no_limit_is_passed() {
    let log = samples::log();
    for limit in 12..200 {
        let shown = preview(&log, spec(limit));
        assert!(tokens::count(&shown) <= limit, "over {limit}: {shown}");
    }
}

#[test]
fn without_room_for_a_heading_the_reference_is_left() {
    assert_eq!(
        preview(&samples::log(), spec(20)),
        "[left out: weir:000000000007]"
    );
}

#[test]
fn a_model_without_the_tools_is_not_pointed_to_them() {
    let without_tools = Spec {
        recall: false,
        ..spec(LIMIT)
    };
    assert!(!preview(&samples::log(), without_tools).contains("weir_read"));
    assert!(!preview(&samples::json(), without_tools).contains("weir_read"));
    assert!(!shorten(&samples::log(), without_tools).contains("weir_read"));
}

#[test]
fn colours_are_taken_out() {
    let plain = samples::log();
    let coloured = plain.replace("INFO", "\u{1b}[32mINFO\u{1b}[0m");
    assert_eq!(first_lines(&check(&coloured)), first_lines(&check(&plain)));
}

/// Checks a run with twelve failures, each of which is `failure` with a name in place of `NAME`.
#[track_caller]
fn check_runner(failure: &str, verdict: &str) {
    let names: Vec<String> = (0..12).map(|nth| format!("case_{nth}x")).collect();
    let run = lines(12, |nth| {
        format!(
            "{}\n{}",
            words(nth, 300),
            failure.replace("NAME", &names[nth])
        )
    }) + verdict;
    let shown = preview(&run, spec(400));
    assert!(shown.contains("12 failing tests"), "{shown}");
    for name in names {
        assert!(shown.contains(&name), "{name} is missing: {shown}");
    }
    for line in shown.lines().filter(|line| !line.ends_with(']')) {
        let opening = line.trim_end_matches('…');
        assert!(
            run.lines().any(|real| real.starts_with(opening)),
            "made up: {line}"
        );
    }
}

#[test]
fn every_failure_of_pytest_is_named() {
    check_runner(
        "t.py::NAME FAILED [ 3%]\nFAILED t.py::NAME - AssertionError: the total is off by a cent",
        "= 12 failed in 1s =",
    );
}

#[test]
fn every_failure_of_go_test_is_named() {
    check_runner(
        "--- FAIL: NAME (0.00s)\n    sum_test.go:9: got 3, want 4",
        "FAIL",
    );
}

#[test]
fn every_failure_of_cargo_test_is_named() {
    check_runner(
        "test sum::NAME ... FAILED",
        "test result: FAILED. 12 failed",
    );
}

#[test]
fn every_failure_of_jest_is_named() {
    check_runner(
        "    ✕ NAME (3 ms)\n  ● sum › NAME\n\n    expect(received).toBe(expected)",
        "Tests:  12 failed",
    );
}

#[test]
fn every_failure_of_vitest_is_named() {
    check_runner(" FAIL  sum.test.ts > NAME", "      Tests  12 failed");
}

#[test]
fn every_failure_of_maven_is_named() {
    check_runner(
        "[ERROR]   SumTest.NAME:41 expected: <4> but was: <3>",
        "[ERROR] Tests run: 90, Failures: 12",
    );
}

#[test]
fn every_failure_of_rspec_is_named() {
    check_runner(
        "rspec ./sum_spec.rb:4 # Sum NAME",
        "90 examples, 12 failures",
    );
}

#[test]
fn every_failure_in_tap_is_named() {
    check_runner("not ok 7 - NAME", "1..90");
}

#[test]
fn a_run_that_passed_names_no_failure() {
    let run = "=== test session starts ===\n=== PASSES ===\n____ test_sum ____\n".to_owned()
        + &words(1, 4000);
    let shown = check(&run);
    assert!(!shown.contains("failing"), "{shown}");
}

#[test]
fn a_shortened_text_keeps_both_ends() {
    let text = lines(300, |nth| format!("line {nth}"));
    insta::assert_snapshot!("shortened_text", shorten(&text, spec(80)));
}

#[test]
fn shortened_arguments_keep_their_keys() {
    let arguments = json!({"path": "notes.txt", "content": words(1, 2000)}).to_string();
    let shortened = shorten_arguments(&arguments, spec(100));
    assert!(tokens::count(&shortened) <= 100, "{shortened}");
    let value: Value = serde_json::from_str(&shortened).unwrap();
    assert_eq!(value["path"], "notes.txt");
    insta::assert_snapshot!("shortened_arguments", shortened);
}

#[test]
fn arguments_without_a_long_string_give_way_to_their_reference() {
    let arguments = json!({"numbers": (0..500).collect::<Vec<_>>()}).to_string();
    assert_eq!(
        shorten_arguments(&arguments, spec(100)),
        r#"{"left_out":"weir:000000000007"}"#
    );
}
