//! Some servers, such as Mistral's, open each reply with the request's prefill. After a hidden
//! round they do so again, and a client that streams has to get it only once.

use crate::json;

#[derive(Default)]
pub struct Echo {
    prefill: String,
    /// An earlier round has given the client the prefill.
    was_shown: bool,
    /// The text of this round, for as long as it may be the prefill.
    held: Option<String>,
}

impl Echo {
    pub fn of(prefill: String) -> Self {
        Self {
            prefill,
            ..Self::default()
        }
    }

    /// Takes the whole text of a round that has ended.
    pub fn end_round(&mut self, text: &str) {
        self.was_shown |= !self.prefill.is_empty() && text.starts_with(&self.prefill);
        self.held = self.was_shown.then(String::new);
    }

    /// Whether a round said nothing but the prefill.
    pub fn is_all_of(&self, text: &str) -> bool {
        !self.prefill.is_empty() && text.trim_end() == self.prefill.trim_end()
    }

    /// The JSON string that the client gets for the next `piece`. `None` for the piece itself.
    pub fn replace(&mut self, piece: &str) -> Option<String> {
        let text = self.held.take()? + &json::string(piece).unwrap_or_default();
        if let Some(rest) = text.strip_prefix(&self.prefill) {
            Some(json::quote(rest))
        } else if self.prefill.starts_with(&text) {
            self.held = Some(text);
            Some(json::quote(""))
        } else {
            Some(json::quote(&text))
        }
    }
}
