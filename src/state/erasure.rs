//! What an erasure reaches. It sets its marks, deletes, and sets them again for work that read a row meanwhile.

use anyhow::Result;

use super::access::PATIENCE;
use super::forgetting::{self, Cause};
use super::gate::Mark;
use super::tables::passage_index;
use super::{Origin, Owner, Store, describe, now, profiles};
use crate::db::{Database, Durability, Statement, sql};
use crate::engine::facts::{Fact, Profile};

/// The kinds of record that a model's output or a search's result may be in.
pub const QUOTING_KINDS: [&str; 5] = ["round", "alias", "written", "checkpoint", "shown"];

#[derive(Clone, Copy)]
pub enum Scope<'a> {
    User(&'a Owner),
    /// With what it left in memory. Facts that were learned in it stay.
    Conversation(&'a str),
    /// One passage, or the whole log.
    Passages(&'a Owner, Option<i64>),
    /// The copies of facts that a person has changed or deleted.
    Facts(&'a Owner, &'a [String]),
    /// What memory holds of facts that were deleted.
    Traces(&'a Owner, &'a [Fact]),
}

/// An erasure, as conditions on rows.
#[derive(Default)]
struct Reach {
    passages: Option<Statement>,
    /// Tables that may have many such rows.
    large: Vec<(&'static str, Statement)>,
    /// Statements before and after those.
    first: Vec<Statement>,
    last: Vec<Statement>,
    /// Which of the owner's quotes it voids. Their conversations lose all that may repeat them, and are compacted
    /// once more if they go on.
    quotes: Option<Statement>,
}

impl Scope<'_> {
    /// Whether work of this origin has to stop.
    pub fn covers(self, origin: &Origin) -> bool {
        match self {
            Self::User(owner) => {
                origin.owner.user == owner.user
                    && [&*origin.owner.tenant, ""].contains(&&*owner.tenant)
            }
            Self::Conversation(id) => origin.conversation == id,
            Self::Passages(..) | Self::Facts(..) | Self::Traces(..) => false,
        }
    }

    fn reach(self, owner: &Owner) -> Reach {
        let theirs = |rest: &str| {
            sql!(
                format!("person = $1 AND person <> '' AND tenant = $2{rest}"),
                &*owner.user,
                &*owner.tenant
            )
        };
        let delete = |table: &str, condition: Statement| {
            condition.reworded(format!("DELETE FROM {table} WHERE {}", condition.sql))
        };
        let of_lost_passages = Some(theirs(
            " AND fact = '' AND NOT EXISTS (SELECT 1 FROM passages WHERE id = quotes.passage)",
        ));
        match self {
            Self::User(_) => Reach {
                passages: Some(theirs("")),
                large: ["records", "conversations"]
                    .map(|table| (table, theirs("")))
                    .into(),
                last: ["profiles", "fact_uses", "holders", "quotes"]
                    .map(|table| delete(table, theirs("")))
                    .into(),
                ..Reach::default()
            },
            Self::Conversation(id) => {
                let (its, other) = (
                    sql!("conversation = $1", id),
                    "FROM holders WHERE record = records.id AND holders.conversation <> $1",
                );
                // A record that another conversation has written too goes to that one.
                let hand_over = format!(
                    "UPDATE records SET conversation = (SELECT MAX(conversation) {other}) WHERE conversation = $1 AND EXISTS (SELECT 1 {other})"
                );
                let mut its_quotes = theirs(" AND conversation = $3");
                its_quotes.parameters.push(id.into());
                Reach {
                    passages: Some(its.clone()),
                    first: vec![
                        its.reworded(hand_over),
                        delete("holders", its.clone()),
                        delete("quotes", its_quotes),
                    ],
                    large: vec![("records", its), ("conversations", sql!("id = $1", id))],
                    quotes: of_lost_passages,
                    ..Reach::default()
                }
            }
            Self::Passages(_, id) => Reach {
                passages: Some(theirs(
                    &id.map(|id| format!(" AND id = {id}")).unwrap_or_default(),
                )),
                first: Vec::from_iter(id.is_none().then(|| {
                    theirs("").reworded(format!(
                        "UPDATE conversations SET title = '' WHERE {}",
                        theirs("").sql
                    ))
                })),
                quotes: of_lost_passages,
                ..Reach::default()
            },
            Self::Traces(..) => Reach {
                quotes: of_lost_passages,
                ..Reach::default()
            },
            Self::Facts(_, ids) => {
                let places: String = (3..ids.len() + 3)
                    .map(|place| format!(", ${place}"))
                    .collect();
                let mut quotes = theirs(&format!(" AND passage = 0 AND fact IN (''{places})"));
                quotes
                    .parameters
                    .extend(ids.iter().map(|id| id.as_str().into()));
                let pinned = sql!("conversation = $1", &*profiles::pinned_under(owner));
                Reach {
                    large: vec![("records", pinned)],
                    quotes: Some(quotes),
                    ..Reach::default()
                }
            }
        }
    }
}

/// Returns the number of passages or, for a user or a conversation, of all rows.
pub async fn erase(store: &Store, scope: Scope<'_>) -> Result<u64> {
    let access = &store.access;
    access.flush(PATIENCE).await;
    let owner = match scope {
        // What is learned of models is filed under no conversation.
        Scope::Conversation("") => return Ok(0),
        Scope::Conversation(id) => store.conversations.owner_of(id).await?.unwrap_or_default(),
        Scope::User(owner)
        | Scope::Passages(owner, _)
        | Scope::Facts(owner, _)
        | Scope::Traces(owner, _) => owner.clone(),
    };
    let (
        Reach {
            passages,
            large,
            first,
            mut last,
            quotes,
        },
        pinned,
    ) = (scope.reach(&owner), profiles::pinned_under(&owner));
    let mut marks = vec![Mark::Cache(&owner)];
    marks.extend(match scope {
        Scope::User(_) => Some(Mark::User(&owner)),
        Scope::Conversation(id) => Some(Mark::Conversation(id)),
        Scope::Facts(..) => Some(Mark::Conversation(&pinned)),
        Scope::Passages(..) | Scope::Traces(..) => None,
    });
    let marked = async |marks: &[Mark<'_>], statements: Vec<Statement>| {
        let at = now();
        let changed = access
            .write(
                marks
                    .iter()
                    .map(|mark| mark.set(at))
                    .chain(statements)
                    .collect(),
                Durability::Exclusive,
            )
            .await?;
        access.gate.note(&owner, at);
        anyhow::Ok(changed[marks.len()..].iter().sum::<u64>())
    };

    marked(&marks, first).await?;
    let (mut rows, mut gone) = (0, Vec::new());
    if let Some(condition) = &passages {
        gone = forgetting::read(access, condition).await?;
        forgetting::bar(access, &owner, &gone).await?;
        rows += passage_index::delete(access, condition).await?;
    }
    let causes: Vec<Cause<'_>> = match scope {
        Scope::Traces(_, facts) => facts.iter().map(Cause::Fact).collect(),
        Scope::Conversation(_) | Scope::Passages(_, Some(_)) => gone
            .iter()
            .map(|entry| Cause::Passage(&entry.passage))
            .collect(),
        _ => Vec::new(),
    };
    let echoes = if causes.is_empty() {
        0
    } else {
        forgetting::follow(access, &owner, &causes).await?
    };
    if let Some(quotes) = quotes.filter(|_| {
        rows + echoes > 0 || matches!(scope, Scope::Facts(..) | Scope::Passages(_, None))
    }) {
        let (kinds, condition) = (QUOTING_KINDS.join("', '"), &quotes.sql);
        let copies = format!(
            "DELETE FROM records WHERE kind IN ('{kinds}') AND conversation IN (SELECT conversation FROM quotes WHERE {condition})"
        );
        last.extend(
            [copies, format!("DELETE FROM quotes WHERE {condition}")]
                .map(|text| quotes.reworded(text)),
        );
        marks.push(Mark::Quotes(&owner));
    }
    for (table, condition) in &large {
        rows += access.delete_where(table, condition).await?;
    }
    let last_rows = marked(&marks, last).await?;

    store.records.drop_erased();
    passage_index::purge(access).await?;
    if let Database::Sqlite(sqlite) = &access.database {
        access.patient(sqlite.scrub()).await?;
    }
    Ok(rows
        + if matches!(scope, Scope::User(_)) {
            last_rows
        } else {
            0
        })
}

/// Changes a user's facts. It erases the copies of those that a person has taken away, and what memory holds of those
/// that were deleted. `change` may run more than once, each time on the latest facts.
pub async fn change_facts<T>(
    store: &Store,
    origin: &Origin,
    mut change: impl FnMut(&mut Profile) -> T,
) -> Result<T> {
    let noting = |profile: &mut Profile| {
        let before = profile.clone();
        (change(profile), profile.forgotten_since(&before))
    };
    let ((result, forgotten), withdrawn) = store.profiles.change(origin, noting).await?;
    let owner = &origin.owner;
    let traces = async {
        if !withdrawn.is_empty() {
            erase(store, Scope::Facts(owner, &withdrawn)).await?;
        }
        store.access.flush(store.access.request_deadline).await;
        if !forgotten.is_empty()
            && (!withdrawn.is_empty() || !store.passages.list(owner, 1, 0).await?.is_empty())
        {
            erase(store, Scope::Traces(owner, &forgotten)).await?;
        }
        anyhow::Ok(())
    };
    // The change is made, whether or not its traces can be removed.
    if withdrawn.len() + forgotten.len() > 0
        && let Err(error) = traces.await
    {
        tracing::warn!(
            error = describe(&error),
            "the store may still hold a copy of an old fact"
        );
    }
    Ok(result)
}
