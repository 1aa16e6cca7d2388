//! Sub-agents and commands that were started in the background, and have not been seen to end.
//!
//! This goes by the marks in the agents' profiles. Work that is started in other words is an
//! ordinary step.

use super::habit::habit;
use super::steps::Step;
use crate::model::{Conversation, Role};

/// A result says within this many bytes that it started or ended something.
const NOTICE_BYTES: usize = 800;
/// Older work is not followed, which bounds the search for ends.
const MOST_FOLLOWED: usize = 64;

pub struct Unfinished {
    /// The message with the call that started it.
    pub started_at: usize,
    /// The id by which the model waits for it, writes to it or stops it.
    pub id: String,
    /// The tool and what it was asked.
    pub task: String,
}

/// Oldest first.
pub fn unfinished(conversation: &Conversation, steps: &[Step<'_>]) -> Vec<Unfinished> {
    let mut running: Vec<Unfinished> = Vec::new();
    let mut steps = steps.iter().peekable();
    for (index, entry) in conversation.entries.iter().enumerate() {
        if !running.is_empty() && entry.role() != Role::Assistant {
            let parts = entry.message().parts.iter();
            for id in parts.flat_map(|part| reported_as_ended(&part.text)) {
                running.retain(|work| work.id != id);
            }
        }
        while let Some(step) = steps.next_if(|step| step.answered_at == index) {
            follow(step, &mut running);
        }
    }
    running
}

fn follow(step: &Step<'_>, running: &mut Vec<Unfinished>) {
    let output = step.output();
    let notice = &output[..output.floor_char_boundary(NOTICE_BYTES)];
    if let Some(id) = started(notice) {
        // Polling a command repeats its notice, and the first call is the one that tells the task.
        if running.iter().all(|work| work.id != id) {
            running.push(Unfinished {
                started_at: step.called_at,
                id: id.to_owned(),
                task: format!("{} {}", step.short_tool(), step.subject()),
            });
            running.drain(..running.len().saturating_sub(MOST_FOLLOWED));
        }
    } else if !running.is_empty() && ends_what_its_call_names(notice) {
        let arguments = step.arguments_as_text();
        running.retain(|work| {
            !arguments
                .split(is_outside_an_id)
                .any(|word| word == work.id)
        });
    }
}

/// The id in a result which says that work goes on in the background.
fn started(notice: &str) -> Option<&str> {
    let form = habit!(r#"{} *"?((?-u:[\w-]){{1,64}})"#, background.starts);
    Some(form.captures(notice)?.get(1)?.as_str())
}

/// The ids that a notification, or a list of states, gives a final state.
fn reported_as_ended(text: &str) -> impl Iterator<Item = &str> {
    let form = habit!("(?-u){}", background.reports);
    let reports = form.captures_iter(text);
    reports.filter_map(|found| Some(found.iter().skip(1).flatten().next()?.as_str()))
}

/// Whether a result is that of waiting for work until it ended, or of stopping it.
fn ends_what_its_call_names(notice: &str) -> bool {
    habit!("(?m){}", background.ends).is_match(notice)
}

fn is_outside_an_id(c: char) -> bool {
    !(c.is_alphanumeric() || c == '_' || c == '-')
}
