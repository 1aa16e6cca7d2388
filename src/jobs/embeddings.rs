//! The job that embeds what a user's log has gained.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::{Account, Jobs, Kind};
use crate::config::Route;
use crate::engine::memory::meaning::Vector;
use crate::model::Digest;
use crate::state::{Origin, Owner, describe};
use crate::upstream::embeddings::Embedder;

pub const PURPOSE: &str = "embeddings";
const PASSAGES_AT_ONCE: usize = 32;
/// A longer backlog is left to the user's next turn.
const MOST_CALLS: usize = 64;
const CALL_TIME: Duration = Duration::from_secs(60);
const FLUSH_TIME: Duration = Duration::from_secs(10);

/// For a turn that was logged `at` this time.
pub fn start(jobs: &Arc<Jobs>, route: &Arc<Route>, owner: &Owner, at: i64) {
    let Some(embedder) = route.embedder.clone().filter(|embedder| jobs.may_call(embedder)) else { return };
    // One job serves all of a user's conversations.
    let origin = Origin { conversation: Digest::of([&*owner.tenant, &owner.user]).to_string(), ..Origin::of(owner) };
    let (shared, route, owner) = (jobs.clone(), route.clone(), owner.clone());
    jobs.spawn(&origin, Kind::Embeddings, async move {
        let outcome = run(&shared, &shared.accounts.of(&route, &owner.tenant), &embedder, &owner, at).await;
        let cause = outcome.as_ref().err().map(describe);
        shared.telemetry.count_job(&route.name, "", PURPOSE, cause.as_deref().map(|cause| ("unavailable", cause)));
        if let Err(error) = outcome {
            let advice =
                || format!("no embeddings from {}, so memory goes by keywords: {}", host(&embedder), describe(&error));
            shared.telemetry.advise_once(&route.name, PURPOSE, advice);
        }
    });
}

async fn run(jobs: &Jobs, account: &Account, embedder: &Embedder, owner: &Owner, at: i64) -> Result<()> {
    for _ in 0..MOST_CALLS {
        jobs.store.access.flush(FLUSH_TIME).await;
        let passages = jobs.store.vectors.unembedded(owner, &embedder.model, at, PASSAGES_AT_ONCE).await?;
        if passages.is_empty() {
            break;
        }
        let texts: Vec<&str> = passages.iter().map(|(_, text)| &**text).collect();
        let vectors = {
            let _slot = account.embedding_slots.acquire().await;
            jobs.embed(embedder, &texts, CALL_TIME).await?
        };
        jobs.store.vectors.put(owner, &embedder.model, passages.iter().map(|(id, _)| *id).zip(vectors)).await?;
    }
    Ok(())
}

impl Jobs {
    /// After a few failures in a row, this fails at once for a while.
    pub async fn embed(&self, embedder: &Embedder, texts: &[&str], deadline: Duration) -> Result<Vec<Vector>> {
        anyhow::ensure!(self.may_call(embedder), "it keeps failing");
        let embedded = tokio::time::timeout(deadline, self.client.embed(embedder, texts)).await;
        let embedded = embedded.unwrap_or_else(|_| Err(anyhow::anyhow!("no answer within {deadline:?}")));
        self.breakers.note(&breaker(embedder), embedded.is_err());
        Ok(embedded?.iter().map(|embedding| Vector::of(embedding)).collect())
    }

    fn may_call(&self, embedder: &Embedder) -> bool {
        !self.breakers.is_open(&breaker(embedder))
    }
}

fn host(embedder: &Embedder) -> &str {
    embedder.uri.authority().map_or("", |authority| authority.as_str())
}

/// Its own, since the same host may serve chats well.
fn breaker(embedder: &Embedder) -> String {
    format!("{PURPOSE} {}", host(embedder))
}
