//! Who a request is from. Credentials are hashed with the store's key, and never kept.

use hyper::HeaderMap;
use hyper::http::request::Parts;

use crate::config::{Config, Route};
use crate::http::error::ProxyError;
use crate::model::{Digest, Tags};
use crate::state::{Owner, PERSONAL_TENANT, UNNAMED_TENANT};
use crate::upstream::headers::{credentials, identifying};

const LONGEST_USER: usize = 256;
/// The user of a request under `weir run` that names none.
const OWN_USER: &str = "me";

/// A route with client keys takes no others.
pub fn admit(route: &Route, headers: &HeaderMap) -> Result<(), ProxyError> {
    match route.clients.is_empty() || credentials(headers).any(|key| route.tenant_of(key).is_some()) {
        true => Ok(()),
        false => Err(ProxyError::Unauthorized(
            "this route admits only its own client keys, and the request has none of them",
        )),
    }
}

/// `stated` is the user that the body names.
pub fn owner(config: &Config, route: Option<&Route>, key: Digest, head: &Parts, stated: Option<&str>) -> Owner {
    let headers = &head.headers;
    let names = ["x-weir-user"].into_iter().chain(route.and_then(|route| route.user_header.as_deref()));
    let in_headers = names.filter_map(|name| headers.get(name)).map(|value| user_name(value.as_bytes()));
    let fixed = config.user.as_deref().map(|user| user_name(user.as_bytes()));
    let user = fixed
        .into_iter()
        .chain(in_headers)
        .chain(stated.map(|user| user_name(user.as_bytes())))
        .find(|user| !user.is_empty())
        .or_else(|| config.own_tenant.as_ref().map(|_| OWN_USER.into()));
    Owner { tenant: tenant(config, key, identifying(headers, head.uri.query())), user: user.unwrap_or_default() }
}

pub fn tags(headers: &HeaderMap) -> Result<Tags, ProxyError> {
    let values: Vec<_> =
        headers.get_all("x-weir-tags").iter().map(|value| String::from_utf8_lossy(value.as_bytes())).collect();
    Tags::parse(&values.join(",")).map_err(|problem| ProxyError::BadRequest(format!("x-weir-tags: {problem}")))
}

pub fn tenant(config: &Config, key: Digest, mut credentials: Vec<&[u8]>) -> String {
    credentials.dedup();
    let named =
        || config.routes.iter().find_map(|route| credentials.iter().find_map(|credential| route.tenant_of(credential)));
    match named() {
        _ if config.user.is_some() => PERSONAL_TENANT.into(),
        Some(name) => name.into(),
        None if let Some(own) = &config.own_tenant => own.clone(),
        None if credentials.is_empty() => "anonymous".into(),
        None => format!("{UNNAMED_TENANT}{}", key.then(Digest::of(credentials))),
    }
}

/// A name that cannot be stored as it is keeps a hash of itself, so that no two users become one.
pub fn user_name(stated: &[u8]) -> String {
    let text = String::from_utf8_lossy(stated.trim_ascii());
    if text.len() <= LONGEST_USER && !text.contains(|c: char| c.is_control() || c == '\u{fffd}') {
        return text.into_owned();
    }
    format!("{}#{}", crate::text::one_line(&text, 64), Digest::of([stated]))
}
