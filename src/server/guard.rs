//! Keeps web pages from using a local weir, and paths from climbing out of their routes.

use std::net::IpAddr;

use hyper::header::{AsHeaderName, HOST, ORIGIN};
use hyper::http::uri::Authority;
use hyper::{Method, Request};
use wildmatch::WildMatch;

use crate::config::Config;
use crate::http::error::ProxyError;
use crate::text::one_line;

/// The most bytes in the names and values of a request's headers.
pub const HEADER_BYTES: usize = 64 << 10;

pub fn check<B>(config: &Config, request: &Request<B>) -> Result<(), ProxyError> {
    if size_of_headers(request) > HEADER_BYTES {
        return Err(ProxyError::LargeHeaders(HEADER_BYTES));
    }
    let host = header(request, HOST).or_else(|| request.uri().authority().map(Authority::as_str));
    if let Some(host) = host {
        check_host(config, host)?;
    }
    match header(request, ORIGIN) {
        Some(origin) => check_origin(config, origin, host)?,
        None => check_fetch_site(request)?,
    }
    if climbs(request.uri().path()) {
        return Err(ProxyError::BadRequest(
            "the path holds a `.` or `..` segment".into(),
        ));
    }
    Ok(())
}

/// Stops DNS rebinding. A page can point its own name at this machine, but it cannot make that name
/// a local one.
fn check_host(config: &Config, host: &str) -> Result<(), ProxyError> {
    let accepts_any = !config.listen.0.ip().is_loopback() && config.allowed_hosts.is_empty();
    if accepts_any || is_known_host(config, host) {
        return Ok(());
    }
    Err(ProxyError::Forbidden(format!(
        "the host {} is not allowed; add it to `allowed_hosts`",
        one_line(host, 100)
    )))
}

/// Admits weir's own pages, and those of `allowed_origins`.
fn check_origin(config: &Config, origin: &str, host: Option<&str>) -> Result<(), ProxyError> {
    let is_own = match (origin.split_once("://"), host) {
        (Some((_, origins_host)), Some(host)) => host.eq_ignore_ascii_case(origins_host),
        _ => false,
    };
    let mut allowed = config.allowed_origins.iter();
    if is_own || allowed.any(|pattern| matches(pattern.trim_end_matches('/'), origin)) {
        return Ok(());
    }
    Err(ProxyError::Forbidden(format!(
        "the origin {} is not allowed; add it to `allowed_origins`",
        one_line(origin, 100)
    )))
}

/// An image or a link on another site sends no origin. Such a link may only open the dashboard.
fn check_fetch_site<B>(request: &Request<B>) -> Result<(), ProxyError> {
    let is_from_other_site = matches!(
        header(request, "sec-fetch-site"),
        Some("cross-site" | "same-site")
    );
    let opens_dashboard = request.method() == Method::GET
        && matches!(request.uri().path(), "/" | "/_weir" | "/_weir/");
    if is_from_other_site && !opens_dashboard {
        return Err(ProxyError::Forbidden(
            "requests from other sites are not allowed".into(),
        ));
    }
    Ok(())
}

fn size_of_headers<B>(request: &Request<B>) -> usize {
    request
        .headers()
        .iter()
        .map(|(name, value)| name.as_str().len() + value.len())
        .sum()
}

/// A value that is no text must not pass for a missing one, so it reads as `?`.
fn header<B>(request: &Request<B>, name: impl AsHeaderName) -> Option<&str> {
    let value = request.headers().get(name)?;
    Some(value.to_str().unwrap_or("?"))
}

fn is_known_host(config: &Config, host: &str) -> bool {
    let Ok(authority) = host.parse::<Authority>() else {
        return false;
    };
    let name = authority
        .host()
        .trim_matches(['[', ']'])
        .trim_end_matches('.');
    // Where weir listens on all addresses, probes come by address. An address cannot be re-pointed
    // as a name can.
    let is_local = name.parse::<IpAddr>().is_ok_and(|ip| {
        ip.is_loopback() || ip.is_unspecified() || !config.listen.0.ip().is_loopback()
    });
    !host.contains('@')
        && (is_local
            || name.eq_ignore_ascii_case("localhost")
            || config
                .allowed_hosts
                .iter()
                .any(|allowed| matches(allowed, name) || matches(allowed, host)))
}

fn matches(pattern: &str, text: &str) -> bool {
    WildMatch::new_case_insensitive(pattern).matches(text)
}

/// Whether `path` has a `.` or `..` segment, however an upstream decodes it: once, twice, or with
/// backslashes and `;` parameters.
fn climbs(path: &str) -> bool {
    path.contains(['.', '%'])
        && decoded(&decoded(path))
            .split(['/', '\\'])
            .any(|segment| matches!(segment.split(';').next().map(str::trim), Some("." | "..")))
}

fn decoded(path: &str) -> String {
    percent_encoding::percent_decode_str(path)
        .decode_utf8_lossy()
        .into_owned()
}
