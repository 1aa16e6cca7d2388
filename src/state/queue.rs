//! Writes that no request waits for, gathered into few transactions.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::{Activity, Encoded, Origin, Store, Totals, now};
use crate::db::{Durability, Statement, sql};

/// Past either of these, new writes are dropped and counted.
const MOST_WRITES: usize = 20_000;
const MOST_BYTES: usize = 128 << 20;
const STATEMENTS_PER_TRANSACTION: usize = 4000;
/// How long a write waits for company, unless someone asks for a flush.
const LINGER: Duration = Duration::from_millis(50);

struct Deferred {
    origin: Arc<Origin>,
    at: i64,
    make: Box<dyn FnOnce() -> Vec<Encoded> + Send>,
}

#[derive(Default)]
struct Batch {
    records: Vec<Deferred>,
    activity: Vec<Activity>,
    totals: BTreeMap<String, Totals>,
    bytes: usize,
    waiting: Vec<oneshot::Sender<()>>,
}

#[derive(Default)]
pub struct Queue {
    batch: Mutex<Batch>,
    has_work: Notify,
    is_awaited: Notify,
    dropped: AtomicU64,
}

impl Store {
    /// `make` runs on the writer's thread, so that decoding and compressing stay off a request's path.
    pub fn put_later(&self, origin: &Arc<Origin>, bytes: usize, make: impl FnOnce() -> Vec<Encoded> + Send + 'static) {
        let deferred = Deferred { origin: origin.clone(), at: now(), make: Box::new(make) };
        self.enqueue(bytes, |batch| batch.records.push(deferred));
    }

    pub fn note_activity(&self, activity: Activity) {
        self.enqueue(0, |batch| batch.activity.push(activity));
    }

    pub fn add_totals(&self, route: &str, totals: &Totals) {
        self.queue.batch.lock().totals.entry(route.to_owned()).or_default().add(totals);
        self.queue.has_work.notify_one();
    }

    /// Waits until all that is queued has been tried, or for `deadline`.
    pub async fn flush(&self, deadline: Duration) {
        let (sender, written) = oneshot::channel();
        self.enqueue(0, |batch| batch.waiting.push(sender));
        self.queue.is_awaited.notify_one();
        let _ = tokio::time::timeout(deadline, written).await;
    }

    /// Makes what a request stored visible to the next one, wherever that arrives. A local store only
    /// has to survive a crash, which is worth a few milliseconds and no more.
    pub async fn settle(&self) {
        if self.is_healthy() {
            self.flush(if self.is_shared() { self.request_deadline } else { Duration::from_millis(20) }).await;
        }
    }

    pub fn dropped_writes(&self) -> u64 {
        self.queue.dropped.load(Relaxed)
    }

    fn enqueue(&self, bytes: usize, add: impl FnOnce(&mut Batch)) {
        let mut batch = self.queue.batch.lock();
        let is_full = batch.records.len() + batch.activity.len() + batch.waiting.len() >= MOST_WRITES
            || (bytes > 0 && batch.bytes > MOST_BYTES);
        // What was hashed under the stopgap key could never be found again, or erased.
        if is_full || !self.has_key.load(Relaxed) {
            self.queue.dropped.fetch_add(1, Relaxed);
            return;
        }
        batch.bytes += bytes;
        add(&mut batch);
        self.queue.has_work.notify_one();
    }

    pub(super) async fn write_forever(self: Arc<Self>) {
        let mut archived = 0;
        loop {
            self.queue.has_work.notified().await;
            let _ = tokio::time::timeout(LINGER, self.queue.is_awaited.notified()).await;
            let mut batch = std::mem::take(&mut *self.queue.batch.lock());
            let waiting = std::mem::take(&mut batch.waiting);
            archived += batch.bytes;
            let mut statements =
                tokio::task::spawn_blocking(|| batch.statements()).await.unwrap_or_default().into_iter();
            while statements.len() > 0 {
                let some: Vec<Statement> = statements.by_ref().take(STATEMENTS_PER_TRANSACTION).collect();
                let count = some.len() as u64;
                if self.write(some, Durability::Written).await.is_err() {
                    self.queue.dropped.fetch_add(count, Relaxed);
                }
            }
            if archived > self.retention.read().archive.0 / 10 {
                archived = 0;
                self.sweep_due.notify_one();
            }
            drop(waiting);
        }
    }
}

impl Batch {
    /// In the order of their keys, so that replicas lock rows in the same order.
    fn statements(mut self) -> Vec<Statement> {
        let mut records = BTreeMap::new();
        for Deferred { origin, at, make } in self.records {
            for record in make() {
                records.insert(
                    record.key,
                    record.insert(&origin, at, "UPDATE SET conversation = $5, at = $6, size = $7, body = $8"),
                );
            }
        }
        self.activity.sort_by(|a, b| a.origin.conversation.cmp(&b.origin.conversation));
        let totals = self.totals.iter().flat_map(|(route, totals)| {
            let add = "INSERT INTO totals VALUES ($1, $2, $3) ON CONFLICT (route, name) DO UPDATE SET value = totals.value + $3";
            totals.iter().map(move |(name, value)| sql!(add, &**route, name, value))
        });
        records.into_values().chain(self.activity.iter().map(Activity::statement)).chain(totals).collect()
    }
}
