//! Erasing a user or a conversation. A mark of it keeps work that was under way, on any replica, from storing it again.

use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;

use super::{Origin, Owner, PATIENCE, Store, now};
use crate::db::{Durability, Statement, Value, sql};
use crate::model::Digest;

/// Longer than any request or job lives.
const KEPT_MILLISECONDS: i64 = 7 * 86_400_000;

/// What a mark is filed under.
#[derive(Clone, Copy)]
pub enum Erased<'a> {
    User(&'a Owner),
    Conversation(&'a str),
    /// What a user's conversations hold of their memory and facts.
    Copies(&'a Owner),
}

impl Erased<'_> {
    fn name(self) -> Digest {
        match self {
            Self::User(owner) => Digest::of(["user", &*owner.tenant, &owner.user]),
            Self::Conversation(id) => Digest::of(["conversation", id]),
            Self::Copies(owner) => Digest::of(["copies", &*owner.tenant, &owner.user]),
        }
    }

    /// Takes effect only in an exclusive transaction.
    pub fn mark(self) -> Statement {
        sql!("INSERT INTO erasures VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET at = $2", self.name(), now())
    }
}

impl Owner {
    /// The names of the marks that erase this user. One without a tenant is for a name that none knew yet.
    pub(super) fn marks(&self) -> [Digest; 2] {
        [self, &Self { tenant: String::new(), ..self.clone() }].map(|owner| Erased::User(owner).name())
    }

    pub(super) fn copies_mark(&self) -> Digest {
        Erased::Copies(self).name()
    }
}

impl Origin {
    /// Completes `INSERT INTO … SELECT $1, …` with a check that nothing has erased the work since it began.
    pub(super) fn unless_erased(&self, insert: Statement, on_conflict: &str) -> Statement {
        self.unless_marked(insert, on_conflict, None)
    }

    /// The same for a record that may hold a copy of the user's memory.
    pub(super) fn unless_copies_erased(&self, insert: Statement, on_conflict: &str) -> Statement {
        self.unless_marked(insert, on_conflict, Some(self.owner.copies_mark()))
    }

    fn unless_marked(&self, mut insert: Statement, on_conflict: &str, also: Option<Digest>) -> Statement {
        insert.sql = format!("{} {} {on_conflict}", insert.sql, guard(insert.parameters.len())).into();
        insert.parameters.extend(self.marks(also));
        insert
    }

    /// The parameters of a [`guard`].
    pub(super) fn marks(&self, also: Option<Digest>) -> [Value; 5] {
        let of_user = (!self.owner.user.is_empty()).then(|| self.owner.marks());
        let names = [
            of_user.map(|[own, _]| own),
            of_user.map(|[_, any]| any),
            Some(Erased::Conversation(&self.conversation).name()),
            also,
        ];
        let [a, b, c, d] = names.map(|name| name.map_or("".into(), Value::from));
        [a, b, c, d, self.began.into()]
    }
}

/// The check that nothing has erased the work, for a statement with this many parameters of its own.
/// It goes by time and not by name, since there is nearly never a mark as new as the work.
pub(super) fn guard(parameters: usize) -> String {
    let [a, b, c, d, began] = [1, 2, 3, 4, 5].map(|nth| parameters + nth);
    format!(
        "WHERE NOT EXISTS (SELECT 1 FROM erasures WHERE erasures.at >= ${began} AND name || '' IN (${a}, ${b}, ${c}, ${d}))"
    )
}

impl Store {
    /// Erases all that is stored about a user. Returns the number of rows.
    pub async fn erase_user(&self, owner: &Owner) -> Result<u64> {
        let theirs = || sql!("person = $1 AND person <> '' AND tenant = $2", &*owner.user, &*owner.tenant);
        let erase = async {
            let mut rows = self.delete_passages(theirs()).await?;
            for table in ["records", "conversations"] {
                rows += self.delete_where(table, theirs()).await?;
            }
            let of_facts = ["profiles", "fact_uses"].map(|table| {
                let condition = theirs();
                Statement { sql: format!("DELETE FROM {table} WHERE {}", condition.sql).into(), ..condition }
            });
            Ok(rows + self.write(of_facts.into(), Durability::Written).await?.iter().sum::<u64>())
        };
        self.erasing(Erased::User(owner), erase).await
    }

    /// Erases a conversation with what it left in memory. Facts that were learned in it stay. Returns the number of rows.
    pub async fn erase_conversation(&self, id: &str) -> Result<u64> {
        // What is learned of models is filed under no conversation.
        if id.is_empty() {
            return Ok(0);
        }
        let erase = async {
            Ok(self.forget_where(sql!("conversation = $1", id)).await?
                + self.delete_where("records", sql!("conversation = $1", id)).await?
                + self.delete_where("conversations", sql!("id = $1", id)).await?)
        };
        self.erasing(Erased::Conversation(id), erase).await
    }

    /// Erases the records in which a user's conversations may repeat what they were shown of others. Those that go on
    /// are compacted once more.
    pub(super) async fn erase_copies(&self, owner: &Owner) -> Result<u64> {
        let kinds = COPYING_KINDS.map(|kind| format!("'{kind}'")).join(", ");
        let theirs = format!("person = $1 AND person <> '' AND tenant = $2 AND kind IN ({kinds})");
        self.erasing(Erased::Copies(owner), self.delete_where("records", sql!(theirs, &*owner.user, &*owner.tenant)))
            .await
    }

    /// Empties the caches if something was erased `at` a time since they last were.
    pub(super) fn heed_erasure(&self, at: i64) {
        if at >= self.cleared_at.load(Relaxed) {
            self.cleared_at.store(now().max(at + 1), Relaxed);
            self.cache.clear();
            self.openers.clear();
            self.shelves.clear();
            self.log_sizes.clear();
        }
    }

    async fn erasing(&self, what: Erased<'_>, erase: impl Future<Output = Result<u64>>) -> Result<u64> {
        self.write(vec![what.mark()], Durability::Exclusive).await?;
        self.flush(PATIENCE).await;
        let rows = erase.await?;
        // A replica may have cached a row while the others went.
        self.write(vec![what.mark()], Durability::Exclusive).await?;
        self.heed_erasure(self.cleared_at.load(Relaxed));
        self.scrub().await?;
        Ok(rows)
    }
}

/// The kinds of record that a model's output or a search's result may be in.
pub const COPYING_KINDS: [&str; 5] = ["round", "alias", "written", "checkpoint", "shown"];

pub fn expire() -> Statement {
    sql!("DELETE FROM erasures WHERE at < $1", now() - KEPT_MILLISECONDS)
}
