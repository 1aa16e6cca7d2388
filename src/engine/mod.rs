//! Every decision that weir makes about a conversation, as pure functions and state machines.
//! The engine knows no socket, clock, store or wire format. Start at [`decide`].

pub mod agents;
mod decide;
pub mod echo;
pub mod facts;
pub mod limits;
pub mod memory;
pub mod overview;
mod plan;
pub mod preview;
pub mod recall;
pub mod retry;
pub mod settings;
pub mod state;
#[cfg(test)]
mod tests;
pub mod tool_loop;
pub mod tools;

pub use decide::{Decision, NeedsNotes, decide};
