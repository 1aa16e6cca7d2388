//! weir's own tools: which a request is offered, and what they cost.

use std::sync::LazyLock;

use super::facts::tools::{FORGET, REMEMBER};
use super::limits::Limits;
use super::recall::{READ, SEARCH, SEARCH_WITH_MEMORY};
use crate::model::{CALL_TOOL, Envelope, FIND_TOOL, Hides, Request, Tool};
use crate::text::tokens::{self, Tokens};

static TOOLS: [Tool; 4] = [SEARCH, READ, REMEMBER, FORGET];
static WITH_MEMORY: [Tool; 4] = [SEARCH_WITH_MEMORY, READ, REMEMBER, FORGET];
pub static NAMES: [&str; 6] = [
    SEARCH.name,
    READ.name,
    REMEMBER.name,
    FORGET.name,
    FIND_TOOL,
    CALL_TOOL,
];
/// They are worth their place only where the history has several times their cost.
const LEAST_ROOM: Tokens = 900;

/// OpenAI's limit.
const USUAL_MOST_TOOLS: usize = 128;
/// A conversation stops offering them once this many requests in a row have passed only without them.
pub const MOST_REFUSALS: u8 = 2;
/// What the wordiest format puts around a tool's name, description and schema.
const TOOL_FRAME_TOKENS: Tokens = 22;

pub fn set(learns_facts: bool, remembers: bool) -> &'static [Tool] {
    &(if remembers { &WITH_MEMORY } else { &TOOLS })[..if learns_facts { 4 } else { 2 }]
}

/// `tools`, if `request` can have them. `left` is what its fixed part leaves of the budget.
pub fn available(
    request: &Request,
    limits: &Limits<'_>,
    tools: &'static [Tool],
    refusals: u8,
    left: Tokens,
) -> &'static [Tool] {
    let envelope = &request.envelope;
    let is_refused = limits.retry.tool_refusals > 0
        || refusals >= MOST_REFUSALS
        || (limits.model.refuses_tools(request.api) && envelope.tools.is_empty());
    let can_offer = limits.settings.recall.enabled
        && !(is_refused || are_ruled_out(envelope) || envelope.is_continuation)
        && left >= LEAST_ROOM
        && envelope.tools.len() - envelope.deferred_tools + tools.len()
            <= envelope.most_tools.unwrap_or(USUAL_MOST_TOOLS)
        && !envelope.tools.iter().any(|name| NAMES.contains(&&**name));
    if can_offer { tools } else { &[] }
}

/// Whether the answer that a request asks for leaves no place for weir's tools.
pub fn are_ruled_out(envelope: &Envelope) -> bool {
    // Not every upstream takes tools beside a schema. A client that sends both shows that this one does.
    let has_schema_alone = envelope.wants_structure && envelope.tools.is_empty();
    // The older way to ask for JSON is to force the only tool.
    let forces_only_tool =
        envelope.forces_tool && envelope.pins_tool_choice && envelope.tools.len() == 1;
    envelope.excludes_tools || has_schema_alone || forces_only_tool
}

/// What one of the sets costs.
pub fn cost(tools: &[Tool]) -> Tokens {
    static COSTS: LazyLock<[[Tokens; 4]; 2]> = LazyLock::new(|| {
        let cost = |tool: &Tool| {
            [tool.name, tool.description, tool.parameters]
                .map(tokens::count)
                .iter()
                .sum::<Tokens>()
                + TOOL_FRAME_TOKENS
        };
        [&TOOLS, &WITH_MEMORY].map(|tools| tools.each_ref().map(cost))
    });
    let remembers = tools
        .first()
        .is_some_and(|search| search.description == SEARCH_WITH_MEMORY.description);
    COSTS[usize::from(remembers)][..tools.len()].iter().sum()
}

pub fn is_recall(tool: &str) -> bool {
    [SEARCH.name, READ.name].contains(&tool)
}

/// Which of the model's calls the client must not get.
pub fn hides(request: &Request, offered: &[Tool]) -> Hides {
    match (offered, request.envelope.tools.as_slice()) {
        ([], _) if request.catalog.is_none() => Hides::Named(&[]),
        (_, []) => Hides::All,
        _ => Hides::Named(&NAMES),
    }
}
