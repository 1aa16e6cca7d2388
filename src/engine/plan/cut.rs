//! Where to cut: between whole turns where that keeps enough, else between the steps of a turn.

use foldhash::HashMap;

use super::previews::Outputs;
use super::{Costs, PlanInput, carried};
use crate::engine::overview::{self, Material};
use crate::model::{Entry, FRAME_TOKENS, Kind, Role, Spans};
use crate::text::tokens::Tokens;

/// A cut between turns is preferred if it keeps this share of what a cut between steps would.
const WHOLE_TURN_SHARE: f64 = 0.7;

/// This share of the base is kept beyond the target, if the cut then removes nothing that the notes lack.
const FOR_THE_NOTES: f64 = 0.1;

/// Where the newest steps begin.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Cut {
    /// The user message of the turn that `resume` falls in, which is kept too.
    pub anchor: Option<usize>,
    /// Every message from here on is kept.
    pub resume: usize,
}

impl Cut {
    /// What leaves, given what is `carried` over the cut.
    pub fn gone(self, carried: &[usize]) -> Spans {
        let mut kept: Vec<usize> = carried.iter().copied().chain(self.anchor).collect();
        kept.sort_unstable();
        kept.dedup();
        Spans::before(self.resume, kept)
    }

    fn removes_any(self) -> bool {
        self.resume > usize::from(self.anchor.is_some())
    }

    fn is_whole_turn(self) -> bool {
        self.anchor.is_some_and(|anchor| anchor + 1 == self.resume)
    }
}

/// The cuts that are open to a compaction, from the shallowest to the deepest.
pub struct Cuts<'a> {
    costs: &'a Costs<'a>,
    cuts: Vec<Cut>,
    deepest: Cut,
    /// What the messages from each index on cost.
    from_here: Vec<Tokens>,
}

impl<'a> Cuts<'a> {
    /// Nothing before `earliest` comes back.
    pub fn new(costs: &'a Costs<'a>, earliest: usize) -> Self {
        let length = costs.input.request.conversation.len();
        let mut from_here = vec![0; length + 1];
        for index in (earliest..length).rev() {
            from_here[index] = from_here[index + 1] + costs.message(index);
        }
        let mut cuts = candidates(costs.input);
        let deepest = cuts.last().copied().unwrap_or_default();
        cuts.insert(0, Cut::default());
        cuts.retain(|cut| cut.resume >= earliest);
        Self {
            costs,
            cuts,
            deepest,
            from_here,
        }
    }

    fn cost(&self, cut: &Cut) -> Tokens {
        cut.anchor.map_or(0, |anchor| self.costs.message(anchor)) + self.from_here[cut.resume]
    }

    /// The deepest that keeps `more` than `cut` does, or else all that it can. `None` for nothing more.
    pub fn keeping_more(&self, cut: Cut, more: Tokens) -> Option<Cut> {
        let shallower = || {
            self.cuts
                .iter()
                .filter(|other| more > 0 && other.resume < cut.resume)
        };
        shallower()
            .rfind(|other| self.cost(other) >= self.cost(&cut) + more)
            .or(shallower().next())
            .copied()
    }

    /// The cut that keeps the most within `limit`, with its overview and what is carried over it.
    pub fn shallowest_within(&self, limit: Tokens, material: &Material<'_>) -> Cut {
        let carried = carried::choose(self.costs.input, self.deepest);
        let overview = material.claim(&self.deepest.gone(&carried)).whole + FRAME_TOKENS;
        let in_place: Tokens = carried
            .into_iter()
            .map(|index| self.costs.message(index))
            .sum();
        let fits = |cut: &Cut| {
            let beside = if cut.removes_any() {
                overview + in_place
            } else {
                0
            };
            self.cost(cut) + beside <= limit
        };
        self.cuts.iter().copied().find(fits).unwrap_or(self.deepest)
    }

    /// The cut that keeps the most within the target, and what the overview has to give up for it. The notes cover the
    /// first `noted` messages, and with `keeps_to_notes` no others leave while the target is far from the room.
    pub fn choose(
        &self,
        material: &Material<'_>,
        noted: usize,
        keeps_to_notes: bool,
    ) -> (Cut, Tokens) {
        let (Self { costs, cuts, .. }, deepest, cost) =
            (self, self.deepest, |cut: &Cut| self.cost(cut));
        let (input, settings) = (costs.input, &costs.input.settings.compaction);
        let entries = &input.request.conversation.entries;
        // What is carried over the cut, and what the overview needs beyond its share, come out of the newest steps.
        let (carried, overview_limit) = (
            carried::choose(input, deepest),
            overview::record_limit(settings, input.base),
        );
        let beyond = material
            .claim(&deepest.gone(&carried))
            .whole
            .saturating_sub(overview_limit);
        let carried: Tokens = carried.into_iter().map(|index| costs.message(index)).sum();
        // In a large room the overview stops growing, and what it leaves is saved.
        let share = settings
            .target
            .of(input.base)
            .saturating_sub(settings.overview.of(input.base));
        let allowance = share.saturating_sub(carried + beyond).max(share / 3);

        // The overview gives up to half of its place so that the last turns stay word for word.
        let mut with_text = entries
            .iter()
            .enumerate()
            .rev()
            .filter(|(_, entry)| has_text(entry));
        let text_from = with_text
            .nth(settings.keep_messages.saturating_sub(1))
            .map_or(0, |(index, _)| index);
        let mut turns = cuts
            .iter()
            .rev()
            .filter(|cut| cut.is_whole_turn())
            .skip(settings.keep_turns.saturating_sub(1));
        let last_turns = turns.find(|cut| cut.resume <= text_from + 1);
        if let Some(cut) = last_turns
            .filter(|cut| (allowance + 1..=allowance + overview_limit / 2).contains(&cost(cut)))
        {
            return (*cut, cost(cut) - allowance);
        }

        let Some(last) = cuts.len().checked_sub(1) else {
            return (deepest, 0);
        };
        let first = cuts
            .iter()
            .position(|cut| cost(cut) <= allowance)
            .unwrap_or(last);
        let for_the_notes = if keeps_to_notes {
            input.room / 3
        } else {
            allowance + input.share_of_base(FOR_THE_NOTES)
        };
        let within_notes = cuts[..=first].iter().rposition(|cut| {
            cut.removes_any() && cut.resume <= noted + usize::from(cut.is_whole_turn())
        });
        if let Some(nth) =
            within_notes.filter(|nth| *nth < first && cost(&cuts[*nth]) <= for_the_notes)
        {
            return (cuts[nth], 0);
        }
        let keeps_enough = |cut: &&Cut| {
            cost(cut) <= allowance
                && cost(cut) as f64 >= WHOLE_TURN_SHARE * cost(&cuts[first]) as f64
        };
        let whole = cuts[first..]
            .iter()
            .find(|cut| cut.is_whole_turn())
            .filter(keeps_enough);
        let is_no_loss = |whole: &&Cut| {
            cuts[first].removes_any() && (within_notes != Some(first) || whole.resume <= noted + 1)
        };
        (*whole.filter(is_no_loss).unwrap_or(&cuts[first]), 0)
    }
}

/// Every cut that leaves a valid request with its newest step, from the shallowest to the deepest.
pub fn candidates(input: &PlanInput<'_>) -> Vec<Cut> {
    let entries = &input.request.conversation.entries;
    let outputs = Outputs::new(input);
    let answered_at = answers(entries);
    let last_spoken = entries
        .iter()
        .rposition(|entry| matches!(entry.role(), Role::User | Role::Assistant | Role::Tool));
    let mut cuts: Vec<Cut> = Vec::new();
    let (mut anchor, mut open_until) = (None, 0);
    let mut previous: Option<&Entry> = None;
    for (index, entry) in entries.iter().enumerate() {
        let is_clear = open_until < index || index == 0;
        match entry.role() {
            Role::User if !outputs.is_output(index, Role::User, Kind::Text) => {
                anchor = Some(index);
                // A message that also holds results belongs to their step for as long as that is the newest.
                let can_drop_results = open_until == index && Some(index) != last_spoken;
                if is_clear || can_drop_results {
                    cuts.push(Cut {
                        anchor,
                        resume: index + 1,
                    });
                }
            }
            Role::Assistant
                if is_clear
                    && previous.is_some_and(ends_a_step)
                    && cuts.last().is_none_or(|last| last.resume < index) =>
            {
                cuts.push(Cut {
                    anchor,
                    resume: index,
                });
            }
            _ => {}
        }
        open_until = open_until.max(answered_at[index]);
        if entry.role() != Role::Other {
            previous = Some(entry);
        }
    }
    cuts
}

/// For each message, the index of the last one that answers a call of it. An id may repeat, so a
/// result answers the latest call before it.
pub fn answers(entries: &[Entry]) -> Vec<usize> {
    let mut answered_at = vec![0; entries.len()];
    let mut calls: HashMap<&str, usize> = HashMap::default();
    for (index, entry) in entries.iter().enumerate() {
        for part in
            entry.measure.parts.iter().filter(|part| {
                matches!(part.kind, Kind::Call | Kind::Result) || !part.id.is_empty()
            })
        {
            if part.kind == Kind::Call || (!part.name.is_empty() && entry.role() != Role::User) {
                calls.insert(&part.id, index);
            } else if let Some(call) = calls.get(&*part.id) {
                answered_at[*call] = index;
            }
        }
    }
    answered_at
}

/// Several messages of the model in a row are one step, unless the earlier is nothing but text.
fn ends_a_step(entry: &Entry) -> bool {
    entry.role() != Role::Assistant
        || entry
            .measure
            .parts
            .iter()
            .all(|part| part.kind == Kind::Text)
}

fn has_text(entry: &Entry) -> bool {
    entry
        .measure
        .parts
        .iter()
        .any(|part| part.kind == Kind::Text && part.text_tokens > 0)
}
