//! The overview: the text that stands for the messages that a compaction removed.
//!
//! [`Excerpts`] gathers all that could be quoted, once for a compaction. The planner asks it how
//! much room it wants at each cut, and in the end has it compose the text. Room goes to these, in
//! this order:
//!
//! | Kind | File |
//! |---|---|
//! | Standing text, word for word | `standing` |
//! | The user's words, and what came with them | `dialogue`, `wrappings` |
//! | Notes that a model wrote | `notes`; `prompt` and `transcript` are its input |
//! | Work that is still running in the background | `step_list` |
//! | Lists that a tool printed | `lists` |
//! | The step list: files changed, steps with an effect, reads | `step_list`, `actions` |
//! | Names that the model used | `names` |
//! | The assistant's conclusions and findings | `dialogue` |
//!
//! The first two are the *core*, which gives way last. The rest is the *record*.
//!
//! Unless its comment says otherwise, a number in this module was chosen by judgement.

mod actions;
mod compose;
mod dialogue;
mod excerpts;
mod folder;
mod framing;
mod layout;
mod lists;
mod names;
mod notes;
pub mod prompt;
mod quotes;
mod standing;
mod step_list;
#[cfg(test)]
pub mod test_history;
#[cfg(test)]
mod tests;
pub mod transcript;
mod wrappings;

pub use excerpts::{Excerpts, Size, notes_limit, record_limit};
pub use framing::{Removal, STUB_TOKENS, reference, stub};
pub use notes::{Answer, Notes};
