//! What a request takes up of a turn's state, and what it leaves in it.

use std::sync::Arc;

use super::fingerprint::Recognition;
use super::state::{HiddenRound, PlacedRound, PrefixState, Snapshot, may_serve};
use super::turn::{Filed, TurnState};
use crate::model::{Conversation, Digest, Kind, Part, Request};

/// A history is kept ready for this many kinds of request, such as a router's beside the chat's own.
const MOST_PREFIXES: usize = 3;
/// A client may come back with any of this many regenerated replies.
const MOST_REPLIES: usize = 4;

/// A hidden round that may stand before the reply `at`.
pub struct RoundCandidate {
    pub at: usize,
    pub key: Digest,
    /// Otherwise it is one of several, and the reply has to tell.
    pub is_certain: bool,
}

/// The prefix that was set for this kind of request, or else the nearest.
pub fn prefix(request: &Request, state: &TurnState) -> Option<PrefixState> {
    let distance = |prefix: &&PrefixState| {
        (
            prefix.is_structured != request.envelope.wants_structure,
            !is_same_kind(prefix, request),
        )
    };
    let prefix = *state.prefixes.iter().min_by_key(distance)?;
    Some(PrefixState {
        fixed_part_varies: prefix.fixed_part_varies
            || !may_serve(Some(prefix.fixed_digest), request),
        ..prefix
    })
}

fn is_same_kind(prefix: &PrefixState, request: &Request) -> bool {
    prefix.is_structured == request.envelope.wants_structure
        && may_serve(Some(prefix.fixed_digest), request)
}

/// The reply to the turn that is filed at `depth`.
pub fn reply_after(conversation: &Conversation, depth: usize) -> Option<usize> {
    (depth..conversation.len()).find(|at| conversation.reply_starts_at(*at))
}

/// The rounds that `state` lists, and those that the reply to the turn `asked` may have come out of.
pub fn round_candidates(
    conversation: &Conversation,
    state: &TurnState,
    (depth, asked): Filed<'_>,
) -> Vec<RoundCandidate> {
    let listed = state.rounds.iter().map(|(at, key)| RoundCandidate {
        at: *at,
        key: *key,
        is_certain: true,
    });
    let offered = |key: &Digest| {
        Some(RoundCandidate {
            at: reply_after(conversation, depth)?,
            key: *key,
            is_certain: false,
        })
    };
    listed
        .chain(asked.replies.iter().filter_map(offered))
        .collect()
}

/// Takes at most one of the candidates for each reply. Each comes with its round, where that is still stored.
pub fn place_rounds(
    request: &Request,
    snapshot: &mut Snapshot,
    candidates: Vec<(RoundCandidate, Option<Arc<HiddenRound>>)>,
) {
    let (conversation, mut rounds) = (&request.conversation, Vec::<PlacedRound>::new());
    for (
        RoundCandidate {
            at,
            key,
            is_certain,
        },
        round,
    ) in &candidates
    {
        let is_open =
            conversation.reply_starts_at(*at) && rounds.last().is_none_or(|last| last.at != *at);
        let Some(round) = round.clone().filter(|_| is_open) else {
            continue;
        };
        let recognise = || {
            round
                .echo
                .recognise(snapshot.chain[*at], &reply_parts(conversation, *at))
        };
        let serves = may_serve(round.bound_to, request) || recognise() == Recognition::Proven;
        if serves && (*is_certain || recognise() != Recognition::Different) {
            rounds.push(PlacedRound {
                at: *at,
                key: *key,
                round,
            });
        }
    }
    // Without its round, a reply holds the signed reasoning of several turns as if it were one.
    let signed = snapshot.prefix.map_or(0, |prefix| prefix.stale_before)..conversation.len();
    let is_lost = |at: usize| {
        signed.contains(&at)
            && rounds.iter().all(|placed| placed.at != at)
            && conversation
                .reply_at(at)
                .iter()
                .any(|entry| entry.measure.has(Kind::BoundReasoning))
    };
    snapshot.has_lost_round = candidates
        .iter()
        .any(|(candidate, _)| is_lost(candidate.at));
    snapshot.rounds = rounds;
}

pub fn reply_parts(conversation: &Conversation, at: usize) -> Vec<&Part> {
    conversation
        .reply_at(at)
        .iter()
        .flat_map(|entry| &entry.message().parts)
        .collect()
}

impl TurnState {
    pub fn add_prefix(&mut self, request: &Request, prefix: PrefixState) {
        self.prefixes.retain(|other| !is_same_kind(other, request));
        self.prefixes.insert(0, prefix);
        self.prefixes.truncate(MOST_PREFIXES);
    }

    pub fn add_reply(&mut self, round: Digest) {
        self.replies.insert(0, round);
        self.replies.truncate(MOST_REPLIES);
    }

    /// A request that cannot replay a round must not take it from those that can.
    pub fn add_rounds(&mut self, snapshot: &Snapshot) {
        self.rounds
            .extend(snapshot.rounds.iter().map(|placed| (placed.at, placed.key)));
        self.rounds.retain(|(at, _)| *at >= snapshot.rounds_from());
        self.rounds.sort_unstable();
        self.rounds.dedup();
    }
}
