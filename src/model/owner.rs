//! Whose something is.

use std::ops::Deref;

use serde::{Deserialize, Serialize};

use super::Digest;
use crate::text::{one_line, pattern};

const LONGEST_NAME: usize = 256;

#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub struct Owner {
    pub tenant: String,
    pub user: UserName,
}

/// A user's distance from UTC at the time of their request.
#[derive(Clone, Copy, Debug)]
pub struct Zone(pub jiff::tz::Offset);

impl Default for Zone {
    fn default() -> Self {
        Self(jiff::tz::Offset::UTC)
    }
}

/// Empty where nobody is named. Requests, the API, the command line and imports all get theirs from [`Self::parse`].
#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[serde(from = "String")]
pub struct UserName(String);

impl UserName {
    /// A name that cannot be stored as it is keeps a hash of itself, so that no two users become one.
    /// That form stands for itself, so that a name can be given back as it was listed.
    pub fn parse(stated: impl AsRef<[u8]>) -> Self {
        let text = String::from_utf8_lossy(stated.as_ref().trim_ascii());
        let is_plain = text.len() <= LONGEST_NAME
            && !text.contains(|c: char| c.is_control() || c == '\u{fffd}');
        match is_plain || pattern!(r"^\P{Cc}{0,65}#[0-9a-f]{32}$").is_match(&text) {
            true => Self(text.into_owned()),
            false => Self(format!("{}#{}", one_line(&text, 64), Digest::of([stated]))),
        }
    }
}

impl From<String> for UserName {
    fn from(stated: String) -> Self {
        Self::parse(stated)
    }
}

impl Deref for UserName {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::UserName;

    proptest! {
        #![proptest_config(crate::seeded(256))]
        #[test]
        fn a_name_stands_for_itself_and_for_no_other(stated in prop::collection::vec(any::<u8>(), 0..400), space in "[\u{a0}\u{3000}\u{85}]") {
            let name = UserName::parse(&stated);
            prop_assert_eq!(&UserName::parse(&*name), &name);
            prop_assert_ne!(UserName::parse([&stated, space.as_bytes()].concat()), name);
        }
    }
}
