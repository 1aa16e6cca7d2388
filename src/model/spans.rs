//! A set of messages, held as runs, since what leaves a request is a few long stretches.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// Ranges of message indices, in order and apart from each other.
#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
pub struct Spans(Vec<Range<usize>>);

impl Spans {
    /// All messages before `end` but those in `kept`, which is in order.
    pub fn before(end: usize, kept: impl IntoIterator<Item = usize>) -> Self {
        let mut runs = Vec::new();
        let mut start = 0;
        for index in kept
            .into_iter()
            .take_while(|index| *index < end)
            .chain([end])
        {
            if start < index {
                runs.push(start..index);
            }
            start = index + 1;
        }
        Self(runs)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The index after the last message in the set.
    pub fn end(&self) -> usize {
        self.0.last().map_or(0, |run| run.end)
    }

    pub fn contains(&self, index: usize) -> bool {
        let candidate = self.0.partition_point(|run| run.end <= index);
        self.0
            .get(candidate)
            .is_some_and(|run| run.contains(&index))
    }

    pub fn runs(&self) -> &[Range<usize>] {
        &self.0
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = usize> {
        self.0.iter().cloned().flatten()
    }

    /// The indices below `length` that are not in the set.
    pub fn others(&self, length: usize) -> impl Iterator<Item = usize> {
        // Each gap begins where a run ends, and ends where the next run begins.
        let starts = std::iter::once(0).chain(self.0.iter().map(|run| run.end));
        let ends = self.0.iter().map(|run| run.start).chain([length]);
        starts
            .zip(ends)
            .flat_map(move |(start, end)| start..end.min(length))
    }
}
