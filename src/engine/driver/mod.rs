//! The state machine that takes a conversation from one request to the next.
//!
//! A [`Driver`] is made for each request from the turn states of its history, and does three
//! things:
//!
//! 1. [`take_up`](Driver::take_up) the records that those states point to;
//! 2. [`step`](Driver::step): decide, and say which jobs are due;
//! 3. [`accept`](Driver::accept) the decision, and give the state for the next request.
//!
//! The driver holds no store. `state::lineage` runs it on the database for live requests and for
//! `/_weir/compact`. [`Local`] runs it on maps in memory, for `weir replay` and for the engine's
//! tests.

mod local;

use std::sync::Arc;

pub use local::Local;

use super::limits::Limits;
use super::memory::addition::Addition;
use super::pings::Pings;
use super::relation::Relation;
use super::rounds::{self, RoundCandidate};
use super::state::{Checkpoint, PinnedFacts, Snapshot, StoredNotes};
use super::turn::{self, Filed, TurnState, Turns, Visit};
use super::{Decision, NeedsNotes, decide};
use crate::cost::trial::Group;
use crate::model::{Digest, Request};

pub struct Driver {
    pub snapshot: Snapshot,
    pub turns: Turns,
    pub relation: Relation,
    /// The id of the request's conversation.
    pub conversation: String,
    /// The conversation's place in the trial, which a fork takes from the one that it branches off.
    pub group: Option<Group>,
    /// An earlier request had this history up to its last two replies, so it only grows at its end.
    pub is_growing: bool,
}

/// The records that a request needs from the store. The caller fills in those that it finds.
#[derive(Default)]
pub struct Wanted {
    pub checkpoint_key: Option<Digest>,
    pub checkpoint: Option<Arc<Checkpoint>>,
    pub facts_key: Option<Digest>,
    pub facts: Option<Arc<PinnedFacts>>,
    pub rounds: Vec<RoundCandidate>,
}

pub struct Step {
    /// With the next state, in [`Decision::next`].
    pub decision: Decision,
    pub jobs: DueJobs,
}

/// The background work that a request gives rise to, once the upstream has accepted it.
#[derive(Clone, Copy, Default)]
pub struct DueJobs {
    /// A cut is near. [`schedule::due`](super::schedule::due) says how far a job has to reach,
    /// given what other jobs have taken on.
    pub notes: bool,
    pub pings: Option<Pings>,
    pub facts: bool,
}

/// The records that an accepted request adds to the store, beside its turn state.
pub struct NewRecords {
    pub checkpoint: Option<(Digest, Arc<Checkpoint>)>,
    pub facts: Option<(Digest, Arc<PinnedFacts>)>,
    /// The prefix has changed. A state that only repeats its parent's can be lost without harm.
    pub has_new_prefix: bool,
}

impl Driver {
    /// `snapshot` has the hash chain, and what is known of the user. `new_id` names a new
    /// conversation.
    pub fn new(
        request: &Request,
        mut snapshot: Snapshot,
        turns: Turns,
        relation: Relation,
        new_id: impl FnOnce() -> String,
    ) -> Self {
        let history = &request.conversation;
        let mut is_growing = false;
        if let Some(parent) = turns.parent() {
            let mut later_replies =
                (parent.depth + 1..history.len()).filter(|at| history.reply_ends_at(*at));
            is_growing = later_replies.nth(2).is_none();
            // A first request takes up nothing, since another chat may have opened alike.
            if history.settled() > 0 {
                snapshot.previous = parent.state.carryover_for(request);
                snapshot.additions = still_in_place(&parent.state.additions, &snapshot.chain);
                snapshot.erased = parent.state.erased;
            }
        }
        let parents_visit = turns
            .visits()
            .find(|visit| Some(&*visit.conversation) == relation.parent());
        Self {
            group: parents_visit.and_then(|visit| visit.group),
            conversation: relation.conversation().map_or_else(new_id, String::from),
            snapshot,
            turns,
            relation,
            is_growing,
        }
    }

    pub fn wanted(&self, request: &Request) -> Wanted {
        let Some(previous) = &self.snapshot.previous else {
            return Wanted::default();
        };
        Wanted {
            checkpoint_key: previous.prefix.checkpoint,
            facts_key: previous.prefix.facts,
            rounds: rounds::candidates(&request.conversation, &self.turns),
            ..Wanted::default()
        }
    }

    pub fn take_up(&mut self, request: &Request, found: Wanted) {
        let snapshot = &mut self.snapshot;
        snapshot.checkpoint = found
            .checkpoint
            .filter(|checkpoint| checkpoint.serves(request, &snapshot.chain));
        snapshot.pinned_facts = found.facts;
        rounds::place(request, snapshot, &found.rounds);
    }

    /// Changes nothing, so it can be asked again: with the notes that it needs, or with tighter
    /// limits after a refusal. `now` is in Unix milliseconds.
    pub fn step(
        &self,
        request: &Request,
        limits: &Limits<'_>,
        now: i64,
    ) -> Result<Step, NeedsNotes> {
        let settings = limits.settings;
        let decision = decide(request, &self.snapshot, limits, now)?;
        // A request for JSON cannot read the cache for a job, so it leaves that to its plain twin.
        let has_twin = request.envelope.wants_structure && self.has_plain_requests();
        let jobs = DueJobs {
            notes: settings.writes_notes
                && decision.is_cut_near
                && !decision.has_no_room
                && !has_twin,
            pings: settings.keeps_warm.then(|| Pings::after(&decision)),
            facts: settings.learns_facts && self.snapshot.has_user,
        };
        Ok(Step { decision, jobs })
    }

    /// Moves on to the state after `decision`, from which a hidden round may decide once more.
    pub fn accept(&mut self, decision: &Decision) -> NewRecords {
        let snapshot = &mut self.snapshot;
        let prefix = &decision.next.prefix;
        let is_compacted = decision.compaction.is_some();
        let mut records = NewRecords {
            checkpoint: None,
            facts: None,
            has_new_prefix: is_compacted
                || snapshot
                    .previous
                    .is_some_and(|previous| !decision.extends(&previous)),
        };
        if is_compacted {
            records.checkpoint = prefix.checkpoint.zip(decision.checkpoint.clone());
        }
        if decision.facts.as_ref().map(Arc::as_ptr)
            != snapshot.pinned_facts.as_ref().map(Arc::as_ptr)
        {
            records.facts = prefix.facts.zip(decision.facts.clone());
        }

        snapshot.previous = Some(decision.next);
        snapshot.checkpoint = decision.checkpoint.clone();
        snapshot.pinned_facts = decision.facts.clone();
        snapshot.has_lost_round = false;
        snapshot.notes = StoredNotes::NotFetched;
        let rounds_from = snapshot.rounds_from();
        snapshot.rounds.retain(|placed| placed.at >= rounds_from);
        snapshot
            .additions
            .retain(|addition| !decision.view.gone.contains(addition.message));
        records
    }

    /// The key of the request's own turn state.
    pub fn turn_key(&self, request: &Request) -> Digest {
        self.snapshot.chain[turn::depth(&request.conversation)]
    }

    /// The state of the request's own turn after an accepted `decision`. `held` is what the store
    /// has under [`Self::turn_key`] by now.
    pub fn turn_after(
        &self,
        request: &Request,
        decision: &Decision,
        held: Option<&TurnState>,
        now: i64,
    ) -> TurnState {
        let mut state = self.visited_turn(request, held, now);
        state.add_carryover(request, decision.next);
        // Only their ids are kept, so that a deleted passage leaves no copy.
        let additions = self.snapshot.additions.iter().cloned();
        state.additions = additions
            .map(|addition| Addition {
                text: None,
                ..addition
            })
            .collect();
        state.messages = request.conversation.len();
        state.received = request.tokens;
        state.forwarded = decision.tokens;
        state.compaction = decision.compaction.map(|cause| cause.name().to_owned());
        state
    }

    /// The state of the request's own turn, with its conversation and its hidden rounds in it.
    pub fn visited_turn(&self, request: &Request, held: Option<&TurnState>, now: i64) -> TurnState {
        let mut state = match (&self.turns.same, held) {
            (Some(found), _) => newer(held, &found.state).clone(),
            (None, Some(held)) => held.clone(),
            (None, None) => TurnState {
                carryovers: self
                    .turns
                    .earlier
                    .as_ref()
                    .map(|earlier| earlier.state.carryovers.clone())
                    .unwrap_or_default(),
                ..TurnState::default()
            },
        };
        let length = request.conversation.len();
        state.add_visit(Visit {
            conversation: self.conversation.clone(),
            history: Some((length, self.snapshot.chain[length])),
            is_first: self.relation.is_first(),
            group: self.group,
            ..Visit::default()
        });
        state.add_rounds(&self.snapshot);
        state.erased = self.snapshot.erased;
        state.at = now;
        state
    }

    /// The earlier turn, if this request is the one with which its conversation has gone on from
    /// there.
    pub fn turn_left_behind(&self) -> Option<&Filed> {
        match self.relation {
            Relation::Next(_) => self.turns.earlier.as_ref(),
            _ => None,
        }
    }

    /// The state of [`Self::turn_left_behind`], with a note that the conversation has gone on.
    pub fn mark_gone_on(&self, left: &Filed, held: Option<&TurnState>) -> TurnState {
        let mut state = newer(held, &left.state).clone();
        if let Some(visit) = state.visit_of(&self.conversation) {
            visit.has_gone_on = true;
        }
        state
    }

    /// The latest state that the request's own conversation has left.
    pub fn own_parent(&self) -> Option<&Filed> {
        let mut found = self.turns.same.iter().chain(&self.turns.earlier);
        found.find(|filed| {
            let latest = filed.state.visits.last();
            latest.is_some_and(|visit| visit.conversation == self.conversation)
        })
    }

    fn has_plain_requests(&self) -> bool {
        let mut kinds = self
            .turns
            .parent()
            .into_iter()
            .flat_map(|parent| &parent.state.carryovers);
        kinds.any(|kind| !kind.last.is_structured)
    }
}

/// Another request may have changed a state since it was `found`, here or on another replica.
pub fn newer<'a>(held: Option<&'a TurnState>, found: &'a TurnState) -> &'a TurnState {
    match held {
        Some(held) if held.at >= found.at => held,
        _ => found,
    }
}

/// The additions whose message, and all before it, this history still has.
fn still_in_place(additions: &[Addition], chain: &[Digest]) -> Vec<Addition> {
    let in_place = additions
        .iter()
        .filter(|addition| chain.get(addition.message + 1) == Some(&addition.link));
    in_place.cloned().collect()
}
