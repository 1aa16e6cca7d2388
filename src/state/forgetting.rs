//! Where else an erased passage or fact lives on: in the replies that repeat it, in the words that it was learned
//! from, and in titles. Only the sentences that give it away go.

use std::collections::BTreeMap;

use anyhow::Result;
use foldhash::HashSet;
use serde::Deserialize;

use super::access::ROWS_AT_ONCE;
use super::tables::passages::{self, COLUMNS, NEW_COLUMNS, Row};
use super::tables::{erased, list, passage_index};
use super::{Access, Origin, Owner};
use crate::db::{Durability, Statement, sql};
use crate::engine::facts::Fact;
use crate::engine::memory::echoes::{self, Originals};
use crate::engine::memory::log::Entry;
use crate::engine::memory::{Passage, Voice};
use crate::model::Reference;
use crate::text::words;

/// What is being erased.
pub enum Cause<'a> {
    Passage(&'a Passage),
    Fact(&'a Fact),
}

#[derive(Deserialize)]
struct Stored {
    #[serde(flatten)]
    row: Row,
    follows: i64,
}

/// The passages that meet `condition`, oldest first. Retention bounds one user's.
pub async fn read(access: &Access, condition: &Statement) -> Result<Vec<Entry>> {
    let mut all: Vec<Entry> = Vec::new();
    loop {
        let after = all.last().map_or(-1, |last| last.passage.id);
        let text = format!(
            "SELECT {COLUMNS}, {NEW_COLUMNS}, follows FROM passages p WHERE {} AND id + 0 > {after} ORDER BY id + 0 LIMIT {}",
            condition.sql,
            10 * ROWS_AT_ONCE
        );
        let rows = access.read::<Stored>(condition.reworded(text)).await?;
        if rows.is_empty() {
            return Ok(all);
        }
        all.extend(rows.into_iter().map(|Stored { row, follows }| Entry {
            passage: row.into(),
            follows,
            is_newest: true,
        }));
    }
}

/// Keeps these passages from being stored again out of an old history.
pub async fn bar(access: &Access, owner: &Owner, entries: &[Entry]) -> Result<()> {
    let marks = entries
        .iter()
        .flat_map(|entry| erased::marks(access.key(), owner, &entry.passage, entry.follows));
    for insert in erased::set(marks) {
        access.write(vec![insert], Durability::Written).await?;
    }
    Ok(())
}

/// Cuts what gives `causes` away out of the owner's other passages and titles. Returns how many passages changed.
pub async fn follow(access: &Access, owner: &Owner, causes: &[Cause<'_>]) -> Result<u64> {
    let originals = Originals::of(causes.iter().map(|cause| (cause.reference(), cause.text())));
    let homes: HashSet<&str> = causes.iter().filter_map(Cause::conversation).collect();
    let mut near = sql!("", &*owner.user, &*owner.tenant);
    near.parameters
        .extend(homes.iter().map(|home| (*home).into()));
    let places: String = (3..homes.len() + 3)
        .map(|place| format!(", ${place}"))
        .collect();
    let near = near.reworded(format!(
        "person = $1 AND tenant = $2 AND (sources <> '' OR conversation IN (''{places}))"
    ));

    // A reply may be the echo of an echo, which is older than it.
    let mut repeating: Vec<HashSet<Reference>> = causes
        .iter()
        .map(|cause| HashSet::from_iter([cause.reference()]))
        .collect();
    let (mut changed, mut rests, mut titled) = (
        Vec::new(),
        Vec::new(),
        homes
            .iter()
            .map(|home| (*home).to_owned())
            .collect::<HashSet<_>>(),
    );
    // What is left of each message of the user's, and the causes that it has lost.
    let mut questions: BTreeMap<(String, i64), (String, Vec<usize>)> = BTreeMap::new();
    for (nth, cause) in causes.iter().enumerate() {
        if let Cause::Passage(
            passage @ Passage {
                voice: Voice::User, ..
            },
        ) = cause
        {
            questions
                .entry((passage.thread.clone(), passage.message()))
                .or_default()
                .1
                .push(nth);
        }
    }
    let mut entries = read(access, &near).await?;
    entries.sort_by_key(|entry| entry.passage.voice != Voice::User);
    for entry in entries {
        let (passage, place) = (
            &entry.passage,
            (entry.passage.thread.clone(), entry.passage.message()),
        );
        let bears_on = |nth: &usize| {
            causes[*nth].is_beside(passage)
                || passage
                    .sources
                    .iter()
                    .any(|source| repeating[*nth].contains(source))
        };
        let bearing: Vec<usize> = (0..causes.len()).filter(bears_on).collect();
        let rest = if passage.voice == Voice::User {
            let rests_on = |nth: &usize, words: &str| matches!(causes[*nth], Cause::Fact(fact) if fact.rests_on(words));
            let rest = echoes::without(&passage.text, |sentence| {
                bearing.iter().any(|nth| rests_on(nth, sentence))
            });
            let (asked, lost) = questions.entry(place).or_default();
            asked.extend([rest.as_deref().unwrap_or(&passage.text), " "]);
            lost.extend(bearing.iter().filter(|nth| rests_on(nth, &passage.text)));
            rest
        } else {
            let question = questions
                .range(..&place)
                .next_back()
                .filter(|((thread, _), _)| *thread == place.0);
            let (asked, lost) =
                question.map_or(("", &[][..]), |(_, (asked, lost))| (&**asked, &**lost));
            let counts = |nth: usize| bearing.binary_search(&nth).is_ok();
            originals.cut_from(&passage.text, asked, counts, |nth| lost.contains(&nth))
        };
        let Some(text) = rest else { continue };
        bearing
            .iter()
            .for_each(|nth| _ = repeating[*nth].insert(passage.reference));
        titled.insert(passage.conversation.clone());
        if !text.is_empty() {
            // It keeps its reference and its place, so that its thread still knows it.
            let rest = Passage {
                text,
                borrowed: String::new(),
                ..passage.clone()
            };
            rests.push(passages::insert(
                &Origin {
                    began: i64::MAX,
                    ..Origin::of(owner)
                },
                &passages::with_new_id(Entry {
                    passage: rest,
                    ..entry
                }),
                None,
            ));
        }
        changed.push(entry);
    }
    bar(access, owner, &changed).await?;
    for batch in changed.chunks(ROWS_AT_ONCE) {
        passage_index::delete(
            access,
            &sql!(format!(
                "id IN ({})",
                list(batch.iter().map(|entry| entry.passage.id))
            )),
        )
        .await?;
    }
    let is_told = |title: &str| {
        let is_quoted = |text: &str| words::bare(text).contains(&words::bare(title));
        let holds = |cause: &Cause<'_>| {
            is_quoted(cause.text()) || matches!(cause, Cause::Fact(fact) if fact.rests_on(title))
        };
        causes.iter().any(holds) || originals.cut_from(title, "", |_| true, |_| false).is_some()
    };
    for conversation in titled {
        for (title,) in access
            .read::<(String,)>(sql!(
                "SELECT title FROM conversations WHERE id = $1 AND title <> ''",
                &*conversation
            ))
            .await?
        {
            // A fork has the title of the conversation that it branches off.
            let text = "UPDATE conversations SET title = '' WHERE person = $1 AND person <> '' AND tenant = $2 AND title = $3";
            rests
                .extend(is_told(&title).then(|| sql!(text, &*owner.user, &*owner.tenant, &*title)));
        }
    }
    access.write(rests, Durability::Written).await?;
    Ok(changed.len() as u64)
}

impl Cause<'_> {
    fn reference(&self) -> Reference {
        match self {
            Self::Passage(passage) => passage.reference,
            Self::Fact(fact) => fact.reference(),
        }
    }

    fn text(&self) -> &str {
        match self {
            Self::Passage(passage) => &passage.text,
            Self::Fact(fact) => &fact.text,
        }
    }

    fn conversation(&self) -> Option<&str> {
        match self {
            Self::Passage(passage) => Some(&passage.conversation),
            Self::Fact(fact) => fact.source.as_deref(),
        }
    }

    /// Whether `other` may have it from its own chat.
    fn is_beside(&self, other: &Passage) -> bool {
        self.conversation() == Some(&other.conversation)
            && match self {
                // The rest of its own message is no echo of it.
                Self::Passage(passage) => other.message() > passage.message(),
                Self::Fact(_) => true,
            }
    }
}
