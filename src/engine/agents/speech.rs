//! The words that were really said in a chat. Overviews, memory and facts all go by this reading.

use std::borrow::Cow;

use regex::Regex;

use super::messages::own_words;
use super::wrappers::{self, Speech};
use crate::agents::side_requests::is_template;
use crate::model::{Conversation, Role};
use crate::text::pattern;

/// A user's message as the person's words and what came with them. An agent's own text is in
/// neither.
pub fn speech(conversation: &Conversation, index: usize) -> Speech {
    let text = own_words(conversation, index);
    if asks_for_the_app(conversation, index) {
        return Speech {
            words: String::new(),
            wrapping: text,
        };
    }
    wrappers::split(&text)
}

/// The person's words in a user's message. Empty where it holds none.
pub fn spoken(conversation: &Conversation, index: usize) -> String {
    speech(conversation, index).words
}

/// Whether a message asks for something of the app's own, such as a title. The reply to it is no
/// part of the chat either.
pub fn asks_for_the_app(conversation: &Conversation, index: usize) -> bool {
    let entry = &conversation.entries[index];
    matches!(entry.role(), Role::User | Role::System) && is_template(entry.message().text())
}

/// A reply without the thinking that some servers leave in its text.
pub fn answer(reply: &str) -> Cow<'_, str> {
    let shown = thinking().replace_all(reply, "$shown");
    match end_of_unopened_thinking(&shown) {
        Some(end) => shown[end..].to_owned().into(),
        None => shown,
    }
}

/// The text without the line in which an app tells the model the time, so that the prompts of a
/// timer are copies of one another.
pub fn without_clock(text: &str) -> Cow<'_, str> {
    pattern!(r"(?im)^Current (?:date|time|date and time): [^\n.!?]{0,60}$").replace_all(text, "")
}

/// Matches a block of thinking. A tag in code, or among spaces, is only talked about: such text
/// matches as the group `shown`, so that a replacement can put it back.
fn thinking() -> &'static Regex {
    pattern!(&{
        let name = r"(?:\w*[:_])?(?:think(?:ing)?|thoughts?|reasoning|scratchpad)";
        let opening = format!(r"[<\[◁]\|?{name}\|?[>\]▷]");
        let closing = format!(r"[<\[◁](?:/|\|end){name}\|?[>\]▷]");
        let start = format!(r"(?:(?m:^)[\ \t]*{opening} | \B{opening}[^\ ])");
        format!(
            r#"(?isx) {start}.*?{closing}
                    | (?m:^)[\ \t]*<\|?{name}\|?>.*  # cut off before its end
                    | (?<shown>```.*?(?:```|\z) | `[^`\n]*` | {start}.*)
                    | <\|channel\|?>(?:analysis|thought).*?(?:final<\|message\|>|<channel\|>|\z)
                    | <details\ type="(?:reasoning|tool_calls)".*?(?:</details>|\z)"#
        )
    })
}

/// Some chat templates open the block of thinking themselves, so only its end is in the reply.
fn end_of_unopened_thinking(reply: &str) -> Option<usize> {
    let tag = pattern!(r#"(?:^|[^ `"'])</think>|(?m)</think>$"#).find(reply)?;
    let before = &reply[..tag.start()];
    let is_in_code = !before.matches("```").count().is_multiple_of(2);
    (!is_in_code && !before.contains("<think>")).then_some(tag.end())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_apps_line_is_taken_for_a_clock() {
        assert_eq!(without_clock("Look.\nCurrent time: 9:02 PM"), "Look.\n");
        let typed = "Took my pill on 2026-03-01 08:00.";
        assert_eq!(without_clock(typed), typed);
    }

    #[test]
    fn thinking_is_no_part_of_a_reply() {
        for (reply, said) in [
            ("<think>\nHm.\n</think>\n\nYes.", "Yes."),
            ("Hm.\n</think>\nYes.", "Yes."),
            ("[THINK]Hm.[/THINK]Yes.", "Yes."),
            ("<thinking>It was cut off", ""),
            ("Hm.</think>Yes.", "Yes."),
            ("Use Vec<Thought>.<think>Hm.</think>", "Use Vec<Thought>."),
            ("Yes.\n<think>It was cut off", "Yes."),
            (
                "Split on \"</think>\" first.",
                "Split on \"</think>\" first.",
            ),
            (
                "Use:\n```\ns/.*</think>//\n```",
                "Use:\n```\ns/.*</think>//\n```",
            ),
            (
                "Use <ThinkingPanel>{steps}</ThinkingPanel>.",
                "Use <ThinkingPanel>{steps}</ThinkingPanel>.",
            ),
            (
                "Well. <think>Hm.</think><seed:think>Hm.</seed:think>Yes.",
                "Well. Yes.",
            ),
            ("<|START_THINKING|>Hm.<|END_THINKING|>Yes.", "Yes."),
            (
                "<|channel|>analysis<|message|>Hm.<|end|><|channel|>final<|message|>Yes.",
                "Yes.",
            ),
            (
                "Use:\n```\n<reasoning>\n```\nYes.",
                "Use:\n```\n<reasoning>\n```\nYes.",
            ),
            (
                "Models write <think> and </think> tags.",
                "Models write <think> and </think> tags.",
            ),
        ] {
            assert_eq!(answer(reply).trim(), said);
        }
    }
}
