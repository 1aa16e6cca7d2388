//! A client's request.

use std::sync::Arc;

use serde::Deserialize;

use super::{Catalog, Conversation, Digest};
use crate::text::tokens::Tokens;

/// Their numbers are stored, so new ones are added at the end.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Api {
    #[default]
    Chat,
    Responses,
    Messages,
    Ollama,
    Gemini,
}

impl Api {
    pub const ALL: [Self; 5] = [
        Self::Chat,
        Self::Responses,
        Self::Messages,
        Self::Ollama,
        Self::Gemini,
    ];
}

pub struct Request {
    pub api: Api,
    pub envelope: Envelope,
    pub conversation: Conversation,
    /// The messages of the conversation that belong to the fixed part, in order.
    pub fixed_messages: Vec<usize>,
    /// How many of the client's messages stand before the conversation.
    pub leading_messages: usize,
    /// What the fixed part costs, wherever in the request it stands.
    pub fixed_tokens: Tokens,
    /// What the client sent, in all.
    pub tokens: Tokens,
    pub cache: AskedCache,
    pub system_digest: Digest,
    /// Of the system prompt and the tools.
    pub fixed_digest: Digest,
    /// Of the client's list of tools.
    pub tools_digest: Digest,
    pub tools_tokens: Tokens,
    /// Those of them that weir defers. They are no longer in the fixed part.
    pub catalog: Option<Arc<Catalog>>,
}

impl Request {
    pub fn defers(&self, tool: &str) -> bool {
        self.catalog
            .as_ref()
            .is_some_and(|catalog| catalog.get(tool).is_some())
    }

    /// The fixed part as the client sent it.
    pub fn own_fixed_tokens(&self) -> Tokens {
        self.fixed_tokens + self.catalog.as_ref().map_or(0, |catalog| catalog.saved)
    }

    /// A message's number among all that the client sent, from 1.
    pub fn number_of(&self, message: usize) -> usize {
        self.leading_messages + message + 1
    }

    pub fn is_fixed(&self, message: usize) -> bool {
        self.fixed_messages.binary_search(&message).is_ok()
    }
}

/// What a request asks of the provider's cache.
#[derive(Clone, Copy, Debug, Default)]
pub struct AskedCache {
    /// `None` for the provider's default.
    pub lifetime: Option<std::time::Duration>,
    /// Writes cost extra for that lifetime.
    pub is_dearer: bool,
}

/// What a request says besides its messages.
#[derive(Clone, Debug, Default)]
pub struct Envelope {
    pub model: Option<String>,
    pub user: Option<String>,
    pub stream: bool,
    pub max_output: Option<Tokens>,
    /// The names of the client's tools, wherever it declares them; empty for a tool without one.
    pub tools: Vec<String>,
    /// How many of them are not in the prompt until something loads them.
    pub deferred_tools: usize,
    /// How many tools its format takes, where that is known.
    pub most_tools: Option<usize>,
    /// The client has a tool search of its own.
    pub defers_tools: bool,
    /// The provider runs one of them itself.
    pub has_hosted_tools: bool,
    /// The provider adds to the prompt what weir cannot count: a built-in tool's description, or a stored prompt.
    pub has_unseen_input: bool,
    /// The model must call a tool.
    pub forces_tool: bool,
    /// The model may call no tool, or only those that the request names.
    pub pins_tool_choice: bool,
    /// The reply has a form of its own, such as JSON or speech, which does not mix with a job.
    pub wants_structure: bool,
    /// Something else keeps weir's tools out, such as several choices, speech or a grammar.
    pub excludes_tools: bool,
    /// It may have no system prompt, so facts have no place.
    pub excludes_system: bool,
    /// The window that it asks the model to be loaded with.
    pub window: Option<Tokens>,
    /// The upstream keeps the reply, and a later request may continue it.
    pub is_kept: bool,
    /// The history is on the upstream's side.
    pub is_continuation: bool,
    /// The reply that the request continues, by the id that the client knows.
    pub continues: Option<String>,
}

/// One of weir's own tools.
#[derive(Debug)]
pub struct Tool {
    pub name: &'static str,
    pub description: &'static str,
    /// A JSON schema.
    pub parameters: &'static str,
}
