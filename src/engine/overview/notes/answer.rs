//! A writer's answer: the changes that it wants in each section of the notes.

use serde::{Deserialize, Serialize};

#[derive(Debug, Default)]
pub struct Answer {
    pub changes: Vec<Change>,
    /// These are applied before the changes.
    pub corrections: Vec<Correction>,
}

/// The items under one heading of an answer.
#[derive(Debug)]
pub struct Change {
    pub section: Section,
    pub mode: Mode,
    pub items: Vec<String>,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Mode {
    /// The items are meant to replace the section. The guards in `merge` may keep old ones anyway.
    Update,
    Append,
}

/// One item that the writer addressed by its number.
#[derive(Debug)]
pub struct Correction {
    pub section: Section,
    pub old: String,
    /// `None` removes the item.
    pub new: Option<String>,
}

impl Answer {
    /// For an answer that was written beside an earlier one: it must not replace lists that it
    /// never saw.
    pub fn keep_what_it_has_not_seen(&mut self) {
        for change in &mut self.changes {
            if !matches!(
                change.section,
                Section::Title | Section::Goal | Section::CurrentState
            ) {
                change.mode = Mode::Append;
            }
        }
    }
}

/// The sections, in the order in which they are shown.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Section {
    Title,
    Goal,
    CurrentState,
    KeyFacts,
    StandingInstructions,
    Files,
    Errors,
    OpenIssues,
    Timeline,
}

impl Section {
    pub const ALL: [Self; 9] = [
        Self::Title,
        Self::Goal,
        Self::CurrentState,
        Self::KeyFacts,
        Self::StandingInstructions,
        Self::Files,
        Self::Errors,
        Self::OpenIssues,
        Self::Timeline,
    ];

    pub fn title(self) -> &'static str {
        match self {
            Self::Title => "Title",
            Self::Goal => "Goal",
            Self::CurrentState => "Current state",
            Self::KeyFacts => "Key facts",
            Self::StandingInstructions => "Standing instructions",
            Self::Files => "Files and context",
            Self::Errors => "Errors and corrections",
            Self::OpenIssues => "Open issues",
            Self::Timeline => "Timeline",
        }
    }
}
