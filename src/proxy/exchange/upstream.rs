//! One call to the upstream: its body, and what is changed after a refusal.

use std::sync::Arc;

use bytes::Bytes;
use hyper::{Method, Response};

use super::{Arrival, Exchange};
use crate::config::OverviewMode;
use crate::engine::Mode;
use crate::engine::limits::Lesson;
use crate::engine::retry::{Attempt, Verdict};
use crate::engine::tool_loop::Stage;
use crate::http::body::Watched;
use crate::http::error::ProxyError;
use crate::jobs::consent;
use crate::model::{Insertion, Overflow, Refusal, View};
use crate::proxy::{advice, window};
use crate::telemetry::Telemetry;
use crate::telemetry::report::Report;
use crate::upstream::headers;
use crate::wire::write::{self, Extras};

impl Arrival {
    pub(super) fn may_call_writer(&self) -> bool {
        consent::may_call_writer(&self.route, &self.target.headers)
    }

    /// The engine must neither wait for notes nor count their price where none will be written.
    pub(super) fn forgo_notes_without_consent(&mut self, telemetry: &Telemetry) {
        if self.route.overview() == OverviewMode::Model && !self.may_call_writer() {
            advice::on_subscription(telemetry, &self.route);
            self.route = Arc::new(self.route.without_notes());
        }
    }
}

impl Exchange {
    /// `None` where the client's own body goes. After a fault of weir's, it does from then on.
    pub(super) async fn render(&mut self) -> Option<String> {
        let Arrival {
            route,
            parsed,
            mode,
            ..
        } = &self.arrival;
        let continues = self.lineage.alias.as_ref().map(|alias| &*alias.id);
        let overflows =
            self.decision.tokens > self.limits().ceiling(parsed.request.envelope.max_output);
        let extras = Extras {
            marks_cache: route.cache_markers,
            continues,
            overflows,
            ..Extras::default()
        };
        let view = self.view();
        let render = || {
            let changed = mode
                .changes_request()
                .then(|| write::render(parsed, &view, extras))?;
            let Some(chain) = &mut self.chain else {
                return changed;
            };
            let is_own = changed.is_none() && chain.parent.is_none();
            let whole = changed.unwrap_or_else(|| write::write(parsed, &view, extras));
            chain.link(&whole).or((!is_own).then_some(whole))
        };
        // Writing is mostly copying, which is a hundred times quicker than reading.
        let body = self
            .proxy
            .fail_open(
                route,
                "writing it",
                self.proxy.cpu.run(self.decision.tokens / 25, render),
            )
            .await;
        if body.is_none() {
            self.arrival.mode = Mode::Unreadable;
        }
        body?
    }

    pub(super) async fn send(
        &mut self,
        body: Option<String>,
        report: &mut Report,
    ) -> Result<Response<Watched>, ProxyError> {
        let mut target = self.arrival.target.clone();
        if self.calls > 0 {
            headers::for_another_call(&mut target.headers);
        }
        if body.is_some() {
            headers::for_new_body(&mut target.headers);
        }
        self.calls += 1;
        self.settle_dispatch();
        let body = body.map_or_else(|| self.arrival.sent.clone(), Bytes::from);
        let request = &self.arrival.parsed.request;
        let call = report.begin_call(
            &mut target,
            Some((
                request.api,
                request.envelope.model.as_deref().unwrap_or_default(),
            )),
        );
        let answer = self
            .proxy
            .client
            .send_whole(Method::POST, target, body)
            .await;
        let is_accepted = answer
            .as_ref()
            .is_ok_and(|response| response.status().is_success());
        if is_accepted
            && self.arrival.mode == Mode::Shape
            && !self.tool_loop.has_begun()
            && self.decision.cuts_beyond_recall(request)
        {
            advice::on_cut_beyond_recall(
                &self.proxy.telemetry,
                &self.arrival.route,
                request,
                &self.lineage.origin.conversation,
            );
        }
        match &answer {
            Ok(response) => call.answered(response.status()),
            Err(error) => call.fail(error.status_and_code().1),
        }
        answer
    }

    /// Changes the request as `refusal` asks. Returns whether it is worth sending again.
    pub(super) async fn mend(&mut self, refusal: Refusal) -> bool {
        if self.tool_loop.stage() == Stage::Forbidden
            && matches!(refusal, Refusal::BadRequest | Refusal::NoTools)
        {
            self.tool_loop.press();
            return true;
        }
        // Ollama knows its window only once a request has loaded the model.
        if matches!(refusal, Refusal::Overflow(Overflow { window: None, .. }))
            && self.retry.model().window().is_none()
        {
            let (_, listed) = window::model(
                &self.proxy,
                &self.arrival,
                &self.lineage.origin.owner.tenant,
                true,
            )
            .await;
            listed
                .window()
                .into_iter()
                .for_each(|window| self.retry.learn(Lesson::ListedWindow(window)));
        }
        if self.retry.on(refusal, &self.attempt()).is_none() {
            return false;
        }
        if let Some(list) = self
            .large_list
            .as_ref()
            .filter(|_| self.retry.limits().tool_refusals > 0)
        {
            self.arrival.parsed = list.whole.clone();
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

    /// The decision's view, with the hidden round in progress.
    fn view(&self) -> View {
        let (request, limits) = (&self.arrival.parsed.request, self.limits());
        let mut view = self.tool_loop.extend(
            self.decision.view.clone(),
            request.conversation.len(),
            !limits.model.needs_reasoning,
        );
        let lowered = limits.lowered_output(
            self.decision.tokens + self.tool_loop.tokens(),
            request.envelope.max_output,
        );
        view.max_output = lowered.filter(|_| self.arrival.mode != Mode::Count);
        let owed = self.lineage.alias.iter().map(|alias| Insertion {
            messages: alias.results.clone(),
            ..Insertion::default()
        });
        view.insertions.extend(owed);
        view
    }

    fn attempt(&self) -> Attempt {
        let (parsed, decision, has_begun) = (
            &self.arrival.parsed,
            &self.decision,
            self.tool_loop.has_begun(),
        );
        let request = &parsed.request;
        Attempt {
            api: request.api,
            input: decision.tokens + self.tool_loop.tokens(),
            max_output: self
                .view()
                .max_output
                .or(request.envelope.max_output)
                .unwrap_or(0),
            attachments: decision.attachments(request),
            is_scale_sample: decision.is_scale_sample(request),
            can_drop_tools: (!decision.view.tools.is_empty() || request.catalog.is_some())
                && !has_begun,
            has_client_tools: !request.envelope.tools.is_empty(),
            has_dropped_reasoning: decision.drops_reasoning(request)
                || (decision.view.stale_before > 0 && has_begun),
            has_added_system: decision.facts.is_some() && parsed.system.is_empty(),
        }
    }
}
