//! The settings of a replay, which reads no variables and calls no upstream.

use crate::config::{DraftRoute, Sources, Upstream};

/// Sources that always give a route, and need no key.
pub fn offline_sources() -> Sources {
    Sources {
        fallback_routes: vec![DraftRoute::to(Upstream::nowhere())],
        ignores_variables: true,
        tolerates_missing_keys: true,
        ..Sources::default()
    }
}
