//! Claude on Vertex: Messages, with the model in the path.

use super::endpoint::Door;
use super::sse::Sse;
use crate::model::Api;
use crate::text::pattern;

pub(super) static DOOR: Door = Door {
    api: Api::Messages,
    name: "vertex",
    framing: &Sse,
    path: || {
        pattern!(
            r"/publishers/anthropic/models/(?<model>[^/:]+):(?<verb>rawPredict|streamRawPredict)$"
        )
    },
    takes: |_, _| true,
    whole: "rawPredict",
    framed_by: None,
    has_flat_errors: false,
};
