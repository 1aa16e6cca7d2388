//! Writes that no request waits for, gathered into few transactions.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::ledger::{Account, Tally};
use super::{Activity, Encoded, Origin, Store, now};
use crate::db::Statement;
use crate::engine::limits::Lesson;
use crate::model::Digest;

/// Past either of these, new writes are dropped and counted.
const MOST_WRITES: usize = 20_000;
const MOST_BYTES: usize = 128 << 20;
/// How long a write waits for company, unless someone asks for a flush.
const LINGER: Duration = Duration::from_millis(50);

struct Deferred {
    origin: Arc<Origin>,
    at: i64,
    make: Box<dyn FnOnce() -> Vec<Encoded> + Send>,
}

#[derive(Default)]
pub(super) struct Batch {
    others: Vec<Box<dyn FnOnce() -> Vec<Statement> + Send>>,
    pub lessons: Vec<(Digest, Vec<Lesson>)>,
    records: Vec<Deferred>,
    activity: Vec<Activity>,
    ledger: BTreeMap<Account, Tally>,
    pub bytes: usize,
    pub waiting: Vec<oneshot::Sender<()>>,
}

#[derive(Default)]
pub struct Queue {
    batch: Mutex<Batch>,
    has_work: Notify,
    is_awaited: Notify,
    /// A command queues nothing, and runs no writer.
    pub(super) has_writer: AtomicBool,
    pub(super) dropped: AtomicU64,
    /// A request has waited in vain, and the writer has not finished a batch since.
    pub(super) is_stalled: AtomicBool,
}

impl Store {
    /// `make` runs on the writer's thread, so that decoding and compressing stay off a request's path.
    pub fn put_later(&self, origin: &Arc<Origin>, bytes: usize, make: impl FnOnce() -> Vec<Encoded> + Send + 'static) {
        let deferred = Deferred { origin: origin.clone(), at: now(), make: Box::new(make) };
        self.enqueue(bytes, |batch| batch.records.push(deferred));
    }

    /// Statements that run in the order in which they were queued.
    pub(super) fn run_later(&self, bytes: usize, make: impl FnOnce() -> Vec<Statement> + Send + 'static) {
        self.enqueue(bytes, |batch| batch.others.push(Box::new(make)));
    }

    pub(super) fn teach_later(&self, key: Digest, lessons: Vec<Lesson>) {
        self.enqueue(0, |batch| batch.lessons.push((key, lessons)));
    }

    /// Adds to the ledger and, where the work belongs to a conversation, to its row.
    pub fn book(&self, account: Account, tally: Tally, activity: Option<Activity>) {
        self.enqueue(0, |batch| {
            *batch.ledger.entry(account).or_default() += tally;
            batch.activity.extend(activity.map(|activity| Activity { tally, ..activity }));
        });
    }

    /// Waits until all that is queued has been tried, or for `deadline`.
    pub async fn flush(&self, deadline: Duration) {
        if self.queue.has_writer.load(Relaxed) && !self.writes_fail.load(Relaxed) {
            self.is_flushed_within(deadline).await;
        }
    }

    async fn is_flushed_within(&self, deadline: Duration) -> bool {
        let (sender, written) = oneshot::channel();
        {
            let waiting = &mut self.queue.batch.lock().waiting;
            if waiting.len() >= MOST_WRITES {
                waiting.retain(|sender| !sender.is_closed());
            }
            waiting.push(sender);
        }
        self.queue.has_work.notify_one();
        self.queue.is_awaited.notify_one();
        tokio::time::timeout(deadline, written).await.is_ok()
    }

    /// Makes what a request stored visible to the next one, wherever that arrives. A local store only
    /// has to survive a crash, which is worth a few milliseconds and no more.
    pub async fn settle(&self) {
        let deadline = if self.is_shared() { self.request_deadline } else { Duration::from_millis(20) };
        if self.is_healthy() && !self.queue.is_stalled.load(Relaxed) && !self.is_flushed_within(deadline).await {
            self.queue.is_stalled.store(true, Relaxed);
            // The writer may have just finished, and has to come round again to clear the flag.
            self.queue.has_work.notify_one();
        }
    }

    pub fn dropped_writes(&self) -> u64 {
        self.queue.dropped.load(Relaxed)
    }

    fn enqueue(&self, bytes: usize, add: impl FnOnce(&mut Batch)) {
        let mut batch = self.queue.batch.lock();
        let is_full = batch.len() >= MOST_WRITES || (bytes > 0 && batch.bytes > MOST_BYTES);
        // What was hashed under the stopgap key could never be found again, or erased.
        if is_full || !self.has_key.load(Relaxed) {
            self.queue.dropped.fetch_add(1, Relaxed);
            return;
        }
        batch.bytes += bytes;
        add(&mut batch);
        self.queue.has_work.notify_one();
    }
}

impl Queue {
    /// Waits for a batch.
    pub(super) async fn next(&self) -> Batch {
        self.has_work.notified().await;
        let _ = tokio::time::timeout(LINGER, self.is_awaited.notified()).await;
        std::mem::take(&mut *self.batch.lock())
    }
}

impl Batch {
    /// Rows are in the order of their keys, so that replicas lock them in the same order.
    pub(super) fn statements(mut self) -> Vec<Statement> {
        let mut records = BTreeMap::new();
        for Deferred { origin, at, make } in self.records {
            records.extend(make().into_iter().map(|record| (record.key, record.upsert(&origin, at))));
        }
        self.activity.sort_by(|a, b| a.origin.conversation.cmp(&b.origin.conversation));
        let rows = records
            .into_values()
            .chain(self.activity.iter().map(Activity::statement))
            .chain(self.ledger.iter().map(|(account, tally)| account.add(tally)));
        rows.chain(self.others.into_iter().flat_map(|make| make())).collect()
    }

    /// How many writes were queued.
    pub(super) fn len(&self) -> usize {
        self.records.len() + self.others.len() + self.activity.len() + self.lessons.len() + self.ledger.len()
    }
}
