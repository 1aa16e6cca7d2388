//! Records: values stored under the hash of all that they were made from.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_bytes::ByteBuf;

use crate::db::{Statement, sql};
use crate::model::{Digest, UserName};
use crate::state::access::Order;

use crate::state::{Access, Content, Origin, Owner, now};

const CACHE_BYTES: u64 = 48 << 20;
const CACHE_TIME: Duration = Duration::from_secs(3600);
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

pub struct Records {
    access: Arc<Access>,
    cache: moka::sync::Cache<Digest, Held, foldhash::fast::RandomState>,
    /// One of them guards each key while it is changed.
    locks: [Mutex<()>; 32],
}

#[derive(Clone)]
struct Held {
    value: Arc<dyn Any + Send + Sync>,
    /// Whose it is, and since when it is known.
    origin: Arc<Origin>,
    weight: u32,
}

/// A record as it is written.
pub struct Encoded {
    key: Digest,
    kind: &'static str,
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

    pub(super) fn upsert(self, origin: &Origin, at: i64) -> (Order, Statement) {
        let (
            Origin {
                owner,
                conversation,
                ..
            },
            Self { key, kind, body },
        ) = (origin, self);
        let text = "INSERT INTO records SELECT $1, $2, $3, $4, $5, $6, $7, $8";
        let insert = sql!(
            text,
            key,
            kind,
            &*owner.tenant,
            &*owner.user,
            &**conversation,
            at,
            body.len(),
            body
        );
        let update =
            "ON CONFLICT (id) DO UPDATE SET conversation = $5, at = $6, size = $7, body = $8";
        (
            Order::Record(key),
            origin.gated(insert, update, content_of(kind)),
        )
    }
}

fn content_of(kind: &str) -> Content {
    if QUOTING_KINDS.contains(&kind) {
        Content::Quotes
    } else if HISTORY_KINDS.contains(&kind) {
        Content::History
    } else {
        Content::Plain
    }
}

impl Records {
    pub(in crate::state) fn new(access: Arc<Access>) -> Self {
        let cache = moka::sync::Cache::builder()
            .max_capacity(CACHE_BYTES)
            .time_to_idle(CACHE_TIME);
        let cache = cache
            .eviction_policy(moka::policy::EvictionPolicy::lru())
            .weigher(|_, held: &Held| held.weight);
        Self {
            access,
            cache: cache.build_with_hasher(Default::default()),
            locks: Default::default(),
        }
    }

    /// From memory alone.
    pub fn recent<T: Record>(&self, key: Digest) -> Option<Arc<T>> {
        self.cache
            .get(&key)
            .filter(|held| self.is_current(held))?
            .value
            .downcast()
            .ok()
    }

    pub async fn get<T: Record>(&self, key: Digest) -> Option<Arc<T>> {
        self.first(&[key]).await.map(|(_, value)| value)
    }

    /// The earliest of `keys` that exists, with its position.
    pub async fn first<T: Record>(&self, keys: &[Digest]) -> Option<(usize, Arc<T>)> {
        let recent = keys
            .iter()
            .enumerate()
            .find_map(|(position, key)| Some((position, self.recent(*key)?)));
        let stored = self
            .first_stored::<T>(
                &keys[..recent
                    .as_ref()
                    .map_or(keys.len(), |(position, _)| *position)],
            )
            .await;
        stored
            .map(|(position, value, origin)| {
                (
                    position,
                    self.hold_unless_newer(&origin, keys[position], value),
                )
            })
            .or(recent)
    }

    /// As [`Self::first`], but past the cache, and with whose it is.
    pub async fn first_stored<T: Record>(
        &self,
        mut keys: &[Digest],
    ) -> Option<(usize, Arc<T>, Arc<Origin>)> {
        let (mut skipped, began) = (0, now());
        // The first few nearly always hold the answer. Two batch sizes keep the prepared statements few.
        for batch_size in std::iter::once(8).chain(std::iter::repeat(128)) {
            let (batch, rest) = keys.split_at(keys.len().min(batch_size));
            batch.first()?;
            let places: Vec<String> = (2..batch_size + 2)
                .map(|place| format!("${place}"))
                .collect();
            let text = format!(
                "SELECT id, tenant, person, body FROM records WHERE kind = $1 AND id IN ({})",
                places.join(",")
            );
            let mut statement = sql!(text, T::KIND);
            statement.parameters.extend(
                batch
                    .iter()
                    .cycle()
                    .take(batch_size)
                    .map(|key| (*key).into()),
            );
            let rows: Vec<(Digest, String, UserName, ByteBuf)> =
                self.access.urgent(statement).await.ok()?;
            let read = |(position, key): (usize, &Digest)| {
                let (_, tenant, user, body) = rows.iter().find(|(id, ..)| id == key)?;
                let origin = Origin {
                    owner: Owner {
                        tenant: tenant.clone(),
                        user: user.clone(),
                    },
                    began,
                    ..Origin::default()
                };
                Some((
                    skipped + position,
                    Arc::new(decode::<T>(body).ok()?),
                    Arc::new(origin),
                ))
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
        self.hold(origin, key, value.clone());
        self.put_later(origin, value.weight(), move || {
            vec![Encoded::new(key, &*value)]
        });
    }

    /// Puts what `change` makes of the value in memory. No other change of that key comes between the two.
    pub fn update<T: Record>(
        &self,
        origin: &Arc<Origin>,
        key: Digest,
        change: impl FnOnce(Option<Arc<T>>) -> T,
    ) -> Arc<T> {
        let _turn = self.lock(key);
        let value = Arc::new(change(self.recent(key)));
        self.put(origin, key, value.clone());
        value
    }

    pub(in crate::state) fn lock(&self, key: Digest) -> impl Drop {
        self.locks[usize::from(key.bytes()[0]) % self.locks.len()].lock()
    }

    /// In the database alone. `make` runs on the writer's thread.
    pub fn put_later(
        &self,
        origin: &Arc<Origin>,
        bytes: usize,
        make: impl FnOnce() -> Vec<Encoded> + Send + 'static,
    ) {
        if origin.is_private() {
            return;
        }
        let (origin, at) = (origin.clone(), now());
        self.access.queue.push(bytes, move || {
            make()
                .into_iter()
                .filter(|record| origin.storage.takes(content_of(record.kind)))
                .map(|record| record.upsert(&origin, at))
                .collect()
        });
    }

    /// Makes the conversation a holder of these records, so that they outlast the one that wrote them.
    pub fn share(&self, origin: &Arc<Origin>, keys: Vec<Digest>) {
        let (origin, at) = (origin.clone(), now());
        let hold = move |key: Digest| {
            let Origin {
                owner,
                conversation,
                ..
            } = &*origin;
            let insert = sql!(
                "INSERT INTO holders SELECT $1, $2, $3, $4, $5",
                &**conversation,
                key,
                &*owner.tenant,
                &*owner.user,
                at
            );
            (
                Order::Record(key),
                origin.gated(insert, "ON CONFLICT DO NOTHING", Content::Plain),
            )
        };
        self.access.queue.push(size_of_val(&keys[..]), move || {
            keys.into_iter().map(hold).collect()
        });
    }

    /// In memory alone.
    pub(in crate::state) fn hold<T: Record>(
        &self,
        origin: &Arc<Origin>,
        key: Digest,
        value: Arc<T>,
    ) {
        let weight = u32::try_from(value.weight() + 900).unwrap_or(u32::MAX);
        match (Held {
            value,
            origin: origin.clone(),
            weight,
        }) {
            held if self.is_current(&held) => self.cache.insert(key, held),
            _ => self.cache.invalidate(&key),
        }
    }

    /// For a value that was read a moment ago, while another request may have put its own. Returns the one that holds.
    pub(super) fn hold_unless_newer<T: Record>(
        &self,
        origin: &Arc<Origin>,
        key: Digest,
        value: Arc<T>,
    ) -> Arc<T> {
        let _turn = self.lock(key);
        self.recent(key).unwrap_or_else(|| {
            self.hold(origin, key, value.clone());
            value
        })
    }

    /// Frees what the gate would no longer hand out.
    pub(in crate::state) fn drop_erased(&self) {
        self.cache
            .iter()
            .filter(|(_, held)| !self.is_current(held))
            .for_each(|(key, _)| self.cache.invalidate(&*key));
    }

    fn is_current(&self, held: &Held) -> bool {
        held.origin.is_current(&self.access)
    }

    pub(in crate::state) async fn conversation_of(&self, key: Digest) -> Result<Option<String>> {
        let rows = self
            .access
            .read(sql!("SELECT conversation FROM records WHERE id = $1", key))
            .await?;
        Ok(rows.into_iter().next().map(|(conversation,)| conversation))
    }

    /// For a person to look at.
    pub async fn read<T: Record>(&self, key: &str) -> Result<Option<T>> {
        let rows = self
            .access
            .read(sql!(
                "SELECT body FROM records WHERE id = $1 AND kind = $2",
                key,
                T::KIND
            ))
            .await?;
        rows.first()
            .map(|(body,): &(ByteBuf,)| decode::<T>(body))
            .transpose()
    }

    /// One page of a conversation's records of a kind, newest first, with their times.
    pub async fn of_conversation<T: Record>(
        &self,
        id: &str,
        limit: usize,
        offset: usize,
    ) -> Result<Vec<(i64, T)>> {
        let text = "SELECT at, body FROM records WHERE kind = $2 AND id IN (SELECT id FROM records WHERE conversation = $1 AND kind = $2 \
            UNION SELECT record FROM holders WHERE conversation = $1) ORDER BY at DESC, id LIMIT $3 OFFSET $4";
        let rows: Vec<(i64, ByteBuf)> = self
            .access
            .read(sql!(text, id, T::KIND, limit, offset))
            .await?;
        rows.iter()
            .map(|(at, body)| Ok((*at, decode::<T>(body)?)))
            .collect()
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
    // A parser's message may quote the text, and would end up in a log.
    let parse = |json: &[u8]| {
        serde_json::from_slice(json).map_err(|_| anyhow::anyhow!("a stored record is damaged"))
    };
    if body.starts_with(&ZSTD_MAGIC) {
        parse(&zstd::decode_all(body)?)
    } else {
        parse(body)
    }
}
