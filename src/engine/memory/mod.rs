//! Memory across chats. Each turn leaves passages in its user's log, and a later request is shown
//! those that bear on it.
//!
//! [`log`] decides what is written, [`query`] and [`ranking`] find it again, [`record`] words it
//! for the model, and [`removal`] decides what an erasure takes.

pub mod addition;
pub mod echoes;
pub mod log;
pub mod meaning;
pub mod passages;
mod procedure;
pub mod query;
pub mod ranking;
pub mod record;
pub mod removal;

pub use passages::{Passage, Voice};
