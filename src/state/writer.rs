//! Writes the queue's batches. One that fails is tried again, and a record that the database refuses is lost alone.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use backon::{BackoffBuilder, ExponentialBuilder};

use super::{Store, now};
use crate::db::{self, Durability, Statement, sql};
use crate::engine::limits::Lesson;
use crate::model::Digest;

const STATEMENTS_PER_TRANSACTION: usize = 4000;
/// The pauses between the tries of one batch, about a minute in all. The queue fills meanwhile.
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_max_delay(Duration::from_secs(1))
    .with_max_times(64);
const RECEIPT_MILLISECONDS: i64 = 3_600_000;

impl Store {
    pub(super) async fn write_forever(self: Arc<Self>) {
        let (name, mut archived) = (format!("writer {}", Digest::random()), 0);
        loop {
            let mut batch = self.queue.next().await;
            let (count, waiting) = (batch.len(), std::mem::take(&mut batch.waiting));
            archived += batch.bytes;
            let mut statements = self.models_taught(std::mem::take(&mut batch.lessons)).await;
            match tokio::task::spawn_blocking(|| batch.statements()).await {
                Ok(others) => statements.extend(others),
                Err(_) => self.count_lost(count),
            }
            self.write_all(&name, &statements).await;
            if archived > self.retention.read().archive as usize / 10 || self.have_logs_grown() {
                archived = 0;
                self.sweep_due.notify_one();
            }
            self.queue.is_stalled.store(false, Relaxed);
            drop(waiting);
        }
    }

    async fn models_taught(&self, lessons: Vec<(Digest, Vec<Lesson>)>) -> Vec<Statement> {
        let mut by_model: BTreeMap<Digest, Vec<Lesson>> = BTreeMap::new();
        lessons.into_iter().for_each(|(key, lessons)| by_model.entry(key).or_default().extend(lessons));
        let mut statements = Vec::new();
        for (key, lessons) in by_model {
            statements.extend(self.teach(key, &lessons).await.inspect_err(|_| self.count_lost(1)));
        }
        statements
    }

    async fn write_all(&self, name: &str, statements: &[Statement]) {
        let mut parts: Vec<&[Statement]> = statements.chunks(STATEMENTS_PER_TRANSACTION).rev().collect();
        let mut pauses = PAUSES.build();
        while let Some(part) = parts.pop() {
            let (receipt, mut is_retry) = (Digest::random(), false);
            while let Err(error) = self.write_once(name, receipt, part, is_retry).await {
                is_retry = true;
                if db::is_bad_record(&error) && part.len() > 1 {
                    let (first, second) = part.split_at(part.len() / 2);
                    parts.extend([second, first]);
                } else if let Some(pause) = pauses.next().filter(|_| !db::is_bad_record(&error)) {
                    tokio::time::sleep(pause).await;
                    continue;
                } else {
                    self.count_lost(part.len());
                }
                break;
            }
        }
    }

    /// A try that timed out may have been committed, and would count its totals twice. Its receipt tells.
    async fn write_once(&self, name: &str, receipt: Digest, part: &[Statement], is_retry: bool) -> Result<()> {
        let expires = now() + RECEIPT_MILLISECONDS;
        if is_retry {
            let check = sql!("UPDATE leases SET expires = $3 WHERE name = $1 AND holder = $2", name, receipt, expires);
            if self.patient(self.database.transact(vec![check], Durability::Written)).await? == [1] {
                self.writes_fail.store(false, Relaxed);
                return Ok(());
            }
        }
        let sign = "INSERT INTO leases VALUES ($1, $2, $3) ON CONFLICT (name) DO UPDATE SET holder = $2, expires = $3";
        let statements = std::iter::once(sql!(sign, name, receipt, expires)).chain(part.iter().cloned());
        self.write(statements.collect(), Durability::Written).await.map(drop)
    }

    fn count_lost(&self, writes: usize) {
        self.queue.dropped.fetch_add(writes as u64, Relaxed);
    }
}
