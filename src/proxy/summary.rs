//! A decision in the terms of a report.

use crate::config::Route;
use crate::engine::memory::passages;
use crate::engine::{Decision, Mode, agents};
use crate::model::{Request, Role};
use crate::state::conversations::{Activity, TITLE_LENGTH};
use crate::state::lineage::Lineage;
use crate::state::{now, shown};
use crate::telemetry::report::Action;
use crate::text::one_line;
use crate::wire::read::Parsed;

/// A title is looked for in this many messages.
const MOST_UNTYPED: usize = 8;

/// Characters that are no spaces. It is enough to tell a secret that begins within the title.
const READ_FOR_TITLE: usize = TITLE_LENGTH + 50;

pub fn is_over_budget(request: &Request, decision: &Decision) -> bool {
    decision.tokens > decision.budget && !request.envelope.is_continuation
}

pub fn actions(
    request: &Request,
    lineage: &Lineage,
    decision: &Decision,
    is_paused: bool,
) -> Vec<Action> {
    let actions = [
        (decision.facts.is_some(), Action::Facts),
        (!decision.view.additions.is_empty(), Action::Recalled),
        (decision.has_previews(), Action::Previewed),
        (!decision.view.gone.is_empty(), Action::Compacted),
        (is_over_budget(request, decision), Action::OverBudget),
        (
            lineage.driver.group.is_some_and(|group| group.is_held_out),
            Action::HeldOut,
        ),
        (is_paused, Action::Paused),
    ];
    actions
        .into_iter()
        .filter(|(happened, _)| *happened)
        .map(|(_, action)| action)
        .collect()
}

pub fn activity(
    route: &Route,
    mode: Mode,
    parsed: &Parsed,
    lineage: &Lineage,
    decision: &Decision,
) -> Activity {
    let (request, conversation, first) = (
        &parsed.request,
        &parsed.request.conversation,
        lineage.snapshot().erased.until,
    );
    let written = decision
        .checkpoint
        .as_ref()
        .and_then(|checkpoint| checkpoint.notes.as_ref()?.title());
    let opening = || {
        let first_reply = conversation.first_reply().unwrap_or(conversation.len());
        let users = (0..first_reply)
            .rev()
            .chain(first_reply..conversation.len())
            .filter(|index| *index >= first && conversation.entries[*index].role() == Role::User);
        users
            .take(MOST_UNTYPED)
            .map(|index| agents::spoken(conversation, index))
            .find(|words| !words.is_empty())
    };
    let title = written
        .filter(|_| lineage.snapshot().erased.is_absent())
        .map(str::to_owned)
        .or_else(|| {
            (lineage.is_new_conversation() && (first > 0 || lineage.snapshot().erased.is_absent()))
                .then(opening)
                .flatten()
        });
    // It leaves out what memory would.
    let title = title.filter(|_| !lineage.origin.is_private());
    let title = title.and_then(|title| {
        let end = title
            .char_indices()
            .filter(|(_, c)| !c.is_whitespace())
            .nth(READ_FOR_TITLE);
        passages::split(&title[..end.map_or(title.len(), |(at, _)| at)])
            .into_iter()
            .next()
    });
    Activity {
        origin: lineage.origin.clone(),
        route: route.name.clone(),
        model: one_line(request.envelope.model.as_deref().unwrap_or_default(), 80),
        title: one_line(&title.unwrap_or_default(), TITLE_LENGTH),
        at: now(),
        messages: request.leading_messages + conversation.len(),
        shown: shown::name(decision).filter(|_| !mode.is_observed()),
        group: lineage.driver.group,
        ..Activity::default()
    }
}
