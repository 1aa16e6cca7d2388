//! The calls of deferred tools in a history: what they cost, and which tools are in use.

use std::cmp::Reverse;

use foldhash::HashMap;

use crate::model::{Catalog, Conversation, Declared, Kind, Request};
use crate::text::tokens::Tokens;

/// The tokens that a call gains when it is wrapped in a `weir_call`.
pub const WRAPPING_TOKENS: Tokens = 12;
/// A compaction keeps the declarations of this many tools. Each costs tokens in every request, and
/// may save a look-up. Chosen by judgement.
const MOST_IN_USE: usize = 8;

/// The tokens that the calls from the message `first` on gain by being wrapped.
pub fn wrapping(request: &Request, first: usize) -> Tokens {
    match &request.catalog {
        Some(catalog) => WRAPPING_TOKENS * calls(catalog, &request.conversation, first).count(),
        None => 0,
    }
}

/// The tools that were used last, each with the message of its first call, before which it was
/// looked up.
pub fn in_use<'a>(
    catalog: &'a Catalog,
    conversation: &'a Conversation,
) -> Vec<(usize, &'a Declared)> {
    let mut by_name: HashMap<&str, Used<'_>> = HashMap::default();
    for (message, tool) in calls(catalog, conversation, 0) {
        let used = by_name.entry(&tool.name).or_insert(Used {
            tool,
            first: message,
            last: message,
        });
        used.last = message;
    }
    let mut used: Vec<Used<'_>> = by_name.into_values().collect();
    used.sort_by_key(|used| (Reverse(used.last), &used.tool.name));
    used.truncate(MOST_IN_USE);
    used.into_iter()
        .map(|used| (used.first, used.tool))
        .collect()
}

/// A tool, and the first and the last message that call it.
struct Used<'a> {
    tool: &'a Declared,
    first: usize,
    last: usize,
}

/// Each call of a deferred tool from the message `first` on, with the index of its message.
fn calls<'a>(
    catalog: &'a Catalog,
    conversation: &'a Conversation,
    first: usize,
) -> impl Iterator<Item = (usize, &'a Declared)> {
    let entries = conversation.entries.iter().enumerate().skip(first);
    entries.flat_map(move |(message, entry)| {
        let calls = entry
            .measure
            .parts
            .iter()
            .filter(|part| part.kind == Kind::Call);
        calls.filter_map(move |call| Some((message, catalog.get(&call.name)?)))
    })
}
