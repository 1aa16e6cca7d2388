//! What a call leaves once the upstream has accepted it: its count, its lessons, its state and its jobs.

use super::{Arrival, Exchange};
use crate::config::OverviewMode;
use crate::engine::{Mode, turn};
use crate::jobs;
use crate::proxy::control::Latest;
use crate::proxy::{identity, summary};
use crate::state::{ancestry, archive, shown};
use crate::telemetry::account::Account;
use crate::telemetry::report::{Call, Report};

impl Exchange {
    pub(super) async fn commit(&mut self, report: &mut Report) {
        self.count_call(report);
        let lessons = self.retry.passed();
        if !lessons.is_empty() {
            self.proxy.store.models.learn(self.model_key, lessons);
        }
        if std::mem::replace(&mut self.is_committed, true) || !self.arrival.mode.leaves_state() {
            return;
        }
        if self.arrival.mode == Mode::Shape {
            self.keep_for_people();
        }
        let Self {
            proxy,
            arrival:
                Arrival {
                    route,
                    parsed,
                    mode,
                    ..
                },
            lineage,
            decision,
            ..
        } = self;
        if decision.has_newer_notes_than(lineage.snapshot.checkpoint.as_deref()) {
            proxy
                .jobs
                .notes_were_used(route, &lineage.origin.owner.tenant);
        }
        lineage
            .commit(&proxy.store, &parsed.request, decision, *mode)
            .await;
        if route.serves_one_program && *mode == Mode::Shape {
            proxy.control.note(Latest {
                origin: lineage.origin.clone(),
                parsed: parsed.clone(),
                decision: decision.clone(),
                turn: lineage.snapshot.chain[turn::depth(&parsed.request.conversation)],
            });
        }
        report.file(summary::activity(route, *mode, parsed, lineage, decision));
        if !self.tool_loop.has_begun() && *mode == Mode::Shape {
            self.memory()
                .inspect(|memory| memory.note_shown(&self.decision.view.additions));
            self.start_jobs();
        }
    }

    fn count_call(&self, report: &mut Report) {
        let Self {
            proxy,
            arrival:
                Arrival {
                    route,
                    parsed,
                    mode,
                    ..
                },
            lineage,
            decision,
            ..
        } = self;
        let (request, tokens) = (&parsed.request, decision.tokens + self.tool_loop.tokens());
        if !self.tool_loop.has_begun() {
            let account = Account {
                tariff: self.tariff.clone(),
                forecast: decision.forecast,
                received: request.tokens,
                is_observed: mode.is_observed(),
                lacks_notes: mode.is_observed()
                    && decision.compaction.is_some()
                    && route.overview() == OverviewMode::Model,
                place: proxy.outlines.first_difference(
                    parsed,
                    lineage.snapshot.prefix.as_ref(),
                    &decision.forecast,
                ),
                calls: Vec::new(),
            };
            report.charge_to(&lineage.origin, account);
            self.book_tools();
        }
        report.count_call(Call {
            tokens,
            compaction: decision.compaction.map(|cause| cause.name()),
            sample_of: (mode.changes_request() && decision.is_scale_sample(request))
                .then_some(self.model_key),
        });
        if mode.changes_request() {
            proxy.jobs.earn(route, &lineage.origin.owner.tenant, tokens);
        }
    }

    /// What the dashboard shows of it.
    fn keep_for_people(&self) {
        let Self {
            proxy,
            arrival: Arrival { route, parsed, .. },
            lineage,
            decision,
            ..
        } = self;
        let shows_news = lineage.shows_news(decision);
        if route.archive
            && decision.view.leaves_out_anything()
            && lineage.snapshot.erased.is_absent()
        {
            // A conversation that takes up another's checkpoint holds those originals too.
            let before = lineage
                .snapshot
                .checkpoint
                .as_ref()
                .filter(|_| lineage.known_messages() > 0);
            let gone = before
                .map(|checkpoint| checkpoint.gone.clone())
                .unwrap_or_default();
            let seen = if decision.compaction.is_some() {
                0
            } else {
                lineage.known_messages()
            };
            archive::put(
                &proxy.store,
                &lineage.origin,
                &parsed.request,
                &decision.view,
                &gone,
                seen,
            );
            if let Some(run) = identity::run_of(&self.arrival.target.headers).filter(|_| shows_news)
            {
                ancestry::leave_to_run(&proxy.store, lineage, run);
            }
        }
        if shows_news {
            shown::put(
                &proxy.store,
                &lineage.origin,
                &parsed.request,
                decision,
                route.archive,
            );
        }
    }

    fn start_jobs(&self) {
        let Self {
            proxy,
            arrival,
            lineage,
            decision,
            ..
        } = self;
        let (settings, trigger) = (&arrival.route.engine, || {
            arrival.trigger(lineage, &self.limits())
        });
        // A structured request cannot read the cache for a job, so it leaves that to its plain twin.
        let has_twin =
            arrival.parsed.request.envelope.wants_structure && lineage.has_plain_requests();
        if settings.writes_notes && decision.is_cut_near && !decision.has_no_room && !has_twin {
            jobs::notes::start_if_due(&proxy.jobs, &trigger(), decision);
        }
        if arrival.route.keeps_warm() {
            jobs::warm::start(
                &proxy.jobs,
                trigger(),
                decision.clone(),
                self.awaits_tool.clone(),
            );
        }
        if settings.learns_facts
            && lineage.snapshot.has_user
            && !arrival.is_side_request()
            && arrival.may_call_writer()
        {
            jobs::facts::start(&proxy.jobs, trigger(), decision.compaction.is_some());
        }
    }
}
