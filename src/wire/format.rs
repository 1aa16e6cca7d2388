//! The two descriptions that a provider's folder fills in: a format, and a path that leads to one.

use regex::Regex;

use super::codec::RequestCodec;
use super::framing::Framing;
use super::reply::ReplyCodec;
use crate::json::Object;
use crate::model::Api;

/// Everything that weir needs to speak one API.
pub struct Format {
    /// The end of the endpoint's path.
    pub path: &'static str,
    /// The suffix after `path` of the endpoint that only counts a request's tokens.
    pub counting_path: Option<&'static str>,
    pub requests: &'static dyn RequestCodec,
    pub replies: &'static dyn ReplyCodec,
    pub framing: &'static dyn Framing,
}

/// An endpoint whose path, not its body, names the model and says whether the reply streams.
/// Bedrock, Vertex and Gemini work this way.
pub struct ModelPath {
    pub api: Api,
    /// The endpoint's name in logs.
    pub name: &'static str,
    pub framing: &'static dyn Framing,
    /// Matches the end of the path, with the groups `model` and `verb`.
    pub pattern: fn() -> &'static Regex,
    /// Whether a body for this model, with these fields, is in the format of `api`.
    pub takes: fn(&str, &Object<'_>) -> bool,
    /// The verb that asks for a whole reply. Any other asks for a stream.
    pub whole_verb: &'static str,
    /// The query parameter without which a stream does not come in `framing`.
    pub framing_parameter: Option<&'static str>,
    /// Errors are `{"message": …}`, in place of the format's own form.
    pub has_flat_errors: bool,
}
