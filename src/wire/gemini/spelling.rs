//! Gemini takes each field in camel case and in snake case. These functions are given the camel
//! case, and use whichever spelling the client chose.

use crate::json::Object;

/// A field's name as `object` spells it, or in camel case where `object` lacks the field.
pub fn key(object: &Object<'_>, camel: &'static str) -> String {
    if object.has(camel) {
        return camel.to_owned();
    }
    let mut names = object.fields().map(|(name, _)| name);
    names
        .find(|name| is_snake_case_of(name, camel))
        .unwrap_or(camel)
        .to_owned()
}

pub fn get<'a>(object: &'a Object<'_>, camel: &'static str) -> Option<&'a str> {
    object
        .get(camel)
        .or_else(|| object.get(&key(object, camel)))
}

pub fn has(object: &Object<'_>, camel: &'static str) -> bool {
    get(object, camel).is_some()
}

pub fn number(object: &Object<'_>, camel: &'static str) -> Option<usize> {
    object.number(&key(object, camel))
}

/// The object in a field, or an empty one.
pub fn inner<'a>(object: &'a Object<'_>, camel: &'static str) -> Object<'a> {
    get(object, camel).map(Object::of).unwrap_or_default()
}

/// Sets the field `nested` within the field `outer`, which is made if need be.
pub fn set_within(fields: &mut Object<'_>, outer: &'static str, nested: &'static str, json: &str) {
    let mut holder = inner(fields, outer);
    holder.set(&key(&holder, nested), json);
    let holder = holder.json();
    fields.set(&key(fields, outer), holder);
}

fn is_snake_case_of(name: &str, camel: &str) -> bool {
    name.contains('_') && name.replace('_', "").eq_ignore_ascii_case(camel)
}
