//! Which outputs are previewed. That depends only on a step's outputs and the pinned room, so it needs no state.

use wildmatch::WildMatch;

use super::{Change, Cut, Edit, Situation};
use crate::engine::preview::{self, Spec};
use crate::model::{Kind, Role, StandIn};
use crate::text::tokens::Tokens;

/// A preview takes at most this share of the room.
const LARGEST_PREVIEW: f64 = 0.08;

/// Tells an agent's observations from what a person said.
#[derive(Clone, Copy)]
pub struct Outputs {
    observations_from: usize,
}

impl Outputs {
    pub fn new(situation: &Situation<'_>) -> Self {
        let first_reply = situation.policy.observations.then(|| situation.conversation.first_reply()).flatten();
        Self { observations_from: first_reply.unwrap_or(usize::MAX) }
    }

    pub fn is_output(self, index: usize, role: Role, kind: Kind) -> bool {
        kind == Kind::Result || (kind == Kind::Text && role == Role::User && index > self.observations_from)
    }
}

/// The edits that follow from a cut and the policy alone.
pub fn edits(situation: &Situation<'_>, cut: Cut) -> Vec<Edit> {
    let entries = &situation.conversation.entries;
    let mut edits = Vec::new();
    if let Some(message) = cut.anchor {
        let results = entries[message].measure.parts.iter().enumerate().filter(|(_, part)| part.kind == Kind::Result);
        edits.extend(results.map(|(part, _)| Edit { message, part, change: Change::Remove }));
    }
    if !situation.recall {
        return edits;
    }
    let outputs = Outputs::new(situation);
    let mut step = Vec::new();
    for (index, entry) in entries.iter().enumerate().skip(cut.resume) {
        if entry.role() == Role::Assistant {
            preview_step(situation, &mut step, &mut edits);
        }
        let parts = entry
            .measure
            .parts
            .iter()
            .enumerate()
            .filter(|(_, part)| outputs.is_output(index, entry.role(), part.kind));
        step.extend(parts.map(|(part, measure)| (index, part, measure.text_tokens)));
    }
    preview_step(situation, &mut step, &mut edits);
    edits.sort_by_key(|edit| (edit.message, edit.part));
    edits
}

pub fn size(situation: &Situation<'_>) -> Tokens {
    situation.policy.previews.size.0.min((situation.pinned_room as f64 * LARGEST_PREVIEW) as Tokens)
}

pub fn stand_in(situation: &Situation<'_>, message: usize, part: usize, limit: Tokens) -> StandIn {
    let entry = &situation.conversation.entries[message];
    let measure = &entry.measure.parts[part];
    let spec = Spec { reference: measure.reference(), limit, recall: situation.recall };
    measure.memoized((limit, spec.recall), || preview::preview(&entry.message().parts[part].text, spec).into())
}

fn preview_step(situation: &Situation<'_>, step: &mut Vec<(usize, usize, Tokens)>, edits: &mut Vec<Edit>) {
    let settings = situation.policy.previews;
    let (above, step_above) = (settings.above.of(situation.pinned_room), settings.step_above.of(situation.pinned_room));
    let limit = size(situation);
    let mut total: Tokens = step.iter().map(|(.., tokens)| tokens).sum();
    step.sort_by_key(|(.., tokens)| std::cmp::Reverse(*tokens));
    for (message, part, tokens) in step.drain(..) {
        if (tokens > above || total > step_above) && tokens > limit && !is_exempt(situation, message, part) {
            let stand_in = stand_in(situation, message, part, limit);
            if stand_in.tokens < tokens {
                total -= tokens - stand_in.tokens;
                edits.push(Edit { message, part, change: Change::Text(stand_in) });
            }
        }
    }
}

pub fn is_exempt(situation: &Situation<'_>, message: usize, part: usize) -> bool {
    let conversation = situation.conversation;
    let name = || conversation.tool_name(message, &conversation.entries[message].measure.parts[part].id);
    situation
        .policy
        .previews
        .exempt
        .iter()
        .any(|pattern| name().is_some_and(|name| WildMatch::new_case_insensitive(pattern).matches(name)))
}
