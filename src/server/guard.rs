//! Keeps web pages from using a local weir, and paths from climbing out of their routes.

use std::net::IpAddr;

use hyper::header::{HOST, ORIGIN};
use hyper::http::uri::Authority;
use hyper::{Method, Request};
use wildmatch::WildMatch;

use crate::config::Config;
use crate::http::error::ProxyError;
use crate::text::one_line;

pub const HEADER_BYTES: usize = 64 << 10;

pub fn check<B>(config: &Config, request: &Request<B>) -> Result<(), ProxyError> {
    if request
        .headers()
        .iter()
        .map(|(name, value)| name.as_str().len() + value.len())
        .sum::<usize>()
        > HEADER_BYTES
    {
        return Err(ProxyError::LargeHeaders(HEADER_BYTES));
    }
    let header = |name: &str| {
        request
            .headers()
            .get(name)
            .map(|value| value.to_str().unwrap_or("?"))
    };
    let host = header(HOST.as_str()).or_else(|| request.uri().authority().map(Authority::as_str));
    let checks_host = config.listen.0.ip().is_loopback() || !config.allowed_hosts.is_empty();
    // A page can point its own name at this machine, but it cannot make that name a local one.
    if let Some(host) = host.filter(|host| checks_host && !is_known_host(config, host)) {
        return Err(ProxyError::Forbidden(format!(
            "the host {} is not allowed; add it to `allowed_hosts`",
            one_line(host, 100)
        )));
    }
    let is_allowed = |origin: &str| {
        origin
            .split_once("://")
            .is_some_and(|(_, own)| host.is_some_and(|host| host.eq_ignore_ascii_case(own)))
            || config
                .allowed_origins
                .iter()
                .any(|allowed| matches(allowed.trim_end_matches('/'), origin))
    };
    let opens_dashboard = request.method() == Method::GET
        && matches!(request.uri().path(), "/" | "/_weir" | "/_weir/");
    match header(ORIGIN.as_str()) {
        Some(origin) if !is_allowed(origin) => {
            return Err(ProxyError::Forbidden(format!(
                "the origin {} is not allowed; add it to `allowed_origins`",
                one_line(origin, 100)
            )));
        }
        // An image or a link on another site sends no origin.
        None if matches!(header("sec-fetch-site"), Some("cross-site" | "same-site"))
            && !opens_dashboard =>
        {
            return Err(ProxyError::Forbidden(
                "requests from other sites are not allowed".into(),
            ));
        }
        _ => {}
    }
    if climbs(request.uri().path()) {
        Err(ProxyError::BadRequest(
            "the path holds a `.` or `..` segment".into(),
        ))
    } else {
        Ok(())
    }
}

fn is_known_host(config: &Config, host: &str) -> bool {
    let Ok(authority) = host.parse::<Authority>() else {
        return false;
    };
    let name = authority
        .host()
        .trim_matches(['[', ']'])
        .trim_end_matches('.');
    // Where weir listens on all addresses, probes come by address. An address cannot be re-pointed as a name can.
    let is_local = name.parse::<IpAddr>().is_ok_and(|ip| {
        ip.is_loopback() || ip.is_unspecified() || !config.listen.0.ip().is_loopback()
    });
    let is_listed = |allowed: &String| matches(allowed, name) || matches(allowed, host);
    !host.contains('@')
        && (is_local
            || name.eq_ignore_ascii_case("localhost")
            || config.allowed_hosts.iter().any(is_listed))
}

fn matches(pattern: &str, text: &str) -> bool {
    WildMatch::new_case_insensitive(pattern).matches(text)
}

/// However an upstream decodes the path: once, twice, or with backslashes and `;` parameters.
fn climbs(path: &str) -> bool {
    let decoded = |path: &str| {
        percent_encoding::percent_decode_str(path)
            .decode_utf8_lossy()
            .into_owned()
    };
    path.contains(['.', '%'])
        && decoded(&decoded(path))
            .split(['/', '\\'])
            .any(|segment| matches!(segment.split(';').next().map(str::trim), Some("." | "..")))
}
