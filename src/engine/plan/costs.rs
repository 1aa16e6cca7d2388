//! Counting what the messages in view take of the room.

use super::input::PlanInput;
use crate::engine::state::PlacedRound;
use crate::model::{Level, Replacements, Request, Spans};
use crate::text::tokens::Tokens;

/// The cost of messages under a set of replacements. The fixed part costs nothing here.
pub struct Costs<'a> {
    pub input: &'a PlanInput<'a>,
    pub replacements: &'a Replacements,
    /// Hidden rounds before this message are not shown.
    pub rounds_from: usize,
}

impl Costs<'_> {
    /// The cost of all messages but those that are `gone`.
    pub fn kept(&self, gone: &Spans) -> Tokens {
        self.messages(gone.others(self.input.conversation().len()))
    }

    pub fn messages(&self, indices: impl IntoIterator<Item = usize>) -> Tokens {
        indices.into_iter().map(|index| self.message(index)).sum()
    }

    /// The cost of one message, with the hidden round that stands before it.
    pub fn message(&self, index: usize) -> Tokens {
        let input = self.input;
        let round = self.latest_round(index);
        let inserted = match round {
            Some(placed) if placed.at == index => placed.round.tokens,
            _ => 0,
        };
        let is_replaced = round.is_some_and(|placed| self.stands_in_for(placed, index));
        if is_replaced || input.request.is_fixed(index) {
            return inserted;
        }
        let measure = &input.entries()[index].measure;
        let is_stale = input.drops_reasoning && index < input.stale_before;
        inserted + self.replacements.tokens(index, measure, is_stale)
    }

    /// The last hidden round that is shown before the message at `index`.
    fn latest_round(&self, index: usize) -> Option<&PlacedRound> {
        let rounds = self.input.rounds;
        let earlier = &rounds[..rounds.partition_point(|placed| placed.at <= index)];
        earlier
            .last()
            .filter(|placed| placed.at >= self.rounds_from)
    }

    /// Whether a round holds weir's own copy of the reply that the message at `index` is part of.
    fn stands_in_for(&self, placed: &PlacedRound, index: usize) -> bool {
        placed.round.replaces_reply
            && index < placed.at + self.input.conversation().reply_at(placed.at).len()
    }
}

/// How many attachments are in view.
pub fn attachments(request: &Request, gone: &Spans, replacements: &Replacements) -> usize {
    let entries = &request.conversation.entries;
    let mut count = 0;
    for index in gone.others(entries.len()) {
        for part in &entries[index].measure.parts {
            match replacements.level(index, part) {
                None | Some(Level::Shortened(_)) => count += part.attachments,
                Some(Level::Stub(_) | Level::Gone) => {}
            }
        }
    }
    count
}
