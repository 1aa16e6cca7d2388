//! Spending tokens from a limit.

use super::tokens::Tokens;

/// The tokens that are left to spend on some part of a request.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    left: Tokens,
}

impl Allowance {
    pub fn new(limit: Tokens) -> Self {
        Self { left: limit }
    }

    pub fn left(self) -> Tokens {
        self.left
    }

    /// Spends `cost` only if all of it is left. Returns whether it did.
    #[must_use]
    pub fn try_spend(&mut self, cost: Tokens) -> bool {
        let fits = cost <= self.left;
        if fits {
            self.left -= cost;
        }
        fits
    }

    /// For what is kept in any case. Nothing is left if it costs more than there is.
    pub fn spend(&mut self, cost: Tokens) {
        self.left = self.left.saturating_sub(cost);
    }
}
