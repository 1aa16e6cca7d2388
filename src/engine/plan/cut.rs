//! The places where a history can be cut and still make a valid request.

use super::input::PlanInput;
use crate::engine::agents::StepIndex;
use crate::model::{Entry, Kind, Role, Spans};

/// Where the newest steps begin. The default cuts nothing.
///
/// A cut is *deeper* than another if it lies later in the history, and so removes more.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Cut {
    /// The user message of the turn that `resume` falls in, which is kept too.
    pub anchor: Option<usize>,
    /// Every message from here on is kept.
    pub resume: usize,
}

impl Cut {
    /// The messages that leave, given those that are `carried` over the cut.
    pub fn gone(self, carried: &[usize]) -> Spans {
        let mut kept: Vec<usize> = carried.iter().copied().chain(self.anchor).collect();
        kept.sort_unstable();
        kept.dedup();
        Spans::before(self.resume, kept)
    }

    pub fn removes_any(self) -> bool {
        self.resume > usize::from(self.anchor.is_some())
    }

    /// Whether the cut lies between two turns, and not between the steps of one. A turn's user
    /// message is always the anchor:
    ///
    /// ```text
    /// between turns:  gone  gone  [anchor]  [resume]  kept
    /// within a turn:  gone  [anchor]  gone  [resume]  kept
    /// ```
    pub fn is_between_turns(self) -> bool {
        self.anchor.is_some_and(|anchor| anchor + 1 == self.resume)
    }

    /// Whether every message that the cut removes is among the first `count`.
    pub fn removes_only_the_first(self, count: usize) -> bool {
        self.resume <= count + usize::from(self.is_between_turns())
    }
}

/// Every cut that leaves a valid request with its newest step, from the shallowest to the deepest.
pub fn candidates(input: &PlanInput<'_>, steps: &StepIndex) -> Vec<Cut> {
    let entries = input.entries();
    let outputs = input.outputs();
    let newest = entries
        .iter()
        .rposition(|entry| matches!(entry.role(), Role::User | Role::Assistant | Role::Tool));
    let mut cuts: Vec<Cut> = Vec::new();
    let mut anchor = None;
    let mut follows_a_step = false;
    for (index, entry) in entries.iter().enumerate() {
        let role = entry.role();
        let splits_no_step = steps.are_answered_before(index);
        if role == Role::User && !outputs.is_output(index, Kind::Text) {
            anchor = Some(index);
            // A user's message may also hold results. They are dropped with their calls, unless
            // they are the newest step, which the model has yet to see.
            let can_drop_results = steps.are_answered_by(index) && Some(index) != newest;
            if splits_no_step || can_drop_results {
                let resume = index + 1;
                cuts.push(Cut { anchor, resume });
            }
        } else if role == Role::Assistant && splits_no_step && follows_a_step {
            let is_listed = cuts.last().is_some_and(|last| last.resume >= index);
            if !is_listed {
                let resume = index;
                cuts.push(Cut { anchor, resume });
            }
        }
        if role != Role::Other {
            follows_a_step = ends_a_step(entry);
        }
    }
    cuts
}

/// Several messages of the model in a row are one step, unless the earlier is nothing but text.
fn ends_a_step(entry: &Entry) -> bool {
    let parts = &entry.measure.parts;
    entry.role() != Role::Assistant || parts.iter().all(|part| part.kind == Kind::Text)
}
