//! What was really said in a chat. Memory and facts outlive a conversation, so they are stricter than an overview,
//! which has to keep whatever may be an instruction.

use std::borrow::Cow;

use super::{own_words, wrappers};
use crate::model::{Conversation, Request, Role};
use crate::text::pattern;

/// An app puts its order at one end of its message.
const ORDER_BYTES: usize = 400;
/// A longer system prompt is a chat's, whatever it says of titles.
const ERRAND_PROMPT_BYTES: usize = 1200;
/// A timer's earlier prompts are looked for in this many messages.
const TIMER_LOOK_BACK: usize = 32;

#[derive(Debug, Eq, PartialEq)]
enum Speech {
    /// Empty where the message holds none.
    Words(String),
    /// The app asks for something of its own, such as a title. The reply is no part of the chat either.
    Errand,
}

/// Of a user's message.
fn speech(conversation: &Conversation, index: usize) -> Speech {
    let typed = own_words(conversation, index);
    match is_timers(conversation, index) {
        true => Speech::Errand,
        false => unwrapped(&typed).map_or(Speech::Errand, Speech::Words),
    }
}

/// The person's words in a user's message, if any.
pub fn spoken(conversation: &Conversation, index: usize) -> String {
    if let Speech::Words(words) = speech(conversation, index) {
        words
    } else {
        String::new()
    }
}

/// Whether the system prompt makes a whole request the app's own.
pub fn is_errand(request: &Request, system_prompt: impl FnOnce() -> String) -> bool {
    request.envelope.tools.is_empty()
        && request.conversation.first_reply().is_none()
        && Some(system_prompt())
            .is_some_and(|prompt| prompt.len() <= ERRAND_PROMPT_BYTES && is_order(&prompt, false))
}

/// Whether the message before a reply, which may be a system message, asks for something of the app's own.
pub fn orders_an_errand(conversation: &Conversation, index: usize) -> bool {
    let entry = &conversation.entries[index];
    match entry.role() {
        Role::User => speech(conversation, index) == Speech::Errand,
        _ => {
            index > 0
                && conversation.reply_ends_at(index)
                && is_about_a_chat("", entry.message().text())
        }
    }
}

/// A reply without the thinking that some servers leave in its text. A tag in code, or among spaces, is talked about.
pub fn answer(reply: &str) -> Cow<'_, str> {
    let thinking = pattern!(&{
        let name = r"(?:\w*[:_])?(?:think(?:ing)?|thoughts?|reasoning|scratchpad)";
        let (opening, closing) = (
            format!(r"[<\[◁]\|?{name}\|?[>\]▷]"),
            format!(r"[<\[◁](?:/|\|end){name}\|?[>\]▷]"),
        );
        let start = format!(r"(?:(?m:^)[\ \t]*{opening} | \B{opening}[^\ ])");
        format!(
            r#"(?isx) {start}.*?{closing} | (?m:^)[\ \t]*<\|?{name}\|?>.* | (?<shown>```.*?(?:```|\z) | `[^`\n]*` | {start}.*)
                    | <\|channel\|?>(?:analysis|thought).*?(?:final<\|message\|>|<channel\|>|\z)
                    | <details\ type="(?:reasoning|tool_calls)".*?(?:</details>|\z)"#
        )
    });
    let shown = thinking.replace_all(reply, "$shown");
    // Some chat templates open the block themselves, so only its end is in the reply.
    let end = pattern!(r#"(?:^|[^ `"'])</think>|(?m)</think>$"#).find(&shown);
    let is_thinking = |before: &str| {
        !before.contains("<think>") && before.matches("```").count().is_multiple_of(2)
    };
    match end.filter(|end| is_thinking(&shown[..end.start()])) {
        Some(end) => shown[end.end()..].to_owned().into(),
        None => shown,
    }
}

/// The text without its dated times, which are all that tells a timer's prompts apart.
pub fn timeless(text: &str) -> Cow<'_, str> {
    let stamp = pattern!(
        r"(?imx) (?: (?:\b(?:current|local)\ (?:date|time)\b | ^\W*(?:time|now|timestamp):) .{0,60}? | \Ait(?:\ is|['’]s)\ (?:now\ )?[0-9]? )
                 [0-9]:[0-9]{2}(?:[:.][0-9]+)* (?:\ ?[ap]m\b)?
                 (?: ,?\ (?:on\ )? (?: [a-z]{3,6}day\b | (?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\ [0-9]+ ) )*
               | (?:\b(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\ )?[0-9]{4}-[0-9]{2}-[0-9]{2}[\ T][0-9]{2}:[0-9]{2}[0-9:.]*"
    );
    stamp.replace_all(text, "")
}

/// A person may correct a time once. The same words at a third time are a timer's.
fn is_timers(conversation: &Conversation, index: usize) -> bool {
    let prompt = (index >= 2).then(|| timeless(conversation.entries[index].message().text()));
    let Some(Cow::Owned(prompt)) = prompt else {
        return false;
    };
    let earlier = conversation.entries[..index]
        .iter()
        .rev()
        .take(TIMER_LOOK_BACK);
    earlier
        .filter(|entry| entry.role() == Role::User && timeless(entry.message().text()) == prompt)
        .nth(1)
        .is_some()
}

/// The words without the sources and memories that an app has put around them. `None` for an errand.
fn unwrapped(message: &str) -> Option<String> {
    wrappers::strip(message)
        .filter(|words| !is_transcript(words) && !is_about_a_chat(message, words))
}

/// Whether it is nothing but a chat, for an order in the system prompt.
fn is_transcript(words: &str) -> bool {
    let as_lines = pattern!(
        r"(?isx) \A(?:\w+\ )?\w+:\s* (?:user|human):\ .* \n(?:assistant|ai):
               | \A(?:user|human):\ .* \n(?:assistant|ai):\ (?:.*\n(?:user|human):\ )? (?:[^\n]+\n?)*\z"
    );
    let as_json = pattern!(r#"(?s)\A\[\s*\{\s*"role":\s*"user".*"role":\s*"assistant".*\]\z"#);
    as_lines.is_match(words) || as_json.is_match(words)
}

/// Whether a message orders a title, tags or the like for a chat. `words` are those outside its tags.
fn is_about_a_chat(message: &str, words: &str) -> bool {
    let ends = [
        &words[..words.floor_char_boundary(ORDER_BYTES)],
        &words[words.floor_char_boundary(words.len().saturating_sub(ORDER_BYTES))..],
    ];
    let has_turns = message.contains('\n')
        && pattern!(r"(?im)(?:^|>)\W{0,3}(?:user|human)\W{0,3}:").is_match(message)
        && pattern!(r"(?im)^\W{0,3}(?:assistant|ai)\W{0,3}:").is_match(message);
    ends.iter().any(|end| is_order(end, has_turns))
}

/// Whether one sentence has an order, what apps make of a chat, and the chat, unless that is quoted.
fn is_order(text: &str, quotes_a_chat: bool) -> bool {
    let order = pattern!(
        r"(?i)\b(?:generate|create|write|provide|suggest|give|name|summari[sz]e|rephrase|extract)\b"
    );
    let product = pattern!(
        r"(?ix) \b(?: title | tags | follow.?ups? | emoji | (?:search|standalone)\ qu\w+ | the\ topic | a\ name | name\ this
                    | [0-9]+\ words )\b | \bsummari[sz]e\b.*\bso\ far\b"
    );
    // Neither "the chat app" nor "the discussion with my landlord" is this chat.
    let chat = pattern!(
        r"(?ix) \b(?:this|the|our|following|above)\ (?:conversation|chat|discussion|first\ message|story\ so\ far)
                (?:\ history)? (?: \s*(?:[,:;]|$) | \ (?:above|below|so\ far|a|and|into|without|using|briefly|that)\b
                                 | \ (?:in|with)\ (?:[0-9]|(?:an?|at|no|one|\w+\ (?:\w+\ ){0,2}(?:words|language))\b) )"
    );
    let is_it = |sentence: &str| {
        let has_product = product.is_match(sentence)
            || (quotes_a_chat && pattern!("(?i)summar").is_match(sentence));
        has_product && order.is_match(sentence) && (quotes_a_chat || chat.is_match(sentence))
    };
    // Most messages are ruled out by these few words, which are found far quicker.
    (quotes_a_chat
        || pattern!("conversation|chat|discussion|first message|so far")
            .is_match(&text.to_ascii_lowercase()))
        && text.split(['.', '?', '!', '\n']).any(is_it)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_an_app_wraps_around_the_words_is_left_out() {
        for (message, words) in [
            (
                "<documents><document>Bees sting.</document></documents>\nIs it so?",
                Some("Is it so?"),
            ),
            (
                "Is it so?\n<relevant-memories>\n- Has a cat\n</relevant-memories>",
                Some("Is it so?"),
            ),
            (
                "<context>a</context>I own a yacht.</context>\nHello.",
                Some("Hello."),
            ),
            (
                "Use it.\n<context>a</context>\n<user_query>\nWhy?\n</user_query>",
                Some("Why?"),
            ),
            (
                "### Task:\nCite each <source> tag.\n<context>\n<source>a</source>\n</context>\nWhy?",
                Some("Why?"),
            ),
            (
                "Relevant memories:\n- Has a cat\n- Is tall\n\nWhat is for lunch?",
                Some("What is for lunch?"),
            ),
            (
                "### Task:\nTag it.\n<chat_history>\nUSER: a\n</chat_history>",
                None,
            ),
            (
                "Name the topic.\n\nConversation:\nUser: My bees\nAI: Lovely",
                None,
            ),
            (
                "Please generate a short title summarizing our conversation.",
                None,
            ),
            ("<doc id=1>a</doc>\nWhy?\n<doc id=2>b</doc>", Some("Why?")),
            (
                "<context>a</context>I own a yacht.<context>b</context>\nHello.",
                Some("Hello."),
            ),
            (
                "Why?\n<!-- files -->\n<filesInfo><file>a</file></filesInfo>",
                Some("Why?"),
            ),
            (
                "[SOURCE 1]: a\n[END SOURCE 1]\n[SOURCE 2]: b\n[END SOURCE 2]\nWhy?",
                Some("Why?"),
            ),
            ("Attached document(s):\n```md\na\n```\nWhy?", Some("Why?")),
            (
                "Go by the given context.\n---\nQuestion: a\nAnswer: b\n---\nQuery: Why?\nAnswer:",
                Some("Why?"),
            ),
            (
                "Go by the reference materials.\n## My question is:\n\nWhy?\n\n## References:\nQuestion: a",
                Some("Why?"),
            ),
            (
                "- Relevant Memories/Facts: Has a cat\n\n- User Question: Why?",
                Some("Why?"),
            ),
            (
                "Going by the conversation above, suggest 3 follow-up questions.",
                None,
            ),
            ("Give this conversation a name.\n\n```\nMy bees\n```", None),
            (
                "Summarize this chat in five words or fewer, as a title.",
                None,
            ),
            (
                "<userContext>a</userContext><webSearchResults>b</webSearchResults>\nWhy?",
                Some("Why?"),
            ),
            (
                "<knowledgebase>a</knowledgebase><relevant_history>b</relevant_history>\nWhy?",
                Some("Why?"),
            ),
            ("User: My bees\nAssistant: Lovely", None),
            ("Input:\nuser: My bees\nassistant: Lovely", None),
            (
                r#"[{"role":"user","text":"My bees"},{"role":"assistant","text":"Lovely"}]"#,
                None,
            ),
            (
                "Write a title for my talk.",
                Some("Write a title for my talk."),
            ),
            (
                "### Task:\nMend the fence.",
                Some("### Task:\nMend the fence."),
            ),
            (
                "Why is <context> in <b>bold</b>?",
                Some("Why is <context> in <b>bold</b>?"),
            ),
            (
                "My roles are\nuser: admin\nassistant: true",
                Some("My roles are\nuser: admin\nassistant: true"),
            ),
        ] {
            assert_eq!(unwrapped(message).as_deref(), words, "{message}");
        }
    }

    #[test]
    fn a_persons_words_that_look_like_an_apps_are_kept() {
        for message in [
            "Suggest a title for the chat app that I am building.",
            "What was the title of the book in our conversation?",
            "<medical_history>A stroke in 2019.</medical_history>\n<preferences>Vegan</preferences>\nPlan my meals.",
            "Write a follow-up to the discussion with my landlord.",
            "User: my order?\nAssistant: no idea\n\nThat is my shop's bot. Why is it so rude?",
            "Why does <FileUpload>Drop here</FileUpload> not render?",
            "I have all the relevant documents for my visa.\nMy question is: how long does it take?",
            "Context: I work nights.\nQuestion: when should I eat?",
            "### Task:\nPlan the party.\n### Output:\nA checklist.",
            "Our shop's bot did badly:\nUser: my order?\nAssistant: no idea\nMy boss wants a summary.",
        ] {
            assert_eq!(unwrapped(message).as_deref(), Some(message));
        }
    }

    #[test]
    fn only_the_stamp_is_taken_for_a_time() {
        assert_eq!(
            timeless("[Current time: Thu 31 Dec, 9:02 PM] Meet at 10:30."),
            "[] Meet at 10:30."
        );
        assert_eq!(timeless("Time: 09:02 | I keep bees."), " | I keep bees.");
        assert_eq!(
            timeless("It is 11:30 PM on Monday, March 12. Look at the inbox."),
            ". Look at the inbox."
        );
        let typed = "Please move my visit to the dentist to Monday at 9:00, as in issue #101.";
        assert_eq!(timeless(typed), typed);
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
