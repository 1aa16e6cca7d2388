//! Relays a reply that weir has no reason to read.

use hyper::Response;

use crate::http::body::{Body, Passing, Watched};
use crate::telemetry::report::Report;

/// The reply to a request that weir did not shape.
pub fn passed_through(response: Response<Watched>, report: Report) -> Response<Body> {
    report.relayed(response.status());
    unread(response, report)
}

/// Only a body that breaks off is noted.
pub fn unread(response: Response<Watched>, mut report: Report) -> Response<Body> {
    report.stamp(response).map(|body| {
        body.observed(move |passing| {
            if matches!(passing, Passing::Break) {
                report.fail();
            }
        })
    })
}
