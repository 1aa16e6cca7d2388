//! Bodies and error replies, shared by the proxy, the admin pages and the calls to upstreams.

pub mod body;
pub mod error;
pub mod intake;

use body::{Body, full};
use error::ProxyError;
use hyper::header::{CONTENT_TYPE, HeaderValue, RETRY_AFTER};
use hyper::{Response, StatusCode};

use crate::model::UserName;
use crate::wire::Endpoint;

pub const JSON: &str = "application/json";

pub fn reply(
    status: StatusCode,
    content_type: &'static str,
    body: impl Into<bytes::Bytes>,
) -> Response<Body> {
    let mut response = Response::new(full(body));
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

impl ProxyError {
    /// The error as a reply in the form that the clients of `endpoint` expect.
    pub fn into_reply(self, endpoint: Endpoint) -> Response<Body> {
        let (status, code) = self.status_and_code();
        let mut response = reply(status, JSON, endpoint.error(status, code, &self.message()));
        if status == StatusCode::SERVICE_UNAVAILABLE {
            response
                .headers_mut()
                .insert(RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }
}

/// The value of a query parameter, where it is not blank.
pub fn parameter(uri: &hyper::Uri, name: &str) -> Option<String> {
    let bytes = raw_parameter(uri, name)?;
    let value = String::from_utf8_lossy(&bytes).trim().to_owned();
    (!value.is_empty()).then_some(value)
}

pub fn user_parameter(uri: &hyper::Uri) -> UserName {
    UserName::parse(raw_parameter(uri, "user").unwrap_or_default())
}

fn raw_parameter(uri: &hyper::Uri, name: &str) -> Option<Vec<u8>> {
    let value = uri
        .query()?
        .split('&')
        .find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))?;
    Some(percent_encoding::percent_decode_str(&value.replace('+', " ")).collect())
}
