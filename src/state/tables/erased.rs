//! Keyed hashes of erased passages. They keep a history that is sent again out of the log, and let the same words in
//! when they are said anew.

use anyhow::Result;
use foldhash::HashMap;

use super::list;
use crate::db::{Statement, sql};
use crate::engine::memory::log::{Entry, OPENING};
use crate::engine::memory::{Passage, Voice, echoes};
use crate::model::Digest;
use crate::state::access::ROWS_AT_ONCE;
use crate::state::{Access, Origin, Owner, now};

/// What the erasure of a passage leaves. `follows` names the turn before it.
pub fn marks(
    key: Digest,
    owner: &Owner,
    passage: &Passage,
    follows: i64,
) -> impl Iterator<Item = Digest> + use<> {
    [false, true]
        .map(|is_newest| bar(key, owner, passage, follows, is_newest))
        .into_iter()
        .flatten()
}

/// The mark that would keep a passage out. In an old history its words are enough. The newest message is said anew,
/// unless it stands where it stood and after the same turn: then the user has asked for another reply to it.
pub fn bar(
    key: Digest,
    owner: &Owner,
    passage: &Passage,
    follows: i64,
    is_newest: bool,
) -> Option<Digest> {
    let words = key.then(Digest::of([
        "passage",
        &owner.tenant,
        &owner.user,
        passage.voice.name(),
        &passage.wording(),
    ]));
    match is_newest {
        false => Some(words),
        true => (passage.voice == Voice::User && follows != OPENING)
            .then(|| words.with(&format!("{follows} {}", passage.position))),
    }
}

pub fn set(marks: impl Iterator<Item = Digest>) -> Vec<Statement> {
    let rows = Vec::from_iter(std::collections::BTreeSet::from_iter(
        marks.map(|mark| format!("('{mark}', $1)")),
    ));
    let insert = |rows: &[String]| {
        sql!(
            format!(
                "INSERT INTO erasures VALUES {} ON CONFLICT (name) DO UPDATE SET at = $1",
                rows.join(", ")
            ),
            now()
        )
    };
    rows.chunks(ROWS_AT_ONCE).map(insert).collect()
}

/// What was erased of the latest `entries` of a request's history, and has not been said anew since.
pub async fn among(access: &Access, origin: &Origin, entries: &[Entry]) -> Result<Vec<Passage>> {
    let (owner, entries) = (
        &origin.owner,
        &entries[entries.len().saturating_sub(ROWS_AT_ONCE)..],
    );
    let bars: Vec<[Option<Digest>; 2]> = entries
        .iter()
        .map(|entry| {
            [false, entry.is_newest].map(|is_newest| {
                bar(
                    access.key(),
                    owner,
                    &entry.passage,
                    entry.follows,
                    is_newest,
                )
            })
        })
        .collect();
    let names: String = bars
        .iter()
        .flatten()
        .flatten()
        .map(|mark| format!(", '{mark}'"))
        .collect();
    let set: Vec<(Digest, i64)> = access
        .search(sql!(format!(
            "SELECT name, at FROM erasures WHERE name IN (''{names})"
        )))
        .await?;
    let set = HashMap::from_iter(set);
    let since = |mark: &Option<Digest>| set.get(mark.as_ref()?).copied();
    let is_marked = |[words, own]: &[Option<Digest>; 2]| {
        since(own).is_some() || since(words) >= Some(origin.began)
    };
    let marked: Vec<&Passage> = entries
        .iter()
        .zip(&bars)
        .filter(|(_, bars)| is_marked(bars))
        .map(|(entry, _)| &entry.passage)
        .collect();
    if marked.is_empty() {
        return Ok(Vec::new());
    }
    let references = list(marked.iter().map(|passage| passage.reference.number()));
    let text = format!(
        "SELECT reference, words FROM passages WHERE person = $1 AND tenant = $2 AND reference IN ({references})"
    );
    let held: Vec<(i64, String)> = access
        .search(sql!(text, &*owner.user, &*owner.tenant))
        .await?;
    let gone = marked.into_iter().map(|passage| {
        let is_held = |sentence: &str| {
            held.iter().any(|(reference, words)| {
                *reference == passage.reference.number() && words.contains(sentence.trim())
            })
        };
        Passage {
            text: echoes::without(&passage.text, is_held).unwrap_or_else(|| passage.text.clone()),
            ..passage.clone()
        }
    });
    Ok(gone.filter(|passage| !passage.text.is_empty()).collect())
}
