//! The list of conversations, which is for people to look at.

use std::sync::{Arc, LazyLock};

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use super::ledger::{self, COLUMNS, OF_CONVERSATION, Tally};
use super::{Origin, Owner, Store};
use crate::db::{Row, Statement, places, sql};
use crate::model::Digest;

/// The columns before the counters, in the order in which they are written and read.
const HEADING: &str = "id, tenant, person, route, model, title, started, updated, messages, shown";
const HEADING_LENGTH: usize = 10;

static ALL_COLUMNS: LazyLock<String> =
    LazyLock::new(|| format!("{HEADING}, {}", COLUMNS[..OF_CONVERSATION].join(", ")));

/// A request or a job's call, for its conversation's row. A job leaves all but `origin`, `route` and `at` empty.
#[derive(Default)]
pub struct Activity {
    pub origin: Arc<Origin>,
    pub route: String,
    pub model: String,
    /// Empty to keep the title that there is.
    pub title: String,
    pub at: i64,
    /// How many messages the client sent.
    pub messages: usize,
    /// Names what the model was shown. `None` where that was the request as it came.
    pub shown: Option<Digest>,
    pub tally: Tally,
}

impl Activity {
    pub(super) fn statement(&self) -> Statement {
        static TEXT: LazyLock<String> = LazyLock::new(|| {
            let length = HEADING_LENGTH + OF_CONVERSATION;
            let latest = ["model", "updated", "messages", "shown"].map(|name| {
                format!("{name} = CASE WHEN excluded.requests > 0 THEN excluded.{name} ELSE conversations.{name} END")
            });
            format!(
                "INSERT INTO conversations ({}) SELECT {} {} ON CONFLICT (id) DO UPDATE SET \
                 title = CASE WHEN excluded.title = '' THEN conversations.title ELSE excluded.title END, {}, {}",
                *ALL_COLUMNS,
                places(length),
                super::erasures::guard(length),
                latest.join(", "),
                ledger::additions("conversations", &COLUMNS[..OF_CONVERSATION])
            )
        });
        let Origin { owner, conversation, .. } = &*self.origin;
        let shown = self.shown.map(|digest| digest.to_string()).unwrap_or_default();
        let texts: [&str; 6] = [conversation, &owner.tenant, &owner.user, &self.route, &self.model, &self.title];
        let heading = texts.map(Into::into).into_iter();
        let heading = heading.chain([self.at.into(), self.at.into(), self.messages.into(), shown.as_str().into()]);
        let parameters = heading.chain(self.tally.values().take(OF_CONVERSATION)).chain(self.origin.marks(None));
        Statement { sql: TEXT.as_str().into(), parameters: parameters.collect() }
    }
}

#[derive(Serialize)]
pub struct Summary {
    pub id: String,
    tenant: String,
    user: String,
    route: String,
    model: String,
    title: String,
    started: Timestamp,
    pub updated: Timestamp,
    /// In its latest request.
    pub messages: usize,
    #[serde(skip)]
    pub shown: String,
    #[serde(flatten)]
    pub tally: Tally,
}

/// A place in the list, which stays where it is when conversations come and go.
pub struct Cursor {
    updated: i64,
    id: String,
}

impl Cursor {
    pub fn parse(text: &str) -> Option<Self> {
        let (updated, id) = text.split_once('-')?;
        Some(Self { updated: updated.parse().ok()?, id: id.to_owned() })
    }
}

impl Summary {
    fn of(row: &Row) -> Self {
        let text = |column: usize| row[column].text().to_owned();
        let time = |column: usize| Timestamp::from_millisecond(row[column].number()).unwrap_or_default();
        Self {
            id: text(0),
            tenant: text(1),
            user: text(2),
            route: text(3),
            model: text(4),
            title: text(5),
            started: time(6),
            updated: time(7),
            messages: row[8].number() as usize,
            shown: text(9),
            tally: Tally::read(&row[HEADING_LENGTH..]),
        }
    }

    /// The place just after this conversation.
    pub fn cursor(&self) -> String {
        format!("{}-{}", self.updated.as_millisecond(), self.id)
    }
}

impl Store {
    /// The most recently active first; an empty user or tenant stands for all.
    pub async fn conversations(
        &self,
        Owner { tenant, user }: &Owner,
        after: Option<Cursor>,
        limit: usize,
        offset: usize,
    ) -> Result<Vec<Summary>> {
        let (filter, after) = (super::of_user(user), after.unwrap_or(Cursor { updated: i64::MAX, id: String::new() }));
        let text = format!(
            "SELECT {} FROM conversations WHERE {filter} AND ($6 = '' OR tenant = $6) AND updated <= $4 AND (updated < $4 OR id > $5) \
             ORDER BY updated DESC, id LIMIT $2 OFFSET $3",
            *ALL_COLUMNS
        );
        Ok(self
            .read(sql!(text, &**user, limit, offset, after.updated, &*after.id, &**tenant))
            .await?
            .iter()
            .map(Summary::of)
            .collect())
    }

    pub async fn conversation(&self, id: &str) -> Result<Option<Summary>> {
        let rows = self.read(sql!(format!("SELECT {} FROM conversations WHERE id = $1", *ALL_COLUMNS), id)).await?;
        Ok(rows.first().map(Summary::of))
    }

    /// The users of whom anything is stored, by name, beginning at `from`.
    pub async fn people(&self, from: &str, limit: usize, offset: usize) -> Result<Vec<Owner>> {
        let first_of = |table: &str| {
            format!(
                "SELECT * FROM (SELECT DISTINCT person, tenant FROM {table} WHERE person <> '' AND person >= $1 \
                 ORDER BY person, tenant LIMIT $2 + $3) AS in_{table}"
            )
        };
        let all = ["profiles", "conversations", "passages"].map(first_of).join(" UNION ");
        let rows = self.read(sql!(format!("{all} ORDER BY 1, 2 LIMIT $2 OFFSET $3"), from, limit, offset)).await?;
        Ok(rows
            .iter()
            .map(|row| Owner { user: row[0].text().to_owned().into(), tenant: row[1].text().into() })
            .collect())
    }
}
