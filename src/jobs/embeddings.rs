//! The job that embeds what a user's log has gained.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};

use super::{Jobs, Kind};
use crate::config::Route;
use crate::engine::memory::meaning::Vector;
use crate::model::Digest;
use crate::state::{Origin, Owner, describe};
use crate::upstream::embeddings::{Embedder, Refused, Urgency};

pub const PURPOSE: &str = "embeddings";
const PASSAGES_AT_ONCE: usize = 32;
/// A longer backlog is left to the user's next turn.
const MOST_CALLS: usize = 2048;
const CALL_TIME: Duration = Duration::from_secs(60);
/// No model finds this many characters too long.
const SHORT_TEXT: usize = 120;

/// Fetches and loads a route's local model, before any request needs it.
pub fn prepare(jobs: &Arc<Jobs>, route: &Arc<Route>) {
    let (jobs, route) = (jobs.clone(), route.clone());
    tokio::spawn(async move {
        let embedder = route.embedder.as_ref()?;
        // A bar would garble an agent's screen.
        jobs.load(embedder, !route.serves_one_program)
            .await
            .inspect_err(|error| advise(&jobs, &route, embedder, error))
            .ok()
    });
}

/// For passages that were said `at` this time or later.
pub fn start(jobs: &Arc<Jobs>, route: &Arc<Route>, owner: &Owner, at: i64) {
    let Some(embedder) = route.embedder.clone() else {
        return;
    };
    jobs.store.vectors.expect(owner, embedder.model(), at);
    if !jobs.may_call(&embedder) {
        return;
    }
    // One job serves all of a user's conversations.
    let origin = Origin {
        conversation: Digest::of([&*owner.tenant, &owner.user]).to_string(),
        ..Origin::of(owner)
    };
    let (shared, route, owner) = (jobs.clone(), route.clone(), owner.clone());
    jobs.spawn(&origin, Kind::Embeddings, async move {
        let outcome = run(&shared, &route, &embedder, &owner).await;
        let cause = outcome.as_ref().err().map(describe);
        shared.telemetry.count_job(
            &route.name,
            "",
            PURPOSE,
            cause.as_deref().map(|cause| ("unavailable", cause)),
        );
        outcome.unwrap_or_else(|error| advise(&shared, &route, &embedder, &error));
    });
}

fn advise(jobs: &Jobs, route: &Route, embedder: &Embedder, error: &anyhow::Error) {
    let advice = || {
        format!(
            "no embeddings from {}, so memory goes by keywords: {}",
            embedder.place(),
            describe(error)
        )
    };
    jobs.telemetry.advise_once(&route.name, PURPOSE, advice);
}

/// A call that is refused is halved, until it passes or one passage is left.
async fn run(jobs: &Jobs, route: &Route, embedder: &Embedder, owner: &Owner) -> Result<()> {
    jobs.load(embedder, false).await?;
    let (account, vectors, mut at_once) = (
        jobs.accounts.of(route, &owner.tenant),
        &jobs.store.vectors,
        PASSAGES_AT_ONCE,
    );
    for _ in 0..MOST_CALLS {
        let passages = vectors.unembedded(owner, embedder.model(), at_once).await?;
        let texts: Vec<&str> = passages.iter().map(|(_, text)| &**text).collect();
        let Some(first) = texts.first() else { break };
        let _slot = account.embedding_slots.acquire().await;
        let embedded = match jobs
            .embed(embedder, &texts, Urgency::Background, CALL_TIME)
            .await
        {
            Err(error) if error.is::<Refused>() && texts.len() > 1 => {
                at_once = texts.len() / 2;
                continue;
            }
            Err(error) if error.is::<Refused>() => {
                at_once = PASSAGES_AT_ONCE;
                vec![embed_refused(jobs, embedder, first).await?]
            }
            embedded => embedded?,
        };
        vectors
            .put(
                owner,
                embedder.model(),
                passages.iter().map(|(id, _)| *id).zip(embedded),
            )
            .await?;
    }
    Ok(())
}

/// The vector of the passage's opening. Failing that, an empty one marks it as done, if the server takes other text.
async fn embed_refused(jobs: &Jobs, embedder: &Embedder, text: &str) -> Result<Vector> {
    let embed = async |text: &str| {
        jobs.embed(embedder, &[text], Urgency::Background, CALL_TIME)
            .await
    };
    match embed(&crate::text::clip(text, SHORT_TEXT)).await {
        Ok(mut opening) => Ok(opening.remove(0)),
        Err(error) if error.is::<Refused>() => {
            embed("Hello.")
                .await
                .inspect_err(|_| jobs.breakers.note(&breaker(embedder), true))?;
            Ok(Vector::of(&[]))
        }
        Err(error) => Err(error),
    }
}

impl Jobs {
    /// `None` until a local model is there, and for a text that the server refuses.
    pub async fn embed_query(
        &self,
        embedder: &Embedder,
        text: &str,
        deadline: Duration,
    ) -> Result<Option<Vector>> {
        if matches!(embedder, Embedder::Local(model) if self.local_models.running(model).is_none())
        {
            return Ok(None);
        }
        match self
            .embed(embedder, &[text], Urgency::Request, deadline)
            .await
        {
            Err(error) if error.is::<Refused>() => Ok(None),
            embedded => Ok(embedded?.pop()),
        }
    }

    /// After a few failures in a row, this fails at once for a while. A refusal says nothing of other texts.
    async fn embed(
        &self,
        embedder: &Embedder,
        texts: &[&str],
        urgency: Urgency,
        deadline: Duration,
    ) -> Result<Vec<Vector>> {
        ensure!(self.may_call(embedder), "it keeps failing");
        let embedding = async {
            match embedder {
                Embedder::Server {
                    uri,
                    model,
                    api_key,
                } => self.client.embed(uri, model, api_key.as_ref(), texts).await,
                Embedder::Local(model) => {
                    let running = self.local_models.load(&self.client, model, false).await?;
                    futures_util::future::try_join_all(
                        texts.iter().map(|text| running.embed(text, urgency)),
                    )
                    .await
                }
            }
        };
        let embedded = tokio::time::timeout(deadline, embedding).await;
        let embedded = embedded.unwrap_or_else(|_| Err(anyhow!("no answer within {deadline:?}")));
        if !embedded.as_ref().is_err_and(anyhow::Error::is::<Refused>) {
            self.breakers.note(&breaker(embedder), embedded.is_err());
        }
        Ok(embedded?
            .iter()
            .map(|embedding| Vector::of(embedding))
            .collect())
    }

    async fn load(&self, embedder: &Embedder, shows_progress: bool) -> Result<()> {
        let Embedder::Local(model) = embedder else {
            return Ok(());
        };
        let loaded = self
            .local_models
            .load(&self.client, model, shows_progress)
            .await;
        loaded
            .map(drop)
            .inspect_err(|_| self.breakers.note(&breaker(embedder), true))
    }

    fn may_call(&self, embedder: &Embedder) -> bool {
        !self.breakers.is_open(&breaker(embedder))
    }
}

/// Its own, since the same host may serve chats well.
fn breaker(embedder: &Embedder) -> String {
    format!("{PURPOSE} {}", embedder.place())
}
