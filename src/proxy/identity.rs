//! Who a request is from. Credentials are hashed with the store's key, and never kept.

use hyper::HeaderMap;
use hyper::http::request::Parts;

use crate::config::{Config, Route};
use crate::http::error::ProxyError;
use crate::model::{Digest, Tags, UserName, Zone};
use crate::state::{Owner, PERSONAL_TENANT, UNNAMED_TENANT};
use crate::upstream::headers::{credentials, identifying, key_in_query};

/// The user of a request under `weir run` that names none.
const OWN_USER: &str = "me";

/// What a request may do with its user's memory and facts.
#[derive(Clone, Copy, Eq, PartialEq)]
pub enum MemoryAccess {
    On,
    Read,
    Off,
}

/// A misspelt value is refused, since the chat may be meant to be private.
pub fn memory_access(headers: &HeaderMap) -> Result<MemoryAccess, ProxyError> {
    match headers
        .get("x-weir-memory")
        .map(|value| value.as_bytes().trim_ascii().to_ascii_lowercase())
        .as_deref()
    {
        None | Some(b"" | b"on") => Ok(MemoryAccess::On),
        Some(b"read") => Ok(MemoryAccess::Read),
        Some(b"off") => Ok(MemoryAccess::Off),
        Some(_) => Err(ProxyError::BadRequest(
            "x-weir-memory: write off, read or on".into(),
        )),
    }
}

/// `None` for a name that is no time zone.
pub fn zone(headers: &HeaderMap) -> Option<Zone> {
    let Some(name) = headers.get("x-weir-timezone") else {
        return Some(Zone::default());
    };
    Some(Zone(
        jiff::tz::TimeZone::get(name.to_str().ok()?.trim())
            .ok()?
            .to_offset(jiff::Timestamp::now()),
    ))
}

/// A route with client keys takes no others.
pub fn admit(route: &Route, head: &Parts) -> Result<(), ProxyError> {
    let mut keys = credentials(&head.headers).chain(key_in_query(head.uri.query()));
    match route.clients.is_empty() || keys.any(|key| route.tenant_of(key).is_some()) {
        true => Ok(()),
        false => Err(ProxyError::Unauthorized(
            "this route admits only its own client keys, and the request has none of them",
        )),
    }
}

/// `stated` is the user that the body names.
pub fn owner(
    config: &Config,
    route: Option<&Route>,
    key: Digest,
    head: &Parts,
    stated: Option<&str>,
) -> Owner {
    let headers = &head.headers;
    let names = ["x-weir-user"]
        .into_iter()
        .chain(route.and_then(|route| route.user_header.as_deref()));
    let in_headers = names
        .filter_map(|name| headers.get(name))
        .map(UserName::parse);
    let own = config.own_tenant.as_ref().map(|_| OWN_USER);
    let mut users = config
        .user
        .clone()
        .into_iter()
        .chain(in_headers)
        .chain(stated.into_iter().chain(own).map(UserName::parse));
    let user = users.find(|user| !user.is_empty()).unwrap_or_default();
    Owner {
        tenant: tenant(config, key, identifying(headers, head.uri.query())),
        user,
    }
}

/// The id that a known agent gives its run, with all its sub-agents.
pub fn run_of(headers: &HeaderMap) -> Option<&[u8]> {
    let program = headers.get(hyper::header::USER_AGENT)?.as_bytes();
    let agent = crate::agents::KNOWN
        .into_iter()
        .find(|agent| program.starts_with(agent.user_agent.as_bytes()))?;
    agent
        .run_headers
        .iter()
        .find_map(|name| Some(headers.get(*name)?.as_bytes()).filter(|id| !id.is_empty()))
}

pub fn tags(headers: &HeaderMap) -> Result<Tags, ProxyError> {
    let values: Vec<_> = headers
        .get_all("x-weir-tags")
        .iter()
        .map(|value| String::from_utf8_lossy(value.as_bytes()))
        .collect();
    Tags::parse(&values.join(","))
        .map_err(|problem| ProxyError::BadRequest(format!("x-weir-tags: {problem}")))
}

pub fn tenant(config: &Config, key: Digest, mut credentials: Vec<&[u8]>) -> String {
    credentials.dedup();
    let named = || {
        config.routes.iter().find_map(|route| {
            credentials
                .iter()
                .find_map(|credential| route.tenant_of(credential))
        })
    };
    match named() {
        _ if config.user.is_some() => PERSONAL_TENANT.into(),
        Some(name) => name.into(),
        None if let Some(own) = &config.own_tenant => own.clone(),
        None if credentials.is_empty() => "anonymous".into(),
        None => format!("{UNNAMED_TENANT}{}", key.then(Digest::of(credentials))),
    }
}
