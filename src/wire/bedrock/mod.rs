//! Claude on Bedrock's InvokeModel: the Messages format, with the model in the path, and streamed
//! in Amazon's frames.

mod frames;

use super::format::ModelPath;
use crate::model::Api;
use crate::text::pattern;

/// Other makers' models have bodies of their own. An ARN may name no maker, so its body tells.
pub(super) static PATH: ModelPath = ModelPath {
    api: Api::Messages,
    name: "bedrock",
    framing: &frames::Frames,
    pattern: || {
        pattern!(concat!(
            r"/model/(?<model>[^/]*(?:anthropic|claude)[^/]*|arn[:%].+)",
            r"/(?<verb>invoke|invoke-with-response-stream)$",
        ))
    },
    takes: |model, fields| !model.starts_with("arn:") || fields.has("anthropic_version"),
    whole_verb: "invoke",
    framing_parameter: None,
    has_flat_errors: true,
};
