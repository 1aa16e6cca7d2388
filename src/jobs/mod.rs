//! Work that weir gives to a model in the background. A job holds the client's credential in memory
//! for as long as it lasts. One that is lost in a crash is started again by the next request.

mod caller;
pub mod facts;
pub mod overview;

use std::collections::HashMap;
use std::future::Future;
use std::sync::Arc;
use std::time::Duration;

pub use caller::Caller;
use moka::sync::Cache;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::app::contained;
use crate::engine::plan::room::Allowance;
use crate::model::Digest;
use crate::state::Owner;
use crate::text::tokens::Tokens;
use crate::wire::read::Request;

/// Past this many of one kind, a new job is dropped; a later request starts it again.
const MOST_QUEUED: usize = 64;
const MOST_WAITING_FOR_IDLE: usize = 2048;
const CALLS_AT_ONCE: usize = 8;
const LEASE_TIME: Duration = Duration::from_secs(30);

/// The request that gave rise to a job.
#[derive(Clone)]
pub struct Context {
    pub caller: Caller,
    pub request: Arc<Request>,
    pub chain: Arc<[Digest]>,
    /// The input that one call may have.
    pub budget: Tokens,
    pub allowance: Allowance,
}

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
enum Kind {
    Overview,
    Facts,
    /// Waits until its conversation is idle, and is replaced by each request of it.
    IdleFacts,
}

struct Entry {
    id: u64,
    owner: Owner,
    cancel: CancellationToken,
    done: CancellationToken,
}

pub struct Jobs {
    running: Mutex<HashMap<Kind, HashMap<String, Entry>>>,
    call_slots: Semaphore,
    breakers: caller::Breakers,
    /// For each conversation, how many messages its last overview job took on.
    attempted: Cache<String, usize>,
}

impl Default for Jobs {
    fn default() -> Self {
        Self {
            running: Mutex::default(),
            call_slots: Semaphore::new(CALLS_AT_ONCE),
            breakers: Default::default(),
            attempted: Cache::builder().max_capacity(20_000).time_to_idle(Duration::from_secs(3600)).build(),
        }
    }
}

impl Jobs {
    pub fn count(&self) -> usize {
        self.running.lock().values().map(HashMap::len).sum()
    }

    /// Stops a user's jobs, so that none stores anything after an erasure. An empty tenant matches all.
    pub fn cancel(&self, tenant: &str, user: &str) {
        let running = self.running.lock();
        let theirs = running
            .values()
            .flat_map(HashMap::values)
            .filter(|entry| entry.owner.user == user && (tenant.is_empty() || entry.owner.tenant == tenant));
        theirs.for_each(|entry| entry.cancel.cancel());
    }

    /// Is cancelled when the conversation's job of this kind ends.
    fn done(&self, kind: Kind, conversation: &str) -> Option<CancellationToken> {
        Some(self.running.lock().get(&kind)?.get(conversation)?.done.clone())
    }
}

/// Starts `work`, unless the queue is full or the conversation already has such a job.
fn spawn(caller: &Caller, kind: Kind, work: impl Future<Output = ()> + Send + 'static) -> bool {
    let (app, conversation) = (caller.app.clone(), caller.origin.conversation.clone());
    let entry = Entry {
        id: fastrand::u64(..),
        owner: caller.origin.owner.clone(),
        cancel: app.draining.child_token(),
        done: CancellationToken::new(),
    };
    let (id, cancel, done) = (entry.id, entry.cancel.clone(), entry.done.clone());
    {
        let mut running = app.jobs.running.lock();
        let of_kind = running.entry(kind).or_default();
        if kind == Kind::IdleFacts {
            of_kind.remove(&conversation).inspect(|replaced| replaced.cancel.cancel());
        }
        if of_kind.contains_key(&conversation)
            || of_kind.len() >= if kind == Kind::IdleFacts { MOST_WAITING_FOR_IDLE } else { MOST_QUEUED }
        {
            return false;
        }
        of_kind.insert(conversation.clone(), entry);
    }
    tokio::spawn(async move {
        cancel.run_until_cancelled(contained(work)).await;
        let mut running = app.jobs.running.lock();
        let of_kind = running.entry(kind).or_default();
        if of_kind.get(&conversation).is_some_and(|entry| entry.id == id) {
            of_kind.remove(&conversation);
        }
        done.cancel();
    });
    true
}

/// Runs `work` on only one replica. Returns whether this was the one.
async fn leased(caller: &Caller, purpose: &str, work: impl Future<Output = ()>) -> bool {
    let (store, name, holder) =
        (&caller.app.store, format!("{purpose} {}", caller.origin.conversation), Digest::random());
    if !store.lease(&name, holder, LEASE_TIME).await {
        return false;
    }
    let renew = async {
        loop {
            tokio::time::sleep(LEASE_TIME / 3).await;
            store.lease(&name, holder, LEASE_TIME).await;
        }
    };
    tokio::select! {
        () = work => {}
        () = renew => {}
    }
    store.settle().await;
    store.lease(&name, holder, Duration::ZERO).await;
    true
}
