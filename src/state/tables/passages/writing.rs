//! The statements that add to a log, and take out what a client has replaced or repeated.

use crate::db::{Statement, sql};
use crate::engine::memory::log::{Entry, OPENING, Update};
use crate::model::{Owner, Reference};
use crate::state::access::now;
use crate::state::gate::{Content, Origin};
use crate::state::tables::erased::{self, Barrier, Bars};
use crate::state::tables::list;
use crate::state::tables::passage_index::{self};
use crate::state::tables::passage_row::{ID_BITS, first_id};

/// The log keeps this many of the same words, the latest. A timer may send them for ever.
const MOST_REPEATS: usize = 3;

/// The statements that make the end of a thread as `update` has it.
pub fn updating(origin: &Origin, bars: Bars<'_>, update: Update) -> Vec<Statement> {
    let mut statements = Vec::from_iter(superseding(&update));
    if let Some(thread) = &update.repeats {
        statements.push(replacing(&origin.owner, thread));
    }
    let prune = pruning(&origin.owner, &update.passages);
    for entry in update.passages {
        let mut barrier = bars.barrier(&entry);
        let as_said = update
            .withheld
            .iter()
            .find(|whole| whole.passage.position == entry.passage.position);
        if let Some(whole) = as_said {
            barrier.names.extend(bars.barrier(whole).names);
        }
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

/// The id is only a proposal: where it is taken, [`insert`] takes the next that is free.
pub(in crate::state) fn with_new_id(mut entry: Entry) -> Entry {
    entry.passage.id = first_id(entry.passage.at) + fastrand::i64(0..1 << ID_BITS);
    entry
}

/// Does nothing for a history that is sent again, nor where `barrier` keeps the passage out.
pub(in crate::state) fn insert(origin: &Origin, barrier: &Barrier, entry: &Entry) -> Statement {
    const INSERT: &str = "INSERT INTO passages (id, tenant, person, reference, conversation, \
        thread, place, at, voice, speaker, tags, uses, used_at, size, words, terms, follows, \
        sources, imported_at) SELECT CASE WHEN EXISTS (SELECT 1 FROM passages WHERE id = $1) \
        THEN (SELECT id + 1 FROM passages taken WHERE id >= $1 AND NOT EXISTS (SELECT 1 FROM \
        passages WHERE id = taken.id + 1) ORDER BY id LIMIT 1) ELSE $1 END, $2, $3, $4, $5, $6, \
        $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19";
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
    let mut bars = String::new();
    for name in &barrier.names {
        bars += &format!(", {}", insert.bind(*name));
    }
    // The sum keeps the planner from reading the marks by their time.
    let rest = format!(
        "{} AND NOT EXISTS (SELECT 1 FROM erasures WHERE at + 0 >= {since} AND name IN (''{bars})) \
         ON CONFLICT (person, tenant, reference, thread, place) DO NOTHING",
        unless_known(entry)
    );
    origin.gated(insert, &rest, Content::Plain)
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
        "DELETE FROM passages WHERE thread = $1 AND place >= $2 AND (place, reference) NOT IN \
         (VALUES (-1, -1){still_said}) AND (voice <> 'procedure' OR place >= $3)"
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
    let text = "DELETE FROM passages WHERE thread = $1 AND NOT EXISTS (SELECT 1 FROM passages \
        later WHERE person = $2 AND tenant = $3 AND at > (SELECT MAX(at + 0) FROM passages WHERE \
        thread = $1))";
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

/// The condition in [`insert`] that the log does not have the passage under another thread.
fn unless_known(entry: &Entry) -> String {
    let same_place = if entry.is_newest {
        return String::new();
    } else if entry.passage.imported_at > entry.passage.at {
        // Two past chats may well say the same. On the same day it is one chat, which weir may have
        // seen itself.
        "AND ABS(at - $8) < 86400000 AND thread <> $6"
    } else if entry.follows == OPENING {
        // A client may have dropped what came before.
        ""
    } else {
        "AND follows IN (0, $17)"
    };
    format!(
        "AND NOT EXISTS (SELECT 1 FROM passages WHERE person = $3 AND tenant = $2 AND reference \
         = $4 {same_place})"
    )
}
