//! A request's top-level fields, held as slices of its body.

use bytestring::ByteString;

use crate::json::Object;

/// Keys and JSON values, in the client's order. The history stands as `null`, to keep its place.
#[derive(Clone, Default)]
pub struct Fields(Vec<(ByteString, ByteString)>);

impl Fields {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn value_bytes(&self) -> usize {
        self.0.iter().map(|(_, value)| value.len()).sum()
    }

    /// Where a key is repeated, the last value counts.
    pub fn get(&self, name: &str) -> Option<&ByteString> {
        self.0
            .iter()
            .rfind(|(key, _)| key == name)
            .map(|(_, value)| value)
    }

    pub fn push(&mut self, key: ByteString, value: ByteString) {
        self.0.push((key, value));
    }

    /// Does nothing where the field is absent.
    pub fn replace(&mut self, name: &str, new: &ByteString) {
        for (key, value) in &mut self.0 {
            if *key == name {
                *value = new.clone();
            }
        }
    }

    pub fn as_object(&self) -> Object<'_> {
        self.0
            .iter()
            .map(|(key, value)| (&**key, &**value))
            .collect()
    }
}
