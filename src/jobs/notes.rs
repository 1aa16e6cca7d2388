//! The job that brings the notes up to date before a compaction needs them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use moka::sync::Cache;
use tokio_util::sync::CancellationToken;

use super::caller::Failure;
use super::spend::DueJob;
use super::{Caller, Jobs, Kind, Trigger};
use crate::engine::limits::Limits;
use crate::engine::overview::transcript::{self, Group};
use crate::engine::overview::{self, Answer, Notes, prompt};
use crate::engine::{Decision, schedule};
use crate::model::{Digest, View};
use crate::state::notes as stored;
use crate::text::tokens::{self, Tokens};
use crate::wire::write::Template;

pub const PURPOSE: &str = "overview";
/// Older history than this many groups hold is left to the extracted overview.
const MOST_GROUPS: usize = 24;
const GROUPS_AT_ONCE: usize = 3;
const MOST_LOOKUPS: usize = 384;
/// What a transcript's prompt takes beside its instructions, the notes and the history.
const PROMPT_FRAME: Tokens = 300;

/// The histories that a job has taken on lately, each with a token that is cancelled when that job ends.
/// They go by hash and not by conversation, so that the forks of one history share a job.
pub struct Attempts(Cache<Digest, CancellationToken>);

impl Default for Attempts {
    fn default() -> Self {
        Self(
            Cache::builder()
                .max_capacity(20_000)
                .time_to_idle(Duration::from_secs(3600))
                .build(),
        )
    }
}

impl Attempts {
    /// The deepest on this history, with the number of messages that it took on.
    fn latest(&self, trigger: &Trigger) -> Option<(usize, CancellationToken)> {
        let borders = schedule::borders(&trigger.parsed.request.conversation);
        borders
            .take(MOST_LOOKUPS)
            .find_map(|length| Some((length, self.0.get(&Self::key(trigger, length))?)))
    }

    fn key(trigger: &Trigger, length: usize) -> Digest {
        let binding = trigger
            .snapshot
            .binding(&trigger.parsed.request)
            .filter(|_| !fixed_part_varies(trigger));
        trigger.snapshot.chain[length].then(binding.unwrap_or_default())
    }
}

/// All that a job needs of its request.
struct Brief {
    notes: Notes,
    /// What the notes may take in an overview, and in a transcript's prompt.
    notes_limit: Tokens,
    listing_limit: Tokens,
    chain: Arc<[Digest]>,
    /// The history that no call can read from the provider's cache, oldest first.
    uncached: Vec<Group>,
    /// The rest, in case the cached call fails.
    cached: Vec<Group>,
    cached_call: Option<CachedCall>,
}

impl Brief {
    fn prompt<'a>(&'a self, caller: &'a Caller) -> prompt::Brief<'a> {
        prompt::Brief {
            instructions: &caller.route.overview_prompt,
            notes: &self.notes,
            notes_limit: self.notes_limit,
        }
    }
}

/// The forwarded request with an instruction at its end, which reads the history from the provider's cache.
struct CachedCall {
    template: Template,
    covers: usize,
    /// Its input without the instruction, at most.
    tokens: Tokens,
    /// What the budget leaves for the instruction.
    spare: Tokens,
    previewed_outputs: String,
    /// An answer must be shorter than this.
    source: Tokens,
    bound_to: Option<Digest>,
}

/// Starts a job if one is due for a request that was just forwarded.
pub fn start_if_due(jobs: &Arc<Jobs>, trigger: &Trigger, decision: &Decision) {
    let request = &trigger.parsed.request;
    let covered = match jobs.attempts.latest(trigger) {
        Some((length, done)) if done.is_cancelled() => length,
        Some(_) => request.conversation.len(),
        None => 0,
    };
    if let Some(covers) = schedule::due(request, decision, covered) {
        launch(jobs, trigger.clone(), covers, Some(decision.clone()));
    }
}

/// The newest notes. Where the route allows it, this waits for newer ones.
pub async fn for_compaction(
    jobs: &Arc<Jobs>,
    trigger: &Trigger,
    may_wait: bool,
) -> Option<Arc<Notes>> {
    let (request, snapshot, wait) = (
        &trigger.parsed.request,
        &trigger.snapshot,
        trigger.route.writer.wait.0,
    );
    let in_use = snapshot
        .checkpoint
        .as_ref()
        .and_then(|checkpoint| checkpoint.notes.as_ref());
    if !trigger.route.engine.writes_notes {
        return in_use.cloned().map(Arc::new);
    }
    let found = stored::newest(&jobs.store, request, snapshot).await;
    let is_newer = found.as_ref().map(|notes| notes.covers) > in_use.map(|notes| notes.covers);
    let running = || {
        jobs.attempts
            .latest(trigger)
            .map(|(_, done)| done)
            .filter(|done| !done.is_cancelled())
    };
    if wait.is_zero() || !may_wait || (is_newer && running().is_none()) {
        return found;
    }
    if running().is_none() {
        launch(
            jobs,
            trigger.clone(),
            schedule::reach(&request.conversation),
            None,
        );
    }
    if let Some(done) = running() {
        let _ = tokio::time::timeout(wait, done.cancelled()).await;
    }
    stored::newest(&jobs.store, request, snapshot).await
}

fn launch(jobs: &Arc<Jobs>, trigger: Trigger, covers: usize, forwarded: Option<Decision>) {
    let (caller, key, done) = (
        Caller::new(jobs, &trigger),
        Attempts::key(&trigger, covers),
        CancellationToken::new(),
    );
    if !jobs
        .attempts
        .0
        .entry(key)
        .or_insert(done.clone())
        .is_fresh()
    {
        return;
    }
    let tokens = forwarded.as_ref().map_or(0, |decision| decision.tokens);
    let due = DueJob {
        writer: caller.writer(),
        tokens,
        is_growing: trigger.is_growing,
    };
    let (origin, ends) = (trigger.origin.clone(), done.drop_guard());
    if let Err(skip) = caller.account.admit(due, Instant::now()) {
        jobs.telemetry
            .metrics
            .count_skipped_job(PURPOSE, skip.name());
        return jobs.attempts.0.invalidate(&key);
    }
    let is_started = jobs.spawn(&origin, Kind::Notes, async move {
        let (jobs, _ends) = (&caller.jobs, ends);
        let job = async {
            let brief = prepare(&caller, trigger, covers, forwarded).await?;
            Some(write(&caller, brief).await)
        };
        let Some(outcome) = jobs.leased(&caller.origin, PURPOSE, job).await.flatten() else {
            return jobs.attempts.0.invalidate(&key);
        };
        caller.count_job(PURPOSE, outcome.err());
        if !matches!(
            outcome,
            Err(Failure::Unavailable(_) | Failure::OverAllowance | Failure::Erased)
        ) {
            caller
                .account
                .judge(due.writer, outcome.is_ok(), Instant::now());
        }
        if let Err(failure) = outcome {
            let (conversation, cause) = (&caller.origin.conversation, failure.cause());
            tracing::warn!(
                conversation,
                cause,
                "no notes were written; the extracted overview stands in"
            );
        }
    });
    if !is_started {
        jobs.attempts.0.invalidate(&key);
    }
}

/// Takes what the job needs, and lets go of the request. `None` where another job has done the work.
async fn prepare(
    caller: &Caller,
    trigger: Trigger,
    covers: usize,
    forwarded: Option<Decision>,
) -> Option<Brief> {
    let (jobs, request, budget) = (&caller.jobs, &trigger.parsed.request, trigger.budget());
    let notes = stored::newest(&jobs.store, request, &trigger.snapshot)
        .await
        .map(Arc::unwrap_or_clone)
        .unwrap_or_default();
    let least_news = forwarded
        .as_ref()
        .map_or(1, |decision| schedule::least_news(decision, notes.covers));
    if !schedule::is_news(&request.conversation, notes.covers, covers, least_news) {
        let done = CancellationToken::new();
        done.cancel();
        jobs.attempts
            .0
            .insert(Attempts::key(&trigger, notes.covers), done);
        return None;
    }
    let brief = || {
        let base = Limits::new(&trigger.route.engine, trigger.model)
            .base(budget.saturating_sub(request.fixed_tokens));
        let base = forwarded.as_ref().map_or(base, |decision| decision.base);
        let (notes_limit, listing_limit) = (
            overview::notes_limit(&trigger.route.engine.compaction, base),
            budget / 5,
        );
        let cached_call = forwarded
            .as_ref()
            .and_then(|decision| cached_call(caller, &trigger, decision, &notes, covers));
        let cached_from = forwarded
            .as_ref()
            .filter(|_| cached_call.is_some())
            .map_or(covers, |decision| decision.view.gone.end());
        let cached_from = cached_from.max(notes.covers);
        let groups = |messages: std::ops::Range<usize>| {
            let beside = |notes: Tokens| {
                budget.saturating_sub(
                    notes + tokens::count(&caller.route.overview_prompt) + PROMPT_FRAME,
                )
            };
            // The notes grow from one call to the next, so only a single group can go by their present size.
            let alone = beside(tokens::count(&notes.numbered(listing_limit)));
            let is_alone = messages.start == notes.covers
                && transcript::weight(&request.conversation, messages.clone()) <= alone;
            transcript::groups(
                &request.conversation,
                messages,
                if is_alone {
                    alone
                } else {
                    beside(listing_limit)
                },
                MOST_GROUPS,
            )
        };
        // Sending again what left without notes would cost most of what its cut saved. The writer sees its overview.
        let is_left_to_the_overview =
            cached_call.is_some() && trigger.route.engine.policy.cuts_by_price();
        let uncached = if is_left_to_the_overview {
            Vec::new()
        } else {
            groups(notes.covers..cached_from)
        };
        let cached = groups(cached_from..covers);
        Brief {
            notes: notes.clone(),
            notes_limit,
            listing_limit,
            chain: trigger.snapshot.chain.clone(),
            uncached,
            cached,
            cached_call,
        }
    };
    Some(jobs.cpu.run(trigger.parsed.size, brief).await)
}

fn cached_call(
    caller: &Caller,
    trigger: &Trigger,
    decision: &Decision,
    notes: &Notes,
    covers: usize,
) -> Option<CachedCall> {
    let (route, request) = (&trigger.route, &trigger.parsed.request);
    let (envelope, conversation, bound_to) = (
        &request.envelope,
        &request.conversation,
        trigger.snapshot.binding(request),
    );
    let is_same_call = route.writer.model.is_none()
        && route.writer.upstream.is_none()
        && !(envelope.has_hosted_tools || envelope.forces_tool || envelope.wants_structure);
    // Notes that are bound to a fixed part which keeps changing would never be found again.
    let would_be_found = bound_to.is_none() || !fixed_part_varies(trigger);
    if !is_same_call || !would_be_found || covers <= decision.view.gone.end() + 1 {
        return None;
    }
    let spare = decision.budget.checked_sub(decision.tokens)?;
    let for_outputs = spare
        .checked_sub(tokens::count(&route.overview_prompt) + PROMPT_FRAME / 2)?
        .saturating_sub(notes.tokens() * 5 / 4)
        / 2;
    let view = View {
        max_output: Some(caller.output_limit(decision.budget)),
        ..decision.view.clone()
    };
    Some(CachedCall {
        template: Template::new(&trigger.parsed, &view, covers, route.cache_markers)?,
        covers,
        tokens: decision.tokens,
        spare,
        previewed_outputs: prompt::previewed_outputs(
            conversation,
            &view,
            notes.covers..covers,
            for_outputs,
        ),
        source: conversation.tokens(0..covers).min(decision.budget / 2),
        bound_to,
    })
}

async fn write(caller: &Caller, mut brief: Brief) -> Result<(), Failure> {
    let (uncached, cached) = (
        std::mem::take(&mut brief.uncached),
        std::mem::take(&mut brief.cached),
    );
    if uncached.is_empty() && cached.is_empty() {
        return Err(Failure::Refused);
    }
    write_from_transcript(caller, &mut brief, &uncached).await?;
    if let Some(call) = brief.cached_call.take() {
        let instruction = brief
            .prompt(caller)
            .after_history(&call.previewed_outputs, call.spare);
        match caller
            .ask(
                PURPOSE,
                call.template.fill(&instruction),
                call.tokens + tokens::count(&instruction),
            )
            .await
        {
            Ok(text) => {
                brief
                    .notes
                    .merge(&accept(&text, caller, &brief.notes, call.source)?);
                brief.notes.bound_to = call.bound_to;
                save(caller, &mut brief, call.covers);
                return Ok(());
            }
            Err(Failure::Refused | Failure::ToolCall) => {}
            Err(failure) => return Err(failure),
        }
    }
    write_from_transcript(caller, &mut brief, &cached).await
}

async fn write_from_transcript(
    caller: &Caller,
    brief: &mut Brief,
    groups: &[Group],
) -> Result<(), Failure> {
    for wave in groups.chunks(GROUPS_AT_ONCE) {
        let prompts: Vec<String> = wave
            .iter()
            .map(|group| {
                brief
                    .prompt(caller)
                    .with_transcript(&group.text, brief.listing_limit)
            })
            .collect();
        let answers = join_all(prompts.iter().map(|text| caller.prompt(PURPOSE, text))).await;
        let shown = brief.notes.clone();
        for (nth, (group, answer)) in wave.iter().zip(answers).enumerate() {
            let mut answer = accept(
                &answer?,
                caller,
                &shown,
                tokens::count(&group.text) + shown.tokens(),
            )?;
            if nth > 0 {
                answer.keep_what_it_has_not_seen();
            }
            brief.notes.merge(&answer);
            if groups.len() > 1 {
                brief.notes.add_to_timeline(group.pointer.clone());
            }
            save(caller, brief, group.messages.end);
        }
    }
    Ok(())
}

/// An answer counts if it is in the format, and shorter than its `source`.
fn accept(text: &str, caller: &Caller, shown: &Notes, source: Tokens) -> Result<Answer, Failure> {
    Answer::parse(text, &caller.route.overview_prompt, shown)
        .filter(|_| tokens::count(text) < source)
        .ok_or(Failure::Unusable)
}

fn save(caller: &Caller, brief: &mut Brief, covers: usize) {
    brief.notes.covers = covers;
    stored::put(
        &caller.jobs.store,
        &caller.origin,
        brief.chain[covers],
        brief.notes.clone(),
    );
}

fn fixed_part_varies(trigger: &Trigger) -> bool {
    trigger
        .snapshot
        .prefix
        .is_some_and(|prefix| prefix.fixed_part_varies)
}
