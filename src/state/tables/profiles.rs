//! Each user's facts: one row, changed by compare-and-swap, and on disk before the change is
//! acknowledged.

use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;
use serde_bytes::ByteBuf;

use super::of_user;
use super::quotes::{self, Quoted};
use super::records::{decode, encode};
use crate::db::{Durability, Statement, sql};
use crate::engine::facts::{Fact, Profile};
use crate::model::{Digest, Owner, UserName};
use crate::state::access::{Access, Order, now};
use crate::state::gate;
use crate::state::gate::{Content, Origin};

pub struct Profiles(pub Arc<Access>);

/// A profile as it was read. The version is 0 for a user who has none.
#[derive(Clone, Default)]
pub struct Versioned {
    pub version: i64,
    pub profile: Profile,
}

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

/// The copies of a user's facts that conversations have pinned are filed under this one, so that an
/// edit can erase them.
pub fn pinned_under(owner: &Owner) -> String {
    format!("facts-{}", Digest::of([&*owner.tenant, &owner.user]))
}

impl Profiles {
    /// `None` for a user of whom nothing is stored. In the same query, this replica hears of
    /// others' erasures.
    pub async fn for_chat(&self, owner: &Owner) -> Result<Option<Arc<Profile>>> {
        let erased = gate::last_erasure(owner);
        let text = format!(
            "SELECT at, COALESCE(body, $5) FROM ({}) AS erased LEFT JOIN profiles ON tenant = $3 \
             AND person = $4",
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
        Ok(self.versioned(owner).await?.profile)
    }

    pub(in crate::state) async fn versioned(&self, owner: &Owner) -> Result<Versioned> {
        let query = sql!(
            "SELECT version, body FROM profiles WHERE tenant = $1 AND person = $2",
            &*owner.tenant,
            &*owner.user
        );
        let row: Option<(i64, ByteBuf)> = self.0.read(query).await?.pop();
        let Some((version, body)) = row else {
            return Ok(Versioned::default());
        };
        Ok(Versioned {
            version,
            profile: decode(&body)?,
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
        let mut listed = Vec::new();
        for fact in self.get(owner).await?.facts {
            let counted = used.iter().find(|(id, ..)| *id == fact.id);
            listed.push(ListedFact {
                fact,
                uses: counted.map_or(0, |(_, uses, _)| *uses),
                used_at: counted.and_then(|(.., at)| Timestamp::from_millisecond(*at).ok()),
            });
        }
        Ok(listed)
    }

    pub fn note_use<'a>(
        &self,
        origin: &Arc<Origin>,
        facts: impl Iterator<Item = &'a Fact>,
        how: Use,
    ) {
        let origin = origin.clone();
        let at = now();
        let ids: Vec<String> = facts.map(|fact| fact.id.clone()).collect();
        self.0.queue.push(0, move || {
            let mut writes = Vec::new();
            for id in &ids {
                if how == Use::Found {
                    writes.push(quotes::add(&origin, Quoted::Fact(id)));
                }
                writes.push((Order::Memory, counting_use(&origin, id, how, at)));
            }
            writes
        });
    }

    /// Stores `changed`, unless the profile is no longer as it was `read`. Returns whether it did.
    pub(in crate::state) async fn swap(
        &self,
        origin: &Origin,
        read: &Versioned,
        changed: &Profile,
    ) -> Result<bool> {
        let mut statements = vec![swapping(origin, read.version, changed)];
        let learned_here = changed.facts.iter().filter(|fact| {
            fact.source.as_ref() == Some(&origin.conversation)
                && read.profile.facts.iter().all(|old| old.id != fact.id)
        });
        statements.extend(learned_here.map(|fact| quotes::add(origin, Quoted::Fact(&fact.id)).1));
        let is_swapped = self.0.write(statements, Durability::Synced).await?[0] == 1;
        let replaced = changed.changed_since(&read.profile);
        if is_swapped && !replaced.is_empty() {
            self.0.flush(self.0.request_deadline).await;
            // The change is made, whether or not the counts of what it replaced can be removed.
            let _ = self.0.tidy(deleting_uses(&origin.owner, &replaced)).await;
        }
        Ok(is_swapped)
    }

    /// Users who have a profile, of one name or of all for an empty one.
    pub async fn list(
        &self,
        user: &str,
        limit: usize,
        offset: usize,
    ) -> Result<Vec<(Owner, Profile)>> {
        let text = format!(
            "SELECT tenant, person, body FROM profiles WHERE {} ORDER BY person, tenant LIMIT $2 \
             OFFSET $3",
            of_user(user)
        );
        let rows: Vec<(String, UserName, ByteBuf)> =
            self.0.read(sql!(text, user, limit, offset)).await?;
        rows.into_iter()
            .map(|(tenant, user, body)| Ok((Owner { tenant, user }, decode(&body)?)))
            .collect()
    }
}

/// Writes a profile, if the stored one still has `version`.
pub(in crate::state) fn swapping(origin: &Origin, version: i64, profile: &Profile) -> Statement {
    let Owner { tenant, user } = &origin.owner;
    let insert = sql!(
        "INSERT INTO profiles SELECT $1, $2, $3 + 1, $4",
        &**tenant,
        &**user,
        version,
        encode(profile)
    );
    let update = "ON CONFLICT (tenant, person) DO UPDATE SET version = $3 + 1, body = $4 WHERE \
        profiles.version = $3";
    outside_its_conversation(origin).gated(insert, update, Content::Plain)
}

/// The query that gives a row while [`swapping`] would succeed.
pub(in crate::state) fn has_version(origin: &Origin, version: i64) -> Statement {
    let Owner { tenant, user } = &origin.owner;
    let query = sql!("SELECT CAST(1 AS BIGINT)", &**tenant, &**user, version);
    let rest =
        "AND $3 = COALESCE((SELECT version FROM profiles WHERE tenant = $1 AND person = $2), 0)";
    outside_its_conversation(origin).gated(query, rest, Content::Plain)
}

pub(in crate::state) fn deleting_uses(owner: &Owner, facts: &[String]) -> Vec<Statement> {
    let text = "DELETE FROM fact_uses WHERE person = $1 AND tenant = $2 AND fact = $3";
    facts
        .iter()
        .map(|id| sql!(text, &*owner.user, &*owner.tenant, &**id))
        .collect()
}

/// Facts outlive the conversation that they were learned in, so its erasure does not refuse them.
fn outside_its_conversation(origin: &Origin) -> Origin {
    Origin {
        began: origin.began,
        ..Origin::of(&origin.owner)
    }
}

fn counting_use(origin: &Origin, fact: &str, how: Use, at: i64) -> Statement {
    let Owner { tenant, user } = &origin.owner;
    let searches = usize::from(how == Use::Found);
    let text = "INSERT INTO fact_uses SELECT $1, $2, $3, 1, $4, $5";
    let insert = sql!(text, &**user, &**tenant, fact, searches, at);
    let update = "ON CONFLICT (person, tenant, fact) DO UPDATE SET uses = fact_uses.uses + 1, \
        searches = fact_uses.searches + $4, used_at = $5";
    origin.gated(insert, update, Content::Quotes)
}
