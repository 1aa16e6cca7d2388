//! A conversation shows its user's facts as they were when it last laid down its prefix.

use std::sync::Arc;

use super::exchange::{Exchange, Facts};
use super::trail::PinnedFacts;
use crate::model::FRAME_TOKENS;
use crate::text::tokens::Tokens;

impl Exchange {
    /// A person has edited the facts, or the pinned copy is gone or no longer fits.
    pub fn facts_are_outdated(&self, left: Tokens) -> bool {
        let pins = &self.state.trail.pins;
        let is_edited = match &self.facts {
            Facts::Known(profile) => profile.revision != pins.facts_revision,
            Facts::Absent => pins.facts.is_some(),
            Facts::Unavailable => false,
        } || self.model.refuses_system;
        is_edited || pins.facts.is_some() != self.state.facts.is_some() || facts_tokens(&self.state.facts) > left / 2
    }

    /// The user's facts as they are now, in at most a quarter of what the system prompt and the tools leave.
    pub fn fresh_facts(&self, left: Tokens) -> Option<Arc<PinnedFacts>> {
        match &self.facts {
            _ if self.model.refuses_system => None,
            Facts::Known(profile) => {
                profile.block(&self.arrival.route.facts, left / 4).map(|block| Arc::new(PinnedFacts(block.into())))
            }
            Facts::Absent => None,
            Facts::Unavailable => self.state.facts.clone().filter(|facts| facts.0.tokens <= left / 2),
        }
    }

    pub fn pin_facts(&mut self, facts: Option<Arc<PinnedFacts>>) {
        let is_new = facts.as_ref().map(Arc::as_ptr) != self.state.facts.as_ref().map(Arc::as_ptr);
        let key = facts.as_ref().map(|facts| self.chain[0].with(&facts.0.text));
        if let (Some(key), Some(facts), true) = (key, &facts, is_new && self.stores()) {
            self.arrival.app.store.put(&Arc::new(self.origin.owner.pinned_facts()), key, facts.clone());
        }
        if let Facts::Known(profile) = &self.facts {
            self.state.trail.pins.facts_revision = profile.revision;
        }
        (self.state.trail.pins.facts, self.state.facts) = (key, facts);
    }
}

pub fn facts_tokens(facts: &Option<Arc<PinnedFacts>>) -> Tokens {
    facts.as_ref().map_or(0, |facts| facts.0.tokens + FRAME_TOKENS)
}
