//! Memory across chats, for one request. Where the store fails or is slow, the request goes on without.

use std::sync::Arc;

use parking_lot::Mutex;

use super::Proxy;
use crate::config::Route;
use crate::engine::facts::tools::Change;
use crate::engine::limits::Limits;
use crate::engine::memory::echoes::Statements;
use crate::engine::memory::query::Query;
use crate::engine::memory::ranking::{self, MOST_READ, Ranked};
use crate::engine::memory::{Passage, Voice, log, passages, record};
use crate::engine::state::StoredFacts;
use crate::engine::{fingerprint, unasked};
use crate::model::{Message, Reference};
use crate::state::lineage::Lineage;
use crate::state::now;
use crate::state::passages::Within;
use crate::telemetry::problems::Trouble;
use crate::text::phrase::Phrase;
use crate::text::tokens::Tokens;
use crate::text::words;
use crate::wire::read::{Parsed, SCAN_SPEEDUP};

/// A search gives no more, however large the page.
const MOST_FOUND: Tokens = 3000;

/// What memory has done for one request so far.
#[derive(Default)]
pub struct Recalled {
    /// Those that the model was shown.
    passages: Mutex<Vec<Passage>>,
    /// The model's calls to forget something.
    forgotten: Mutex<Vec<Change>>,
}

impl Recalled {
    /// The user has asked to forget something, and has named it in doing so.
    pub fn note_forgetting(&self, call: Change) {
        self.forgotten.lock().push(call);
    }

    pub fn has_forgotten(&self) -> bool {
        !self.forgotten.lock().is_empty()
    }
}

#[derive(Clone, Copy)]
pub struct Memory<'a> {
    proxy: &'a Proxy,
    route: &'a Arc<Route>,
    parsed: &'a Parsed,
    lineage: &'a Lineage,
    recalled: &'a Recalled,
}

/// Restores what was added to the conversation's earlier messages, and looks for what bears on its newest.
pub async fn add_unasked(
    proxy: &Proxy,
    route: &Arc<Route>,
    parsed: &Parsed,
    lineage: &mut Lineage,
    recalled: &Recalled,
    limits: &Limits<'_>,
) {
    let Some(memory) = Memory::of(proxy, route, parsed, lineage, recalled) else {
        return;
    };
    let is_erased_turn = !memory
        .erased(parsed.request.conversation.settled())
        .await
        .is_empty();
    if !lineage.snapshot.additions.is_empty() {
        let ids: Vec<i64> = lineage
            .snapshot
            .additions
            .iter()
            .flat_map(|addition| addition.passages.clone())
            .collect();
        let log = proxy
            .store
            .passages
            .by_id(memory.scope(), ids.into_iter())
            .await
            .unwrap_or_else(|error| memory.failed(&error));
        for addition in &mut lineage.snapshot.additions {
            lineage.snapshot.has_lost_round |= addition.restore(&log);
        }
        recalled.passages.lock().extend(log);
    }
    if is_erased_turn {
        let mut erased = lineage.snapshot.erased;
        erased.extend_to(parsed.request.conversation.len());
        lineage.note_erased(erased);
    }
    let Some(opportunity) = unasked::opportunity(&parsed.request, &lineage.snapshot, limits) else {
        return;
    };
    let ranked = Memory {
        proxy,
        route,
        parsed,
        lineage,
        recalled,
    }
    .ranked(&opportunity.words)
    .await;
    if let Some((addition, passages)) = opportunity.take(ranked, &lineage.snapshot, now()) {
        lineage.snapshot.additions.push(addition);
        recalled.passages.lock().extend(passages);
    }
}

impl<'a> Memory<'a> {
    /// `None` where the route keeps no memory, or the request names no user.
    pub fn of(
        proxy: &'a Proxy,
        route: &'a Arc<Route>,
        parsed: &'a Parsed,
        lineage: &'a Lineage,
        recalled: &'a Recalled,
    ) -> Option<Self> {
        (route.engine.memory && lineage.snapshot.has_user).then_some(Self {
            proxy,
            route,
            parsed,
            lineage,
            recalled,
        })
    }

    /// Counts the use of what was added to the newest message.
    pub fn note_shown(self, additions: &[(usize, crate::model::Counted)]) {
        let (settled, added) = (
            self.parsed.request.conversation.settled(),
            self.lineage.snapshot.additions.last(),
        );
        let is_shown =
            |message: usize| message >= settled && additions.iter().any(|(at, _)| *at == message);
        if let Some(addition) = added.filter(|addition| is_shown(addition.message)) {
            self.proxy
                .store
                .passages
                .note_use(&self.lineage.origin, &addition.passages);
        }
    }

    /// What the user's other chats hold on `query`, within `page`.
    pub async fn search(self, query: &str, page: Tokens) -> Option<String> {
        let mut ranked = self.ranked(query).await;
        let least = ranking::least_worth_showing(&ranked);
        let is_shown = |id: &i64| {
            self.lineage
                .snapshot
                .additions
                .iter()
                .any(|addition| addition.passages.contains(id))
        };
        // The best is given again, since the model has asked for it; the others make way for what it has not seen.
        let best = ranked.first()?.passage.id;
        ranked.retain(|ranked| ranked.passage.id == best || !is_shown(&ranked.passage.id));
        self.shown(&record::choose(ranked, least, page.min(MOST_FOUND)))
    }

    /// The chat around a passage, within `page`.
    pub async fn read(self, reference: Reference, page: Tokens) -> Option<String> {
        let found = self
            .proxy
            .store
            .passages
            .around(self.scope(), reference)
            .await;
        let mut passages = found.unwrap_or_else(|error| self.failed(&error));
        let asked = passages
            .iter()
            .position(|passage| passage.reference == reference)?;
        passages[..=asked].reverse();
        self.shown(&record::choose(
            passages.into_iter().map(|passage| Ranked {
                passage,
                score: 1.0,
            }),
            0.0,
            page,
        ))
    }

    /// The user's sentences in the passages that match `text` best.
    pub async fn sentences_near(self, text: &str) -> Vec<String> {
        let Some(query) = Query::of(text, now(), self.lineage.snapshot.zone.0) else {
            return Vec::new();
        };
        // The text is to be found as it was said, whatever time it names.
        let query = Query {
            period: None,
            ..query
        };
        let found = self
            .proxy
            .store
            .passages
            .index
            .search(self.scope(), &query, MOST_READ)
            .await;
        let found = found.unwrap_or_else(|error| self.failed(&error));
        let users = found
            .iter()
            .filter(|found| found.passage.voice == Voice::User);
        users
            .flat_map(|found| words::sentences(&found.passage.text))
            .map(str::to_owned)
            .collect()
    }

    /// What was erased of the user's words in the history, from the message `first` on.
    async fn erased(self, first: usize) -> Vec<Passage> {
        let Self {
            proxy,
            route,
            parsed,
            lineage,
            ..
        } = self;
        if !lineage.origin.follows_an_erasure(&proxy.store.access) {
            return Vec::new();
        }
        let work = if first == 0 {
            parsed.size
        } else {
            parsed.new_bytes
        };
        let history = &parsed.request.conversation;
        let said = proxy
            .cpu
            .run(work, || {
                log::users_passages(history, first, &lineage.snapshot.tags, &route.engine)
            })
            .await;
        if said.is_empty() {
            return Vec::new();
        }
        proxy
            .store
            .passages
            .erased_among(&lineage.origin, &said)
            .await
            .unwrap_or_else(|error| self.failed(&error))
    }

    /// Logs the request's newest turn, and its reply.
    pub async fn keep(self, reply: &[String]) {
        let (parsed, lineage, now) = (self.parsed, self.lineage, now());
        let mut shown = std::mem::take(&mut *self.recalled.passages.lock());
        if !lineage.snapshot.rounds.is_empty() {
            shown.extend(
                self.proxy
                    .store
                    .passages
                    .shown_to(&lineage.origin)
                    .await
                    .unwrap_or_else(|error| self.failed(&error)),
            );
        }
        shown.sort_by_key(|passage| passage.id);
        shown.dedup_by_key(|passage| passage.id);
        let facts = if let StoredFacts::Known(profile) = &lineage.snapshot.facts {
            &profile.facts[..]
        } else {
            &[]
        };
        let gone = if lineage.snapshot.erased.is_present {
            self.erased(0).await
        } else {
            Vec::new()
        };
        let forgotten = self.recalled.forgotten.lock().clone();
        let work = parsed.new_bytes
            + parsed.size / SCAN_SPEEDUP
            + 1000 * (shown.len() + gone.len())
            + 200 * facts.len();
        let update = || {
            let mut brought = Statements::default();
            for text in shown
                .iter()
                .map(|passage| &passage.text)
                .chain(facts.iter().map(|fact| &fact.text))
            {
                brought.add(text);
            }
            for text in gone
                .iter()
                .map(|passage| &passage.text)
                .chain(forgotten.iter().map(|call| &call.text))
            {
                brought.add_erased(text);
            }
            let asked_to_forget: Vec<Phrase> = forgotten
                .iter()
                .flat_map(|call| [&call.quote, &call.text])
                .map(|text| Phrase::of(text))
                .collect();
            let reply: Vec<Message> = reply
                .iter()
                .filter_map(|raw| parsed.codec.decode(raw))
                .collect();
            lineage.note_reply(
                &self.proxy.store,
                &parsed.request,
                fingerprint::text_of(reply.iter().flat_map(|message| &message.parts)),
            );
            let source = log::Source {
                repeats: lineage.repeats(),
                request: &parsed.request,
                reply: &reply,
                conversation: &lineage.origin.conversation,
                tags: &lineage.snapshot.tags,
                is_known: lineage.is_growing,
                erased_until: lineage.snapshot.erased.until,
                asked_to_forget: &asked_to_forget,
                now,
            };
            log::update(&source, brought, &self.route.engine)
        };
        if let Some(update) = self.proxy.cpu.run(work, update).await {
            let store = &self.proxy.store;
            store.sweeper.note_growth(
                &lineage.origin.owner,
                store.passages.log(&lineage.origin, update),
            );
            // The user's next chat may begin at once.
            store.access.settle().await;
            crate::jobs::embeddings::start(
                &self.proxy.jobs,
                self.route,
                &lineage.origin.owner,
                now,
            );
        }
    }

    async fn ranked(self, words: &str) -> Vec<Ranked> {
        let Some(mut query) = Query::of(words, now(), self.lineage.snapshot.zone.0) else {
            return Vec::new();
        };
        query.nearest = self
            .nearest(words, &query)
            .await
            .unwrap_or_else(|error| self.failed(&error));
        let found = self
            .proxy
            .store
            .passages
            .index
            .search(self.scope(), &query, MOST_READ)
            .await;
        let (mut ranked, history) = (
            found.unwrap_or_else(|error| self.failed(&error)),
            &self.parsed.request.conversation,
        );
        let sift = || {
            let thread = log::thread(
                history,
                &self.lineage.origin.conversation,
                &self.route.engine,
            );
            unasked::from_elsewhere(
                &mut ranked,
                history,
                thread.as_ref().map(|(_, thread)| &**thread),
            );
        };
        self.proxy.cpu.run(self.parsed.size / 8, sift).await;
        ranked
    }

    async fn nearest(self, words: &str, query: &Query) -> anyhow::Result<Vec<(i64, f32)>> {
        let Some(embedder) = &self.route.embedder else {
            return Ok(Vec::new());
        };
        // As in the log: the end of a long message says what it asks, and a secret goes nowhere.
        let asked = passages::split(words).pop().unwrap_or_default();
        let (proxy, wait) = (self.proxy, self.route.embeddings.wait.0);
        let until = tokio::time::Instant::now() + wait;
        let Some(vector) = proxy.jobs.embed_query(embedder, &asked, wait).await? else {
            return Ok(Vec::new());
        };
        let nearest = proxy.store.vectors.nearest(
            self.scope(),
            embedder.model(),
            &vector,
            query.period.clone(),
        );
        tokio::time::timeout_at(until, nearest).await?
    }

    fn shown(self, passages: &[Passage]) -> Option<String> {
        passages.first()?;
        self.proxy.store.passages.note_use(
            &self.lineage.origin,
            &passages
                .iter()
                .map(|passage| passage.id)
                .collect::<Vec<_>>(),
        );
        self.recalled.passages.lock().extend_from_slice(passages);
        Some(record::render(
            passages,
            now(),
            self.lineage.snapshot.zone.0,
        ))
    }

    fn scope(self) -> Within<'a> {
        let lineage = self.lineage;
        Within {
            owner: &lineage.origin.owner,
            project: self.route.engine.project(&lineage.snapshot.tags),
        }
    }

    fn failed<T>(self, error: &anyhow::Error) -> Vec<T> {
        self.proxy.telemetry.metrics.memory_failures.inc();
        let cause = format!(
            "A request went on without its memory: {}.",
            crate::state::describe(error)
        );
        self.proxy
            .telemetry
            .problems
            .note(Trouble::Memory, &self.route.name, &cause);
        Vec::new()
    }
}
