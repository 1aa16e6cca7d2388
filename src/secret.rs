//! Keys and tokens from the settings.

use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use subtle::ConstantTimeEq;

/// A value that is never printed, and is wiped when it is dropped.
#[derive(Clone, Debug, Deserialize)]
#[serde(transparent)]
pub struct Secret(SecretString);

impl Secret {
    pub fn new(text: String) -> Self {
        Self(text.into())
    }

    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }

    /// Compares in constant time. Both sides are hashed first, so their lengths do not matter.
    pub fn matches(&self, presented: &[u8]) -> bool {
        blake3::hash(self.expose().as_bytes())
            .as_bytes()
            .ct_eq(blake3::hash(presented).as_bytes())
            .into()
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.matches(other.expose().as_bytes())
    }
}
