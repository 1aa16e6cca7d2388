//! The messages that stay in place although the cut has passed them.

use std::collections::BTreeSet;

use foldhash::HashSet;

use super::cut::Cut;
use super::input::PlanInput;
use crate::engine::agents::StepIndex;
use crate::model::{Digest, Entry, Role, Tenure};
use crate::text::allowance::Allowance;
use crate::text::tokens::Tokens;

/// The share of the base for messages that are carried without being required. They take it from
/// the newest steps.
const OPTIONAL_SHARE: f64 = 1.0 / 3.0;
/// The newest system message may take this share of the room alone, since it is likely in force.
const NEWEST_SYSTEM_SHARE: f64 = 0.5;

/// The [`required`] messages and, while there is room: system messages, cited documents, and items
/// that weir does not understand. Sorted.
pub fn choose(input: &PlanInput<'_>, steps: &StepIndex, cut: Cut) -> Vec<usize> {
    let entries = input.entries();
    let mut carried = required(input, cut);
    let mut in_view = carried.clone();
    in_view.extend(cut.anchor);
    let passed: Vec<usize> = (0..cut.resume)
        .rev()
        .filter(|index| Some(*index) != cut.anchor && carried.binary_search(index).is_err())
        .collect();
    in_view.extend(cut.resume..entries.len());

    let mut seen: HashSet<Digest> = HashSet::default();
    seen.extend(in_view.iter().map(|index| entries[*index].measure.digest));
    let mut systems = Vec::new();
    let mut unknown = Vec::new();
    for &index in &passed {
        let entry = &entries[index];
        let list = match entry.role() {
            Role::System => &mut systems,
            Role::Other if stands_alone(entry, index, steps) => &mut unknown,
            _ => continue,
        };
        if seen.insert(entry.measure.digest) {
            list.push(index);
        }
    }
    let documents = cited_documents(input, &in_view, &passed);

    let mut allowance = Allowance::new(optional_limit(input, systems.first().copied()));
    // Each group stays whole or not at all.
    let groups = systems
        .chunks(1)
        .chain([&documents[..]])
        .chain(unknown.chunks(1));
    for group in groups {
        let cost = group
            .iter()
            .map(|index| entries[*index].measure.tokens)
            .sum();
        if allowance.try_spend(cost) {
            carried.extend(group);
        }
    }
    carried.sort_unstable();
    carried.dedup();
    carried
}

/// The messages without which the request is invalid: the fixed part, and for each deferred tool
/// the newest step that loads it. Sorted.
pub fn required(input: &PlanInput<'_>, cut: Cut) -> Vec<usize> {
    let mut needed = input.request.fixed_messages.clone();
    let mut loaded = HashSet::default();
    for (index, entry) in input.entries().iter().enumerate().rev() {
        let known = loaded.len();
        loaded.extend(&entry.measure.ties.loads);
        if loaded.len() > known {
            needed.push(index);
        }
    }
    let with_their_steps: BTreeSet<usize> = needed
        .into_iter()
        .filter(|index| *index < cut.resume)
        .flat_map(|index| input.conversation().step_around(index))
        .collect();
    with_their_steps.into_iter().collect()
}

fn optional_limit(input: &PlanInput<'_>, newest_system: Option<usize>) -> Tokens {
    let for_system = newest_system.map_or(0, |index| input.entries()[index].measure.tokens);
    let for_system = for_system.min(input.share_of_room(NEWEST_SYSTEM_SHARE));
    input.share_of_base(OPTIONAL_SHARE).max(for_system)
}

/// Whether an item is plain history that lies between no call and its result.
fn stands_alone(entry: &Entry, index: usize, steps: &StepIndex) -> bool {
    entry.measure.ties.tenure == Tenure::History && steps.are_answered_by(index)
}

/// A citation names its document by counting, so one citation in view needs all the documents.
fn cited_documents(input: &PlanInput<'_>, in_view: &[usize], passed: &[usize]) -> Vec<usize> {
    let entries = input.entries();
    if !in_view
        .iter()
        .any(|index| entries[*index].measure.ties.cites)
    {
        return Vec::new();
    }
    passed
        .iter()
        .filter(|index| entries[**index].measure.has_document)
        .flat_map(|index| input.conversation().step_around(*index))
        .collect()
}
