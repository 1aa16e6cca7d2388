//! The settings that shape a plan. Shares are of the room: what the system prompt, facts and tools leave.

use serde::Deserialize;

use crate::units::{Count, Share};

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Previews {
    pub above: Share,
    pub step_above: Share,
    pub size: Count,
    /// Tools whose outputs are never previewed; `*` matches anything.
    pub exempt: Vec<String>,
}

impl Default for Previews {
    fn default() -> Self {
        Self { above: Share(0.25), step_above: Share(0.4), size: Count(700), exempt: Vec::new() }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Compaction {
    pub write_at: Share,
    pub trigger: Share,
    pub target: Share,
    pub overview: Share,
    pub overview_limit: Count,
    pub section_limit: Count,
    pub keep_turns: usize,
    pub keep_messages: usize,
}

impl Default for Compaction {
    fn default() -> Self {
        Self {
            write_at: Share(0.7),
            trigger: Share(0.9),
            target: Share(0.42),
            overview: Share(0.2),
            overview_limit: Count(12_000),
            section_limit: Count(2_000),
            keep_turns: 3,
            keep_messages: 5,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Policy<'a> {
    pub previews: &'a Previews,
    pub compaction: &'a Compaction,
    /// User messages after the first reply are an agent's observations.
    pub observations: bool,
}
