//! Diffs: each file with its lines added and removed, then the first hunks.

use super::output::Output;
use super::sheet::{Ranks, Sheet, Style};
use crate::text::{counted, pattern};

/// The places of hunks start here, so that they stand after the list of files.
const FIRST_HUNK_PLACE: usize = usize::MAX / 2;
/// Two files share a rank, so two dozen of them are listed before the first hunk.
const HUNK_RANKS: Ranks = Ranks { first: 12, step: 1 };

struct File<'a> {
    name: &'a str,
    added: usize,
    removed: usize,
}

pub fn sheet(output: &Output<'_>) -> Option<Sheet> {
    let has_hunks = pattern!(r"(?m)^\+\+\+ .*\n@@ -[0-9]").is_match(output.text);
    if !has_hunks || output.share(is_change) < 0.1 {
        return None;
    }
    let mut sheet = Sheet::new("a diff", Style::Summary);
    let files = put_hunks(&mut sheet, output.text);
    for (nth, file) in files.iter().enumerate() {
        sheet.put(
            nth,
            nth / 2,
            &format!("{} +{} -{}", file.name, file.added, file.removed),
        );
    }
    let added: usize = files.iter().map(|file| file.added).sum();
    let removed: usize = files.iter().map(|file| file.removed).sum();
    let files = counted(files.len(), "file");
    sheet.kind = format!("a diff of {files}, +{added} -{removed}, shown without context lines");
    Some(sheet)
}

/// Offers the changed lines under their headers, and returns the files that they belong to.
fn put_hunks<'a>(sheet: &mut Sheet, text: &'a str) -> Vec<File<'a>> {
    let mut files: Vec<File<'a>> = Vec::new();
    let mut offered = 0;
    let mut lines = text.lines().enumerate().peekable();
    while let Some((place, mut line)) = lines.next() {
        if line.starts_with("--- ")
            && let Some((_, new)) = lines.next_if(|(_, next)| next.starts_with("+++ "))
        {
            // One header is enough: the new name, or the old one of a deleted file.
            if !new.starts_with("+++ /dev/null") {
                line = new;
            }
            files.push(File {
                name: name_in(line),
                added: 0,
                removed: 0,
            });
        } else if let Some(file) = files.last_mut() {
            file.added += usize::from(line.starts_with('+'));
            file.removed += usize::from(line.starts_with('-'));
        }
        if !files.is_empty() && is_change(line) && line.len() > 1 {
            sheet.put(FIRST_HUNK_PLACE + place, HUNK_RANKS.nth(offered), line);
            offered += 1;
        }
    }
    files
}

/// Whether a line is added, removed or a header, and so no mere context.
fn is_change(line: &str) -> bool {
    line.starts_with(['+', '-', '@'])
}

/// `src/a.rs` in `+++ b/src/a.rs`, which a tab and a date may follow.
fn name_in(header: &str) -> &str {
    let path = header["+++ ".len()..]
        .split('\t')
        .next()
        .unwrap_or_default();
    path.strip_prefix("a/")
        .or(path.strip_prefix("b/"))
        .unwrap_or(path)
}
