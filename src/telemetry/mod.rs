//! What weir tells its operator: metrics, one report for each request, and advice that is given once.

pub mod metrics;
pub mod report;

use std::sync::Arc;

use metrics::Metrics;
use parking_lot::Mutex;
use tokio_util::task::TaskTracker;

use crate::state::{Store, Totals};

pub struct Telemetry {
    pub metrics: Metrics,
    store: Arc<Store>,
    /// Reports of finished requests that are yet to be written.
    reports: TaskTracker,
    /// The topics that advice was given on, each with its route. The config bounds them.
    advised: Mutex<foldhash::HashSet<(&'static str, String)>>,
}

impl Telemetry {
    pub fn new(store: Arc<Store>) -> Self {
        Self { metrics: Metrics::default(), store, reports: TaskTracker::new(), advised: Mutex::default() }
    }

    pub fn add_totals(&self, route: &str, totals: &Totals) {
        self.metrics.add_totals(route, totals);
        self.store.add_totals(route, totals);
    }

    /// Logs a warning, the first time that `topic` comes up on `route`.
    pub fn advise_once(&self, route: &str, topic: &'static str, advice: impl FnOnce() -> String) {
        if self.advised.lock().insert((topic, route.to_owned())) {
            tracing::warn!(route, "{}", advice());
        }
    }

    pub async fn finish_reports(&self) {
        self.reports.close();
        self.reports.wait().await;
    }
}
