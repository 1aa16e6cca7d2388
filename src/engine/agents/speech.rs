//! What was really said in a chat. Memory and facts outlive a conversation, so they are stricter than an overview,
//! which has to keep whatever may be an instruction.

use std::borrow::Cow;

use super::own_words;
use crate::model::{Conversation, Request, Role};
use crate::text::pattern;

/// An app puts its order at one end of its message.
const ORDER_BYTES: usize = 400;
/// A longer system prompt is a chat's, whatever it says of titles.
const ERRAND_PROMPT_BYTES: usize = 1200;
/// A timer's earlier prompts are looked for in this many messages.
const TIMER_LOOK_BACK: usize = 32;

#[derive(Debug, Eq, PartialEq)]
pub enum Speech {
    /// Empty where the message holds none.
    Words(String),
    /// The app asks for something of its own, such as a title. The reply is no part of the chat either.
    Errand,
}

/// Of a user's message.
pub fn speech(conversation: &Conversation, index: usize) -> Speech {
    let typed = own_words(conversation, index);
    match is_timers(conversation, index) {
        true => Speech::Errand,
        false => unwrapped(&typed).map_or(Speech::Errand, Speech::Words),
    }
}

/// The person's words in a user's message, if any.
pub fn spoken(conversation: &Conversation, index: usize) -> String {
    if let Speech::Words(words) = speech(conversation, index) { words } else { String::new() }
}

/// Whether the system prompt makes a whole request the app's own.
pub fn is_errand(request: &Request, system_prompt: impl FnOnce() -> String) -> bool {
    request.envelope.tools.is_empty()
        && request.conversation.first_reply().is_none()
        && Some(system_prompt()).is_some_and(|prompt| prompt.len() <= ERRAND_PROMPT_BYTES && orders_a_title(&prompt))
}

/// A reply without the thinking that some servers leave in its text.
pub fn answer(reply: &str) -> Cow<'_, str> {
    let thinking = pattern!(
        r#"(?isx) (?m:^)[\ \t]*(?: <(?:think|thinking|thought|reasoning)>.*?(?:</(?:think|thinking|thought|reasoning)>|\z)
                              | \[think\].*?(?:\[/think\]|\z) | ◁think▷.*?(?:◁/think▷|\z)
                              | <details\ type="(?:reasoning|tool_calls)".*?</details> )"#
    );
    let shown = thinking.replace_all(reply, "");
    // Some chat templates open the block themselves, so only its end is in the reply.
    match pattern!(r"(?m)^</think>|</think>$").find(&shown).filter(|end| !shown[..end.start()].contains("<think>")) {
        Some(end) => shown[end.end()..].to_owned().into(),
        None => shown,
    }
}

/// The text without its dated times, which are all that tells a timer's prompts apart.
pub fn timeless(text: &str) -> Cow<'_, str> {
    let stamp = pattern!(
        r"(?imx) \b(?:current|local)\ (?:date|time)\b.*[0-9]:[0-9]{2}.* | ^\W*(?:time|now|timestamp):.*[0-9]:[0-9]{2}.*
               | (?:\b(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\ )?[0-9]{4}-[0-9]{2}-[0-9]{2}[\ T][0-9]{2}:[0-9]{2}[0-9:.]*"
    );
    stamp.replace_all(text, "")
}

/// A person may correct a time once. The same words at a third time are a timer's.
fn is_timers(conversation: &Conversation, index: usize) -> bool {
    let prompt = (index >= 2).then(|| timeless(conversation.entries[index].message().text()));
    let Some(Cow::Owned(prompt)) = prompt else { return false };
    let earlier = conversation.entries[..index].iter().rev().take(TIMER_LOOK_BACK);
    earlier.filter(|entry| entry.role() == Role::User && timeless(entry.message().text()) == prompt).nth(1).is_some()
}

/// The words without the sources and memories that an app has put around them. `None` for an errand.
fn unwrapped(message: &str) -> Option<String> {
    let opening = pattern!(
        r"(?ix) <( [\w-]*(?: context|source|document|memor|retriev|search|knowledge|reference|attach|recall|history
                           |excerpt|snippet|passage|citation|transcript|conversation|metadata|file_content )[\w-]* )(?:\s[^<>]*)?>"
    );
    let (mut outside, mut rest, mut from) = (Vec::new(), message, 0);
    let mut unclosed = foldhash::HashSet::default();
    while let Some(found) = opening.captures_at(rest, from) {
        let (tag, closing) = (found.get_match(), format!("</{}>", &found[1]));
        // The last closing tag counts, since a source may hold one of its own.
        match (!unclosed.contains(&closing)).then(|| rest[tag.end()..].rfind(&closing)).flatten() {
            Some(length) => {
                outside.push(&rest[..tag.start()]);
                (rest, from) = (&rest[tag.end() + length + closing.len()..], 0);
            }
            None if unclosed.len() < 64 => {
                unclosed.insert(closing);
                from = tag.end();
            }
            None => break,
        }
    }
    let is_wrapped = !outside.is_empty();
    // A template names its tags in its own text, so what follows them may open with the ends of others.
    let rest = if is_wrapped { pattern!(r"^(?:\s*</[\w-]+>)+").replace(rest, "") } else { rest.into() };
    outside.push(&rest);
    let words = outside.join("\n");
    let marked = pattern!(r"(?is)<(?:user[_-](?:query|message|input|question)|query|question)>(.*?)</");
    let is_template = pattern!(r"^#+ Task:\s*\n").is_match(message)
        && (is_wrapped || pattern!(r"(?m)^#+ \**Output").is_match(message));
    let own = match marked.captures(&words).filter(|_| is_wrapped) {
        Some(marked) => marked[1].to_owned(),
        None if is_template => Some(rest.to_string()).filter(|rest| is_wrapped && !rest.trim().is_empty())?,
        None if is_about_a_chat(message, &words) => return None,
        None if words.contains('\n') => without_listed_memories(&words),
        None => words,
    };
    Some(own.trim().to_owned())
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
    let names_its_product = pattern!(r"(?i)\b(?:title|tags?|follow.?ups?|summar\w+|quer(?:y|ies)|emoji|topic)\b");
    ends.iter().any(|end| orders_a_title(end) || (has_turns && names_its_product.is_match(end)))
}

fn orders_a_title(text: &str) -> bool {
    // One word is found far quicker than the whole pattern.
    pattern!("(?i)title").is_match(text)
        && pattern!(
            r"(?ix) \b(?:generate|create|write|provide|suggest|give)\b[^.\n]{0,60}\btitle\b[^.\n]{0,80}
                \b(?:this|the|our|following|above)\ (?:conversation|chat|first\ message)\b"
        )
        .is_match(text)
}

/// Other memory tools put a heading and a list before the user's words.
fn without_listed_memories(words: &str) -> String {
    let list = pattern!(
        r"(?im)^\W*(?:relevant|retrieved|user|stored|recalled) (?:user )?(?:memories|context)\b[^\n:]{0,40}:?\W*?\n(?:\s*(?:[-*•]|[0-9]+\.) .*\n?)+"
    );
    list.replace_all(words, "").into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_an_app_wraps_around_the_words_is_left_out() {
        for (message, words) in [
            ("<documents><document>Bees sting.</document></documents>\nIs it so?", Some("Is it so?")),
            ("Is it so?\n<relevant-memories>\n- Has a cat\n</relevant-memories>", Some("Is it so?")),
            ("<context>a</context>I own a yacht.</context>\nHello.", Some("Hello.")),
            ("Use it.\n<context>a</context>\n<user_query>\nWhy?\n</user_query>", Some("Why?")),
            ("### Task:\nCite each <source> tag.\n<context>\n<source>a</source>\n</context>\nWhy?", Some("Why?")),
            ("Relevant memories:\n- Has a cat\n- Is tall\n\nWhat is for lunch?", Some("What is for lunch?")),
            ("### Task:\nTag it.\n<chat_history>\nUSER: a\n</chat_history>", None),
            ("Name the topic.\n\nConversation:\nUser: My bees\nAI: Lovely", None),
            ("Please generate a short title summarizing our conversation.", None),
            ("Write a title for my talk.", Some("Write a title for my talk.")),
            ("### Task:\nMend the fence.", Some("### Task:\nMend the fence.")),
            ("Why is <context> in <b>bold</b>?", Some("Why is <context> in <b>bold</b>?")),
            ("My roles are\nuser: admin\nassistant: true", Some("My roles are\nuser: admin\nassistant: true")),
        ] {
            assert_eq!(unwrapped(message).as_deref(), words, "{message}");
        }
    }

    #[test]
    fn thinking_is_no_part_of_a_reply() {
        for (reply, said) in [
            ("<think>\nHm.\n</think>\n\nYes.", "Yes."),
            ("Hm.\n</think>\nYes.", "Yes."),
            ("[THINK]Hm.[/THINK]Yes.", "Yes."),
            ("<thinking>It was cut off", ""),
            ("Models write <think> and </think> tags.", "Models write <think> and </think> tags."),
        ] {
            assert_eq!(answer(reply).trim(), said);
        }
    }
}
