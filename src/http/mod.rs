//! Bodies and error replies, shared by the proxy, the admin pages and the calls to upstreams.

pub mod body;
pub mod error;
pub mod intake;

use body::{Body, full};
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{Response, StatusCode};

use crate::model::UserName;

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

/// The value of a query parameter, where it is not blank.
pub fn parameter(uri: &hyper::Uri, name: &str) -> Option<String> {
    Some(
        String::from_utf8_lossy(&raw_parameter(uri, name)?)
            .trim()
            .to_owned(),
    )
    .filter(|value| !value.is_empty())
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
