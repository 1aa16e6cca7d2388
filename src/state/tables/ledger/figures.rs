//! A tally in the form that the API shows.

use serde::Serialize;

use super::tally::{Counter, Tally};

impl Serialize for Tally {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Figures::from(*self).serialize(serializer)
    }
}

#[derive(Serialize)]
struct Figures {
    requests: i64,
    compactions: i64,
    tokens_received: i64,
    tokens_forwarded: i64,
    own_tokens: i64,
    tokens_saved: i64,
    unpriced_calls: i64,
    /// In dollars. `None` where nothing in the tally has a price.
    cost: Option<Cost>,
    would_save: Option<WouldSave>,
    billed: Billed,
    pings: Pings,
}

#[derive(Serialize)]
struct Billed {
    input: i64,
    cache_read: i64,
    cache_write: i64,
    output: i64,
    reasoning: i64,
    dollars: Option<f64>,
    estimated_calls: i64,
    estimated_dollars: f64,
}

#[derive(Serialize)]
struct Pings {
    calls: i64,
    dollars: f64,
}

#[derive(Serialize)]
struct Cost {
    direct: f64,
    forwarded: f64,
    own: f64,
    saved: f64,
}

#[derive(Serialize)]
struct WouldSave {
    requests: i64,
    compactions: i64,
    tokens: i64,
    cost: Option<f64>,
}

impl From<Tally> for Figures {
    fn from(tally: Tally) -> Self {
        use Counter::*;

        Figures {
            requests: tally[Requests],
            compactions: tally[Compactions],
            tokens_received: tally[Received],
            tokens_forwarded: tally[Forwarded],
            own_tokens: tally.own_tokens(),
            tokens_saved: tally.tokens_saved(),
            unpriced_calls: tally[Unpriced],
            cost: tally.has_price().then(|| Cost {
                direct: tally.dollars(CostDirect),
                forwarded: tally.dollars(CostForwarded),
                own: tally.dollars(CostOwn),
                saved: tally.dollars_saved(),
            }),
            billed: self::Billed {
                input: tally[BilledInput],
                cache_read: tally[BilledCacheRead],
                cache_write: tally[BilledCacheWrite],
                output: tally[BilledOutput],
                reasoning: tally[BilledReasoning],
                dollars: tally.has_price().then(|| tally.dollars(BilledCost)),
                estimated_calls: tally[GuessedCalls],
                estimated_dollars: tally.dollars(GuessedCost),
            },
            pings: self::Pings {
                calls: tally[Counter::Pings],
                dollars: tally.dollars(CostPings),
            },
            would_save: (tally[Observed] > 0).then(|| WouldSave {
                requests: tally[Observed],
                compactions: tally[WouldCompact],
                tokens: tally[WouldSaveTokens],
                cost: tally.has_price().then(|| tally.dollars(WouldSaveCost)),
            }),
        }
    }
}
