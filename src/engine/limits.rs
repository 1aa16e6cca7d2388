//! What bounds one request: the route's settings, what is known of the model, and what it has run into so far.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::settings::Settings;
use crate::cost::Terms;
use crate::cost::cache::Experience;
use crate::model::{Api, Request};
use crate::text::tokens::Tokens;

/// More than any request has, and small enough to add to. It holds where nothing else bounds one.
const LARGEST_BUDGET: Tokens = 1 << 31;
/// The counts of a model that the upstream counts higher are scaled by at most this.
const LARGEST_SCALE: f64 = 2.0;
/// Where weir cuts by price, previews, the overview and the kept steps are sized as for this much room.
const AUTO_BASE: Tokens = 32_000;
/// Where Claude Code, and Codex, summarise a history by themselves.
const CLIENTS_LIMITS: [(&str, Tokens); 2] = [("claude", 165_000), ("gpt-", 245_000)];

#[derive(Clone, Copy)]
pub struct Limits<'a> {
    pub settings: &'a Settings,
    pub model: ModelProfile,
    pub retry: RetryLimits,
    pub terms: Terms,
    /// Held free for the hidden round in progress.
    pub reserve: Tokens,
}

/// What the upstream's refusals of this request have ruled out.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct RetryLimits {
    pub input: Option<Tokens>,
    pub attachments: Option<usize>,
    /// Counts toward the refusals after which a conversation does without weir's tools. Any at all rules them out now.
    pub tool_refusals: u8,
    /// All signed reasoning so far is void.
    pub without_reasoning: bool,
}

/// What weir has learned about a model: its window, how it counts, and what it refuses.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct ModelProfile {
    /// From the upstream's list of models.
    listed_window: Option<Tokens>,
    /// From an overflow error.
    refused_window: Option<Tokens>,
    /// From an overflow error that gave no number, in weir's own count.
    input_limit: Option<Tokens>,
    /// By how many percent the upstream counts higher than weir.
    surcharge: u8,
    /// A bit for each [`Api`]: a model may take tools on one and not on another.
    apis_without_tools: u32,
    /// It has no system role, so facts have no place.
    pub refuses_system: bool,
    /// It refuses a tool call whose reasoning was dropped.
    pub needs_reasoning: bool,
    /// A request has waited for the list once, so that no other needs to.
    pub has_been_listed: bool,
    pub cache: Experience,
    /// When the first of this was learned, in Unix milliseconds.
    pub since: i64,
}

/// One thing learned. It changes only its own part of a profile, so that lessons never undo each other.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Lesson {
    ListedWindow(Tokens),
    Listed,
    Window(Tokens),
    InputLimit(Tokens),
    Scale {
        counted: Tokens,
        reported: Tokens,
    },
    /// Whether the cache still held a prompt after this pause.
    Cache {
        pause: Duration,
        was_hit: bool,
    },
    RefusesTools(Api),
    RefusesSystem,
    NeedsReasoning(bool),
}

impl ModelProfile {
    pub fn new(since: i64) -> Self {
        Self {
            since,
            ..Self::default()
        }
    }

    pub fn window(&self) -> Option<Tokens> {
        self.listed_window
            .into_iter()
            .chain(self.refused_window)
            .min()
    }

    pub fn refuses_tools(&self, api: Api) -> bool {
        self.apis_without_tools & 1 << api as u32 != 0
    }

    pub fn learn(&mut self, lesson: Lesson) {
        match lesson {
            Lesson::ListedWindow(window) => {
                // A server that was restarted with another window voids what its errors taught.
                if self
                    .listed_window
                    .replace(window)
                    .is_some_and(|listed| listed != window)
                {
                    (self.refused_window, self.input_limit) = (None, None);
                }
            }
            Lesson::Listed => self.has_been_listed = true,
            Lesson::Window(window) => self.refused_window = Some(window),
            Lesson::InputLimit(limit) => self.input_limit = Some(limit),
            Lesson::Scale { counted, reported } => {
                let ratio = (reported as f64 / counted.max(1) as f64).clamp(1.0, LARGEST_SCALE);
                let surcharge = ((ratio - 1.0) * 100.0).ceil() as u8;
                // It rises at once, since too low a scale overflows, and falls slowly, so that the budget does not flutter.
                if surcharge > self.surcharge {
                    self.surcharge = surcharge;
                } else if surcharge + 5 < self.surcharge {
                    self.surcharge -= 1;
                }
            }
            Lesson::Cache { pause, was_hit } => self.cache.learn(pause, was_hit),
            Lesson::RefusesTools(api) => self.apis_without_tools |= 1 << api as u32,
            Lesson::RefusesSystem => self.refuses_system = true,
            Lesson::NeedsReasoning(needs) => self.needs_reasoning = needs,
        }
    }

    /// The upstream's count for each token of weir's.
    pub fn scale(&self) -> f64 {
        1.0 + f64::from(self.surcharge) / 100.0
    }
}

impl<'a> Limits<'a> {
    pub fn new(settings: &'a Settings, model: ModelProfile) -> Self {
        Self {
            settings,
            model,
            retry: RetryLimits::default(),
            terms: Terms::USUAL,
            reserve: 0,
        }
    }

    /// With the prices of `tariff`, and the lifetime that the route gives or the model has shown.
    pub fn priced(self, request: &Request, tariff: &crate::cost::Tariff) -> Self {
        // A route that gives no time at all means that every request finds the cache cold.
        let given = self
            .settings
            .cache_lifetime
            .map(|given| given.max(Duration::from_nanos(1)));
        let lifetime = given.unwrap_or_else(|| self.model.cache.lifetime(request));
        Self {
            terms: Terms::of(request, tariff, lifetime),
            ..self
        }
    }

    /// What the shares in the settings are taken of.
    pub fn base(&self, room: Tokens) -> Tokens {
        if self.settings.policy.cuts_by_price() {
            room.min(self.unscaled(AUTO_BASE))
        } else {
            room
        }
    }

    /// The input past which the client would have compacted by itself. It could have sent whatever weir may forward.
    pub fn of_client_alone(&self, request: &Request) -> Tokens {
        let model = request.envelope.model.as_deref().unwrap_or_default();
        let usual = CLIENTS_LIMITS
            .into_iter()
            .find(|(family, _)| model.contains(family))
            .map(|(_, limit)| limit);
        let limit = usual.into_iter().chain(self.window()).min();
        limit.map_or(Tokens::MAX, |limit| {
            self.unscaled(limit).max(self.budget(request))
        })
    }

    /// The input that `request` may have, in weir's own count.
    pub fn budget(&self, request: &Request) -> Tokens {
        let by_history = self
            .settings
            .policy
            .history()
            .map(|history| request.fixed_tokens + self.unscaled(history));
        let by_budget = self
            .settings
            .policy
            .budget()
            .map(|budget| self.unscaled(budget))
            .map(|budget| {
                // A budget that nobody chose leaves some room beside any fixed part.
                if self.settings.policy.has_default_budget() {
                    budget.max(request.fixed_tokens + budget / 4)
                } else {
                    budget
                }
            });
        by_history.into_iter().chain(by_budget).fold(
            self.ceiling(request.envelope.max_output)
                .min(LARGEST_BUDGET),
            Tokens::min,
        )
    }

    /// The most input that the model allows.
    pub fn ceiling(&self, max_output: Option<Tokens>) -> Tokens {
        let Settings {
            reply_reserve,
            reply_reserve_limit,
            ..
        } = self.settings;
        let beside_reply = |window: Tokens| {
            window
                - max_output
                    .unwrap_or(*reply_reserve)
                    .min(reply_reserve_limit.of(window))
        };
        let by_window = self
            .window()
            .map(|window| self.unscaled(beside_reply(window)));
        by_window
            .into_iter()
            .chain(self.model.input_limit)
            .chain(self.retry.input)
            .min()
            .unwrap_or(Tokens::MAX)
    }

    /// A lower output limit, where `max_output` and the input would overflow the window together.
    pub fn lowered_output(&self, input: Tokens, max_output: Option<Tokens>) -> Option<Tokens> {
        let (window, asked) = (self.window()?, max_output?);
        let input = (input as f64 * self.model.scale()).ceil() as Tokens;
        // The margin covers a chat template that weir cannot count.
        let left = window.saturating_sub(input + input / 50).max(
            self.settings
                .reply_reserve_limit
                .of(window)
                .min(window.saturating_sub(input)),
        );
        (input + asked > window && left > 0).then_some(left)
    }

    fn window(&self) -> Option<Tokens> {
        self.settings
            .window
            .into_iter()
            .chain(self.model.window())
            .min()
    }

    fn unscaled(&self, tokens: Tokens) -> Tokens {
        (tokens as f64 / self.model.scale()) as Tokens
    }
}
