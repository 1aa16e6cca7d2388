//! Recorded requests through the engine, on the recording's own clock, priced by the forecast that the books use.

use std::sync::Arc;

use anyhow::{Context, Result};
use foldhash::{HashMap, HashSet};

use super::edits;
use super::recording::{History, Recorded, Recording};
use super::score::{Score, ToolUse};
use crate::config::Route;
use crate::cost::Tariff;
use crate::engine::economy::{NOTES_OUTPUT, NOTES_PROMPT};
use crate::engine::forecast::{Prompt, SUMMARY_TOKENS};
use crate::engine::limits::{Lesson, Limits, ModelProfile};
use crate::engine::overview::Notes;
use crate::engine::state::{Snapshot, StoredNotes};
use crate::engine::{self, Decision, schedule, turn};
use crate::jobs::warm;
use crate::model::{AskedCache, Conversation, Digest, Entry, Kind, Request, Usage};
use crate::proxy::deferral::Deferrals;
use crate::text::tokens::Tokens;
use crate::wire::read::Parsed;
use crate::wire::write::{self, Extras};

/// What the model reads again before an edit whose text has left, and what it writes to ask for that.
const READ_AGAIN: (Tokens, Tokens) = (1500, 60);
/// Between two requests whose times are not known, in milliseconds.
const USUAL_GAP: i64 = 1000;

/// One set of routes, over any number of recordings.
pub struct Simulation {
    routes: Vec<Route>,
    /// What each request left, by the history that it is filed under. A fork finds its parent's.
    turns: HashMap<Digest, Turn>,
    /// The calls that have been counted.
    seen: HashSet<Digest>,
    deferrals: Deferrals,
    pub tools: ToolUse,
}

#[derive(Clone)]
struct Turn {
    decision: Arc<Decision>,
    notes: Option<Arc<Notes>>,
    /// What the client alone sent, and where its latest compaction ended.
    alone: (Tokens, usize),
    awaits_tool: bool,
}

#[derive(Default)]
pub struct Outcome {
    pub score: Score,
    /// Tokens sent and forwarded, for each request.
    pub sizes: Vec<(Tokens, Tokens)>,
    /// The last request as forwarded, and its overview.
    pub last: String,
    pub overview: Option<String>,
}

/// One request, with all that is needed to play it.
struct Step<'a> {
    history: &'a History,
    /// Its body, with the tools that are forwarded.
    source: &'a Parsed,
    recorded: &'a Recorded,
    request: &'a Request,
    chain: &'a Arc<[Digest]>,
    reply: &'a [Entry],
    is_logged: bool,
}

impl Simulation {
    pub fn new(routes: Vec<Route>) -> Self {
        Self {
            routes,
            turns: HashMap::default(),
            seen: HashSet::default(),
            deferrals: Deferrals::default(),
            tools: ToolUse::default(),
        }
    }

    /// Plays the first `count` requests of a recording.
    pub fn replay(
        &mut self,
        recording: &Recording,
        count: usize,
        tick: impl Fn(),
    ) -> Result<Outcome> {
        // Only an agent's logs go on from each other.
        let seed = recording
            .agent
            .map_or_else(Digest::random, |agent| Digest::of([agent]));
        let (mut outcome, mut left) = (Outcome::default(), count);
        for (nth, history) in recording.histories.iter().enumerate() {
            let deferring = self.defer_tools(history, left);
            let source = deferring.as_ref().unwrap_or(&history.source);
            let (whole, is_logged) = (&source.request, recording.agent.is_some());
            let (chain, mut request) = (
                whole.conversation.chain(seed).into(),
                opening(whole, is_logged),
            );
            for recorded in history.requests.iter().take(left) {
                tick();
                left -= 1;
                // The last one is played in any case, so that it can be shown.
                let is_copy = recorded.call.id.is_some_and(|id| !self.seen.insert(id));
                if is_copy && left > 0 {
                    continue;
                }
                grow(&mut request, whole, recorded);
                // In a log of requests, the reply is in the next one.
                let next = recording
                    .histories
                    .get(nth + 1)
                    .filter(|_| recorded.length == whole.conversation.len());
                let answered = &next.unwrap_or(history).source.request.conversation;
                let reply = if answered.reply_starts_at(recorded.length) {
                    answered.reply_at(recorded.length)
                } else {
                    &[]
                };
                let step = Step {
                    history,
                    source,
                    recorded,
                    request: &request,
                    chain: &chain,
                    reply,
                    is_logged,
                };
                let mut copy = Score::default();
                let decision = self
                    .play(
                        &step,
                        if is_copy {
                            &mut copy
                        } else {
                            &mut outcome.score
                        },
                    )
                    .with_context(|| recording.name.clone())?;
                outcome.sizes.push((request.tokens, decision.tokens));
                if left == 0 {
                    outcome.last = step.written(&decision);
                    outcome.overview = decision
                        .view
                        .overview
                        .as_ref()
                        .map(|overview| overview.text.to_string());
                }
            }
        }
        Ok(outcome)
    }

    /// Notes the use of a large list of tools in at most `count` requests. Returns the body without it, where the
    /// route defers it.
    fn defer_tools(
        &mut self,
        History {
            source, requests, ..
        }: &History,
        count: usize,
    ) -> Option<Parsed> {
        let model = source.request.envelope.model.as_deref();
        let route = self
            .routes
            .iter()
            .find(|route| model.is_none_or(|model| route.serves(model)))?;
        let deferral = self
            .deferrals
            .read(Deferrals::key(source, route)?, source, route)?;
        let parts = source
            .request
            .conversation
            .entries
            .iter()
            .flat_map(|entry| &entry.measure.parts);
        let called: HashSet<&str> = parts.map(|part| &*part.name).collect();
        for tool in &deferral.catalog.tools {
            *self.tools.called.entry(tool.name.clone()).or_default() |=
                called.contains(&*tool.name);
        }
        self.tools.tokens += deferral.catalog.saved * requests.len().min(count);
        self.tools.is_deferred = route.engine.defers_tools;
        route.engine.defers_tools.then(|| deferral.apply(source))
    }

    fn play(&mut self, step: &Step<'_>, score: &mut Score) -> Result<Arc<Decision>> {
        let (
            Step {
                request,
                recorded,
                history,
                ..
            },
            model,
        ) = (step, step.request.envelope.model.as_deref());
        let route = self
            .routes
            .iter()
            .find(|route| model.is_none_or(|model| route.serves(model)))
            .context("no route serves its model")?;
        let (tariff, mut profile) = (route.tariff(model), ModelProfile::default());
        profile.learn(Lesson::Scale {
            counted: 1000,
            reported: (1000.0 * history.scale) as Tokens,
        });
        let limits = Limits::new(&route.engine, profile).priced(request, &tariff);
        let earlier = (1..=recorded.length)
            .rev()
            .filter(|_| request.conversation.settled() > 0)
            .find_map(|at| self.turns.get(&step.chain[at]));
        let mut notes = earlier
            .and_then(|turn| turn.notes.clone())
            .filter(|notes| notes.covers < recorded.length);
        let mut snapshot = Snapshot {
            chain: step.chain.clone(),
            notes: StoredNotes::Fetched(notes.clone()),
            ..Snapshot::default()
        };
        let now = recorded
            .call
            .time
            .unwrap_or(earlier.map_or(0, |turn| turn.decision.prefix.at) + USUAL_GAP);
        if let Some(Turn {
            decision,
            awaits_tool,
            ..
        }) = earlier
        {
            snapshot.checkpoint = decision
                .checkpoint
                .clone()
                .filter(|checkpoint| checkpoint.serves(request, step.chain));
            let prefix = snapshot.prefix.insert(decision.prefix);
            for at in
                warm::times(decision, *awaits_tool).filter(|at| route.keeps_warm() && *at < now)
            {
                (prefix.warmed_at, prefix.credit) =
                    (at, prefix.credit - decision.economy.price_of_ping() as i64);
                score.proxied.charge(&tariff, &again(decision, 0, 0), 1.0);
            }
        }
        let decision = engine::decide(request, &snapshot, &limits, now)
            .ok()
            .context("the notes were not fetched")?;
        let covered = notes.as_ref().map_or(0, |notes| notes.covers);
        if let Some(covers) = schedule::due(request, &decision, covered)
            .filter(|_| route.engine.writes_notes && decision.is_cut_near)
        {
            Arc::make_mut(notes.get_or_insert_default()).covers = covers;
            score
                .proxied
                .charge(&tariff, &again(&decision, NOTES_PROMPT, NOTES_OUTPUT), 1.0);
        }
        let alone = step.charge(&decision, earlier, &tariff, score);
        step.count_edits(&decision, &tariff, score);
        step.count_look_ups(&decision, &tariff, score);
        let awaits_tool = step.reply.iter().any(|entry| entry.measure.has(Kind::Call));
        // A run's last pause has no end.
        if route.keeps_warm()
            && history
                .requests
                .last()
                .is_some_and(|last| last.length == recorded.length)
            && step.is_logged
        {
            score.proxied.charge(
                &tariff,
                &again(&decision, 0, 0),
                warm::times(&decision, awaits_tool).count() as f64,
            );
        }
        let decision = Arc::new(decision);
        let kept = Arc::new(Decision {
            view: Default::default(),
            ..Decision::clone(&decision)
        });
        self.turns.insert(
            step.key(),
            Turn {
                decision: kept,
                notes,
                alone,
                awaits_tool,
            },
        );
        Ok(decision)
    }
}

impl Step<'_> {
    fn key(&self) -> Digest {
        self.chain[turn::depth(&self.request.conversation)]
    }

    fn written(&self, decision: &Decision) -> String {
        write::write(
            self.source,
            &decision.view,
            Extras {
                until: Some(self.recorded.length),
                ..Extras::default()
            },
        )
    }

    /// Adds the request to both sides. Returns [`Turn::alone`].
    fn charge(
        &self,
        decision: &Decision,
        earlier: Option<&Turn>,
        tariff: &Tariff,
        score: &mut Score,
    ) -> (Tokens, usize) {
        let (forecast, usage) = (&decision.forecast, self.recorded.call.usage.as_ref());
        let (mut alone, mut summary, mut stretch) = (
            forecast.alone,
            forecast.summary.map(|prompt| (prompt, SUMMARY_TOKENS)),
            0,
        );
        // A log says when its agent really compacted.
        if self.is_logged {
            let (own, before) = (
                self.history.own_compaction(self.recorded.length),
                earlier.map_or((0, 0), |turn| turn.alone),
            );
            let tokens = self
                .request
                .tokens
                .saturating_sub(own.map_or(0, |own| own.dropped));
            stretch = own.map_or(0, |own| own.replaced.end);
            let (is_cut, is_warm) = (
                earlier.is_some() && stretch > before.1,
                forecast.alone.cached > 0,
            );
            let shared = if is_cut {
                self.request.own_fixed_tokens()
            } else {
                before.0
            }
            .min(tokens);
            alone = Prompt {
                tokens,
                shared,
                cached: if is_warm { shared } else { 0 },
                is_cut,
                ..alone
            };
            let asking = Prompt {
                tokens: before.0,
                cached: before.0,
                ..Prompt::default()
            };
            summary = own
                .filter(|_| is_cut)
                .map(|own| (asking, own.summary_tokens));
        }
        let [direct, proxied] = forecast.compare(&alone, usage, &forecast.forwarded);
        let output = usage.map_or(0, |usage| usage.output);
        // Where a usage is too far from weir's count to be mirrored, it still says what was billed.
        let billed = usage.map_or(direct, |usage| Usage {
            output: 0,
            ..*usage
        });
        let correction = tariff.at(0).weighted(&billed) / tariff.at(0).weighted(&direct).max(1.0);
        score
            .direct
            .charge(tariff, &Usage { output, ..billed }, 1.0);
        score.proxied.charge(tariff, &proxied, correction);
        score.proxied.charge(
            tariff,
            &Usage {
                output,
                ..Usage::default()
            },
            1.0,
        );
        if let Some((prompt, output)) = summary {
            score
                .direct
                .charge(tariff, &forecast.expected(&prompt, output), 1.0);
            score.direct.compactions += 1;
        }
        score
            .direct
            .count((alone.tokens as f64 * self.history.scale) as Tokens);
        score
            .proxied
            .count((decision.tokens as f64 * self.history.scale) as Tokens);
        score.requests += 1;
        score.unpriced += usize::from(!tariff.is_priced);
        score.over += usize::from(decision.tokens > decision.budget);
        score.proxied.compactions += usize::from(decision.compaction.is_some());
        (alone.tokens, stretch)
    }

    /// The first call of a deferred tool follows a hidden round that loads it.
    fn count_look_ups(&self, decision: &Decision, tariff: &Tariff, score: &mut Score) {
        let Some(catalog) = &self.request.catalog else {
            return;
        };
        let names = |entries: &'_ [Entry]| -> HashSet<Box<str>> {
            entries
                .iter()
                .flat_map(|entry| &entry.measure.parts)
                .filter(|part| catalog.get(&part.name).is_some())
                .map(|part| part.name.clone())
                .collect()
        };
        let called = names(self.reply);
        let known = if called.is_empty() {
            HashSet::default()
        } else {
            names(&self.request.conversation.entries)
        };
        for tool in called
            .difference(&known)
            .filter_map(|name| catalog.get(name))
        {
            score
                .proxied
                .charge(tariff, &again(decision, tool.tokens, READ_AGAIN.1), 1.0);
        }
    }

    /// An edit whose text has left costs another call and another read. The agent's own are in its log already.
    fn count_edits(&self, decision: &Decision, tariff: &Tariff, score: &mut Score) {
        let (edited, entries) = (
            edits::edited_lines(self.reply),
            &self.request.conversation.entries,
        );
        if edited.is_empty() {
            return;
        }
        let within = |entries: &[Entry], line: &str| {
            entries.iter().rev().any(|entry| entry.raw.contains(line))
        };
        let (shown, own) = (
            self.written(decision),
            self.history.own_compaction(entries.len()),
        );
        let (all, lost) = edits::count(
            &edited,
            |line| within(entries, line),
            |line| shown.contains(line),
        );
        let was_seen = |line: &str| {
            own.is_none_or(|own| {
                own.replacement.contains(line) || within(&entries[own.replaced.end..], line)
            })
        };
        let own_lost = edits::count(&edited, |line| within(entries, line), was_seen).1;
        (
            score.edits,
            score.proxied.blind_edits,
            score.direct.blind_edits,
        ) = (
            score.edits + all,
            score.proxied.blind_edits + lost,
            score.direct.blind_edits + own_lost,
        );
        score.proxied.charge(
            tariff,
            &again(decision, READ_AGAIN.0, READ_AGAIN.1),
            f64::from(u8::from(lost > own_lost)),
        );
    }
}

/// A call that repeats a request while it is cached, with `more` at its end.
fn again(decision: &Decision, more: Tokens, output: Tokens) -> Usage {
    decision.forecast.expected(
        &Prompt {
            tokens: decision.tokens + more,
            cached: decision.tokens,
            ..Prompt::default()
        },
        output,
    )
}

/// `whole` without its messages. A log's system prompt is only a stand-in, which does not count as changed.
fn opening(whole: &Request, is_logged: bool) -> Request {
    let outside = whole.tokens - whole.conversation.tokens(0..whole.conversation.len());
    let digest = |own: Digest| if is_logged { Digest::default() } else { own };
    Request {
        envelope: whole.envelope.clone(),
        conversation: Conversation {
            entries: Vec::new(),
        },
        fixed_messages: Vec::new(),
        fixed_tokens: outside - (whole.own_fixed_tokens() - whole.fixed_tokens),
        tokens: outside,
        catalog: whole.catalog.clone(),
        system_digest: digest(whole.system_digest),
        fixed_digest: digest(whole.fixed_digest),
        ..*whole
    }
}

/// Adds what the next request has more, so that no message is read twice.
fn grow(request: &mut Request, whole: &Request, Recorded { length, call }: &Recorded) {
    let inside = |request: &Request| {
        request
            .fixed_messages
            .iter()
            .map(|at| request.conversation.entries[*at].measure.tokens)
            .sum::<Tokens>()
    };
    let (known, outside) = (
        request.conversation.len(),
        request.fixed_tokens - inside(request),
    );
    let new = known..known.max(*length);
    request.tokens += whole.conversation.tokens(new.clone());
    request
        .conversation
        .entries
        .extend(whole.conversation.entries[new].iter().map(Entry::undecoded));
    request.fixed_messages = request.conversation.fixed();
    request.fixed_tokens = outside + inside(request);
    request.envelope.model = call.model.clone().or(request.envelope.model.take());
    if let Some(usage) = call.usage.filter(|usage| usage.written > 0) {
        let is_dearer = usage.written_for_long > 0;
        request.cache = AskedCache {
            lifetime: is_dearer.then_some(std::time::Duration::from_hours(1)),
            is_dearer,
        };
    }
}
