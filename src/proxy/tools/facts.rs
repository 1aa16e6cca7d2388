//! `weir_remember` and `weir_forget`.

use std::sync::Arc;

use super::{Answer, Toolbox};
use crate::config::Route;
use crate::engine::calls::OwnTool;
use crate::engine::facts::tools::Change;
use crate::engine::facts::{Learning, Profile};
use crate::engine::relation::Relation;
use crate::json::Object;
use crate::model::{Tags, Zone};
use crate::state::erasure::{Run, forget};
use crate::state::{Origin, Store};
use crate::text::phrase::Phrase;

/// A change reads, plans and writes, so it gets this many times the store's deadline for one query.
const QUERIES_IN_A_CHANGE: u32 = 3;

/// A change with all that it needs, so that it can outlive the request.
struct PendingChange {
    tool: OwnTool,
    asked: Change,
    /// The user's own sentences that come nearest to what is to be forgotten.
    said: Vec<String>,
    /// The request was sent before, as after a click on "regenerate".
    is_repeat: bool,
    route: Arc<Route>,
    origin: Arc<Origin>,
    tags: Tags,
    zone: Zone,
}

impl Toolbox<'_> {
    pub(super) async fn change_facts(&self, tool: OwnTool, arguments: &Object<'_>) -> Answer {
        let snapshot = self.lineage.snapshot();
        if !self.arrival.route.engine.learns_facts || !snapshot.has_user {
            return Err(
                "Nothing changed: facts are not kept for this conversation. Do not retry.".into(),
            );
        }
        let asked = Change::check(arguments, &self.request().conversation, self.reading)?;
        let mut said = Vec::new();
        if tool == OwnTool::Forget {
            self.recalled.note_forgetting(asked.clone());
            if let Some(memory) = self.memory() {
                said = memory.sentences_near(&asked.text).await;
            }
        }
        let pending = PendingChange {
            tool,
            asked,
            said,
            is_repeat: matches!(self.lineage.driver.relation, Relation::Again(_)),
            route: self.arrival.route.clone(),
            origin: self.lineage.origin.clone(),
            tags: snapshot.tags.clone(),
            zone: snapshot.zone,
        };

        let store = &self.proxy.store;
        // The change goes on if the client hangs up or the wait ends.
        let changing = self.proxy.jobs.detached(pending.make(store.clone()));
        match tokio::time::timeout(
            QUERIES_IN_A_CHANGE * store.access.request_deadline,
            changing,
        )
        .await
        {
            Ok(Some(Some(answer))) => Ok(answer.into()),
            _ => Err("Facts cannot be changed just now. Do not retry; tell the user.".into()),
        }
    }
}

impl PendingChange {
    /// Gives the answer for the model, or `None` where the store fails.
    async fn make(self, store: Arc<Store>) -> Option<String> {
        // A sentence in the log goes only if the model has named it exactly.
        let named = Phrase::of(&self.asked.text);
        let is_said = self
            .said
            .iter()
            .any(|sentence| Phrase::of(sentence) == named);
        let sentences = if is_said { vec![named] } else { Vec::new() };
        let erasing = forget(&store, &self.origin, &sentences, Run::Real, |profile| {
            self.apply(profile)
        });
        let (outcome, _) = erasing.await.ok()?;
        let (Ok(answer) | Err(answer)) = outcome;
        Some(answer)
    }

    /// An `Err` leaves the profile as it was.
    fn apply(&self, profile: &mut Profile) -> Result<String, String> {
        let project = self.route.engine.project(&self.tags);
        if self.tool == OwnTool::Forget {
            return self.asked.forget(profile, project, &self.said);
        }
        let learning = Learning {
            settings: &self.route.engine.facts,
            project,
            conversation: &self.origin.conversation,
            now: jiff::Timestamp::now(),
            zone: self.zone,
        };
        Ok(self.asked.remember(profile, learning, self.is_repeat))
    }
}
