//! Reading a history as an agent wrote it: which words are a person's, and what each step did.
//!
//! The marks of each known agent are data in `crate::agents`. This module applies them.

mod background;
mod effect;
mod habit;
mod messages;
mod outputs;
pub mod speakers;
mod speech;
mod step_index;
mod steps;
mod wrappers;

pub use background::{Unfinished, unfinished};
pub use effect::{Effect, file_name, is_reader, is_rule_file};
pub use messages::{Piece, between_marks, kept_texts, pieces};
pub use outputs::Outputs;
pub use speech::{answer, asks_for_the_app, speech, spoken, without_clock};
pub use step_index::StepIndex;
pub use steps::{NOTICE_TOKENS, Outcome, Step, is_unchanged_notice, steps};
pub use wrappers::beside_sources;
