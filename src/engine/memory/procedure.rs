//! A how-to from a run that reached its goal: the user's request, and the assistant's own calls.
//!
//! Of a tool's output, only whether the call worked is used, so no output can write to memory.

use super::passages;
use crate::engine::agents::{self, Effect, Step};
use crate::model::Conversation;
use crate::text::{one_line, secrets};

/// Fewer calls need no how-to.
const LEAST_STEPS: usize = 2;
/// A longer list is a transcript, not a how-to. Chosen by judgement, as are the lengths.
const MOST_STEPS: usize = 12;
const TASK_CHARACTERS: usize = 300;
const STEP_CHARACTERS: usize = 160;

/// The how-to for the run that began with `request` in the message `asked_at`, and has just ended.
pub fn of(history: &Conversation, asked_at: usize, request: &str) -> Option<String> {
    let calls = distinct_calls(history, asked_at);
    if calls.len() < LEAST_STEPS {
        return None;
    }
    let task = one_line(passages::split(request).first()?, TASK_CHARACTERS);
    let mut text = format!("Task: {task}\nCalls that worked:");
    for (call, number) in calls.iter().zip(1..) {
        let call = one_line(&secrets::withhold(call), STEP_CHARACTERS);
        text += &format!("\n{number}. {call}");
    }
    Some(text)
}

/// The latest calls that worked, oldest first and each once. Empty if the run missed its goal.
fn distinct_calls(history: &Conversation, asked_at: usize) -> Vec<String> {
    let mut run = agents::steps(history);
    run.retain(|step| step.called_at > asked_at);
    if !has_reached_its_goal(&run) {
        return Vec::new();
    }
    run.retain(Step::has_succeeded);
    if run.len() > MOST_STEPS {
        run.retain(|step| !matches!(step.effect(), Effect::Read(_) | Effect::Lookup));
    }
    let mut lines = Vec::new();
    for step in run.iter().rev() {
        let line = format!("{} {}", step.tool(), step.subject());
        if !lines.contains(&line) {
            lines.push(line);
        }
        if lines.len() == MOST_STEPS {
            break;
        }
    }
    lines.reverse();
    lines
}

/// The last call worked, and so did the last check, such as a test run, if there was one.
fn has_reached_its_goal(run: &[Step<'_>]) -> bool {
    let last_check = run.iter().rfind(|step| *step.effect() == Effect::Check);
    run.last().is_some_and(Step::has_succeeded) && last_check.is_none_or(Step::has_succeeded)
}
