//! Each user's facts: one row, changed by compare-and-swap, and on disk before the change is acknowledged.

use anyhow::{Result, bail};

use super::records::{decode, encode};
use super::{Origin, Owner, Store};
use crate::db::{Durability, Row, Statement, sql};
use crate::engine::facts::Profile;
use crate::model::Digest;

const ATTEMPTS: u64 = 60;

impl Owner {
    /// Where the copies of this user's facts that conversations have pinned are filed, so that an edit can erase them.
    pub fn pinned_facts(&self) -> Origin {
        Origin { owner: self.clone(), conversation: format!("facts-{}", Digest::of([&self.tenant, &self.user])) }
    }

    fn select(&self) -> Statement {
        sql!("SELECT version, body FROM profiles WHERE tenant = $1 AND person = $2", &*self.tenant, &*self.user)
    }
}

impl Store {
    /// `None` for a user of whom nothing is stored.
    pub async fn profile(&self, owner: &Owner) -> Result<Option<Profile>> {
        self.urgent(self.database.query(owner.select())).await?.first().map(|row| decode(row[1].bytes())).transpose()
    }

    /// `change` may run more than once, each time on the latest facts.
    pub async fn change_profile<T>(&self, owner: &Owner, mut change: impl FnMut(&mut Profile) -> T) -> Result<T> {
        for attempt in 1..=ATTEMPTS {
            let rows = self.read(owner.select()).await?;
            let mut profile: Profile = rows.first().map(|row| decode(row[1].bytes())).transpose()?.unwrap_or_default();
            let (before, revision) = (encode(&profile), profile.revision);
            let result = change(&mut profile);
            let body = encode(&profile);
            if body == before {
                return Ok(result);
            }
            let swap = "INSERT INTO profiles VALUES ($1, $2, $3 + 1, $4) ON CONFLICT (tenant, person) DO UPDATE SET version = $3 + 1, body = $4 WHERE profiles.version = $3";
            let mut statements =
                vec![sql!(swap, &*owner.tenant, &*owner.user, rows.first().map_or(0, |row| row[0].number()), body)];
            if profile.revision != revision {
                statements
                    .push(sql!("DELETE FROM records WHERE conversation = $1", &*owner.pinned_facts().conversation));
            }
            if self.write(statements, Durability::Synced).await?.first() == Some(&1) {
                return Ok(result);
            }
            tokio::time::sleep(std::time::Duration::from_millis(fastrand::u64(..=attempt * 3))).await;
        }
        bail!("too many changes to this user's facts at once")
    }

    /// Users who have a profile, of one name or of all for an empty one.
    pub async fn profiles(&self, user: &str, limit: usize, offset: usize) -> Result<Vec<(Owner, Profile)>> {
        let query = sql!(
            "SELECT tenant, person, body FROM profiles WHERE $1 = '' OR person = $1 ORDER BY person, tenant LIMIT $2 OFFSET $3",
            user,
            limit,
            offset
        );
        let read = |row: &Row| {
            Ok((Owner { tenant: row[0].text().into(), user: row[1].text().into() }, decode(row[2].bytes())?))
        };
        self.read(query).await?.iter().map(read).collect()
    }

    /// The tenant of a user, where there can be no doubt.
    pub async fn sole_tenant(&self, user: &str) -> Result<Option<String>> {
        let rows = self.read(sql!("SELECT tenant FROM profiles WHERE person = $1 UNION SELECT tenant FROM conversations WHERE person = $1", user)).await?;
        Ok(rows.first().filter(|_| rows.len() == 1).map(|row| row[0].text().to_owned()))
    }
}
