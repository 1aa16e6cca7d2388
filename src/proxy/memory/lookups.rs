//! Searches and reads in the user's other chats.

use tokio::time::{Instant, timeout_at};

use super::Memory;
use crate::engine::memory::query::Query;
use crate::engine::memory::ranking::{self, MOST_READ, Ranked};
use crate::engine::memory::{Passage, Voice, log, passages, record};
use crate::engine::unasked;
use crate::model::Reference;
use crate::state::now;
use crate::text::tokens::Tokens;
use crate::text::words;

/// A search gives no more, however large the page: every later request carries the result, and
/// passages far down the ranking rarely help. Chosen by judgement.
const MOST_FOUND: Tokens = 3000;

impl Memory<'_> {
    /// The passages on `query`, within `page`.
    pub async fn search(self, query: &str, page: Tokens) -> Option<String> {
        let mut ranked = self.ranked(query).await;
        let least = ranking::least_worth_showing(&ranked);
        // The best is given again, since the model has asked for it. The others make way for what
        // it has not seen.
        let best = ranked.first()?.passage.id;
        ranked.retain(|ranked| ranked.passage.id == best || !self.was_added(ranked.passage.id));
        self.show(&record::choose(ranked, least, page.min(MOST_FOUND)))
    }

    /// The chat around a passage, within `page`.
    pub async fn read(self, reference: Reference, page: Tokens) -> Option<String> {
        let mut passages = self.or_nothing(
            self.proxy
                .store
                .passages
                .around(self.scope(), reference)
                .await,
        );
        // The page is filled in this order: the passage, what led up to it, and what followed.
        let asked = passages
            .iter()
            .position(|passage| passage.reference == reference)?;
        passages[..=asked].reverse();
        let ranked = passages.into_iter().map(|passage| Ranked {
            passage,
            score: 1.0,
        });
        self.show(&record::choose(ranked, 0.0, page))
    }

    /// The user's sentences in the passages that match `text` best.
    pub async fn sentences_near(self, text: &str) -> Vec<String> {
        let Some(mut query) = self.query(text) else {
            return Vec::new();
        };
        // The text is to be found as it was said, whatever time it names.
        query.period = None;
        let found = self.find(&query).await;
        let users = found
            .iter()
            .filter(|found| found.passage.voice == Voice::User);
        users
            .flat_map(|found| words::sentences(&found.passage.text))
            .map(str::to_owned)
            .collect()
    }

    /// The best passages on `words` that this chat does not hold itself.
    pub(super) async fn ranked(self, words: &str) -> Vec<Ranked> {
        let Some(mut query) = self.query(words) else {
            return Vec::new();
        };
        query.nearest = self.or_nothing(self.nearest(words, &query).await);
        let mut ranked = self.find(&query).await;
        // This only compares hashes and short texts, which is far quicker than reading.
        let work = self.arrival.parsed.size / 8;
        self.proxy
            .cpu
            .run(work, || self.leave_out_this_chat(&mut ranked))
            .await;
        ranked
    }

    fn query(self, words: &str) -> Option<Query> {
        Query::of(words, now(), self.lineage.snapshot().zone.0)
    }

    async fn find(self, query: &Query) -> Vec<Ranked> {
        self.or_nothing(
            self.proxy
                .store
                .passages
                .index
                .search(self.scope(), query, MOST_READ)
                .await,
        )
    }

    fn leave_out_this_chat(self, ranked: &mut Vec<Ranked>) {
        let driver = &self.lineage.driver;
        // Whatever the client has dropped of this chat is recalled like any other chat.
        if !driver.has_dropped_messages() {
            ranked.retain(|ranked| ranked.passage.conversation != driver.conversation);
        }
        let thread = log::thread(self.history(), &driver.thread_seed(), &self.route().engine);
        unasked::from_elsewhere(
            ranked,
            self.history(),
            thread.as_ref().map(|(_, thread)| &**thread),
        );
    }

    /// The ids of the passages that are nearest in meaning, each with its likeness.
    async fn nearest(self, words: &str, query: &Query) -> anyhow::Result<Vec<(i64, f32)>> {
        let Some(embedder) = &self.route().embedder else {
            return Ok(Vec::new());
        };
        // As in the log: the end of a long message says what it asks, and a secret goes nowhere.
        let asked = passages::split(words).pop().unwrap_or_default();
        let wait = self.route().embeddings.wait.0;
        let deadline = Instant::now() + wait;
        let Some(vector) = self.proxy.jobs.embed_query(embedder, &asked, wait).await? else {
            return Ok(Vec::new());
        };
        let nearest = self.proxy.store.vectors.nearest(
            self.scope(),
            embedder.model(),
            &vector,
            query.period.clone(),
        );
        timeout_at(deadline, nearest).await?
    }

    fn was_added(self, passage: i64) -> bool {
        let mut additions = self.lineage.snapshot().additions.iter();
        additions.any(|addition| addition.passages.contains(&passage))
    }

    /// Renders the passages for the model, and notes that it has seen them.
    fn show(self, passages: &[Passage]) -> Option<String> {
        if passages.is_empty() {
            return None;
        }
        let ids: Vec<i64> = passages.iter().map(|passage| passage.id).collect();
        self.proxy
            .store
            .passages
            .note_use(&self.lineage.origin, &ids);
        self.recalled.passages.lock().extend_from_slice(passages);
        Some(record::render(
            passages,
            now(),
            self.lineage.snapshot().zone.0,
        ))
    }
}
