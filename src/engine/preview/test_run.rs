//! A test runner's output: every failing test that fits, then the reasons, and the verdict.

use foldhash::HashMap;
use regex::Regex;

use super::output::{Output, is_indented};
use super::sheet::{Ranks, Sheet, Style};
use super::{log, troubles};
use crate::text::{counted, pattern};

/// Bounds memory on a huge output.
const MOST_TESTS: usize = 5000;
/// With more failures than this, a line ends after its test's name, so that more names fit.
const FEW: usize = 6;

// The first errors and the first reason rank between the first few tests and the rest, so that a
// long list of tests still comes with a cause.
const VERDICT_RANKS: Ranks = Ranks {
    first: 0,
    step: 200,
};
const FIRST_TESTS_RANK: usize = 1;
const BEST_ERROR_RANK: usize = 2;
const FIRST_REASON_RANK: usize = 3;
const OTHER_TESTS_RANK: usize = 5;
const REASON_RANKS: Ranks = Ranks { first: 6, step: 1 };
const HEAD_RANKS: Ranks = Ranks {
    first: 40,
    step: 600,
};

/// Recognises a test run, whatever else a script printed around it.
pub fn sheet(output: &Output<'_>) -> Option<Sheet> {
    let text = output.text;
    if !sign_of_a_runner().is_match(text) {
        return None;
    }
    let failures = failures(output);
    if failures.is_empty() {
        return Some(log::of(text));
    }
    let kind = format!(
        "a test run that names {}",
        counted(failures.len(), "failing test")
    );
    let mut sheet = Sheet::new(kind, Style::Excerpt);
    put_names(&mut sheet, &failures);
    put_reasons(&mut sheet, &failures, output);
    troubles::put_except(&mut sheet, text, BEST_ERROR_RANK, names_a_failure);
    sheet.put_head(text, HEAD_RANKS);
    sheet.put_tail(text, VERDICT_RANKS);
    Some(sheet)
}

/// The line that names a failing test.
struct Failure<'a> {
    place: usize,
    line: &'a str,
    name_end: usize,
}

/// Each test once, by its last line: a closing summary says more than a line of progress.
fn failures<'a>(output: &Output<'a>) -> Vec<Failure<'a>> {
    let mut by_name = HashMap::default();
    for (place, line) in output.lines().enumerate() {
        if let Some(name) = failing_name(line)
            && by_name.len() < MOST_TESTS
        {
            by_name.insert(
                name.as_str(),
                Failure {
                    place,
                    line,
                    name_end: name.end(),
                },
            );
        }
    }
    let mut failures: Vec<Failure<'a>> = by_name.into_values().collect();
    failures.sort_by_key(|failure| failure.place);
    failures
}

fn failing_name(line: &str) -> Option<regex::Match<'_>> {
    // Matching is much cheaper than capturing, and few lines match.
    if !names_a_failure(line) {
        return None;
    }
    let name = failure_line()
        .captures(line)?
        .iter()
        .skip(1)
        .flatten()
        .next()?;
    // TAP marks an expected failure with TODO, and jest heads a test's output as it does a failure.
    let is_no_failure = line.contains("# TODO") || name.as_str() == "Console";
    (!is_no_failure).then_some(name)
}

fn names_a_failure(line: &str) -> bool {
    failure_line().is_match(line)
}

fn put_names(sheet: &mut Sheet, failures: &[Failure<'_>]) {
    for (nth, failure) in failures.iter().enumerate() {
        let rank = if nth < FEW {
            FIRST_TESTS_RANK
        } else {
            OTHER_TESTS_RANK
        };
        let (named, rest) = failure.line.split_at(failure.name_end);
        // The rest has to stay where it is what says that the test failed.
        let is_detail = rest.starts_with([' ', ':']) && !rest.contains("FAIL");
        if failures.len() > FEW && nth > 0 && is_detail {
            sheet.put(failure.place, rank, &format!("{named}…"));
        } else {
            sheet.put(failure.place, rank, failure.line);
        }
    }
}

/// A reason is an indented line under the test's name, or in `go test -v` above it.
fn put_reasons(sheet: &mut Sheet, failures: &[Failure<'_>], output: &Output<'_>) {
    let nth_by_place: HashMap<usize, usize> = failures
        .iter()
        .enumerate()
        .map(|(nth, failure)| (failure.place, nth))
        .collect();
    let mut failure_above = None;
    for (place, line) in output.lines().enumerate() {
        if line.trim().is_empty() {
            continue;
        }
        let mut explained = failure_above;
        if explained.is_none() && line.contains("_test.go:") {
            explained = nth_by_place.get(&(place + 1));
        }
        if let Some(&nth) = explained
            && is_indented(line)
            && !names_a_failure(line)
        {
            let rank = if nth == 0 {
                FIRST_REASON_RANK
            } else {
                REASON_RANKS.nth(nth)
            };
            sheet.put(place, rank, line);
        }
        failure_above = nth_by_place.get(&place);
    }
}

/// A line that only a test runner prints, or a crash that is best read in the same way.
fn sign_of_a_runner() -> &'static Regex {
    pattern!(
        r"(?mx) ^(?:
          =+\ test\ session\ starts | FAILED\ \S+::              # pytest
        | Ran\ [0-9]+\ tests?\ in\x20                            # unittest
        | Traceback\ \(most\ recent                              # Python
        | ===\ RUN\x20 | ---\ (?:FAIL|PASS):\x20                 # go test
        | test\ result:\x20 | \ *Summary\ \[.*\ tests?\ run      # cargo test, nextest
        | (?:\[[A-Z]+\]\ )?Tests?(?:\ run)?:\ +[0-9]             # jest, Maven, PHPUnit
        | \ *Tests\ +[0-9]+\ (?:failed|passed)                   # vitest
        | [0-9]+\ tests\ completed                               # Gradle
        | [0-9]+\ examples?,\ [0-9]+\ failure                    # RSpec
        | TAP\ version\ [0-9] | not\ ok\ [0-9]                   # TAP
        | Failed!\ +-\ Failed:                                   # dotnet test
        | \[={10}\]\x20                                          # GoogleTest
        | The\ following\ tests\ FAILED                          # CTest
        )"
    )
}

/// A line that gives a failing test's whole name, as its one group.
fn failure_line() -> &'static Regex {
    pattern!(
        r"(?x) ^(?:
          (?:\[gw[0-9]+\].*\ )?(?:FAILED|ERROR)\ (\S+(?:::.+?|\.py))(?:\ -\ |\s*$)  # pytest
        | (\S+::.+?)\ (?:FAILED|ERROR)(?:\ |$)
        | (?:FAIL|ERROR):\ (\S+\ \([^\s()]+\))                   # unittest
        | \s*---\ FAIL:\ (\S+)                                   # go test
        | test\ (.+)\ \.\.\.\ FAILED | (\S+)\ ---\ FAILED        # cargo test
        | \s*FAIL\ \[[^\]]*\]\ (.+)                              # nextest
        | \ \ ●\ (.+) | \s*FAIL\ +(\S+\ >\ .+)                   # jest, vitest
        | \[ERROR\]\ {2,}([A-Z][^\s.:]*\.[^\s:]+)                # Maven
        | (\S+\ >\ .+)\ FAILED\s*$                               # Gradle
        | rspec\ (\S+\ \#\ .+)
        | \s*not\ ok\ (.+)                                       # TAP
        | \s*Failed\ (\S+)\ \[                                   # dotnet test
        | \[\ \ FAILED\ \ \]\ ([^\s.]+\.[^\s,]+)                 # GoogleTest
        | [0-9]+\)\ (\S+::\S+)                                   # PHPUnit
        | \s*[0-9]+\ -\ (\S+\ \(Failed\))                        # CTest
        )"
    )
}
