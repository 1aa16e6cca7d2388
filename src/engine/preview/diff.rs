//! Diffs: each file with its lines added and removed, then the first hunks.

use super::{Sheet, share};
use crate::text::{counted, pattern};

/// Hunks stand after the list of files.
const HUNKS: usize = 1 << 32;

pub fn sheet(text: &str, sample: &[&str]) -> Option<Sheet> {
    let has_hunks = pattern!(r"(?m)^\+\+\+ .*\n@@ -[0-9]").is_match(text);
    if !has_hunks || share(sample, |line| line.starts_with(['+', '-', '@'])) < 0.1 {
        return None;
    }
    let mut files: Vec<(&str, usize, usize)> = Vec::new();
    let mut sheet = Sheet::new("");
    let mut quoted = 0;
    let mut lines = text.lines().enumerate().peekable();
    while let Some((place, mut line)) = lines.next() {
        let new_name = line
            .strip_prefix("--- ")
            .and_then(|_| lines.next_if(|(_, next)| next.starts_with("+++ ")));
        if let Some((_, new)) = new_name {
            line = if new.starts_with("+++ /dev/null") {
                line
            } else {
                new
            };
            let name = line[4..].split('\t').next().unwrap_or_default();
            files.push((
                name.strip_prefix("a/")
                    .or(name.strip_prefix("b/"))
                    .unwrap_or(name),
                0,
                0,
            ));
        } else if let Some((_, added, removed)) = files.last_mut() {
            *added += usize::from(line.starts_with('+'));
            *removed += usize::from(line.starts_with('-'));
        }
        if !files.is_empty() && line.starts_with(['+', '-', '@']) && line.len() > 1 {
            sheet.put(HUNKS + place, 12 + quoted, line);
            quoted += 1;
        }
    }
    for (nth, (name, added, removed)) in files.iter().enumerate() {
        sheet.put(nth, nth / 2, &format!("{name} +{added} -{removed}"));
    }
    let (added, removed) = files
        .iter()
        .fold((0, 0), |sum, file| (sum.0 + file.1, sum.1 + file.2));
    sheet.kind = format!(
        "a diff of {}, +{added} -{removed}, shown without context lines",
        counted(files.len(), "file")
    );
    Some(sheet)
}
