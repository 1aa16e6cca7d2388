//! Gemini's `generateContent`, on Google AI and on Vertex. It reads each field in camel case and in snake case.

mod contents;
mod reply;
mod request;

use super::Format;
use super::endpoint::Door;
use super::sse::Sse;
use crate::json::Object;
use crate::model::Api;
use crate::text::pattern;

pub(super) static FORMAT: Format = Format {
    path: "/generateContent",
    counting_path: None,
    requests: &Gemini,
    replies: &Gemini,
    framing: &Sse,
};

pub(super) static DOOR: Door = Door {
    api: Api::Gemini,
    name: "generateContent",
    framing: &Sse,
    path: || {
        pattern!(
            r"/(?:models|tunedModels|endpoints)/(?<model>[^/:]+):(?<verb>generateContent|streamGenerateContent)$"
        )
    },
    takes: |_, _| true,
    whole: "generateContent",
    framed_by: Some("alt=sse"),
    has_flat_errors: false,
};

struct Gemini;

pub(super) fn path_for(model: &str) -> String {
    format!("/models/{model}:generateContent")
}

/// A field's name as `object` spells it, and in camel case where it lacks the field.
fn key(object: &Object<'_>, camel: &'static str) -> String {
    let is_it =
        |name: &&str| name.contains('_') && name.replace('_', "").eq_ignore_ascii_case(camel);
    if object.has(camel) {
        camel
    } else {
        object
            .fields()
            .map(|(name, _)| name)
            .find(is_it)
            .unwrap_or(camel)
    }
    .to_owned()
}

fn get<'a>(object: &'a Object<'_>, camel: &'static str) -> Option<&'a str> {
    object
        .get(camel)
        .or_else(|| object.get(&key(object, camel)))
}

fn inner<'a>(object: &'a Object<'_>, camel: &'static str) -> Object<'a> {
    get(object, camel).map(Object::of).unwrap_or_default()
}

/// Sets a field within another, in the spelling that either has.
fn set_within(fields: &mut Object<'_>, [outer, own]: [&'static str; 2], json: String) {
    let holder = inner(fields, outer);
    let changed = holder.clone().with(&key(&holder, own), json).json();
    fields.set(&key(fields, outer), changed);
}
