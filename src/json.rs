//! JSON read one level at a time. Values stay the text that they came as, so that unknown fields,
//! big numbers and unpaired surrogates survive a rewrite, and no nesting can overflow the stack.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

/// Keys without their quotes, and values as JSON text.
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

    /// A string field that holds a keyword, and so no escapes.
    pub fn word(&self, key: &str) -> &str {
        self.get(key).map_or("", escaped)
    }

    pub fn is_true(&self, key: &str) -> bool {
        self.get(key) == Some("true")
    }

    pub fn number(&self, key: &str) -> Option<usize> {
        self.get(key)?
            .parse::<u32>()
            .ok()
            .map(|number| number as usize)
    }

    pub fn object(&self, key: &str) -> Object<'_> {
        self.get(key).map(Object::of).unwrap_or_default()
    }

    pub fn items(&self, key: &str) -> Vec<&str> {
        self.get(key).and_then(items).unwrap_or_default()
    }

    pub fn fields(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (&**key, &**value))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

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

    /// Adds to the end of a string field. Escapes are joined as they are, which mends a character
    /// that a stream split between its two surrogates.
    pub fn append(&mut self, key: &str, json_string: &str) {
        match self
            .0
            .iter_mut()
            .rev()
            .find(|(name, value)| name == key && value.starts_with('"'))
        {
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

    /// With `items` as the field `list`. They are copied only once.
    pub fn json_with_list<'b>(
        mut self,
        list: &str,
        items: impl Iterator<Item = &'b str> + Clone,
    ) -> String {
        self.set(list, "[");
        self.written(
            items.clone().map(|item| item.len() + 1).sum::<usize>() + 1,
            |json, key, value| {
                json.push_str(value);
                if (key, value) == (list, "[") {
                    items.clone().enumerate().for_each(|(nth, item)| {
                        json.extend([if nth == 0 { "" } else { "," }, item])
                    });
                    json.push(']');
                }
            },
        )
    }

    fn written(&self, more: usize, write_value: impl Fn(&mut String, &str, &str)) -> String {
        let own: usize = self
            .fields()
            .map(|(key, value)| key.len() + value.len() + 4)
            .sum();
        let mut json = String::with_capacity(own + more + 2);
        json.push('{');
        for (index, (key, value)) in self.fields().enumerate() {
            json.extend([if index == 0 { "\"" } else { ",\"" }, key, "\":"]);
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

pub fn items(json: &str) -> Option<Vec<&str>> {
    if !json.trim_ascii_start().starts_with('[') {
        return None;
    }
    serde_json::from_str::<Vec<&RawValue>>(json)
        .ok()
        .map(|items| items.into_iter().map(RawValue::get).collect())
}

/// The fields of an object, borrowed from its text; none for any other value.
pub fn fields(json: &str) -> Vec<(&str, &str)> {
    let borrowed = |field| match field {
        (Cow::Borrowed(key), Cow::Borrowed(value)) => Some((key, value)),
        _ => None,
    };
    Object::of(json)
        .0
        .into_iter()
        .filter_map(borrowed)
        .collect()
}

pub fn array(items: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut json = String::from("[");
    for item in items {
        json.extend([if json.len() == 1 { "" } else { "," }, item.as_ref()]);
    }
    json.push(']');
    json
}

/// The text of a JSON string. An unpaired surrogate reads as replacement characters.
pub fn string(json: &str) -> Option<String> {
    json.starts_with('"').then(|| {
        serde_json::Deserializer::from_str(json)
            .deserialize_bytes(LossyVisitor)
            .ok()
    })?
}

/// Without white space or needless escapes, which is how a model reads it.
/// JavaScript may cut a text between the two halves of a character, which serde refuses. Such a half becomes U+FFFD.
pub fn value(json: &str) -> Option<serde_json::Value> {
    static ESCAPE: std::sync::LazyLock<regex::Regex> = std::sync::LazyLock::new(|| {
        let escape = r"(?i-u)(\\ud[89ab]\w\w\\ud[c-f]\w\w)|\\ud[89a-f]\w\w|(\\\\)";
        regex::Regex::new(escape).expect("a literal pattern is valid")
    });
    let kept = |found: &regex::Captures<'_>| {
        found
            .get(1)
            .or(found.get(2))
            .map_or("\u{fffd}", |kept| kept.as_str())
            .to_owned()
    };
    serde_json::from_str(json)
        .or_else(|_| serde_json::from_str(&ESCAPE.replace_all(json, kept)))
        .ok()
}

pub fn compact(json: &str) -> String {
    serde_json::from_str::<serde_json::Value>(json)
        .map_or_else(|_| json.to_owned(), |value| value.to_string())
}

pub fn quote(text: &str) -> String {
    serde_json::to_string(text).unwrap_or_default()
}

/// What stands between the quotes of a JSON string; nothing for any other value.
pub fn escaped(json: &str) -> &str {
    json.strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'))
        .unwrap_or_default()
}

/// Adds up the numbers of two objects, at most `depth` levels down. Other values are the later one's.
pub fn sum(earlier: &str, later: &str, depth: usize) -> String {
    if let (Ok(earlier), Ok(later)) = (earlier.parse::<u64>(), later.parse::<u64>()) {
        return earlier.saturating_add(later).to_string();
    }
    if let (Ok(earlier), Ok(later)) = (earlier.parse::<f64>(), later.parse::<f64>())
        && (earlier + later).is_finite()
    {
        // Twelve places hide the noise of binary fractions, and keep the price of a single token.
        return format!("{:.12}", earlier + later)
            .trim_end_matches('0')
            .trim_end_matches('.')
            .to_owned();
    }
    let (Some(mut total), Some(added), 1..) = (Object::parse(earlier), Object::parse(later), depth)
    else {
        return if later == "null" { earlier } else { later }.to_owned();
    };
    for (key, value) in added.fields() {
        total.set(key, sum(total.get(key).unwrap_or("null"), value, depth - 1));
    }
    total.json()
}

/// What is left of a text that is being read piece by piece.
pub struct Cursor<'a>(pub &'a str);

impl<'a> Cursor<'a> {
    /// Steps over a punctuation mark and the white space around it, if that is next.
    pub fn take(&mut self, mark: char) -> Option<()> {
        const SPACE: [char; 4] = [' ', '\t', '\r', '\n'];
        self.0 = self
            .0
            .trim_start_matches(SPACE)
            .strip_prefix(mark)?
            .trim_start_matches(SPACE);
        Some(())
    }

    /// The value that starts right here.
    pub fn value(&mut self) -> Option<&'a str> {
        let value = <&RawValue>::deserialize(&mut serde_json::Deserializer::from_str(self.0))
            .ok()?
            .get();
        self.0 = self.0.get(value.len()..)?;
        Some(value)
    }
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

struct LossyVisitor;

impl Visitor<'_> for LossyVisitor {
    type Value = String;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
        Ok(encoding_rs::UTF_8
            .decode_without_bom_handling(bytes)
            .0
            .into_owned())
    }
}

/// Every string value in a JSON text, at any depth. `None` where it is no JSON.
pub fn strings_in(json: &str) -> Option<Vec<String>> {
    let mut waiting: Vec<serde_json::Value> = vec![serde_json::from_str(json).ok()?];
    let mut strings = Vec::new();
    while let Some(value) = waiting.pop() {
        match value {
            serde_json::Value::String(text) => strings.push(text),
            serde_json::Value::Array(items) => waiting.extend(items),
            serde_json::Value::Object(fields) => waiting.extend(fields.into_values()),
            _ => {}
        }
    }
    Some(strings)
}
