//! Logs and test runs: errors from anywhere, with repeats folded, and the closing summary.

use foldhash::HashMap;

use super::{Sheet, failing, opening, share};
use crate::text::trouble::{self, Trouble};
use crate::text::{counted, pattern};

/// Bounds memory on a huge output.
const MOST_PATTERNS: usize = 2000;

/// A test runner's output, whatever else a script printed around it.
pub fn test_run(text: &str, _sample: &[&str]) -> Option<Sheet> {
    let verdict = pattern!(
        r"(?mx) ^(?: =+\ test\ session\ starts | FAILED\ \S+:: | test\ result:\  | ===\ RUN\  | ---\ (?:FAIL|PASS):\ 
        | (?:\[[A-Z]+\]\ )?Tests?(?:\ run)?:\ +[0-9] | \ *Tests\ +[0-9]+\ (?:failed|passed) | Ran\ [0-9]+\ tests?\ in\ 
        | [0-9]+\ (?:examples?,\ [0-9]+\ failure|tests\ completed) | TAP\ version\ [0-9] | not\ ok\ [0-9] | \[={10}\]\ 
        | \ *Summary\ \[.*\ tests?\ run | Failed!\ +-\ Failed: | The\ following\ tests\ FAILED | Traceback\ \(most\ recent )"
    );
    if !verdict.is_match(text) {
        return None;
    }
    let mut sheet = Sheet::new("").marking_gaps().with_names(0.0);
    let failures = failing::put_tests(&mut sheet, text);
    if failures == 0 {
        return Some(build(text));
    }
    sheet.kind = format!(
        "a test run that names {}",
        counted(failures, "failing test")
    );
    put_troubles_among(&mut sheet, text, 2, |line| !failing::names_one(line));
    sheet.put_ends(text, (40, 600), (0, 200));
    Some(sheet)
}

/// Lines that mostly open with a time or a level.
pub fn stamped(text: &str, sample: &[&str]) -> Option<Sheet> {
    let stamp = pattern!(
        r"^\W{0,2}(?:[0-9]{4}[-/][0-9]{2}[-/][0-9]{2}|[A-Z][a-z]{2} +[0-9]+ [0-9]{2}:|[0-9]{2}:[0-9]{2}:[0-9]{2}|(?:TRACE|DEBUG|INFO|WARN|ERROR)|time=|ts=)"
    );
    (share(sample, |line| stamp.is_match(line)) > 0.4).then(|| build(text))
}

/// Lines that repeat in form, or that report failures without being sentences.
pub fn sheet(text: &str, sample: &[&str]) -> Option<Sheet> {
    let forms: foldhash::HashSet<String> = sample.iter().map(|line| form(line)).collect();
    let is_terse = share(sample, |line| line.len() > 200 || line.starts_with('#')) < 0.03;
    let has_errors = || {
        text.lines()
            .any(|line| trouble::of(opening(line)) == Some(Trouble::Error))
    };
    (sample.len() >= 8
        && (forms.len() * 3 < sample.len() || (is_terse && has_errors()))
        && super::table::aligned(text, sample).is_none())
    .then(|| build(text))
}

fn build(text: &str) -> Sheet {
    let mut sheet = Sheet::new("a log").marking_gaps();
    let errors = put_troubles(&mut sheet, text, 2);
    if errors > 0 {
        sheet.kind = format!("a log with {}", counted(errors, "error line"));
    }
    let mut forms: HashMap<String, (usize, usize)> = HashMap::default();
    for (place, line) in text
        .lines()
        .enumerate()
        .filter(|(_, line)| trouble::of(opening(line)).is_none())
    {
        let form = form(line);
        if forms.len() < MOST_PATTERNS || forms.contains_key(&form) {
            let rank = 12 + forms.len() * 6;
            forms
                .entry(form)
                .or_insert_with(|| {
                    sheet.put(place, rank, line);
                    (place, 0)
                })
                .1 += 1;
        }
    }
    forms
        .into_values()
        .filter(|(_, count)| *count > 3)
        .for_each(|(place, count)| sheet.note(place, repeats(count)));
    sheet.put_ends(text, (9, 200), (0, 7));
    sheet
}

/// Offers each distinct error and warning once, with the lines after an error. Returns the number of error lines.
pub fn put_troubles(sheet: &mut Sheet, text: &str, best_rank: usize) -> usize {
    put_troubles_among(sheet, text, best_rank, |_| true)
}

fn put_troubles_among(
    sheet: &mut Sheet,
    text: &str,
    best_rank: usize,
    counts: fn(&str) -> bool,
) -> usize {
    let mut forms: HashMap<String, (usize, usize, Trouble)> = HashMap::default();
    for (place, line) in text.lines().enumerate() {
        let Some(trouble) = trouble::of(opening(line)).filter(|_| counts(opening(line))) else {
            continue;
        };
        let form = form(line);
        if forms.len() < MOST_PATTERNS || forms.contains_key(&form) {
            forms.entry(form).or_insert((place, 0, trouble)).1 += 1;
        }
    }
    // A rare error says more than a frequent one, and the first and the last more than those between.
    let mut ranked: Vec<_> = forms.into_values().collect();
    let last = ranked.iter().map(|(place, ..)| *place).max().unwrap_or(0);
    ranked.sort_by_key(|(place, count, trouble)| (*trouble, *count > 3, *place != last, *place));
    let ranks: HashMap<usize, (usize, usize, Trouble)> = ranked
        .iter()
        .enumerate()
        .map(|(nth, (place, count, trouble))| {
            (
                *place,
                (
                    best_rank + nth * 2 + if *trouble == Trouble::Error { 0 } else { 20 },
                    *count,
                    *trouble,
                ),
            )
        })
        .collect();
    let mut context = (0, 0);
    for (place, line) in text.lines().enumerate() {
        if let Some((rank, count, trouble)) = ranks.get(&place) {
            sheet.put(place, *rank, line);
            if *count > 1 {
                sheet.note(place, repeats(*count));
            }
            context = (
                if *trouble == Trouble::Error || line.starts_with("Traceback") {
                    3
                } else {
                    0
                },
                rank + 10,
            );
        } else if context.0 > 0 && line.starts_with([' ', '\t']) {
            context = (context.0 - 1, context.1 + 6);
            sheet.put(place, context.1, line);
        } else {
            context.0 = 0;
        }
    }
    ranked
        .iter()
        .filter(|(.., trouble)| *trouble == Trouble::Error)
        .map(|(_, count, _)| count)
        .sum()
}

fn repeats(count: usize) -> String {
    format!("{} like it", counted(count - 1, "more line"))
}

/// A line without the words that hold digits. It only groups lines; what is shown is a real one.
fn form(line: &str) -> String {
    let words = opening(line)
        .split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.bytes().any(|byte| byte.is_ascii_digit()));
    words.flat_map(str::chars).take(120).collect()
}
