//! Anthropic's rules on the order of messages, which a cut or a hidden round could otherwise break.

use std::borrow::Cow;

use crate::json::{self, Object};
use crate::wire::codec::ToolAnswer;
use crate::wire::content;

/// Opens a message of weir's own results. The odd spacing tells it from a client's without parsing.
const RESULTS_OPENING: &str = r#"{ "role":"user", "content":"#;

/// The message with weir's answers, in a form that [`join_results`] recognises.
pub fn results_message(answers: &[ToolAnswer<'_>]) -> String {
    let blocks = json::array(answers.iter().map(result_block));
    format!("{RESULTS_OPENING}{blocks}}}")
}

/// All results of one turn belong in one message: weir's, then the client's.
pub fn join_results(history: &mut Vec<Cow<'_, str>>) {
    let mut index = 0;
    while index + 1 < history.len() {
        if let Some(joined) = joined_results(&history[index], &history[index + 1]) {
            history[index] = joined.into();
            history.remove(index + 1);
        }
        index += 1;
    }
}

/// A system message has to follow a user's, and be last or come before an assistant's. One that a
/// cut has left elsewhere moves on to the next such place, and those that meet there become one.
pub fn place_system_messages(history: &mut Vec<Cow<'_, str>>) {
    let mut waiting: Option<Cow<'_, str>> = None;
    let mut follows_user = false;
    for raw in std::mem::take(history) {
        let role = Object::of(&raw).text("role");
        if role == "system" {
            waiting = Some(match waiting {
                Some(earlier) => joined_system_messages(&earlier, &raw).into(),
                None => raw,
            });
            continue;
        }
        if follows_user && role == "assistant" {
            history.extend(waiting.take());
        }
        follows_user = role == "user";
        history.push(raw);
    }
    history.extend(waiting);
}

fn result_block(answer: &ToolAnswer<'_>) -> String {
    let id = json::quote(answer.call_id);
    let content = answer.content("text");
    format!(r#"{{"type":"tool_result","tool_use_id":{id},"content":{content}}}"#)
}

/// `None` unless `first` holds weir's results, and `second` opens on further ones.
fn joined_results(first: &str, second: &str) -> Option<String> {
    if !first.starts_with(RESULTS_OPENING) {
        return None;
    }
    let ours = Object::of(first);
    let theirs = Object::of(second);
    let their_blocks = theirs.items("content");
    if Object::of(their_blocks.first()?).word("type") != "tool_result" {
        return None;
    }
    let content = json::array(ours.items("content").into_iter().chain(their_blocks));
    Some(theirs.with("content", content).json())
}

/// The blocks of both messages. In any other field, the later one wins.
fn joined_system_messages(earlier: &str, later: &str) -> String {
    let mut message = Object::of(earlier);
    let later = Object::of(later);
    let mut blocks = content::blocks(message.get("content"), "text");
    blocks.extend(content::blocks(later.get("content"), "text"));
    let content = json::array(blocks);
    for (key, value) in later.fields() {
        message.set(key, value);
    }
    message.with("content", content).json()
}
