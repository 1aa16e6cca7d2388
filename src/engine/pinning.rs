//! A conversation shows its user's facts as they were when its prefix was set, so that a fact which
//! a model learns meanwhile does not empty the provider's cache.

use std::sync::Arc;

use super::limits::Limits;
use super::state::{PinnedFacts, Snapshot, StoredFacts};
use crate::model::MESSAGE_OVERHEAD;
use crate::text::tokens::Tokens;

/// New facts get one part in this many of what the fixed part leaves.
const ROOM_PER_FRESH: Tokens = 4;
/// Pinned facts stay until the room has shrunk so far that they take one part in this many.
const ROOM_PER_PINNED: Tokens = 2;

type Facts = Option<Arc<PinnedFacts>>;

/// The pinned facts, or else fresh ones. `beyond_fixed` is what the fixed part leaves of the
/// budget.
pub fn in_force(snapshot: &Snapshot, limits: &Limits<'_>, beyond_fixed: Tokens) -> Facts {
    let fits = tokens(&snapshot.pinned_facts) <= beyond_fixed / ROOM_PER_PINNED;
    if fits && !limits.model.refuses_system && are_up_to_date(snapshot) {
        snapshot.pinned_facts.clone()
    } else {
        fresh(snapshot, limits, beyond_fixed)
    }
}

/// The user's facts as they are now.
pub fn fresh(snapshot: &Snapshot, limits: &Limits<'_>, beyond_fixed: Tokens) -> Facts {
    if limits.model.refuses_system {
        return None;
    }
    match &snapshot.facts {
        StoredFacts::Absent => None,
        StoredFacts::Known(profile) => {
            let project = limits.settings.project(&snapshot.tags);
            let block = profile.block(
                project,
                &limits.settings.facts,
                beyond_fixed / ROOM_PER_FRESH,
            )?;
            Some(Arc::new(PinnedFacts(block.into())))
        }
        StoredFacts::Unavailable => {
            let pinned = snapshot.pinned_facts.clone()?;
            (pinned.0.tokens <= beyond_fixed / ROOM_PER_PINNED).then_some(pinned)
        }
    }
}

pub fn tokens(facts: &Facts) -> Tokens {
    facts
        .as_ref()
        .map_or(0, |facts| facts.0.tokens + MESSAGE_OVERHEAD)
}

/// Whether the pinned copy is still stored, and no person has edited the facts since it was made.
fn are_up_to_date(snapshot: &Snapshot) -> bool {
    let Some(previous) = &snapshot.previous else {
        return false;
    };
    let prefix = &previous.prefix;
    let is_edited = match &snapshot.facts {
        StoredFacts::Known(profile) => profile.revision != prefix.facts_revision,
        StoredFacts::Absent => prefix.facts.is_some(),
        StoredFacts::Unavailable => false,
    };
    !is_edited && prefix.facts.is_some() == snapshot.pinned_facts.is_some()
}
