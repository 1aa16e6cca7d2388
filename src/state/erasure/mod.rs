//! Erasure. Each one reads what there is (`survey`), becomes a [`Plan`] without any I/O, and is then
//! one transaction behind the gate: whole, or not begun. A dry run stops before that transaction.

mod facts;
mod plan;
mod statements;
mod survey;

use std::time::Duration;

use anyhow::{Result, bail};
pub use facts::{change_facts, forget};
use plan::Plan;
pub use plan::Title;

use super::access::PATIENCE;
use super::chains::StoredReply;
use super::tables::{erased, passage_index};
use super::{Access, Origin, Owner, Store, describe, now};
use crate::db::{Database, Durability, Exclusive};
use crate::engine::memory::removal::Removal;

/// How often a plan is made anew because the user's facts have changed meanwhile.
const ATTEMPTS: u64 = 60;

/// What a person has named.
#[derive(Clone, Copy)]
pub enum Target<'a> {
    User(&'a Owner),
    /// With what it left in memory. Facts that were learned in it stay.
    Conversation(&'a str),
    /// A user's whole log.
    Memory(&'a Owner),
    Passages(&'a Owner, &'a [i64]),
    /// weir's copy of a reply that the app has deleted at the provider.
    Reply(&'a StoredReply),
}

#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Run {
    Real,
    /// Only says what would go.
    Dry,
}

/// What went, or would go.
#[derive(Default)]
pub struct Erased {
    pub owner: Owner,
    pub removal: Removal,
    pub conversations: Vec<Title>,
    /// Conversations that stay, and lose their title.
    pub titles: Vec<Title>,
    /// Overviews, originals, hidden rounds and other state of conversations.
    pub records: u64,
}

impl Target<'_> {
    /// Whether work of this origin has to stop.
    pub fn covers(self, origin: &Origin) -> bool {
        match self {
            Self::User(owner) => {
                let is_in_tenant = owner.tenant.is_empty() || owner.tenant == origin.owner.tenant;
                is_in_tenant && origin.owner.user == owner.user
            }
            Self::Conversation(id) => origin.conversation == id,
            Self::Memory(_) | Self::Passages(..) | Self::Reply(_) => false,
        }
    }
}

/// `None` where a conversation or a passage that `target` names does not exist. Nothing goes then.
pub async fn erase(store: &Store, target: Target<'_>, run: Run) -> Result<Option<Erased>> {
    store.access.flush(PATIENCE).await;
    for attempt in 1..=ATTEMPTS {
        let Some(plan) = survey::plan_for(store, target).await? else {
            return Ok(None);
        };
        if let Some(erased) = carry_out(store, plan, run).await? {
            return Ok(Some(erased));
        }
        pause_after(attempt).await;
    }
    bail!("too many changes to this user's facts at once")
}

/// `None` where the plan is out of date.
async fn carry_out(store: &Store, plan: Plan, run: Run) -> Result<Option<Erased>> {
    let access = &store.access;
    let records = survey::count_records(access, &plan).await?;
    if run == Run::Real && !commit(store, &plan).await? {
        return Ok(None);
    }
    Ok(Some(Erased {
        owner: plan.origin.owner,
        removal: plan.removal,
        conversations: plan.conversations,
        titles: plan.titles,
        records,
    }))
}

/// Returns whether the plan still held.
async fn commit(store: &Store, plan: &Plan) -> Result<bool> {
    let access = &store.access;
    let around_passages =
        passage_index::around_deletion(access, plan.removal.passages.len()).await?;
    let marks = statements::marks(plan);
    let closing_marks = marks.clone();
    let transaction = Exclusive {
        precondition: statements::precondition(plan),
        statements: statements::of(plan, access.key(), around_passages, now()),
        closing: Box::new(move || erased::set(closing_marks, now())),
    };
    if access.write_alone(transaction).await?.is_none() {
        return Ok(false);
    }
    // Work that began during the commit itself could still read the old rows.
    let at = now();
    let marked = access
        .write(erased::set(marks, at), Durability::Written)
        .await;
    access.gate.note(&plan.origin.owner, at);
    store.records.drop_erased();
    if let Err(error) = marked.and(scrub(access).await) {
        tracing::warn!(
            error = describe(&error),
            "an erasure is done, but its pages are not yet overwritten"
        );
    }
    Ok(true)
}

/// Overwrites what SQLite's index and its write-ahead log still hold of deleted rows.
async fn scrub(access: &Access) -> Result<()> {
    if let Database::Sqlite(sqlite) = &access.database {
        passage_index::purge(access).await?;
        access.patient(sqlite.scrub()).await?;
    }
    Ok(())
}

/// A random pause, so that two writers do not meet again.
async fn pause_after(attempt: u64) {
    tokio::time::sleep(Duration::from_millis(fastrand::u64(..=attempt * 3))).await;
}
