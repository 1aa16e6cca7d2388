//! `weir_search` and `weir_read`. The conversation itself comes first, and then the user's facts
//! and other chats.

use std::sync::Arc;

use super::{Answer, Toolbox};
use crate::engine::calls::OwnTool;
use crate::engine::facts::showing;
use crate::engine::recall::{self, Found, Library};
use crate::engine::state::{HiddenRound, StoredFacts};
use crate::json::Object;
use crate::model::{Digest, Reference, Role};
use crate::proxy::identity;
use crate::state::ancestry;
use crate::state::profiles::Use;
use crate::text::allowance::Allowance;
use crate::text::tokens::{self, Tokens};

/// The parts of a conversation that the request itself no longer holds.
#[derive(Default)]
pub struct StoredSources {
    retired_rounds: Vec<Arc<HiddenRound>>,
    /// The originals of the conversations that this one goes on from.
    inherited: Vec<(Reference, String)>,
}

impl Toolbox<'_> {
    pub(super) async fn stored_sources(&self) -> StoredSources {
        let store = &self.proxy.store;
        let retired_rounds = self.lineage.retired_rounds(store, self.request()).await;
        // A summary in the system prompt cannot be traced by its text, so it goes by the run's id.
        let has_summary = self
            .arrival
            .parsed
            .system
            .iter()
            .any(|entry| entry.role() == Role::Summary);
        let run = if has_summary {
            identity::run_of(&self.arrival.target.headers)
        } else {
            None
        };
        let mut inherited = Vec::new();
        for original in ancestry::originals(store, self.lineage, self.request(), run).await {
            let reference = original
                .reference
                .unwrap_or_else(|| Digest::of([&original.text]).reference());
            inherited.push((reference, original.text));
        }
        StoredSources {
            retired_rounds,
            inherited,
        }
    }

    pub(super) async fn look_up<'a>(
        &'a self,
        tool: OwnTool,
        arguments: &Object<'_>,
        stored: &'a StoredSources,
        library: &mut Option<Library<'a>>,
        page: Tokens,
    ) -> Answer {
        let searches_further = tool == OwnTool::Search && self.has_other_sources();
        let own_page = if searches_further { page / 2 } else { page };
        let looking = self.proxy.cpu.run(self.arrival.parsed.size, || {
            let library = library.get_or_insert_with(|| self.library(stored));
            match tool {
                OwnTool::Read => recall::read(library, arguments, own_page),
                _ => recall::search(library, arguments, own_page).map(Found::from),
            }
        });
        let own = looking.await;

        let reference =
            recall::reference_argument(arguments).and_then(|text| Reference::parse(&text));
        match (own, reference) {
            (Err(unknown), Some(reference)) => {
                self.read_in_memory(reference, page).await.ok_or(unknown)
            }
            (Ok(own), None) if searches_further => Ok(self
                .search_further(own, &arguments.text("query"), page)
                .await),
            (own, _) => own,
        }
    }

    fn library<'a>(&'a self, stored: &'a StoredSources) -> Library<'a> {
        Library::new(
            &self.request().conversation,
            &self.decision.view,
            self.decision.checkpoint.as_deref(),
            &stored.retired_rounds,
            &stored.inherited,
        )
    }

    fn has_other_sources(&self) -> bool {
        let has_unshown_facts = self
            .decision
            .facts
            .as_ref()
            .is_some_and(|facts| facts.is_partial());
        self.memory().is_some() || has_unshown_facts
    }

    async fn read_in_memory(&self, reference: Reference, page: Tokens) -> Option<Found> {
        Some(self.memory()?.read(reference, page).await?.into())
    }

    /// Facts get up to a quarter of the page, and other chats get what is left.
    async fn search_further(&self, own: Found, query: &str, page: Tokens) -> Found {
        let mut parts = Vec::new();
        if own.text != recall::NOTHING {
            parts.push(own.text.clone());
        }
        parts.extend(self.search_facts(query, page / 4));
        if let Some(memory) = self.memory() {
            let mut allowance = Allowance::new(page);
            for part in &parts {
                allowance.spend(tokens::count(part) + 1);
            }
            parts.extend(memory.search(query, allowance.left()).await);
        }
        if parts.is_empty() {
            own
        } else {
            parts.join("\n").into()
        }
    }

    fn search_facts(&self, query: &str, limit: Tokens) -> Option<String> {
        let snapshot = self.lineage.snapshot();
        let StoredFacts::Known(profile) = &snapshot.facts else {
            return None;
        };
        let project = self.arrival.route.engine.project(&snapshot.tags);
        let found = profile.search(project, self.decision.facts.as_deref(), query, limit);
        if found.is_empty() {
            return None;
        }
        self.proxy
            .store
            .profiles
            .note_use(&self.lineage.origin, found.iter().copied(), Use::Found);
        Some(showing::found(&found))
    }
}
