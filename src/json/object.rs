//! A JSON object whose values are left unparsed.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::values::{array, escaped, items, push_array, string};

/// Keys without their quotes, and values as JSON text, in their order. Where a key is repeated, the
/// last value counts. The getters are lenient: a value of another type reads as absent or empty.
#[derive(Clone, Debug, Default)]
pub struct Object<'a>(Vec<(Cow<'a, str>, Cow<'a, str>)>);

impl<'a> Object<'a> {
    pub fn parse(json: &'a str) -> Option<Self> {
        if !json.trim_ascii_start().starts_with('{') {
            return None;
        }
        let mut reader = serde_json::Deserializer::from_str(json);
        let object = reader.deserialize_map(ObjectVisitor).ok()?;
        reader.end().ok().map(|()| object)
    }

    /// Anything but an object reads as an empty one.
    pub fn of(json: &'a str) -> Self {
        Self::parse(json).unwrap_or_default()
    }

    /// A field that is present and not `null`.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0
            .iter()
            .rev()
            .find(|(name, _)| name == key)
            .map(|(_, value)| &**value)
            .filter(|value| *value != "null")
    }

    pub fn has(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    pub fn string(&self, key: &str) -> Option<String> {
        self.get(key).and_then(string)
    }

    /// A string field, or the empty string.
    pub fn text(&self, key: &str) -> String {
        self.string(key).unwrap_or_default()
    }

    /// A string field with its escapes left in, or the empty string. This allocates nothing, and
    /// suits keywords, which have no escapes.
    pub fn word(&self, key: &str) -> &str {
        self.get(key).map_or("", escaped)
    }

    pub fn is_true(&self, key: &str) -> bool {
        self.get(key) == Some("true")
    }

    pub fn is_false(&self, key: &str) -> bool {
        self.get(key) == Some("false")
    }

    /// A whole number that fits 32 bits, so that sums of such numbers cannot overflow.
    pub fn number(&self, key: &str) -> Option<usize> {
        self.get(key)?
            .parse::<u32>()
            .ok()
            .map(|number| number as usize)
    }

    /// A [number](Self::number), or zero.
    pub fn count(&self, key: &str) -> usize {
        self.number(key).unwrap_or(0)
    }

    pub fn object(&self, key: &str) -> Object<'_> {
        self.get(key).map(Object::of).unwrap_or_default()
    }

    pub fn items(&self, key: &str) -> Vec<&str> {
        self.get(key).and_then(items).unwrap_or_default()
    }

    /// The items of an array field, each read as an object.
    pub fn objects<'s>(&'s self, key: &str) -> impl Iterator<Item = Object<'s>> + use<'s> {
        self.items(key).into_iter().map(Object::of)
    }

    /// An object with only the fields whose keys are `wanted`.
    pub fn only(&self, wanted: impl Fn(&str) -> bool) -> Object<'_> {
        self.fields().filter(|(key, _)| wanted(key)).collect()
    }

    pub fn fields(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (&**key, &**value))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Replaces a value in its place, or adds the field at the end.
    pub fn set(&mut self, key: &str, json: impl Into<Cow<'a, str>>) {
        match self.0.iter_mut().rev().find(|(name, _)| name == key) {
            Some((_, value)) => *value = json.into(),
            None => self.0.push((key.to_owned().into(), json.into())),
        }
    }

    pub fn with(mut self, key: &str, json: impl Into<Cow<'a, str>>) -> Self {
        self.set(key, json);
        self
    }

    pub fn remove(&mut self, key: &str) {
        self.0.retain(|(name, _)| name != key);
    }

    pub fn remove_all(&mut self, keys: &[&str]) {
        self.0.retain(|(name, _)| !keys.contains(&&**name));
    }

    pub fn without(mut self, key: &str) -> Self {
        self.remove(key);
        self
    }

    /// Adds to the end of a string field. Escapes are joined as they are, which mends a character
    /// that a stream split between its two surrogates.
    pub fn append(&mut self, key: &str, json_string: &str) {
        let existing = self
            .0
            .iter_mut()
            .rfind(|(name, value)| name == key && value.starts_with('"'));
        match existing {
            Some((_, value)) => {
                let value = value.to_mut();
                value.pop();
                value.push_str(escaped(json_string));
                value.push('"');
            }
            None => self.set(key, format!("\"{}\"", escaped(json_string))),
        }
    }

    /// Adds to the end of an array field.
    pub fn extend(&mut self, key: &str, more: impl IntoIterator<Item = impl AsRef<str>>) {
        let more: Vec<_> = more.into_iter().collect();
        let all = array(
            self.items(key)
                .into_iter()
                .chain(more.iter().map(AsRef::as_ref)),
        );
        self.set(key, all);
    }

    pub fn into_owned(self) -> Object<'static> {
        Object(
            self.0
                .into_iter()
                .map(|(key, value)| (key.into_owned().into(), value.into_owned().into()))
                .collect(),
        )
    }

    pub fn json(&self) -> String {
        self.written(0, |json, _, value| json.push_str(value))
    }

    /// The object with `items` as the array in the field `list`. They are copied only once, which
    /// matters where they are a whole history.
    pub fn json_with_list<'b>(
        mut self,
        list: &str,
        items: impl Iterator<Item = &'b str> + Clone,
    ) -> String {
        // No real value is a lone bracket, so it marks the place even where the key is repeated.
        self.set(list, "[");
        let list_bytes = items.clone().map(|item| item.len() + 1).sum::<usize>() + 1;
        self.written(list_bytes, |json, key, value| {
            if key == list && value == "[" {
                push_array(json, items.clone());
            } else {
                json.push_str(value);
            }
        })
    }

    /// `write_value` gets the output, a key and its value. It may write `extra_bytes` more in all.
    fn written(&self, extra_bytes: usize, write_value: impl Fn(&mut String, &str, &str)) -> String {
        let field_bytes: usize = self
            .fields()
            .map(|(key, value)| key.len() + value.len() + r#""":,"#.len())
            .sum();
        let mut json = String::with_capacity(field_bytes + extra_bytes + "{}".len());
        json.push('{');
        for (index, (key, value)) in self.fields().enumerate() {
            if index > 0 {
                json.push(',');
            }
            json.extend(["\"", key, "\":"]);
            write_value(&mut json, key, value);
        }
        json.push('}');
        json
    }
}

impl<'a> FromIterator<(&'a str, &'a str)> for Object<'a> {
    fn from_iter<I: IntoIterator<Item = (&'a str, &'a str)>>(fields: I) -> Self {
        Self(
            fields
                .into_iter()
                .map(|(key, value)| (key.into(), value.into()))
                .collect(),
        )
    }
}

/// The fields of an object, borrowed from its text. Any other value has none.
pub fn fields(json: &str) -> Vec<(&str, &str)> {
    // A freshly parsed object borrows everything, so no field is lost here.
    Object::of(json)
        .0
        .into_iter()
        .filter_map(|field| match field {
            (Cow::Borrowed(key), Cow::Borrowed(value)) => Some((key, value)),
            _ => None,
        })
        .collect()
}

struct ObjectVisitor;

impl<'de> Visitor<'de> for ObjectVisitor {
    type Value = Object<'de>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut fields = Vec::with_capacity(8);
        while let Some((key, value)) = map.next_entry::<&RawValue, &RawValue>()? {
            fields.push((escaped(key.get()).into(), value.get().into()));
        }
        Ok(Object(fields))
    }
}
