//! Small tools for laying out lines within a number of tokens.

use crate::text::allowance::Allowance;
use crate::text::tokens::{self, Tokens};

/// A piece of the overview, with the message that it comes from. Pieces are chosen by importance,
/// and then shown in the order of the conversation.
pub struct Placed {
    pub at: usize,
    pub text: String,
}

impl Placed {
    pub fn tokens(pieces: &[Self]) -> Tokens {
        pieces.iter().map(|piece| tokens::count(&piece.text)).sum()
    }

    /// The texts in the order of their messages.
    pub fn in_order(mut pieces: Vec<Self>) -> Vec<String> {
        pieces.sort_by_key(|piece| piece.at);
        pieces.into_iter().map(|piece| piece.text).collect()
    }

    /// Adds `mark` where notes that cover the first `noted` messages end, if anything follows that.
    pub fn mark_end_of_notes(pieces: &mut Vec<Self>, noted: usize, mark: &str) {
        if noted > 0 && pieces.iter().any(|piece| piece.at >= noted) {
            let text = mark.to_owned();
            pieces.insert(0, Self { at: noted, text });
        }
    }
}

pub fn part_of(whole: Tokens, share: f64) -> Tokens {
    (whole as f64 * share) as Tokens
}

/// The cost of a line with its line break.
pub fn line_tokens(line: &str) -> Tokens {
    tokens::count(line) + 1
}

/// The first of `lines`, up to the one that no longer fits `limit`.
pub fn take_within(lines: impl IntoIterator<Item = String>, limit: Tokens) -> Vec<String> {
    let mut allowance = Allowance::new(limit);
    let mut taken = Vec::new();
    for line in lines {
        if !allowance.try_spend(line_tokens(&line)) {
            break;
        }
        taken.push(line);
    }
    taken
}

/// Lines under a heading. Nothing without lines.
pub fn section(title: &str, lines: &[String]) -> String {
    if lines.is_empty() {
        String::new()
    } else {
        format!("## {title}\n{}\n", lines.join("\n"))
    }
}

/// A section of as many lines as fit `limit`, which says how many more there are.
pub fn section_within(title: &str, lines: Vec<String>, limit: Tokens) -> String {
    /// The most that the heading's marks and the line for the rest cost.
    const FRAME_TOKENS: Tokens = 10;
    let total = lines.len();
    let for_lines = limit.saturating_sub(FRAME_TOKENS + tokens::count(title));
    let mut lines = take_within(lines, for_lines);
    if !lines.is_empty() && lines.len() < total {
        lines.push(format!("- ({} more)", total - lines.len()));
    }
    section(title, &lines)
}
