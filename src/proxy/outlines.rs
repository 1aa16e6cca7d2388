//! Explains a miss of the provider's cache, by saying where a request first differs from the one
//! before it. Only hashes are kept, so a place is named by its number.

use std::sync::Arc;

use moka::sync::Cache;

use crate::engine::carryover::LastRequest;
use crate::engine::forecast::{Forecast, Miss};
use crate::model::Digest;
use crate::text::tokens::Tokens;
use crate::wire::read::Parsed;

/// The memory for outlines. With more, fewer misses lack their place. Chosen by judgement.
const MOST_BYTES: u64 = 4 << 20;
/// A shorter prompt is not cached, and so misses nothing.
const SHORTEST: Tokens = 1024;
const MOST_PIECES: usize = 10_000;

/// The hashes of a fixed part's pieces.
struct Outline {
    system_lines: Vec<Digest>,
    tools: Vec<Digest>,
}

/// The outlines of recent requests, by the digest of their fixed part.
pub struct Outlines(Cache<Digest, Arc<Outline>>);

impl Default for Outlines {
    fn default() -> Self {
        Self(
            Cache::builder()
                .max_capacity(MOST_BYTES)
                .weigher(|_, outline: &Arc<Outline>| outline.bytes())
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
        let key = request.fixed_digest;
        // The outline is kept even on a hit, for the next request to be compared with.
        let own = (request.tokens >= SHORTEST)
            .then(|| self.0.get_with(key, || Arc::new(Outline::of(parsed))));
        let Some((before, miss)) = before.zip(forecast.forwarded.miss) else {
            return String::new();
        };
        if matches!(miss, Miss::History) {
            let number = request.number_of(before.messages.saturating_sub(1));
            return format!("about message {number}");
        }
        let Some((new, old)) = own.zip(self.0.get(&before.fixed_digest)) else {
            return String::new();
        };
        match miss {
            Miss::System => {
                let line = first_changed(&new.system_lines, &old.system_lines);
                format!("line {line} of the system prompt")
            }
            Miss::Tools => format!("tool {} in the list", first_changed(&new.tools, &old.tools)),
            _ => String::new(),
        }
    }
}

impl Outline {
    fn of(parsed: &Parsed) -> Self {
        Self {
            system_lines: hashes(parsed.system_text().lines()),
            tools: hashes(parsed.fields().items("tools").into_iter()),
        }
    }

    fn bytes(&self) -> u32 {
        let pieces = self.system_lines.len() + self.tools.len();
        (128 + size_of::<Digest>() * pieces) as u32
    }
}

fn hashes<'a>(pieces: impl Iterator<Item = &'a str>) -> Vec<Digest> {
    pieces
        .take(MOST_PIECES)
        .map(|piece| Digest::of([piece]))
        .collect()
}

/// The number of the first piece that differs, from 1.
fn first_changed(new: &[Digest], old: &[Digest]) -> usize {
    let unchanged = new.iter().zip(old).take_while(|(new, old)| new == old);
    unchanged.count() + 1
}
