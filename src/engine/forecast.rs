//! What a prompt cache is likely to hold of a request: as weir forwards it, and as the client alone would have sent it.
//! This one estimate serves the decision, the books and `weir replay`.

use std::time::Duration;

use super::limits::{Lesson, Limits};
use super::state::PrefixState;
use crate::model::{Digest, Request, Usage};
use crate::text::tokens::Tokens;

/// What a client's own summary takes.
pub const SUMMARY_TOKENS: Tokens = 3000;
/// Some models cache no shorter prompt.
const SHORTEST_CACHED: Tokens = 4096;

/// Why the cache does not hold a request's history, in the order in which the causes are looked for.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Miss {
    Model,
    System,
    Tools,
    Pause,
    /// weir changed what it shows of the history.
    Compaction,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Prompt {
    pub tokens: Tokens,
    pub cached: Tokens,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Forecast {
    pub forwarded: Prompt,
    pub miss: Option<Miss>,
    /// Since the cache was last used for this conversation, where nothing but that pause can have emptied it.
    pub pause: Option<Duration>,
    /// What it has in common with the request before it, and what it may have with any.
    shared: Tokens,
    fixed: Tokens,
    pub alone: Prompt,
    /// The call in which the client alone would first have had its history summarised.
    pub summary: Option<Prompt>,
    /// What such summaries would have removed by now.
    pub dropped: Tokens,
}

pub fn model_digest(request: &Request) -> Digest {
    Digest::default().with(request.envelope.model.as_deref().unwrap_or_default())
}

/// What has emptied the cache whatever weir does, if it was last used at `used_at`.
pub fn miss(request: &Request, before: &PrefixState, limits: &Limits<'_>, used_at: i64, now: i64) -> Option<Miss> {
    // A state of format 2 does not say.
    let differs = |old: Digest, new: Digest| old != Digest::default() && old != new;
    if differs(before.model, model_digest(request)) {
        Some(Miss::Model)
    } else if differs(before.system_digest, request.system_digest) {
        Some(Miss::System)
    } else if differs(before.fixed_digest, request.fixed_digest) {
        Some(Miss::Tools)
    } else {
        let lifetime = limits.terms.lifetime;
        (used_at > 0 && !lifetime.is_zero() && between(used_at, now) > lifetime).then_some(Miss::Pause)
    }
}

impl Forecast {
    /// For a request of which `tokens` are forwarded, which either `extends` the one before or keeps only its fixed part.
    pub fn of(
        request: &Request,
        before: Option<&PrefixState>,
        limits: &Limits<'_>,
        tokens: Tokens,
        extends: bool,
        now: i64,
    ) -> Self {
        let Some(before) = before else {
            let (forwarded, alone) = (Prompt { tokens, cached: 0 }, Prompt { tokens: request.tokens, cached: 0 });
            return Self { forwarded, alone, ..Self::default() };
        };
        let (fixed, has_cache) = (request.fixed_tokens, !limits.terms.lifetime.is_zero());
        let prompt = |tokens: Tokens, shared: Tokens, miss: Option<Miss>| Prompt {
            tokens,
            cached: if has_cache && miss.is_none() { shared.min(tokens) } else { 0 },
        };
        let [missed, missed_alone] = [before.used_at(), before.at].map(|at| miss(request, before, limits, at, now));
        let earlier = before.received.saturating_sub(before.dropped);
        let is_full = request.tokens.saturating_sub(before.dropped) > limits.of_client_alone(request)
            && earlier > fixed + 2 * SUMMARY_TOKENS;
        let dropped = if is_full { before.received - fixed - SUMMARY_TOKENS } else { before.dropped };
        Self {
            forwarded: prompt(tokens, if extends { before.forwarded } else { fixed }, missed),
            miss: missed.or((!extends).then_some(Miss::Compaction)),
            // In a shorter history, a hit may be one of a system prompt that others share.
            pause: (extends
                && matches!(missed, None | Some(Miss::Pause))
                && before.forwarded > SHORTEST_CACHED.max(fixed + fixed / 4))
            .then(|| between(before.used_at(), now)),
            shared: before.forwarded.min(tokens),
            fixed,
            alone: match is_full {
                true => prompt(request.tokens.saturating_sub(dropped), fixed, None),
                false => prompt(request.tokens.saturating_sub(dropped), earlier, missed_alone),
            },
            summary: is_full.then(|| prompt(earlier, earlier, missed_alone)),
            dropped,
        }
    }

    /// What the usage of the request teaches about the cache's lifetime.
    pub fn lesson(&self, usage: &Usage) -> Option<Lesson> {
        let cached = usage.cached as f64 / usage.input.max(1) as f64 * self.forwarded.tokens as f64;
        let was_hit = 2.0 * cached > (self.fixed + self.shared) as f64;
        self.pause.filter(|_| usage.tells_of_cache).map(|pause| Lesson::Cache { pause, was_hit })
    }
}

fn between(earlier: i64, later: i64) -> Duration {
    Duration::from_millis(later.saturating_sub(earlier).try_into().unwrap_or(0))
}
