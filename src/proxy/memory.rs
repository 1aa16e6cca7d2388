//! Memory across chats, for one request. Where the store fails or is slow, the request goes on without.

use std::sync::Arc;

use super::Proxy;
use crate::config::Route;
use crate::engine::limits::Limits;
use crate::engine::memory::query::Query;
use crate::engine::memory::ranking::Ranked;
use crate::engine::memory::{Passage, log, record};
use crate::engine::{echo, unasked};
use crate::model::{Message, Reference};
use crate::state::lineage::Lineage;
use crate::state::now;
use crate::state::passages::Within;
use crate::telemetry::problems::Trouble;
use crate::text::tokens::Tokens;
use crate::wire::read::{Parsed, SCAN_SPEEDUP};

/// A search gives no more, however large the page.
const MOST_FOUND: Tokens = 2000;
/// A search shows nothing that scores below this share of its best.
const SHARE_OF_BEST: f32 = 0.15;

#[derive(Clone, Copy)]
pub struct Memory<'a> {
    proxy: &'a Proxy,
    route: &'a Arc<Route>,
    parsed: &'a Parsed,
    lineage: &'a Lineage,
}

/// Restores what was added to the conversation's earlier messages, and looks for what bears on its newest.
pub async fn add_unasked(
    proxy: &Proxy,
    route: &Arc<Route>,
    parsed: &Parsed,
    lineage: &mut Lineage,
    limits: &Limits<'_>,
) {
    let Some(memory) = Memory::of(proxy, route, parsed, lineage) else { return };
    if !lineage.snapshot.additions.is_empty() {
        let ids: Vec<i64> = lineage.snapshot.additions.iter().flat_map(|addition| addition.passages.clone()).collect();
        let log = proxy
            .store
            .passages
            .by_id(memory.scope(), ids.into_iter())
            .await
            .unwrap_or_else(|error| memory.failed(&error));
        for addition in &mut lineage.snapshot.additions {
            lineage.snapshot.has_lost_round |= addition.restore(&log);
        }
    }
    let Some(opportunity) = unasked::opportunity(&parsed.request, &lineage.snapshot, limits) else { return };
    let memory = Memory { proxy, route, parsed, lineage };
    let added = opportunity.take(memory.ranked(&opportunity.words).await, &lineage.snapshot, now());
    lineage.snapshot.additions.extend(added);
}

impl<'a> Memory<'a> {
    /// `None` where the route keeps no memory, or the request names no user.
    pub fn of(proxy: &'a Proxy, route: &'a Arc<Route>, parsed: &'a Parsed, lineage: &'a Lineage) -> Option<Self> {
        (route.engine.memory && lineage.snapshot.has_user).then_some(Self { proxy, route, parsed, lineage })
    }

    /// Counts the use of what was added to the newest message.
    pub fn note_shown(self, additions: &[(usize, crate::model::Counted)]) {
        let (settled, added) = (self.parsed.request.conversation.settled(), self.lineage.snapshot.additions.last());
        let is_shown = |message: usize| message >= settled && additions.iter().any(|(at, _)| *at == message);
        if let Some(addition) = added.filter(|addition| is_shown(addition.message)) {
            self.proxy.store.passages.note_use(&self.lineage.origin, &addition.passages);
        }
    }

    /// What the user's other chats hold on `query`, within `page`.
    pub async fn search(self, query: &str, page: Tokens) -> Option<String> {
        let mut ranked = self.ranked(query).await;
        let least = ranked.first()?.score * SHARE_OF_BEST;
        let is_shown = |id: &i64| self.lineage.snapshot.additions.iter().any(|addition| addition.passages.contains(id));
        // The best is given again, since the model has asked for it; the others make way for what it has not seen.
        let best = ranked[0].passage.id;
        ranked.retain(|ranked| ranked.passage.id == best || !is_shown(&ranked.passage.id));
        self.shown(&record::choose(ranked, least, page.min(MOST_FOUND)))
    }

    /// The chat around a passage, within `page`.
    pub async fn read(self, reference: Reference, page: Tokens) -> Option<String> {
        let found = self.proxy.store.passages.around(self.scope(), reference).await;
        let mut passages = found.unwrap_or_else(|error| self.failed(&error));
        let asked = passages.iter().position(|passage| passage.reference == reference)?;
        passages[..=asked].reverse();
        self.shown(&record::choose(
            passages.into_iter().map(|passage| Ranked { passage, score: 1.0, holds_a_term: true }),
            0.0,
            page,
        ))
    }

    /// Logs the request's newest turn, and its reply.
    pub async fn keep(self, reply: &[String]) {
        let (parsed, lineage, now) = (self.parsed, self.lineage, now());
        let update = || {
            let reply: Vec<Message> = reply.iter().filter_map(|raw| parsed.codec.decode(raw)).collect();
            lineage.note_reply(
                &self.proxy.store,
                &parsed.request,
                echo::text_of(reply.iter().flat_map(|message| &message.parts)),
            );
            let source = log::Source {
                repeats: lineage.repeats(),
                request: &parsed.request,
                reply: &reply,
                conversation: &lineage.origin.conversation,
                tags: &lineage.snapshot.tags,
                is_known: lineage.is_growing,
                now,
            };
            log::update(&source, &self.route.engine)
        };
        if let Some(update) = self.proxy.cpu.run(parsed.new_bytes + parsed.size / SCAN_SPEEDUP, update).await {
            let store = &self.proxy.store;
            store.sweeper.note_growth(&lineage.origin.owner, store.passages.log(&lineage.origin, update));
            // The user's next chat may begin at once.
            self.proxy.store.access.settle().await;
            crate::jobs::embeddings::start(&self.proxy.jobs, self.route, &lineage.origin.owner, now);
        }
    }

    async fn ranked(self, words: &str) -> Vec<Ranked> {
        let Some(mut query) = Query::of(words, now()) else { return Vec::new() };
        query.nearest = self.nearest(words, &query).await.unwrap_or_else(|error| self.failed(&error));
        let found = self.proxy.store.passages.index.search(self.scope(), &query).await;
        let (mut ranked, history) =
            (found.unwrap_or_else(|error| self.failed(&error)), &self.parsed.request.conversation);
        let sift = || {
            let thread = log::thread(history, &self.lineage.origin.conversation, &self.route.engine);
            unasked::from_elsewhere(&mut ranked, history, thread.as_ref().map(|(_, thread)| &**thread));
        };
        self.proxy.cpu.run(self.parsed.size / 8, sift).await;
        ranked
    }

    async fn nearest(self, words: &str, query: &Query) -> anyhow::Result<Vec<(i64, f32)>> {
        let Some(embedder) = &self.route.embedder else { return Ok(Vec::new()) };
        // As in the log: the end of a long message says what it asks, and a secret goes nowhere.
        let asked = log::split(words).pop().unwrap_or_default();
        let (proxy, wait) = (self.proxy, self.route.embeddings.wait.0);
        let until = tokio::time::Instant::now() + wait;
        let Some(vector) = proxy.jobs.embed(embedder, &[&asked], wait).await?.pop() else { return Ok(Vec::new()) };
        let nearest = proxy.store.vectors.nearest(self.scope(), &embedder.model, &vector, query.period.clone());
        tokio::time::timeout_at(until, nearest).await?
    }

    fn shown(self, passages: &[Passage]) -> Option<String> {
        passages.first()?;
        self.proxy
            .store
            .passages
            .note_use(&self.lineage.origin, &passages.iter().map(|passage| passage.id).collect::<Vec<_>>());
        Some(record::render(passages, now()))
    }

    fn scope(self) -> Within<'a> {
        let lineage = self.lineage;
        Within { owner: &lineage.origin.owner, project: self.route.engine.project(&lineage.snapshot.tags) }
    }

    fn failed<T>(self, error: &anyhow::Error) -> Vec<T> {
        self.proxy.telemetry.metrics.memory_failures.inc();
        let cause = format!("A request went on without its memory: {}.", crate::state::describe(error));
        self.proxy.telemetry.problems.note(Trouble::Memory, &self.route.name, &cause);
        Vec::new()
    }
}
