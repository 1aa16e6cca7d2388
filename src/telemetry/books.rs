//! The ledger's counters as metrics. They are plain numbers until someone asks for them.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;

use super::metrics::label;
use crate::cost::DOLLAR;
use crate::state::UNNAMED_TENANT;
use crate::state::ledger::{Counter, Tally};

type Metric = (&'static str, &'static str, fn(&Tally) -> i64);

const BY_ROUTE: [Metric; 9] = [
    (
        "tokens_received",
        "Input tokens that clients sent.",
        |tally| tally[Counter::Received],
    ),
    (
        "tokens_forwarded",
        "Input tokens forwarded, hidden rounds included.",
        |tally| tally[Counter::Forwarded],
    ),
    (
        "upstream_input_tokens",
        "Input tokens that the upstream reported.",
        |tally| tally[Counter::ReportedInput],
    ),
    (
        "upstream_cached_tokens",
        "Those of them that it read from its cache.",
        |tally| tally[Counter::ReportedCached],
    ),
    ("compactions", "Compactions.", |tally| {
        tally[Counter::Compactions]
    }),
    (
        "hidden_rounds",
        "Calls that answered weir's own tools.",
        |tally| tally[Counter::HiddenRounds],
    ),
    ("own_calls", "Calls that jobs made.", |tally| {
        tally[Counter::OwnCalls]
    }),
    (
        "own_input_tokens",
        "Input tokens that jobs spent.",
        |tally| tally[Counter::OwnInput],
    ),
    (
        "own_output_tokens",
        "Output tokens that jobs spent.",
        |tally| tally[Counter::OwnOutput],
    ),
];

const BY_ACCOUNT: [Metric; 10] = [
    (
        "billed_dollars",
        "The cost of all calls, by the usage that the upstream reported.",
        |tally| tally[Counter::BilledCost],
    ),
    ("direct_tokens", "Input tokens without weir.", |tally| {
        tally[Counter::Received]
    }),
    (
        "spent_tokens",
        "Tokens with weir: all forwarded input, and its own calls.",
        |tally| tally[Counter::Forwarded] + tally.own_tokens(),
    ),
    (
        "planned_tokens",
        "Input tokens that would have been forwarded if no route only observed.",
        |tally| tally[Counter::Forwarded] - tally[Counter::WouldSaveTokens],
    ),
    (
        "planned_compactions",
        "Compactions that observing routes would have made.",
        |tally| tally[Counter::WouldCompact],
    ),
    (
        "unpriced_calls",
        "Requests and own calls whose model has no price, and that no cost includes.",
        |tally| tally[Counter::Unpriced],
    ),
    (
        "cost_direct_dollars",
        "The estimated cost of input without weir.",
        |tally| tally[Counter::CostDirect],
    ),
    (
        "cost_forwarded_dollars",
        "The estimated cost of what weir forwarded.",
        |tally| tally[Counter::CostForwarded],
    ),
    (
        "cost_own_dollars",
        "The estimated cost of weir's own calls.",
        |tally| tally[Counter::CostOwn],
    ),
    (
        "cost_planned_dollars",
        "The estimated cost of the planned tokens.",
        |tally| tally[Counter::CostForwarded] - tally[Counter::WouldSaveCost],
    ),
];

/// Tallies by route, model and tenant. The config and the table of prices bound their number.
#[derive(Clone, Debug, Default)]
pub struct Books(Arc<Mutex<Vec<Book>>>);

type Book = ([String; 3], Tally);

impl Books {
    pub fn add(&self, route: &str, model: &str, tenant: &str, tally: Tally) {
        let names = [
            route,
            model,
            if tenant.starts_with(UNNAMED_TENANT) {
                "unnamed"
            } else {
                tenant
            },
        ];
        let mut books = self.0.lock();
        match books.binary_search_by(|(known, _)| known.each_ref().map(String::as_str).cmp(&names))
        {
            Ok(at) => books[at].1 += tally,
            Err(at) => books.insert(at, (names.map(String::from), tally)),
        }
    }
}

impl Collector for Books {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let books = self.0.lock().clone();
        for (metrics, depth) in [(&BY_ROUTE[..], 1), (&BY_ACCOUNT[..], 3)] {
            let mut sums: BTreeMap<&[String], Tally> = BTreeMap::new();
            books
                .iter()
                .for_each(|(names, tally)| *sums.entry(&names[..depth]).or_default() += *tally);
            for (name, help, value) in metrics {
                let mut family =
                    encoder.encode_descriptor(name, help, None, MetricType::Counter)?;
                for (names, value) in sums
                    .iter()
                    .map(|(names, tally)| (names, value(tally)))
                    .filter(|(_, value)| *value > 0)
                {
                    let labels: Vec<_> = ["route", "model", "tenant"]
                        .into_iter()
                        .zip(*names)
                        .map(|(key, name)| label(key, name))
                        .collect();
                    let series = family.encode_family(&labels)?;
                    match name.ends_with("_dollars") {
                        true => ConstCounter::new(value as f64 / DOLLAR).encode(series)?,
                        false => ConstCounter::new(value as u64).encode(series)?,
                    }
                }
            }
        }
        Ok(())
    }
}
