//! A how-to from a run that reached its goal. It holds the user's request and the assistant's own calls. Of a
//! tool's output it uses only whether the call worked, so no output can write to it.

use foldhash::HashSet;

use super::passages;
use crate::engine::agents::{self, Effect, Outcome};

use crate::model::Conversation;
use crate::text::{one_line, secrets};

/// Fewer calls need no how-to.
const LEAST_STEPS: usize = 2;
/// A longer list is a transcript, not a how-to.
const MOST_STEPS: usize = 12;

/// For the run that began with `request` in the message `asked_at`, and has just ended.
pub fn of(history: &Conversation, asked_at: usize, request: &str) -> Option<String> {
    let steps = agents::steps(history);
    let run = steps
        .iter()
        .filter(|step| step.called_at > asked_at)
        .map(|step| {
            let effect = Effect::of(step.call.0);
            (step, step.outcome(&effect) == Outcome::Done, effect)
        });
    let mut run: Vec<_> = run.collect();
    let last_check = run
        .iter()
        .rev()
        .find(|(.., effect)| *effect == Effect::Check);
    if !run.last()?.1 || last_check.is_some_and(|(_, has_worked, _)| !has_worked) {
        return None;
    }
    run.retain(|(_, has_worked, _)| *has_worked);
    if run.len() > MOST_STEPS {
        run.retain(|(.., effect)| !matches!(effect, Effect::Read(_) | Effect::Lookup));
    }
    let mut seen = HashSet::default();
    let calls = run
        .iter()
        .rev()
        .map(|(step, ..)| format!("{} {}", step.call.0.name, step.subject()));
    let calls: Vec<String> = calls
        .filter(|call| seen.insert(call.clone()))
        .take(MOST_STEPS)
        .collect();
    let task = one_line(passages::split(request).first()?, 300);
    let numbered =
        calls.iter().rev().enumerate().map(|(nth, call)| {
            format!("\n{}. {}", nth + 1, one_line(&secrets::withhold(call), 160))
        });
    (calls.len() >= LEAST_STEPS).then(|| {
        format!(
            "Task: {task}\nCalls that worked:{}",
            numbered.collect::<String>()
        )
    })
}
