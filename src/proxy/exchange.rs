//! One request between its arrival and its reply. The engine decides; this does the I/O in between.
//! Rare steps are boxed, since every request would otherwise copy the space for their state.

use std::sync::Arc;

use bytes::Bytes;
use hyper::{Method, Response};

use super::memory::{self, Memory};
use super::tools::Toolbox;
use super::{Proxy, advice, refusals, summary, window};
use crate::config::{NoRoom, Route};
use crate::engine::limits::Limits;
use crate::engine::retry::{Attempt, Retry, Verdict};
use crate::engine::state::StoredNotes;
use crate::engine::tool_loop::{ModelTurn, Space, Stage, Step, ToolLoop};
use crate::engine::{self, Decision, NeedsNotes};
use crate::http::body::{Watched, full};
use crate::http::error::ProxyError;
use crate::jobs::{self, Occasion};
use crate::json::Object;
use crate::model::{Digest, Insertion, Kind, Measure, Part, Refusal, ToolResult, Turn, View};
use crate::state::lineage::{Lineage, Visitor};
use crate::state::turns::Alias;
use crate::state::{archive, now, shown};
use crate::telemetry::report::{Call, Report};
use crate::upstream::{Target, headers};
use crate::wire::read::Parsed;
use crate::wire::reply::Joining;
use crate::wire::write::{self, Options};
use crate::wire::{Endpoint, Format};

pub struct Arrival {
    pub route: Arc<Route>,
    pub target: Target,
    pub parsed: Arc<Parsed>,
    /// The body as the client sent it, perhaps compressed.
    pub sent: Bytes,
    pub endpoint: Endpoint,
}

pub struct Exchange {
    proxy: Arc<Proxy>,
    arrival: Arrival,
    lineage: Lineage,
    model_key: Digest,
    decision: Decision,
    is_committed: bool,
    retry: Retry,
    tool_loop: ToolLoop,
    /// How many calls have gone to the upstream.
    calls: usize,
}

/// What follows a turn of the model.
pub enum Next {
    Ask,
    Finish,
    /// The model will not answer, and has said nothing yet.
    GiveUp,
}

impl Arrival {
    /// Whether this request leaves anything behind.
    fn leaves_state(&self) -> bool {
        !self.endpoint.counts_only && !self.parsed.request.envelope.is_continuation
    }

    fn occasion(&self, lineage: &Lineage, limits: &Limits<'_>) -> Occasion {
        Occasion {
            route: self.route.clone(),
            target: self.target.clone(),
            origin: lineage.origin.clone(),
            parsed: self.parsed.clone(),
            snapshot: lineage.snapshot.clone(),
            model: limits.model,
            is_growing: lineage.is_growing,
        }
    }

    /// Asks the engine, and fetches the notes for it where it wants to compact.
    async fn decide(&self, proxy: &Proxy, lineage: &mut Lineage, limits: &Limits<'_>) -> Decision {
        let mut work = self.parsed.new_bytes;
        loop {
            match proxy.cpu.run(work, || engine::decide(&self.parsed.request, &lineage.snapshot, limits, now())).await {
                Ok(decision) => return decision,
                Err(NeedsNotes { is_pressing }) => {
                    let may_wait = is_pressing && self.leaves_state();
                    let fetch = async {
                        jobs::notes::for_compaction(&proxy.jobs, &self.occasion(lineage, limits), may_wait).await
                    };
                    let notes = Box::pin(fetch).await;
                    (lineage.snapshot.notes, work) = (StoredNotes::Fetched(notes), self.parsed.size);
                }
            }
        }
    }
}

impl Exchange {
    /// Takes up the conversation's state, and decides what the model is shown.
    pub async fn open(proxy: Arc<Proxy>, arrival: Arrival, visitor: Visitor) -> Self {
        let (route, request) = (&arrival.route, &arrival.parsed.request);
        let (model_key, model) = window::model(&proxy, &arrival, &visitor.owner.tenant).await;
        // An observing route keeps its own state, since none of it was ever sent.
        let mut space =
            vec![&*route.name, arrival.parsed.format.path(), if route.observes() { "observed" } else { "" }];
        // So does each project, since a conversation's state holds what it recalled.
        let project = route.engine.project(&visitor.tags).required().to_string();
        space.extend((!project.is_empty()).then_some(&*project));
        let mut lineage = Lineage::load(&proxy.store, request, visitor, &space).await;
        let limits = Limits::new(&route.engine, model);
        if route.engine.memory {
            advice::on_memory(&proxy.telemetry, route, &lineage.origin.owner);
            Box::pin(memory::add_unasked(&proxy, route, &arrival.parsed, &mut lineage, &limits)).await;
        }
        let decision = arrival.decide(&proxy, &mut lineage, &limits).await;
        advice::on_decision(&proxy.telemetry, route, request, &decision);
        let tool_loop = ToolLoop::new(engine::tools::hides(request, decision.view.tools), route.engine.recall.rounds);
        Self {
            proxy,
            arrival,
            lineage,
            model_key,
            decision,
            is_committed: false,
            retry: Retry::new(model),
            tool_loop,
            calls: 0,
        }
    }

    pub fn proxy(&self) -> &Arc<Proxy> {
        &self.proxy
    }

    pub fn format(&self) -> &'static dyn Format {
        self.arrival.parsed.format
    }

    pub fn wants_stream(&self) -> bool {
        self.arrival.parsed.request.envelope.stream
    }

    pub fn counts_only(&self) -> bool {
        self.arrival.endpoint.counts_only
    }

    pub fn has_hidden_turns(&self) -> bool {
        self.tool_loop.has_begun()
    }

    /// How to keep what weir added out of the reply. `None` where the reply cannot hold any of it.
    pub fn joining(&self) -> Option<Joining> {
        let (route, view) = (&self.arrival.route, &self.decision.view);
        let may_show_weir = !view.tools.is_empty() || (self.format().keeps_replies() && view.facts.is_some());
        // Memory takes a reply on its way out, since the client never sends a chat's last one back.
        ((may_show_weir || self.memory().is_some()) && !route.observes())
            .then(|| Joining { hides: self.tool_loop.hides(), usage: route.usage() })
    }

    /// The upstream's first answer that no other attempt could improve on. If that is a success, the state is committed.
    pub async fn ask(&mut self, report: &mut Report) -> Result<Response<Watched>, ProxyError> {
        let (route, parsed) = (self.arrival.route.clone(), self.arrival.parsed.clone());
        let can_adapt = !route.observes() && !parsed.request.envelope.is_continuation;
        let refuses = route.no_room == NoRoom::Refuse && can_adapt && self.arrival.leaves_state();
        loop {
            if !self.tool_loop.has_begun() {
                report.describe(
                    summary::actions(&route, &parsed.request, &self.decision),
                    parsed.request.tokens,
                    self.decision.tokens,
                );
            }
            if refuses && self.calls == 0 && summary::is_over_budget(&parsed.request, &self.decision) {
                return Err(ProxyError::NoRoom { needed: self.decision.tokens, budget: self.decision.budget });
            }
            let mut response = self.send().await?;
            match if can_adapt {
                refusals::read(&mut response, &parsed, &self.proxy.intake, report).await?
            } else {
                None
            } {
                Some(refusal) if Box::pin(self.mend(refusal)).await => {}
                None if response.status().is_success() && !self.counts_only() => {
                    self.accepted(report).await;
                    return Ok(response);
                }
                _ => return Ok(response),
            }
        }
    }

    /// Answers the turn's hidden calls. Before `Finish`, the round is stored. `shown_id` is the id by
    /// which the client knows the reply, where that is not the last turn's.
    pub async fn after_turn(&mut self, turn: Turn, shown_id: Option<String>) -> Next {
        let (id, parsed) = (turn.id.clone(), self.arrival.parsed.clone());
        let reply = self.memory().map(|_| turn.messages.clone());
        let turn = self.understand(turn);
        let step = self.tool_loop.on(&turn);
        if let (Some((memory, reply)), Step::Deliver | Step::Close { .. }) = (self.memory().zip(reply), &step) {
            Box::pin(memory.keep(&reply)).await;
        }
        let results = match step {
            Step::Deliver => return Next::Finish,
            Step::GiveUp => return Next::GiveUp,
            Step::Press => return Next::Ask,
            Step::Close { replaces_reply } => {
                self.close_round(replaces_reply.then_some(turn), shown_id.unwrap_or_else(|| id.clone()), id).await;
                return Next::Finish;
            }
            Step::Decline => self.tool_loop.declined(&turn),
            Step::Answer => {
                if self.tool_loop.asks_for_room(&turn, self.space()) {
                    self.decide_again(turn.messages.len()).await;
                }
                self.answer(&turn, self.tool_loop.page(&turn, self.space()), true).await
            }
        };
        self.tool_loop.record(turn, results, self.space(), |results| write::results(&parsed, results));
        Next::Ask
    }

    fn memory(&self) -> Option<Memory<'_>> {
        Memory::of(&self.proxy, &self.arrival.route, &self.arrival.parsed, &self.lineage)
    }

    fn limits(&self) -> Limits<'_> {
        Limits {
            retry: self.retry.limits(),
            reserve: self.tool_loop.reserve(),
            ..Limits::new(&self.arrival.route.engine, self.retry.model())
        }
    }

    fn space(&self) -> Space {
        let Decision { budget, tokens, room, .. } = self.decision;
        Space { free: budget.saturating_sub(tokens), room, page: self.arrival.route.engine.recall.page.of(room) }
    }

    /// The decision's view, with the hidden round in progress.
    fn view(&self) -> View {
        let (request, limits) = (&self.arrival.parsed.request, self.limits());
        let mut view = self.tool_loop.extend(
            self.decision.view.clone(),
            request.conversation.len(),
            !limits.model.needs_reasoning,
        );
        let lowered =
            limits.lowered_output(self.decision.tokens + self.tool_loop.tokens(), request.envelope.max_output);
        view.max_output = lowered.filter(|_| !self.counts_only());
        view.insertions.extend(
            self.lineage
                .alias
                .iter()
                .map(|alias| Insertion { messages: alias.results.clone(), ..Insertion::default() }),
        );
        view
    }

    async fn send(&mut self) -> Result<Response<Watched>, ProxyError> {
        let Arrival { route, target, parsed, sent, .. } = &self.arrival;
        let continues = self.lineage.alias.as_ref().map(|alias| &*alias.id);
        let options = Options { marks_cache: route.cache_markers, continues, ..Options::default() };
        let render = || if route.observes() { None } else { write::render(parsed, &self.view(), options) };
        // Writing is mostly copying, which is a hundred times quicker than reading.
        let body = self.proxy.cpu.run(self.decision.tokens / 25, render).await;
        let mut target = target.clone();
        if self.calls > 0 {
            headers::for_another_call(&mut target.headers);
        }
        if body.is_some() {
            headers::for_new_body(&mut target.headers);
        }
        let body = body.map_or_else(|| sent.clone(), Bytes::from);
        self.calls += 1;
        self.proxy.client.send(Method::POST, target, full(body), || false).await
    }

    /// Changes the request as `refusal` asks. Returns whether it is worth sending again.
    async fn mend(&mut self, refusal: Refusal) -> bool {
        if self.tool_loop.stage() == Stage::Forbidden && matches!(refusal, Refusal::BadRequest | Refusal::NoTools) {
            self.tool_loop.press();
            return true;
        }
        if self.retry.on(refusal, &self.attempt()).is_none() {
            return false;
        }
        if refusal == Refusal::StaleReasoning {
            self.tool_loop.void_reasoning(0);
        }
        loop {
            self.decide_again(0).await;
            match self.retry.review(&self.attempt()) {
                Verdict::DecideAgain => {}
                verdict => return verdict == Verdict::Send,
            }
        }
    }

    fn attempt(&self) -> Attempt {
        let (parsed, decision) = (&self.arrival.parsed, &self.decision);
        let request = &parsed.request;
        Attempt {
            api: request.api,
            input: decision.tokens + self.tool_loop.tokens(),
            max_output: self.view().max_output.or(request.envelope.max_output).unwrap_or(0),
            attachments: decision.attachments(request),
            is_scale_sample: decision.is_scale_sample(request),
            can_drop_tools: !decision.view.tools.is_empty() && !self.tool_loop.has_begun(),
            has_client_tools: !request.envelope.tools.is_empty(),
            has_dropped_reasoning: decision.drops_reasoning(request)
                || (decision.view.stale_before > 0 && self.tool_loop.has_begun()),
            has_added_system: decision.facts.is_some() && parsed.system.is_empty(),
        }
    }

    /// `unrecorded` is how many messages of the model's latest turn have yet to join the round.
    async fn decide_again(&mut self, unrecorded: usize) {
        let route = self.arrival.route.clone();
        let limits = Limits { settings: &route.engine, ..self.limits() };
        let decision = self.arrival.decide(&self.proxy, &mut self.lineage, &limits).await;
        if !self.tool_loop.has_begun() {
            let hides = engine::tools::hides(&self.arrival.parsed.request, decision.view.tools);
            self.tool_loop = ToolLoop::new(hides, route.engine.recall.rounds);
        } else if !decision.extends(&self.decision.prefix) {
            self.tool_loop.void_reasoning(unrecorded);
        }
        (self.decision, self.is_committed) = (decision, false);
    }

    /// Counts the call, and keeps what its decision and its retries leave behind.
    async fn accepted(&mut self, report: &mut Report) {
        let Self { proxy, arrival, lineage, decision, .. } = self;
        let (route, request, is_first) = (&arrival.route, &arrival.parsed.request, !self.tool_loop.has_begun());
        if is_first {
            report.charge_to(&lineage.origin, route.tariff(request.envelope.model.as_deref()));
        }
        report.count_call(Call {
            tokens: decision.tokens + self.tool_loop.tokens(),
            cached: summary::cached(route, request, lineage, decision),
            compaction: decision.compaction.map(|cause| cause.name()),
            sample_of: (decision.is_scale_sample(request) && !route.observes()).then_some(self.model_key),
        });
        if !route.observes() {
            proxy.jobs.earn(route, &lineage.origin.owner.tenant, decision.tokens + self.tool_loop.tokens());
        }
        let lessons = self.retry.passed();
        if !lessons.is_empty() {
            proxy.store.models.learn(self.model_key, lessons);
        }
        if std::mem::replace(&mut self.is_committed, true) || !arrival.leaves_state() {
            return;
        }
        if route.archive && !route.observes() && decision.view.leaves_out_anything() {
            let gone =
                lineage.snapshot.checkpoint.as_ref().map(|checkpoint| checkpoint.gone.clone()).unwrap_or_default();
            let seen = if decision.compaction.is_some() { 0 } else { lineage.known_messages() };
            archive::put(&proxy.store, &lineage.origin, request, &decision.view, &gone, seen);
        }
        if !route.observes() && lineage.shows_news(decision) {
            shown::put(&proxy.store, &lineage.origin, request, decision, route.archive);
        }
        if decision.has_newer_notes_than(lineage.snapshot.checkpoint.as_deref()) {
            proxy.jobs.notes_were_used(route, &lineage.origin.owner.tenant);
        }
        lineage.commit(&proxy.store, request, decision, engine::Mode::of(request, route.observes(), false)).await;
        report.file(summary::activity(route, request, lineage, decision));
        if is_first {
            self.start_jobs();
            self.memory().inspect(|memory| memory.note_shown(&self.decision.view.additions));
        }
    }

    fn start_jobs(&self) {
        let Self { proxy, arrival, lineage, decision, .. } = self;
        let (settings, request) = (&arrival.route.engine, &arrival.parsed.request);
        let occasion = || arrival.occasion(lineage, &self.limits());

        // A structured request cannot read the cache for a job, so it leaves that to its plain twin.
        let has_twin = request.envelope.wants_structure && lineage.has_plain_requests();
        if !has_twin && engine::overview::schedule::may_be_due(decision, settings) {
            jobs::notes::start_if_due(&proxy.jobs, &occasion(), decision);
        }
        if settings.learns_facts && lineage.snapshot.has_user && !arrival.route.observes() {
            jobs::facts::start(&proxy.jobs, occasion(), decision.compaction.is_some());
        }
    }

    fn understand(&self, turn: Turn) -> ModelTurn {
        let (format, hides) = (self.format(), self.tool_loop.hides());
        let mut understood = ModelTurn { item_ids: turn.item_ids, is_cut_off: turn.is_cut_off, ..ModelTurn::default() };
        let is_hidden = |part: &Part| part.kind == Kind::Call && hides.call(&part.name);
        let decoded: Vec<_> = turn.messages.iter().map(|raw| format.decode(raw).unwrap_or_default()).collect();
        let is_in_round =
            self.tool_loop.has_begun() || decoded.iter().flat_map(|message| &message.parts).any(is_hidden);
        for (raw, message) in turn.messages.iter().zip(decoded).filter(|_| is_in_round) {
            let broken = message
                .parts
                .iter()
                .enumerate()
                .filter(|(_, part)| is_hidden(part) && Object::parse(&part.text).is_none());
            understood.messages.push(write::with_empty_arguments(format, raw, broken.map(|(position, _)| position)));
            understood.tokens += Measure::of(&message).tokens;
            understood.parts.extend(message.parts);
        }
        understood
    }

    async fn answer(&self, turn: &ModelTurn, page: usize, can_show_attachments: bool) -> Vec<ToolResult> {
        let toolbox = Toolbox {
            proxy: &self.proxy,
            route: &self.arrival.route,
            parsed: &self.arrival.parsed,
            lineage: &self.lineage,
            decision: &self.decision,
            reading: self.tool_loop.reading(),
            attachment_room: if can_show_attachments {
                self.space().free.saturating_sub(self.tool_loop.tokens() + turn.tokens)
            } else {
                0
            },
        };
        toolbox.answer(&self.tool_loop.hidden_calls(turn), page).await
    }

    /// Stores the round, with its `last` turn where that takes the place of the client's echo.
    async fn close_round(&mut self, last: Option<ModelTurn>, shown_id: String, id: String) {
        let (parsed, replaces_reply) = (self.arrival.parsed.clone(), last.is_some());
        let mut owed = Vec::new();
        if let Some(turn) = last {
            let results = self.answer(&turn, self.tool_loop.last_page(&turn, self.space()), false).await;
            owed = write::results(&parsed, &results);
            self.tool_loop.add(turn, results, owed.clone());
        }
        let (store, request, snapshot) = (&self.proxy.store, &parsed.request, &self.lineage.snapshot);
        if parsed.format.keeps_replies() {
            self.lineage.commit_alias(
                store,
                &shown_id,
                Alias { id: id.clone(), results: owed.into() },
                Alias { id, results: [].into() },
            );
        }
        let round =
            self.tool_loop.close(replaces_reply, snapshot.chain[request.conversation.len()], snapshot.binding(request));
        self.lineage.commit_round(store, request, round).await;
    }
}
