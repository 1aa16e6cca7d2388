//! YAML: its keys, the outer ones first.

use super::output::Output;
use super::sheet::{Ranks, Sheet, Style};
use super::troubles;
use crate::text::pattern;

/// Deeper keys would never be reached.
const MOST_DEPTH: usize = 8;
const BEST_ERROR_RANK: usize = 6;

/// The keys at one depth so far.
#[derive(Clone, Copy, Default)]
struct Level {
    keys: usize,
    latest_rank: usize,
}

pub fn sheet(output: &Output<'_>) -> Option<Sheet> {
    if output.share(has_key) < 0.6 || output.share(|line| line.starts_with(' ')) < 0.2 {
        return None;
    }
    let mut sheet = Sheet::new("YAML, by its outer keys", Style::Excerpt);
    troubles::put(&mut sheet, output.text, BEST_ERROR_RANK);
    let mut levels = [Level::default(); MOST_DEPTH];
    for (place, line) in output.lines().enumerate() {
        let depth = (line.len() - line.trim_start_matches([' ', '-']).len()) / 2;
        if depth >= MOST_DEPTH || !has_key(line) {
            continue;
        }
        // A key never ranks before the keys that it stands under.
        let parent_rank = levels[..depth].iter().map(|level| level.latest_rank).max();
        let ranks = Ranks {
            first: depth * 8,
            step: depth + 1,
        };
        let level = &mut levels[depth];
        level.latest_rank = ranks.nth(level.keys).max(parent_rank.unwrap_or(0) + 1);
        level.keys += 1;
        sheet.put(place, level.latest_rank, line);
    }
    Some(sheet)
}

fn has_key(line: &str) -> bool {
    pattern!(r#"^\s*(?:- )?["']?[\w./-]+["']?:(?:\s|$)"#).is_match(line)
}
