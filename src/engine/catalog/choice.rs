//! Which tools are deferred, and the two tools that stand in for them.

use std::collections::BTreeMap;

use wildmatch::WildMatch;

use crate::engine::settings::Settings;
use crate::model::{CALL_TOOL, Declared, FIND_TOOL, OWN_TOOL_PREFIX, Request};
use crate::text::allowance::Allowance;
use crate::text::tokens::{self, Tokens};
use crate::text::{counted, pattern};

/// Deferring fewer tokens of tools saves less than the look-ups cost. Chosen by judgement.
const LEAST_DEFERRED: Tokens = 5000;
/// The tokens for the list of names. Past them, the largest groups give only their size, and the
/// model has to search for their tools. Chosen by judgement.
const MOST_LISTED: Tokens = 4000;
/// Fewer tools with one prefix are listed by their full names.
const SMALLEST_GROUP: usize = 3;

const FIND_PARAMETERS: &str = concat!(
    r#"{"type":"object","properties":{"query":{"type":"string","#,
    r#""description":"Full names, or words for what you need"}},"required":["query"]}"#,
);
const CALL_DESCRIPTION: &str = "Call one of the tools that weir_tools lists. Get its declaration \
    there first, unless you have it already.";
const CALL_PARAMETERS: &str = concat!(
    r#"{"type":"object","properties":{"#,
    r#""name":{"type":"string","description":"The tool's full name"},"#,
    r#""arguments":{"type":"object","additionalProperties":true,"#,
    r#""description":"That tool's own arguments"}},"required":["name","arguments"]}"#,
);

/// Whether a request has enough tools for deferring to pay, and nothing that rules it out.
pub fn may_defer(request: &Request, settings: &Settings) -> bool {
    let envelope = &request.envelope;
    let is_ruled_out = envelope.defers_tools
        || envelope.excludes_tools
        || envelope.wants_structure
        || envelope.is_continuation;
    request.tools_tokens > least_deferred(settings)
        && !is_ruled_out
        && !envelope
            .tools
            .iter()
            .any(|name| name.starts_with(OWN_TOOL_PREFIX))
}

/// The tools to defer: all that are not core tools, or none where that would save little.
pub fn choose(
    mut tools: Vec<Declared>,
    is_forced: impl Fn(&str) -> bool,
    settings: &Settings,
) -> Vec<Declared> {
    // An agent that marks the tools of MCP servers has told which are its own.
    if tools.iter().any(is_marked_as_mcp) {
        tools.retain(is_marked_as_mcp);
    }
    let core = core_patterns(settings);
    tools.retain(|tool| {
        let is_core = core.iter().any(|pattern| pattern.matches(&tool.name));
        !(is_core || is_forced(&tool.name) || settings.keeps(&tool.name))
    });
    let size: Tokens = tools.iter().map(|tool| tool.tokens).sum();
    let pays = size > least_deferred(settings) && size > 2 * tokens::count(&listing(&tools));
    if pays { tools } else { Vec::new() }
}

/// The name, description and parameters of the two tools that stand for `deferred`.
pub fn stand_ins(deferred: &[Declared]) -> [(&'static str, String, &'static str); 2] {
    let description = format!(
        "You have all the tools below. This gives their declarations, by name or by what they do; \
         then use {CALL_TOOL}. In a line with a prefix, each full name is that prefix and one of \
         the endings after it.\n{}",
        listing(deferred)
    );
    [
        (FIND_TOOL, description, FIND_PARAMETERS),
        (CALL_TOOL, CALL_DESCRIPTION.into(), CALL_PARAMETERS),
    ]
}

/// Under a small budget or window, tools that take a quarter of it are worth deferring too.
fn least_deferred(settings: &Settings) -> Tokens {
    let limits = settings.policy.budget().into_iter().chain(settings.window);
    limits
        .map(|limit| limit / 4)
        .fold(LEAST_DEFERRED, Tokens::min)
}

fn is_marked_as_mcp(tool: &Declared) -> bool {
    tool.name.starts_with("mcp_")
}

/// The tools that the known agents use all the time, and those that the operator has named.
fn core_patterns(settings: &Settings) -> Vec<WildMatch> {
    crate::agents::all_habits()
        .flat_map(|habits| [habits.core_tools, habits.question_tools].concat())
        .chain(settings.core_tools.iter().map(String::as_str))
        .map(WildMatch::new_case_insensitive)
        .collect()
}

/// One line of the list of names.
struct Line {
    with_names: String,
    /// For when the names do not fit.
    with_count: String,
}

/// The names, grouped by their server, with the shortest line first.
fn listing(tools: &[Declared]) -> String {
    let mut lines = lines(tools);
    lines.sort_by_key(|line| line.with_names.len());
    let mut allowance = Allowance::new(MOST_LISTED);
    let mut text = String::new();
    for line in lines {
        let fits = allowance.try_spend(tokens::count(&line.with_names));
        let shown = if fits {
            line.with_names
        } else {
            line.with_count
        };
        text += shown.trim_end();
        text.push('\n');
    }
    // With thousands of servers, even the counts need a bound.
    tokens::head(&text, 2 * MOST_LISTED).trim().to_owned()
}

/// A line for each server, and one for all other tools.
fn lines(tools: &[Declared]) -> Vec<Line> {
    let mut endings_by_prefix: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for tool in tools {
        let (prefix, ending) = split_server(&tool.name);
        endings_by_prefix.entry(prefix).or_default().push(ending);
    }
    let mut lines = Vec::new();
    let mut others = Vec::new();
    for (prefix, endings) in endings_by_prefix {
        if prefix.is_empty() || endings.len() < SMALLEST_GROUP {
            others.extend(endings.iter().map(|ending| format!("{prefix}{ending}")));
        } else {
            lines.push(Line {
                with_names: format!("{prefix}: {}\n", endings.join(" ")),
                with_count: format!("{prefix}: {}\n", counted(endings.len(), "tool")),
            });
        }
    }
    lines.push(Line {
        with_names: others.join(" "),
        with_count: format!("and {}", counted(others.len(), "other")),
    });
    lines
}

/// `mcp__github__list_issues` as `mcp__github__` and `list_issues`. The prefix may be empty.
fn split_server(name: &str) -> (&str, &str) {
    match pattern!(r"^(?:mcp__.+?__|(?:mcp_)?[^_.]+[_.]+)").find(name) {
        Some(server) if server.end() < name.len() => name.split_at(server.end()),
        _ => ("", name),
    }
}
