//! The gate that every write and every cached value passes. An erasure leaves marks, and work that
//! began before a mark stores nothing under it, on whichever replica.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use anyhow::Result;
use foldhash::HashMap;
use parking_lot::RwLock;

use super::{Access, Owner, now};
use crate::db::{Database, Statement, Value, sql};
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
    pub storage: Storage,
}

/// Which of a conversation's records go to the database. The others are held in memory alone.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Storage {
    #[default]
    Everything,
    /// For a chat whose history holds text that was erased.
    WithoutText,
    /// For a private chat.
    Nothing,
}

/// The kind of text that a row can hold, which decides the erasures that refuse it.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Content {
    /// Only the erasure of its user or its conversation refuses it.
    Plain,
    /// Text of its conversation's own history.
    History,
    /// A model's output or a search's result, which may repeat anything of its owner's.
    Quotes,
}

#[derive(Clone, Copy)]
pub enum Mark<'a> {
    /// One without a tenant is for a name that none knew yet.
    User(&'a Owner),
    Conversation(&'a str),
    /// Some text of this conversation's history is gone, and its client still has it.
    History(&'a str),
    /// A passage, a fact or an original is gone, which work under way may have read.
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

impl Storage {
    pub fn takes(self, content: Content) -> bool {
        match self {
            Self::Everything => true,
            Self::WithoutText => content == Content::Plain,
            Self::Nothing => false,
        }
    }
}

impl Mark<'_> {
    pub fn name(self) -> Digest {
        match self {
            Self::User(owner) => Digest::of(["user", &owner.tenant, &owner.user]),
            Self::Conversation(id) => Digest::of(["conversation", id]),
            Self::History(id) => Digest::of(["history", id]),
            Self::Quotes(owner) => Digest::of(["copies", &owner.tenant, &owner.user]),
            Self::Cache(owner) => Digest::of(["cache", &owner.tenant, &owner.user]),
        }
    }
}

impl Gate {
    /// Whether nothing of this owner was erased `since` that time.
    pub fn is_current(&self, owner: &Owner, since: i64) -> bool {
        since > self.latest.load(Relaxed) || since > self.erased_at(owner)
    }

    pub fn erased_at(&self, owner: &Owner) -> i64 {
        let own = self.erased_at.read().get(owner).copied().unwrap_or(0);
        own.max(self.floor.load(Relaxed))
    }

    pub fn note(&self, owner: &Owner, at: i64) {
        let mut all = self.erased_at.write();
        let before = self.latest.fetch_max(at, Relaxed);
        if all.len() >= MOST_OWNERS {
            self.floor.store(before, Relaxed);
            all.clear();
        }
        let known = all.entry(owner.clone()).or_default();
        *known = at.max(*known);
    }
}

/// The query for when something of this owner was last erased, by whichever process. Its parameters
/// are `$1` and `$2`.
pub fn last_erasure(owner: &Owner) -> Statement {
    sql!(
        "SELECT COALESCE(MAX(at), 0) AS at FROM erasures WHERE name IN ($1, $2)",
        Mark::Cache(owner).name(),
        Mark::Cache(&in_any_tenant(owner)).name()
    )
}

impl Access {
    /// Asks the store what other processes have erased of this owner, so that the cache hands none
    /// of it out. Returns whether that was news.
    pub async fn ask_for_erasures(&self, owner: &Owner) -> bool {
        let answer: Result<Vec<(i64,)>> = self.urgent(last_erasure(owner)).await;
        let (at,) = answer.unwrap_or_default().pop().unwrap_or_default();
        self.hear_of_erasure(owner, at).await
    }

    /// Takes in what [`last_erasure`] gave, and returns whether it was news.
    pub(super) async fn hear_of_erasure(&self, owner: &Owner, at: i64) -> bool {
        let is_news = at > self.gate.erased_at(owner);
        if is_news {
            self.gate.note(owner, at);
            // What is now read anew has to be written first.
            self.flush(self.request_deadline).await;
        }
        is_news
    }
}

impl Origin {
    /// For work on a user's data that begins now, outside any conversation.
    pub fn of(owner: &Owner) -> Self {
        Self {
            owner: owner.clone(),
            began: now(),
            ..Self::default()
        }
    }

    pub fn is_private(&self) -> bool {
        self.storage == Storage::Nothing
    }

    /// Completes `INSERT INTO … SELECT $1, …` with a check that nothing has erased the work since
    /// it began, and then with `rest`.
    pub(super) fn gated(&self, mut insert: Statement, rest: &str, content: Content) -> Statement {
        let check = condition(insert.parameters.len());
        insert.sql = format!("{} {check} {rest}", insert.sql).into();
        insert.parameters.extend(self.gate_parameters(content));
        insert
    }

    /// The parameters of [`condition`].
    pub(super) fn gate_parameters(&self, content: Content) -> [Value; 5] {
        let of_content = match content {
            Content::Plain => "".into(),
            Content::History => Mark::History(&self.conversation).name().into(),
            Content::Quotes => Mark::Quotes(&self.owner).name().into(),
        };
        let [in_tenant, in_any] = match &*self.owner.user {
            "" => ["".into(), "".into()],
            _ => [
                Mark::User(&self.owner).name().into(),
                Mark::User(&in_any_tenant(&self.owner)).name().into(),
            ],
        };
        let of_conversation = Mark::Conversation(&self.conversation).name().into();
        [
            in_tenant,
            in_any,
            of_content,
            of_conversation,
            self.began.into(),
        ]
    }

    /// Whether nothing of its owner has been erased since it began, as far as this replica knows.
    pub fn is_current(&self, access: &Access) -> bool {
        access.gate.is_current(&self.owner, self.began)
    }

    /// Whether anything of its owner was ever erased, as far as this replica knows.
    pub fn follows_an_erasure(&self, access: &Access) -> bool {
        access.gate.erased_at(&self.owner) > 0
    }

    /// Whether the gate still lets this work through, for work that is about to send what it holds.
    pub async fn is_admitted(&self, access: &Access, may_quote: bool) -> bool {
        let content = if may_quote {
            Content::Quotes
        } else {
            Content::Plain
        };
        let check = self.gated(sql!("SELECT CAST(1 AS BIGINT)"), "", content);
        match access.rows(check).await {
            Ok(rows) => !rows.is_empty() || matches!(access.database, Database::Absent),
            // Without a store, nothing can have been erased.
            Err(_) => true,
        }
    }
}

/// The check, for a statement with this many parameters of its own. It goes by time and not by
/// name, since there is nearly never a mark as new as the work.
pub(super) fn condition(parameters: usize) -> String {
    let [a, b, c, d, began] = [1, 2, 3, 4, 5].map(|nth| parameters + nth);
    format!(
        "WHERE NOT EXISTS (SELECT 1 FROM erasures WHERE erasures.at >= ${began} \
         AND name || '' IN (${a}, ${b}, ${c}, ${d}))"
    )
}

pub(super) fn in_any_tenant(owner: &Owner) -> Owner {
    Owner {
        tenant: String::new(),
        user: owner.user.clone(),
    }
}
