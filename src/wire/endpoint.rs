//! Which format a request is in.

use super::framing::Framing;
use super::messages;
use crate::json::Object;
use crate::model::Api;

/// A path whose body weir plans.
#[derive(Clone, Copy)]
pub struct Endpoint {
    pub api: Api,
    pub framing: &'static dyn Framing,
    /// The upstream only counts the request.
    pub counts_only: bool,
}

impl Endpoint {
    pub fn of(path: &str) -> Option<Self> {
        // Threads have a `/messages` of another kind.
        let path = Some(path.trim_end_matches('/')).filter(|path| !path.contains("/threads/"))?;
        Api::ALL.into_iter().find_map(|api| {
            let counted = api.format().counting_path.and_then(|ending| path.strip_suffix(ending));
            counted.unwrap_or(path).ends_with(api.path()).then(|| Self {
                api,
                framing: api.framing(),
                counts_only: counted.is_some(),
            })
        })
    }
}

impl Api {
    /// The format that a client expects its errors in.
    pub fn of_request(path: &str, headers: &hyper::HeaderMap) -> Self {
        let by_header = if headers.contains_key("anthropic-version") { Self::Messages } else { Self::Chat };
        Endpoint::of(path).map_or(by_header, |endpoint| endpoint.api)
    }

    /// The format of a body that comes without a path.
    pub fn of_body(body: &Object<'_>) -> Self {
        match body {
            _ if body.has("input") => Self::Responses,
            _ if messages::recognises(body) => Self::Messages,
            _ => Self::Chat,
        }
    }
}
