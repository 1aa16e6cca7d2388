//! Claude on Bedrock's InvokeModel: Messages, with the model in the path, and streamed in Amazon's frames.

mod frames;

use super::endpoint::Door;
use crate::model::Api;
use crate::text::pattern;

/// The other makers' models have bodies of their own. An ARN may name no maker.
pub(super) static DOOR: Door = Door {
    api: Api::Messages,
    name: "bedrock",
    framing: &frames::Frames,
    path: || {
        pattern!(
            r"/model/(?<model>[^/]*(?:anthropic|claude)[^/]*|arn[:%].+)/(?<verb>invoke|invoke-with-response-stream)$"
        )
    },
    takes: |model, fields| !model.starts_with("arn:") || fields.has("anthropic_version"),
    whole: "invoke",
    framed_by: None,
    has_flat_errors: true,
};
