//! Passages that were added to a user's message. A conversation keeps only their ids, so a passage
//! that is deleted leaves no copy.

use jiff::tz::Offset;
use serde::{Deserialize, Serialize};

use super::{Passage, record};
use crate::model::{Counted, Digest, MESSAGE_OVERHEAD};
use crate::text::tokens::Tokens;

/// The passages that were added to one message.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Addition {
    pub message: usize,
    /// Names the history up to and with that message.
    pub link: Digest,
    pub passages: Vec<i64>,
    /// When they were added, in Unix milliseconds. The text gives this as today.
    pub at: i64,
    /// The user's distance from UTC at that time, in seconds.
    #[serde(default)]
    pub zone: i32,
    /// A digest of the text as the latest request had it.
    pub shown: Digest,
    #[serde(skip)]
    pub text: Option<Counted>,
}

impl Addition {
    /// Writes the text from the passages that the log still has. Returns whether the text differs
    /// from the one that was shown last.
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
        let has_changed = shown != self.shown;
        self.shown = shown;
        has_changed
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
        .map(|(_, text)| text.tokens + MESSAGE_OVERHEAD)
        .sum()
}
