//! Memory across chats: what a turn leaves in the log, and what of the log a request is shown.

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

use serde::{Deserialize, Serialize};

use crate::model::{Reference, Tags};

/// A few sentences of one turn, in the words in which they were said.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Passage {
    /// Sorts by time.
    pub id: i64,
    /// Of its words. Passages that say the same share it.
    pub reference: Reference,
    pub conversation: String,
    /// The chat, as far as weir can tell: two that open on the same small talk may share a conversation.
    pub thread: String,
    /// Its place in the thread.
    pub position: i64,
    /// Unix milliseconds, as is `used_at`.
    pub at: i64,
    pub voice: Voice,
    /// Empty outside a group chat.
    pub speaker: String,
    pub tags: Tags,
    pub text: String,
    /// How often it was shown or read, and when last; 0 for never.
    pub uses: i64,
    pub used_at: i64,
    /// When it was imported, which retention counts from; 0 for a chat that weir saw.
    pub imported_at: i64,
    /// The passages and facts that it was recorded as quoting. Only a reply that format 3 stored has
    /// any, since quotes are now left out of a reply.
    pub sources: Vec<Reference>,
}

impl Passage {
    /// The number of its message in the thread.
    pub fn message(&self) -> i64 {
        self.position / passages::POSITIONS as i64
    }
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Voice {
    #[default]
    User,
    Assistant,
    /// A how-to, drawn from a run with tools.
    Procedure,
}

impl Voice {
    pub fn name(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Assistant => "assistant",
            Self::Procedure => "procedure",
        }
    }

    pub fn named(name: &str) -> Self {
        [Self::Assistant, Self::Procedure]
            .into_iter()
            .find(|voice| voice.name() == name)
            .unwrap_or_default()
    }
}
