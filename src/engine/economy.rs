//! When a cut repays itself. Keeping a history costs a little on each request, and cutting it a lot once. Nobody knows
//! how long a run will go on, so weir cuts when keeping has cost as much as cutting would: the rent-or-buy rule.
//! All sums are in tokens of plain input.

use super::forecast::Forecast;
use super::state::PrefixState;
use crate::cost::Terms;
use crate::text::tokens::Tokens;

/// What a job for notes adds to the request that it reads, and what it writes.
pub const NOTES_PROMPT: Tokens = 1200;
pub const NOTES_OUTPUT: Tokens = 700;
/// What the model reads again after a cut, on average.
const READ_AGAIN: Tokens = 1000;
/// weir stakes no more on a cut than it has saved, and this share of the bill so far.
const STAKE: f64 = 0.12;
/// What a cut saves on so many requests, this one included, is counted on and is no stake.
const SURE_REQUESTS: f64 = 3.0;
/// A cut waits for its notes until keeping has cost this multiple of its price.
const PATIENCE: f64 = 2.0;
/// The chance that a pause of five minutes ends within five more. For the nth ping it is an nth of that.
const RETURN_OF_A_PERSON: f64 = 0.2;
const RETURN_OF_A_TOOL: f64 = 0.6;
const MOST_PINGS: [usize; 2] = [3, 8];

#[derive(Clone, Copy, Debug)]
pub struct Economy {
    /// With the price that this request pays for the history that it repeats.
    pub terms: Terms,
    pub fixed: Tokens,
    pub history: Tokens,
    /// What a cut would leave of the history.
    pub kept: Tokens,
    pub writes_notes: bool,
    /// See [`PrefixState`].
    pub rent: f64,
    pub credit: f64,
}

impl Economy {
    pub fn removable(&self) -> Tokens {
        self.history.saturating_sub(self.kept)
    }

    pub fn price_of_notes(&self) -> f64 {
        if self.writes_notes {
            self.price_of_ping()
                + self.terms.write * NOTES_PROMPT as f64
                + self.terms.output * NOTES_OUTPUT as f64
        } else {
            0.0
        }
    }

    fn price_of_cut(&self) -> f64 {
        let Terms { read, write, .. } = self.terms;
        (write - read) * self.kept as f64 + write * READ_AGAIN as f64 + self.price_of_notes()
    }

    /// With this request's share.
    fn rent(&self) -> f64 {
        self.rent + self.terms.read * self.removable() as f64
    }

    pub fn repays_a_cut(&self) -> bool {
        let stake = self.price_of_cut() - SURE_REQUESTS * self.terms.read * self.removable() as f64;
        self.rent() >= self.price_of_cut() && self.credit >= stake
    }

    pub fn has_waited_enough(&self) -> bool {
        self.rent() >= PATIENCE * self.price_of_cut()
    }

    /// Carries the sums over to the next request.
    pub fn settle(
        &self,
        terms: &Terms,
        forecast: &Forecast,
        is_cut: bool,
        prefix: &mut PrefixState,
    ) {
        let [alone, forwarded] = [forecast.alone, forecast.forwarded]
            .map(|prompt| terms.of_input(prompt.tokens, prompt.cached));
        let notes = if is_cut {
            Self {
                terms: *terms,
                ..*self
            }
            .price_of_notes()
        } else {
            0.0
        };
        // The wait for notes begins only when the cut can be staked.
        let rent = if self.repays_a_cut() {
            self.rent()
        } else {
            self.rent().min(self.price_of_cut())
        };
        prefix.rent = if is_cut { 0 } else { rent as i64 };
        prefix.credit = (self.credit + (1.0 + STAKE) * alone - forwarded - notes) as i64;
    }

    pub fn price_of_ping(&self) -> f64 {
        self.terms.read * (self.fixed + self.history) as f64
    }

    /// Notes in a pause may never be read, so they take only a small part of what has been saved.
    pub fn affords_notes_in_a_pause(&self) -> bool {
        self.writes_notes && self.credit >= 8.0 * self.price_of_notes()
    }

    /// How many pings are likely to repay themselves. `cold_cut` says that a cold cache would bring a cut, which then
    /// writes less and clears the rent.
    pub fn pings(&self, cold_cut: bool, awaits_tool: bool) -> usize {
        let (history, rent) = if cold_cut {
            (self.kept.min(self.history), self.rent)
        } else {
            (self.history, 0.0)
        };
        let gain = self.terms.write * (self.fixed + history) as f64 - self.price_of_ping() - rent;
        let chance = if awaits_tool {
            RETURN_OF_A_TOOL
        } else {
            RETURN_OF_A_PERSON
        };
        // One who has been away for an hour is less likely to come back at all.
        let chance = chance * (300.0 / self.terms.lifetime.as_secs_f64()).sqrt().min(1.0);
        let affordable = (chance * gain).min(self.credit) / self.price_of_ping().max(1.0);
        (affordable as usize).min(MOST_PINGS[usize::from(awaits_tool)])
    }
}

impl Default for Economy {
    fn default() -> Self {
        Self {
            terms: Terms::USUAL,
            fixed: 0,
            history: 0,
            kept: 0,
            writes_notes: false,
            rent: 0.0,
            credit: 0.0,
        }
    }
}
