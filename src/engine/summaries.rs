//! Knowing a client's own summary again, when it begins a new history with it.

use crate::model::{Conversation, Digest, Kind, Role};

/// A shorter line could have been written by anyone.
const SHORTEST_LINE: usize = 60;
/// A client drops a preamble or reflows the edges, so a summary is known by several lines from its end.
const MARKS: usize = 4;
const MOST_LINES: usize = 500;

/// What a later history would hold if `reply` became its summary. Without a user, two people may share an owner, and
/// only a line with a reference, which nobody can guess, tells them apart.
pub fn marks_of_reply(reply: &str, has_user: bool) -> Vec<Digest> {
    telling_lines(reply, has_user).rev().take(MARKS).collect()
}

/// The same of what a history opens with, the last first. It had `met_at` messages when weir first saw it.
pub fn marks_of_opening(conversation: &Conversation, met_at: usize, has_user: bool) -> Vec<Digest> {
    // Some clients put the summary in the assistant's voice. A reply that came through weir is none.
    let end = conversation
        .first_reply()
        .map_or(conversation.len(), |reply| {
            reply + usize::from(reply < met_at)
        });
    let entries = conversation.entries[..end]
        .iter()
        .filter(|entry| matches!(entry.role(), Role::User | Role::Assistant));
    let texts = entries
        .flat_map(|entry| &entry.message().parts)
        .filter(|part| part.kind == Kind::Text);
    texts
        .flat_map(|part| telling_lines(&part.text, has_user))
        .rev()
        .take(MOST_LINES)
        .collect()
}

fn telling_lines(text: &str, has_user: bool) -> impl DoubleEndedIterator<Item = Digest> {
    let lines = text.lines().map(|line| {
        line.trim()
            .trim_start_matches("<summary>")
            .trim_end_matches("</summary>")
            .trim()
    });
    lines
        .filter(move |line| {
            line.len() >= SHORTEST_LINE
                && (has_user || crate::text::pattern!(r"weir:\d{12}").is_match(line))
        })
        .map(|line| Digest::of([line]))
}
