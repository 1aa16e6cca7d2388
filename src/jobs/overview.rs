//! The job that brings the written overview up to date before a compaction needs it.

use std::sync::Arc;

use futures_util::future::join_all;

use super::caller::Failure;
use super::{Context, Kind, leased, spawn};
use crate::app::App;
use crate::config::Route;
use crate::engine::overview::{Answer, Written, prompt, transcript};
use crate::engine::plan::Plan;
use crate::model::Digest;
use crate::state::{Origin, Record};
use crate::text::tokens::{self, Tokens};
use crate::wire::read::Request;
use crate::wire::write::{self, Additions, Piece};

const PURPOSE: &str = "overview";
/// A job is worth its cost once this share of the room has not been seen by a writer.
const LEAST_NEWS: f64 = 0.25;
/// Older history than this many groups hold is left to the extracted overview.
const MOST_GROUPS: usize = 24;
const GROUPS_AT_ONCE: usize = 3;
const MOST_LOOKUPS: usize = 256;
/// Every model takes the first as an output limit. A client's higher one is known to be taken, and leaves room to reason.
const OUTPUT_LIMITS: (Tokens, Tokens) = (4096, 16_384);

impl Record for Written {
    const KIND: &'static str = "written";

    fn weight(&self) -> usize {
        self.bytes()
    }
}

/// A request as it was just forwarded.
pub struct Occasion<'a> {
    pub plan: &'a Plan,
    pub tokens: Tokens,
    pub room: Tokens,
    pub system_varies: bool,
}

impl Occasion<'_> {
    /// At the writing mark, or where a cut removed much that no writer saw.
    pub fn is_due(&self, app: &App, route: &Route, request: &Request, origin: &Origin) -> bool {
        let is_at_mark = self.plan.tokens >= route.compaction.write_at.of(self.room);
        let until = if is_at_mark { request.conversation.len() } else { self.plan.cut().resume };
        let is_news = |from: usize| {
            from < until
                && transcript::weight(&request.conversation, from..until) as f64 >= LEAST_NEWS * self.room as f64
        };
        let covered = self.in_use().map_or(0, |written| written.covers);
        covered < until && is_news(app.jobs.attempted.get(&origin.conversation).unwrap_or(0).max(covered))
    }

    fn in_use(&self) -> Option<&Written> {
        self.plan.checkpoint.as_ref()?.written.as_ref()
    }
}

/// `forwarded` lets the job ride the provider's prompt cache.
pub fn start(context: Context, occasion: &Occasion<'_>, forwarded: (&[Piece<'_>], Additions<'_>)) {
    let (envelope, route) = (&context.request.envelope, &context.caller.route);
    let is_bound = context.caller.origin.owner.user.is_empty();
    let can_ride = route.writer.model.is_none()
        && route.writer.upstream.is_none()
        && !(envelope.has_hosted_tools || envelope.forces_tool || envelope.wants_structure)
        && !(is_bound && occasion.system_varies);
    let ride = || {
        let spare = context.budget.checked_sub(occasion.tokens)?;
        let instruction = prompt::riding(&route.overview_prompt, &context.request.conversation, occasion.plan, spare)?;
        let max_output = Some(output_limit(&context, occasion.tokens + tokens::count(&instruction)));
        let additions = Additions { instruction: Some(&instruction), max_output, ..forwarded.1 };
        Some(write::write(&context.request, forwarded.0, &additions))
    };
    let riding = can_ride.then(|| tokio::task::block_in_place(ride)).flatten();
    launch(context, occasion.in_use().cloned().map(Arc::new), riding, (occasion.room as f64 * LEAST_NEWS) as Tokens);
}

/// The newest written overview. Where the route allows it, and `may_start`, this waits for a newer one.
pub async fn for_compaction(context: Context, in_use: Option<Arc<Written>>, may_start: bool) -> Option<Arc<Written>> {
    let (caller, wait) = (context.caller.clone(), context.caller.route.writer.wait.0);
    let found = newest(&context, in_use.as_deref()).await;
    let done = || caller.app.jobs.done(Kind::Overview, &caller.origin.conversation);
    if wait.is_zero() || !may_start || (found.is_some() && done().is_none()) {
        return found.or(in_use);
    }
    launch(context.clone(), in_use.clone(), None, 0);
    if let Some(done) = done() {
        let _ = tokio::time::timeout(wait, done.cancelled()).await;
    }
    newest(&context, in_use.as_deref()).await.or(in_use)
}

fn launch(context: Context, in_use: Option<Arc<Written>>, riding: Option<String>, least_news: Tokens) {
    let (caller, length) = (context.caller.clone(), context.request.conversation.len());
    let attempted = caller.app.jobs.attempted.clone();
    let conversation = caller.origin.conversation.clone();
    spawn(&caller, Kind::Overview, async move {
        let job = async {
            let found = newest(&context, in_use.as_deref()).await;
            let covered = found.as_ref().map_or(0, |written| written.covers);
            if transcript::weight(&context.request.conversation, covered..length) < least_news.max(1) {
                return attempted.insert(conversation, covered);
            }
            attempted.insert(conversation, length);
            let base = found.or(in_use).map(Arc::unwrap_or_clone).unwrap_or_default();
            let outcome = write_overview(&context, base, riding).await;
            context.caller.app.metrics.count_job(PURPOSE, outcome.err().map_or("done", Failure::name));
            if let Err(failure) = outcome {
                tracing::warn!(
                    conversation = context.caller.origin.conversation,
                    cause = failure.name(),
                    "no overview was written; the extracted one stands in"
                );
            }
        };
        leased(&context.caller, PURPOSE, job).await;
    });
}

async fn write_overview(context: &Context, mut written: Written, riding: Option<String>) -> Result<(), Failure> {
    let Context { caller, request, .. } = context;
    let (conversation, instructions) = (&request.conversation, &caller.route.overview_prompt);
    let accept = |text: &str, source: Tokens| {
        Answer::parse(text, instructions).filter(|_| tokens::count(text) < source).ok_or(Failure::Unusable)
    };
    if let Some(body) = riding {
        match caller.ask(PURPOSE, body).await {
            Ok(text) => {
                written.merge(&accept(&text, conversation.tokens(0..conversation.len()).min(context.budget / 2))?);
                written.bound_to = caller.origin.owner.binding(request.system_digest);
                save(context, &mut written, conversation.len());
                return Ok(());
            }
            Err(Failure::Refused | Failure::ToolCall) => {}
            Err(failure) => return Err(failure),
        }
    }
    let notes_limit = context.budget / 5;
    let range = written.covers..conversation.len();
    let beside = |notes: Tokens| context.budget.saturating_sub(notes + tokens::count(instructions) + 200);
    // The notes grow from one wave of groups to the next, so only a single group can go by their present size.
    let alone = beside(tokens::count(&written.render(notes_limit, notes_limit)));
    let group_limit =
        if transcript::weight(conversation, range.clone()) <= alone { alone } else { beside(notes_limit) };
    if group_limit < 100 {
        return Err(Failure::Refused);
    }
    let groups =
        caller.app.compute(request.size, || transcript::groups(conversation, range, group_limit, MOST_GROUPS)).await;
    for wave in groups.chunks(GROUPS_AT_ONCE) {
        let prompts: Vec<String> =
            wave.iter().map(|group| prompt::plain(instructions, &written, notes_limit, &group.text)).collect();
        let answers = join_all(
            prompts
                .iter()
                .map(|text| caller.prompt(PURPOSE, text, output_limit(context, context.budget).min(OUTPUT_LIMITS.0))),
        )
        .await;
        let notes_tokens = tokens::count(&written.render(notes_limit, notes_limit));
        for (nth, (group, answer)) in wave.iter().zip(answers).enumerate() {
            let mut answer = accept(&answer?, tokens::count(&group.text) + notes_tokens)?;
            if nth > 0 {
                answer.keep_what_it_has_not_seen();
            }
            written.merge(&answer);
            if groups.len() > 1 {
                written.add_to_timeline(group.pointer(conversation));
            }
            save(context, &mut written, group.messages.end);
        }
    }
    Ok(())
}

fn output_limit(context: &Context, input: Tokens) -> Tokens {
    let limit = context.request.envelope.max_output.unwrap_or(0).clamp(OUTPUT_LIMITS.0, OUTPUT_LIMITS.1);
    context.allowance.lowered_output(input, Some(limit)).unwrap_or(limit)
}

fn save(context: &Context, written: &mut Written, covers: usize) {
    written.covers = covers;
    context.caller.app.store.put(
        &context.caller.origin,
        key(context.chain[covers], written.bound_to),
        Arc::new(written.clone()),
    );
}

/// Of every message that the writer saw, and of the system prompt where that is all that tells people apart.
fn key(history: Digest, bound_to: Option<Digest>) -> Digest {
    history.then(bound_to.unwrap_or_default()).with("written")
}

/// The stored overview that covers most of this history, if it covers more than `in_use`.
async fn newest(context: &Context, in_use: Option<&Written>) -> Option<Arc<Written>> {
    let bindings: &[_] = if context.caller.origin.owner.user.is_empty() {
        &[Some(context.request.system_digest), None]
    } else {
        &[None]
    };
    let lengths = context
        .request
        .conversation
        .request_lengths()
        .take_while(|length| *length > in_use.map_or(0, |written| written.covers));
    let keys: Vec<Digest> = lengths
        .take(MOST_LOOKUPS)
        .flat_map(|length| bindings.iter().map(move |bound_to| key(context.chain[length], *bound_to)))
        .collect();
    context.caller.app.store.first(&keys).await.map(|(_, written)| written)
}
