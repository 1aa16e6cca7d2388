//! The job that draws lasting facts from what a user said, at a compaction and once a conversation
//! is idle.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::caller::{Failure, Outage};
use super::{Caller, Jobs, Kind, Trigger};
use crate::engine::facts::Learning;
use crate::engine::facts::extraction::{self, ExtractionPrompt, Statement};
use crate::engine::memory::log;
use crate::model::{Digest, Tags, Zone};
use crate::state::Record;
use crate::state::erasure::change_facts;
use crate::text::allowance::Allowance;
use crate::text::tokens::Tokens;

pub const PURPOSE: &str = "facts";
/// The most of the user's words in one call. More needs fewer calls, and gives the model more to
/// overlook. Chosen by judgement.
const MOST_STATEMENT_TOKENS: Tokens = 8000;
const STORE_LOST: Failure = Failure::Unavailable(Outage::Store);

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
    let origin = trigger.origin.clone();
    if has_compacted {
        let job = run(caller.clone(), trigger.clone(), When::Now);
        jobs.spawn(&origin, Kind::Facts, job);
    }
    jobs.spawn(&origin, Kind::IdleFacts, run(caller, trigger, When::Idle));
}

#[derive(Clone, Copy, Eq, PartialEq)]
enum When {
    Now,
    Idle,
}

impl When {
    /// More calls reach further back in a long history. A job that waits for idleness holds its
    /// text in memory meanwhile, so it takes less. Both are chosen by judgement.
    fn most_calls(self) -> usize {
        match self {
            Self::Now => 8,
            Self::Idle => 2,
        }
    }
}

async fn run(caller: Caller, trigger: Trigger, when: When) {
    let jobs = &caller.jobs;
    let size = trigger.parsed.size;
    let words = jobs.cpu.run(size, || UsersWords::of(&trigger, when)).await;
    // Only the user's words are held through the wait.
    drop(trigger);
    if when == When::Idle {
        let idleness = tokio::time::sleep(caller.route.engine.facts.idle.0);
        jobs.draining.run_until_cancelled(idleness).await;
    }
    jobs.leased(&caller.origin, PURPOSE, words.learn_all(&caller))
        .await;
}

/// The part of a request that the job needs.
struct UsersWords {
    /// The newest first, so the oldest are taken off the end.
    statements: Vec<Statement>,
    /// For each statement, the key of its [`Read`] mark.
    keys: Vec<Digest>,
    /// The statements as memory has them, by which their erasure is noticed.
    passages: Vec<log::Entry>,
    tags: Tags,
    zone: Zone,
    /// The tokens that one call has for statements.
    statements_limit: Tokens,
    /// The tokens that one call has for facts that are already known.
    known_limit: Tokens,
}

impl UsersWords {
    fn of(trigger: &Trigger, when: When) -> Self {
        let conversation = &trigger.parsed.request.conversation;
        let settings = &trigger.route.engine;
        let snapshot = &trigger.snapshot;
        let budget = trigger.budget();
        let statements_limit = (budget / 2).min(MOST_STATEMENT_TOKENS);
        let in_all = when.most_calls() * statements_limit;
        let said = extraction::statements(conversation, snapshot.erased.until, in_all);

        let mut passages = Vec::new();
        if settings.memory {
            passages = log::users_passages(conversation, 0, &snapshot.tags, settings);
            passages.retain(|entry| {
                said.iter()
                    .any(|(index, _)| *index as i64 == entry.passage.message())
            });
        }
        let keys = said
            .iter()
            .map(|(index, _)| snapshot.chain[index + 1].with("read"))
            .collect();
        Self {
            statements: said.into_iter().map(|(_, statement)| statement).collect(),
            keys,
            passages,
            tags: snapshot.tags.clone(),
            zone: snapshot.zone,
            statements_limit,
            known_limit: budget / 8,
        }
    }

    /// Goes through the unread statements, the oldest first, and stops at the first failure.
    async fn learn_all(mut self, caller: &Caller) {
        if let Err(failure) = self.keep_only_unread(caller).await {
            return caller.count_job(PURPOSE, Some(failure));
        }
        while !self.statements.is_empty() {
            let batch = self.take_oldest();
            let outcome = self.learn(caller, batch).await;
            caller.count_job(PURPOSE, outcome.err());
            if outcome.is_err() {
                return;
            }
            let newest_read = self.keys[self.statements.len()];
            let records = &caller.jobs.store.records;
            records.put(&caller.origin, newest_read, Arc::new(Read {}));
        }
    }

    async fn keep_only_unread(&mut self, caller: &Caller) -> Result<(), Failure> {
        if let Some((newest_read, _)) = caller.jobs.store.records.first::<Read>(&self.keys).await {
            self.statements.truncate(newest_read);
        }
        leave_out_erased(caller, &self.passages, &mut self.statements).await?;
        while self
            .statements
            .last()
            .is_some_and(|oldest| oldest.words.is_empty())
        {
            self.statements.pop();
        }
        Ok(())
    }

    /// Takes as many statements as fit one call, and at least one, in the order they were said.
    fn take_oldest(&mut self) -> Vec<Statement> {
        let mut allowance = Allowance::new(self.statements_limit);
        let mut count = 0;
        for statement in self.statements.iter().rev() {
            if !allowance.try_spend(statement.cost()) {
                break;
            }
            count += 1;
        }
        let first = self.statements.len() - count.max(1);
        self.statements.drain(first..).rev().collect()
    }

    /// Asks the model about `statements`, and applies its answer to the user's facts.
    async fn learn(&self, caller: &Caller, mut statements: Vec<Statement>) -> Result<(), Failure> {
        let store = &caller.jobs.store;
        let route = &caller.route;
        let origin = &caller.origin;
        let project = route.engine.project(&self.tags);
        let learning = Learning {
            settings: &route.engine.facts,
            project,
            conversation: &origin.conversation,
            now: jiff::Timestamp::now(),
            zone: self.zone,
        };
        let profile = store
            .profiles
            .get(&origin.owner)
            .await
            .or(Err(STORE_LOST))?;
        let briefing = ExtractionPrompt {
            learning,
            known: profile.within(project).cloned().collect(),
            statements: &statements,
        };
        let prompt = briefing.prompt(&route.facts_prompt, self.known_limit);
        let answer = caller.prompt(PURPOSE, &prompt).await?;

        // No fact may quote what was erased while the model wrote.
        let known = briefing.known;
        leave_out_erased(caller, &self.passages, &mut statements).await?;
        let briefing = ExtractionPrompt {
            learning,
            known,
            statements: &statements,
        };
        let changed = change_facts(store, origin, |profile| briefing.apply(&answer, profile)).await;
        changed.map(drop).or(Err(STORE_LOST))
    }
}

/// Takes out of `statements` whatever has been erased of `passages`.
async fn leave_out_erased(
    caller: &Caller,
    passages: &[log::Entry],
    statements: &mut [Statement],
) -> Result<(), Failure> {
    if statements.is_empty() || passages.is_empty() {
        return Ok(());
    }
    let log = &caller.jobs.store.passages;
    let erased = log
        .erased_among(&caller.origin, passages)
        .await
        .or(Err(STORE_LOST))?;
    for statement in statements {
        statement.leave_out(erased.iter().map(|passage| &*passage.text));
    }
    Ok(())
}
