//! The tenant and user to whom stored data belongs.

use std::ops::Deref;

use serde::{Deserialize, Serialize};

use super::Digest;
use crate::text::{one_line, pattern};

/// A longer name, in bytes, is stored as its opening and a hash.
const LONGEST_NAME: usize = 256;
const OPENING_CHARACTERS: usize = 64;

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

/// A user's name, empty where nobody is named. Requests, the API, the command line and imports all
/// get theirs from [`Self::parse`], so they agree on who is who.
#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[serde(from = "String")]
pub struct UserName(String);

impl UserName {
    /// A name that cannot be stored as it is keeps a hash of itself, so that no two users become
    /// one. That form parses as itself, so that a name can be given back as it was listed.
    pub fn parse(stated: impl AsRef<[u8]>) -> Self {
        let text = String::from_utf8_lossy(stated.as_ref().trim_ascii());
        let is_plain = text.len() <= LONGEST_NAME
            && !text.contains(|c: char| c.is_control() || c == '\u{fffd}');
        if is_plain || is_hashed_form(&text) {
            return Self(text.into_owned());
        }
        let opening = one_line(&text, OPENING_CHARACTERS);
        Self(format!("{opening}#{}", Digest::of([stated])))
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

/// Up to [`OPENING_CHARACTERS`] and an ellipsis, and then `#` and a hash.
fn is_hashed_form(name: &str) -> bool {
    pattern!(r"^\P{Cc}{0,65}#[0-9a-f]{32}$").is_match(name)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::UserName;

    proptest! {
        #![proptest_config(crate::seeded(256))]
        #[test]
        fn a_name_stands_for_itself_and_for_no_other(
            stated in prop::collection::vec(any::<u8>(), 0..400),
            space in "[\u{a0}\u{3000}\u{85}]",
        ) {
            let name = UserName::parse(&stated);
            prop_assert_eq!(&UserName::parse(&*name), &name);
            prop_assert_ne!(UserName::parse([&stated, space.as_bytes()].concat()), name);
        }
    }
}
