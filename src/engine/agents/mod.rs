//! What agent programs put into a user's message, and what their tools do, by the habits in their profiles.

mod messages;
mod speech;
mod steps;
mod wrappers;

pub use messages::{Piece, is_observation, kept_texts, own_words, pieces};
pub use speech::{answer, asks_for_the_app, spoken, without_clock};
pub use steps::{
    Effect, NOTICE_TOKENS, Outcome, Step, is_reader, is_rule_file, is_unchanged_notice, steps,
};

/// A regular expression in which `{}` stands for any of one kind of habit.
macro_rules! habit {
    ($form:literal, $($kind:ident).+) => {
        crate::text::pattern!(&format!($form, super::any_of(|habits| habits.$($kind).+)))
    };
}
use habit;

fn any_of(kind: impl Fn(&crate::agents::habits::Habits) -> &[&str]) -> String {
    format!(
        "(?:{})",
        crate::agents::all_habits()
            .flat_map(|habits| kind(habits).to_vec())
            .collect::<Vec<_>>()
            .join("|")
    )
}
