//! How often the provider's cache was missed, by route and cause.

use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize, Serializer};

use super::ledger;
use crate::cost::DOLLAR;
use crate::db::sql;
use crate::state::access::{Access, Order};

const COUNTERS: [&str; 3] = ["requests", "tokens", "cost"];

#[derive(Deserialize, Serialize)]
pub struct Missed {
    pub cause: String,
    /// Where the latest of them first differed from the request before it, by number. Empty where
    /// that is not known.
    pub place: String,
    pub requests: i64,
    pub tokens: i64,
    /// The cost beyond that of a hit.
    #[serde(rename(serialize = "dollars"), serialize_with = "in_dollars")]
    pub cost: i64,
}

fn in_dollars<S: Serializer>(cost: &i64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(*cost as f64 / DOLLAR)
}

pub struct Misses(pub Arc<Access>);

impl Misses {
    pub fn add(&self, route: &str, missed: Missed) {
        let text = format!(
            "INSERT INTO misses VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (route, cause) DO \
             UPDATE SET place = excluded.place, {}",
            ledger::additions("misses", &COUNTERS)
        );
        let statement = sql!(
            text,
            route,
            &*missed.cause,
            &*missed.place,
            missed.requests,
            missed.tokens,
            missed.cost
        );
        // Replicas take rows in one order, so that they cannot wait for each other.
        let order = Order::Miss(format!("{route} {}", missed.cause));
        self.0.queue.push(0, move || vec![(order, statement)]);
    }

    /// The dearest first.
    pub async fn list(&self) -> Result<Vec<Missed>> {
        let text = format!(
            "SELECT cause, MAX(place) AS place, {} FROM misses GROUP BY cause ORDER BY 5 DESC, 4 \
             DESC",
            ledger::sums(&COUNTERS)
        );
        self.0.read(sql!(text)).await
    }
}

impl Missed {
    /// Says what happened, and what would help.
    pub fn advice(&self) -> &'static str {
        match &*self.cause {
            "pause" => "A pause outlasted the cache. --keep-warm renews it in short pauses.",
            "compaction" => "weir compacted the history. The saving is net of this.",
            "system" => {
                "The system prompt changed. Move what changes, such as the time, into the newest \
                 message."
            }
            "tools" => "The list of tools changed. Keep it the same, and in the same order.",
            "history" => "The app changed an earlier message. Add to the history only at its end.",
            "model" => "The conversation moved to another model, which has a cache of its own.",
            _ => {
                "Nothing had changed. The upstream may not cache, or may need cache markers: see \
                 `cache_markers`."
            }
        }
    }
}
