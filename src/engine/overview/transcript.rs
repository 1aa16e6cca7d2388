//! The history as plain text, in groups that each fit one call.
//!
//! The writer of notes reads this where it cannot read a forwarded request from the provider's
//! cache.

use std::ops::Range;

use crate::engine::agents::{Outputs, speakers};
use crate::engine::preview::{self, Spec};
use crate::model::{Conversation, Kind, Part, PartMeasure, Role};
use crate::text::tokens::{self, Tokens};
use crate::text::{defuse, one_line};

/// The writer sees this much of one output or call: about twice what a preview shows. More makes
/// fuller notes, and dearer ones.
pub const PART_TOKENS: Tokens = 1500;
/// The user's words matter most, so the writer sees more of them.
const USERS_TEXT_TOKENS: Tokens = 4 * PART_TOKENS;
/// The usual cost of the tag before a part.
const TAG_TOKENS: Tokens = 8;
/// A smaller transcript says nothing.
const SMALLEST_GROUP: Tokens = 100;
/// A part that is shortened below this is no more than its reference.
const SMALLEST_PART: Tokens = 16;
/// A list of more attachments would crowd out the words.
const MOST_ATTACHMENTS: usize = 4;

pub struct Group {
    pub messages: Range<usize>,
    pub text: String,
    /// A line for the notes that says where the originals are.
    pub pointer: String,
}

/// The most that `range` costs as a transcript.
pub fn weight(conversation: &Conversation, range: Range<usize>) -> Tokens {
    let mut weight = 0;
    for index in range {
        let entry = &conversation.entries[index];
        for part in entry
            .measure
            .parts
            .iter()
            .filter(|part| !part.kind.is_reasoning())
        {
            let kind = shown_kind(conversation, index, part.kind);
            weight += TAG_TOKENS + part.text_tokens.min(part_limit(entry.role(), kind));
        }
    }
    weight
}

/// The newest `most` groups of `range`, oldest first. Each is within `limit` and starts at a step.
pub fn groups(
    conversation: &Conversation,
    range: Range<usize>,
    limit: Tokens,
    most: usize,
) -> Vec<Group> {
    if limit < SMALLEST_GROUP {
        return Vec::new();
    }
    let newest_first = split(conversation, range, limit, most).into_iter();
    newest_first
        .rev()
        .map(|messages| Group {
            text: render(conversation, &messages, limit),
            pointer: pointer(conversation, &messages),
            messages,
        })
        .collect()
}

/// Fills groups with whole steps, from the newest back.
fn split(
    conversation: &Conversation,
    range: Range<usize>,
    limit: Tokens,
    most: usize,
) -> Vec<Range<usize>> {
    let starts = range
        .clone()
        .filter(|index| *index == range.start || conversation.reply_starts_at(*index));
    let mut groups: Vec<Range<usize>> = Vec::new();
    let mut last_size = 0;
    let mut end = range.end;
    for start in starts.rev() {
        let step = weight(conversation, start..end);
        if let Some(last) = groups.last_mut()
            && last_size + step <= limit
        {
            last.start = start;
            last_size += step;
        } else if groups.len() < most {
            groups.push(start..end);
            last_size = step;
        } else {
            break;
        }
        end = start;
    }
    groups
}

fn pointer(conversation: &Conversation, messages: &Range<usize>) -> String {
    format!(
        "(The above: messages {} to {}, from {} to {})",
        messages.start + 1,
        messages.end,
        conversation.entries[messages.start].reference(),
        conversation.entries[messages.end - 1].reference()
    )
}

/// Halves the cap on each part until the whole fits. One step alone may be over the limit.
fn render(conversation: &Conversation, messages: &Range<usize>, limit: Tokens) -> String {
    let mut cap = limit;
    loop {
        let text: String = messages
            .clone()
            .map(|index| message(conversation, index, cap))
            .collect();
        if cap == 0 || tokens::count_within(&text, limit).is_some() {
            return tokens::head(&text, limit).to_owned();
        }
        cap = if cap > SMALLEST_PART { cap / 2 } else { 0 };
    }
}

/// An observation is shown as the result that it is.
fn shown_kind(conversation: &Conversation, index: usize, kind: Kind) -> Kind {
    if Outputs::by_marks(conversation).holds_output(index, kind) {
        Kind::Result
    } else {
        kind
    }
}

fn part_limit(role: Role, kind: Kind) -> Tokens {
    match (role, kind) {
        (Role::User, Kind::Text) => USERS_TEXT_TOKENS,
        _ => PART_TOKENS,
    }
}

fn message(conversation: &Conversation, index: usize, cap: Tokens) -> String {
    let entry = &conversation.entries[index];
    let mut text = String::new();
    for (part, measure) in entry.parts().filter(|(part, _)| !part.kind.is_reasoning()) {
        let kind = shown_kind(conversation, index, part.kind);
        let body = body(part, measure, kind, cap.min(part_limit(entry.role(), kind)));
        if body.is_empty() {
            continue;
        }
        let speaker = match (kind, entry.role()) {
            (Kind::Call, _) => format!("call tool={:?}", one_line(&part.name, 64)),
            (Kind::Result, _) => format!("output ref=\"{}\"", measure.reference()),
            (_, Role::User) => speakers::tag("user", entry.message()),
            (_, Role::Assistant) => speakers::tag("assistant", entry.message()),
            _ => speakers::tag("note", entry.message()),
        };
        text += &format!("<weir-{speaker}>\n{}\n", defuse(&body));
    }
    text
}

fn body(part: &Part, measure: &PartMeasure, kind: Kind, limit: Tokens) -> String {
    let spec = Spec {
        reference: measure.reference(),
        limit,
        recall: false,
    };
    let mut body = match kind {
        _ if measure.text_tokens <= limit => part.text.clone(),
        Kind::Result => preview::preview(&part.text, spec),
        _ => preview::shorten(&part.text, spec),
    };
    for attachment in part.attachments.iter().take(MOST_ATTACHMENTS) {
        body += &format!(" [{}]", attachment.label);
    }
    body
}
