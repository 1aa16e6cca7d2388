//! Search results and file listings: hits per file, or paths per folder.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::output::Output;
use super::sheet::{Ranks, Sheet, Style};
use crate::text::{counted, pattern};

/// Bounds memory on a huge output.
const MOST_GROUPS: usize = 10_000;
/// Fewer lines show no pattern.
const LEAST_LINES: usize = 4;
const COUNT_RANKS: Ranks = Ranks { first: 0, step: 1 };
const EXAMPLE_RANKS: Ranks = Ranks { first: 8, step: 6 };

/// How the lines of one kind of output are grouped, and what the preview calls things.
struct Grouping {
    kind: &'static str,
    line_noun: &'static str,
    group_noun: &'static str,
    /// The start of a line that names its group.
    group_of: fn(&str) -> Option<&str>,
}

const HITS_BY_FILE: Grouping = Grouping {
    kind: "search results",
    line_noun: "hit",
    group_noun: "file",
    group_of: file_of_hit,
};
const PATHS_BY_FOLDER: Grouping = Grouping {
    kind: "a listing",
    line_noun: "path",
    group_noun: "folder",
    group_of: folder_of_path,
};

struct Group<'a> {
    name: &'a str,
    count: usize,
    first_place: usize,
    first_line: &'a str,
}

pub fn sheet(output: &Output<'_>) -> Option<Sheet> {
    if output.sample.len() < LEAST_LINES {
        None
    } else if output.share(is_hit_or_context) > 0.7 {
        Some(HITS_BY_FILE.sheet(output))
    } else if output.share(|line| folder_of_path(line).is_some()) > 0.8 {
        Some(PATHS_BY_FOLDER.sheet(output))
    } else {
        None
    }
}

impl Grouping {
    /// The largest groups first, each with its first line as an example.
    fn sheet(&self, output: &Output<'_>) -> Sheet {
        let mut by_name: HashMap<&str, Group<'_>> = HashMap::default();
        let mut total = 0;
        for (place, line) in output.lines().enumerate() {
            let Some(name) = (self.group_of)(line) else {
                continue;
            };
            total += 1;
            if let Some(group) = by_name.get_mut(name) {
                group.count += 1;
            } else if by_name.len() < MOST_GROUPS {
                by_name.insert(
                    name,
                    Group {
                        name,
                        count: 1,
                        first_place: place,
                        first_line: line,
                    },
                );
            }
        }
        let mut groups: Vec<Group<'_>> = by_name.into_values().collect();
        groups.sort_by_key(|group| (Reverse(group.count), group.first_place));

        let kind = format!(
            "{}, {} in {}",
            self.kind,
            counted(total, self.line_noun),
            counted(groups.len(), self.group_noun)
        );
        let mut sheet = Sheet::new(kind, Style::Summary);
        for (nth, group) in groups.iter().enumerate() {
            let count = counted(group.count, self.line_noun);
            sheet.push(COUNT_RANKS.nth(nth), &format!("{}: {count}", group.name));
            let example = group.first_line[group.name.len()..].trim_start_matches(':');
            sheet.push(
                EXAMPLE_RANKS.nth(nth),
                &format!("  first: {}", example.trim()),
            );
        }
        sheet
    }
}

/// grep writes `file:12:` before a hit, `file-12-` before its context, and `--` between hits.
fn is_hit_or_context(line: &str) -> bool {
    line == "--" || file_of_hit(line).is_some() || pattern!(r"^\S+\.\w+-[0-9]+-").is_match(line)
}

fn file_of_hit(line: &str) -> Option<&str> {
    let found = pattern!(r"^(?:[A-Za-z]:)?[^\s:]*[./\\][^\s:]*[A-Za-z][0-9]?:").find(line)?;
    Some(found.as_str().trim_end_matches(':'))
}

fn folder_of_path(line: &str) -> Option<&str> {
    // A table's row may have a slash too, in a date or an address.
    if line.contains([' ', ',', ';', '|']) || line.matches('\t').count() > 1 {
        return None;
    }
    let last_slash = line.trim_end_matches('/').rfind(['/', '\\'])?;
    Some(&line[..=last_slash])
}
