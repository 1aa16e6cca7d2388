//! Writes weir's answers to calls, and joins them with the client's.

use std::borrow::Cow;

use serde_json::json;

use super::contents::{is_from_model, parts};
use super::spelling::inner;
use crate::json::{self, Object};
use crate::wire::codec::ToolAnswer;

/// Opens a content of weir's own results. The odd spacing tells it from a client's without parsing.
const RESULTS_OPENING: &str = r#"{ "role":"user", "parts":"#;

/// The content with weir's answers. Attachments come first, as nothing may follow the results.
pub fn content(answers: &[ToolAnswer<'_>]) -> String {
    let attachments = answers
        .iter()
        .filter_map(|answer| answer.attachment.clone());
    let parts = json::array(attachments.chain(answers.iter().map(result_part)));
    format!("{RESULTS_OPENING}{parts}}}")
}

/// All results of one turn belong in one content, so weir's are merged into the client's.
pub fn join(history: &mut Vec<Cow<'_, str>>) {
    // Going backwards keeps the indices valid while contents are removed.
    for at in (1..history.len().saturating_sub(1)).rev() {
        if let Some([calls, ours, theirs]) = history.get(at - 1..=at + 1)
            && ours.starts_with(RESULTS_OPENING)
            && has_results(theirs)
        {
            let parts = in_order_of_calls(calls, [parts(ours), parts(theirs)].concat());
            history[at] = Object::of(theirs).with("parts", parts).json().into();
            history.remove(at + 1);
        }
    }
}

fn result_part(answer: &ToolAnswer<'_>) -> String {
    let mut result = json!({"name": answer.tool, "response": {"output": answer.text}});
    if !answer.call_id.is_empty() {
        result["id"] = answer.call_id.into();
    }
    format!(r#"{{"functionResponse":{result}}}"#)
}

fn has_results(content: &str) -> bool {
    !is_from_model(content)
        && parts(content)
            .into_iter()
            .any(|part| answered_tool(part).is_some())
}

/// A list of the parts that are no results, then the results in the order of `calls`, and then any
/// results without a call.
fn in_order_of_calls(calls: &str, all: Vec<&str>) -> String {
    let (mut results, mut ordered): (Vec<&str>, Vec<&str>) = all
        .into_iter()
        .partition(|part| answered_tool(part).is_some());
    for tool in parts(calls).into_iter().filter_map(called_tool) {
        let answer = results
            .iter()
            .position(|result| answered_tool(result).as_ref() == Some(&tool));
        if let Some(position) = answer {
            ordered.push(results.remove(position));
        }
    }
    ordered.extend(results);
    json::array(ordered)
}

fn called_tool(part: &str) -> Option<String> {
    inner(&Object::of(part), "functionCall").string("name")
}

fn answered_tool(part: &str) -> Option<String> {
    inner(&Object::of(part), "functionResponse").string("name")
}
