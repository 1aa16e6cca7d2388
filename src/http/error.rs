//! The ways in which weir itself fails a request. A broken store or summary is not among them.

use bytesize::ByteSize;
use hyper::StatusCode;

#[derive(Debug, thiserror::Error)]
pub enum ProxyError {
    #[error("{0}")]
    BadRequest(String),
    #[error("{0}")]
    Unauthorized(&'static str),
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    NotFound(String),
    #[error("no route matches {0}; `weir check` lists the routes")]
    NoRoute(String),
    #[error(
        "this request is meant for {0}, and no route serves {0}, \
         so its key was sent nowhere; add a route for it"
    )]
    NoProvider(&'static str),
    #[error("this path does not take that method")]
    WrongMethod,
    #[error("{0}")]
    Conflict(String),
    #[error("the request body paused for too long")]
    SlowBody,
    #[error("the request body is over the limit of {}", ByteSize(*.0 as u64))]
    TooLarge(usize),
    #[error("the request's headers are over the limit of {}", ByteSize(*.0 as u64))]
    LargeHeaders(usize),
    #[error(
        "the request needs {needed} tokens even at its smallest, and the budget is {budget}; \
         shorten the system prompt or the tools, or raise the budget"
    )]
    NoRoom { needed: usize, budget: usize },
    #[error(
        "the upstream refused a request that the client had signed with SigV4, \
         since no signature survives a proxy; send a bearer key (AWS_BEARER_TOKEN_BEDROCK), \
         or have the route sign with [routes.aws]"
    )]
    Signed,
    #[error("cannot sign the request: {0}")]
    Unsigned(String),
    #[error("weir does not relay WebSockets; use plain HTTP")]
    Upgrade,
    #[error("weir is at its limit of {0}; try again shortly")]
    Busy(&'static str),
    #[error("{0}")]
    StoreDown(String),
    #[error("cannot reach the upstream {0}")]
    Unreachable(String),
    #[error("the upstream timed out: {0}")]
    Timeout(String),
    #[error("the upstream's reply is unusable: {0}")]
    BadReply(String),
    #[error("an internal fault; the log has its place")]
    Internal,
}

impl ProxyError {
    pub fn status_and_code(&self) -> (StatusCode, &'static str) {
        match self {
            Self::BadRequest(_) => (StatusCode::BAD_REQUEST, "bad_request"),
            Self::Unauthorized(_) => (StatusCode::UNAUTHORIZED, "invalid_api_key"),
            Self::Forbidden(_) | Self::Signed => (StatusCode::FORBIDDEN, "forbidden"),
            Self::NotFound(_) => (StatusCode::NOT_FOUND, "not_found"),
            Self::NoRoute(_) | Self::NoProvider(_) => (StatusCode::NOT_FOUND, "no_route"),
            Self::WrongMethod => (StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed"),
            Self::Conflict(_) => (StatusCode::CONFLICT, "conflict"),
            Self::SlowBody => (StatusCode::REQUEST_TIMEOUT, "request_timeout"),
            Self::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, "body_too_large"),
            Self::LargeHeaders(_) => (
                StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
                "headers_too_large",
            ),
            Self::NoRoom { .. } => (StatusCode::BAD_REQUEST, "context_length_exceeded"),
            Self::Upgrade => (StatusCode::UPGRADE_REQUIRED, "websocket_unsupported"),
            Self::Busy(_) => (StatusCode::SERVICE_UNAVAILABLE, "overloaded"),
            Self::StoreDown(_) => (StatusCode::SERVICE_UNAVAILABLE, "store_unavailable"),
            Self::Unreachable(_) | Self::Unsigned(_) => {
                (StatusCode::BAD_GATEWAY, "upstream_unreachable")
            }
            Self::Timeout(_) => (StatusCode::GATEWAY_TIMEOUT, "upstream_timeout"),
            Self::BadReply(_) => (StatusCode::BAD_GATEWAY, "upstream_bad_reply"),
            Self::Internal => (StatusCode::INTERNAL_SERVER_ERROR, "internal_error"),
        }
    }

    pub fn message(&self) -> String {
        format!("weir: {self}")
    }
}
