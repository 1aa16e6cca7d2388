//! Each user's facts: one row, changed by compare-and-swap, and on disk before the change is acknowledged.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use serde::Serialize;

use super::erasures::Erased;
use super::records::{decode, encode};
use super::{Origin, Owner, Store, now, of_user};
use crate::db::{Durability, Row, Statement, sql};
use crate::engine::facts::{Fact, Profile};
use crate::model::Digest;

const ATTEMPTS: u64 = 60;

#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Use {
    /// Among the facts that a conversation starts with.
    Shown,
    /// In the result of a search.
    Found,
}

#[derive(Serialize)]
pub struct ListedFact {
    #[serde(flatten)]
    pub fact: Fact,
    uses: i64,
    used_at: Option<Timestamp>,
}

/// A user's row, and the marks of erasures.
#[derive(Default)]
struct Stored {
    version: i64,
    profile: Option<Profile>,
    erased_at: i64,
    copies_erased_at: i64,
}

impl Origin {
    /// Where the copies of this user's facts that conversations have pinned are filed, so that an edit can erase them.
    pub(super) fn pinned_facts(&self) -> Self {
        Self { conversation: format!("facts-{}", Digest::of([&*self.owner.tenant, &self.owner.user])), ..self.clone() }
    }
}

impl Stored {
    fn select(owner: &Owner) -> Statement {
        let text = "SELECT version, body, '' FROM profiles WHERE tenant = $1 AND person = $2 \
            UNION ALL SELECT at, $5, name FROM erasures WHERE name IN ($3, $4, $6)";
        let [own, any] = owner.marks();
        sql!(text, &*owner.tenant, &*owner.user, own, any, Vec::new(), owner.copies_mark())
    }

    fn of(owner: &Owner, rows: &[Row]) -> Result<Self> {
        let mut stored = Self::default();
        for row in rows {
            match row[2].text() {
                "" => (stored.version, stored.profile) = (row[0].number(), Some(decode(row[1].bytes())?)),
                mark if mark == owner.copies_mark().to_string() => stored.copies_erased_at = row[0].number(),
                _ => stored.erased_at = stored.erased_at.max(row[0].number()),
            }
        }
        Ok(stored)
    }
}

impl Store {
    /// `None` for a user of whom nothing is stored. This is also how a replica hears that another has erased their data.
    pub async fn profile_for_chat(&self, owner: &Owner) -> Result<Option<Arc<Profile>>> {
        let stored = Stored::of(owner, &self.urgent(Stored::select(owner)).await?)?;
        self.heed_erasure(stored.erased_at.max(stored.copies_erased_at));
        Ok(stored.profile.map(Arc::new))
    }

    pub async fn profile(&self, owner: &Owner) -> Result<Profile> {
        let text = "SELECT body FROM profiles WHERE tenant = $1 AND person = $2";
        let rows = self.read(sql!(text, &*owner.tenant, &*owner.user)).await?;
        rows.first().map_or(Ok(Profile::default()), |row| decode(row[0].bytes()))
    }

    /// A user's facts, with their use.
    pub async fn facts(&self, owner: &Owner) -> Result<Vec<ListedFact>> {
        let used = if self.format() > 1 { self.fact_uses(owner).await? } else { Vec::new() };
        let listed = |fact: Fact| {
            let row = used.iter().find(|row| row[0].text() == fact.id);
            let used_at = row.and_then(|row| Timestamp::from_millisecond(row[3].number()).ok());
            ListedFact { fact, uses: row.map_or(0, |row| row[1].number()), used_at }
        };
        Ok(self.profile(owner).await?.facts.into_iter().map(listed).collect())
    }

    pub fn note_fact_use<'a>(&self, origin: &Arc<Origin>, facts: impl Iterator<Item = &'a Fact>, how: Use) {
        let (origin, at, ids) = (origin.clone(), now(), facts.map(|fact| fact.id.clone()).collect::<Vec<_>>());
        let count = move |id: &String| {
            let (owner, searches) = (&origin.owner, usize::from(how == Use::Found));
            origin.unless_erased(
                sql!("INSERT INTO fact_uses SELECT $1, $2, $3, 1, $4, $5", &*owner.user, &*owner.tenant, &**id, searches, at),
                "ON CONFLICT (person, tenant, fact) DO UPDATE SET uses = fact_uses.uses + 1, searches = fact_uses.searches + $4, used_at = $5",
            )
        };
        self.run_later(0, move || ids.iter().map(count).collect());
    }

    /// `change` may run more than once, each time on the latest facts.
    pub async fn change_profile<T>(&self, origin: &Origin, mut change: impl FnMut(&mut Profile) -> T) -> Result<T> {
        let owner = &origin.owner;
        for attempt in 1..=ATTEMPTS {
            let stored = Stored::of(owner, &self.read(Stored::select(owner)).await?)?;
            ensure!(stored.erased_at < origin.began, "the user was erased meanwhile");
            let before = stored.profile.unwrap_or_default();
            let mut profile = before.clone();
            let result = change(&mut profile);
            let body = encode(&profile);
            if body == encode(&before) {
                return Ok(result);
            }
            let is_gone = |old: &&Fact| profile.facts.iter().all(|fact| (&fact.id, &fact.text) != (&old.id, &old.text));
            let gone: Vec<&str> = before.facts.iter().filter(is_gone).map(|fact| &*fact.id).collect();
            let swap = Origin { began: origin.began, ..Origin::of(owner) }.unless_erased(
                sql!(
                    "INSERT INTO profiles SELECT $1, $2, $3 + 1, $4",
                    &*owner.tenant,
                    &*owner.user,
                    stored.version,
                    body
                ),
                "ON CONFLICT (tenant, person) DO UPDATE SET version = $3 + 1, body = $4 WHERE profiles.version = $3",
            );
            // What a model withdraws stays pinned in running conversations, for the sake of their cache.
            let purges = profile.revision != before.revision && !gone.is_empty();
            let pinned = origin.pinned_facts().conversation;
            let purge =
                [Erased::Conversation(&pinned).mark(), sql!("DELETE FROM records WHERE conversation = $1", &*pinned)];
            let statements = std::iter::once(swap).chain(purge.into_iter().filter(|_| purges)).collect();
            let durability = if purges { Durability::Exclusive } else { Durability::Synced };
            if self.write(statements, durability).await?.first() == Some(&1) {
                // The change is made, whether or not its traces can be removed.
                if !gone.is_empty()
                    && let Err(error) = self.remove_traces(owner, &gone, purges).await
                {
                    tracing::warn!(error = super::describe(&error), "the store may still hold a copy of an old fact");
                }
                return Ok(result);
            }
            tokio::time::sleep(std::time::Duration::from_millis(fastrand::u64(..=attempt * 3))).await;
        }
        bail!("too many changes to this user's facts at once")
    }

    async fn remove_traces(&self, owner: &Owner, gone: &[&str], with_copies: bool) -> Result<()> {
        self.flush(self.request_deadline).await;
        let was_found = |row: &Row| gone.contains(&row[0].text()) && row[2].number() > 0;
        if with_copies && self.fact_uses(owner).await?.iter().any(was_found) {
            self.erase_copies(owner).await?;
        }
        let delete = "DELETE FROM fact_uses WHERE person = $1 AND tenant = $2 AND fact = $3";
        self.write(
            gone.iter().map(|id| sql!(delete, &*owner.user, &*owner.tenant, *id)).collect(),
            Durability::Written,
        )
        .await?;
        if with_copies { self.scrub().await } else { Ok(()) }
    }

    async fn fact_uses(&self, owner: &Owner) -> Result<Vec<Row>> {
        let text = "SELECT fact, uses, searches, used_at FROM fact_uses WHERE person = $1 AND tenant = $2";
        self.read(sql!(text, &*owner.user, &*owner.tenant)).await
    }

    /// Users who have a profile, of one name or of all for an empty one.
    pub async fn profiles(&self, user: &str, limit: usize, offset: usize) -> Result<Vec<(Owner, Profile)>> {
        let query = sql!(
            format!(
                "SELECT tenant, person, body FROM profiles WHERE {} ORDER BY person, tenant LIMIT $2 OFFSET $3",
                of_user(user)
            ),
            user,
            limit,
            offset
        );
        let read = |row: &Row| {
            Ok((Owner { tenant: row[0].text().into(), user: row[1].text().to_owned().into() }, decode(row[2].bytes())?))
        };
        self.read(query).await?.iter().map(read).collect()
    }

    /// The tenants that know a user of this name.
    pub async fn tenants_of(&self, user: &str) -> Result<Vec<String>> {
        let tables =
            ["profiles", "conversations", "records"].into_iter().chain((self.format() > 1).then_some("passages"));
        let selects: Vec<String> =
            tables.map(|table| format!("SELECT tenant FROM {table} WHERE person = $1 AND person <> ''")).collect();
        let rows = self.read(sql!(format!("{} ORDER BY 1 LIMIT 20", selects.join(" UNION ")), user)).await?;
        Ok(rows.iter().map(|row| row[0].text().to_owned()).collect())
    }
}
