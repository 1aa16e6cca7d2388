//! A short name for the long folder that most of a run's paths begin with.

use std::collections::BTreeMap;

use super::ledger::Steps;
use crate::engine::agents::Effect;
use crate::text::one_line;

const SHORT: &str = "<dir>/";
/// A shorter folder, or a rarer one, saves less than the line that explains it.
const SHORTEST_BYTES: usize = 20;
const FEWEST_PATHS: usize = 4;
const LONGEST_BYTES: usize = 200;

/// With its last separator.
#[derive(Default)]
pub struct Folder(Option<String>);

impl Folder {
    /// The one whose short name saves the most.
    pub fn commonest(steps: &Steps<'_>) -> Self {
        let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
        for (_, effect) in steps {
            let paths = match effect {
                Effect::Read(path) => std::slice::from_ref(path),
                Effect::Edit(paths) => paths,
                _ => &[],
            };
            for path in paths
                .iter()
                .filter(|path| path.starts_with(['/', '~']) || path.get(1..2) == Some(":"))
            {
                let ends = path.match_indices(['/', '\\']).map(|(at, _)| at + 1);
                ends.filter(|end| (SHORTEST_BYTES..=LONGEST_BYTES).contains(end))
                    .for_each(|end| *counts.entry(&path[..end]).or_default() += 1);
            }
        }
        counts.retain(|_, count| *count >= FEWEST_PATHS);
        let best = counts
            .into_iter()
            .max_by_key(|(folder, count)| (folder.len() - SHORT.len()) * count);
        Self(best.map(|(folder, _)| one_line(folder, LONGEST_BYTES)))
    }

    pub fn shorten(&self, text: &str) -> String {
        self.0
            .as_ref()
            .map_or_else(|| text.to_owned(), |folder| text.replace(folder, SHORT))
    }

    pub fn expand(&self, text: &str) -> String {
        self.0
            .as_ref()
            .map_or_else(|| text.to_owned(), |folder| text.replace(SHORT, folder))
    }

    pub fn legend(&self) -> String {
        self.0.as_ref().map_or_else(String::new, |folder| {
            format!("In the lists below, {SHORT} stands for {folder}\n")
        })
    }
}
