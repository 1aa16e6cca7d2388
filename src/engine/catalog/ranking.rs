//! Ranks the deferred tools for a query, by BM25 over their names, descriptions and parameters.

use std::collections::BTreeSet;

use foldhash::HashMap;

use crate::engine::relevance::{self, Holders};
use crate::model::{Catalog, Declared};
use crate::text::{pattern, words};

/// A word of a tool's name counts this many times, since a description also mentions what the tool
/// is not for. The ranking was chosen on the public requests of docs/measurements.md.
const NAME_WEIGHT: u32 = 3;

/// How often a tool's declaration has each stem.
type Counts = HashMap<String, u32>;

/// The tools that share a word with `query`, the best first.
pub fn ranked<'a>(catalog: &'a Catalog, query: &str) -> Vec<&'a Declared> {
    let counts = catalog
        .terms
        .get_or_init(|| catalog.tools.iter().map(counts_of).collect());
    let lengths: Vec<usize> = counts
        .iter()
        .map(|counts| counts.values().sum::<u32>() as usize)
        .collect();
    let asked: BTreeSet<String> = stems(query).collect();
    let postings: Vec<Holders> = asked.iter().map(|stem| holders(counts, stem)).collect();
    let mut scored: Vec<(f32, &Declared)> = relevance::bm25(&lengths, &postings)
        .into_iter()
        .zip(&catalog.tools)
        .filter(|(score, _)| *score > 0.0)
        .collect();
    scored.sort_by(|(a, _), (b, _)| b.total_cmp(a));
    scored.into_iter().map(|(_, tool)| tool).collect()
}

fn holders(tools: &[Counts], stem: &str) -> Holders {
    let numbered = tools.iter().enumerate();
    numbered
        .filter_map(|(tool, counts)| Some((tool, *counts.get(stem)?)))
        .collect()
}

fn counts_of(tool: &Declared) -> Counts {
    // Every schema has JSON Schema's own words, so they tell nothing.
    let keywords = pattern!(
        r#"(?x) "(?:type|required)":(?:"\w+"|\[[^\]]*\])
        | "(?:properties|description|enum|default|items)":
        | \\n"#
    );
    let mut counts = Counts::default();
    for (text, weight) in [
        (&*tool.name, NAME_WEIGHT),
        (&tool.description, 1),
        (&keywords.replace_all(&tool.schema, " "), 1),
    ] {
        for stem in stems(text) {
            *counts.entry(stem).or_default() += weight;
        }
    }
    counts
}

/// The stems of a text, with `camelCase` taken apart.
fn stems(text: &str) -> impl Iterator<Item = String> + use<> {
    words::stems(&pattern!(r"(\p{Ll})(\p{Lu})").replace_all(text, "$1 $2"))
}
