//! Paging of the API's lists, by `limit` and `offset`.

use hyper::http::request::Parts;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Outcome, ok, store_down};
use crate::http::error::ProxyError;
use crate::http::parameter;
use crate::state::{Record, Store};

const DEFAULT_LIMIT: usize = 50;
const LARGEST_LIMIT: usize = 500;

#[derive(Clone, Copy)]
pub struct Page {
    pub limit: usize,
    pub offset: usize,
}

impl Page {
    pub fn of(head: &Parts) -> Result<Self, ProxyError> {
        let limit = whole_number(head, "limit")?.unwrap_or(DEFAULT_LIMIT);
        Ok(Self {
            limit: limit.clamp(1, LARGEST_LIMIT),
            offset: whole_number(head, "offset")?.unwrap_or(0),
        })
    }

    /// How many items to read: one to spare, which tells whether there are more.
    pub fn to_read(self) -> usize {
        self.limit + 1
    }

    /// `items` were read with [`Self::to_read`] as their limit.
    pub fn reply(self, items: Vec<Value>) -> Outcome {
        ok(&self.json(items))
    }

    pub fn json(self, mut items: Vec<Value>) -> Value {
        let next_offset = (items.len() > self.limit).then_some(self.offset + self.limit);
        items.truncate(self.limit);
        json!({"data": items, "has_more": next_offset.is_some(), "next_offset": next_offset})
    }

    /// Answers with a conversation's records of one kind, each with its time.
    pub async fn of_records<T: Record>(
        self,
        store: &Store,
        conversation: &str,
        show: impl Fn(T) -> Value,
    ) -> Outcome {
        let records = store
            .records
            .of_conversation(conversation, self.to_read(), self.offset)
            .await
            .map_err(store_down)?;
        let mut rows = Vec::new();
        for (at, record) in records {
            let mut row = show(record);
            row["at"] = json!(Timestamp::from_millisecond(at).unwrap_or_default());
            rows.push(row);
        }
        self.reply(rows)
    }
}

fn whole_number(head: &Parts, name: &str) -> Result<Option<usize>, ProxyError> {
    let Some(text) = parameter(&head.uri, name) else {
        return Ok(None);
    };
    match text.parse::<u32>() {
        Ok(number) => Ok(Some(number as usize)),
        Err(_) => Err(ProxyError::BadRequest(format!(
            "`{name}` must be a whole number"
        ))),
    }
}
