//! Puts the hidden rounds of earlier requests back into a history. The client never saw them, and
//! the model has to, or its signed reasoning and the provider's cache would be void.

use std::sync::Arc;

use super::fingerprint::Recognition;
use super::state::{HiddenRound, PlacedRound, Snapshot, may_serve};
use super::turn::Turns;
use crate::model::{Conversation, Digest, Kind, Request};

/// A hidden round that may stand before the reply `at`.
pub struct RoundCandidate {
    pub at: usize,
    pub key: Digest,
    /// An earlier request has placed it there. Otherwise it is one of several regenerated replies'
    /// rounds, and the reply has to tell.
    pub is_certain: bool,
    /// `None` until the caller has fetched it, and where it is no longer stored.
    pub round: Option<Arc<HiddenRound>>,
}

/// The rounds that the parent state lists, and those that the last reply may have come out of.
pub fn candidates(history: &Conversation, turns: &Turns) -> Vec<RoundCandidate> {
    let Some(parent) = turns.parent() else {
        return Vec::new();
    };
    let mut candidates = Vec::new();
    for &(at, key) in &parent.state.rounds {
        candidates.push(RoundCandidate {
            at,
            key,
            is_certain: true,
            round: None,
        });
    }
    let asked = turns.earlier.as_ref().unwrap_or(parent);
    for &key in &asked.state.replies {
        if let Some(at) = (asked.depth..history.len()).find(|at| history.reply_starts_at(*at)) {
            candidates.push(RoundCandidate {
                at,
                key,
                is_certain: false,
                round: None,
            });
        }
    }
    candidates
}

/// Takes at most one of the candidates for each reply.
pub fn place(request: &Request, snapshot: &mut Snapshot, candidates: &[RoundCandidate]) {
    let mut rounds: Vec<PlacedRound> = Vec::new();
    for candidate in candidates {
        let at = candidate.at;
        let is_taken = rounds.last().is_some_and(|last| last.at == at);
        if let Some(round) = &candidate.round
            && !is_taken
            && let Some(round) = to_replay(round, candidate, request, &snapshot.chain)
        {
            rounds.push(PlacedRound {
                at,
                key: candidate.key,
                round,
            });
        }
    }
    snapshot.rounds = rounds;
    snapshot.has_lost_round = candidates
        .iter()
        .any(|candidate| lacks_its_round(&request.conversation, snapshot, candidate.at));
}

/// `None` where the round is not this reply's.
fn to_replay(
    round: &Arc<HiddenRound>,
    candidate: &RoundCandidate,
    request: &Request,
    chain: &[Digest],
) -> Option<Arc<HiddenRound>> {
    // A certain round that leaves the reply alone needs no look at it.
    let needs_a_look = round.replaces_reply || !candidate.is_certain;
    if needs_a_look && is_retold(round, candidate.at, request, chain) {
        return without_reply(round);
    }
    belongs(round, candidate, request, chain).then(|| round.clone())
}

fn is_retold(round: &HiddenRound, at: usize, request: &Request, chain: &[Digest]) -> bool {
    let history = &request.conversation;
    if !history.reply_starts_at(at) || !may_serve(round.bound_to, request) {
        return false;
    }
    !history.reply_has(at, Kind::Call)
        && round
            .fingerprint
            .is_retold(chain[at], &history.parts_of_reply(at))
}

/// A retold reply has to stay as the client wrote it, since its results are retold too. The model
/// may then see a remark of its own twice.
fn without_reply(round: &Arc<HiddenRound>) -> Option<Arc<HiddenRound>> {
    if !round.replaces_reply {
        return Some(round.clone());
    }
    let messages = round
        .messages
        .get(..round.before_last_turn)
        .filter(|messages| !messages.is_empty())?;
    Some(Arc::new(HiddenRound {
        messages: messages.into(),
        stale: round.stale.min(messages.len()),
        replaces_reply: false,
        ..HiddenRound::clone(round)
    }))
}

fn belongs(
    round: &HiddenRound,
    candidate: &RoundCandidate,
    request: &Request,
    chain: &[Digest],
) -> bool {
    let history = &request.conversation;
    // The model has to continue a prefill as the client wrote it.
    let would_replace_prefill = round.replaces_reply && candidate.at == history.before_prefill();
    if !history.reply_starts_at(candidate.at) || would_replace_prefill {
        return false;
    }
    let is_in_binding = may_serve(round.bound_to, request);
    if is_in_binding && candidate.is_certain {
        return true;
    }
    let reply = history.parts_of_reply(candidate.at);
    match round.fingerprint.recognise(chain[candidate.at], &reply) {
        Recognition::Proven => true,
        Recognition::Same => is_in_binding,
        Recognition::Different => false,
    }
}

/// Without its round, a reply holds the signed reasoning of several turns as if it were one.
fn lacks_its_round(history: &Conversation, snapshot: &Snapshot, reply: usize) -> bool {
    let stale_before = snapshot
        .previous
        .map_or(0, |previous| previous.prefix.stale_before);
    (stale_before..history.len()).contains(&reply)
        && snapshot.rounds.iter().all(|placed| placed.at != reply)
        && history.reply_has(reply, Kind::BoundReasoning)
}
