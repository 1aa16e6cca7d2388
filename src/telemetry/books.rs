//! The ledger's counters as metrics. They are plain numbers until someone asks for them.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;

use super::label::label;
use crate::cost::DOLLAR;
use crate::state::UNNAMED_TENANT;
use crate::state::ledger::{Counter, Tally};

struct Metric {
    name: &'static str,
    help: &'static str,
    value: fn(&Tally) -> i64,
}

/// The metrics that are labelled by route alone.
const BY_ROUTE: [Metric; 9] = [
    Metric {
        name: "tokens_received",
        help: "Input tokens that clients sent.",
        value: |tally| tally[Counter::Received],
    },
    Metric {
        name: "tokens_forwarded",
        help: "Input tokens forwarded, hidden rounds included.",
        value: |tally| tally[Counter::Forwarded],
    },
    Metric {
        name: "upstream_input_tokens",
        help: "Input tokens that the upstream reported.",
        value: |tally| tally[Counter::ReportedInput],
    },
    Metric {
        name: "upstream_cached_tokens",
        help: "Those of them that it read from its cache.",
        value: |tally| tally[Counter::ReportedCached],
    },
    Metric {
        name: "compactions",
        help: "Compactions.",
        value: |tally| tally[Counter::Compactions],
    },
    Metric {
        name: "hidden_rounds",
        help: "Calls that answered weir's own tools.",
        value: |tally| tally[Counter::HiddenRounds],
    },
    Metric {
        name: "own_calls",
        help: "Calls that jobs made.",
        value: |tally| tally[Counter::OwnCalls],
    },
    Metric {
        name: "own_input_tokens",
        help: "Input tokens that jobs spent.",
        value: |tally| tally[Counter::OwnInput],
    },
    Metric {
        name: "own_output_tokens",
        help: "Output tokens that jobs spent.",
        value: |tally| tally[Counter::OwnOutput],
    },
];

/// The metrics that have all the [`LABELS`].
const BY_ALL_LABELS: [Metric; 10] = [
    Metric {
        name: "billed_dollars",
        help: "The cost of all calls, by the usage that the upstream reported.",
        value: |tally| tally[Counter::BilledCost],
    },
    Metric {
        name: "direct_tokens",
        help: "Input tokens without weir.",
        value: |tally| tally[Counter::Received],
    },
    Metric {
        name: "spent_tokens",
        help: "Tokens with weir: all forwarded input, and its own calls.",
        value: |tally| tally[Counter::Forwarded] + tally.own_tokens(),
    },
    Metric {
        name: "planned_tokens",
        help: "Input tokens that would have been forwarded if no route only observed.",
        value: |tally| tally[Counter::Forwarded] - tally[Counter::WouldSaveTokens],
    },
    Metric {
        name: "planned_compactions",
        help: "Compactions that observing routes would have made.",
        value: |tally| tally[Counter::WouldCompact],
    },
    Metric {
        name: "unpriced_calls",
        help: "Requests and own calls whose model has no price, and that no cost includes.",
        value: |tally| tally[Counter::Unpriced],
    },
    Metric {
        name: "cost_direct_dollars",
        help: "The estimated cost of input without weir.",
        value: |tally| tally[Counter::CostDirect],
    },
    Metric {
        name: "cost_forwarded_dollars",
        help: "The estimated cost of what weir forwarded.",
        value: |tally| tally[Counter::CostForwarded],
    },
    Metric {
        name: "cost_own_dollars",
        help: "The estimated cost of weir's own calls.",
        value: |tally| tally[Counter::CostOwn],
    },
    Metric {
        name: "cost_planned_dollars",
        help: "The estimated cost of the planned tokens.",
        value: |tally| tally[Counter::CostForwarded] - tally[Counter::WouldSaveCost],
    },
];

const LABELS: [&str; 3] = ["route", "model", "tenant"];

/// Tallies by route, model and tenant. The config and the table of prices bound their number.
#[derive(Clone, Debug, Default)]
pub struct Books(Arc<Mutex<Vec<Book>>>);

#[derive(Clone, Debug)]
struct Book {
    /// The values of the [`LABELS`]. Books are sorted by them.
    labels: [String; 3],
    tally: Tally,
}

impl Books {
    pub fn add(&self, route: &str, model: &str, tenant: &str, tally: Tally) {
        // Clients' keys are without bound, so the tenants that they stand for share a label.
        let tenant = if tenant.starts_with(UNNAMED_TENANT) {
            "unnamed"
        } else {
            tenant
        };
        let labels = [route, model, tenant];
        let mut books = self.0.lock();
        match books.binary_search_by(|book| book.labels.each_ref().map(String::as_str).cmp(&labels))
        {
            Ok(at) => books[at].tally += tally,
            Err(at) => {
                let labels = labels.map(String::from);
                books.insert(at, Book { labels, tally });
            }
        }
    }
}

impl Collector for Books {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let books = self.0.lock().clone();
        let by_route = sums(&books, 1);
        for metric in &BY_ROUTE {
            metric.encode(&by_route, &mut encoder)?;
        }
        let by_all_labels = sums(&books, LABELS.len());
        for metric in &BY_ALL_LABELS {
            metric.encode(&by_all_labels, &mut encoder)?;
        }
        Ok(())
    }
}

type Sums<'a> = BTreeMap<&'a [String], Tally>;

/// Adds up the books that agree in their first `label_count` labels.
fn sums(books: &[Book], label_count: usize) -> Sums<'_> {
    let mut sums = Sums::new();
    for book in books {
        *sums.entry(&book.labels[..label_count]).or_default() += book.tally;
    }
    sums
}

impl Metric {
    fn encode(&self, sums: &Sums<'_>, encoder: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let mut family =
            encoder.encode_descriptor(self.name, self.help, None, MetricType::Counter)?;
        for (names, tally) in sums {
            let value = (self.value)(tally);
            if value <= 0 {
                continue;
            }
            let labels: Vec<_> = LABELS
                .into_iter()
                .zip(*names)
                .map(|(key, name)| label(key, name))
                .collect();
            let series = family.encode_family(&labels)?;
            if self.name.ends_with("_dollars") {
                ConstCounter::new(value as f64 / DOLLAR).encode(series)?;
            } else {
                ConstCounter::new(value as u64).encode(series)?;
            }
        }
        Ok(())
    }
}
