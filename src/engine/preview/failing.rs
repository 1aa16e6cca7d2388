//! The failing tests in a test runner's output.

use foldhash::HashMap;

use super::{Sheet, opening};
use crate::text::pattern;

/// Bounds memory on a huge output.
const MOST_TESTS: usize = 5000;
/// With more failures than this, a line ends after its test's name.
const FEW: usize = 6;

/// Offers one line for each failing test, and returns how many there are.
pub fn put_tests(sheet: &mut Sheet, text: &str) -> usize {
    let mut tests = tests_by(text, in_full());
    if tests.is_empty() {
        tests = tests_by(text, in_progress());
    }
    for (
        nth,
        Test {
            place,
            line,
            name_end,
        },
    ) in tests.iter().enumerate()
    {
        // The first errors of the run rank between these, so that a long list still comes with a reason.
        let rank = if nth < FEW { 1 } else { 5 };
        let (named, rest) = line.split_at(*name_end);
        match tests.len() > FEW && nth > 0 && rest.starts_with([' ', ':']) && !rest.contains("FAIL")
        {
            true => sheet.put(*place, rank, &format!("{named}…")),
            false => sheet.put(*place, rank, line),
        }
    }
    // The reason stands under the name, or in `go test -v` above it.
    let order: HashMap<usize, usize> = tests
        .iter()
        .enumerate()
        .map(|(nth, test)| (test.place, nth))
        .collect();
    let mut awaited = None;
    for (place, line) in text
        .lines()
        .map(opening)
        .enumerate()
        .filter(|(_, line)| !line.trim().is_empty())
    {
        let is_reason = line.starts_with([' ', '\t']) && !names_one(line);
        let below = order
            .get(&(place + 1))
            .filter(|_| line.contains("_test.go:"));
        if let Some(nth) = awaited.or(below).filter(|_| is_reason) {
            sheet.put(place, if *nth == 0 { 3 } else { 6 + nth }, line);
        }
        awaited = order.get(&place);
    }
    tests.len()
}

pub fn names_one(line: &str) -> bool {
    in_full().is_match(line) || in_progress().is_match(line)
}

struct Test<'a> {
    place: usize,
    line: &'a str,
    name_end: usize,
}

/// Each test once, by its last line: a closing summary says more than a line of progress.
fn tests_by<'a>(text: &'a str, form: &regex::Regex) -> Vec<Test<'a>> {
    let mut tests: HashMap<&str, Test<'a>> = HashMap::default();
    for (place, line) in text
        .lines()
        .map(opening)
        .enumerate()
        .filter(|(_, line)| form.is_match(line))
    {
        let Some(name) = form
            .captures(line)
            .and_then(|groups| groups.iter().skip(1).flatten().next())
        else {
            continue;
        };
        let is_expected = line.contains("# TODO") || name.as_str() == "Console";
        if !is_expected && tests.len() < MOST_TESTS {
            tests.insert(
                name.as_str(),
                Test {
                    place,
                    line,
                    name_end: name.end(),
                },
            );
        }
    }
    let mut tests: Vec<Test<'a>> = tests.into_values().collect();
    tests.sort_by_key(|test| test.place);
    tests
}

/// A line that gives a failing test's whole name, as its one group.
fn in_full() -> &'static regex::Regex {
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

/// A line of progress, whose spelling of the name a summary does not share. It counts where there is no summary.
fn in_progress() -> &'static regex::Regex {
    pattern!(
        r"(?x) ^(?: \s*[✕×✗✖]\ (.+?)(?:\ \(?[0-9.]+\ ?ms\)?)?\s*$
        | (?:\[ERROR\]\ )?(\S+)\ +(?:--\ )?Time\ elapsed.*<<<\ (?:FAILURE|ERROR) )"
    )
}
