//! Writes that no request waits for, gathered into few transactions.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use crate::db::Statement;
use crate::model::Digest;

/// Past either of these, new writes are dropped and counted. Higher limits ride out a longer
/// outage, in more memory. Chosen by judgement.
const MOST_WRITES: usize = 20_000;
const MOST_BYTES: usize = 128 << 20;
/// How long a write waits for company, unless someone asks for a flush. A longer wait makes fewer
/// transactions, and loses more in a crash. Chosen by judgement.
const LINGER: Duration = Duration::from_millis(50);

/// A batch is written in this order, so that replicas lock rows alike. Equals stay as they were
/// queued.
#[derive(Eq, Ord, PartialEq, PartialOrd)]
pub enum Order {
    /// Before the records that repeat what it names.
    Quote,
    Record(Digest),
    Conversation(String),
    Total,
    Miss(String),
    Tool(String),
    Memory,
}

pub type Writes = Vec<(Order, Statement)>;

#[derive(Default)]
pub(super) struct Batch {
    pub writes: Vec<Box<dyn FnOnce() -> Writes + Send>>,
    /// Writes that have to read first.
    pub updates: Vec<BoxFuture<'static, anyhow::Result<Writes>>>,
    bytes: usize,
    pub waiting: Vec<oneshot::Sender<()>>,
}

#[derive(Default)]
pub struct Queue {
    batch: Mutex<Batch>,
    has_work: Notify,
    is_awaited: Notify,
    is_open: AtomicBool,
    /// A command queues nothing, and runs no writer.
    pub(super) has_writer: AtomicBool,
    pub(super) dropped: AtomicU64,
    /// A request has waited in vain, and the writer has not finished a batch since.
    pub(super) is_stalled: AtomicBool,
    /// The bytes that were queued since the last sweep.
    pub(in crate::state) grown: AtomicUsize,
    /// The growth that calls for the next sweep.
    pub(in crate::state) sweep_at: AtomicUsize,
    pub(in crate::state) sweep_due: Notify,
}

impl Queue {
    /// `make` runs on the writer's thread, so that decoding and compressing stay off a request's
    /// path. Returns whether there was room.
    pub(in crate::state) fn push(
        &self,
        bytes: usize,
        make: impl FnOnce() -> Writes + Send + 'static,
    ) -> bool {
        self.add(bytes, |batch| batch.writes.push(Box::new(make)))
    }

    pub(in crate::state) fn push_update(
        &self,
        make: BoxFuture<'static, anyhow::Result<Writes>>,
    ) -> bool {
        self.add(0, |batch| batch.updates.push(make))
    }

    pub fn dropped(&self) -> u64 {
        self.dropped.load(Relaxed)
    }

    /// Lets writes in, once the store's key is known. A value that was hashed under the stopgap key
    /// could never be found again, or erased.
    pub(super) fn open(&self) {
        self.is_open.store(true, Relaxed);
    }

    fn add(&self, bytes: usize, add: impl FnOnce(&mut Batch)) -> bool {
        let mut batch = self.batch.lock();
        let is_full = batch.writes.len() + batch.updates.len() >= MOST_WRITES
            || (bytes > 0 && batch.bytes > MOST_BYTES);
        if is_full || !self.is_open.load(Relaxed) {
            self.dropped.fetch_add(1, Relaxed);
            return false;
        }
        batch.bytes += bytes;
        add(&mut batch);
        self.has_work.notify_one();
        true
    }

    pub(super) async fn is_flushed_within(&self, deadline: Duration) -> bool {
        let (sender, written) = oneshot::channel();
        {
            let waiting = &mut self.batch.lock().waiting;
            if waiting.len() >= MOST_WRITES {
                waiting.retain(|sender| !sender.is_closed());
            }
            waiting.push(sender);
        }
        self.has_work.notify_one();
        self.is_awaited.notify_one();
        tokio::time::timeout(deadline, written).await.is_ok()
    }

    /// Waits for the queue to be written. Once one request has waited in vain, others do not wait
    /// until the writer has caught up.
    pub(in crate::state) async fn settle(&self, deadline: Duration) {
        if !self.is_stalled.load(Relaxed) && !self.is_flushed_within(deadline).await {
            self.is_stalled.store(true, Relaxed);
            // The writer may have just finished, and has to come round again to clear the flag.
            self.has_work.notify_one();
        }
    }

    /// Waits for a batch.
    pub(super) async fn next(&self) -> Batch {
        self.has_work.notified().await;
        let _ = tokio::time::timeout(LINGER, self.is_awaited.notified()).await;
        let batch = std::mem::take(&mut *self.batch.lock());
        let grown = self.grown.fetch_add(batch.bytes, Relaxed) + batch.bytes;
        if batch.bytes > 0 && grown > self.sweep_at.load(Relaxed) {
            self.sweep_due.notify_one();
        }
        batch
    }
}
