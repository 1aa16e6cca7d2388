//! Where else an erased passage or fact lives on: in the replies that repeat it, in the words that it was learned
//! from, and in titles. Only the sentences that give it away go.

use anyhow::Result;
use foldhash::HashSet;
use serde::Deserialize;

use super::access::ROWS_AT_ONCE;
use super::tables::passages::{self, COLUMNS, NEW_COLUMNS, Row};
use super::tables::{erased, list, passage_index};
use super::{Access, Origin, Owner};
use crate::db::{Durability, Statement, sql};
use crate::engine::facts::Fact;
use crate::engine::memory::echoes::{self, Original};
use crate::engine::memory::log::{Entry, POSITIONS};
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
    let marks = entries.iter().flat_map(|entry| erased::marks(access.key(), owner, &entry.passage, entry.follows));
    for insert in erased::set(marks) {
        access.write(vec![insert], Durability::Written).await?;
    }
    Ok(())
}

/// Cuts what gives `causes` away out of the owner's other passages and titles. Returns how many passages changed.
pub async fn follow(access: &Access, owner: &Owner, causes: &[Cause<'_>]) -> Result<u64> {
    let originals: Vec<Original> = causes.iter().map(|cause| Original::new(cause.reference(), cause.text())).collect();
    let homes: HashSet<&str> = causes.iter().filter_map(Cause::conversation).collect();
    let mut near = sql!("", &*owner.user, &*owner.tenant);
    near.parameters.extend(homes.iter().map(|home| (*home).into()));
    let places: String = (3..homes.len() + 3).map(|place| format!(", ${place}")).collect();
    let near =
        near.reworded(format!("person = $1 AND tenant = $2 AND (sources <> '' OR conversation IN (''{places}))"));

    // A reply may be the echo of an echo, which is older than it.
    let mut repeating: Vec<HashSet<Reference>> =
        causes.iter().map(|cause| HashSet::from_iter([cause.reference()])).collect();
    let (mut changed, mut rests, mut titled) =
        (Vec::new(), Vec::new(), homes.iter().map(|home| (*home).to_owned()).collect::<HashSet<_>>());
    for entry in read(access, &near).await? {
        let passage = &entry.passage;
        let bears_on = |nth: &usize| {
            causes[*nth].is_beside(passage) || passage.sources.iter().any(|source| repeating[*nth].contains(source))
        };
        let bearing: Vec<usize> = (0..causes.len()).filter(bears_on).collect();
        let is_gone = |sentence: &str| {
            bearing.iter().any(|nth| match causes[*nth] {
                Cause::Fact(fact) if passage.voice == Voice::User => fact.rests_on(sentence),
                _ => passage.voice != Voice::User && originals[*nth].shows_in(sentence),
            })
        };
        let Some(text) = (!bearing.is_empty()).then(|| echoes::without(&passage.text, is_gone)).flatten() else {
            continue;
        };
        bearing.iter().for_each(|nth| _ = repeating[*nth].insert(passage.reference));
        titled.insert(passage.conversation.clone());
        if !text.is_empty() {
            // It keeps its reference and its place, so that its thread still knows it.
            let rest = Passage { text, borrowed: String::new(), ..passage.clone() };
            rests.push(passages::insert(
                &Origin { began: i64::MAX, ..Origin::of(owner) },
                &passages::with_new_id(Entry { passage: rest, ..entry }),
                None,
            ));
        }
        changed.push(entry);
    }
    bar(access, owner, &changed).await?;
    for batch in changed.chunks(ROWS_AT_ONCE) {
        passage_index::delete(access, &sql!(format!("id IN ({})", list(batch.iter().map(|entry| entry.passage.id)))))
            .await?;
    }
    let is_told = |title: &str| {
        let is_quoted = |text: &str| words::bare(text).contains(&words::bare(title));
        causes.iter().zip(&originals).any(|(cause, original)| match cause {
            Cause::Fact(fact) if fact.rests_on(title) => true,
            _ => is_quoted(cause.text()) || original.shows_in(title),
        })
    };
    for conversation in titled {
        for (title,) in access
            .read::<(String,)>(sql!("SELECT title FROM conversations WHERE id = $1 AND title <> ''", &*conversation))
            .await?
        {
            // A fork has the title of the conversation that it branches off.
            let text =
                "UPDATE conversations SET title = '' WHERE person = $1 AND person <> '' AND tenant = $2 AND title = $3";
            rests.extend(is_told(&title).then(|| sql!(text, &*owner.user, &*owner.tenant, &*title)));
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
                Self::Passage(passage) => other.position / POSITIONS as i64 > passage.position / POSITIONS as i64,
                Self::Fact(_) => true,
            }
    }
}
