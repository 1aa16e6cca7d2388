//! One page of a list.

use hyper::http::request::Parts;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Outcome, ok, store_down};
use crate::http::error::ProxyError;
use crate::http::parameter;
use crate::state::{Record, Store};

const PAGE_SIZES: (usize, usize) = (50, 500);

#[derive(Clone, Copy)]
pub struct Page {
    pub limit: usize,
    pub offset: usize,
}

impl Page {
    pub fn of(head: &Parts) -> Result<Self, ProxyError> {
        let number = |name: &str, default: u32| {
            let parsed = parameter(&head.uri, name).map_or(Ok(default), |text| text.parse());
            parsed
                .map(|number| number as usize)
                .map_err(|_| ProxyError::BadRequest(format!("`{name}` must be a whole number")))
        };
        Ok(Self {
            limit: number("limit", PAGE_SIZES.0 as u32)?.clamp(1, PAGE_SIZES.1),
            offset: number("offset", 0)?,
        })
    }

    /// `items` were asked for with one to spare, which tells whether there are more.
    pub fn reply(self, items: Vec<Value>) -> Outcome {
        ok(&self.json(items))
    }

    pub fn json(self, mut items: Vec<Value>) -> Value {
        let next_offset = (items.len() > self.limit).then_some(self.offset + self.limit);
        items.truncate(self.limit);
        json!({"data": items, "has_more": next_offset.is_some(), "next_offset": next_offset})
    }

    pub async fn of_records<T: Record>(
        self,
        store: &Store,
        conversation: &str,
        show: impl Fn(T) -> Value,
    ) -> Outcome {
        let records = store
            .records
            .of_conversation(conversation, self.limit + 1, self.offset)
            .await
            .map_err(store_down)?;
        let timed = |(at, record): (i64, T)| {
            let mut shown = show(record);
            shown["at"] = json!(Timestamp::from_millisecond(at).unwrap_or_default());
            shown
        };
        self.reply(records.into_iter().map(timed).collect())
    }
}
