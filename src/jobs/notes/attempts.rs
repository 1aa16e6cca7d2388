//! The histories that jobs for notes have taken on lately, so that no two jobs write the same
//! notes. They go by the history's hash and not by conversation, so that the forks of one history
//! share a job.

use std::time::Duration;

use moka::sync::Cache;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::engine::schedule;
use crate::jobs::Trigger;
use crate::model::Digest;

const MOST_ATTEMPTS: u64 = 20_000;
const KEPT_FOR: Duration = Duration::from_hours(1);

/// Each history has a token that is cancelled when its job ends.
pub struct Attempts(Cache<Digest, CancellationToken>);

pub struct Attempt {
    /// How many messages the job took on.
    pub covers: usize,
    ended: CancellationToken,
}

impl Default for Attempts {
    fn default() -> Self {
        Self(
            Cache::builder()
                .max_capacity(MOST_ATTEMPTS)
                .time_to_idle(KEPT_FOR)
                .build(),
        )
    }
}

impl Attempts {
    /// Names the first `length` messages, under the binding that notes on them would get.
    pub(super) fn key(trigger: &Trigger, length: usize) -> Digest {
        let binding = match trigger.snapshot.binding(&trigger.parsed.request) {
            Some(binding) if !trigger.snapshot.fixed_part_varies() => binding,
            _ => Digest::default(),
        };
        trigger.snapshot.chain[length].then(binding)
    }

    /// The attempt that covers most of this history.
    pub(super) fn latest(&self, trigger: &Trigger) -> Option<Attempt> {
        schedule::borders(&trigger.parsed.request.conversation).find_map(|covers| {
            let ended = self.0.get(&Self::key(trigger, covers))?;
            Some(Attempt { covers, ended })
        })
    }

    pub(super) fn running(&self, trigger: &Trigger) -> Option<Attempt> {
        self.latest(trigger).filter(|attempt| !attempt.has_ended())
    }

    /// Takes on a history, unless a job already has. The attempt ends when the guard is dropped.
    pub(super) fn begin(&self, key: Digest) -> Option<DropGuard> {
        let entry = self.0.entry(key).or_default();
        entry.is_fresh().then(|| entry.into_value().drop_guard())
    }

    /// For a job that did not run, so that a later request can start it again.
    pub(super) fn withdraw(&self, key: Digest) {
        self.0.invalidate(&key);
    }

    /// For notes that another replica, or an earlier process, has written.
    pub(super) fn note_done(&self, key: Digest) {
        let ended = CancellationToken::new();
        ended.cancel();
        self.0.insert(key, ended);
    }
}

impl Attempt {
    pub fn has_ended(&self) -> bool {
        self.ended.is_cancelled()
    }

    pub async fn end(&self) {
        self.ended.cancelled().await;
    }
}
