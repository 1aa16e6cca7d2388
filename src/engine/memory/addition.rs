//! Passages that were added to a user's message. A conversation keeps only their ids, so a passage that is deleted
//! leaves no copy.

use jiff::tz::Offset;
use serde::{Deserialize, Serialize};

use super::{Passage, record};
use crate::model::{Counted, Digest, FRAME_TOKENS};
use crate::text::tokens::Tokens;

/// What was added to one message.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Addition {
    pub message: usize,
    /// Names the history up to and with that message.
    pub link: Digest,
    pub passages: Vec<i64>,
    pub at: i64,
    /// The user's distance from UTC at that time, in seconds.
    #[serde(default)]
    pub zone: i32,
    /// Of the text as the latest request had it.
    pub shown: Digest,
    #[serde(skip)]
    pub text: Option<Counted>,
}

impl Addition {
    /// Writes the text from those of its passages that the log still has. Returns whether that changes it.
    pub fn restore(&mut self, log: &[Passage]) -> bool {
        let own: Vec<Passage> = log
            .iter()
            .filter(|passage| self.passages.contains(&passage.id))
            .cloned()
            .collect();
        let zone = Offset::from_seconds(self.zone).unwrap_or(Offset::UTC);
        self.text = (!own.is_empty()).then(|| record::render(&own, self.at, zone).into());
        let shown = self
            .text
            .as_ref()
            .map(|text| Digest::of([&*text.text]))
            .unwrap_or_default();
        std::mem::replace(&mut self.shown, shown) != shown
    }
}

/// Each text with the index of its message.
pub fn texts(additions: &[Addition]) -> Vec<(usize, Counted)> {
    additions
        .iter()
        .filter_map(|addition| Some((addition.message, addition.text.clone()?)))
        .collect()
}

pub fn tokens(texts: &[(usize, Counted)]) -> Tokens {
    texts
        .iter()
        .map(|(_, text)| text.tokens + FRAME_TOKENS)
        .sum()
}
