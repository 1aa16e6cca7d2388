//! What a summariser is told.

use super::{Written, transcript};
use crate::engine::plan::Plan;
use crate::engine::preview::{self, Spec};
use crate::model::{Conversation, Kind};
use crate::text::defuse;
use crate::text::tokens::{self, Tokens};

const CONSOLIDATE: &str = "\n\nKey facts has grown too long. Give it as an UPDATE that merges its items and keeps their dates, numbers and names.";
/// At most this many previewed outputs are shown at greater length.
const MOST_OUTPUTS: usize = 4;

/// The text that follows a forwarded request, within `limit`. It adds what that request hides from a
/// writer: messages that were cut unseen, and more of its previewed outputs. `None` where the former do not fit.
pub fn riding(instructions: &str, conversation: &Conversation, plan: &Plan, limit: Tokens) -> Option<String> {
    let written = plan.checkpoint.as_ref().and_then(|checkpoint| checkpoint.written.as_ref());
    let covered = written.map_or(0, |written| written.covers);
    let closing =
        format!("{}{}", instructions.trim(), if written.is_some_and(Written::is_crowded) { CONSOLIDATE } else { "" });
    let mut left = limit.checked_sub(tokens::count(&closing) + 80)?;
    let mut extra = String::new();
    let unseen = covered..plan.cut().resume;
    if plan.cut().removes_any() && !unseen.is_empty() {
        left = left.checked_sub(transcript::weight(conversation, unseen.clone()))?;
        let limit = transcript::weight(conversation, unseen.clone());
        extra = format!(
            "Earlier messages that the notes do not cover yet:\n{}",
            transcript::render(conversation, unseen, limit)
        );
    }
    let part_of = |edit: &crate::engine::plan::Edit| conversation.entries[edit.message].parts().nth(edit.part);
    let previewed = plan
        .edits
        .iter()
        .rev()
        .filter(|edit| edit.message >= covered)
        .filter_map(part_of)
        .filter(|(part, _)| part.kind == Kind::Result);
    let previewed: Vec<_> = previewed.take(MOST_OUTPUTS).collect();
    let each = (left / previewed.len().max(1)).saturating_sub(24).min(transcript::PART_TOKENS);
    for (part, measure) in previewed.into_iter().rev().filter(|_| each > transcript::PART_TOKENS / 2) {
        let shown = preview::preview(&part.text, Spec { reference: measure.reference(), limit: each, recall: false });
        extra.push_str(&format!("More of an output that is previewed above:\n<weir-output>\n{}\n", defuse(&shown)));
    }
    Some(if extra.is_empty() { closing } else { format!("<weir-history>\n{extra}</weir-history>\n\n{closing}") })
}

/// A whole prompt: the notes so far, a transcript, and the instructions.
pub fn plain(instructions: &str, written: &Written, notes_limit: Tokens, transcript: &str) -> String {
    let notes = written.render(notes_limit, notes_limit);
    let notes = if notes.is_empty() { "There are no notes yet.\n".into() } else { defuse(&notes) };
    let consolidate = if written.is_crowded() { CONSOLIDATE } else { "" };
    format!(
        "<weir-notes>\n{notes}</weir-notes>\n\n<weir-history>\n{transcript}</weir-history>\n\n{}{consolidate}",
        instructions.trim()
    )
}
