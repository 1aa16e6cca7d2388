//! The gate that every write and every cached value passes. An erasure leaves marks, and work that began before
//! a mark stores nothing under it, on whichever replica.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use foldhash::HashMap;
use parking_lot::RwLock;

use super::{Access, Owner, now};
use crate::db::{Statement, Value, sql};
use crate::model::Digest;

/// Longer than any request or job lives. Marks stay as long as memory does, if that is longer.
pub const MARKS_KEPT_MILLISECONDS: i64 = 7 * 86_400_000;
const MOST_OWNERS: usize = 100_000;

/// Whose a piece of work is, and so all that it stores.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    pub owner: Owner,
    pub conversation: String,
    /// When its request arrived.
    pub began: i64,
    /// Its records are held in memory alone.
    pub is_private: bool,
}

#[derive(Clone, Copy)]
pub enum Mark<'a> {
    /// One without a tenant is for a name that none knew yet.
    User(&'a Owner),
    Conversation(&'a str),
    /// A passage or a fact is gone, which work under way may have read.
    Quotes(&'a Owner),
    /// Anything of theirs is gone, so what is cached of them has to be read anew.
    Cache(&'a Owner),
}

/// When something of each owner was last erased, as far as this replica has heard.
#[derive(Default)]
pub struct Gate {
    erased_at: RwLock<HashMap<Owner, i64>>,
    latest: AtomicI64,
    /// Stands for the owners that no longer fit.
    floor: AtomicI64,
}

impl Mark<'_> {
    fn name(self) -> Digest {
        match self {
            Self::User(owner) => Digest::of(["user", &owner.tenant, &owner.user]),
            Self::Conversation(id) => Digest::of(["conversation", id]),
            Self::Quotes(owner) => Digest::of(["copies", &owner.tenant, &owner.user]),
            Self::Cache(owner) => Digest::of(["cache", &owner.tenant, &owner.user]),
        }
    }

    /// Takes effect only in an exclusive transaction.
    pub fn set(self, at: i64) -> Statement {
        sql!(
            "INSERT INTO erasures VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET at = $2",
            self.name(),
            at
        )
    }
}

impl Gate {
    /// Whether nothing of this owner was erased `since` that time.
    pub fn is_current(&self, owner: &Owner, since: i64) -> bool {
        since > self.latest.load(Relaxed) || since > self.erased_at(owner)
    }

    pub fn erased_at(&self, owner: &Owner) -> i64 {
        self.erased_at
            .read()
            .get(owner)
            .copied()
            .unwrap_or(0)
            .max(self.floor.load(Relaxed))
    }

    pub fn note(&self, owner: &Owner, at: i64) {
        let (mut all, before) = (self.erased_at.write(), self.latest.fetch_max(at, Relaxed));
        if all.len() >= MOST_OWNERS {
            self.floor.store(before, Relaxed);
            all.clear();
        }
        let known = all.entry(owner.clone()).or_default();
        *known = at.max(*known);
    }
}

/// The query for when something of this owner was last erased, by whichever process. Its parameters are `$1` and `$2`.
pub fn last_erasure(owner: &Owner) -> Statement {
    let text = "SELECT COALESCE(MAX(at), 0) AS at FROM erasures WHERE name IN ($1, $2)";
    sql!(
        text,
        Mark::Cache(owner).name(),
        Mark::Cache(&in_any_tenant(owner)).name()
    )
}

impl Access {
    /// Takes in what [`last_erasure`] gave. What is then read anew has to be written first.
    pub(super) async fn hear_of_erasure(&self, owner: &Owner, at: i64) {
        if at > self.gate.erased_at(owner) {
            self.gate.note(owner, at);
            self.flush(self.request_deadline).await;
        }
    }
}

impl Origin {
    /// For work on a user's data that begins now, outside any conversation.
    pub fn of(owner: &Owner) -> Self {
        Self {
            owner: owner.clone(),
            conversation: String::new(),
            began: now(),
            is_private: false,
        }
    }

    /// Completes `INSERT INTO … SELECT $1, …` with a check that nothing has erased the work since it began,
    /// and then with `rest`. A row that `may_quote` is also refused after the erasure of a passage or a fact.
    pub(super) fn gated(&self, mut insert: Statement, rest: &str, may_quote: bool) -> Statement {
        insert.sql = format!(
            "{} {} {rest}",
            insert.sql,
            condition(insert.parameters.len())
        )
        .into();
        insert.parameters.extend(self.gate_parameters(may_quote));
        insert
    }

    pub(super) fn gate_parameters(&self, may_quote: bool) -> [Value; 5] {
        let Self {
            owner,
            conversation,
            began,
            ..
        } = self;
        let of_user = |mark: Mark<'_>, applies: bool| {
            if applies && !owner.user.is_empty() {
                mark.name().into()
            } else {
                "".into()
            }
        };
        [
            of_user(Mark::User(owner), true),
            of_user(Mark::User(&in_any_tenant(owner)), true),
            of_user(Mark::Quotes(owner), may_quote),
            Mark::Conversation(conversation).name().into(),
            (*began).into(),
        ]
    }

    /// Whether nothing of its owner has been erased since it began, as far as this replica knows.
    pub fn is_current(&self, access: &Access) -> bool {
        access.gate.is_current(&self.owner, self.began)
    }

    /// Whether anything of its user was ever erased, as far as this replica knows.
    pub fn follows_an_erasure(&self, access: &Access) -> bool {
        !self.owner.user.is_empty() && access.gate.erased_at(&self.owner) > 0
    }

    /// Whether the gate still lets this work through, for work that is about to send what it holds.
    pub async fn is_admitted(&self, access: &Access, may_quote: bool) -> bool {
        let rows = access
            .rows(self.gated(sql!("SELECT CAST(1 AS BIGINT)"), "", may_quote))
            .await;
        // Without a store, nothing can have been erased.
        rows.map_or(true, |rows| {
            !rows.is_empty() || matches!(access.database, crate::db::Database::Absent)
        })
    }
}

/// The check, for a statement with this many parameters of its own.
/// It goes by time and not by name, since there is nearly never a mark as new as the work.
pub(super) fn condition(parameters: usize) -> String {
    let [a, b, c, d, began] = [1, 2, 3, 4, 5].map(|nth| parameters + nth);
    format!(
        "WHERE NOT EXISTS (SELECT 1 FROM erasures WHERE erasures.at >= ${began} AND name || '' IN (${a}, ${b}, ${c}, ${d}))"
    )
}

fn in_any_tenant(owner: &Owner) -> Owner {
    Owner {
        tenant: String::new(),
        user: owner.user.clone(),
    }
}
