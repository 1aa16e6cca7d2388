//! What a prompt cache is likely to hold of a request: as weir forwards it, and as the client alone would have sent it.
//! This one estimate serves the decision, the books and `weir replay`.

use std::time::Duration;

use super::limits::{Lesson, Limits};
use super::state::PrefixState;
use crate::cost::expected_usage;
use crate::model::{Digest, Request, Usage};
use crate::text::tokens::Tokens;

/// What a client's own summary takes.
pub const SUMMARY_TOKENS: Tokens = 3000;
/// Some models cache no shorter prompt.
const SHORTEST_CACHED: Tokens = 4096;
/// Providers cache in blocks, and count in their own way. A shortfall within these tokens and this share is no miss.
const SLACK: (f64, f64) = (1024.0, 0.05);
/// A usage that differs more from weir's count is not about the same prompt.
const LIKELY_SCALES: std::ops::Range<f64> = 0.4..3.0;

/// Why the cache does not hold a request's history, in the order in which the causes are looked for.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Miss {
    Model,
    System,
    Tools,
    Pause,
    /// weir changed what it shows of the history.
    Compaction,
    /// The client changed an earlier message.
    History,
}

/// A request on one side: with weir, or without. In weir's own count.
#[derive(Clone, Copy, Debug, Default)]
pub struct Prompt {
    pub tokens: Tokens,
    pub cached: Tokens,
    /// What it has in common with the request before it.
    pub shared: Tokens,
    /// What of it is not new, and would be cached if nothing had changed.
    pub old: Tokens,
    pub miss: Option<Miss>,
    /// Its history was replaced, on this side alone.
    pub is_cut: bool,
    /// Its cache was kept alive, on this side alone.
    pub is_warmed: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Forecast {
    pub forwarded: Prompt,
    pub alone: Prompt,
    /// The call in which the client alone would first have had its history summarised.
    pub summary: Option<Prompt>,
    /// What such summaries would have removed by now.
    pub dropped: Tokens,
    /// Since the cache was last used for this conversation, where nothing but that pause can have emptied it.
    pause: Option<Duration>,
    fixed: Tokens,
    /// The provider's count for each token of weir's, as far as that is known.
    scale: f64,
    /// The client asks for a cache whose writes cost extra.
    pub is_dearer: bool,
}

pub fn model_digest(request: &Request) -> Digest {
    Digest::default().with(request.envelope.model.as_deref().unwrap_or_default())
}

/// What has emptied the cache whatever weir does, if it was last used at `used_at`.
pub fn miss(
    request: &Request,
    before: &PrefixState,
    limits: &Limits<'_>,
    used_at: i64,
    now: i64,
) -> Option<Miss> {
    // A state of format 2 does not say.
    let differs = |old: Digest, new: Digest| old != Digest::default() && old != new;
    if differs(before.model, model_digest(request)) {
        Some(Miss::Model)
    } else if before.model != Digest::default() && before.system_digest != request.system_digest {
        Some(Miss::System)
    } else if before.at > 0 && before.fixed_digest != request.fixed_digest {
        Some(Miss::Tools)
    } else {
        let lifetime = limits.terms.lifetime;
        (used_at > 0 && !lifetime.is_zero() && between(used_at, now) > lifetime)
            .then_some(Miss::Pause)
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
        let (conversation, fixed) = (&request.conversation, request.fixed_tokens);
        let [forwarded, alone] = [tokens, request.tokens].map(|tokens| Prompt {
            tokens,
            ..Prompt::default()
        });
        let first = Self {
            forwarded,
            alone,
            fixed,
            scale: limits.model.scale(),
            is_dearer: request.cache.is_dearer,
            ..Self::default()
        };
        let Some(before) = before else { return first };
        let last_reply = conversation
            .request_lengths()
            .nth(1)
            .unwrap_or(conversation.len());
        let new = conversation.tokens(last_reply..conversation.len());
        // The latest request that this one repeats whole is not the one that its last reply answered.
        let is_edited = before.received + new < request.tokens
            && before.messages > 0
            && before.messages < last_reply;
        let own_fixed = request.own_fixed_tokens();
        let prompt =
            |tokens: Tokens, shared: Tokens, miss: Option<Miss>, is_cut: bool, fixed: Tokens| {
                let shared = if is_cut { fixed } else { shared }.min(tokens);
                let cached = if miss.is_some() || limits.terms.lifetime.is_zero() {
                    0
                } else {
                    shared
                };
                let miss = miss
                    .or(is_cut.then_some(Miss::Compaction))
                    .or(is_edited.then_some(Miss::History));
                Prompt {
                    tokens,
                    cached,
                    shared,
                    old: tokens.saturating_sub(new),
                    miss,
                    is_cut,
                    is_warmed: false,
                }
            };
        let [missed, missed_alone] =
            [before.used_at(), before.at].map(|at| miss(request, before, limits, at, now));
        let earlier = before.received.saturating_sub(before.dropped);
        let is_full = request.tokens.saturating_sub(before.dropped)
            > limits.of_client_alone(request)
            && earlier > own_fixed + 2 * SUMMARY_TOKENS;
        let dropped = if is_full {
            before.received - own_fixed - SUMMARY_TOKENS
        } else {
            before.dropped
        };
        // In a shorter history, a hit may be one of a system prompt that others share.
        let is_telling =
            extends && !is_edited && before.forwarded > SHORTEST_CACHED.max(fixed + fixed / 4);
        Self {
            forwarded: Prompt {
                is_warmed: missed != missed_alone,
                ..prompt(tokens, before.forwarded, missed, !extends, fixed)
            },
            alone: prompt(
                request.tokens.saturating_sub(dropped),
                earlier,
                missed_alone.filter(|_| !is_full),
                is_full,
                own_fixed,
            ),
            summary: is_full.then(|| prompt(earlier, earlier, missed_alone, false, own_fixed)),
            dropped,
            pause: (is_telling && matches!(missed, None | Some(Miss::Pause)))
                .then(|| between(before.used_at(), now)),
            ..first
        }
    }

    /// In the provider's count.
    pub fn expected(&self, prompt: &Prompt, output: Tokens) -> Usage {
        let [input, cached] =
            [prompt.tokens, prompt.cached].map(|tokens| (tokens as f64 * self.scale) as Tokens);
        expected_usage(self.is_dearer, input, cached, output)
    }

    /// The provider's count for each token of `prompt`, where `usage` says that and what was cached.
    fn scale_of(prompt: &Prompt, usage: &Usage) -> Option<f64> {
        Some(usage.input as f64 / prompt.tokens.max(1) as f64)
            .filter(|scale| usage.tells_of_cache && LIKELY_SCALES.contains(scale))
    }

    fn was_hit(&self, prompt: &Prompt, usage: &Usage, scale: f64) -> bool {
        2.0 * usage.cached as f64 > (self.fixed + prompt.shared) as f64 * scale
    }

    /// The input of `sent` as it was `reported`, and that of `other` as it would have been. What befell the cache on
    /// the one side would have befallen it on the other, unless that side brought it about.
    pub fn compare(&self, sent: &Prompt, reported: Option<&Usage>, other: &Prompt) -> [Usage; 2] {
        let Some((usage, scale)) =
            reported.and_then(|usage| Some((usage, Self::scale_of(sent, usage)?)))
        else {
            return [sent, other].map(|prompt| self.expected(prompt, 0));
        };
        let scaled = |tokens: Tokens| (tokens as f64 * scale).round() as Tokens;
        let cached = match (sent.is_cut, other.is_cut) {
            _ if sent.is_warmed || other.is_warmed => scaled(other.cached),
            (true, _) => scaled(other.cached).max(usage.cached),
            (_, true) => scaled(self.fixed).min(usage.cached),
            _ if self.was_hit(sent, usage, scale) => {
                (usage.cached + scaled(other.shared)).saturating_sub(scaled(sent.shared))
            }
            _ => usage.cached,
        };
        let mut mirrored =
            expected_usage(usage.written_for_long > 0, scaled(other.tokens), cached, 0);
        if usage.written == 0 {
            (mirrored.written, mirrored.written_for_long) = (0, 0);
        }
        let sent_input = Usage {
            output: 0,
            ..*usage
        };
        [
            sent_input,
            if (mirrored.input, mirrored.cached) == (usage.input, usage.cached) {
                sent_input
            } else {
                mirrored
            },
        ]
    }

    /// How many of the provider's tokens in `usage` could have been read from the cache, and were not.
    pub fn missed(prompt: &Prompt, usage: &Usage) -> Option<Tokens> {
        let is_changed = prompt.is_cut || prompt.miss == Some(Miss::History);
        let old = if is_changed {
            prompt.old
        } else {
            prompt.shared
        } as f64
            * usage.input as f64
            / prompt.tokens.max(1) as f64;
        let missed = old - usage.cached as f64;
        (missed > SLACK.0.max(SLACK.1 * old)).then_some(missed as Tokens)
    }

    /// What the usage of the forwarded request teaches about the cache's lifetime.
    pub fn lesson(&self, usage: &Usage) -> Option<Lesson> {
        let was_hit = self.was_hit(
            &self.forwarded,
            usage,
            Self::scale_of(&self.forwarded, usage)?,
        );
        Some(Lesson::Cache {
            pause: self.pause?,
            was_hit,
        })
    }
}

/// Of two times in Unix milliseconds. Zero where the clock has gone back.
pub fn between(earlier: i64, later: i64) -> Duration {
    Duration::from_millis(later.saturating_sub(earlier).try_into().unwrap_or(0))
}
