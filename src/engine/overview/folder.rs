//! A short name for the long folder that most of a run's paths begin with.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use crate::engine::agents::Step;
use crate::text::one_line;

const SHORT: &str = "<dir>/";
/// A shorter folder saves less than the line that explains it, and a longer one fits no line.
const FOLDER_BYTES: RangeInclusive<usize> = 20..=200;
/// A folder with fewer paths does not repay that line either.
const FEWEST_PATHS: usize = 4;

/// The folder with its last separator, if one is worth a short name.
pub struct Folder(Option<String>);

impl Folder {
    /// The folder whose short name saves the most.
    pub fn commonest(steps: &[&Step<'_>]) -> Self {
        let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
        let paths = steps.iter().flat_map(|step| step.effect().paths());
        for path in paths.filter(|path| is_absolute(path)) {
            for (at, _) in path.match_indices(['/', '\\']) {
                let folder = &path[..=at];
                if FOLDER_BYTES.contains(&folder.len()) {
                    *counts.entry(folder).or_default() += 1;
                }
            }
        }
        let best = counts
            .into_iter()
            .filter(|(_, count)| *count >= FEWEST_PATHS)
            .max_by_key(|(folder, count)| (folder.len() - SHORT.len()) * count);
        Self(best.map(|(folder, _)| one_line(folder, *FOLDER_BYTES.end())))
    }

    /// `text` with the short name in it, as one line of at most `characters`.
    pub fn line(&self, text: &str, characters: usize) -> String {
        match &self.0 {
            Some(folder) => one_line(&text.replace(folder, SHORT), characters),
            None => one_line(text, characters),
        }
    }

    /// `text` with the folder in place of its short name.
    pub fn expand(&self, text: &str) -> String {
        text.replace(SHORT, self.0.as_deref().unwrap_or(SHORT))
    }

    /// The line that explains the short name.
    pub fn legend(&self) -> String {
        match &self.0 {
            Some(folder) => format!("In the lists below, {SHORT} stands for {folder}\n"),
            None => String::new(),
        }
    }
}

fn is_absolute(path: &str) -> bool {
    let has_drive = path.get(1..2) == Some(":");
    path.starts_with(['/', '~']) || has_drive
}
