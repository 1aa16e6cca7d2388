//! The parts in view that can be shortened.

use crate::engine::plan::input::PlanInput;
use crate::model::{Kind, Level, Part, PartMeasure, Replacement, Replacements, Role, Spans};
use crate::text::tokens::Tokens;

/// Whose text a part is, which decides when it gives way.
#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Class {
    Output,
    /// The model's own words, arguments and reasoning.
    ModelText,
    /// The words of the user or of the app.
    Prompt,
}

/// A part that can be shortened, as it stands now.
#[derive(Clone, Copy)]
pub struct Slot<'a> {
    pub message: usize,
    position: usize,
    pub measure: &'a PartMeasure,
    pub class: Class,
    /// The cost of its text, after any earlier shortening.
    pub tokens: Tokens,
    /// Whether it has lost its attachments already.
    pub is_stub: bool,
}

impl<'a> Slot<'a> {
    pub fn all(input: &PlanInput<'a>, gone: &Spans, replacements: &Replacements) -> Vec<Self> {
        let outputs = input.outputs();
        let mut slots = Vec::new();
        for message in gone.others(input.whole_from) {
            if input.request.is_fixed(message) {
                continue;
            }
            let entry = &input.entries()[message];
            for (position, measure) in entry.measure.parts.iter().enumerate() {
                let class = match (measure.kind, entry.role()) {
                    (kind, _) if outputs.is_output(message, kind) => Class::Output,
                    (Kind::Text, Role::User | Role::System) => Class::Prompt,
                    (Kind::Text | Kind::Call | Kind::Reasoning, _) => Class::ModelText,
                    _ => continue,
                };
                let level = replacements.level(message, measure);
                let tokens = match level {
                    None => measure.text_tokens,
                    Some(Level::Shortened(text) | Level::Stub(text)) => text.tokens,
                    Some(Level::Gone) => continue,
                };
                slots.push(Self {
                    message,
                    position,
                    measure,
                    class,
                    tokens,
                    is_stub: matches!(level, Some(Level::Stub(_))),
                });
            }
        }
        slots
    }

    /// The part as the client sent it. This decodes its message.
    pub fn original(&self, input: &PlanInput<'a>) -> &'a Part {
        &input.entries()[self.message].message().parts[self.position]
    }

    pub fn replaced_by(&self, level: Level) -> Replacement {
        Replacement {
            message: self.message,
            part: self.measure.identity,
            level,
        }
    }
}
