//! Search results and file listings: hits per file, or files per folder.

use foldhash::HashMap;

use super::{Sheet, opening, share};
use crate::text::{counted, pattern};

/// Bounds memory on a huge output.
const MOST_GROUPS: usize = 10_000;

pub fn sheet(text: &str, sample: &[&str]) -> Option<Sheet> {
    let is_hit_or_context = |line: &str| {
        line == "--" || file_of_hit(line).is_some() || pattern!(r"^\S+\.\w+-[0-9]+-").is_match(line)
    };
    if sample.len() < 4 {
        None
    } else if share(sample, is_hit_or_context) > 0.7 {
        Some(grouped(
            text,
            file_of_hit,
            ["search results", "hit", "file"],
        ))
    } else {
        (share(sample, |line| folder_of_path(line).is_some()) > 0.8)
            .then(|| grouped(text, folder_of_path, ["a listing", "path", "folder"]))
    }
}

fn file_of_hit(line: &str) -> Option<&str> {
    pattern!(r"^(?:[A-Za-z]:)?[^\s:]*[./\\][^\s:]*[A-Za-z][0-9]?:")
        .find(line)
        .map(|found| found.as_str().trim_end_matches(':'))
}

fn folder_of_path(line: &str) -> Option<&str> {
    line.trim_end_matches('/')
        .rfind(['/', '\\'])
        .filter(|_| !line.contains([' ', ',']))
        .map(|end| &line[..=end])
}

fn grouped<'a>(
    text: &'a str,
    group_of: fn(&str) -> Option<&str>,
    [kind, member, group]: [&str; 3],
) -> Sheet {
    let mut groups: HashMap<&str, (usize, usize, &'a str)> = HashMap::default();
    let mut total = 0;
    for (name, line) in text
        .lines()
        .map(opening)
        .filter_map(|line| Some((group_of(line)?, line)))
    {
        total += 1;
        let order = groups.len();
        if order < MOST_GROUPS || groups.contains_key(name) {
            groups.entry(name).or_insert((order, 0, line)).1 += 1;
        }
    }
    let mut sheet = Sheet::new(format!(
        "{kind}, {} in {}",
        counted(total, member),
        counted(groups.len(), group)
    ));
    let mut ranked: Vec<_> = groups.into_iter().collect();
    ranked.sort_by_key(|(_, (order, count, _))| (std::cmp::Reverse(*count), *order));
    for (nth, (name, (_, count, first))) in ranked.iter().enumerate() {
        sheet.push(nth, &format!("{name}: {}", counted(*count, member)));
        sheet.push(
            8 + nth * 6,
            &format!(
                "  first: {}",
                first[name.len()..].trim_start_matches(':').trim()
            ),
        );
    }
    sheet
}
