//! Each user's facts: one row, changed by compare-and-swap, and on disk before the change is acknowledged.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use serde::Serialize;
use serde_bytes::ByteBuf;

use super::records::{decode, encode};
use super::{of_user, quotes};
use crate::db::{Durability, sql};
use crate::engine::facts::{Fact, Profile};
use crate::model::{Digest, UserName};
use crate::state::access::Order;
use crate::state::{Access, Origin, Owner, gate, now};

const ATTEMPTS: u64 = 60;

pub struct Profiles(pub Arc<Access>);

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

/// The copies of a user's facts that conversations have pinned are filed under this one, so that an edit can erase them.
pub fn pinned_under(owner: &Owner) -> String {
    format!("facts-{}", Digest::of([&*owner.tenant, &owner.user]))
}

impl Profiles {
    /// `None` for a user of whom nothing is stored. In the same query, this replica hears of others' erasures.
    pub async fn for_chat(&self, owner: &Owner) -> Result<Option<Arc<Profile>>> {
        let erased = gate::last_erasure(owner);
        let text = format!(
            "SELECT at, COALESCE(body, $5) FROM ({}) AS erased LEFT JOIN profiles ON tenant = $3 AND person = $4",
            erased.sql
        );
        let mut query = erased.reworded(text);
        query.parameters.extend([
            (*owner.tenant).into(),
            (*owner.user).into(),
            Vec::new().into(),
        ]);
        let (erased_at, body): (i64, ByteBuf) =
            self.0.urgent(query).await?.pop().unwrap_or_default();
        self.0.hear_of_erasure(owner, erased_at).await;
        (!body.is_empty()).then(|| decode(&body)).transpose()
    }

    pub async fn get(&self, owner: &Owner) -> Result<Profile> {
        Ok(self.with_version(owner).await?.1)
    }

    async fn with_version(&self, owner: &Owner) -> Result<(i64, Profile)> {
        let query = sql!(
            "SELECT version, body FROM profiles WHERE tenant = $1 AND person = $2",
            &*owner.tenant,
            &*owner.user
        );
        let row: Option<(i64, ByteBuf)> = self.0.read(query).await?.pop();
        row.map_or(Ok(Default::default()), |(version, body)| {
            Ok((version, decode(&body)?))
        })
    }

    /// A user's facts, with their use.
    pub async fn facts(&self, owner: &Owner) -> Result<Vec<ListedFact>> {
        let query = sql!(
            "SELECT fact, uses, used_at FROM fact_uses WHERE person = $1 AND tenant = $2",
            &*owner.user,
            &*owner.tenant
        );
        let used: Vec<(String, i64, i64)> = if self.0.format() > 1 {
            self.0.read(query).await?
        } else {
            Vec::new()
        };
        let listed = |fact: Fact| {
            let (uses, at) = used
                .iter()
                .find(|(id, ..)| *id == fact.id)
                .map(|(_, uses, at)| (*uses, *at))
                .unzip();
            ListedFact {
                fact,
                uses: uses.unwrap_or(0),
                used_at: at.and_then(|at| Timestamp::from_millisecond(at).ok()),
            }
        };
        Ok(self
            .get(owner)
            .await?
            .facts
            .into_iter()
            .map(listed)
            .collect())
    }

    pub fn note_use<'a>(
        &self,
        origin: &Arc<Origin>,
        facts: impl Iterator<Item = &'a Fact>,
        how: Use,
    ) {
        let (origin, at, ids) = (
            origin.clone(),
            now(),
            facts.map(|fact| fact.id.clone()).collect::<Vec<_>>(),
        );
        let count = move |id: &String| {
            let (owner, searches) = (&origin.owner, usize::from(how == Use::Found));
            let insert = sql!(
                "INSERT INTO fact_uses SELECT $1, $2, $3, 1, $4, $5",
                &*owner.user,
                &*owner.tenant,
                &**id,
                searches,
                at
            );
            let update = "ON CONFLICT (person, tenant, fact) DO UPDATE SET uses = fact_uses.uses + 1, searches = fact_uses.searches + $4, used_at = $5";
            (how == Use::Found)
                .then(|| quotes::add(&origin, 0, id))
                .into_iter()
                .chain([(Order::Memory, origin.gated(insert, update, true))])
        };
        self.0
            .queue
            .push(0, move || ids.iter().flat_map(count).collect());
    }

    /// Also returns the ids of the facts that a person took away. What a model replaces stays pinned in running
    /// conversations, for the sake of their cache.
    pub(in crate::state) async fn change<T>(
        &self,
        origin: &Origin,
        mut change: impl FnMut(&mut Profile) -> T,
    ) -> Result<(T, Vec<String>)> {
        let (owner, learned_in, origin) = (
            &origin.owner,
            origin,
            Origin {
                began: origin.began,
                ..Origin::of(&origin.owner)
            },
        );
        for attempt in 1..=ATTEMPTS {
            let (version, before) = self.with_version(owner).await?;
            let mut profile = before.clone();
            let (result, body) = (change(&mut profile), encode(&profile));
            if body == encode(&before) {
                return Ok((result, Vec::new()));
            }
            let swap = sql!(
                "INSERT INTO profiles SELECT $1, $2, $3 + 1, $4",
                &*owner.tenant,
                &*owner.user,
                version,
                body
            );
            let update = "ON CONFLICT (tenant, person) DO UPDATE SET version = $3 + 1, body = $4 WHERE profiles.version = $3";
            let is_news = |fact: &&Fact| {
                fact.source.as_ref() == Some(&learned_in.conversation)
                    && before.facts.iter().all(|old| old.id != fact.id)
            };
            let quoted = profile
                .facts
                .iter()
                .filter(is_news)
                .map(|fact| quotes::add(learned_in, 0, &fact.id).1);
            if self
                .0
                .write(
                    [origin.gated(swap, update, false)]
                        .into_iter()
                        .chain(quoted)
                        .collect(),
                    Durability::Synced,
                )
                .await?[0]
                == 1
            {
                let is_gone = |old: &Fact| {
                    profile
                        .facts
                        .iter()
                        .all(|fact| (&fact.id, &fact.text) != (&old.id, &old.text))
                };
                let gone: Vec<String> = before
                    .facts
                    .into_iter()
                    .filter(is_gone)
                    .map(|fact| fact.id)
                    .collect();
                let uses = |id: &String| {
                    sql!(
                        "DELETE FROM fact_uses WHERE person = $1 AND tenant = $2 AND fact = $3",
                        &*owner.user,
                        &*owner.tenant,
                        &**id
                    )
                };
                if !gone.is_empty() {
                    self.0.flush(self.0.request_deadline).await;
                    let _ = self.0.tidy(gone.iter().map(uses).collect()).await;
                }
                return Ok((
                    result,
                    if profile.revision == before.revision {
                        Vec::new()
                    } else {
                        gone
                    },
                ));
            }
            ensure!(
                origin.is_admitted(&self.0, false).await,
                "the user was erased meanwhile"
            );
            tokio::time::sleep(std::time::Duration::from_millis(fastrand::u64(
                ..=attempt * 3,
            )))
            .await;
        }
        bail!("too many changes to this user's facts at once")
    }

    /// Users who have a profile, of one name or of all for an empty one.
    pub async fn list(
        &self,
        user: &str,
        limit: usize,
        offset: usize,
    ) -> Result<Vec<(Owner, Profile)>> {
        let text = format!(
            "SELECT tenant, person, body FROM profiles WHERE {} ORDER BY person, tenant LIMIT $2 OFFSET $3",
            of_user(user)
        );
        let rows: Vec<(String, UserName, ByteBuf)> =
            self.0.read(sql!(text, user, limit, offset)).await?;
        rows.into_iter()
            .map(|(tenant, user, body)| Ok((Owner { tenant, user }, decode(&body)?)))
            .collect()
    }
}
