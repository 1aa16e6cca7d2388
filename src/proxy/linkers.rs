//! The owners whose apps have lately continued a stored reply by its id.
//!
//! weir keeps every request of these owners, to rebuild a history from. Of all others it keeps only
//! a conversation's first request, which is enough to notice that they link.

use std::time::Duration;

use moka::sync::Cache;

use crate::state::chains::Chains;

const MOST_OWNERS: u64 = 100_000;
const KEPT_FOR: Duration = Duration::from_hours(7 * 24);

pub struct Linkers(Cache<Chains, ()>);

impl Default for Linkers {
    fn default() -> Self {
        Self(
            Cache::builder()
                .max_capacity(MOST_OWNERS)
                .time_to_idle(KEPT_FOR)
                .build(),
        )
    }
}

impl Linkers {
    pub fn add(&self, owner: Chains) {
        self.0.insert(owner, ());
    }

    pub fn has(&self, owner: &Chains) -> bool {
        // A `get` counts as a use, which `contains_key` does not.
        self.0.get(owner).is_some()
    }
}
