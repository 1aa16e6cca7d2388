//! From a route's budget and a model's window to what one request may spend.

use crate::text::tokens::Tokens;
use crate::units::Share;

/// The counts of a model that the upstream counts higher are scaled by at most this.
pub const LARGEST_SCALE: f64 = 2.0;

#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    pub budget: Tokens,
    pub window: Option<Tokens>,
    /// The upstream's count for each token of weir's.
    pub scale: f64,
    pub default_reserve: Tokens,
    pub reserve_limit: Share,
}

impl Allowance {
    /// The input that a request may have, in weir's own count.
    pub fn input(&self, max_output: Option<Tokens>) -> Tokens {
        let reserve = |window: Tokens| max_output.unwrap_or(self.default_reserve).min(self.reserve_limit.of(window));
        let budget = self.window.map_or(self.budget, |window| self.budget.min(window - reserve(window)));
        (budget as f64 / self.scale) as Tokens
    }

    /// A lower output limit, where the client's and the input would overflow the window together.
    pub fn lowered_output(&self, input: Tokens, max_output: Option<Tokens>) -> Option<Tokens> {
        let (window, asked) = (self.window?, max_output?);
        let input = (input as f64 * self.scale).ceil() as Tokens;
        // The margin covers a chat template that weir cannot count.
        let left = window
            .saturating_sub(input + input / 50)
            .max(self.reserve_limit.of(window).min(window.saturating_sub(input)));
        (input + asked > window && left > 0).then_some(left)
    }
}
