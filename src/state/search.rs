//! A person's search of a user's memory. Nobody can forget what they cannot find, so it begins with
//! every passage that holds what was typed, whatever the index makes of those words.

use anyhow::Result;
use foldhash::HashSet;
use jiff::tz::Offset;

use super::passages::Within;
use super::{Owner, Store, now};
use crate::engine::memory::Passage;
use crate::engine::memory::query::Query;
use crate::engine::memory::ranking::{self, MOST_READ};
use crate::model::Project;

pub struct Found {
    /// The passages with the whole phrase, then those with each of its words, both the newest
    /// first.
    pub holding: Vec<Passage>,
    /// The passages that a model's search would bring besides, the best first.
    pub related: Vec<Passage>,
}

/// `nearest` are the passages that are nearest in meaning, where the caller has embeddings.
pub async fn search(
    store: &Store,
    owner: &Owner,
    typed: &str,
    nearest: Vec<(i64, f32)>,
) -> Result<Found> {
    let log = store.passages.all(owner).await?;
    if log.is_empty() {
        return Ok(Found {
            holding: Vec::new(),
            related: Vec::new(),
        });
    }
    let holding = holding(log.into_iter().rev().map(|entry| entry.passage), typed);
    let mut listed: HashSet<i64> = holding.iter().map(|passage| passage.id).collect();
    let mut related = Vec::new();
    for query in queries(typed, nearest) {
        let within = Within {
            owner,
            project: Project::ANY,
        };
        let ranked = store
            .passages
            .index
            .search(within, &query, MOST_READ)
            .await?;
        let least = ranking::least_worth_showing(&ranked);
        for found in ranked.into_iter().take_while(|found| found.score >= least) {
            if listed.insert(found.passage.id) {
                related.push(found.passage);
            }
        }
    }
    Ok(Found { holding, related })
}

fn holding(log: impl Iterator<Item = Passage>, typed: &str) -> Vec<Passage> {
    let phrase = folded(typed);
    let mut with_phrase = Vec::new();
    let mut with_words = Vec::new();
    for passage in log {
        let text = folded(&format!("{} {}", passage.speaker, passage.text));
        if text.contains(&phrase) {
            with_phrase.push(passage);
        } else if phrase.split(' ').all(|word| text.contains(word)) {
            with_words.push(passage);
        }
    }
    with_phrase.extend(with_words);
    with_phrase
}

/// In lower case, with single spaces, and with the apostrophe of a keyboard.
fn folded(text: &str) -> String {
    let words: Vec<&str> = text.split_whitespace().collect();
    words.join(" ").to_lowercase().replace('’', "'")
}

/// A period such as "last week" puts its passages first, and hides no others.
fn queries(typed: &str, nearest: Vec<(i64, f32)>) -> Vec<Query> {
    let Some(query) = Query::of(typed, now(), Offset::UTC) else {
        return Vec::new();
    };
    let query = Query { nearest, ..query };
    let at_any_time = query.period.is_some().then(|| Query {
        period: None,
        ..query.clone()
    });
    [query].into_iter().chain(at_any_time).collect()
}
