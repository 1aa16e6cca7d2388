//! A row, read into a struct by its columns' names or into a tuple by their order. A mismatch is an
//! error.

use std::sync::Arc;

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeOwned, IntoDeserializer, Visitor};
use serde::forward_to_deserialize_any;

#[derive(Clone, Debug)]
pub enum Value {
    Number(i64),
    Text(String),
    Bytes(Vec<u8>),
}

pub struct Row {
    pub columns: Arc<[String]>,
    pub values: Vec<Value>,
}

#[derive(Debug, thiserror::Error)]
#[error("a row does not fit its type: {0}")]
pub struct Mismatch(String);

impl de::Error for Mismatch {
    fn custom<T: std::fmt::Display>(message: T) -> Self {
        Self(message.to_string())
    }

    /// serde's own message would quote the text.
    fn invalid_type(_: de::Unexpected<'_>, expected: &dyn de::Expected) -> Self {
        Self(format!("a column is not {expected}"))
    }
}

impl Row {
    pub fn read<T: DeserializeOwned>(self) -> Result<T, Mismatch> {
        T::deserialize(self)
    }
}

impl<'de> de::Deserializer<'de> for Row {
    type Error = Mismatch;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        MapDeserializer::new(self.columns.iter().map(String::as_str).zip(self.values))
            .deserialize_any(visitor)
    }

    fn deserialize_tuple<V: Visitor<'de>>(
        self,
        _: usize,
        visitor: V,
    ) -> Result<V::Value, Mismatch> {
        SeqDeserializer::new(self.values.into_iter()).deserialize_any(visitor)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple_struct map struct enum identifier ignored_any
    }
}

impl<'de> de::Deserializer<'de> for Value {
    type Error = Mismatch;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        match self {
            Self::Number(number) => visitor.visit_i64(number),
            Self::Text(text) => visitor.visit_string(text),
            Self::Bytes(bytes) => visitor.visit_byte_buf(bytes),
        }
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

impl IntoDeserializer<'_, Mismatch> for Value {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Self::Number(number)
    }
}

impl From<usize> for Value {
    fn from(number: usize) -> Self {
        Self::Number(number as i64)
    }
}

impl From<&str> for Value {
    /// PostgreSQL's text cannot hold a NUL.
    fn from(text: &str) -> Self {
        Self::Text(text.replace('\0', "\u{fffd}"))
    }
}

impl From<crate::model::Digest> for Value {
    fn from(digest: crate::model::Digest) -> Self {
        Self::Text(digest.to_string())
    }
}

impl From<Vec<u8>> for Value {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Bytes(bytes)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_wrong_column_is_an_error_that_quotes_nothing() {
        let row = || super::Row {
            columns: ["tenant".into(), "user".into()].into(),
            values: vec!["a".into(), "secret".into()],
        };
        assert_eq!(
            &*row().read::<crate::model::Owner>().unwrap().user,
            "secret"
        );
        assert!(
            !row()
                .read::<(String, i64)>()
                .unwrap_err()
                .to_string()
                .contains("secret")
        );
        assert!(row().read::<(String,)>().is_err());
        assert!(row().read::<(String, String, String)>().is_err());
    }
}
