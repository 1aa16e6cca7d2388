//! Choosing one of the valid cuts. [`Cuts::choose`] has the rules, in the order in which they
//! apply.

use super::carried;
use super::costs::Costs;
use super::cut::{self, Cut};
use crate::engine::agents::StepIndex;
use crate::engine::overview::{self, Excerpts, Notes};
use crate::model::{Entry, MESSAGE_OVERHEAD};
use crate::text::tokens::Tokens;

/// A cut between turns is preferred if it keeps this share of what a cut between steps would.
///
/// A lower share splits fewer turns, and keeps fewer of the newest steps.
const WHOLE_TURN_SHARE: f64 = 0.7;
/// This share of the base is kept beyond the target, if the cut then removes nothing that the notes
/// lack. A higher share leaves fewer steps that no notes tell of, and saves less.
const FOR_THE_NOTES: f64 = 0.1;

/// The cuts that are open to one compaction, with what each keeps.
pub struct Cuts<'a> {
    costs: &'a Costs<'a>,
    /// From the shallowest to the deepest.
    cuts: Vec<Cut>,
    deepest: Cut,
    /// For each message, the cost of it and of all that follow.
    from_here: Vec<Tokens>,
    /// The cost of the carried messages and of the overview. Both depend on the cut, so they are
    /// estimated at the deepest, where they are largest.
    carried_tokens: Tokens,
    overview_tokens: Tokens,
}

#[derive(Clone, Copy)]
pub struct ChosenCut {
    pub cut: Cut,
    /// The tokens that the overview gives up so that this cut can keep more.
    pub taken_from_overview: Tokens,
}

impl From<Cut> for ChosenCut {
    fn from(cut: Cut) -> Self {
        Self {
            cut,
            taken_from_overview: 0,
        }
    }
}

impl<'a> Cuts<'a> {
    /// No cut brings back a message before `earliest`.
    pub fn new(
        costs: &'a Costs<'a>,
        steps: &StepIndex,
        excerpts: &Excerpts<'_>,
        earliest: usize,
    ) -> Self {
        let length = costs.input.conversation().len();
        let mut from_here = vec![0; length + 1];
        for index in (earliest..length).rev() {
            from_here[index] = from_here[index + 1] + costs.message(index);
        }
        let mut cuts = cut::candidates(costs.input, steps);
        let deepest = cuts.last().copied().unwrap_or_default();
        cuts.insert(0, Cut::default());
        cuts.retain(|cut| cut.resume >= earliest);
        let carried = carried::choose(costs.input, steps, deepest);
        Self {
            costs,
            cuts,
            deepest,
            from_here,
            overview_tokens: excerpts.size_wanted(&deepest.gone(&carried)).whole,
            carried_tokens: costs.messages(carried),
        }
    }

    /// The cut that brings the history down to `compaction.target`.
    pub fn choose(&self, notes: Option<&Notes>) -> ChosenCut {
        let limit = self.limit_for_newest_steps();
        if let Some(chosen) = self.cut_that_keeps_the_last_turns(limit) {
            return chosen;
        }
        let by_size = self.shallowest_within(limit);
        self.shallower_cut_that_the_notes_cover(by_size, limit, notes)
            .or_else(|| self.next_cut_between_turns(by_size, limit, notes))
            .unwrap_or(by_size)
            .into()
    }

    /// The cut that keeps the most within `limit`, its overview and carried messages included.
    pub fn fill(&self, limit: Tokens) -> Cut {
        let mut cuts = self.cuts.iter().copied();
        cuts.find(|cut| self.whole_cost(*cut) <= limit)
            .unwrap_or(self.deepest)
    }

    /// The deepest cut that keeps `more` tokens than `cut` does, or else the shallowest of all.
    /// `None` if `cut` is that already.
    pub fn keeping_more(&self, cut: Cut, more: Tokens) -> Option<Cut> {
        let wanted = self.cost(cut) + more;
        let shallower = self.shallower_than(cut);
        let enough = shallower.iter().rfind(|other| self.cost(**other) >= wanted);
        enough.or(shallower.first()).copied()
    }

    /// The target, less the overview's share. Carried messages, and an overview that outgrows its
    /// limit, come out of it too, though a third always remains.
    fn limit_for_newest_steps(&self) -> Tokens {
        let input = self.costs.input;
        let settings = &input.settings.compaction;
        // In a large room the overview stops growing before its share, and the rest is saved.
        let overview_share = settings.overview.of(input.base);
        let share = settings
            .target
            .of(input.base)
            .saturating_sub(overview_share);
        let overview_excess = self.overview_tokens.saturating_sub(self.record_limit());
        share
            .saturating_sub(self.carried_tokens + overview_excess)
            .max(share / 3)
    }

    /// Where `keep_turns` turns and `keep_messages` messages are a little over the limit, the
    /// overview gives up to half of its place so that they stay word for word.
    fn cut_that_keeps_the_last_turns(&self, limit: Tokens) -> Option<ChosenCut> {
        let input = self.costs.input;
        let settings = &input.settings.compaction;
        let first_kept = start_of_last_texts(input.entries(), settings.keep_messages);
        let cut = *self
            .cuts
            .iter()
            .rev()
            .filter(|cut| cut.is_between_turns())
            .skip(settings.keep_turns.saturating_sub(1))
            .find(|cut| cut.removes_only_the_first(first_kept))?;
        let excess = self.cost(cut).saturating_sub(limit);
        let can_give = excess > 0 && excess <= self.record_limit() / 2;
        can_give.then_some(ChosenCut {
            cut,
            taken_from_overview: excess,
        })
    }

    /// Where `by_size` would remove steps that the notes do not tell of yet, the cut moves back to
    /// where the notes end, if that does not keep too much.
    fn shallower_cut_that_the_notes_cover(
        &self,
        by_size: Cut,
        limit: Tokens,
        notes: Option<&Notes>,
    ) -> Option<Cut> {
        if is_covered(by_size, notes) {
            return None;
        }
        let input = self.costs.input;
        // A cut by price is not forced by the room, so it can afford to follow fresh notes further.
        let most = if input.settings.policy.cuts_by_price() && input.has_fresh(notes) {
            input.room / 3
        } else {
            limit + input.share_of_base(FOR_THE_NOTES)
        };
        let shallower = self.shallower_than(by_size);
        let cut = *shallower.iter().rfind(|cut| is_covered(**cut, notes))?;
        (self.cost(cut) <= most).then_some(cut)
    }

    /// Where `by_size` splits a turn, the cut moves on to the next turn, unless that loses much or
    /// takes it past the end of the notes.
    fn next_cut_between_turns(
        &self,
        by_size: Cut,
        limit: Tokens,
        notes: Option<&Notes>,
    ) -> Option<Cut> {
        let mut deeper = self.cuts.iter().filter(|cut| cut.resume >= by_size.resume);
        let cut = *deeper.find(|cut| cut.is_between_turns())?;
        let cost = self.cost(cut);
        let keeps_enough = cost as f64 >= WHOLE_TURN_SHARE * self.cost(by_size) as f64;
        let passes_the_notes = is_covered(by_size, notes) && !is_covered(cut, notes);
        let is_better = by_size.removes_any() && cost <= limit && keeps_enough && !passes_the_notes;
        is_better.then_some(cut)
    }

    fn shallowest_within(&self, limit: Tokens) -> Cut {
        let mut cuts = self.cuts.iter().copied();
        cuts.find(|cut| self.cost(*cut) <= limit)
            .unwrap_or(self.deepest)
    }

    fn shallower_than(&self, cut: Cut) -> &[Cut] {
        &self.cuts[..self.cuts.partition_point(|other| other.resume < cut.resume)]
    }

    /// The cost of the newest steps that `cut` keeps, with the user's message that they belong to.
    fn cost(&self, cut: Cut) -> Tokens {
        self.costs.messages(cut.anchor) + self.from_here[cut.resume]
    }

    fn whole_cost(&self, cut: Cut) -> Tokens {
        if cut.removes_any() {
            self.cost(cut) + self.carried_tokens + self.overview_tokens + MESSAGE_OVERHEAD
        } else {
            self.cost(cut)
        }
    }

    fn record_limit(&self) -> Tokens {
        let input = self.costs.input;
        overview::record_limit(&input.settings.compaction, input.base)
    }
}

/// Whether `cut` removes something, and only what the writers of the notes have seen.
fn is_covered(cut: Cut, notes: Option<&Notes>) -> bool {
    cut.removes_any() && cut.removes_only_the_first(notes.map_or(0, |notes| notes.covers))
}

/// The first of the last `count` messages that hold text.
fn start_of_last_texts(entries: &[Entry], count: usize) -> usize {
    (0..entries.len())
        .rev()
        .filter(|index| entries[*index].measure.has_text())
        .nth(count.saturating_sub(1))
        .unwrap_or(0)
}
