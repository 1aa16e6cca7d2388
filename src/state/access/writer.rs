//! Writes the queue's batches. One that fails is tried again, and a record that the database refuses is lost alone.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use backon::{BackoffBuilder, ExponentialBuilder};

use super::Access;
use super::queue::{Batch, Writes};
use crate::db::{self, Durability, Statement, sql};
use crate::model::Digest;
use crate::state::now;

const STATEMENTS_PER_TRANSACTION: usize = 4000;
/// The pauses between the tries of one batch, about a minute in all. The queue fills meanwhile.
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_max_delay(Duration::from_secs(1))
    .with_max_times(64);
const RECEIPT_MILLISECONDS: i64 = 3_600_000;

pub async fn write_forever(access: Arc<Access>) {
    let writer = Writer {
        name: format!("writer {}", Digest::random()),
        access,
    };
    loop {
        let Batch {
            writes,
            updates,
            waiting,
            ..
        } = writer.access.queue.next().await;
        let (count, mut all) = (writes.len(), Writes::new());
        for update in updates {
            all.extend(
                update
                    .await
                    .inspect_err(|_| writer.count_lost(1))
                    .unwrap_or_default(),
            );
        }
        let ordered = move || {
            all.extend(writes.into_iter().flat_map(|make| make()));
            all.sort_by(|a, b| a.0.cmp(&b.0));
            all.into_iter()
                .map(|(_, statement)| statement)
                .collect::<Vec<_>>()
        };
        match tokio::task::spawn_blocking(ordered).await {
            Ok(statements) => writer.write_all(&statements).await,
            Err(_) => writer.count_lost(count),
        }
        writer.access.queue.is_stalled.store(false, Relaxed);
        drop(waiting);
    }
}

struct Writer {
    name: String,
    access: Arc<Access>,
}

impl Writer {
    async fn write_all(&self, statements: &[Statement]) {
        let mut parts: Vec<&[Statement]> = statements
            .chunks(STATEMENTS_PER_TRANSACTION)
            .rev()
            .collect();
        let mut pauses = PAUSES.build();
        while let Some(part) = parts.pop() {
            let (receipt, mut is_retry) = (Digest::random(), false);
            while let Err(error) = self.write_once(receipt, part, is_retry).await {
                is_retry = true;
                if db::is_bad_record(&error) && part.len() > 1 {
                    let (first, second) = part.split_at(part.len() / 2);
                    parts.extend([second, first]);
                } else if let Some(pause) = pauses.next().filter(|_| !db::is_bad_record(&error)) {
                    tokio::time::sleep(pause).await;
                    continue;
                } else {
                    self.access
                        .note_failure(&error, "a write to the store is lost");
                    self.count_lost(part.len());
                }
                break;
            }
        }
    }

    /// A try that timed out may have been committed, and would count its totals twice. Its receipt tells.
    async fn write_once(&self, receipt: Digest, part: &[Statement], is_retry: bool) -> Result<()> {
        let (name, expires) = (&*self.name, now() + RECEIPT_MILLISECONDS);
        if is_retry {
            let check = sql!(
                "UPDATE leases SET expires = $3 WHERE name = $1 AND holder = $2",
                name,
                receipt,
                expires
            );
            if self.access.tidy(vec![check]).await? == [1] {
                self.access.health.writes_fail.store(false, Relaxed);
                return Ok(());
            }
        }
        let sign = "INSERT INTO leases VALUES ($1, $2, $3) ON CONFLICT (name) DO UPDATE SET holder = $2, expires = $3";
        let statements =
            std::iter::once(sql!(sign, name, receipt, expires)).chain(part.iter().cloned());
        self.access
            .write(statements.collect(), Durability::Written)
            .await
            .map(drop)
    }

    fn count_lost(&self, writes: usize) {
        self.access.queue.dropped.fetch_add(writes as u64, Relaxed);
    }
}
