//! History as plain text for a summariser, in groups that each fit one call.

use std::ops::Range;

use crate::engine::preview::{self, Spec};
use crate::model::{Conversation, Entry, Kind, Role};
use crate::text::tokens::{self, Tokens};
use crate::text::{defuse, one_line};

/// A summariser sees this much of one output or call: several times what a preview shows.
pub const PART_TOKENS: Tokens = 1500;

/// A smaller transcript says nothing.
const SMALLEST_GROUP: Tokens = 100;

pub struct Group {
    pub messages: Range<usize>,
    pub text: String,
    /// Says where the originals are.
    pub pointer: String,
}

/// What `range` costs at most as a transcript.
pub fn weight(conversation: &Conversation, range: Range<usize>) -> Tokens {
    let parts = conversation.entries[range].iter().flat_map(|entry| {
        entry
            .measure
            .parts
            .iter()
            .map(move |part| (entry.role(), part))
    });
    parts
        .filter(|(_, part)| !part.kind.is_reasoning())
        .map(|(role, part)| {
            part.text_tokens
                .min(part_limit(role, part.kind, usize::MAX))
                + 8
        })
        .sum()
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
    let pointer = |messages: &Range<usize>| {
        let (first, last) = (messages.start, messages.end - 1);
        let reference = |index: usize| conversation.entries[index].reference();
        format!(
            "(The above: messages {} to {}, from {} to {})",
            first + 1,
            last + 1,
            reference(first),
            reference(last)
        )
    };
    let mut spans: Vec<(Range<usize>, Tokens)> = Vec::new();
    let mut end = range.end;
    for start in range
        .clone()
        .rev()
        .filter(|index| *index == range.start || conversation.reply_starts_at(*index))
    {
        let step = weight(conversation, start..end);
        let is_full = spans.len() == most;
        match spans.last_mut() {
            Some((span, size)) if *size + step <= limit => {
                (span.start, *size) = (start, *size + step)
            }
            _ if is_full => break,
            _ => spans.push((start..end, step)),
        }
        end = start;
    }
    spans
        .into_iter()
        .rev()
        .map(|(messages, _)| Group {
            text: render(conversation, messages.clone(), limit),
            pointer: pointer(&messages),
            messages,
        })
        .collect()
}

fn render(conversation: &Conversation, range: Range<usize>, limit: Tokens) -> String {
    let entries = &conversation.entries[range];
    let at = |cap: Tokens| {
        entries
            .iter()
            .map(|entry| message(entry, cap))
            .collect::<String>()
    };
    let caps = std::iter::successors(Some(limit), |cap| (*cap > 16).then_some(cap / 2));
    let text = caps
        .map(at)
        .find(|text| tokens::count_within(text, limit).is_some())
        .unwrap_or_else(|| at(0));
    tokens::head(&text, limit).to_owned()
}

fn part_limit(role: Role, kind: Kind, cap: Tokens) -> Tokens {
    cap.min(if role == Role::User && kind == Kind::Text {
        4 * PART_TOKENS
    } else {
        PART_TOKENS
    })
}

fn message(entry: &Entry, cap: Tokens) -> String {
    let mut text = String::new();
    for (part, measure) in entry.parts().filter(|(part, _)| !part.kind.is_reasoning()) {
        let spec = Spec {
            reference: measure.reference(),
            limit: part_limit(entry.role(), part.kind, cap),
            recall: false,
        };
        let speaker = match (part.kind, entry.role()) {
            (Kind::Call, _) => format!("call tool={:?}", one_line(&part.name, 64)),
            (Kind::Result, _) => format!("output ref=\"{}\"", spec.reference),
            (_, Role::User) => "user".into(),
            (_, Role::Assistant) => "assistant".into(),
            _ => "note".into(),
        };
        let mut body = match part.kind {
            _ if measure.text_tokens <= spec.limit => part.text.clone(),
            Kind::Result => preview::preview(&part.text, spec),
            _ => preview::shorten(&part.text, spec),
        };
        part.attachments
            .iter()
            .take(4)
            .for_each(|attachment| body.push_str(&format!(" [{}]", attachment.label)));
        if !body.is_empty() {
            text.push_str(&format!("<weir-{speaker}>\n{}\n", defuse(&body)));
        }
    }
    text
}
