//! Keyed hashes of erased passages. They keep a history that is sent again out of the log, and let the same words in
//! when they are said anew.

use crate::db::{Statement, sql};
use crate::engine::memory::log::OPENING;
use crate::engine::memory::{Passage, Voice};
use crate::model::Digest;
use crate::state::access::ROWS_AT_ONCE;
use crate::state::{Owner, now};

/// What the erasure of a passage leaves. `follows` names the turn before it.
pub fn marks(key: Digest, owner: &Owner, passage: &Passage, follows: i64) -> impl Iterator<Item = Digest> + use<> {
    [false, true].map(|is_newest| bar(key, owner, passage, follows, is_newest)).into_iter().flatten()
}

/// The mark that would keep a passage out. In an old history its words are enough. The newest message is said anew,
/// unless it stands where it stood and after the same turn: then the user has asked for another reply to it.
pub fn bar(key: Digest, owner: &Owner, passage: &Passage, follows: i64, is_newest: bool) -> Option<Digest> {
    let words = key.then(Digest::of(["passage", &owner.tenant, &owner.user, &passage.reference.to_string()]));
    match is_newest {
        false => Some(words),
        true => (passage.voice == Voice::User && follows != OPENING)
            .then(|| words.with(&format!("{follows} {}", passage.position))),
    }
}

pub fn set(marks: impl Iterator<Item = Digest>) -> Vec<Statement> {
    let rows = Vec::from_iter(std::collections::BTreeSet::from_iter(marks.map(|mark| format!("('{mark}', $1)"))));
    let insert = |rows: &[String]| {
        sql!(format!("INSERT INTO erasures VALUES {} ON CONFLICT (name) DO UPDATE SET at = $1", rows.join(", ")), now())
    };
    rows.chunks(ROWS_AT_ONCE).map(insert).collect()
}
