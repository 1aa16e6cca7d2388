//! The view: what the model is shown of a request. The engine decides it, and a wire format writes it.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Conversation, Counted, Digest, Kind, Measure, PartMeasure, Role, Tenure, Tool};
use crate::text::tokens::Tokens;

/// Opens the facts in a system prompt.
pub const FACTS_OPENING: &str = "<weir-facts>";

/// Whatever it does not mention stays whole.
#[derive(Clone, Debug, Default)]
pub struct View {
    /// The messages that leave.
    pub gone: Spans,
    pub replacements: Replacements,
    /// Stands for the messages that leave.
    pub overview: Option<Counted>,
    /// What memory adds before the text of a user's message, by the message's index.
    pub additions: Vec<(usize, Counted)>,
    /// In the order of their places.
    pub insertions: Vec<Insertion>,
    /// Signed reasoning before this message is dropped, since what preceded it has changed.
    pub stale_before: usize,
    pub facts: Option<Counted>,
    pub tools: &'static [Tool],
    /// The model has to answer in words.
    pub forbids_tools: bool,
    /// A lower output limit than the client's.
    pub max_output: Option<Tokens>,
}

/// Messages of weir's own, in the request's wire format, that stand before the message `at`.
#[derive(Clone, Debug, Default)]
pub struct Insertion {
    pub at: usize,
    /// How many of the client's messages they stand in for.
    pub replaces: usize,
    pub messages: Arc<[String]>,
    /// How many of them, from the first, have lost their signed reasoning.
    pub stale: usize,
}

/// What is left of a part that is not whole.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    /// Other text, and the same attachments.
    Shortened(Counted),
    /// Other text, and no attachments.
    Stub(Counted),
    Gone,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Replacement {
    pub message: usize,
    /// The part's [identity](PartMeasure::identity), never its position: clients drop and add blocks.
    pub part: Digest,
    pub level: Level,
}

/// At most one for each part, in the order of their messages.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Replacements(Vec<Replacement>);

/// A set of messages, as runs of indices in order.
#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
pub struct Spans(Vec<Range<usize>>);

impl View {
    pub fn kept(&self, length: usize) -> impl Iterator<Item = usize> {
        self.gone.others(length)
    }

    pub fn leaves_out_anything(&self) -> bool {
        !self.gone.is_empty() || !self.replacements.is_empty()
    }

    /// The message that the overview opens if it is a user's, and precedes otherwise.
    /// A provider ignores all before its own summary, so that comes first.
    pub fn overview_place(&self, conversation: &Conversation) -> Option<usize> {
        self.overview.as_ref()?;
        let entries = &conversation.entries;
        let summary = self
            .kept(entries.len())
            .filter(|index| entries[*index].measure.ties.tenure == Tenure::Summary)
            .last();
        let can_take_it = |index: &usize| match entries[*index].role() {
            Role::User => Some(*index) >= summary,
            Role::Assistant => Some(*index) > summary,
            _ => false,
        };
        Some(
            self.kept(entries.len())
                .find(can_take_it)
                .unwrap_or(entries.len()),
        )
    }
}

impl Level {
    pub fn text(&self) -> Option<&Counted> {
        match self {
            Self::Shortened(text) | Self::Stub(text) => Some(text),
            Self::Gone => None,
        }
    }

    /// What `part` costs at this level.
    pub fn tokens(&self, part: &PartMeasure) -> Tokens {
        match self {
            Self::Shortened(text) => text.tokens + part.attachment_tokens + part.unreadable_tokens,
            Self::Stub(text) => text.tokens + part.unreadable_tokens,
            Self::Gone => 0,
        }
    }
}

impl Replacements {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Replacement> {
        self.0.iter()
    }

    pub fn level(&self, message: usize, part: &PartMeasure) -> Option<&Level> {
        let found = self
            .0
            .binary_search_by_key(&(message, part.identity), |known| {
                (known.message, known.part)
            });
        found.ok().map(|index| &self.0[index].level)
    }

    /// The parts of one message that are not whole, each with its position there today.
    pub fn of_message<'a>(
        &'a self,
        message: usize,
        measure: &'a Measure,
    ) -> impl Iterator<Item = (usize, &'a Level)> {
        let parts = measure.parts.iter().enumerate();
        parts.filter_map(move |(position, part)| Some((position, self.level(message, part)?)))
    }

    /// What a message costs. `is_stale` takes its signed reasoning away.
    pub fn tokens(&self, message: usize, measure: &Measure, is_stale: bool) -> Tokens {
        measure.parts.iter().fold(measure.tokens, |sum, part| {
            match self.level(message, part) {
                _ if is_stale && part.kind == Kind::BoundReasoning => sum - part.tokens(),
                Some(level) => sum + level.tokens(part) - part.tokens(),
                None => sum,
            }
        })
    }

    /// `over` wins where both name a part.
    pub fn overlaid(&self, over: &Self) -> Self {
        over.iter().chain(self.iter()).cloned().collect()
    }
}

/// The first one for each part counts.
impl FromIterator<Replacement> for Replacements {
    fn from_iter<I: IntoIterator<Item = Replacement>>(replacements: I) -> Self {
        let mut all: Vec<Replacement> = replacements.into_iter().collect();
        all.sort_by_key(|one| (one.message, one.part));
        all.dedup_by_key(|one| (one.message, one.part));
        Self(all)
    }
}

impl Spans {
    /// All messages before `end` but those in `kept`, which is in order.
    pub fn before(end: usize, kept: impl IntoIterator<Item = usize>) -> Self {
        let (mut runs, mut start) = (Vec::new(), 0);
        for index in kept
            .into_iter()
            .take_while(|index| *index < end)
            .chain([end])
        {
            runs.extend(Some(start..index).filter(|run| !run.is_empty()));
            start = index + 1;
        }
        Self(runs)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The index after the last message in it.
    pub fn end(&self) -> usize {
        self.0.last().map_or(0, |run| run.end)
    }

    pub fn contains(&self, index: usize) -> bool {
        self.0
            .get(self.0.partition_point(|run| run.end <= index))
            .is_some_and(|run| run.contains(&index))
    }

    pub fn runs(&self) -> &[Range<usize>] {
        &self.0
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = usize> {
        self.0.iter().cloned().flatten()
    }

    /// The indices below `length` that are not in it.
    pub fn others(&self, length: usize) -> impl Iterator<Item = usize> {
        let starts = std::iter::once(0).chain(self.0.iter().map(|run| run.end));
        starts
            .zip(self.0.iter().map(|run| run.start).chain([length]))
            .flat_map(move |(start, end)| start..end.min(length))
    }
}
