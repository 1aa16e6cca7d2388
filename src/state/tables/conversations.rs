//! The list of conversations, which is for people to look at.

use std::sync::{Arc, LazyLock};

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize};

use super::ledger::{self, COLUMNS, Counter, OF_CONVERSATION, Tally};
use crate::cost::Prices;
use crate::cost::trial::{Group, Run, Trial};
use crate::db::{Statement, places, sql};
use crate::model::Digest;
use crate::state::access::Order;
use crate::state::{Access, Content, Origin, Owner, gate};

/// The columns before the counters, in the order in which they are written.
const HEADING: &str =
    "id, tenant, person, route, model, title, started, updated, messages, shown, unit, held_out";
const HEADING_LENGTH: usize = 12;
/// In characters.
pub const TITLE_LENGTH: usize = 80;
/// The trial goes by this many of its latest conversations.
const MOST_IN_TRIAL: usize = 100_000;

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
    pub group: Option<Group>,
    pub tally: Tally,
}

impl Activity {
    /// Takes the title back where text of the history was erased while the request was under way.
    fn withdrawing_title(&self) -> Option<Statement> {
        let Origin {
            owner,
            conversation,
            began,
            ..
        } = &*self.origin;
        if self.title.is_empty() || owner.user.is_empty() {
            return None;
        }
        let text = "UPDATE conversations SET title = '' WHERE id = $1 \
            AND EXISTS (SELECT 1 FROM erasures WHERE name = $2 AND at + 0 >= $3)";
        Some(sql!(
            text,
            &**conversation,
            gate::Mark::History(conversation).name(),
            *began
        ))
    }
    fn statement(&self) -> Statement {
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
                gate::condition(length),
                latest.join(", "),
                ledger::additions("conversations", &COLUMNS[..OF_CONVERSATION])
            )
        });
        let Origin {
            owner,
            conversation,
            ..
        } = &*self.origin;
        let shown = self
            .shown
            .map(|digest| digest.to_string())
            .unwrap_or_default();
        let texts: [&str; 6] = [
            conversation,
            &owner.tenant,
            &owner.user,
            &self.route,
            &self.model,
            &self.title,
        ];
        let heading = texts.map(Into::into).into_iter();
        let heading = heading.chain([
            self.at.into(),
            self.at.into(),
            self.messages.into(),
            shown.as_str().into(),
        ]);
        let unit = self
            .group
            .map(|group| group.unit.to_string())
            .unwrap_or_default();
        let heading = heading.chain([
            unit.as_str().into(),
            usize::from(self.group.is_some_and(|group| group.is_held_out)).into(),
        ]);
        let parameters = heading
            .chain(self.tally.values().take(OF_CONVERSATION))
            .chain(self.origin.gate_parameters(Content::Plain));
        Statement {
            sql: TEXT.as_str().into(),
            parameters: parameters.collect(),
        }
    }
}

#[derive(Deserialize, Serialize)]
pub struct Summary {
    pub id: String,
    tenant: String,
    #[serde(alias = "person")]
    user: String,
    route: String,
    model: String,
    title: String,
    #[serde(deserialize_with = "milliseconds")]
    started: Timestamp,
    #[serde(deserialize_with = "milliseconds")]
    pub updated: Timestamp,
    /// In its latest request.
    pub messages: usize,
    #[serde(skip_serializing)]
    pub shown: String,
    #[serde(skip_serializing, rename = "unit")]
    _unit: String,
    #[serde(deserialize_with = "flag")]
    held_out: bool,
    #[serde(flatten)]
    pub tally: Tally,
}

/// What one user's stored conversations add up to.
#[derive(Deserialize)]
pub struct OfUser {
    pub person: String,
    pub tenant: String,
    #[serde(flatten)]
    pub tally: Tally,
}

fn flag<'de, D: Deserializer<'de>>(column: D) -> Result<bool, D::Error> {
    Ok(i64::deserialize(column)? != 0)
}

/// What is empty stands for all.
#[derive(Default)]
pub struct Filter {
    pub owner: Owner,
    /// In the title, or in what memory holds of it.
    pub phrase: String,
    /// A part of its name.
    pub model: String,
    /// The start of a day within its life, in Unix milliseconds.
    pub day: Option<i64>,
}

/// A place in the list, which stays where it is when conversations come and go.
pub struct Cursor {
    updated: i64,
    id: String,
}

impl Cursor {
    pub fn parse(text: &str) -> Option<Self> {
        let (updated, id) = text.split_once('-')?;
        Some(Self {
            updated: updated.parse().ok()?,
            id: id.to_owned(),
        })
    }
}

fn milliseconds<'de, D: Deserializer<'de>>(column: D) -> Result<Timestamp, D::Error> {
    Timestamp::from_millisecond(i64::deserialize(column)?).map_err(serde::de::Error::custom)
}

impl Summary {
    /// The place just after this conversation.
    pub fn cursor(&self) -> String {
        format!("{}-{}", self.updated.as_millisecond(), self.id)
    }
}

/// The pattern for `LIKE … ESCAPE '!'`.
fn holding(text: &str) -> String {
    format!(
        "%{}%",
        text.replace('!', "!!")
            .replace('%', "!%")
            .replace('_', "!_")
    )
}

pub struct Conversations(pub Arc<Access>);

impl Conversations {
    pub fn add(&self, activity: Activity) {
        self.0.queue.push(0, move || {
            let statements = [activity.statement()]
                .into_iter()
                .chain(activity.withdrawing_title());
            statements
                .map(|statement| {
                    (
                        Order::Conversation(activity.origin.conversation.clone()),
                        statement,
                    )
                })
                .collect()
        });
    }

    /// The most recently active first.
    pub async fn list(
        &self,
        Filter {
            owner: Owner { tenant, user },
            phrase,
            model,
            day,
        }: &Filter,
        after: Option<Cursor>,
        limit: usize,
        offset: usize,
    ) -> Result<Vec<Summary>> {
        let (filter, after) = (
            super::of_user(user),
            after.unwrap_or(Cursor {
                updated: i64::MAX,
                id: String::new(),
            }),
        );
        // PostgreSQL in the C locale lowers only ASCII letters, so the phrase is tried as it was typed too.
        let holds = |column: &str| {
            format!("LOWER({column}) LIKE $10 ESCAPE '!' OR {column} LIKE $11 ESCAPE '!'")
        };
        let holds_phrase = match phrase.is_empty() {
            true => "CAST($10 AS TEXT) = $11".to_owned(),
            false => {
                format!(
                    "{} OR id IN (SELECT conversation FROM passages WHERE {})",
                    holds("title"),
                    holds("words")
                )
            }
        };
        let text = format!(
            "SELECT {} FROM conversations WHERE {filter} AND ($6 = '' OR tenant = $6) AND updated <= $4 AND (updated < $4 OR id > $5) \
 AND LOWER(model) LIKE $7 ESCAPE '!' AND updated >= $8 AND started < $9 AND ({holds_phrase}) \
 ORDER BY updated DESC, id LIMIT $2 OFFSET $3",
            *ALL_COLUMNS
        );
        let [model, lowered, typed] =
            [&model.to_lowercase(), &phrase.to_lowercase(), phrase].map(|text| holding(text));
        let (from, until) = day.map_or((i64::MIN, i64::MAX), |start| (start, start + 86_400_000));
        self.0
            .read(sql!(
                text,
                &**user,
                limit,
                offset,
                after.updated,
                &*after.id,
                &**tenant,
                &*model,
                from,
                until,
                &*lowered,
                &*typed
            ))
            .await
    }

    pub async fn get(&self, id: &str) -> Result<Option<Summary>> {
        Ok(self
            .0
            .read(sql!(
                format!("SELECT {} FROM conversations WHERE id = $1", *ALL_COLUMNS),
                id
            ))
            .await?
            .pop())
    }

    /// Its passages outlive its row.
    pub async fn owner_of(&self, id: &str) -> Result<Option<Owner>> {
        let tables = [
            "conversations WHERE id",
            "passages WHERE conversation",
            "records WHERE conversation",
        ];
        let selects =
            tables.map(|rows| format!("SELECT tenant, person AS \"user\" FROM {rows} = $1"));
        Ok(self
            .0
            .read(sql!(format!("{} LIMIT 1", selects.join(" UNION ALL ")), id))
            .await?
            .pop())
    }

    /// The sum of those that are still stored, or of those among them that have a user.
    pub async fn total(&self, only_of_users: bool) -> Result<Tally> {
        let filter = if only_of_users {
            "WHERE person <> ''"
        } else {
            ""
        };
        let text = format!(
            "SELECT {} FROM conversations {filter}",
            ledger::sums(&COLUMNS[..OF_CONVERSATION])
        );
        Ok(self.0.read(sql!(text)).await?.pop().unwrap_or_default())
    }

    /// By what they received, the largest first.
    pub async fn by_user(&self, limit: usize, offset: usize) -> Result<Vec<OfUser>> {
        let text = format!(
            "SELECT person, tenant, {} FROM conversations WHERE person <> '' GROUP BY person, tenant ORDER BY 4 DESC, 1, 2 LIMIT $1 OFFSET $2",
            ledger::sums(&COLUMNS[..OF_CONVERSATION])
        );
        self.0.read(sql!(text, limit, offset)).await
    }

    /// Compares the groups in dollars or, where a model has no price, in tokens at the usual multiples.
    pub async fn trial(&self) -> Result<Trial> {
        #[derive(Deserialize)]
        struct Unit {
            #[serde(deserialize_with = "flag")]
            held_out: bool,
            #[serde(flatten)]
            tally: Tally,
        }
        let text = format!(
            "SELECT held_out, {} FROM (SELECT * FROM conversations WHERE unit <> '' ORDER BY started DESC LIMIT $1) AS latest GROUP BY unit, held_out",
            ledger::sums(&COLUMNS[..OF_CONVERSATION])
        );
        let units: Vec<Unit> = self.0.read(sql!(text, MOST_IN_TRIAL)).await?;
        let is_priced = units.iter().all(|unit| unit.tally[Counter::Unpriced] == 0);
        let runs = units.into_iter().map(|Unit { held_out, tally }| Run {
            is_held_out: held_out,
            cost: if is_priced {
                tally.dollars(Counter::BilledCost)
            } else {
                Prices::USUAL.weighted(&tally.billed_usage())
            },
            requests: tally[Counter::Requests] as f64,
            errors: tally[Counter::Errors] as f64,
        });
        Ok(Trial::of(&runs.collect::<Vec<_>>(), is_priced))
    }

    /// The tenants that know a user of this name.
    pub async fn tenants_of(&self, user: &str) -> Result<Vec<String>> {
        let tables = ["profiles", "conversations", "records"]
            .into_iter()
            .chain((self.0.format() > 1).then_some("passages"));
        let selects: Vec<String> = tables
            .map(|table| format!("SELECT tenant FROM {table} WHERE person = $1 AND person <> ''"))
            .collect();
        let rows = self
            .0
            .read(sql!(
                format!("{} ORDER BY 1 LIMIT 20", selects.join(" UNION ")),
                user
            ))
            .await?;
        Ok(rows.into_iter().map(|(tenant,)| tenant).collect())
    }

    /// The users of whom anything is stored and whose name holds `part`, by name, beginning at `from`.
    pub async fn people(
        &self,
        from: &str,
        part: &str,
        limit: usize,
        offset: usize,
    ) -> Result<Vec<Owner>> {
        let first_of = |table: &str| {
            format!(
                "SELECT person AS \"user\", tenant FROM (SELECT DISTINCT person, tenant FROM {table} WHERE person <> '' AND person >= $1 \
                 AND (LOWER(person) LIKE $4 ESCAPE '!' OR person LIKE $5 ESCAPE '!') \
                 ORDER BY person, tenant LIMIT $2 + $3) AS in_{table}"
            )
        };
        let all = ["profiles", "conversations", "passages"]
            .map(first_of)
            .join(" UNION ");
        self.0
            .read(sql!(
                format!("{all} ORDER BY 1, 2 LIMIT $2 OFFSET $3"),
                from,
                limit,
                offset,
                &*holding(&part.to_lowercase()),
                &*holding(part)
            ))
            .await
    }
}
