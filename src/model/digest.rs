//! Hashes that name content and histories, and the references that the model sees.

use std::fmt;

use serde::{Deserialize, Serialize};

/// 128 bits of BLAKE3.
#[derive(
    Clone, Copy, Debug, Default, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize,
)]
#[serde(into = "String", try_from = "String")]
pub struct Digest(u128);

impl Digest {
    /// Each piece's length is hashed too, so that moving a border changes the hash.
    pub fn of<P: AsRef<[u8]>>(pieces: impl IntoIterator<Item = P>) -> Self {
        let mut hasher = blake3::Hasher::new();
        for piece in pieces {
            hasher.update(piece.as_ref());
            hasher.update(&(piece.as_ref().len() as u64).to_le_bytes());
        }
        hasher.finalize().into()
    }

    /// The next link of a chain.
    pub fn then(self, next: Self) -> Self {
        blake3::hash([self.bytes(), next.bytes()].as_flattened()).into()
    }

    /// A key derived from this hash, for the thing that `label` names.
    pub fn with(self, label: &str) -> Self {
        Self::of([&self.bytes(), label.as_bytes()])
    }

    pub fn random() -> Self {
        let mut bytes = [0; 16];
        getrandom::fill(&mut bytes).expect("the system provides random numbers");
        Self(u128::from_le_bytes(bytes))
    }

    pub fn bytes(self) -> [u8; 16] {
        self.0.to_le_bytes()
    }

    pub fn reference(self) -> Reference {
        Reference((self.0 % 10u128.pow(Reference::DIGITS as u32)) as u64)
    }
}

impl From<blake3::Hash> for Digest {
    fn from(hash: blake3::Hash) -> Self {
        Self(u128::from_le_bytes(std::array::from_fn(|index| {
            hash.as_bytes()[index]
        })))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:032x}", self.0)
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        digest.to_string()
    }
}

impl TryFrom<String> for Digest {
    type Error = std::num::ParseIntError;

    fn try_from(hex: String) -> Result<Self, Self::Error> {
        u128::from_str_radix(&hex, 16).map(Self)
    }
}

/// Names a piece of content for the model. It is made from the content alone and looked up only in
/// the request at hand, so it neither expires nor reaches another conversation. Digits cost fewer
/// tokens than letters for the same number of bits.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub struct Reference(u64);

impl Reference {
    const DIGITS: usize = 12;

    pub fn numbered(number: i64) -> Self {
        Self(number as u64)
    }

    pub fn number(self) -> i64 {
        self.0 as i64
    }

    /// Accepts a reference with or without its prefix and the punctuation around it.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text
            .trim_matches(|c: char| !c.is_alphanumeric())
            .to_ascii_lowercase();
        text.strip_prefix("weir:")
            .unwrap_or(&text)
            .trim()
            .parse()
            .ok()
            .map(Self)
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "weir:{:0width$}", self.0, width = Self::DIGITS)
    }
}
