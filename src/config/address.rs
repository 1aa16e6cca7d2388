//! Where weir listens, and where it forwards to.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::str::FromStr;

use hyper::Uri;

use crate::units::deserialize_by_parsing;
use crate::wire::Endpoint;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Listen(pub SocketAddr);

impl Default for Listen {
    fn default() -> Self {
        Self((Ipv4Addr::LOCALHOST, 8484).into())
    }
}

impl FromStr for Listen {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let typed = text.trim().to_lowercase();
        let address = typed
            .trim_start_matches("http://")
            .trim_end_matches('/')
            .replace("localhost", "127.0.0.1");
        let port_alone = || {
            address
                .parse()
                .map(|port: u16| (Ipv4Addr::LOCALHOST, port).into())
        };
        address.parse().or_else(|_| port_alone()).map(Self).map_err(|_| {
            format!("`{text}` is not an address with a port; write it like \"127.0.0.1:8484\", or \"0.0.0.0:8484\" for all addresses")
        })
    }
}

/// A base URL without its closing slash. Its query, such as Azure's `api-version`, joins every request's.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct Upstream {
    origin: String,
    path: String,
    query: String,
}

impl Upstream {
    pub fn origin(&self) -> &str {
        &self.origin
    }

    pub fn host(&self) -> &str {
        self.origin
            .split(':')
            .nth(1)
            .unwrap_or_default()
            .trim_start_matches('/')
    }

    pub fn has_path(&self) -> bool {
        !self.path.is_empty()
    }

    /// The URL of an endpoint, whether or not this one names it already.
    pub fn ending_in(&self, endpoint: &str) -> Option<Uri> {
        self.join(
            if self.path.ends_with(endpoint) {
                ""
            } else {
                endpoint
            },
            None,
        )
    }

    pub fn join(&self, rest: &str, query: Option<&str>) -> Option<Uri> {
        let theirs = query.unwrap_or_default();
        let is_overridden = |own: &str| {
            theirs
                .split('&')
                .any(|pair| pair.split('=').next() == own.split('=').next())
        };
        let ours = self.query.split('&').filter(|own| !is_overridden(own));
        let query = ours
            .chain([theirs])
            .filter(|part| !part.is_empty())
            .collect::<Vec<_>>()
            .join("&");
        Uri::try_from(
            [
                &*self.origin,
                &self.path,
                rest,
                if query.is_empty() { "" } else { "?" },
                &query,
            ]
            .concat(),
        )
        .ok()
    }
}

impl FromStr for Upstream {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.contains('@') {
            return Err(
                "the URL holds a credential; leave it out and set `api_key_env` on the route"
                    .into(),
            );
        }
        let invalid = || {
            format!(
                "`{text}` is not an http or https URL; write it like \"https://api.openai.com/v1\""
            )
        };
        let url = url::Url::parse(text)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or_else(invalid)?;
        let path = url.path().trim_end_matches('/');
        if let Some(endpoint) = Endpoint::of(path) {
            return Err(format!(
                "`{text}` names an endpoint, not a base URL; leave out `/{}`",
                endpoint.name()
            ));
        }
        Ok(Self {
            origin: url.origin().ascii_serialization(),
            path: path.into(),
            query: url.query().unwrap_or_default().into(),
        })
    }
}

/// Without the query, which may hold a key.
impl fmt::Display for Upstream {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}{}", self.origin, self.path)
    }
}

deserialize_by_parsing!(Listen, Upstream);
