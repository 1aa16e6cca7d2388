//! The stored form of a record: its kind, and its body as JSON that is compressed when large.

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::db::{Statement, sql};
use crate::model::Digest;
use crate::state::access::Order;
use crate::state::gate::{Content, Origin};

/// A smaller body is not worth compressing.
const COMPRESS_FROM: usize = 1024;

const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];

/// The kinds of record that a model's output or a search's result may be in.
pub const QUOTING_KINDS: [&str; 5] = ["round", "alias", "written", "checkpoint", "shown"];

/// The kinds of record that hold parts of their conversation's history, word for word.
pub const HISTORY_KINDS: [&str; 3] = ["original", "preview", "link"];

pub trait Record: DeserializeOwned + Serialize + Send + Sync + 'static {
    const KIND: &'static str;

    /// Roughly its size in bytes, beyond a few hundred.
    fn weight(&self) -> usize {
        0
    }
}

/// A record as it is written.
pub struct Encoded {
    key: Digest,
    pub(super) kind: &'static str,
    body: Vec<u8>,
}

impl Encoded {
    pub fn new<T: Record>(key: Digest, value: &T) -> Self {
        Self {
            key,
            kind: T::KIND,
            body: encode(value),
        }
    }

    pub(in crate::state) fn upsert(self, origin: &Origin, at: i64) -> (Order, Statement) {
        let text = "INSERT INTO records SELECT $1, $2, $3, $4, $5, $6, $7, $8";
        let insert = sql!(
            text,
            self.key,
            self.kind,
            &*origin.owner.tenant,
            &*origin.owner.user,
            &*origin.conversation,
            at,
            self.body.len(),
            self.body
        );
        let update =
            "ON CONFLICT (id) DO UPDATE SET conversation = $5, at = $6, size = $7, body = $8";
        let upsert = origin.gated(insert, update, content_of(self.kind));
        (Order::Record(self.key), upsert)
    }
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    let json = serde_json::to_vec(value).unwrap_or_default();
    if json.len() < COMPRESS_FROM {
        json
    } else {
        zstd::bulk::compress(&json, 1).unwrap_or(json)
    }
}

pub fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    let parsed = if body.starts_with(&ZSTD_MAGIC) {
        serde_json::from_slice(&zstd::decode_all(body)?)
    } else {
        serde_json::from_slice(body)
    };
    // A parser's message may quote the text, and would end up in a log.
    parsed.map_err(|_| anyhow::anyhow!("a stored record is damaged"))
}

/// Tells the gate which erasures refuse a record of this kind.
pub fn content_of(kind: &str) -> Content {
    if QUOTING_KINDS.contains(&kind) {
        Content::Quotes
    } else if HISTORY_KINDS.contains(&kind) {
        Content::History
    } else {
        Content::Plain
    }
}
