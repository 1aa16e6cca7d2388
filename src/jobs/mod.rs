//! Work that weir gives to a model in the background. A job holds the client's credential in memory
//! for as long as it lasts. One that is lost in a crash is started again by the next request.

mod caller;
pub mod consent;
pub mod embeddings;
pub mod facts;
pub mod notes;
mod spend;
pub mod warm;

use std::collections::HashMap;
use std::future::Future;
use std::sync::Arc;
use std::time::Duration;

use caller::Caller;
use parking_lot::Mutex;
use spend::{Account, Skip};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::config::Route;
use crate::engine::limits::{Limits, ModelProfile};
use crate::engine::state::Snapshot;
use crate::model::Digest;
use crate::state::erasure;
use crate::state::{Origin, Store};
use crate::telemetry::Telemetry;
use crate::text::tokens::Tokens;
use crate::upstream::{Client, Target};
use crate::wire::Endpoint;
use crate::wire::read::Parsed;
use crate::work::{Cpu, contained};

/// Past this many of one kind, a new job is dropped; a later request starts it again. One tenant gets half.
const MOST_QUEUED: usize = 128;
const MOST_WAITING_FOR_IDLE: usize = 4096;
const CALLS_AT_ONCE: usize = 16;
const LEASE_TIME: Duration = Duration::from_secs(30);

/// The request that gives rise to a job.
#[derive(Clone)]
pub struct Trigger {
    pub route: Arc<Route>,
    pub target: Target,
    pub endpoint: Endpoint,
    pub origin: Arc<Origin>,
    pub parsed: Arc<Parsed>,
    pub snapshot: Snapshot,
    pub model: ModelProfile,
    /// Whether an earlier request had this history, up to its latest steps.
    pub is_growing: bool,
    pub span: crate::telemetry::traces::Span,
}

impl Trigger {
    /// The input that one call may have.
    fn budget(&self) -> Tokens {
        Limits::new(&self.route.engine, self.model).budget(&self.parsed.request)
    }
}

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
enum Kind {
    Notes,
    Facts,
    /// Waits until its conversation is idle, and is replaced by each request of it.
    IdleFacts,
    /// The same, for pings.
    Warm,
    Embeddings,
}

impl Kind {
    fn purpose(self) -> &'static str {
        match self {
            Self::Notes => notes::PURPOSE,
            Self::Facts | Self::IdleFacts => facts::PURPOSE,
            Self::Warm => warm::PURPOSE,
            Self::Embeddings => embeddings::PURPOSE,
        }
    }

    fn waits_for_a_pause(self) -> bool {
        matches!(self, Self::IdleFacts | Self::Warm)
    }
}

struct Entry {
    id: u64,
    origin: Origin,
    cancel: CancellationToken,
}

pub struct Jobs {
    client: Arc<Client>,
    store: Arc<Store>,
    telemetry: Arc<Telemetry>,
    cpu: Arc<Cpu>,
    draining: CancellationToken,
    running: Mutex<HashMap<Kind, HashMap<String, Entry>>>,
    call_slots: Semaphore,
    /// For the requests that wait for a ping.
    held_bytes: Arc<Semaphore>,
    breakers: caller::Breakers,
    attempts: notes::Attempts,
    accounts: spend::Accounts,
    local_models: crate::upstream::embeddings::LocalModels,
    tasks: TaskTracker,
}

impl Jobs {
    pub fn new(
        client: Arc<Client>,
        store: Arc<Store>,
        telemetry: Arc<Telemetry>,
        cpu: Arc<Cpu>,
        draining: CancellationToken,
        buffered_bytes: usize,
    ) -> Self {
        Self {
            client,
            store,
            telemetry,
            cpu,
            draining,
            running: Mutex::default(),
            call_slots: Semaphore::new(CALLS_AT_ONCE),
            // They count against `limits.buffered`, and must leave most of that to new requests.
            held_bytes: Arc::new(Semaphore::new(
                (buffered_bytes / 8).min(Semaphore::MAX_PERMITS),
            )),
            breakers: Default::default(),
            attempts: Default::default(),
            accounts: Default::default(),
            local_models: Default::default(),
            tasks: TaskTracker::new(),
        }
    }

    pub fn count(&self) -> usize {
        self.running
            .lock()
            .iter()
            .filter(|(kind, _)| **kind != Kind::Warm)
            .map(|(_, jobs)| jobs.len())
            .sum()
    }

    /// Credits a tenant with its share of a call that was forwarded for it.
    pub fn earn(&self, route: &Route, tenant: &str, forwarded: Tokens) {
        if route.engine.writes_notes || route.engine.learns_facts || route.keeps_warm() {
            self.accounts
                .of(route, tenant)
                .earn(route.writer.share.of(forwarded));
        }
    }

    pub fn notes_were_used(&self, route: &Route, tenant: &str) {
        self.accounts.of(route, tenant).notes_were_used();
    }

    /// Runs `work` to its end, though its caller may hang up. A drain waits for it.
    pub async fn detached<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Option<T> {
        self.tasks.spawn(work).await.ok()
    }

    /// Waits for the jobs that a drain lets finish: those for facts, which no later request would start again.
    pub async fn finish(&self) {
        self.tasks.close();
        self.tasks.wait().await;
    }

    pub fn stop_pings(&self) {
        self.running
            .lock()
            .get(&Kind::Warm)
            .into_iter()
            .flat_map(HashMap::values)
            .for_each(|entry| entry.cancel.cancel());
    }

    /// Stops the jobs that hold what is about to be erased.
    pub fn cancel(&self, target: erasure::Target<'_>) {
        let running = self.running.lock();
        running
            .values()
            .flat_map(HashMap::values)
            .filter(|entry| target.covers(&entry.origin))
            .for_each(|entry| entry.cancel.cancel());
    }

    /// Starts `work`, unless the queue is full or the conversation already has such a job.
    fn spawn(
        self: &Arc<Self>,
        origin: &Origin,
        kind: Kind,
        work: impl Future<Output = ()> + Send + 'static,
    ) -> bool {
        let (jobs, conversation) = (self.clone(), origin.conversation.clone());
        let id = fastrand::u64(..);
        let cancel = if kind.purpose() == facts::PURPOSE {
            CancellationToken::new()
        } else {
            self.draining.child_token()
        };
        {
            let mut running = self.running.lock();
            let of_kind = running.entry(kind).or_default();
            if kind.waits_for_a_pause() {
                of_kind
                    .remove(&conversation)
                    .inspect(|replaced| replaced.cancel.cancel());
            }
            let most = if kind.waits_for_a_pause() {
                MOST_WAITING_FOR_IDLE
            } else {
                MOST_QUEUED
            };
            if of_kind.contains_key(&conversation) {
                return false;
            }
            let tenants_jobs = || {
                of_kind
                    .values()
                    .filter(|entry| entry.origin.owner.tenant == origin.owner.tenant)
                    .count()
            };
            if of_kind.len() >= most || (of_kind.len() >= most / 2 && tenants_jobs() >= most / 2) {
                self.telemetry
                    .metrics
                    .count_skipped_job(kind.purpose(), Skip::QueueFull.name());
                return false;
            }
            of_kind.insert(
                conversation.clone(),
                Entry {
                    id,
                    origin: origin.clone(),
                    cancel: cancel.clone(),
                },
            );
        }
        self.tasks.spawn(async move {
            cancel.run_until_cancelled(contained(work)).await;
            let mut running = jobs.running.lock();
            let of_kind = running.entry(kind).or_default();
            if of_kind
                .get(&conversation)
                .is_some_and(|entry| entry.id == id)
            {
                of_kind.remove(&conversation);
            }
        });
        true
    }

    /// Runs `work` on only one replica. `None` where this was not the one.
    async fn leased<T>(
        &self,
        origin: &Origin,
        purpose: &str,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let (store, name, holder) = (
            &self.store,
            format!("{purpose} {}", origin.conversation),
            Digest::random(),
        );
        if !store.leases.claim(&name, holder, LEASE_TIME).await {
            return None;
        }
        let renew = async {
            loop {
                tokio::time::sleep(LEASE_TIME / 3).await;
                store.leases.claim(&name, holder, LEASE_TIME).await;
            }
        };
        let result = tokio::select! {
            result = work => result,
            never = renew => never,
        };
        store.access.settle().await;
        store.leases.claim(&name, holder, Duration::ZERO).await;
        Some(result)
    }
}
