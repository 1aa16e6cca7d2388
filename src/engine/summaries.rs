//! Knows a client's own summary again, when the client begins a new history with it.
//!
//! A reply leaves marks, which are digests of its last lines. A history that opens with those lines
//! has the same marks, and so finds the conversation that it continues.

use crate::model::{Conversation, Digest, Kind, Role};
use crate::text::pattern;

/// A line of fewer bytes could have been written by anyone. Chosen by judgement.
const SHORTEST_LINE: usize = 60;
/// A client drops a preamble or reflows the edges, so a summary is known by lines from its end.
/// More lines survive more editing, and cost a stored mark each. Chosen by judgement.
const LAST_LINES: usize = 4;
/// Bounds the look-ups for a history's opening, of which the last lines are taken.
const MOST_LINES: usize = 500;

/// The marks that a later history would have if `reply` became its summary.
///
/// One user's chats are all theirs, so any one line is enough. Without a user, two people may share
/// an owner, and one may paste a line of the other's: then it takes all of the last lines.
pub fn marks_of_reply(reply: &str, has_user: bool) -> Vec<Digest> {
    let lines = long_lines(reply);
    let last = &lines[lines.len().saturating_sub(LAST_LINES)..];
    if has_user {
        last.iter().map(|line| Digest::of([line])).collect()
    } else {
        Vec::from_iter(unguessable_mark(last))
    }
}

/// The marks of a history's opening, the last first. The history had `met_at` messages when weir
/// first saw it.
pub fn marks_of_opening(conversation: &Conversation, met_at: usize, has_user: bool) -> Vec<Digest> {
    // Some clients put the summary in the assistant's voice. A reply that came through weir cannot
    // be one.
    let end = match conversation.first_reply() {
        Some(reply) if reply < met_at => reply + 1,
        Some(reply) => reply,
        None => conversation.len(),
    };
    let lines: Vec<&str> = conversation.entries[..end]
        .iter()
        .filter(|entry| matches!(entry.role(), Role::User | Role::Assistant))
        .flat_map(|entry| &entry.message().parts)
        .filter(|part| part.kind == Kind::Text)
        .flat_map(|part| long_lines(&part.text))
        .collect();
    let mut marks = Vec::new();
    for last in (0..lines.len()).rev().take(MOST_LINES) {
        if has_user {
            marks.push(Digest::of([lines[last]]));
        } else {
            let firsts = (last + 1).saturating_sub(LAST_LINES)..=last;
            marks.extend(firsts.filter_map(|first| unguessable_mark(&lines[first..=last])));
        }
    }
    marks
}

/// Fewer lines than usual could be a stock answer, unless they hold one of weir's references.
fn unguessable_mark(lines: &[&str]) -> Option<Digest> {
    let has_reference = lines
        .iter()
        .any(|line| pattern!(r"weir:\d{12}").is_match(line));
    (lines.len() == LAST_LINES || has_reference).then(|| Digest::of(lines))
}

fn long_lines(text: &str) -> Vec<&str> {
    text.lines()
        .map(|line| {
            line.trim()
                .trim_start_matches("<summary>")
                .trim_end_matches("</summary>")
                .trim()
        })
        .filter(|line| line.len() >= SHORTEST_LINE)
        .collect()
}
