//! The model's calls of weir's own tools: which are answered, and how much the answers may take.

use super::facts::tools::{FORGET, REMEMBER};
use super::recall::{Found, READ, SEARCH};
use super::tools::is_recall;
use crate::json::Object;
use crate::model::{ATTACHMENT_TOKENS, CALL_TOOL, FIND_TOOL, Part, ToolResult};
use crate::text::allowance::Allowance;
use crate::text::one_line;
use crate::text::tokens::{self, Tokens};

/// Bounds the work of one turn, since each call may search the whole history.
pub const MOST_CALLS: usize = 16;
/// A smaller page would hold little more than its heading.
const SMALLEST_PAGE: Tokens = 64;
/// An error, or the answer of a tool for facts, may take this much however small the page is.
const SHORT_ANSWER: Tokens = 96;
/// The tokens of a result besides its text and its attachment, estimated from above.
const RESULT_FRAME: Tokens = 40;
/// Attachments leave this much for the rest of the round: about one more short turn.
const ATTACHMENT_MARGIN: Tokens = 160;
const NO_ROOM_FOR_ATTACHMENT: &str = "This attachment cannot be shown again now: there is no room \
    for it in this request. Go by what was said about it, or ask for it to be sent again.";

/// Which of weir's tools a call is for.
#[derive(Clone, Copy, Eq, PartialEq)]
pub enum OwnTool {
    Search,
    Read,
    Remember,
    Forget,
    FindTools,
    /// A faulty `weir_call`. A sound one has become the client's own call by now.
    CallTool,
}

impl OwnTool {
    fn named(name: &str) -> Option<Self> {
        let tools = [
            (SEARCH.name, Self::Search),
            (READ.name, Self::Read),
            (REMEMBER.name, Self::Remember),
            (FORGET.name, Self::Forget),
            (FIND_TOOL, Self::FindTools),
            (CALL_TOOL, Self::CallTool),
        ];
        let (_, tool) = tools.into_iter().find(|(known, _)| *known == name)?;
        Some(tool)
    }
}

/// The tool and the arguments of the `nth` call of a turn, or else why it is not run.
pub fn parse(nth: usize, call: &Part, page: Tokens) -> Result<(OwnTool, Object<'_>), String> {
    if nth >= MOST_CALLS {
        return Err("Too many calls at once.".into());
    }
    let Some(tool) = OwnTool::named(&call.name) else {
        let name = one_line(&call.name, 64);
        return Err(format!("There is no tool named {name:?}. Answer in words."));
    };
    let json = if call.text.trim().is_empty() {
        "{}"
    } else {
        &call.text
    };
    let Some(arguments) = Object::parse(json) else {
        return Err("The arguments were not a JSON object. Call again with valid JSON.".into());
    };
    if is_recall(&call.name) && page < SMALLEST_PAGE {
        return Err("There is no room left to look anything up. Answer with what you have.".into());
    }
    Ok((tool, arguments))
}

/// The result that the model gets for an answer or an error, cut to the page.
pub fn result(call: &Part, answer: Result<Found, String>, page: Tokens) -> ToolResult {
    let found = answer.unwrap_or_else(Found::from);
    let text = tokens::head(&found.text, page.max(SHORT_ANSWER));
    ToolResult {
        attachment: found.attachment,
        ..ToolResult::of(call, text.to_owned())
    }
}

/// Attachments get what the texts leave of `room`, in the order in which they were asked for.
pub fn drop_attachments_without_room(results: &mut [ToolResult], room: Tokens) {
    let mut allowance = Allowance::new(room);
    allowance.spend(ATTACHMENT_MARGIN);
    allowance.spend(results.iter().map(cost_without_attachment).sum());
    for result in results {
        if result.attachment.is_some() && !allowance.try_spend(ATTACHMENT_TOKENS) {
            result.text = NO_ROOM_FOR_ATTACHMENT.into();
            result.attachment = None;
        }
    }
}

fn cost_without_attachment(result: &ToolResult) -> Tokens {
    let text = match result.attachment {
        Some(_) => NO_ROOM_FOR_ATTACHMENT,
        None => &result.text,
    };
    tokens::count(text) + RESULT_FRAME
}
