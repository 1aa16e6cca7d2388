//! Tools on demand: which are deferred, how the model finds them, and which call of the client's a `weir_call` stands for.

use std::collections::BTreeMap;

use foldhash::HashMap;
use wildmatch::WildMatch;

use super::relevance;
use super::settings::Settings;
use crate::json::{self, Object};
use crate::model::{
    CALL_TOOL, Catalog, Conversation, Declared, FIND_TOOL, Kind, OWN_TOOL_PREFIX, Request,
};
use crate::text::tokens::{self, Tokens};
use crate::text::{counted, one_line, pattern, words};

/// Fewer tokens of tools are not worth a look-up.
const LEAST_DEFERRED: Tokens = 5000;
/// What the list of names may take. Past that, the largest groups give only their size.
const MOST_LISTED: Tokens = 4000;
const MOST_FOUND: usize = 5;
/// A word of a tool's name counts this many times.
const NAME_WEIGHT: u32 = 3;
/// What a call takes more once it is wrapped.
pub const WRAPPING: Tokens = 12;
/// A compaction keeps the declarations of this many tools, the last that were used.
const MOST_STANDING: usize = 8;

/// What the client is told was called, where the model gave no name that a tool could have.
const NAMELESS_TOOL: &str = "unknown_tool";

const FIND_PARAMETERS: &str = r#"{"type":"object","properties":{"query":{"type":"string","description":"Full names, or words for what you need"}},"required":["query"]}"#;
const CALL_DESCRIPTION: &str = "Call one of the tools that weir_tools lists. Get its declaration there first, unless you have it already.";
const CALL_PARAMETERS: &str = r#"{"type":"object","properties":{"name":{"type":"string","description":"The tool's full name"},"arguments":{"type":"object","additionalProperties":true,"description":"That tool's own arguments"}},"required":["name","arguments"]}"#;

/// Whether a request has so many tools, and such, that deferring may serve it.
pub fn may_defer(request: &Request, settings: &Settings) -> bool {
    let envelope = &request.envelope;
    request.tools_tokens > least_deferred(settings)
        && !(envelope.defers_tools
            || envelope.excludes_tools
            || envelope.wants_structure
            || envelope.is_continuation)
        && !envelope
            .tools
            .iter()
            .any(|name| name.starts_with(OWN_TOOL_PREFIX))
}

fn least_deferred(settings: &Settings) -> Tokens {
    settings
        .policy
        .budget()
        .into_iter()
        .chain(settings.window)
        .map(|limit| limit / 4)
        .fold(LEAST_DEFERRED, Tokens::min)
}

/// Those of `tools` to defer, or none.
pub fn choose(
    mut tools: Vec<Declared>,
    is_forced: impl Fn(&str) -> bool,
    settings: &Settings,
) -> Vec<Declared> {
    let core = crate::agents::all_habits()
        .flat_map(|habits| [habits.core_tools, habits.question_tools].concat());
    let patterns: Vec<WildMatch> = core
        .chain(settings.core_tools.iter().map(String::as_str))
        .map(WildMatch::new_case_insensitive)
        .collect();
    // An agent that marks the tools of MCP servers has told which are its own.
    let marks_mcp = tools.iter().any(|tool| tool.name.starts_with("mcp_"));
    tools.retain(|Declared { name, .. }| {
        (!marks_mcp || name.starts_with("mcp_"))
            && !(is_forced(name)
                || settings.keeps(name)
                || patterns.iter().any(|pattern| pattern.matches(name)))
    });
    let size: Tokens = tools.iter().map(|tool| tool.tokens).sum();
    if size > least_deferred(settings) && size > 2 * tokens::count(&listing(&tools)) {
        tools
    } else {
        Vec::new()
    }
}

/// The name, description and parameters of the two tools that stand for `deferred`.
pub fn stand_ins(deferred: &[Declared]) -> [(&'static str, String, &'static str); 2] {
    let description = format!(
        "You have all the tools below. This gives their declarations, by name or by what they do; then use {CALL_TOOL}. \
         In a line with a prefix, each full name is that prefix and one of the endings after it.\n{}",
        listing(deferred)
    );
    [
        (FIND_TOOL, description, FIND_PARAMETERS),
        (CALL_TOOL, CALL_DESCRIPTION.into(), CALL_PARAMETERS),
    ]
}

/// The names, grouped by the server that opens them.
fn listing(tools: &[Declared]) -> String {
    let mut groups: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for Declared { name, .. } in tools {
        let server = pattern!(r"^(?:mcp__.+?__|(?:mcp_)?[^_.]+[_.]+)")
            .find(name)
            .filter(|server| server.end() < name.len());
        let (prefix, ending) = name.split_at(server.map_or(0, |server| server.end()));
        groups.entry(prefix).or_default().push(ending);
    }
    let (alone, groups): (Vec<_>, Vec<_>) = groups
        .into_iter()
        .partition(|(prefix, endings)| prefix.is_empty() || endings.len() < 3);
    let alone: Vec<String> = alone
        .iter()
        .flat_map(|(prefix, endings)| {
            endings
                .iter()
                .map(move |ending| format!("{prefix}{ending}"))
        })
        .collect();
    let line = |(prefix, endings): &(&str, Vec<&str>)| {
        (
            format!("{prefix}: {}\n", endings.join(" ")),
            format!("{prefix}: {}\n", counted(endings.len(), "tool")),
        )
    };
    let mut lines: Vec<(String, String)> = groups.iter().map(line).collect();
    lines.push((
        alone.join(" "),
        format!("and {}", counted(alone.len(), "other")),
    ));
    lines.sort_by_key(|(whole, _)| whole.len());
    let mut left = MOST_LISTED;
    let fitting = lines.into_iter().map(|(whole, short)| {
        left.checked_sub(tokens::count(&whole))
            .map(|rest| left = rest)
            .map_or(short, |()| whole)
    });
    tokens::head(
        &fitting
            .map(|line| line.trim_end().to_owned() + "\n")
            .collect::<String>(),
        2 * MOST_LISTED,
    )
    .trim()
    .to_owned()
}

/// The answer to `weir_tools`. Only whole declarations are given, as many as fit `limit`. `all` are the client's tools.
pub fn find(catalog: &Catalog, all: &[String], query: &str, mut limit: Tokens) -> String {
    let query = &query[..query.floor_char_boundary(4000)];
    let names = || {
        query
            .split(|c: char| !(c.is_alphanumeric() || "_-.".contains(c)))
            .map(|name| name.trim_matches('.'))
            .filter(|name| !name.is_empty())
    };
    let is_declared =
        |name: &&str| catalog.get(name).is_none() && all.iter().any(|own| own == name);
    let is_list =
        names().all(|name| catalog.get(name).is_some() || name.contains('_') || is_declared(&name));
    // In a sentence, a plain word is no name.
    let mut found: Vec<&Declared> = names()
        .filter(|name| (is_list || name.contains('_')) && !is_declared(name))
        .filter_map(|name| named(catalog, name))
        .collect();
    found.dedup_by_key(|tool| &tool.name);
    let others = names()
        .filter(|name| is_list && (is_declared(name) || named(catalog, name).is_none()))
        .take(MOST_FOUND);
    let remark = |name: &str| match is_declared(&name) {
        true => format!("{name} is among your tools already. Call it by its name.\n"),
        false => no_such_tool(catalog, name) + "\n",
    };
    let mut answer: String = others.map(remark).collect();
    // A plain word may be a tool's name by chance.
    if !is_list || names().any(|name| !name.contains('_') && is_declared(&name)) {
        let ranked = ranked(catalog, query)
            .into_iter()
            .filter(|tool| found.iter().all(|known| known.name != tool.name));
        let more: Vec<&Declared> = ranked
            .take(MOST_FOUND.saturating_sub(found.len()))
            .collect();
        found.extend(more);
    }
    limit = limit.saturating_sub(tokens::count(&answer) + 20 * found.len());
    for (nth, tool) in found.iter().enumerate() {
        let declaration = tool.json();
        answer += &match limit.checked_sub(tokens::count(&declaration)) {
            Some(left) => {
                limit = left;
                declaration + "\n"
            }
            None if nth > 0 => format!("No room here for {}; ask for it alone.\n", tool.name),
            None => format!(
                "{} takes these arguments: {}\n",
                tool.name,
                outline(&tool.schema)
            ),
        };
    }
    if answer.is_empty() {
        format!("No tool matches. The description of {FIND_TOOL} lists them all.")
    } else {
        answer.trim_end().to_owned()
    }
}

/// A schema without its descriptions.
fn outline(schema: &str) -> String {
    pattern!(r#""description":"(?:[^"\\]|\\.)*",?"#)
        .replace_all(schema, "")
        .replace(",}", "}")
}

/// By its full name, or else by an ending that only one has, as the list shows them.
fn named<'a>(catalog: &'a Catalog, name: &str) -> Option<&'a Declared> {
    let ends_so = |tool: &&Declared| {
        tool.name
            .strip_suffix(name)
            .is_some_and(|prefix| prefix.ends_with(['_', '.']))
    };
    catalog.get(name).or_else(|| {
        let mut endings = catalog.tools.iter().filter(ends_so);
        endings
            .next()
            .filter(|_| name.contains('_') && endings.next().is_none())
    })
}

fn no_such_tool(catalog: &Catalog, name: &str) -> String {
    let near: Vec<&str> = ranked(catalog, name)
        .iter()
        .take(MOST_FOUND)
        .map(|tool| &*tool.name)
        .collect();
    let hint = if near.is_empty() {
        String::new()
    } else {
        format!(" The nearest are {}.", near.join(", "))
    };
    format!("There is no tool named {:?}.{hint}", one_line(name, 80))
}

/// BM25 over names, descriptions and parameters.
fn ranked<'a>(catalog: &'a Catalog, query: &str) -> Vec<&'a Declared> {
    let terms = catalog
        .terms
        .get_or_init(|| catalog.tools.iter().map(terms_of).collect());
    let lengths: Vec<usize> = terms
        .iter()
        .map(|terms| terms.values().sum::<u32>() as usize)
        .collect();
    let holders = |stem: &String| {
        terms
            .iter()
            .enumerate()
            .filter_map(|(tool, terms)| Some((tool, *terms.get(stem)?)))
            .collect()
    };
    let postings: Vec<Vec<(usize, u32)>> = std::collections::BTreeSet::from_iter(stems(query))
        .iter()
        .map(holders)
        .collect();
    let mut scored: Vec<(f32, &Declared)> = relevance::bm25(&lengths, &postings)
        .into_iter()
        .zip(&catalog.tools)
        .collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    scored
        .into_iter()
        .filter(|(score, _)| *score > 0.0)
        .map(|(_, tool)| tool)
        .collect()
}

fn terms_of(tool: &Declared) -> HashMap<String, u32> {
    let keywords = pattern!(
        r#""(?:type|required)":(?:"\w+"|\[[^\]]*\])|"(?:properties|description|enum|default|items)":|\\n"#
    );
    let mut counts = HashMap::default();
    for (text, weight) in [
        (&*tool.name, NAME_WEIGHT),
        (&tool.description, 1),
        (&keywords.replace_all(&tool.schema, " "), 1),
    ] {
        stems(text).for_each(|stem| *counts.entry(stem).or_default() += weight);
    }
    counts
}

fn stems(text: &str) -> impl Iterator<Item = String> + use<> {
    words::stems(&pattern!(r"(\p{Ll})(\p{Lu})").replace_all(text, "$1 $2"))
}

/// The name and the arguments of the call that a `weir_call` stands for, or else what to tell the model.
/// `others` are the client's tools that are not deferred.
///
/// The arguments are the client's to judge. weir answers only what shows that the model has not read the declaration.
pub fn dispatch(
    catalog: &Catalog,
    others: &[String],
    wrapped: &str,
) -> Result<(String, String), String> {
    let (name, arguments) = unwrap_call(wrapped);
    if let Some(tool) = catalog.get(&name) {
        let missing = missing_arguments(tool, &arguments);
        if !missing.is_empty() {
            let names = one_line(&missing.join(", "), 200);
            return Err(mistake(
                tool,
                &format!("These required arguments are missing: {names}."),
            ));
        }
    } else if !others.contains(&name) {
        return Err(match named(catalog, &name) {
            Some(tool) => mistake(tool, "Give its full name."),
            None if name.is_empty() => {
                r#"Give the tool's name as "name", and its own arguments as "arguments", in valid JSON."#.into()
            }
            None => no_such_tool(catalog, &name),
        });
    }
    Ok((name, arguments))
}

/// The call that a `weir_call` stands for, however wrong it is. The client answers it as it would without weir.
pub fn dispatch_unchecked(wrapped: &str) -> (String, String) {
    let (name, arguments) = unwrap_call(wrapped);
    // Providers refuse a history that holds a call with any other name.
    let is_possible =
        pattern!(r"^[A-Za-z0-9_.:-]{1,128}$").is_match(&name) && !name.starts_with(OWN_TOOL_PREFIX);
    let name = if is_possible {
        name
    } else {
        NAMELESS_TOOL.into()
    };
    (name, arguments)
}

/// The name, or an empty one, and the arguments. Those may be anything that the model wrote.
fn unwrap_call(wrapped: &str) -> (String, String) {
    let Some(mut call) = Object::parse(wrapped) else {
        let opening =
            pattern!(r#"(?s)^\s*\{\s*"name"\s*:\s*"([^"\\]*)"\s*,\s*(?:"arguments"\s*:\s*)?(.*)"#);
        return match opening.captures(wrapped) {
            Some(found) => (found[1].to_owned(), found[2].to_owned()),
            None => (String::new(), wrapped.to_owned()),
        };
    };
    let name = call.text("name");
    // Models also give the arguments as a string, or beside the name.
    let given = call
        .string("arguments")
        .or(call.get("arguments").map(str::to_owned));
    call.remove("name");
    call.remove("arguments");
    let arguments = given
        .filter(|given| !given.trim().is_empty())
        .unwrap_or_else(|| call.json());
    (name, json::compact(&arguments))
}

/// The names that the top of a tool's schema requires, and `arguments` lacks.
fn missing_arguments(tool: &Declared, arguments: &str) -> Vec<String> {
    let given = Object::of(arguments);
    let schema = Object::of(&tool.schema);
    let required = schema.items("required").into_iter();
    required
        .filter_map(json::string)
        .filter(|name| given.fields().all(|(key, _)| key != name))
        .collect()
}

fn mistake(tool: &Declared, fault: &str) -> String {
    format!(
        "Not run. {fault} Call again by this declaration:\n{}",
        tool.json()
    )
}

/// Each call of a deferred tool from the message `first` on, with the index of its message.
fn calls<'a>(
    catalog: &'a Catalog,
    conversation: &'a Conversation,
    first: usize,
) -> impl Iterator<Item = (usize, &'a Declared)> {
    conversation
        .entries
        .iter()
        .enumerate()
        .skip(first)
        .flat_map(move |(at, entry)| {
            let parts = entry
                .measure
                .parts
                .iter()
                .filter(|part| part.kind == Kind::Call);
            parts.filter_map(move |part| Some((at, catalog.get(&part.name)?)))
        })
}

/// What the calls from the message `first` on take more, as calls of `weir_call`.
pub fn wrapping(request: &Request, first: usize) -> Tokens {
    request.catalog.as_ref().map_or(0, |catalog| {
        WRAPPING * calls(catalog, &request.conversation, first).count()
    })
}

/// The tools that were used last, each with its first call, before which it was looked up.
pub fn in_use<'a>(
    catalog: &'a Catalog,
    conversation: &'a Conversation,
) -> Vec<(usize, &'a Declared)> {
    let mut uses: HashMap<&str, (usize, usize, &Declared)> = HashMap::default();
    for (at, tool) in calls(catalog, conversation, 0) {
        uses.entry(&tool.name).or_insert((at, at, tool)).1 = at;
    }
    let mut uses = Vec::from_iter(uses.into_values());
    uses.sort_by_key(|(_, last, tool)| (std::cmp::Reverse(*last), &tool.name));
    uses.into_iter()
        .take(MOST_STANDING)
        .map(|(first, _, tool)| (first, tool))
        .collect()
}
