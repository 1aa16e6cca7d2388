//! Telling a person's words from what their program sends in their name.

use std::borrow::Cow;

use std::sync::LazyLock;

use regex::Regex;

use super::habit;
use crate::agents::all_habits;
use crate::agents::habits::Tag;
use crate::model::{Conversation, Role};
use crate::text::pattern;

#[derive(Debug, Eq, PartialEq)]
pub enum Piece<'a> {
    Typed(Cow<'a, str>),
    /// A rule file, a skill or the like, which stays in force. A later one with the same `topic` replaces it.
    Standing {
        topic: &'a str,
        text: &'a str,
    },
    /// A notice of the program's own.
    Boilerplate(&'a str),
}

/// The pieces of a user's message, in order.
pub fn pieces(message: &str) -> Vec<Piece<'_>> {
    let opening = pattern!(&{
        let headed = all_habits()
            .flat_map(|habits| habits.rule_tags)
            .map(|(heading, tag)| format!(r"^{heading}.*\s+<({tag})>|"));
        let names: Vec<&str> = all_habits()
            .flat_map(|habits| habits.tags)
            .map(|(name, _)| *name)
            .collect();
        format!(
            r"(?m){}<({})(?: [^>\n]*)?>",
            headed.collect::<String>(),
            names.join("|")
        )
    });
    let (mut pieces, mut rest, mut unclosed) = (Vec::new(), message, Vec::new());
    let mut from = 0;
    while let Some(found) = opening.captures_at(rest, from) {
        let (whole, tag) = (
            found.get_match(),
            found
                .iter()
                .skip(1)
                .flatten()
                .next()
                .map_or("", |tag| tag.as_str()),
        );
        let closing = format!("</{tag}>");
        let Some(length) = (!unclosed.contains(&tag))
            .then(|| rest[whole.end()..].find(&closing))
            .flatten()
        else {
            unclosed.extend((!unclosed.contains(&tag)).then_some(tag));
            from = whole.end();
            continue;
        };
        let end = whole.end() + length + closing.len();
        pieces.extend(untagged(&rest[..whole.start()]));
        pieces.extend(tagged(
            tag,
            rest[whole.end()..][..length].trim(),
            &rest[whole.start()..end],
        ));
        (rest, from) = (&rest[end..], 0);
    }
    pieces.extend(untagged(rest));
    pieces
}

fn marked(text: &str) -> impl Iterator<Item = &str> {
    let found = pattern!(r"(?is)<weir-keep>(.*?)</weir-keep>").captures_iter(text);
    found.filter_map(|found| Some(found.get(1)?.as_str().trim()).filter(|text| !text.is_empty()))
}

/// The marked texts of a message. Marks count in a system message and in what a person typed, and nowhere else.
pub fn kept_texts(conversation: &Conversation, index: usize) -> Vec<String> {
    let entry = &conversation.entries[index];
    let own = match entry.role() {
        Role::System => entry.message().text().to_owned(),
        Role::User | Role::Tool => own_words(conversation, index),
        _ => return Vec::new(),
    };
    marked(&own).map(str::to_owned).collect()
}

/// What the person typed in a message, and nothing else.
pub fn own_words(conversation: &Conversation, index: usize) -> String {
    if is_observation(conversation, index) {
        String::new()
    } else {
        typed(conversation.entries[index].message().text())
    }
}

/// Whether a user's message is a tool's output. It has to open like one, and follow a reply that asked for it.
pub fn is_observation(conversation: &Conversation, index: usize) -> bool {
    static FORMS: LazyLock<Vec<[Regex; 2]>> = LazyLock::new(|| {
        let forms = all_habits().flat_map(|habits| habits.observations);
        forms
            .map(|(output, call)| {
                [&format!(r"(?i)^\s*{output}"), *call]
                    .map(|form| Regex::new(form).expect("a habit is valid"))
            })
            .collect()
    });
    let reply = index
        .checked_sub(1)
        .map(|before| &conversation.entries[before])
        .filter(|before| before.role() == Role::Assistant);
    let text = || conversation.entries[index].message().text();
    reply.is_some_and(|reply| {
        FORMS
            .iter()
            .any(|[output, call]| output.is_match(text()) && call.is_match(reply.message().text()))
    })
}

pub(super) fn typed(message: &str) -> String {
    let typed = pieces(message).into_iter().filter_map(|piece| {
        if let Piece::Typed(text) = piece {
            Some(text)
        } else {
            None
        }
    });
    typed.collect::<Vec<_>>().join("\n")
}

fn untagged(text: &str) -> Option<Piece<'_>> {
    let text = Some(text.trim()).filter(|text| !text.is_empty())?;
    Some(
        if habit!("^{}", standing).is_match(text)
            || habit!(r"^#+ *{}\.md", rule_files).is_match(text)
        {
            Piece::Standing {
                topic: text.lines().next().unwrap_or_default(),
                text,
            }
        } else if habit!("^{}$", notices).is_match(text) {
            Piece::Boilerplate(text)
        } else {
            Piece::Typed(text.into())
        },
    )
}

fn tagged<'a>(tag: &'a str, inner: &'a str, whole: &'a str) -> Option<Piece<'a>> {
    let kind = all_habits()
        .flat_map(|habits| habits.tags)
        .find(|(name, _)| *name == tag)
        .map(|(_, kind)| *kind);
    Some(match kind {
        _ if inner.is_empty() => return None,
        None => Piece::Standing {
            topic: whole.lines().next().unwrap_or_default(),
            text: whole,
        },
        Some(Tag::Setting) => Piece::Standing {
            topic: tag,
            text: whole,
        },
        Some(Tag::Standing) => Piece::Standing {
            topic: whole,
            text: whole,
        },
        Some(Tag::Typed) => Piece::Typed(inner.into()),
        Some(Tag::Reminder) => reminder(inner),
        Some(Tag::Notice) => Piece::Boilerplate(inner),
    })
}

fn reminder(text: &str) -> Piece<'_> {
    let holds_rules = || {
        habit!("(?i){}", reminders.standing).is_match(text)
            || habit!(r"(?i)\b{}\.md", rule_files).is_match(text)
    };
    match habit!(r"(?is)^{}\s*(.+)", reminders.before_words)
        .captures(text)
        .and_then(|found| found.get(1))
    {
        Some(words) => Piece::Typed(
            habit!(r"(?s)\n\s*{}.*", reminders.after_words).replace(words.as_str(), ""),
        ),
        None if holds_rules() => Piece::Standing { topic: text, text },
        None if habit!(r"(?i)^\W*{}", reminders.modes).is_match(text) => Piece::Standing {
            topic: "mode",
            text,
        },
        None => Piece::Boilerplate(text),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_person_typed_is_their_words() {
        for (message, words) in [
            (
                "<system-reminder>Use the todo tool.</system-reminder>\nFix it.",
                "Fix it.",
            ),
            (
                "<system-reminder>\nThe user sent a new message while you were working:\nStop.\n\nIMPORTANT: After completing it, go on.\n</system-reminder>",
                "Stop.",
            ),
            (
                "<command-name>/review</command-name><command-message>x</command-message><command-args>12</command-args>",
                "/review\n12",
            ),
            (
                "# AGENTS.md instructions for /a\n\n<INSTRUCTIONS>\nBe kind.\n</INSTRUCTIONS>\nHello.",
                "Hello.",
            ),
            (
                "Why does <system-reminder> show up here?",
                "Why does <system-reminder> show up here?",
            ),
        ] {
            assert_eq!(typed(message), words);
        }
    }

    #[test]
    fn an_observation_follows_a_reply_that_asked_for_it() {
        use crate::model::{Kind, Message, Part};
        for (reply, message, is_output) in [
            (
                "Thought: Look.\nAction: sensor",
                "Observation: 91 percent",
                true,
            ),
            ("```bash\nls\n```", "<returncode>0</returncode>", true),
            (
                "What have you noticed?",
                "Observation: the cellar is damp.",
                false,
            ),
            ("```sql\nSELECT 1\n```", "Observation: it is slow.", false),
        ] {
            let said = |role, text: &str| {
                Message {
                    role,
                    parts: vec![Part::new(Kind::Text, text.into())],
                    ..Message::default()
                }
                .into()
            };
            let conversation = Conversation {
                entries: vec![said(Role::Assistant, reply), said(Role::User, message)],
            };
            assert_eq!(
                own_words(&conversation, 1).is_empty(),
                is_output,
                "{message}"
            );
        }
    }
}
