//! What people do with a log: read it, search it, and delete from it.

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use super::{COLUMNS, Scope, passage};
use crate::db::{Statement, sql};
use crate::engine::memory::query::Query;
use crate::engine::memory::{Passage, Voice};
use crate::model::{Project, Tags};
use crate::state::{Owner, Store, now};

/// A passage as the API and the command line show it.
#[derive(Serialize)]
pub struct Listed {
    /// As text, since JavaScript would round the number.
    pub id: String,
    pub at: Timestamp,
    pub voice: Voice,
    pub speaker: Option<String>,
    pub text: String,
    tags: Tags,
    conversation: String,
    uses: i64,
    used_at: Option<Timestamp>,
}

impl From<Passage> for Listed {
    fn from(Passage { id, at, voice, speaker, text, tags, conversation, uses, used_at, .. }: Passage) -> Self {
        let time = |at: i64| Timestamp::from_millisecond(at).unwrap_or_default();
        let (speaker, used_at) = (Some(speaker).filter(|name| !name.is_empty()), (uses > 0).then(|| time(used_at)));
        Self { id: id.to_string(), at: time(at), voice, speaker, text, tags, conversation, uses, used_at }
    }
}

impl Store {
    /// The newest first or, with a `query`, the best first.
    pub async fn list_memory(
        &self,
        owner: &Owner,
        query: Option<&str>,
        limit: usize,
        offset: usize,
    ) -> Result<Vec<Listed>> {
        if self.format() < 2 {
            return Ok(Vec::new());
        }
        let Some(words) = query else {
            let text = format!(
                "SELECT {COLUMNS} FROM passages p WHERE person = $1 AND tenant = $2 ORDER BY at DESC, place DESC, id DESC LIMIT $3 OFFSET $4"
            );
            let rows = self.read(sql!(text, &*owner.user, &*owner.tenant, limit, offset)).await?;
            return Ok(rows.iter().map(|row| passage(row).into()).collect());
        };
        let query = Query::of(words, now()).unwrap_or_else(|| Query::literal(words));
        let ranked = self.search_memory(Scope { owner, project: Project::ANY }, &query).await?;
        let matching = ranked.into_iter().filter(|ranked| ranked.holds_a_term);
        Ok(matching.skip(offset).take(limit).map(|ranked| ranked.passage.into()).collect())
    }

    /// Deletes one passage, or the whole log. Returns the number of passages.
    pub async fn forget(&self, owner: &Owner, id: Option<i64>) -> Result<u64> {
        let (user, tenant) = (&*owner.user, &*owner.tenant);
        self.flush(self.request_deadline).await;
        let deleted = self.forget_where(match id {
            Some(id) => sql!("person = $1 AND tenant = $2 AND id = $3", user, tenant, id),
            None => sql!("person = $1 AND tenant = $2", user, tenant),
        });
        let deleted = deleted.await?;
        self.scrub().await?;
        Ok(deleted)
    }

    /// Deletes passages with their vectors, and every copy of those that a model was shown.
    pub(in crate::state) async fn forget_where(&self, condition: Statement) -> Result<u64> {
        let shown_to = format!("SELECT DISTINCT tenant, person FROM passages WHERE {} AND uses > 0", condition.sql);
        let owners = self.read(Statement { sql: shown_to.into(), ..condition.clone() }).await?;
        let deleted = self.delete_passages(condition).await?;
        self.log_sizes.clear();
        for row in owners {
            self.erase_copies(&Owner { tenant: row[0].text().into(), user: row[1].text().to_owned().into() }).await?;
        }
        Ok(deleted)
    }
}
