//! Which conversation a request belongs to. Requests carry no id, so the turn states tell.

use super::fingerprint;
use super::turn::{TurnState, Turns, Visit};
use crate::model::{Conversation, Digest, Request};

/// How a request relates to the conversations that weir knows.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Relation {
    /// The next turn of this conversation.
    Next(String),
    /// This conversation's turn again, perhaps with another tail.
    Again(String),
    /// A new conversation that branches off this one.
    Fork(String),
    /// A new conversation. `repeats` is one that opened just like it, and has not gone on.
    First { repeats: Option<String> },
}

impl Relation {
    pub fn of(request: &Request, chain: &[Digest], turns: &Turns) -> Self {
        if let Some(visit) = waiting_visit(&request.conversation, chain, turns) {
            return Self::Next(visit.conversation.clone());
        }
        if let Some(same) = &turns.same {
            return Self::at_a_known_turn(request, chain, &same.state);
        }
        match turns.visits().last() {
            Some(visit) => Self::Fork(visit.conversation.clone()),
            None => Self::First { repeats: None },
        }
    }

    /// The request's own conversation. `None` for a new one.
    pub fn conversation(&self) -> Option<&str> {
        match self {
            Self::Next(id) | Self::Again(id) => Some(id),
            Self::Fork(_) | Self::First { .. } => None,
        }
    }

    /// The conversation that the request goes on from.
    pub fn parent(&self) -> Option<&str> {
        match self {
            Self::Next(id) | Self::Again(id) | Self::Fork(id) => Some(id),
            Self::First { .. } => None,
        }
    }

    pub fn is_first(&self) -> bool {
        matches!(self, Self::First { .. })
    }

    /// A turn that was asked for before is a retry, unless it could be somebody else's opening.
    fn at_a_known_turn(request: &Request, chain: &[Digest], same: &TurnState) -> Self {
        let history = &request.conversation;
        let whole = Some((history.len(), chain[history.len()]));
        let identical = same.visits.iter().rfind(|visit| visit.history == whole);
        let mut kinds = same.carryovers.iter();
        let is_other_kind =
            kinds.all(|kind| kind.last.is_structured != request.envelope.wants_structure);
        // Two people may well write the same opening, but not the same several turns.
        let is_too_long_for_chance =
            identical.is_some() && history.request_lengths().nth(2).is_some();
        match identical.or(same.visits.last()) {
            Some(visit) if !visit.is_first || is_other_kind || is_too_long_for_chance => {
                Self::Again(visit.conversation.clone())
            }
            _ => {
                let abandoned = identical.filter(|visit| !visit.has_gone_on);
                Self::First {
                    repeats: abandoned.map(|visit| visit.conversation.clone()),
                }
            }
        }
    }
}

/// A conversation that has stopped at the earlier turn, and that this request can be the next turn
/// of.
fn waiting_visit<'a>(
    history: &Conversation,
    chain: &[Digest],
    turns: &'a Turns,
) -> Option<&'a Visit> {
    let visits = &turns.earlier.as_ref()?.state.visits;
    // Where the request fits none of them, the client has rewritten its tail or the reply.
    let must_fit =
        turns.same.is_some() || visits.iter().any(|visit| leads_to(visit, history, chain));
    visits
        .iter()
        .filter(|visit| !visit.has_gone_on && !has_reached(visit, turns))
        .filter(|visit| !must_fit || leads_to(visit, history, chain))
        .max_by_key(|visit| !visit.is_claimed)
}

/// Whether the visit's conversation is at the request's own turn already.
fn has_reached(visit: &Visit, turns: &Turns) -> bool {
    let mut here = turns.same.iter().flat_map(|same| &same.state.visits);
    here.any(|other| other.conversation == visit.conversation)
}

/// Whether `history` holds the visit's request, and then the reply that it got.
fn leads_to(visit: &Visit, history: &Conversation, chain: &[Digest]) -> bool {
    let Some((length, link)) = visit.history else {
        return true;
    };
    if length > history.len() || chain[length] != link {
        return false;
    }
    let resent = history
        .reply_at(length)
        .iter()
        .flat_map(|entry| &entry.message().parts);
    visit
        .reply
        .is_none_or(|reply| reply == fingerprint::text_of(resent))
}
