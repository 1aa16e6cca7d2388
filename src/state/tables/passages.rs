//! Each user's log of passages. Every read names its owner, so that neither an id nor a reference is a key.

use std::sync::Arc;

use anyhow::Result;
use serde::Deserialize;

use super::passage_index::{self, Index, SECOND_BEFORE};
use super::{erased, list, quotes};
use crate::db::{Durability, Statement, places, sql};
use crate::engine::memory::log::{Entry, OPENING, Update};
use crate::engine::memory::query::Query;
use crate::engine::memory::{Passage, Voice};
use crate::model::{Digest, Project, Reference, Tags, UserName};
use crate::state::access::{Order, ROWS_AT_ONCE};
use crate::state::{Access, Origin, Owner, now};

/// An id is its passage's time, above this many random bits.
const ID_BITS: u32 = 20;
pub(in crate::state) const COLUMNS: &str = "p.id, p.reference, p.conversation, p.thread, p.place, p.at, p.voice, p.speaker, p.tags, \
    p.words, p.uses, p.used_at, p.tenant, p.person";
/// Those that format 3 added.
pub(in crate::state) const NEW_COLUMNS: &str = "p.sources, p.borrowed, p.imported_at";
/// The log keeps this many of the same words, the latest. A timer may send them for ever.
const MOST_REPEATS: usize = 3;
/// A person's search ranks this many matches, and a reply is traced to this many passages.
pub const MOST_LISTED: usize = 1000;

pub struct Passages {
    access: Arc<Access>,
    pub index: Index,
}

/// The part of the store that a request may recall.
#[derive(Clone, Copy)]
pub struct Within<'a> {
    pub owner: &'a Owner,
    pub project: Project<'a>,
}

#[derive(Deserialize)]
pub struct Row {
    id: i64,
    reference: i64,
    conversation: String,
    thread: String,
    place: i64,
    at: i64,
    voice: String,
    speaker: String,
    tags: String,
    words: String,
    uses: i64,
    used_at: i64,
    tenant: String,
    person: UserName,
    #[serde(default)]
    sources: String,
    #[serde(default)]
    borrowed: String,
    #[serde(default)]
    imported_at: i64,
}

impl Row {
    pub(super) fn owner(&self) -> Owner {
        Owner {
            tenant: self.tenant.clone(),
            user: self.person.clone(),
        }
    }
}

impl From<Row> for Passage {
    fn from(row: Row) -> Self {
        Self {
            id: row.id,
            reference: Reference::numbered(row.reference),
            conversation: row.conversation,
            thread: row.thread,
            position: row.place,
            at: row.at,
            voice: Voice::named(&row.voice),
            speaker: row.speaker,
            tags: Tags::parse(&row.tags).unwrap_or_default(),
            text: row.words,
            uses: row.uses,
            used_at: row.used_at,
            imported_at: row.imported_at,
            sources: row
                .sources
                .split(' ')
                .filter_map(Reference::parse)
                .collect(),
            borrowed: row.borrowed,
        }
    }
}

impl Within<'_> {
    /// As a condition in a query, the owner would tempt a planner to read all of their passages.
    pub(super) fn admit(self, row: Row) -> Option<Passage> {
        let is_own = row.tenant == self.owner.tenant && row.person == self.owner.user;
        Some(Passage::from(row)).filter(|passage| is_own && self.project.admits(&passage.tags))
    }
}

impl Passages {
    pub(in crate::state) fn new(access: Arc<Access>) -> Self {
        Self {
            index: Index::new(access.clone()),
            access,
        }
    }

    /// Returns the bytes of text that it adds.
    pub fn log(
        &self,
        origin: &Arc<Origin>,
        Update {
            thread,
            passages,
            withheld,
            supersedes,
            repeats,
        }: Update,
    ) -> usize {
        let (bytes, origin) = (
            passages.iter().map(|entry| entry.passage.text.len()).sum(),
            origin.clone(),
        );
        let key = self.access.key();
        self.access.queue.push(bytes, move || {
            let place = |entry: &Entry| format!(", ({}, {})", entry.passage.position, entry.passage.reference.number());
            let kept: String = passages.iter().map(place).collect();
            let supersede = supersedes.map(|(from, procedures_from)| {
                let text = format!(
                    "DELETE FROM passages WHERE thread = $1 AND place >= $2 AND (place, reference) NOT IN (VALUES (-1, -1){kept}) \
                     AND (voice <> 'procedure' OR place >= $3)"
                );
                sql!(text, &*thread, from, procedures_from)
            });
            let replace = repeats.map(|thread| {
                let text = "DELETE FROM passages WHERE thread = $1 AND NOT EXISTS (SELECT 1 FROM passages later WHERE person = $2 \
                    AND tenant = $3 AND at > (SELECT MAX(at + 0) FROM passages WHERE thread = $1))";
                sql!(text, &*thread, &*origin.owner.user, &*origin.owner.tenant)
            });
            let newest = passages.iter().filter(|entry| entry.is_newest).map(|entry| entry.passage.reference.number());
            let prune = format!(
                "DELETE FROM passages WHERE id IN (SELECT id FROM (SELECT id, ROW_NUMBER() OVER (PARTITION BY reference ORDER BY id DESC) AS nth \
                 FROM passages WHERE person = $1 AND tenant = $2 AND reference IN ({})) AS repeats WHERE nth > {MOST_REPEATS})",
                list(newest)
            );
            let prune = sql!(prune, &*origin.owner.user, &*origin.owner.tenant);
            let inserts = passages.into_iter().map(|entry| insert(&origin, &with_new_id(entry), Some(key))).chain([prune]);
            let marks = withheld.iter().flat_map(|entry| erased::marks(key, &origin.owner, &entry.passage, entry.follows));
            supersede.into_iter().chain(replace).chain(erased::set(marks)).chain(inserts).map(|statement| (Order::Memory, statement)).collect()
        });
        bytes
    }

    /// What was erased of these passages of a request's history.
    pub async fn erased_among(&self, origin: &Origin, entries: &[Entry]) -> Result<Vec<Passage>> {
        erased::among(&self.access, origin, entries).await
    }

    /// Adds a chat from elsewhere. Returns how many of its passages were new.
    pub async fn import(&self, origin: &Origin, entries: Vec<Entry>) -> Result<u64> {
        let inserts = entries
            .into_iter()
            .map(|entry| insert(origin, &with_new_id(entry), Some(self.access.key())));
        let mut added = 0;
        for batch in inserts.collect::<Vec<_>>().chunks(ROWS_AT_ONCE) {
            added += self
                .access
                .write(batch.to_vec(), Durability::Written)
                .await?
                .iter()
                .sum::<u64>();
        }
        Ok(added)
    }

    /// The passages that a conversation was shown in its earlier requests.
    pub async fn shown_to(&self, origin: &Origin) -> Result<Vec<Passage>> {
        let text = format!(
            "SELECT {COLUMNS} FROM quotes q JOIN passages p ON p.id = q.passage \
             WHERE q.person = $1 AND q.tenant = $2 AND q.conversation = $3 ORDER BY q.at DESC LIMIT {MOST_LISTED}"
        );
        let query = sql!(
            text,
            &*origin.owner.user,
            &*origin.owner.tenant,
            &*origin.conversation
        );
        Ok(self
            .access
            .search::<Row>(query)
            .await?
            .into_iter()
            .map(Into::into)
            .collect())
    }

    /// For passages that a conversation was shown.
    pub fn note_use(&self, origin: &Arc<Origin>, ids: &[i64]) {
        let text = format!(
            "UPDATE passages SET uses = uses + 1, used_at = $1 WHERE id IN ({})",
            list(ids.iter().copied())
        );
        let (count, origin, ids) = (
            (Order::Memory, sql!(text, now())),
            origin.clone(),
            ids.to_vec(),
        );
        self.access.queue.push(0, move || {
            ids.iter()
                .map(|id| quotes::add(&origin, *id, ""))
                .chain([count])
                .collect()
        });
    }

    /// Those of `ids` that the log still has.
    pub async fn by_id(
        &self,
        within: Within<'_>,
        ids: impl Iterator<Item = i64>,
    ) -> Result<Vec<Passage>> {
        let rows = self
            .access
            .search(sql!(format!(
                "SELECT {COLUMNS}, {NEW_COLUMNS} FROM passages p WHERE p.id IN ({})",
                list(ids)
            )))
            .await?;
        Ok(rows
            .into_iter()
            .filter_map(|row| within.admit(row))
            .collect())
    }

    /// The latest passage with this reference, with those just before it and those that follow in its thread.
    pub async fn around(&self, within: Within<'_>, reference: Reference) -> Result<Vec<Passage>> {
        let text = format!(
            "SELECT {COLUMNS}, {NEW_COLUMNS} FROM passages c JOIN passages p ON p.thread = c.thread AND p.place >= {SECOND_BEFORE} \
             WHERE c.id = (SELECT MAX(id + 0) FROM passages WHERE person = $1 AND tenant = $2 AND reference = $3) ORDER BY p.place LIMIT 64"
        );
        let rows = self
            .access
            .search(sql!(
                text,
                &*within.owner.user,
                &*within.owner.tenant,
                reference.number()
            ))
            .await?;
        Ok(rows
            .into_iter()
            .filter_map(|row| within.admit(row))
            .collect())
    }

    /// For a person, the newest first.
    pub async fn list(&self, owner: &Owner, limit: usize, offset: usize) -> Result<Vec<Passage>> {
        if self.access.format() < 2 {
            return Ok(Vec::new());
        }
        let text = format!(
            "SELECT {COLUMNS} FROM passages p WHERE person = $1 AND tenant = $2 ORDER BY at DESC, place DESC, id DESC LIMIT $3 OFFSET $4"
        );
        let rows: Vec<Row> = self
            .access
            .read(sql!(text, &*owner.user, &*owner.tenant, limit, offset))
            .await?;
        Ok(rows.into_iter().map(Into::into).collect())
    }

    /// For a person: all that hold one of the words, up to [`MOST_LISTED`], the best first.
    pub async fn matching(&self, owner: &Owner, words: &str) -> Result<Vec<Passage>> {
        if self.access.format() < 2 {
            return Ok(Vec::new());
        }
        let query =
            Query::of(words, now(), jiff::tz::Offset::UTC).unwrap_or_else(|| Query::literal(words));
        let ranked = self
            .index
            .search(
                Within {
                    owner,
                    project: Project::ANY,
                },
                &query,
                MOST_LISTED,
            )
            .await?;
        Ok(ranked
            .into_iter()
            .filter(|ranked| ranked.holds_a_term)
            .take(MOST_LISTED)
            .map(|ranked| ranked.passage)
            .collect())
    }
}

pub(in crate::state) fn with_new_id(mut entry: Entry) -> Entry {
    entry.passage.id = first_id(entry.passage.at) + fastrand::i64(0..1 << ID_BITS);
    entry
}

/// Does nothing for a history that is sent again, nor, with the store's `key`, for one that was erased.
pub(in crate::state) fn insert(
    origin: &Origin,
    Entry {
        passage,
        follows,
        is_newest,
    }: &Entry,
    key: Option<Digest>,
) -> Statement {
    let (
        owner,
        Passage {
            id,
            conversation,
            thread,
            position,
            at,
            speaker,
            uses,
            used_at,
            text,
            ..
        },
    ) = (&origin.owner, passage);
    let columns = format!(
        "INSERT INTO passages (id, tenant, person, reference, conversation, thread, place, at, voice, speaker, tags, \
         uses, used_at, size, words, terms, follows, sources, borrowed, imported_at) SELECT {}",
        places(20)
    );
    let mut insert = sql!(
        columns,
        *id,
        &*owner.tenant,
        &*owner.user,
        passage.reference.number(),
        &**conversation,
        &**thread
    );
    insert.parameters.extend([
        (*position).into(),
        (*at).into(),
        passage.voice.name().into(),
        speaker.as_str().into(),
    ]);
    insert.parameters.extend([
        passage.tags.to_string().as_str().into(),
        (*uses).into(),
        (*used_at).into(),
        text.len().into(),
    ]);
    insert.parameters.extend([
        text.as_str().into(),
        passage_index::terms(owner, passage).as_str().into(),
        (*follows).into(),
        passage
            .sources
            .iter()
            .map(Reference::to_string)
            .collect::<Vec<_>>()
            .join(" ")
            .as_str()
            .into(),
        passage.borrowed.as_str().into(),
        passage.imported_at.into(),
        key.and_then(|key| erased::bar(key, owner, passage, *follows, *is_newest))
            .unwrap_or_default()
            .into(),
    ]);
    let unless_known = match (is_newest, *follows == OPENING) {
        (true, _) => "",
        // Two past chats may well say the same. On the same day it is one chat, which weir may have seen itself.
        _ if passage.imported_at > passage.at => {
            "AND NOT EXISTS (SELECT 1 FROM passages WHERE person = $3 AND tenant = $2 AND reference = $4 \
             AND ABS(at - $8) < 86400000 AND thread <> $6)"
        }
        // A client may have dropped what came before.
        (_, true) => {
            "AND NOT EXISTS (SELECT 1 FROM passages WHERE person = $3 AND tenant = $2 AND reference = $4)"
        }
        _ => {
            "AND NOT EXISTS (SELECT 1 FROM passages WHERE person = $3 AND tenant = $2 AND reference = $4 AND follows IN (0, $17))"
        }
    };
    origin.gated(
        insert,
        &format!("{unless_known} AND NOT EXISTS (SELECT 1 FROM erasures WHERE name = $21) ON CONFLICT DO NOTHING"),
        false,
    )
}

/// The lowest id of a passage that was said at this time.
pub(in crate::state) fn first_id(at: i64) -> i64 {
    at.clamp(0, i64::MAX >> (ID_BITS + 1)) << ID_BITS
}
