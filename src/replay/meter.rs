//! Prices requests as a provider with a prefix cache would.

use foldhash::HashSet;
use serde_json::{Value, json};

use crate::config::Prices;
use crate::model::Digest;
use crate::model::Request;
use crate::text::tokens::Tokens;

#[derive(Default)]
pub struct Meter {
    cached: HashSet<Digest>,
}

impl Meter {
    pub fn charge(&mut self, request: &Request, prices: &Prices) -> f64 {
        let fixed = request.fixed_digest;
        let sizes = std::iter::once(request.tokens - request.conversation.tokens(0..request.conversation.len()))
            .chain(request.conversation.entries.iter().map(|entry| entry.measure.tokens));
        let links = request.conversation.chain(fixed).into_iter().zip(sizes);
        let cached: Tokens = links.filter(|(link, _)| !self.cached.insert(*link)).map(|(_, tokens)| tokens).sum();
        prices.cost(request.tokens as f64, cached as f64, 0.0)
    }
}

#[derive(Default)]
pub struct Score {
    pub requests: usize,
    pub sent: Tokens,
    pub forwarded: Tokens,
    pub largest: Tokens,
    pub compactions: usize,
    pub over: usize,
    pub direct_cost: f64,
    pub cost: f64,
}

impl Score {
    pub fn add(&mut self, other: &Self) {
        self.requests += other.requests;
        self.sent += other.sent;
        self.forwarded += other.forwarded;
        self.largest = self.largest.max(other.largest);
        self.compactions += other.compactions;
        self.over += other.over;
        self.direct_cost += other.direct_cost;
        self.cost += other.cost;
    }

    pub fn bill(&self) -> f64 {
        if self.direct_cost > 0.0 { self.cost / self.direct_cost } else { 1.0 }
    }

    pub fn json(&self, name: &str) -> Value {
        let Self { requests, sent, forwarded, largest, compactions, over, .. } = self;
        json!({"name": name, "requests": requests, "sent": sent, "forwarded": forwarded, "largest": largest, "compactions": compactions, "over": over, "bill": self.bill()})
    }
}
