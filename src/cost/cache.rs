//! How long a provider keeps a prompt.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::{Api, Request};

const HOUR: Duration = Duration::from_hours(1);
/// A cache that seems to last less than this is none.
const SHORTEST: Duration = Duration::from_mins(1);

/// What a model's usage has shown of its cache, in seconds between two requests with the same opening.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(default)]
pub struct Experience {
    longest_hit: Option<u32>,
    /// The two shortest beyond that. One alone may be chance.
    misses: [Option<u32>; 2],
}

impl Experience {
    pub fn learn(&mut self, pause: Duration, was_hit: bool) {
        let seconds = Some(u32::try_from(pause.as_secs()).unwrap_or(u32::MAX));
        if was_hit {
            self.longest_hit = self.longest_hit.max(seconds);
        }
        let mut misses: Vec<_> = self
            .misses
            .into_iter()
            .chain([seconds.filter(|_| !was_hit)])
            .filter(|miss| *miss > self.longest_hit)
            .collect();
        misses.sort_unstable();
        self.misses = [0, 1].map(|nth| misses.get(nth).copied().flatten());
    }

    /// Zero where there is no cache. Too long a guess only misses a saving; too short a one throws a cache away.
    pub fn lifetime(&self, request: &Request) -> Duration {
        let model = request.envelope.model.as_deref().unwrap_or_default();
        let seconds =
            |seconds: Option<u32>| seconds.map(|seconds| Duration::from_secs(seconds.into()));
        let (asked, proven) = (
            request.cache.lifetime,
            seconds(self.longest_hit).unwrap_or_default(),
        );
        let expected = match model {
            // Anthropic keeps to the lifetime that each request asks for.
            _ if model.contains("claude") => asked.unwrap_or(Duration::from_mins(5)),
            _ if model.contains("gpt-") || model.contains("deepseek") => proven.max(24 * HOUR),
            _ if request.api == Api::Messages => {
                proven.max(asked.unwrap_or(Duration::from_mins(5)))
            }
            _ => proven.max(asked.unwrap_or_default()).max(HOUR),
        };
        match seconds(self.misses[1]) {
            Some(missed) if missed < SHORTEST && self.longest_hit.is_none() => Duration::ZERO,
            Some(missed) if missed >= SHORTEST => missed.min(expected),
            _ => expected,
        }
    }
}
