//! What a summariser is told.

use super::{Notes, transcript};
use crate::engine::preview::{self, Spec};
use crate::model::{Conversation, Kind, View};
use crate::text::defuse;
use crate::text::tokens::{self, Tokens};

const CONSOLIDATE: &str = "\n\nKey facts has grown too long. Give it as an UPDATE that merges its items and keeps their dates, numbers and names.";
/// At most this many previewed outputs are shown at greater length.
const MOST_OUTPUTS: usize = 4;

/// More of the outputs among `messages` that `view` only previews, within `limit`.
pub fn previewed_outputs(
    conversation: &Conversation,
    view: &View,
    messages: std::ops::Range<usize>,
    limit: Tokens,
) -> String {
    let kept = view.kept(messages.end).filter(|index| messages.contains(index));
    let parts = kept.flat_map(|index| {
        let entry = &conversation.entries[index];
        view.replacements
            .of_message(index, &entry.measure)
            .filter_map(|(position, level)| level.text().and(entry.parts().nth(position)))
    });
    let previewed: Vec<_> = parts.filter(|(part, _)| part.kind == Kind::Result).collect();
    let newest = &previewed[previewed.len().saturating_sub(MOST_OUTPUTS)..];
    let each = (limit / newest.len().max(1)).saturating_sub(24).min(transcript::PART_TOKENS);
    let shown = newest.iter().filter(|_| each > transcript::PART_TOKENS / 2).map(|(part, measure)| {
        let preview = preview::preview(&part.text, Spec { reference: measure.reference(), limit: each, recall: false });
        format!("More of an output that is previewed above:\n<weir-output>\n{}\n</weir-output>\n\n", defuse(&preview))
    });
    shown.collect()
}

/// The message that follows a forwarded request, whose history the writer has just read.
pub fn after_history(instructions: &str, notes: &Notes, _limit: Tokens, outputs: &str) -> String {
    let _ = tokens::count("");
    format!("{outputs}{}{}", instructions.trim(), if notes.is_crowded() { CONSOLIDATE } else { "" })
}

/// A whole prompt: the notes so far, a transcript, and the instructions.
pub fn plain(instructions: &str, written: &Notes, notes_limit: Tokens, transcript: &str) -> String {
    let notes = written.render(notes_limit, notes_limit);
    let notes = if notes.is_empty() { "There are no notes yet.\n".into() } else { defuse(&notes) };
    let consolidate = if written.is_crowded() { CONSOLIDATE } else { "" };
    format!(
        "<weir-notes>\n{notes}</weir-notes>\n\n<weir-history>\n{transcript}</weir-history>\n\n{}{consolidate}",
        instructions.trim()
    )
}
