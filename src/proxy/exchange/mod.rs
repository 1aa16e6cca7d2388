//! One request between its arrival and its reply. The engine decides; this does the I/O in between.
//! Rare steps are boxed, since every request would otherwise copy the space for their state.

mod commit;
mod round;
mod tool_list;
mod upstream;

use std::sync::Arc;

use bytes::Bytes;
use hyper::Response;
pub use round::Next;

use super::chain::Chain;
use super::identity::MemoryAccess;
use super::memory::{self, Memory, Recalled};
use super::{Proxy, advice, identity, refusals, summary, window};
use crate::agents::side_requests;
use crate::config::{NoRoom, Route};
use crate::cost::Tariff;
use crate::cost::trial::Group;
use crate::engine::limits::Limits;
use crate::engine::retry::Retry;
use crate::engine::state::StoredNotes;
use crate::engine::tool_loop::ToolLoop;
use crate::engine::{self, Decision, Mode, NeedsNotes};
use crate::http::body::Watched;
use crate::http::error::ProxyError;
use crate::jobs::warm::AwaitsTool;
use crate::jobs::{self, Trigger};
use crate::json;
use crate::model::Digest;
use crate::state::lineage::{Lineage, Sender};
use crate::state::now;
use crate::telemetry::report::Report;
use crate::telemetry::traces::Span;
use crate::upstream::Target;
use crate::wire::read::Parsed;
use crate::wire::reply::Joining;
use crate::wire::{self, Endpoint};

pub struct Arrival {
    pub route: Arc<Route>,
    pub target: Target,
    pub parsed: Arc<Parsed>,
    /// The body as the client sent it, perhaps compressed.
    pub sent: Bytes,
    pub endpoint: Endpoint,
    pub mode: Mode,
    pub access: MemoryAccess,
    pub span: Span,
}

pub struct Exchange {
    pub proxy: Arc<Proxy>,
    pub arrival: Arrival,
    lineage: Lineage,
    recalled: Recalled,
    chain: Option<Chain>,
    large_list: Option<tool_list::LargeList>,
    model_key: Digest,
    tariff: Tariff,
    awaits_tool: AwaitsTool,
    decision: Decision,
    is_committed: bool,
    is_paused: bool,
    retry: Retry,
    tool_loop: ToolLoop,
    /// How many calls have gone to the upstream.
    calls: usize,
}

impl Arrival {
    /// Whether the app asks for something of its own, such as a title.
    fn is_side_request(&self) -> bool {
        side_requests::is_template(&self.parsed.system_text())
    }

    fn trigger(&self, lineage: &Lineage, limits: &Limits<'_>) -> Trigger {
        Trigger {
            route: self.route.clone(),
            target: self.target.clone(),
            endpoint: self.endpoint,
            origin: lineage.origin.clone(),
            parsed: self.parsed.clone(),
            snapshot: lineage.snapshot.clone(),
            model: limits.model,
            is_growing: lineage.is_growing,
            span: self.span.clone(),
        }
    }

    /// Draws a new conversation's group. One that began before the trial is not in it.
    fn join_trial(&self, proxy: &Proxy, lineage: &mut Lineage) {
        let Some(share) = self.route.holdout.filter(|_| self.mode != Mode::Continue) else {
            return lineage.group = None;
        };
        if lineage.is_first() {
            let run = identity::run_of(&self.target.headers);
            let unit = run.map_or_else(Digest::random, |id| {
                proxy.store.access.key().then(Digest::of([id]))
            });
            lineage.group = Some(Group::draw(unit, share.0));
        }
    }

    /// Asks the engine, and fetches the notes for it where it wants to compact.
    async fn decide(&self, proxy: &Proxy, lineage: &mut Lineage, limits: &Limits<'_>) -> Decision {
        let (mut work, began) = (self.parsed.new_bytes, std::time::SystemTime::now());
        loop {
            match proxy
                .cpu
                .run(work, || {
                    engine::decide(&self.parsed.request, &lineage.snapshot, limits, now())
                })
                .await
            {
                Ok(decision) => {
                    if let Some(cause) = decision.compaction.filter(|_| self.mode.changes_request())
                    {
                        let span = self.span.step("compaction", began);
                        span.set("weir.compaction.cause", || cause.name());
                        span.count("weir.tokens.received", self.parsed.request.tokens);
                        span.count("weir.tokens.forwarded", decision.tokens);
                    }
                    return decision;
                }
                Err(NeedsNotes { is_pressing }) => {
                    let (trigger, may_wait) = (
                        self.trigger(lineage, limits),
                        is_pressing && self.mode.leaves_state(),
                    );
                    let notes = Box::pin(async move {
                        jobs::notes::for_compaction(&proxy.jobs, &trigger, may_wait).await
                    })
                    .await;
                    (lineage.snapshot.notes, work) =
                        (StoredNotes::Fetched(notes), self.parsed.size);
                }
            }
        }
    }
}

impl Exchange {
    /// Loads the conversation's state, and decides what the model is shown.
    pub async fn open(
        proxy: Arc<Proxy>,
        mut arrival: Arrival,
        sender: Sender,
        chain: Option<Chain>,
    ) -> Self {
        arrival.forgo_notes_without_consent(&proxy.telemetry);
        let (route, request) = (&arrival.route, &arrival.parsed.request);
        let (model_key, model) = window::model(&proxy, &arrival, &sender.owner.tenant, false).await;
        // An observing route keeps its own state, since none of it was ever sent.
        let kind = if arrival.mode.is_observed() {
            "observed"
        } else {
            ""
        };
        let mut lineage = proxy.lineage(route, request, sender, kind).await;
        arrival.join_trial(&proxy, &mut lineage);
        let is_paused = proxy.control.is_paused();
        if is_paused || lineage.group.is_some_and(|group| group.is_held_out) {
            arrival.route = Arc::new(arrival.route.window_only());
        }
        let chain = chain.or_else(|| {
            let begin = || {
                Chain::begin(
                    &proxy,
                    &arrival.route,
                    &lineage.origin,
                    &arrival.parsed,
                    lineage.is_first(),
                )
            };
            (arrival.mode == Mode::Shape).then(begin)?
        });
        let large_list = arrival.defer_tools(&proxy, &lineage.snapshot).await;
        if arrival.access != MemoryAccess::On {
            arrival.route = Arc::new(arrival.route.learning_nothing());
        }
        let (route, request, recalled) =
            (&arrival.route, &arrival.parsed.request, Recalled::default());
        let tariff = route.tariff(request.envelope.model.as_deref());
        let limits = Limits::new(&route.engine, model).priced(request, &tariff);
        if route.engine.memory && !arrival.is_side_request() {
            advice::on_memory(&proxy.telemetry, route, &lineage.origin.owner);
            Box::pin(memory::add_unasked(
                &proxy,
                route,
                &arrival.parsed,
                &mut lineage,
                &recalled,
                &limits,
            ))
            .await;
        }
        let decision = arrival.decide(&proxy, &mut lineage, &limits).await;
        advice::on_decision(
            &proxy.telemetry,
            route,
            request,
            &decision,
            &lineage.origin.conversation,
        );
        let tool_loop = ToolLoop::new(
            engine::tools::hides(request, decision.view.tools),
            route.engine.recall.rounds,
        );
        Self {
            proxy,
            arrival,
            lineage,
            recalled,
            chain,
            large_list,
            model_key,
            tariff,
            awaits_tool: AwaitsTool::default(),
            decision,
            is_committed: false,
            is_paused,
            retry: Retry::new(model),
            tool_loop,
            calls: 0,
        }
    }

    /// Renders, sends, retries and commits. Gives the upstream's first answer that no other attempt could improve on.
    pub async fn ask(&mut self, report: &mut Report) -> Result<Response<Watched>, ProxyError> {
        let (proxy, route) = (self.proxy.clone(), self.arrival.route.clone());
        loop {
            let (body, mode, parsed) = (
                self.render().await,
                self.arrival.mode,
                self.arrival.parsed.clone(),
            );
            if !self.tool_loop.has_begun() {
                report.describe(
                    mode,
                    summary::actions(
                        &parsed.request,
                        &self.lineage,
                        &self.decision,
                        self.is_paused,
                    ),
                    parsed.request.tokens,
                    self.decision.tokens,
                );
                report.conversation(&self.lineage.origin.conversation);
                // A request that fails counts in the trial too.
                if self.lineage.group.is_some() && mode.leaves_state() {
                    report.file(summary::activity(
                        &route,
                        mode,
                        &parsed,
                        &self.lineage,
                        &self.decision,
                    ));
                }
            }
            let refuses = route.no_room == NoRoom::Refuse && mode == Mode::Shape && self.calls == 0;
            if refuses && summary::is_over_budget(&parsed.request, &self.decision) {
                return Err(ProxyError::NoRoom {
                    needed: self.decision.tokens,
                    budget: self.decision.budget,
                });
            }
            let mut response = self.send(body, report).await?;
            match if mode.retries() {
                refusals::read(&mut response, &self.arrival, &proxy.intake, report).await?
            } else {
                None
            } {
                Some(refusal)
                    if proxy
                        .fail_open(&route, "a retry", Box::pin(self.mend(refusal)))
                        .await
                        == Some(true) =>
                {
                    continue;
                }
                None if response.status().is_success() && mode.is_booked() => {
                    _ = proxy
                        .fail_open(&route, "storing its state", self.commit(report))
                        .await
                }
                _ => {}
            }
            return Ok(response);
        }
    }

    pub fn has_hidden_turns(&self) -> bool {
        self.tool_loop.has_begun()
    }

    /// Its newest message has named something, for it to be forgotten.
    pub fn has_forgotten(&self) -> bool {
        self.recalled.has_forgotten()
    }

    /// How to keep what weir added out of the reply. `None` where the reply cannot hold any of it.
    pub fn joining(&self) -> Option<Joining> {
        let (
            Arrival {
                route,
                parsed,
                mode,
                ..
            },
            view,
        ) = (&self.arrival, &self.decision.view);
        let may_show_weir = !view.tools.is_empty()
            || parsed.request.catalog.is_some()
            || (parsed.request.api.replies().are_kept() && view.facts.is_some());
        // Memory takes a reply on its way out, since the client never sends a chat's last one back.
        ((may_show_weir || self.memory().is_some() || self.chain.is_some())
            && mode.changes_request())
        .then(|| {
            let own_tools = self
                .large_list
                .as_ref()
                .and_then(|list| list.whole.field("tools"));
            let link = self
                .chain
                .as_ref()
                .and_then(|chain| chain.parent.as_ref())
                .map(|id| (wire::chain::LINK, json::quote(id).into()));
            Joining {
                dispatch: self.dispatch(),
                echoed: own_tools
                    .filter(|_| parsed.request.catalog.is_some())
                    .map(|tools| ("tools", tools))
                    .into_iter()
                    .chain(link)
                    .collect(),
                ..Joining::new(self.tool_loop.hides(), route.usage())
            }
        })
    }

    fn memory(&self) -> Option<Memory<'_>> {
        Memory::of(
            &self.proxy,
            &self.arrival.route,
            &self.arrival.parsed,
            &self.lineage,
            &self.recalled,
        )
    }

    fn limits(&self) -> Limits<'_> {
        Limits {
            retry: self.retry.limits(),
            reserve: self.tool_loop.reserve(),
            ..Limits::new(&self.arrival.route.engine, self.retry.model())
                .priced(&self.arrival.parsed.request, &self.tariff)
        }
    }

    /// `unrecorded` is how many messages of the model's latest turn have yet to join the round.
    async fn decide_again(&mut self, unrecorded: usize) {
        let route = self.arrival.route.clone();
        let limits = Limits {
            settings: &route.engine,
            ..self.limits()
        };
        let decision = self
            .arrival
            .decide(&self.proxy, &mut self.lineage, &limits)
            .await;
        if !self.tool_loop.has_begun() {
            let hides = engine::tools::hides(&self.arrival.parsed.request, decision.view.tools);
            self.tool_loop = ToolLoop::new(hides, route.engine.recall.rounds);
        } else if !decision.extends(&self.decision.prefix) {
            self.tool_loop.void_reasoning(unrecorded);
        }
        (self.decision, self.is_committed) = (decision, false);
    }
}
