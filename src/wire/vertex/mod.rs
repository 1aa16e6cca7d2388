//! Claude on Vertex: Messages, with the model in the path.

use super::format::ModelPath;
use super::sse::Sse;
use crate::model::Api;
use crate::text::pattern;

pub(super) static PATH: ModelPath = ModelPath {
    api: Api::Messages,
    name: "vertex",
    framing: &Sse,
    pattern: || {
        pattern!(
            r"/publishers/anthropic/models/(?<model>[^/:]+):(?<verb>rawPredict|streamRawPredict)$"
        )
    },
    takes: |_, _| true,
    whole_verb: "rawPredict",
    framing_parameter: None,
    has_flat_errors: false,
};
