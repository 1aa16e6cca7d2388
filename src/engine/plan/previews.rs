//! Which outputs are previewed. That depends only on the history and the prefix's room, so it needs no state.

use wildmatch::WildMatch;

use super::PlanInput;
use crate::engine::preview::{self, Spec};
use crate::model::{Counted, Kind, Level, Replacement, Replacements, Role, Spans};
use crate::text::tokens::Tokens;

/// A preview takes at most this share of the room.
const LARGEST_PREVIEW: f64 = 0.08;

/// Tells an agent's observations from what a person said.
#[derive(Clone, Copy)]
pub struct Outputs {
    observations_from: usize,
}

impl Outputs {
    pub fn new(input: &PlanInput<'_>) -> Self {
        let first_reply = input.settings.observations.then(|| input.request.conversation.first_reply()).flatten();
        Self { observations_from: first_reply.unwrap_or(usize::MAX) }
    }

    pub fn is_output(self, index: usize, role: Role, kind: Kind) -> bool {
        kind == Kind::Result || (kind == Kind::Text && role == Role::User && index > self.observations_from)
    }
}

struct Output {
    message: usize,
    part: usize,
    tokens: Tokens,
}

/// The replacements that follow from what is gone and from the settings alone.
pub fn replacements(input: &PlanInput<'_>, gone: &Spans) -> Replacements {
    let entries = &input.request.conversation.entries;
    let mut replacements = Vec::new();
    // A message that follows a gap has lost the calls that its results answer.
    for message in gone.runs().iter().map(|run| run.end) {
        let results = entries
            .get(message)
            .into_iter()
            .flat_map(|entry| &entry.measure.parts)
            .filter(|part| part.kind == Kind::Result);
        replacements.extend(results.map(|part| Replacement { message, part: part.identity, level: Level::Gone }));
    }
    if input.recall {
        let (outputs, mut step) = (Outputs::new(input), Vec::new());
        for message in gone.others(entries.len()).filter(|index| !input.request.is_fixed(*index)) {
            let entry = &entries[message];
            if entry.role() == Role::Assistant {
                preview_step(input, &mut step, &mut replacements);
            }
            let parts = entry
                .measure
                .parts
                .iter()
                .enumerate()
                .filter(|(_, part)| outputs.is_output(message, entry.role(), part.kind));
            step.extend(parts.map(|(part, measure)| Output { message, part, tokens: measure.text_tokens }));
        }
        preview_step(input, &mut step, &mut replacements);
    }
    replacements.into_iter().collect()
}

pub fn size(input: &PlanInput<'_>) -> Tokens {
    input.settings.previews.size.0.min((input.prefix_room as f64 * LARGEST_PREVIEW) as Tokens)
}

fn preview_step(input: &PlanInput<'_>, step: &mut Vec<Output>, replacements: &mut Vec<Replacement>) {
    let (settings, limit) = (&input.settings.previews, size(input));
    let (above, step_above) = (settings.above.of(input.prefix_room), settings.step_above.of(input.prefix_room));
    let mut total: Tokens = step.iter().map(|output| output.tokens).sum();
    step.sort_by_key(|output| std::cmp::Reverse(output.tokens));
    for output in step.drain(..) {
        if (output.tokens > above || total > step_above) && output.tokens > limit && !is_exempt(input, &output) {
            let entry = &input.request.conversation.entries[output.message];
            let measure = &entry.measure.parts[output.part];
            let spec = Spec { reference: measure.reference(), limit, recall: input.recall };
            let make = || Counted::from(preview::preview(&entry.message().parts[output.part].text, spec));
            let preview = measure.memoized((limit, spec.recall), make);
            if preview.tokens < output.tokens {
                total -= output.tokens - preview.tokens;
                replacements.push(Replacement {
                    message: output.message,
                    part: measure.identity,
                    level: Level::Shortened(preview),
                });
            }
        }
    }
}

fn is_exempt(input: &PlanInput<'_>, output: &Output) -> bool {
    let conversation = &input.request.conversation;
    let id = &conversation.entries[output.message].measure.parts[output.part].id;
    let matches = |name: &str| {
        input.settings.previews.exempt.iter().any(|pattern| WildMatch::new_case_insensitive(pattern).matches(name))
    };
    conversation.tool_name(output.message, id).is_some_and(matches)
}
