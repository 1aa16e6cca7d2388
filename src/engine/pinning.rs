//! A conversation shows its user's facts as they were when it last set its prefix.

use std::sync::Arc;

use crate::engine::limits::Limits;
use crate::engine::state::{PinnedFacts, Snapshot, StoredFacts};
use crate::model::FRAME_TOKENS;
use crate::text::tokens::Tokens;

type Facts = Option<Arc<PinnedFacts>>;

/// The pinned facts, unless a person has edited them, or the pinned copy is gone or no longer fits.
/// `left` is what the fixed part leaves of the budget.
pub fn in_force(snapshot: &Snapshot, limits: &Limits<'_>, left: Tokens) -> Facts {
    let pinned = &snapshot.pinned_facts;
    let holds = snapshot.prefix.is_some_and(|prefix| {
        let is_edited = match &snapshot.facts {
            StoredFacts::Known(profile) => profile.revision != prefix.facts_revision,
            StoredFacts::Absent => prefix.facts.is_some(),
            StoredFacts::Unavailable => false,
        };
        !is_edited
            && !limits.model.refuses_system
            && prefix.facts.is_some() == pinned.is_some()
            && tokens(pinned) <= left / 2
    });
    if holds {
        pinned.clone()
    } else {
        fresh(snapshot, limits, left)
    }
}

/// The user's facts as they are now, in at most a quarter of `left`.
pub fn fresh(snapshot: &Snapshot, limits: &Limits<'_>, left: Tokens) -> Facts {
    match &snapshot.facts {
        _ if limits.model.refuses_system => None,
        StoredFacts::Known(profile) => profile
            .block(
                limits.settings.project(&snapshot.tags),
                &limits.settings.facts,
                left / 4,
            )
            .map(|block| Arc::new(PinnedFacts(block.into()))),
        StoredFacts::Absent => None,
        StoredFacts::Unavailable => snapshot
            .pinned_facts
            .clone()
            .filter(|facts| facts.0.tokens <= left / 2),
    }
}

pub fn tokens(facts: &Facts) -> Tokens {
    facts
        .as_ref()
        .map_or(0, |facts| facts.0.tokens + FRAME_TOKENS)
}
