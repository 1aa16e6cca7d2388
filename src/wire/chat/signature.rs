//! Gemini's signature on a call. Only the first call of a turn has one, and the first call that the
//! client sends back needs one. So the signature of a hidden call moves to the client's first.

use crate::json::Object;

/// The fields of a call that hold the signature: Google's own, and LiteLLM's.
const FIELDS: [&str; 2] = ["extra_content", "provider_specific_fields"];

/// The fields that `shown` lacks of the signature on `first`, which is the turn's first call.
pub fn missing_from(shown: &Object<'_>, first: &Object<'_>) -> Object<'static> {
    if shown.fields().any(is_signature) {
        return Object::default();
    }
    let signature: Object<'_> = first
        .fields()
        .filter(|field| is_signature(*field))
        .collect();
    signature.into_owned()
}

/// `shown` with the signature of `first`, unless it has its own.
pub fn inherit<'a>(mut shown: Object<'a>, first: &Object<'_>) -> Object<'a> {
    for (key, value) in missing_from(&shown, first).fields() {
        shown.set(key, value.to_owned());
    }
    shown
}

fn is_signature((key, value): (&str, &str)) -> bool {
    FIELDS.contains(&key) && value.contains("thought_signature")
}
