//! Each user's log of passages. Every read names its owner, so that neither an id nor a reference is a key.

use std::sync::Arc;

use anyhow::Result;
use serde::Deserialize;

use super::erased::{self, Barrier, Bars};
use super::list;
use super::passage_index::{self, Index, SECOND_BEFORE};
use super::quotes::{self, Quoted};
use crate::db::{Durability, Statement, sql};
use crate::engine::memory::log::{Entry, OPENING, Update};

use crate::engine::memory::{Passage, Voice};
use crate::model::{Project, Reference, Tags, UserName};
use crate::state::access::{Order, ROWS_AT_ONCE};
use crate::state::{Access, Content, Origin, Owner, now};

/// An id is its passage's time, above this many random bits.
const ID_BITS: u32 = 20;
pub(in crate::state) const COLUMNS: &str = "p.id, p.reference, p.conversation, p.thread, p.place, p.at, p.voice, p.speaker, p.tags, \
    p.words, p.uses, p.used_at, p.tenant, p.person";
/// Those that format 3 added.
pub(in crate::state) const NEW_COLUMNS: &str = "p.sources, p.imported_at";
/// The log keeps this many of the same words, the latest. A timer may send them for ever.
const MOST_REPEATS: usize = 3;
/// A reply is compared with this many of the passages that its conversation was shown.
const MOST_SHOWN: usize = 1000;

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
    pub fn log(&self, origin: &Arc<Origin>, update: Update) -> usize {
        let bytes = update
            .passages
            .iter()
            .map(|entry| entry.passage.text.len())
            .sum();
        let origin = origin.clone();
        let key = self.access.key();
        self.access.queue.push(bytes, move || {
            let statements = updating(
                &origin,
                Bars {
                    key,
                    owner: &origin.owner,
                },
                update,
            );
            statements
                .into_iter()
                .map(|statement| (Order::Memory, statement))
                .collect()
        });
        bytes
    }

    /// What was erased of these passages of a request's history.
    pub async fn erased_among(&self, origin: &Origin, entries: &[Entry]) -> Result<Vec<Passage>> {
        erased::among(&self.access, origin, entries).await
    }

    /// Adds a chat from elsewhere. Returns how many of its passages were new.
    pub async fn import(&self, origin: &Origin, entries: Vec<Entry>) -> Result<u64> {
        let bars = Bars {
            key: self.access.key(),
            owner: &origin.owner,
        };
        let inserts: Vec<Statement> = entries
            .into_iter()
            .map(|entry| insert(origin, &bars.barrier(&entry), &with_new_id(entry)))
            .collect();
        let mut added = 0;
        for batch in inserts.chunks(ROWS_AT_ONCE) {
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
             WHERE q.person = $1 AND q.tenant = $2 AND q.conversation = $3 ORDER BY q.at DESC LIMIT {MOST_SHOWN}"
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
                .map(|id| quotes::add(&origin, Quoted::Passage(*id)))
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

    /// A user's whole log, oldest first. Retention bounds it.
    pub(in crate::state) async fn all(&self, owner: &Owner) -> Result<Vec<Entry>> {
        #[derive(Deserialize)]
        struct Stored {
            #[serde(flatten)]
            row: Row,
            follows: i64,
        }
        let later_columns = match self.access.format() {
            ..2 => return Ok(Vec::new()),
            2 => "CAST(0 AS BIGINT) AS follows".to_owned(),
            _ => format!("{NEW_COLUMNS}, p.follows"),
        };
        let text = format!(
            "SELECT {COLUMNS}, {later_columns} FROM passages p WHERE person = $1 AND tenant = $2"
        );
        let rows: Vec<Stored> = self
            .access
            .read(sql!(text, &*owner.user, &*owner.tenant))
            .await?;
        let mut log: Vec<Entry> = rows
            .into_iter()
            .map(|stored| Entry {
                passage: stored.row.into(),
                follows: stored.follows,
                is_newest: false,
            })
            .collect();
        log.sort_unstable_by_key(|entry| {
            (entry.passage.at, entry.passage.position, entry.passage.id)
        });
        Ok(log)
    }
}

/// The statements that make the end of a thread as `update` has it.
fn updating(origin: &Origin, bars: Bars<'_>, update: Update) -> Vec<Statement> {
    let mut statements = Vec::from_iter(superseding(&update));
    statements.extend(
        update
            .repeats
            .as_deref()
            .map(|thread| replacing(&origin.owner, thread)),
    );
    let prune = pruning(&origin.owner, &update.passages);
    for entry in update.passages {
        let mut barrier = bars.barrier(&entry);
        let as_said = update
            .withheld
            .iter()
            .find(|whole| whole.passage.position == entry.passage.position);
        barrier.names.extend(
            as_said
                .into_iter()
                .flat_map(|whole| bars.barrier(whole).names),
        );
        statements.push(insert(origin, &barrier, &with_new_id(entry)));
    }
    statements.push(prune);
    let withheld = update
        .withheld
        .iter()
        .map(|entry| bars.on_words(&entry.passage));
    statements.extend(erased::set(withheld, now()));
    statements
}

/// Deletes what the client has edited away or regenerated.
fn superseding(update: &Update) -> Option<Statement> {
    let superseded = update.supersedes.as_ref()?;
    let still_said: String = update
        .passages
        .iter()
        .chain(&update.withheld)
        .map(|entry| {
            format!(
                ", ({}, {})",
                entry.passage.position,
                entry.passage.reference.number()
            )
        })
        .collect();
    let text = format!(
        "DELETE FROM passages WHERE thread = $1 AND place >= $2 \
         AND (place, reference) NOT IN (VALUES (-1, -1){still_said}) AND (voice <> 'procedure' OR place >= $3)"
    );
    Some(sql!(
        text,
        &*update.thread,
        superseded.passages_from,
        superseded.procedures_from
    ))
}

/// Deletes a thread that was asked again, unless its user has said anything since.
fn replacing(owner: &Owner, thread: &str) -> Statement {
    let text = "DELETE FROM passages WHERE thread = $1 AND NOT EXISTS (SELECT 1 FROM passages later \
        WHERE person = $2 AND tenant = $3 AND at > (SELECT MAX(at + 0) FROM passages WHERE thread = $1))";
    sql!(text, thread, &*owner.user, &*owner.tenant)
}

/// Deletes all but the latest copies of what was said just now.
fn pruning(owner: &Owner, entries: &[Entry]) -> Statement {
    let newest = entries.iter().filter(|entry| entry.is_newest);
    let references = list(newest.map(|entry| entry.passage.reference.number()));
    let text = format!(
        "DELETE FROM passages WHERE id IN (SELECT id FROM (\
         SELECT id, ROW_NUMBER() OVER (PARTITION BY reference ORDER BY id DESC) AS nth \
         FROM passages WHERE person = $1 AND tenant = $2 AND reference IN ({references})\
         ) AS repeats WHERE nth > {MOST_REPEATS})"
    );
    sql!(text, &*owner.user, &*owner.tenant)
}

/// The id is only a proposal: where it is taken, [`insert`] takes the next that is free.
pub(in crate::state) fn with_new_id(mut entry: Entry) -> Entry {
    entry.passage.id = first_id(entry.passage.at) + fastrand::i64(0..1 << ID_BITS);
    entry
}

/// Does nothing for a history that is sent again, nor where `barrier` keeps the passage out.
pub(in crate::state) fn insert(origin: &Origin, barrier: &Barrier, entry: &Entry) -> Statement {
    const INSERT: &str = "INSERT INTO passages (id, tenant, person, reference, conversation, thread, place, at, \
        voice, speaker, tags, uses, used_at, size, words, terms, follows, sources, imported_at) \
        SELECT CASE WHEN EXISTS (SELECT 1 FROM passages WHERE id = $1) THEN (\
            SELECT id + 1 FROM passages taken WHERE id >= $1 \
            AND NOT EXISTS (SELECT 1 FROM passages WHERE id = taken.id + 1) ORDER BY id LIMIT 1\
        ) ELSE $1 END, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19";
    let passage = &entry.passage;
    let sources: Vec<String> = passage.sources.iter().map(Reference::to_string).collect();
    let mut insert = sql!(
        INSERT,
        passage.id,
        &*origin.owner.tenant,
        &*origin.owner.user,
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
        &*passage_index::terms(&origin.owner, passage),
        entry.follows,
        &*sources.join(" "),
        passage.imported_at,
    );
    let since = insert.bind(barrier.since);
    let bars: String = barrier
        .names
        .iter()
        .map(|name| format!(", {}", insert.bind(*name)))
        .collect();
    // The sum keeps the planner from reading the marks by their time.
    let rest = format!(
        "{} AND NOT EXISTS (SELECT 1 FROM erasures WHERE at + 0 >= {since} AND name IN (''{bars})) \
         ON CONFLICT (person, tenant, reference, thread, place) DO NOTHING",
        unless_known(entry)
    );
    origin.gated(insert, &rest, Content::Plain)
}

/// The condition in [`insert`] that the log does not have the passage under another thread.
fn unless_known(entry: &Entry) -> String {
    let same_place = if entry.is_newest {
        return String::new();
    } else if entry.passage.imported_at > entry.passage.at {
        // Two past chats may well say the same. On the same day it is one chat, which weir may have seen itself.
        "AND ABS(at - $8) < 86400000 AND thread <> $6"
    } else if entry.follows == OPENING {
        // A client may have dropped what came before.
        ""
    } else {
        "AND follows IN (0, $17)"
    };
    format!(
        "AND NOT EXISTS (SELECT 1 FROM passages WHERE person = $3 AND tenant = $2 AND reference = $4 {same_place})"
    )
}

/// The lowest id of a passage that was said at this time.
pub(in crate::state) fn first_id(at: i64) -> i64 {
    at.clamp(0, i64::MAX >> (ID_BITS + 1)) << ID_BITS
}
