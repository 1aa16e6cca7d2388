//! Calls the writer on an assignment, and stores the notes after each answer.

use futures_util::future::join_all;

use super::PURPOSE;
use super::assignment::{Assignment, CachedCall};
use crate::engine::overview::transcript::Group;
use crate::engine::overview::{Answer, Notes, prompt};
use crate::jobs::Caller;
use crate::jobs::caller::Failure;
use crate::state::notes as stored;
use crate::text::tokens::{self, Tokens};

/// Transcripts that are sent side by side. More are done sooner, but none of them sees the others'
/// notes.
const GROUPS_AT_ONCE: usize = 3;

pub async fn write(caller: &Caller, mut assignment: Assignment) -> Result<(), Failure> {
    let uncached = std::mem::take(&mut assignment.uncached);
    let cached = std::mem::take(&mut assignment.cached);
    if uncached.is_empty() && cached.is_empty() {
        return Err(Failure::Refused);
    }
    from_transcripts(caller, &mut assignment, &uncached).await?;
    if let Some(call) = assignment.cached_call.take() {
        match from_the_cache(caller, &mut assignment, &call).await {
            // A transcript has no tools, and no fields that the upstream could refuse.
            Err(Failure::Refused | Failure::ToolCall) => {}
            outcome => return outcome,
        }
    }
    from_transcripts(caller, &mut assignment, &cached).await
}

async fn from_the_cache(
    caller: &Caller,
    assignment: &mut Assignment,
    call: &CachedCall,
) -> Result<(), Failure> {
    let instruction =
        prompt_for(caller, assignment).after_history(&call.previewed_outputs, call.spare);
    let input = call.tokens + tokens::count(&instruction);
    let text = caller
        .ask(PURPOSE, call.template.fill(&instruction), input)
        .await?;
    let answer = accept(&text, caller, &assignment.notes, call.source)?;
    assignment.notes.merge(&answer);
    assignment.notes.bound_to = call.bound_to;
    save(caller, assignment, call.covers);
    Ok(())
}

async fn from_transcripts(
    caller: &Caller,
    assignment: &mut Assignment,
    groups: &[Group],
) -> Result<(), Failure> {
    for wave in groups.chunks(GROUPS_AT_ONCE) {
        let prompts: Vec<String> = wave
            .iter()
            .map(|group| {
                prompt_for(caller, assignment)
                    .with_transcript(&group.text, assignment.listing_limit)
            })
            .collect();
        let texts = join_all(prompts.iter().map(|prompt| caller.prompt(PURPOSE, prompt))).await;
        let shown = assignment.notes.clone();
        for (nth, (group, text)) in wave.iter().zip(texts).enumerate() {
            let source = tokens::count(&group.text) + shown.tokens();
            let mut answer = accept(&text?, caller, &shown, source)?;
            if nth > 0 {
                answer.keep_what_it_has_not_seen();
            }
            assignment.notes.merge(&answer);
            if groups.len() > 1 {
                assignment.notes.add_to_timeline(group.pointer.clone());
            }
            save(caller, assignment, group.messages.end);
        }
    }
    Ok(())
}

fn prompt_for<'a>(caller: &'a Caller, assignment: &'a Assignment) -> prompt::WriterPrompt<'a> {
    prompt::WriterPrompt {
        instructions: &caller.route.overview_prompt,
        notes: &assignment.notes,
        notes_limit: assignment.notes_limit,
    }
}

/// An answer counts if it is in the format, and shorter than its `source`.
fn accept(text: &str, caller: &Caller, shown: &Notes, source: Tokens) -> Result<Answer, Failure> {
    if tokens::count(text) >= source {
        return Err(Failure::Unusable);
    }
    Answer::parse(text, &caller.route.overview_prompt, shown).ok_or(Failure::Unusable)
}

fn save(caller: &Caller, assignment: &mut Assignment, covers: usize) {
    assignment.notes.covers = covers;
    stored::put(
        &caller.jobs.store,
        &caller.origin,
        assignment.chain[covers],
        assignment.notes.clone(),
    );
}
