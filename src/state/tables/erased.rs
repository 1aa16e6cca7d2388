//! Keyed hashes of erased passages, called bars. They keep a history that is sent again out of the
//! log, and let the same words in when they are said anew.

use anyhow::Result;
use foldhash::HashMap;

use super::list;
use crate::db::{Statement, sql};
use crate::engine::memory::log::{Entry, OPENING};
use crate::engine::memory::{Passage, Voice, passages};
use crate::model::{Digest, Owner};
use crate::state::access::{Access, ROWS_AT_ONCE, now};
use crate::state::gate::Origin;
use crate::text::words;

/// A chat's first message, sent again, looks just like a new chat. For this long after its erasure
/// it is taken for a regenerated reply; a longer time would keep more new chats out of memory.
const OPENING_BARRED_MILLISECONDS: i64 = 86_400_000;

/// Makes the bars of one user.
#[derive(Clone, Copy)]
pub struct Bars<'a> {
    pub key: Digest,
    pub owner: &'a Owner,
}

/// The bars that would keep a passage out, if one of them was set `since` that time.
#[derive(Default)]
pub struct Barrier {
    pub names: Vec<Digest>,
    pub since: i64,
}

impl Bars<'_> {
    /// The bars that the erasure of a passage leaves.
    pub fn left_by(self, entry: &Entry) -> Vec<Digest> {
        let on_words = self.on_words(&entry.passage);
        match entry.passage.voice {
            Voice::User => vec![on_words, in_place(on_words, entry)],
            _ => vec![on_words],
        }
    }

    /// The bar on these words anywhere in an old history.
    pub fn on_words(self, passage: &Passage) -> Digest {
        self.named("words", passage, &passage.text)
    }

    /// In an old history the words are enough. The newest message is said anew, unless it stands
    /// where it stood and after the same turn: then the user has asked for another reply to it.
    pub fn barrier(self, entry: &Entry) -> Barrier {
        let passage = &entry.passage;
        // Format 3 hashed only letters and digits, and a hash cannot be migrated.
        let older = self.named("passage", passage, &words::bare(&passage.text));
        let names = [self.on_words(passage), older];
        match (entry.is_newest, passage.voice) {
            (false, _) => Barrier {
                names: names.into(),
                since: 0,
            },
            (true, Voice::User) => Barrier {
                names: names.map(|name| in_place(name, entry)).into(),
                since: match entry.follows {
                    OPENING => now() - OPENING_BARRED_MILLISECONDS,
                    _ => 0,
                },
            },
            (true, _) => Barrier::default(),
        }
    }

    fn named(self, form: &str, passage: &Passage, text: &str) -> Digest {
        let Owner { tenant, user } = self.owner;
        let name = Digest::of([form, tenant, user, passage.voice.name(), text]);
        self.key.then(name)
    }
}

fn in_place(on_words: Digest, entry: &Entry) -> Digest {
    on_words.with(&format!("{} {}", entry.follows, entry.passage.position))
}

/// Sets bars or marks.
pub fn set(names: impl IntoIterator<Item = Digest>, at: i64) -> Vec<Statement> {
    // In order, so that replicas lock rows alike.
    let names = Vec::from_iter(std::collections::BTreeSet::from_iter(names));
    let mut statements = Vec::new();
    for some in names.chunks(ROWS_AT_ONCE) {
        let rows: Vec<String> = some.iter().map(|name| format!("('{name}', $1)")).collect();
        let rows = rows.join(", ");
        let text =
            format!("INSERT INTO erasures VALUES {rows} ON CONFLICT (name) DO UPDATE SET at = $1");
        statements.push(sql!(text, at));
    }
    statements
}

/// The query for those of these bars or marks that are set, each with its time.
pub fn times_of<'a>(names: impl Iterator<Item = &'a Digest>) -> Statement {
    let names: String = names.map(|name| format!(", '{name}'")).collect();
    sql!(format!(
        "SELECT name, at FROM erasures WHERE name IN (''{names})"
    ))
}

/// The erased parts of the latest `entries` of a request's history, unless they have been said anew
/// since.
pub async fn among(access: &Access, origin: &Origin, entries: &[Entry]) -> Result<Vec<Passage>> {
    let entries = &entries[entries.len().saturating_sub(ROWS_AT_ONCE)..];
    let barred = barred(access, origin, entries).await?;
    if barred.is_empty() {
        return Ok(Vec::new());
    }
    let references = list(barred.iter().map(|passage| passage.reference.number()));
    let text = format!(
        "SELECT reference, words FROM passages WHERE person = $1 AND tenant = $2 AND reference \
         IN ({references})"
    );
    let query = sql!(text, &*origin.owner.user, &*origin.owner.tenant);
    let held: HashMap<i64, String> = access.search(query).await?.into_iter().collect();
    let mut gone = Vec::new();
    for passage in barred {
        let held = held
            .get(&passage.reference.number())
            .map_or("", String::as_str);
        let text = passages::without(&passage.text, |sentence| held.contains(sentence.trim()));
        if !text.is_empty() {
            gone.push(Passage {
                text,
                ..passage.clone()
            });
        }
    }
    Ok(gone)
}

async fn barred<'a>(
    access: &Access,
    origin: &Origin,
    entries: &'a [Entry],
) -> Result<Vec<&'a Passage>> {
    let bars = Bars {
        key: access.key(),
        owner: &origin.owner,
    };
    let mut barriers = Vec::new();
    for entry in entries {
        barriers.push((&entry.passage, bars.barrier(entry)));
        if entry.is_newest {
            // Words that were said just now may have been erased since, in whichever place.
            let names = vec![bars.on_words(&entry.passage)];
            barriers.push((
                &entry.passage,
                Barrier {
                    names,
                    since: origin.began,
                },
            ));
        }
    }
    let query = times_of(barriers.iter().flat_map(|(_, barrier)| &barrier.names));
    let set: HashMap<Digest, i64> = access.search(query).await?.into_iter().collect();
    barriers.retain(|(_, barrier)| {
        let mut times = barrier.names.iter().filter_map(|name| set.get(name));
        times.any(|at| *at >= barrier.since)
    });
    barriers.dedup_by_key(|(passage, _)| passage.position);
    Ok(barriers.into_iter().map(|(passage, _)| passage).collect())
}
