//! Answers `weir_tools`, whose query is a list of names or says what the model needs.

use super::ranking::ranked;
use crate::model::{Catalog, Declared, FIND_TOOL};
use crate::text::allowance::Allowance;
use crate::text::tokens::{self, Tokens};
use crate::text::{one_line, pattern};

/// More tools would find the right one more often, at hundreds of tokens each. The figures in
/// docs/measurements.md are for this many.
const MOST_FOUND: usize = 5;
/// Bounds the work on a runaway query.
const LONGEST_QUERY_BYTES: usize = 4000;
/// Held back for each tool, for the line that says that its declaration has no room.
const NO_ROOM_TOKENS: Tokens = 20;

/// The answer to `weir_tools`. Only whole declarations are given, as many as fit `limit`. `all` are
/// the client's tools.
pub fn find(catalog: &Catalog, all: &[String], query: &str, limit: Tokens) -> String {
    let lookup = Lookup {
        catalog,
        all,
        query: &query[..query.floor_char_boundary(LONGEST_QUERY_BYTES)],
    };
    let mut answer = lookup.remarks();
    let found = lookup.tools();
    let mut allowance = Allowance::new(limit);
    allowance.spend(tokens::count(&answer) + NO_ROOM_TOKENS * found.len());
    for (nth, tool) in found.iter().enumerate() {
        let declaration = tool.json();
        answer += &if allowance.try_spend(tokens::count(&declaration)) {
            declaration
        } else if nth == 0 {
            let arguments = without_descriptions(&tool.schema);
            format!("{} takes these arguments: {arguments}", tool.name)
        } else {
            format!("No room here for {}; ask for it alone.", tool.name)
        };
        answer.push('\n');
    }
    if answer.is_empty() {
        format!("No tool matches. The description of {FIND_TOOL} lists them all.")
    } else {
        answer.trim_end().to_owned()
    }
}

/// The tool with this full name, or else the only one with this ending, as the list shows them.
pub fn named<'a>(catalog: &'a Catalog, name: &str) -> Option<&'a Declared> {
    if let Some(tool) = catalog.get(name) {
        return Some(tool);
    }
    if !looks_like_a_name(name) {
        return None;
    }
    let mut tools = catalog.tools.iter().filter(|tool| has_ending(tool, name));
    let first = tools.next()?;
    tools.next().is_none().then_some(first)
}

/// Tells the model that no tool has this name, and which are nearest.
pub fn no_such_tool(catalog: &Catalog, name: &str) -> String {
    let near: Vec<&str> = ranked(catalog, name)
        .iter()
        .take(MOST_FOUND)
        .map(|tool| &*tool.name)
        .collect();
    let mut text = format!("There is no tool named {:?}.", one_line(name, 80));
    if !near.is_empty() {
        text += &format!(" The nearest are {}.", near.join(", "));
    }
    text
}

/// One call of `weir_tools`.
struct Lookup<'a> {
    catalog: &'a Catalog,
    all: &'a [String],
    query: &'a str,
}

impl<'a> Lookup<'a> {
    /// The tools that the query names, and then those that it describes.
    fn tools(&self) -> Vec<&'a Declared> {
        let is_list = self.is_list_of_names();
        // In a sentence, a plain word is no name.
        let mut found: Vec<&Declared> = self
            .words()
            .filter(|word| (is_list || looks_like_a_name(word)) && !self.is_in_view(word))
            .filter_map(|name| named(self.catalog, name))
            .collect();
        found.dedup_by_key(|tool| &tool.name);
        // A plain word, such as "search", may be the name of a tool in view by chance.
        let may_describe = !is_list
            || self
                .words()
                .any(|word| !looks_like_a_name(word) && self.is_in_view(word));
        if may_describe {
            let mut described = ranked(self.catalog, self.query);
            described.retain(|tool| found.iter().all(|known| known.name != tool.name));
            described.truncate(MOST_FOUND.saturating_sub(found.len()));
            found.extend(described);
        }
        found
    }

    /// A line for each name in a list that is not that of a deferred tool.
    fn remarks(&self) -> String {
        if !self.is_list_of_names() {
            return String::new();
        }
        let remarks = self.words().filter_map(|name| self.remark_on(name));
        remarks.take(MOST_FOUND).collect()
    }

    fn remark_on(&self, name: &str) -> Option<String> {
        if self.is_in_view(name) {
            Some(format!(
                "{name} is among your tools already. Call it by its name.\n"
            ))
        } else if named(self.catalog, name).is_none() {
            Some(no_such_tool(self.catalog, name) + "\n")
        } else {
            None
        }
    }

    fn words(&self) -> impl Iterator<Item = &'a str> {
        self.query
            .split(|c: char| !(c.is_alphanumeric() || "_-.".contains(c)))
            .map(|word| word.trim_matches('.'))
            .filter(|word| !word.is_empty())
    }

    fn is_list_of_names(&self) -> bool {
        self.words().all(|word| {
            self.catalog.get(word).is_some() || looks_like_a_name(word) || self.is_in_view(word)
        })
    }

    /// Whether the client has a tool of this name that is not deferred.
    fn is_in_view(&self, name: &str) -> bool {
        self.catalog.get(name).is_none() && self.all.iter().any(|own| own == name)
    }
}

fn looks_like_a_name(word: &str) -> bool {
    word.contains('_')
}

fn has_ending(tool: &Declared, ending: &str) -> bool {
    let prefix = tool.name.strip_suffix(ending);
    prefix.is_some_and(|prefix| prefix.ends_with(['_', '.']))
}

fn without_descriptions(schema: &str) -> String {
    pattern!(r#""description":"(?:[^"\\]|\\.)*",?"#)
        .replace_all(schema, "")
        .replace(",}", "}")
}
