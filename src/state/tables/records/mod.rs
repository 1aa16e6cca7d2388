//! Records: values stored under the hash of all that they were made from.

mod encoding;

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use serde_bytes::ByteBuf;

use self::encoding::content_of;
pub use self::encoding::{Encoded, HISTORY_KINDS, QUOTING_KINDS, Record, decode, encode};
use crate::db::{Statement, sql};
use crate::model::{Digest, Owner, UserName};
use crate::state::access::{Access, Order, now};
use crate::state::gate::{Content, Origin};

/// A larger or longer-lived cache spares more requests a read of the database, and takes more
/// memory. Both are chosen by judgement.
const CACHE_BYTES: u64 = 48 << 20;
const CACHE_TIME: Duration = Duration::from_secs(3600);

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
        // Only a key before the one in memory could be a better answer.
        let earlier = match &recent {
            Some((position, _)) => &keys[..*position],
            None => keys,
        };
        let Some((position, value, origin)) = self.first_stored::<T>(earlier).await else {
            return recent;
        };
        let value = self.hold_unless_newer(&origin, keys[position], value);
        Some((position, value))
    }

    /// As [`Self::first`], but past the cache, and with the record's origin.
    pub async fn first_stored<T: Record>(
        &self,
        keys: &[Digest],
    ) -> Option<(usize, Arc<T>, Arc<Origin>)> {
        let began = now();
        let mut start = 0;
        while start < keys.len() {
            // The first few nearly always hold the answer.
            let batch_size = if start == 0 { 8 } else { 128 };
            let batch = &keys[start..keys.len().min(start + batch_size)];
            let query = selecting(T::KIND, batch, batch_size);
            let rows: Vec<(Digest, String, UserName, ByteBuf)> =
                self.access.urgent(query).await.ok()?;
            for (position, key) in (start..).zip(batch) {
                if let Some((_, tenant, user, body)) = rows.iter().find(|(id, ..)| id == key)
                    && let Ok(value) = decode::<T>(body)
                {
                    let owner = Owner {
                        tenant: tenant.clone(),
                        user: user.clone(),
                    };
                    let origin = Origin {
                        owner,
                        began,
                        ..Origin::default()
                    };
                    return Some((position, Arc::new(value), Arc::new(origin)));
                }
            }
            start += batch_size;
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

    /// Puts what `change` makes of the value in memory. No other change of that key comes between
    /// the two.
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
        let origin = origin.clone();
        let at = now();
        self.access.queue.push(bytes, move || {
            make()
                .into_iter()
                .filter(|record| origin.storage.takes(content_of(record.kind)))
                .map(|record| record.upsert(&origin, at))
                .collect()
        });
    }

    /// Makes the conversation a holder of these records, so that they outlast the one that wrote
    /// them.
    pub fn share(&self, origin: &Arc<Origin>, keys: Vec<Digest>) {
        let origin = origin.clone();
        let at = now();
        self.access.queue.push(size_of_val(&keys[..]), move || {
            keys.into_iter()
                .map(|key| (Order::Record(key), adding_holder(&origin, key, at)))
                .collect()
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
        let held = Held {
            value,
            origin: origin.clone(),
            weight,
        };
        if self.is_current(&held) {
            self.cache.insert(key, held);
        } else {
            self.cache.invalidate(&key);
        }
    }

    /// For a value that was read a moment ago, while another request may have put its own. Returns
    /// the one that holds.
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
        for (key, held) in self.cache.iter() {
            if !self.is_current(&held) {
                self.cache.invalidate(&*key);
            }
        }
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
        let text = "SELECT at, body FROM records WHERE kind = $2 AND id IN (SELECT id FROM \
            records WHERE conversation = $1 AND kind = $2 UNION SELECT record FROM holders WHERE \
            conversation = $1) ORDER BY at DESC, id LIMIT $3 OFFSET $4";
        let rows: Vec<(i64, ByteBuf)> = self
            .access
            .read(sql!(text, id, T::KIND, limit, offset))
            .await?;
        rows.iter()
            .map(|(at, body)| Ok((*at, decode::<T>(body)?)))
            .collect()
    }
}

/// `keys` are repeated to fill `size` places, so that the prepared statements stay few.
fn selecting(kind: &str, keys: &[Digest], size: usize) -> Statement {
    let places: Vec<String> = (2..size + 2).map(|place| format!("${place}")).collect();
    let text = format!(
        "SELECT id, tenant, person, body FROM records WHERE kind = $1 AND id IN ({})",
        places.join(",")
    );
    let mut query = sql!(text, kind);
    let padded = keys.iter().cycle().take(size);
    query.parameters.extend(padded.map(|key| (*key).into()));
    query
}

fn adding_holder(origin: &Origin, key: Digest, at: i64) -> Statement {
    let insert = sql!(
        "INSERT INTO holders SELECT $1, $2, $3, $4, $5",
        &*origin.conversation,
        key,
        &*origin.owner.tenant,
        &*origin.owner.user,
        at
    );
    origin.gated(insert, "ON CONFLICT DO NOTHING", Content::Plain)
}
