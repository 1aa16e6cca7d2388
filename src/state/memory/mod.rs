//! Each user's log of passages. Every read names its owner, so that neither an id nor a reference is a key.

mod control;
pub mod index;
pub mod vectors;

use std::sync::Arc;

use anyhow::Result;

use super::{Origin, Owner, Store, now};
use crate::db::{Reader, Row, Statement, sql};
use crate::engine::memory::log::{Entry, OPENING, Update};
use crate::engine::memory::{Passage, Voice};
use crate::model::{Project, Reference, Tags};

/// An id is its passage's time, above this many random bits.
const ID_BITS: u32 = 20;
/// In the order in which [`passage`] reads them.
pub(super) const COLUMNS: &str = "p.id, p.reference, p.conversation, p.thread, p.place, p.at, p.voice, p.speaker, p.tags, p.words, p.uses, p.used_at";

/// The part of the store that a request may recall.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub owner: &'a Owner,
    pub project: Project<'a>,
}

impl Store {
    pub fn log_later(&self, origin: &Arc<Origin>, Update { thread, passages, supersedes }: Update) {
        let (bytes, origin) = (passages.iter().map(|entry| entry.passage.text.len()).sum(), origin.clone());
        let grown = self.grown_logs.clone();
        self.run_later(bytes, move || {
            *grown.lock().entry(origin.owner.clone()).or_default() += bytes;
            let place = |entry: &Entry| format!(", ({}, {})", entry.passage.position, entry.passage.reference.number());
            let kept: String = passages.iter().map(place).collect();
            let supersede = supersedes.map(|(from, procedures_from)| {
                let text = format!(
                    "DELETE FROM passages WHERE thread = $1 AND place >= $2 AND (place, reference) NOT IN (VALUES (-1, -1){kept}) \
                     AND (voice <> 'procedure' OR place >= $3)"
                );
                sql!(text, &*thread, from, procedures_from)
            });
            supersede.into_iter().chain(passages.into_iter().map(|entry| insert(&origin, &with_new_id(entry)))).collect()
        });
    }

    pub fn note_use(&self, ids: &[i64]) {
        let text =
            format!("UPDATE passages SET uses = uses + 1, used_at = $1 WHERE id IN ({})", list(ids.iter().copied()));
        let at = now();
        self.run_later(0, move || vec![sql!(text, at)]);
    }

    /// Those of `ids` that the log still has.
    pub async fn passages(&self, scope: Scope<'_>, ids: impl Iterator<Item = i64>) -> Result<Vec<Passage>> {
        let text = format!("SELECT {COLUMNS}, p.tenant, p.person FROM passages p WHERE p.id IN ({})", list(ids));
        let rows = self.recall(sql!(text)).await?;
        let own = rows.iter().filter(|row| is_owners(row, scope.owner)).map(passage);
        Ok(own.filter(|passage| scope.project.admits(&passage.tags)).collect())
    }

    /// The passage with this reference, with those just before it and those that follow in its thread.
    pub async fn passages_from(&self, scope: Scope<'_>, reference: Reference) -> Result<Vec<Passage>> {
        let text = format!(
            "SELECT {COLUMNS} FROM passages c JOIN passages p ON p.thread = c.thread AND p.place >= {} \
             WHERE c.id = (SELECT MAX(id + 0) FROM passages WHERE person = $1 AND tenant = $2 AND reference = $3) AND p.person = c.person AND p.tenant = c.tenant \
             ORDER BY p.place LIMIT 64",
            index::SECOND_BEFORE
        );
        let rows = self.recall(sql!(text, &*scope.owner.user, &*scope.owner.tenant, reference.number())).await?;
        Ok(rows.iter().map(passage).filter(|passage| scope.project.admits(&passage.tags)).collect())
    }

    /// A slow index costs the memory, and says nothing of the rest of the store.
    async fn recall(&self, statement: Statement) -> Result<Vec<Row>> {
        super::within(self.request_deadline, self.patient(self.database.query(statement, Reader::Search))).await
    }
}

pub(super) fn with_new_id(mut entry: Entry) -> Entry {
    entry.passage.id = first_id(entry.passage.at) + fastrand::i64(0..1 << ID_BITS);
    entry
}

/// Does nothing for a history that is sent again.
pub(super) fn insert(origin: &Origin, Entry { passage, follows, is_newest }: &Entry) -> Statement {
    let owner = &origin.owner;
    let insert = sql!(
        "INSERT INTO passages (id, tenant, person, reference, conversation, thread, place, at, voice, speaker, tags, uses, used_at, size, words, terms, follows) \
         SELECT $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17",
        passage.id,
        &*owner.tenant,
        &*owner.user,
        passage.reference.number(),
        &*passage.conversation,
        &*passage.thread,
        passage.position,
        passage.at,
        passage.voice.name(),
        &*passage.speaker,
        &*passage.tags.to_string(),
        passage.uses,
        passage.used_at,
        passage.text.len(),
        &*passage.text,
        &*index::terms(owner, passage),
        *follows,
    );
    let unless_known = match (is_newest, *follows == OPENING) {
        (true, _) => "",
        // A client may have dropped what came before.
        (_, true) => "AND NOT EXISTS (SELECT 1 FROM passages WHERE person = $3 AND tenant = $2 AND reference = $4)",
        _ => {
            "AND NOT EXISTS (SELECT 1 FROM passages WHERE person = $3 AND tenant = $2 AND reference = $4 AND follows IN (0, $17))"
        }
    };
    origin.unless_erased(insert, &format!("{unless_known} ON CONFLICT DO NOTHING"))
}

pub(super) fn passage(row: &Row) -> Passage {
    Passage {
        id: row[0].number(),
        reference: Reference::numbered(row[1].number()),
        conversation: row[2].text().into(),
        thread: row[3].text().into(),
        position: row[4].number(),
        at: row[5].number(),
        voice: Voice::named(row[6].text()),
        speaker: row[7].text().into(),
        tags: Tags::parse(row[8].text()).unwrap_or_default(),
        text: row[9].text().into(),
        uses: row[10].number(),
        used_at: row[11].number(),
    }
}

/// For a row with the tenant and the person after [`COLUMNS`]. As a condition in the query, they would tempt a
/// planner to read all of the owner's passages.
fn is_owners(row: &Row, owner: &Owner) -> bool {
    row[12].text() == owner.tenant && row[13].text() == &*owner.user
}

/// The lowest id of a passage that was said at this time.
pub(super) fn first_id(at: i64) -> i64 {
    at.clamp(0, i64::MAX >> (ID_BITS + 1)) << ID_BITS
}

/// For `IN (…)`, which may not be empty.
pub(super) fn list(numbers: impl Iterator<Item = i64>) -> String {
    numbers.fold("-1".to_owned(), |list, number| format!("{list}, {number}"))
}
