//! What weir tells its operator: metrics, and one report for each request.

pub mod metrics;
pub mod report;
