//! Telling a person's words from what their program sends in their name.

use std::borrow::Cow;

use regex::Regex;

use super::habit::habit;
use super::outputs::Outputs;
use crate::agents::all_habits;
use crate::agents::habits::Tag;
use crate::model::{Conversation, Role};
use crate::text::pattern;

/// A stretch of a user's message, by who wrote it.
#[derive(Debug, Eq, PartialEq)]
pub enum Piece<'a> {
    /// The person's own words.
    Typed(Cow<'a, str>),
    /// A rule file, a skill or the like, which stays in force. A later one with the same `topic`
    /// replaces it.
    Standing { topic: &'a str, text: &'a str },
    /// A notice of the program's own.
    Boilerplate(&'a str),
}

/// The pieces of a user's message, in order.
pub fn pieces(message: &str) -> Vec<Piece<'_>> {
    let mut pieces = Vec::new();
    let mut rest = message;
    let mut search_from = 0;
    // A tag without an end is only talked about. Remembering that keeps the search linear.
    let mut unclosed = Vec::new();
    while let Some(found) = opening_tag().captures_at(rest, search_from) {
        let opening = found.get_match();
        let name = found.iter().skip(1).flatten().next();
        let name = name.map_or("", |name| name.as_str());
        search_from = opening.end();
        if unclosed.contains(&name) {
            continue;
        }
        let closing = format!("</{name}>");
        let Some((inner, after)) = rest[opening.end()..].split_once(&closing) else {
            unclosed.push(name);
            continue;
        };
        let whole = &rest[opening.start()..rest.len() - after.len()];
        pieces.extend(untagged(&rest[..opening.start()]));
        pieces.extend(tagged(name, inner.trim(), whole));
        rest = after;
        search_from = 0;
    }
    pieces.extend(untagged(rest));
    pieces
}

/// The texts between `<weir-keep>` marks. Marks count in a system message and in a user's, but not
/// in an agent's own text or in an output.
pub fn kept_texts(conversation: &Conversation, index: usize) -> Vec<String> {
    let entry = &conversation.entries[index];
    let own = match entry.role() {
        Role::System => entry.message().text().to_owned(),
        Role::User | Role::Tool => own_words(conversation, index),
        _ => return Vec::new(),
    };
    between_marks(&own).map(str::to_owned).collect()
}

pub fn between_marks(text: &str) -> impl Iterator<Item = &str> {
    pattern!(r"(?is)<weir-keep>(.*?)</weir-keep>")
        .captures_iter(text)
        .filter_map(|found| Some(found.get(1)?.as_str().trim()))
        .filter(|text| !text.is_empty())
}

/// A message without an agent's own text. A chat app's sources may still be in it.
pub(super) fn own_words(conversation: &Conversation, index: usize) -> String {
    if Outputs::by_marks(conversation).is_observation(index) {
        String::new()
    } else {
        typed(conversation.entries[index].message().text())
    }
}

pub(super) fn typed(message: &str) -> String {
    let mut typed = Vec::new();
    for piece in pieces(message) {
        if let Piece::Typed(text) = piece {
            typed.push(text);
        }
    }
    typed.join("\n")
}

/// Matches the opening tag of any known agent. The one group that takes part is the tag's name.
fn opening_tag() -> &'static Regex {
    pattern!(&{
        let after_headings: String = all_habits()
            .flat_map(|habits| habits.rule_tags)
            .map(|(heading, tag)| format!(r"^{heading}.*\s+<({tag})>|"))
            .collect();
        let names: Vec<&str> = all_habits()
            .flat_map(|habits| habits.tags)
            .map(|(name, _)| *name)
            .collect();
        format!(r"(?m){after_headings}<({})(?: [^>\n]*)?>", names.join("|"))
    })
}

fn untagged(text: &str) -> Option<Piece<'_>> {
    let text = text.trim();
    if text.is_empty() {
        return None;
    }
    let is_standing =
        habit!("^{}", standing).is_match(text) || habit!(r"^#+ *{}\.md", rule_files).is_match(text);
    if is_standing {
        let topic = text.lines().next().unwrap_or_default();
        Some(Piece::Standing { topic, text })
    } else if habit!("^{}$", notices).is_match(text) {
        Some(Piece::Boilerplate(text))
    } else {
        Some(Piece::Typed(text.into()))
    }
}

/// `whole` is `inner` with its tags.
fn tagged<'a>(tag: &'a str, inner: &'a str, whole: &'a str) -> Option<Piece<'a>> {
    let kind = all_habits()
        .flat_map(|habits| habits.tags)
        .find(|(name, _)| *name == tag)
        .map(|(_, kind)| *kind);
    Some(match kind {
        _ if inner.is_empty() => return None,
        // The tag is one of `rule_tags`, whose heading names the file.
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

/// A reminder may pass on the person's words, hold rules, set a mode, or be a mere notice.
fn reminder(text: &str) -> Piece<'_> {
    let relayed = habit!(r"(?is)^{}\s*(.+)", reminders.before_words).captures(text);
    if let Some(words) = relayed.and_then(|found| found.get(1)) {
        let afterword = habit!(r"(?s)\n\s*{}.*", reminders.after_words);
        Piece::Typed(afterword.replace(words.as_str(), ""))
    } else if holds_rules(text) {
        Piece::Standing { topic: text, text }
    } else if habit!(r"(?i)^\W*{}", reminders.modes).is_match(text) {
        Piece::Standing {
            topic: "mode",
            text,
        }
    } else {
        Piece::Boilerplate(text)
    }
}

fn holds_rules(reminder: &str) -> bool {
    habit!("(?i){}", reminders.standing).is_match(reminder)
        || habit!(r"(?i)\b{}\.md", rule_files).is_match(reminder)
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
                "<system-reminder>\nThe user sent a new message while you were working:\n\
                 Stop.\n\nIMPORTANT: After completing it, go on.\n</system-reminder>",
                "Stop.",
            ),
            (
                "<command-name>/review</command-name><command-message>x</command-message>\
                 <command-args>12</command-args>",
                "/review\n12",
            ),
            (
                "# AGENTS.md instructions for /a\n\n<INSTRUCTIONS>\nBe kind.\n</INSTRUCTIONS>\n\
                 Hello.",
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
