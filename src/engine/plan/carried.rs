//! The messages that stay in place although the cut has passed them.

use std::collections::BTreeSet;
use std::ops::Range;

use foldhash::HashSet;

use super::PlanInput;
use super::cut::{self, Cut};
use crate::model::{Entry, Kind, Role, Tenure};
use crate::text::tokens::Tokens;

/// The share of the base for what is carried without being required.
const SHARE: f64 = 1.0 / 3.0;
/// The newest system message may take this share of the room alone.
const NEWEST_SYSTEM_SHARE: f64 = 0.5;

/// In order: what the request is invalid without, and then what should stay while there is room.
pub fn choose(input: &PlanInput<'_>, cut: Cut) -> Vec<usize> {
    let entries = &input.request.conversation.entries;
    let mut carried: BTreeSet<usize> = required(input, cut).into_iter().collect();
    let in_view = || {
        carried
            .iter()
            .copied()
            .chain(cut.anchor)
            .chain(cut.resume..entries.len())
    };
    let passed = || {
        (0..cut.resume)
            .rev()
            .filter(|index| !carried.contains(index) && Some(*index) != cut.anchor)
    };
    let is_history = |index: &usize, role: Role| {
        entries[*index].role() == role && entries[*index].measure.ties.tenure == Tenure::History
    };
    let mut seen: HashSet<_> = in_view()
        .map(|index| entries[index].measure.digest)
        .collect();
    let mut is_new = |index: &usize| seen.insert(entries[*index].measure.digest);

    let systems = passed()
        .filter(|index| entries[*index].role() == Role::System)
        .filter(&mut is_new);
    let mut wanted: Vec<Vec<usize>> = systems.map(|index| vec![index]).collect();
    let newest_system = wanted
        .first()
        .map_or(0, |group| entries[group[0]].measure.tokens);
    // A citation names its document by counting, so all documents stay or none.
    if in_view().any(|index| entries[index].measure.ties.cites) {
        let documents = passed().filter(|index| entries[*index].measure.has_document);
        wanted.push(
            documents
                .flat_map(|index| step_of(entries, index))
                .collect(),
        );
    }
    let answered_at = cut::answers(entries);
    let open_until: Vec<usize> = answered_at
        .iter()
        .scan(0, |until, at| {
            Some(std::mem::replace(until, (*until).max(*at)))
        })
        .collect();
    let unknown =
        passed().filter(|index| is_history(index, Role::Other) && open_until[*index] <= *index);
    wanted.extend(unknown.filter(&mut is_new).map(|index| vec![index]));

    let mut left = input
        .share_of_base(SHARE)
        .max(newest_system.min(input.share(NEWEST_SYSTEM_SHARE)));
    for group in wanted {
        if let Some(rest) = left.checked_sub(
            group
                .iter()
                .map(|index| entries[*index].measure.tokens)
                .sum::<Tokens>(),
        ) {
            left = rest;
            carried.extend(group);
        }
    }
    carried.into_iter().collect()
}

/// The fixed part, and for each deferred tool the newest step that loads it.
pub fn required(input: &PlanInput<'_>, cut: Cut) -> Vec<usize> {
    let entries = &input.request.conversation.entries;
    let mut loaded = HashSet::default();
    let loads_news = |index: &usize| {
        entries[*index]
            .measure
            .ties
            .loads
            .iter()
            .filter(|name| loaded.insert(*name))
            .count()
            > 0
    };
    let loaders = (0..entries.len()).rev().filter(loads_news);
    let needed = loaders
        .chain(input.request.fixed_messages.iter().copied())
        .filter(|index| *index < cut.resume);
    needed
        .flat_map(|index| step_of(entries, index))
        .collect::<BTreeSet<_>>()
        .into_iter()
        .collect()
}

/// The reply and the results that a message cannot be parted from; itself alone outside a step.
fn step_of(entries: &[Entry], index: usize) -> Range<usize> {
    let is_reply = |entry: &Entry| entry.role() == Role::Assistant;
    let is_answer = |entry: &Entry| entry.role() == Role::Tool || entry.measure.has(Kind::Result);
    let run_before = |end: usize, belongs: &dyn Fn(&Entry) -> bool| {
        end - entries[..end]
            .iter()
            .rev()
            .take_while(|entry| belongs(entry))
            .count()
    };
    let run_from = |start: usize, belongs: &dyn Fn(&Entry) -> bool| {
        start
            + entries[start..]
                .iter()
                .take_while(|entry| belongs(entry))
                .count()
    };
    if is_reply(&entries[index]) {
        run_before(index, &is_reply)..run_from(run_from(index, &is_reply), &is_answer)
    } else if is_answer(&entries[index]) {
        run_before(run_before(index, &is_answer), &is_reply)..run_from(index, &is_answer)
    } else {
        index..index + 1
    }
}
