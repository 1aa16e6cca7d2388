//! The prompt for the model that writes the notes, which is called the writer.

use std::ops::Range;

use super::notes::Notes;
use super::transcript::PART_TOKENS;
use crate::engine::agents::Outputs;
use crate::engine::preview::{self, Spec};
use crate::model::{Conversation, Part, PartMeasure, View};
use crate::text::defuse;
use crate::text::tokens::{self, Tokens};

const HOW_TO_CORRECT: &str = "\n\nEach item of the notes has a number. To change single items, \
    begin your answer with one line for each, before any heading: `[12] new text` replaces item \
    12, and `[12] DELETE` removes it. Those lines are applied first. You may then APPEND to the \
    same section. An UPDATE replaces its whole section, so write no numbered line for that \
    section, and no numbers in it. Items of Key facts, Standing instructions, and Errors and \
    corrections change only by their numbers, and an open issue is closed by its number too.";
const CONSOLIDATE: &str = " Key facts has grown too long. Merge its items with numbered lines: \
    rewrite one to hold the dates, numbers and names of others, and DELETE those.";

/// At most this many previewed outputs are shown at greater length. They are not in the cache, so
/// each is paid for in full.
const MOST_OUTPUTS: usize = 4;
/// The most that the sentence and the tags around one of those cost.
const OUTPUT_FRAME_TOKENS: Tokens = 24;
/// The most that the tags around the notes cost.
const NOTES_FRAME_TOKENS: Tokens = 30;

/// More of the outputs among `messages` that `view` only previews, within `limit`.
pub fn previewed_outputs(
    conversation: &Conversation,
    view: &View,
    messages: Range<usize>,
    limit: Tokens,
) -> String {
    let previewed = shortened_results(conversation, view, messages);
    let newest = &previewed[previewed.len().saturating_sub(MOST_OUTPUTS)..];
    let each = (limit / newest.len().max(1)).saturating_sub(OUTPUT_FRAME_TOKENS);
    // At half the usual length they would show no more than their previews do.
    if each <= PART_TOKENS / 2 {
        return String::new();
    }
    let mut text = String::new();
    for (part, measure) in newest {
        let spec = Spec {
            reference: measure.reference(),
            limit: each.min(PART_TOKENS),
            recall: false,
        };
        text += &format!(
            "More of an output that is previewed above:\n<weir-output>\n{}\n</weir-output>\n\n",
            defuse(&preview::preview(&part.text, spec))
        );
    }
    text
}

/// The parts of the writer's prompt that do not depend on how it is shown the history.
pub struct WriterPrompt<'a> {
    /// The route's prompt.
    pub instructions: &'a str,
    /// The notes so far.
    pub notes: &'a Notes,
    /// The room that notes have in an overview.
    pub notes_limit: Tokens,
}

impl WriterPrompt<'_> {
    /// The message to add to a forwarded request, whose history the writer reads from the
    /// provider's cache. Within `limit`.
    pub fn after_history(&self, previewed_outputs: &str, limit: Tokens) -> String {
        let closing = self.closing("All the messages above are about to leave.");
        let rest = tokens::count(&closing) + tokens::count(previewed_outputs) + NOTES_FRAME_TOKENS;
        let notes = self.notes_so_far(limit.saturating_sub(rest));
        format!("{previewed_outputs}{notes}\n\n{closing}")
    }

    /// A whole prompt: the notes, then what happened after them, then the instructions.
    pub fn with_transcript(&self, transcript: &str, notes_limit: Tokens) -> String {
        let notes = self.notes_so_far(notes_limit);
        let closing = self
            .closing("The history above came after the notes, and all of it is about to leave.");
        format!("{notes}\n\n<weir-history>\n{transcript}</weir-history>\n\n{closing}")
    }

    fn notes_so_far(&self, limit: Tokens) -> String {
        let notes = if self.notes.tokens() == 0 {
            "There are no notes yet.\n".to_owned()
        } else {
            self.notes.numbered(limit)
        };
        format!("<weir-notes>\n{}</weir-notes>", defuse(&notes))
    }

    /// The rules that hold whichever prompt the route has, and then that prompt.
    fn closing(&self, what_leaves: &str) -> String {
        let size = self.notes.tokens();
        let how_to_correct = if size == 0 { "" } else { HOW_TO_CORRECT };
        let consolidate = if self.notes.is_crowded() {
            CONSOLIDATE
        } else {
            ""
        };
        format!(
            "{what_leaves} The user's own messages and rule files will be kept word for word \
             beside the notes. The notes may have about {} words in all, and have {}; past that, \
             their oldest items are not shown.{how_to_correct}{consolidate}\n\n{}",
            round_words(self.notes_limit),
            round_words(size),
            self.instructions.trim(),
        )
    }
}

/// A model cannot count tokens, so it is told words: two to three tokens, in round tens.
fn round_words(tokens: Tokens) -> usize {
    tokens * 2 / 3 / 10 * 10
}

fn shortened_results<'a>(
    conversation: &'a Conversation,
    view: &View,
    messages: Range<usize>,
) -> Vec<(&'a Part, &'a PartMeasure)> {
    let mut results = Vec::new();
    for index in view
        .kept(messages.end)
        .filter(|index| messages.contains(index))
    {
        let entry = &conversation.entries[index];
        for (position, level) in view.replacements.of_message(index, &entry.measure) {
            let kind = entry.measure.parts[position].kind;
            if level.text().is_some() && Outputs::by_marks(conversation).is_output(index, kind) {
                results.extend(entry.parts().nth(position));
            }
        }
    }
    results
}
