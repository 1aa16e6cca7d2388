//! What the requests after one reply leave for later ones, and which conversation a request belongs to.

use serde::{Deserialize, Serialize};

use super::fingerprint;
use super::memory::addition::Addition;
use super::state::{ErasedText, PrefixState};
use crate::cost::trial::Group;
use crate::model::{Conversation, Digest, Request};
use crate::text::tokens::Tokens;

/// So many conversations may wait at one turn. An earlier one goes on under a new id.
const MOST_VISITS: usize = 8;

/// It is filed under the history up to the end of that reply, because many clients rewrite what follows it.
/// A first request has only its whole history to go by.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct TurnState {
    /// The conversations that have come to this turn, the latest last. Chats that open alike share their turns.
    #[serde(default)]
    pub visits: Vec<Visit>,
    pub at: i64,
    /// One for each kind of request that is made of this history, the latest first.
    pub prefixes: Vec<PrefixState>,
    /// The hidden rounds to replay, each with the index of its reply.
    pub rounds: Vec<(usize, Digest)>,
    /// The hidden rounds that this turn's replies came out of, the latest first.
    pub replies: Vec<Digest>,
    /// Format 1 filed such a round under its reply instead.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_unlisted_reply: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub additions: Vec<Addition>,
    /// Names what the latest request showed the model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shown: Option<Digest>,
    /// Its route only observes, so `forwarded` and `compaction` are what would have been.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_observed: bool,
    #[serde(default, skip_serializing_if = "ErasedText::is_absent")]
    pub erased: ErasedText,
    pub messages: usize,
    pub received: Tokens,
    pub forwarded: Tokens,
    /// Why the latest request was compacted, if it was.
    pub compaction: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Visit {
    pub conversation: String,
    /// The length of its request, and the link that names all of that.
    pub history: Option<(usize, Digest)>,
    /// Names the reply that it got, where weir read that.
    pub reply: Option<Digest>,
    /// weir had seen none of its earlier turns.
    pub is_first: bool,
    /// A request that goes on from another reply is then a fork.
    pub has_gone_on: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<Group>,
    /// A request that is under way goes on from it.
    #[serde(skip)]
    pub is_claimed: bool,
}

/// A state, with the number of messages that it is filed under.
pub type Filed<'a> = (usize, &'a TurnState);

#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Standing {
    /// It is the next turn of this conversation.
    Next(String),
    /// It is this conversation's turn again, perhaps with another tail.
    Again(String),
    /// It branches off this conversation.
    Fork(String),
    /// It opens a chat, perhaps just as one did that has not gone on.
    First { repeats: Option<String> },
}

impl Standing {
    /// The conversation that the request goes on from.
    pub fn parent(&self) -> Option<&str> {
        match self {
            Self::Next(id) | Self::Again(id) | Self::Fork(id) => Some(id),
            Self::First { .. } => None,
        }
    }
    /// `None` for a new one.
    pub fn conversation(&self) -> Option<&str> {
        if let Self::Next(id) | Self::Again(id) = self {
            Some(id)
        } else {
            None
        }
    }
}

/// `same` is the state of the request's own turn, and `earlier` that of the latest turn before it.
pub fn standing(
    request: &Request,
    chain: &[Digest],
    same: Option<&TurnState>,
    earlier: Option<Filed<'_>>,
) -> Standing {
    let (history, id) = (&request.conversation, |visit: &Visit| {
        visit.conversation.clone()
    });
    let is_here = |visit: &Visit| {
        same.iter()
            .flat_map(|same| &same.visits)
            .any(|here| here.conversation == visit.conversation)
    };
    let earlier_visits = earlier.map_or(&[][..], |(_, state)| &state.visits);
    // Where it fits none of them, the client has rewritten its tail or the reply.
    let fits_any = same.is_some()
        || earlier_visits
            .iter()
            .any(|visit| visit.leads_to(history, chain));
    let waiting = earlier_visits.iter().filter(|visit| {
        !visit.has_gone_on && !is_here(visit) && (!fits_any || visit.leads_to(history, chain))
    });
    if let Some(visit) = waiting.max_by_key(|visit| !visit.is_claimed) {
        return Standing::Next(id(visit));
    }
    let Some(same) = same else {
        return earlier_visits
            .last()
            .map_or(Standing::First { repeats: None }, |visit| {
                Standing::Fork(id(visit))
            });
    };

    let identical = same
        .visits
        .iter()
        .rfind(|visit| visit.history == Some((history.len(), chain[history.len()])));
    let is_other_kind = same
        .prefixes
        .iter()
        .all(|prefix| prefix.is_structured != request.envelope.wants_structure);
    // Two people may well write the same opening, but not the same several turns.
    let is_long = || history.request_lengths().nth(2).is_some();
    match identical.or(same.visits.last()) {
        Some(visit) if !visit.is_first || is_other_kind || (identical.is_some() && is_long()) => {
            Standing::Again(id(visit))
        }
        _ => Standing::First {
            repeats: identical.filter(|visit| !visit.has_gone_on).map(id),
        },
    }
}

impl Visit {
    fn leads_to(&self, history: &Conversation, chain: &[Digest]) -> bool {
        self.history.is_none_or(|(length, link)| {
            let echoed = || {
                fingerprint::text_of(
                    history
                        .reply_at(length)
                        .iter()
                        .flat_map(|entry| &entry.message().parts),
                )
            };
            chain.get(length) == Some(&link) && self.reply.is_none_or(|reply| reply == echoed())
        })
    }
}

impl TurnState {
    /// Whether it names a checkpoint or a hidden round.
    pub fn points_to_text(&self) -> bool {
        let has_checkpoint = self
            .prefixes
            .iter()
            .any(|prefix| prefix.checkpoint.is_some());
        has_checkpoint || !self.rounds.is_empty() || !self.replies.is_empty()
    }
    pub fn visit_of(&mut self, conversation: &str) -> Option<&mut Visit> {
        self.visits
            .iter_mut()
            .find(|visit| visit.conversation == conversation)
    }

    /// It takes the place of its conversation's earlier one.
    pub fn add_visit(&mut self, mut visit: Visit) {
        if let Some(at) = self
            .visits
            .iter()
            .position(|known| known.conversation == visit.conversation)
        {
            let known = self.visits.remove(at);
            visit = Visit {
                history: visit.history,
                ..known
            };
        } else if self.visits.len() >= MOST_VISITS {
            self.visits.remove(
                self.visits
                    .iter()
                    .position(|known| known.has_gone_on)
                    .unwrap_or(0),
            );
        }
        self.visits.push(visit);
    }
}

/// The number of messages that a request's turn state is filed under.
pub fn depth(conversation: &Conversation) -> usize {
    Some(conversation.settled())
        .filter(|settled| *settled > 0)
        .unwrap_or(conversation.len())
}

/// The same for the request that the last reply answered.
pub fn previous_depth(conversation: &Conversation) -> usize {
    let earlier_end = (1..conversation.settled())
        .rev()
        .find(|at| conversation.reply_ends_at(*at));
    earlier_end.or(conversation.first_reply()).unwrap_or(0)
}
