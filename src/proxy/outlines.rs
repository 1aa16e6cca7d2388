//! Says where a request first differs from the one before it. It keeps hashes, and names a place only by its number.

use std::sync::Arc;

use moka::sync::Cache;

use crate::engine::carryover::LastRequest;
use crate::engine::forecast::{Forecast, Miss};
use crate::model::Digest;
use crate::text::tokens::Tokens;
use crate::wire::read::Parsed;

const MOST_BYTES: u64 = 4 << 20;
/// A shorter prompt is not cached, and so misses nothing.
const SHORTEST: Tokens = 1024;
const MOST_PIECES: usize = 10_000;

/// The lines of a system prompt, and the tools.
type Outline = [Vec<Digest>; 2];

/// By the digest of the fixed part.
pub struct Outlines(Cache<Digest, Arc<Outline>>);

impl Default for Outlines {
    fn default() -> Self {
        let weight = |_: &Digest, outline: &Arc<Outline>| {
            (128 + size_of::<Digest>() * (outline[0].len() + outline[1].len())) as u32
        };
        Self(
            Cache::builder()
                .max_capacity(MOST_BYTES)
                .weigher(weight)
                .build(),
        )
    }
}

impl Outlines {
    /// Empty where nothing differs, or where this process did not see the request `before`.
    pub fn first_difference(
        &self,
        parsed: &Parsed,
        before: Option<&LastRequest>,
        forecast: &Forecast,
    ) -> String {
        let request = &parsed.request;
        let outline = || {
            let lines = parsed
                .system_text()
                .lines()
                .take(MOST_PIECES)
                .map(|line| Digest::of([line]))
                .collect();
            Arc::new([
                lines,
                parsed
                    .fields()
                    .items("tools")
                    .into_iter()
                    .take(MOST_PIECES)
                    .map(|tool| Digest::of([tool]))
                    .collect(),
            ])
        };
        let own =
            (request.tokens >= SHORTEST).then(|| self.0.get_with(request.fixed_digest, outline));
        let number = |part: usize| {
            let (new, old) = (&own.as_ref()?[part], self.0.get(&before?.fixed_digest)?);
            Some(
                1 + new
                    .iter()
                    .zip(&old[part])
                    .take_while(|(new, old)| new == old)
                    .count(),
            )
        };
        let place = match forecast.forwarded.miss {
            Some(Miss::System) => number(0).map(|line| format!("line {line} of the system prompt")),
            Some(Miss::Tools) => number(1).map(|tool| format!("tool {tool} in the list")),
            Some(Miss::History) => before.map(|before| {
                format!(
                    "about message {}",
                    request.number_of(before.messages.saturating_sub(1))
                )
            }),
            _ => None,
        };
        place.unwrap_or_default()
    }
}
