//! What a summariser is told.

use super::{Notes, transcript};
use crate::engine::preview::{self, Spec};
use crate::model::{Conversation, Kind, View};
use crate::text::defuse;
use crate::text::tokens::{self, Tokens};

const CONSOLIDATE: &str = " Key facts has grown too long. Merge its items with numbered lines: rewrite one to hold the dates, numbers and names of others, and DELETE those.";
/// At most this many previewed outputs are shown at greater length.
const MOST_OUTPUTS: usize = 4;

/// More of the outputs among `messages` that `view` only previews, within `limit`.
pub fn previewed_outputs(
    conversation: &Conversation,
    view: &View,
    messages: std::ops::Range<usize>,
    limit: Tokens,
) -> String {
    let kept = view
        .kept(messages.end)
        .filter(|index| messages.contains(index));
    let parts = kept.flat_map(|index| {
        let entry = &conversation.entries[index];
        view.replacements
            .of_message(index, &entry.measure)
            .filter_map(|(position, level)| level.text().and(entry.parts().nth(position)))
    });
    let previewed: Vec<_> = parts
        .filter(|(part, _)| part.kind == Kind::Result)
        .collect();
    let newest = &previewed[previewed.len().saturating_sub(MOST_OUTPUTS)..];
    let each = (limit / newest.len().max(1))
        .saturating_sub(24)
        .min(transcript::PART_TOKENS);
    let shown = newest
        .iter()
        .filter(|_| each > transcript::PART_TOKENS / 2)
        .map(|(part, measure)| {
            let preview = preview::preview(
                &part.text,
                Spec {
                    reference: measure.reference(),
                    limit: each,
                    recall: false,
                },
            );
            format!(
                "More of an output that is previewed above:\n<weir-output>\n{}\n</weir-output>\n\n",
                defuse(&preview)
            )
        });
    shown.collect()
}

/// The notes so far, with the space that they have in an overview.
pub struct Brief<'a> {
    /// The route's prompt.
    pub instructions: &'a str,
    pub notes: &'a Notes,
    pub notes_limit: Tokens,
}

impl Brief<'_> {
    /// The message that follows a forwarded request, whose history the writer has just read. Within `limit`.
    pub fn after_history(&self, previewed_outputs: &str, limit: Tokens) -> String {
        let closing = self.closing("All the messages above are about to leave.");
        let left =
            limit.saturating_sub(tokens::count(&closing) + tokens::count(previewed_outputs) + 30);
        format!(
            "{previewed_outputs}{}\n\n{closing}",
            self.notes_so_far(left)
        )
    }

    /// A whole prompt: the notes, then what happened after them, then the instructions.
    pub fn with_transcript(&self, transcript: &str, notes_limit: Tokens) -> String {
        let closing = self
            .closing("The history above came after the notes, and all of it is about to leave.");
        format!(
            "{}\n\n<weir-history>\n{transcript}</weir-history>\n\n{closing}",
            self.notes_so_far(notes_limit)
        )
    }

    fn notes_so_far(&self, limit: Tokens) -> String {
        let notes = self.notes.numbered(limit);
        format!(
            "<weir-notes>\n{}</weir-notes>",
            if self.notes.tokens() == 0 {
                "There are no notes yet.\n".into()
            } else {
                defuse(&notes)
            }
        )
    }

    /// What holds whichever prompt the route has, and then that prompt.
    fn closing(&self, what_leaves: &str) -> String {
        let words = |tokens: Tokens| tokens * 2 / 3 / 10 * 10;
        let (most, now) = (words(self.notes_limit), words(self.notes.tokens()));
        let addressing = match self.notes.tokens() {
            0 => "",
            _ => {
                "\n\nEach item of the notes has a number. To change single items, begin your answer with one line for each, before any \
 heading: `[12] new text` replaces item 12, and `[12] DELETE` removes it. Those lines are applied first. You may then \
 APPEND to the same section. An UPDATE replaces its whole section, so write no numbered line for that section, and no \
 numbers in it. Items of Key facts, Standing instructions, and Errors and corrections change only by their numbers, and an \
 open issue is closed by its number too."
            }
        };
        format!(
            "{what_leaves} The user's own messages and rule files will be kept word for word beside the notes. \
             The notes may have about {most} words in all, and have {now}; past that, their oldest items are not shown.{addressing}{}\n\n{}",
            if self.notes.is_crowded() {
                CONSOLIDATE
            } else {
                ""
            },
            self.instructions.trim(),
        )
    }
}
