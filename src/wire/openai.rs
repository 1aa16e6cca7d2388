//! The parts that OpenAI's two formats, Chat Completions and Responses, have in common.

use crate::json::Object;
use crate::model::UserName;

/// The output limit of a ping, as JSON. Responses refuses a lower one.
pub const PING_OUTPUT_LIMIT: &str = "16";

/// The end user that a request names, from the first field that is not blank.
pub fn user(fields: &Object<'_>) -> Option<String> {
    let named = [
        fields.string("safety_identifier"),
        fields.string("user"),
        fields.object("metadata").string("user_id"),
    ];
    named
        .into_iter()
        .flatten()
        .find(|user| !UserName::parse(user).is_empty())
}
