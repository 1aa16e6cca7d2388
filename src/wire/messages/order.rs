//! Anthropic's rules on the order of messages, which a cut or a hidden round could otherwise break.

use std::borrow::Cow;

use crate::json::{self, Object};
use crate::wire::content;

/// All results of one turn belong in one message: weir's, then the client's.
pub fn join_results(history: &mut Vec<Cow<'_, str>>) {
    history.dedup_by(|next, results| {
        // What has been joined is written without this spelling, so it is not joined again.
        let message = if results.starts_with(super::RESULTS_OPENING) {
            Object::of(next)
        } else {
            Object::default()
        };
        let theirs = message.items("content");
        let joins = theirs
            .first()
            .is_some_and(|block| Object::of(block).word("type") == "tool_result");
        if joins {
            let content = json::array(
                Object::of(results)
                    .items("content")
                    .into_iter()
                    .chain(theirs),
            );
            *results = message.clone().with("content", content).json().into();
        }
        joins
    });
}

/// A system message has to follow a user's, and be last or come before an assistant's. One that a cut
/// has left elsewhere moves on to the next such place, and those that meet there become one.
pub fn place_system_messages(history: &mut Vec<Cow<'_, str>>) {
    let (mut waiting, mut follows_user): (Option<Cow<'_, str>>, bool) = (None, false);
    for raw in std::mem::take(history) {
        let role = Object::of(&raw).text("role");
        if role == "system" {
            waiting =
                Some(waiting.map_or_else(|| raw.clone(), |earlier| joined(&earlier, &raw).into()));
            continue;
        }
        history.extend(waiting.take_if(|_| follows_user && role == "assistant"));
        follows_user = role == "user";
        history.push(raw);
    }
    history.extend(waiting);
}

fn joined(earlier: &str, later: &str) -> String {
    let (earlier, later) = (Object::of(earlier), Object::of(later));
    let blocks = [&earlier, &later]
        .into_iter()
        .flat_map(|message| content::blocks(message.get("content"), "text"));
    let content = json::array(blocks);
    later
        .fields()
        .fold(earlier.clone(), |message, (key, value)| {
            message.with(key, value)
        })
        .with("content", content)
        .json()
}
