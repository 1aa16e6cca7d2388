//! Prometheus metrics. Labels come from the config or from fixed lists, never from a request.

use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

use super::books::Books;
use super::label::label;
use crate::state::Store;
use crate::state::ledger::Tally;
use crate::telemetry::report::Action;

type Labels<const N: usize> = [(&'static str, String); N];

pub struct Metrics {
    registry: Registry,
    requests: Family<Labels<2>, Counter>,
    durations: Family<Labels<1>, Histogram>,
    actions: Family<Labels<2>, Counter>,
    books: Books,
    tool_calls: Family<Labels<1>, Counter>,
    jobs: Family<Labels<2>, Counter>,
    jobs_skipped: Family<Labels<2>, Counter>,
    jobs_open: Gauge,
    store_up: Gauge,
    dropped_writes: Counter,
    pub config_ok: Gauge,
    pub memory_failures: Counter,
}

impl Default for Metrics {
    fn default() -> Self {
        let mut registry = Registry::with_prefix("weir");
        let books = Books::default();
        registry.register_collector(Box::new(books.clone()));
        let durations = Family::new_with_constructor(duration_histogram as fn() -> Histogram);
        let metrics = Self {
            requests: register(
                &mut registry,
                "requests",
                "Requests by route and status",
                Family::default(),
            ),
            durations: register(
                &mut registry,
                "request_duration_seconds",
                "From a request's headers to the end of its reply",
                durations,
            ),
            actions: register(
                &mut registry,
                "actions",
                "Requests by what weir did to them",
                Family::default(),
            ),
            books,
            tool_calls: register(
                &mut registry,
                "tool_calls",
                "Calls of weir's own tools",
                Family::default(),
            ),
            jobs: register(
                &mut registry,
                "jobs",
                "Finished jobs by purpose and outcome",
                Family::default(),
            ),
            jobs_skipped: register(
                &mut registry,
                "jobs_skipped",
                "Times that a job was due and not run, by purpose and reason",
                Family::default(),
            ),
            jobs_open: register(
                &mut registry,
                "jobs_open",
                "Jobs that run or wait",
                Gauge::default(),
            ),
            store_up: register(
                &mut registry,
                "store_up",
                "Whether the store takes reads and writes",
                Gauge::default(),
            ),
            dropped_writes: register(
                &mut registry,
                "store_dropped_writes",
                "Writes that did not reach the store",
                Counter::default(),
            ),
            config_ok: register(
                &mut registry,
                "config_ok",
                "Whether the last reload of the config succeeded",
                Gauge::default(),
            ),
            memory_failures: register(
                &mut registry,
                "memory_failures",
                "Look-ups in memory that failed or were too slow",
                Counter::default(),
            ),
            registry,
        };
        metrics.config_ok.set(1);
        metrics
    }
}

impl Metrics {
    pub fn count_request(&self, route: &str, status: u16, duration: Duration, actions: &[Action]) {
        self.requests
            .get_or_create(&[label("route", route), ("status", status.to_string())])
            .inc();
        self.durations
            .get_or_create(&[label("route", route)])
            .observe(duration.as_secs_f64());
        for action in actions {
            self.actions
                .get_or_create(&[label("route", route), ("action", action.name().into())])
                .inc();
        }
    }

    pub fn add(&self, route: &str, model: &str, tenant: &str, tally: Tally) {
        self.books.add(route, model, tenant, tally);
    }

    pub fn count_tool_call(&self, tool: &'static str) {
        self.tool_calls
            .get_or_create(&[("tool", tool.into())])
            .inc();
    }

    pub(super) fn count_job(&self, purpose: &'static str, outcome: &'static str) {
        self.jobs
            .get_or_create(&[("purpose", purpose.into()), ("outcome", outcome.into())])
            .inc();
    }

    pub fn count_skipped_job(&self, purpose: &'static str, reason: &'static str) {
        self.jobs_skipped
            .get_or_create(&[("purpose", purpose.into()), ("reason", reason.into())])
            .inc();
    }

    pub fn render(&self, store: &Store, jobs_open: usize) -> String {
        self.jobs_open.set(jobs_open as i64);
        self.store_up.set(store.access.is_healthy().into());
        self.dropped_writes.inner().store(
            store.access.queue.dropped(),
            std::sync::atomic::Ordering::Relaxed,
        );
        let mut text = String::new();
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }
}

/// From 2 ms to about nine minutes, which spans a refusal and a long stream.
fn duration_histogram() -> Histogram {
    Histogram::new(exponential_buckets(0.002, 4.0, 10))
}

/// Registers `metric`, and returns a handle to it.
fn register<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}
