//! The I/O around a compaction: fetching the written overview, and agreeing on the checkpoint.

use std::sync::Arc;

use super::exchange::{Arrival, Exchange};
use super::trail::SavedCheckpoint;
use crate::config::OverviewMode;
use crate::engine::overview::Written;
use crate::engine::plan::{self, Plan, Situation};
use crate::jobs;
use crate::model::Digest;
use crate::text::tokens::Tokens;

const MOST_RETIRED_ROUNDS: usize = 64;

impl Exchange {
    /// Compacts, and takes the result up if it `is_worth` it.
    pub async fn compact(&mut self, situation: &Situation<'_>, is_worth: impl FnOnce(&Plan) -> bool) -> Option<Plan> {
        let written = self.written_overview().await;
        let compacted =
            self.arrival.app.compute(self.arrival.request.size, || plan::compact(situation, written.as_deref())).await;
        if !is_worth(&compacted) {
            return None;
        }
        let (key, saved) = self.agree_on(compacted, situation.room).await;
        let plan = plan::carry_on(&Situation { checkpoint: Some(&saved.checkpoint), ..situation.laid_anew() });
        self.state.rounds.retain(|(at, ..)| *at >= saved.checkpoint.rounds_from);
        (self.state.trail.checkpoint, self.state.checkpoint) = (Some(key), Some(saved));
        self.state.trail.compacted = true;
        Some(plan)
    }

    /// The newest written overview of this history, after the wait that the route allows.
    async fn written_overview(&self) -> Option<Arc<Written>> {
        let in_use = self.state.checkpoint.as_ref().and_then(|saved| saved.checkpoint.written.clone()).map(Arc::new);
        if self.arrival.route.overview() == OverviewMode::Extract || self.arrival.route.observe {
            return in_use;
        }
        jobs::overview::for_compaction(self.job_context(), in_use, self.stores()).await
    }

    /// Stores the checkpoint, unless another request made one from the same inputs first.
    async fn agree_on(&self, compacted: Plan, room: Tokens) -> (Digest, Arc<SavedCheckpoint>) {
        let checkpoint = compacted.checkpoint.unwrap_or_default();
        let mut retired_rounds =
            self.state.checkpoint.as_ref().map(|saved| saved.retired_rounds.clone()).unwrap_or_default();
        retired_rounds
            .extend(self.state.rounds.iter().filter(|(at, ..)| *at < checkpoint.rounds_from).map(|(_, key, _)| *key));
        retired_rounds.drain(..retired_rounds.len().saturating_sub(MOST_RETIRED_ROUNDS));
        let Arrival { app, route, request, .. } = &self.arrival;
        let system = self.origin.owner.binding(request.system_digest);
        let rounds: Vec<Digest> = self.state.rounds.iter().map(|(_, key, _)| *key).collect();
        let inputs =
            (room, checkpoint.recall, system, rounds, self.model.needs_reasoning, &route.compaction, &route.previews);
        let key = self.head().with(&format!("checkpoint {inputs:?}"));
        let saved = Arc::new(SavedCheckpoint { checkpoint, retired_rounds });
        (key, if self.stores() { app.store.agree(&self.origin, key, saved).await } else { saved })
    }
}
