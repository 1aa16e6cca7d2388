//! Every decision that weir makes about a conversation.

pub mod facts;
pub mod overview;
pub mod plan;
pub mod preview;
pub mod recall;
