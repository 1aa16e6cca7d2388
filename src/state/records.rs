//! Records: values stored under the hash of all that they were made from.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use foldhash::HashMap;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::erasures::COPYING_KINDS;
use super::{Origin, Store};
use crate::db::{Statement, sql};
use crate::model::Digest;

const CACHE_BYTES: u64 = 48 << 20;
const CACHE_TIME: Duration = Duration::from_secs(3600);
/// A smaller body is not worth compressing.
const COMPRESS_FROM: usize = 1024;
const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];

pub trait Record: DeserializeOwned + Serialize + Send + Sync + 'static {
    const KIND: &'static str;

    /// Roughly its size in bytes, beyond a few hundred.
    fn weight(&self) -> usize {
        0
    }

    /// From a stored body, which an earlier release may have written.
    fn decode(body: &[u8]) -> Result<Self> {
        decode(body)
    }
}

type Held = (Arc<dyn Any + Send + Sync>, u32);

pub struct Cache(moka::sync::Cache<Digest, Held, foldhash::fast::RandomState>);

impl Default for Cache {
    fn default() -> Self {
        let cache = moka::sync::Cache::builder()
            .max_capacity(CACHE_BYTES)
            .eviction_policy(moka::policy::EvictionPolicy::lru())
            .time_to_idle(CACHE_TIME);
        Self(cache.weigher(|_, (_, weight): &Held| *weight).build_with_hasher(Default::default()))
    }
}

impl Cache {
    pub fn clear(&self) {
        self.0.invalidate_all();
    }
}

/// A record as it is written.
pub struct Encoded {
    pub(super) key: Digest,
    pub(super) kind: &'static str,
    pub(super) body: Vec<u8>,
}

impl Encoded {
    pub fn new<T: Record>(key: Digest, value: &T) -> Self {
        Self { key, kind: T::KIND, body: encode(value) }
    }

    pub(super) fn upsert(self, origin: &Origin, at: i64) -> Statement {
        let Origin { owner, conversation, .. } = origin;
        let text = "INSERT INTO records SELECT $1, $2, $3, $4, $5, $6, $7, $8";
        let insert = sql!(
            text,
            self.key,
            self.kind,
            &*owner.tenant,
            &*owner.user,
            &**conversation,
            at,
            self.body.len(),
            self.body
        );
        let update = "ON CONFLICT (id) DO UPDATE SET conversation = $5, at = $6, size = $7, body = $8";
        match COPYING_KINDS.contains(&self.kind) {
            true => origin.unless_copies_erased(insert, update),
            false => origin.unless_erased(insert, update),
        }
    }
}

impl Store {
    /// From memory alone.
    pub fn recent<T: Record>(&self, key: Digest) -> Option<Arc<T>> {
        self.cache.0.get(&key)?.0.downcast().ok()
    }

    pub async fn get<T: Record>(&self, key: Digest) -> Option<Arc<T>> {
        self.first(&[key]).await.map(|(_, value)| value)
    }

    /// The earliest of `keys` that exists, with its position.
    pub async fn first<T: Record>(&self, keys: &[Digest]) -> Option<(usize, Arc<T>)> {
        let recent = keys.iter().enumerate().find_map(|(position, key)| Some((position, self.recent(*key)?)));
        let stored =
            self.first_stored::<T>(&keys[..recent.as_ref().map_or(keys.len(), |(position, _)| *position)]).await;
        stored.map(|(position, value)| (position, self.hold_unless_newer(keys[position], value))).or(recent)
    }

    /// As [`Self::first`], but past the cache.
    pub async fn first_stored<T: Record>(&self, mut keys: &[Digest]) -> Option<(usize, Arc<T>)> {
        let mut skipped = 0;
        // The first few nearly always hold the answer. Two batch sizes keep the prepared statements few.
        for batch_size in std::iter::once(8).chain(std::iter::repeat(128)) {
            let (batch, rest) = keys.split_at(keys.len().min(batch_size));
            let places: Vec<String> = (2..batch_size + 2).map(|place| format!("${place}")).collect();
            let mut statement =
                sql!(format!("SELECT id, body FROM records WHERE kind = $1 AND id IN ({})", places.join(",")), T::KIND);
            batch.first()?;
            statement.parameters.extend(batch.iter().cycle().take(batch_size).map(|key| (*key).into()));
            let rows = self.urgent(statement).await.ok()?;
            let bodies: HashMap<&str, &[u8]> = rows.iter().map(|row| (row[0].text(), row[1].bytes())).collect();
            let read = |(position, key): (usize, &Digest)| {
                Some((skipped + position, Arc::new(T::decode(bodies.get(&*key.to_string())?).ok()?)))
            };
            if let Some(found) = batch.iter().enumerate().find_map(read) {
                return Some(found);
            }
            (keys, skipped) = (rest, skipped + batch.len());
        }
        None
    }

    /// In memory at once, and in the database soon.
    pub fn put<T: Record>(&self, origin: &Arc<Origin>, key: Digest, value: Arc<T>) {
        self.hold(key, value.clone());
        self.put_later(origin, value.weight(), move || vec![Encoded::new(key, &*value)]);
    }

    /// In memory alone.
    pub fn hold<T: Record>(&self, key: Digest, value: Arc<T>) {
        self.cache.0.insert(key, held(value));
    }

    /// For a value that was read a moment ago, while another request may have put its own. Returns the one that holds.
    pub(super) fn hold_unless_newer<T: Record>(&self, key: Digest, value: Arc<T>) -> Arc<T> {
        self.cache.0.get_with(key, || held(value.clone())).0.downcast().unwrap_or(value)
    }

    /// For a person to look at.
    pub async fn record<T: Record>(&self, key: &str) -> Result<Option<T>> {
        let rows = self.read(sql!("SELECT body FROM records WHERE id = $1 AND kind = $2", key, T::KIND)).await?;
        rows.first().map(|row| T::decode(row[0].bytes())).transpose()
    }

    /// One page of a conversation's records of a kind, newest first, with their times.
    pub async fn records_of<T: Record>(
        &self,
        conversation: &str,
        limit: usize,
        offset: usize,
    ) -> Result<Vec<(i64, T)>> {
        let query = "SELECT at, body FROM records WHERE conversation = $1 AND kind = $2 ORDER BY at DESC, id LIMIT $3 OFFSET $4";
        let rows = self.read(sql!(query, conversation, T::KIND, limit, offset)).await?;
        rows.iter().map(|row| Ok((row[0].number(), T::decode(row[1].bytes())?))).collect()
    }
}

fn held<T: Record>(value: Arc<T>) -> Held {
    let weight = u32::try_from(value.weight() + 700).unwrap_or(u32::MAX);
    (value, weight)
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    let json = serde_json::to_vec(value).unwrap_or_default();
    if json.len() < COMPRESS_FROM { json } else { zstd::bulk::compress(&json, 1).unwrap_or(json) }
}

pub fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    // A parser's message may quote the text, and would end up in a log.
    let parse = |json: &[u8]| serde_json::from_slice(json).map_err(|_| anyhow::anyhow!("a stored record is damaged"));
    if body.starts_with(&ZSTD_MAGIC) { parse(&zstd::decode_all(body)?) } else { parse(body) }
}
