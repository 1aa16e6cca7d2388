//! The job that draws lasting facts from what a user said, at a compaction and once a conversation is idle.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::caller::{Failure, Outage};
use super::{Caller, Jobs, Kind, Trigger};
use crate::engine::facts::Learning;
use crate::engine::facts::extraction::{self, Briefing, Statement};
use crate::engine::memory::log;
use crate::model::{Digest, Tags, Zone};
use crate::state::Record;
use crate::state::erasure::change_facts;
use crate::text::tokens::Tokens;

pub const PURPOSE: &str = "facts";
const MOST_STATEMENT_TOKENS: Tokens = 8000;
/// The most calls in one job. One that waits for idleness holds its text meanwhile, so it takes less.
const MOST_CALLS: (usize, usize) = (8, 2);

/// Marks a user message, and all before it, as read.
#[derive(Deserialize, Serialize)]
struct Read {}

impl Record for Read {
    const KIND: &'static str = "read";
}

pub fn start(jobs: &Arc<Jobs>, trigger: Trigger, has_compacted: bool) {
    if trigger.route.engine.facts.kinds.is_empty() {
        return;
    }
    let caller = Caller::new(jobs, &trigger);
    if has_compacted {
        jobs.spawn(
            &trigger.origin,
            Kind::Facts,
            run(caller.clone(), trigger.clone(), false),
        );
    }
    jobs.spawn(
        &trigger.origin.clone(),
        Kind::IdleFacts,
        run(caller, trigger, true),
    );
}

async fn run(caller: Caller, trigger: Trigger, waits_for_idle: bool) {
    let (jobs, budget) = (&caller.jobs, trigger.budget());
    let limit = (budget / 2).min(MOST_STATEMENT_TOKENS);
    let calls = if waits_for_idle {
        MOST_CALLS.1
    } else {
        MOST_CALLS.0
    };
    let conversation = &trigger.parsed.request.conversation;
    let (settings, snapshot) = (&trigger.route.engine, &trigger.snapshot);
    let read = || {
        let said = extraction::statements(conversation, snapshot.erased.until, calls * limit);
        let mut passages = if settings.memory {
            log::users_passages(conversation, 0, &snapshot.tags, settings)
        } else {
            Vec::new()
        };
        passages.retain(|entry| {
            said.iter()
                .any(|(index, _)| *index as i64 == entry.passage.message())
        });
        (said, passages)
    };
    let (said, passages) = jobs.cpu.run(trigger.parsed.size, read).await;
    let (keys, mut statements): (Vec<Digest>, Vec<Statement>) = said
        .into_iter()
        .map(|(index, text)| (trigger.snapshot.chain[index + 1].with("read"), text))
        .unzip();
    let (tags, zone) = (trigger.snapshot.tags.clone(), trigger.snapshot.zone);
    // Only the user's words are held through the wait.
    drop(trigger);
    if waits_for_idle {
        jobs.draining
            .run_until_cancelled(tokio::time::sleep(caller.route.engine.facts.idle.0))
            .await;
    }
    let job = async {
        let store = &jobs.store;
        statements.truncate(
            store
                .records
                .first::<Read>(&keys)
                .await
                .map_or(keys.len(), |(read, _)| read),
        );
        if leave_out_erased(&caller, &passages, &mut statements)
            .await
            .is_err()
        {
            return caller.count_job(PURPOSE, Some(Failure::Unavailable(Outage::Store)));
        }
        let last_with_words = statements.iter().rposition(|said| !said.words.is_empty());
        statements.truncate(last_with_words.map_or(0, |last| last + 1));
        while !statements.is_empty() {
            let sums = statements.iter().rev().scan(0, |sum, said| {
                *sum += said.cost();
                Some(*sum)
            });
            let mut oldest = statements
                .split_off(statements.len() - sums.take_while(|sum| *sum <= limit).count().max(1));
            oldest.reverse();
            let outcome = learn(&caller, &tags, zone, oldest, &passages, budget / 8).await;
            caller.count_job(PURPOSE, outcome.err());
            if outcome.is_err() {
                return;
            }
            store
                .records
                .put(&caller.origin, keys[statements.len()], Arc::new(Read {}));
        }
    };
    jobs.leased(&caller.origin, PURPOSE, job).await;
}

async fn learn(
    caller: &Caller,
    tags: &Tags,
    zone: Zone,
    mut statements: Vec<Statement>,
    passages: &[log::Entry],
    known_limit: Tokens,
) -> Result<(), Failure> {
    let (store, route, origin) = (&caller.jobs.store, &caller.route, &caller.origin);
    let (project, now) = (route.engine.project(tags), jiff::Timestamp::now());
    let known = store
        .profiles
        .get(&origin.owner)
        .await
        .map_err(|_| Failure::Unavailable(Outage::Store))?
        .within(project)
        .cloned()
        .collect();
    let learning = Learning {
        settings: &route.engine.facts,
        project,
        conversation: &origin.conversation,
        now,
        zone,
    };
    let mut briefing = Briefing {
        learning,
        known,
        statements: &statements,
    };
    let answer = caller
        .prompt(PURPOSE, &briefing.prompt(&route.facts_prompt, known_limit))
        .await?;
    // No fact may quote what was erased while the model wrote.
    let known = std::mem::take(&mut briefing.known);
    leave_out_erased(caller, passages, &mut statements)
        .await
        .map_err(|_| Failure::Unavailable(Outage::Store))?;
    let briefing = Briefing {
        learning,
        known,
        statements: &statements,
    };
    let changed = change_facts(store, origin, |profile| briefing.apply(&answer, profile)).await;
    changed
        .map(drop)
        .map_err(|_| Failure::Unavailable(Outage::Store))
}

/// Takes out of `statements` what has been erased of `passages`, which are the same words as memory has them.
async fn leave_out_erased(
    caller: &Caller,
    passages: &[log::Entry],
    statements: &mut [Statement],
) -> anyhow::Result<()> {
    if statements.is_empty() || passages.is_empty() {
        return Ok(());
    }
    let erased = caller
        .jobs
        .store
        .passages
        .erased_among(&caller.origin, passages)
        .await?;
    for statement in statements {
        statement.leave_out(erased.iter().map(|passage| &*passage.text));
    }
    Ok(())
}
