//! Logs a request's newest turn and its reply, without what the reply only repeats from memory.

use super::Memory;
use crate::engine::facts::Fact;
use crate::engine::facts::tools::Change;

use crate::engine::memory::echoes::Statements;
use crate::engine::memory::{Passage, log};
use crate::engine::relation::Relation;
use crate::engine::state::StoredFacts;
use crate::jobs;
use crate::model::Message;
use crate::state::now;
use crate::text::phrase::Phrase;
use crate::wire::read::SCAN_SPEEDUP;

/// The usual sizes in bytes, by which the work is estimated.
const PASSAGE_BYTES: usize = 1000;
const FACT_BYTES: usize = 200;

/// The texts that a reply may repeat, and that must not be stored again through it.
struct Known<'a> {
    shown: Vec<Passage>,
    facts: &'a [Fact],
    erased: Vec<Passage>,
    forgotten: Vec<Change>,
}

impl<'a> Memory<'a> {
    /// `reply` has the model's messages in their wire format.
    pub async fn keep(self, reply: &[String]) {
        let now = now();
        let known = self.known().await;
        let parsed = &self.arrival.parsed;
        let work = parsed.new_bytes + parsed.size / SCAN_SPEEDUP + known.bytes();
        let Some(update) = self
            .proxy
            .cpu
            .run(work, || self.update(reply, &known, now))
            .await
        else {
            return;
        };
        let store = &self.proxy.store;
        let origin = &self.lineage.origin;
        let growth = store.passages.log(origin, update);
        store.sweeper.note_growth(&origin.owner, growth);
        // The user's next chat may begin at once.
        store.access.settle().await;
        jobs::embeddings::start(&self.proxy.jobs, &self.arrival.route, &origin.owner, now);
    }

    async fn known(self) -> Known<'a> {
        let snapshot = self.lineage.snapshot();
        let mut shown = std::mem::take(&mut *self.recalled.passages.lock());
        // A hidden round that is replayed shows its passages again.
        if !snapshot.rounds.is_empty() {
            shown.extend(
                self.or_nothing(
                    self.proxy
                        .store
                        .passages
                        .shown_to(&self.lineage.origin)
                        .await,
                ),
            );
        }
        shown.sort_by_key(|passage| passage.id);
        shown.dedup_by_key(|passage| passage.id);
        let facts = match &snapshot.facts {
            StoredFacts::Known(profile) => &profile.facts[..],
            StoredFacts::Absent | StoredFacts::Unavailable => &[],
        };
        let erased = if snapshot.erased.is_present {
            self.erased(0).await
        } else {
            Vec::new()
        };
        Known {
            shown,
            facts,
            erased,
            forgotten: self.recalled.forgotten.lock().clone(),
        }
    }

    fn update(self, reply: &[String], known: &Known<'_>, now: i64) -> Option<log::Update> {
        let parsed = &self.arrival.parsed;
        let lineage = self.lineage;
        let reply: Vec<Message> = reply
            .iter()
            .filter_map(|raw| parsed.codec.decode(raw))
            .collect();

        let repeats = match &lineage.driver.relation {
            Relation::First { repeats } => repeats.as_deref(),
            _ => None,
        };
        let source = log::Source {
            repeats,
            request: &parsed.request,
            reply: &reply,
            conversation: &lineage.origin.conversation,
            thread_seed: &lineage.driver.thread_seed(),
            tags: &lineage.snapshot().tags,
            is_known: lineage.driver.is_growing,
            erased_until: lineage.snapshot().erased.until,
            asked_to_forget: &known.requests_to_forget(),
            now,
        };
        log::update(&source, known.statements(), &self.route().engine)
    }
}

impl Known<'_> {
    fn bytes(&self) -> usize {
        PASSAGE_BYTES * (self.shown.len() + self.erased.len()) + FACT_BYTES * self.facts.len()
    }

    fn statements(&self) -> Statements {
        let mut statements = Statements::default();
        for passage in &self.shown {
            statements.add(&passage.text);
        }
        for fact in self.facts {
            statements.add(&fact.text);
        }
        for passage in &self.erased {
            statements.add_erased(&passage.text);
        }
        for call in &self.forgotten {
            statements.add_erased(&call.text);
        }
        statements
    }

    fn requests_to_forget(&self) -> Vec<Phrase> {
        let texts = self
            .forgotten
            .iter()
            .flat_map(|call| [&call.quote, &call.text]);
        texts.map(|text| Phrase::of(text)).collect()
    }
}
