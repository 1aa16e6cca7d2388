//! The model's calls of weir's own tools: which are answered, and how much the answers may take.

use super::facts::tools::REMEMBER;
use super::recall::{Found, READ, SEARCH};
use super::tools::{NAMES, is_recall};
use crate::json::Object;
use crate::model::{ATTACHMENT_TOKENS, CALL_TOOL, FIND_TOOL, Part, ToolResult};
use crate::text::one_line;
use crate::text::tokens::{self, Tokens};

/// Each call of a turn may search the whole history.
pub const MOST_CALLS: usize = 16;
/// A smaller page is no answer.
const SMALLEST_PAGE: Tokens = 64;
/// What a complaint, or the answer of a tool for facts, may take whatever the page.
const SHORT_ANSWER: Tokens = 96;
/// What a result takes besides its text and its attachment.
const RESULT_FRAME: Tokens = 40;
/// What attachments leave for the rest of the round.
const ATTACHMENT_MARGIN: Tokens = 160;
const NO_ROOM_FOR_ATTACHMENT: &str = "This attachment cannot be shown again now: there is no room for it in this request. \
    Go by what was said about it, or ask for it to be sent again.";

#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Wish {
    Search,
    Read,
    Remember,
    Forget,
    FindTools,
    /// One that is sound has become the client's own call by now.
    CallTool,
}

/// What the `nth` call of a turn asks for, with its arguments, or else why it is not run.
pub fn understand(nth: usize, call: &Part, page: Tokens) -> Result<(Wish, Object<'_>), String> {
    match (
        &*call.name,
        Object::parse(if call.text.trim().is_empty() {
            "{}"
        } else {
            &call.text
        }),
    ) {
        _ if nth >= MOST_CALLS => Err("Too many calls at once.".into()),
        (name, _) if !NAMES.contains(&name) => Err(format!(
            "There is no tool named {:?}. Answer in words.",
            one_line(name, 64)
        )),
        (_, None) => {
            Err("The arguments were not a JSON object. Call again with valid JSON.".into())
        }
        (name, _) if is_recall(name) && page < SMALLEST_PAGE => {
            Err("There is no room left to look anything up. Answer with what you have.".into())
        }
        (name, Some(arguments)) => {
            let named = [
                (SEARCH.name, Wish::Search),
                (READ.name, Wish::Read),
                (REMEMBER.name, Wish::Remember),
                (FIND_TOOL, Wish::FindTools),
                (CALL_TOOL, Wish::CallTool),
            ];
            Ok((
                named
                    .into_iter()
                    .find(|(known, _)| *known == name)
                    .map_or(Wish::Forget, |(_, wish)| wish),
                arguments,
            ))
        }
    }
}

pub fn result(call: &Part, answer: Result<Found, String>, page: Tokens) -> ToolResult {
    let Found { text, attachment } = answer.unwrap_or_else(Found::from);
    ToolResult {
        attachment,
        ..ToolResult::of(call, tokens::head(&text, page.max(SHORT_ANSWER)).to_owned())
    }
}

/// Attachments get what the texts leave of `room`, in the order in which they were asked for.
pub fn drop_attachments_without_room(results: &mut [ToolResult], room: Tokens) {
    let text_of = |result: &ToolResult| {
        tokens::count(if result.attachment.is_some() {
            NO_ROOM_FOR_ATTACHMENT
        } else {
            &result.text
        })
    };
    let texts: Tokens = results
        .iter()
        .map(|result| text_of(result) + RESULT_FRAME)
        .sum();
    let fitting = room.saturating_sub(texts + ATTACHMENT_MARGIN) / ATTACHMENT_TOKENS;
    for result in results
        .iter_mut()
        .filter(|result| result.attachment.is_some())
        .skip(fitting)
    {
        (result.text, result.attachment) = (NO_ROOM_FOR_ATTACHMENT.into(), None);
    }
}
