//! Choosing the outputs that are shown as previews.
//!
//! The choice depends only on the history and on the prefix's room. Every request therefore makes
//! the same choice again, and none has to be stored.

use super::input::PlanInput;
use super::rereads;
use crate::engine::agents::Effect;
use crate::engine::preview::{self, Spec};
use crate::model::{Counted, Kind, Level, PartMeasure, Replacement, Replacements, Role, Spans};
use crate::text::allowance::Allowance;
use crate::text::tokens::Tokens;

/// A preview takes at most this share of the base, so that several fit a small room.
const LARGEST_PREVIEW: f64 = 0.08;
/// The files that one step reads arrive whole up to this share of the room. A model that is given a
/// preview of a file that it asked for reads it again in pages, which costs more.
const LARGEST_READ: f64 = 0.5;

/// The replacements that follow from what is gone and from the settings alone.
///
/// An output is previewed only where the model can read it back. Otherwise it stays whole until it
/// has to be fitted.
pub fn replacements(input: &PlanInput<'_>, gone: &Spans) -> Replacements {
    if input.recall {
        with_previews(input, gone)
    } else {
        orphaned_results(input, gone).into_iter().collect()
    }
}

/// The replacements with large outputs as previews, with or without recall. A cut goes by these, so
/// that no step leaves for the size of its output.
pub fn with_previews(input: &PlanInput<'_>, gone: &Spans) -> Replacements {
    let outputs = input.outputs();
    let mut replacements = orphaned_results(input, gone);
    let mut step = Vec::new();
    for message in gone.others(input.whole_from) {
        if input.request.is_fixed(message) {
            continue;
        }
        let entry = &input.entries()[message];
        if entry.role() == Role::Assistant {
            replacements.extend(previews_of_step(input, &mut step));
            step.clear();
        }
        for (position, measure) in entry.measure.parts.iter().enumerate() {
            if outputs.is_output(message, measure.kind) {
                replacements.extend(rereads::pointer(input, gone, message, position));
                step.push(Output {
                    message,
                    position,
                    measure,
                });
            }
        }
    }
    replacements.extend(previews_of_step(input, &mut step));
    replacements.into_iter().collect()
}

/// The most tokens that a preview has.
pub fn size(input: &PlanInput<'_>) -> Tokens {
    let largest = (input.prefix_base as f64 * LARGEST_PREVIEW) as Tokens;
    input.settings.previews.size.0.min(largest)
}

struct Output<'a> {
    message: usize,
    position: usize,
    measure: &'a PartMeasure,
}

/// Drops the results in a message that follows a gap, since the calls that they answer are gone.
fn orphaned_results(input: &PlanInput<'_>, gone: &Spans) -> Vec<Replacement> {
    let mut replacements = Vec::new();
    for message in gone.runs().iter().map(|run| run.end) {
        let Some(entry) = input.entries().get(message) else {
            continue;
        };
        let parts = entry.measure.parts.iter();
        for result in parts.filter(|part| part.kind == Kind::Result) {
            replacements.push(Replacement {
                message,
                part: result.identity,
                level: Level::Gone,
            });
        }
    }
    replacements
}

/// Previews each output that is over `previews.above`, and then the largest of the rest until the
/// step is within `previews.step_above`.
fn previews_of_step(input: &PlanInput<'_>, step: &mut [Output<'_>]) -> Vec<Replacement> {
    let settings = &input.settings.previews;
    let output_limit = settings.above.of(input.prefix_base);
    let step_limit = settings.step_above.of(input.prefix_base);
    let mut total: Tokens = step.iter().map(Output::tokens).sum();
    if total <= output_limit.min(step_limit) {
        return Vec::new();
    }

    step.sort_by_key(Output::tokens);
    let mut for_reads = Allowance::new((input.prefix_room as f64 * LARGEST_READ) as Tokens);
    let mut candidates = Vec::new();
    for output in step.iter() {
        let tokens = output.tokens();
        if tokens <= size(input) || output.is_standing_text(input) {
            continue;
        }
        if tokens <= for_reads.left() && output.is_a_file_that_was_asked_for(input) {
            for_reads.spend(tokens);
            total -= tokens;
        } else {
            candidates.push(output);
        }
    }

    let mut previews = Vec::new();
    for output in candidates.into_iter().rev() {
        if output.tokens() <= output_limit && total <= step_limit {
            continue;
        }
        let preview = output.preview(input);
        if preview.tokens < output.tokens() {
            total -= output.tokens() - preview.tokens;
            previews.push(Replacement {
                message: output.message,
                part: output.measure.identity,
                level: Level::Shortened(preview),
            });
        }
    }
    previews
}

impl Output<'_> {
    fn tokens(&self) -> Tokens {
        self.measure.text_tokens
    }

    fn is_standing_text(&self, input: &PlanInput<'_>) -> bool {
        let tool = input
            .conversation()
            .tool_name(self.message, &self.measure.id);
        tool.is_some_and(|tool| input.settings.keeps(tool))
    }

    fn is_a_file_that_was_asked_for(&self, input: &PlanInput<'_>) -> bool {
        if self.message < input.reads_from {
            return false;
        }
        let conversation = input.conversation();
        let call = conversation.call_of(self.message, &self.measure.id);
        call.is_some_and(|call| matches!(Effect::of(conversation.part(call)), Effect::Read(_)))
    }

    /// Made once, and then kept with the part's measure for the requests that follow.
    fn preview(&self, input: &PlanInput<'_>) -> Counted {
        let spec = Spec {
            reference: self.measure.reference(),
            limit: size(input),
            recall: input.recall,
        };
        self.measure.memoized((spec.limit, spec.recall), || {
            let part = &input.entries()[self.message].message().parts[self.position];
            Counted::from(preview::preview(&part.text, spec))
        })
    }
}
