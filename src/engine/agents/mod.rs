//! The habits of agent programs: what they put into a user's message, and what their tools do.
//! Nothing else in the engine knows a client by its tags or its tools' names.

mod messages;
mod steps;

pub use messages::{Piece, own_words, pieces};
pub use steps::{Effect, KEPT_TOOLS, Outcome, Step, is_reader, is_unchanged_notice, steps};
