//! Tells whether a request's history holds text that was erased. A client knows nothing of an
//! erasure, and sends its history again with each message.

use foldhash::HashSet;

use super::gate::{Mark, in_any_tenant};
use super::tables::erased;
use super::{Access, Owner};
use crate::engine::sightings;
use crate::engine::state::ErasedText;
use crate::model::{Conversation, Digest};

/// A client may have had this many turns since weir saw it last. More would cost a longer query.
const MOST_TURNS: usize = 64;

/// Where a request stands, as far as the state that is left tells.
pub struct Place<'a> {
    pub owner: &'a Owner,
    pub history: &'a Conversation,
    pub chain: &'a [Digest],
    /// The conversation that it goes on from.
    pub parent: Option<&'a str>,
    /// The length of the history that weir has state for, unless that reaches to the previous turn.
    pub unseen_from: Option<usize>,
}

/// Adds to `known` what the marks of erasures say of this history.
pub async fn erased_text(access: &Access, place: Place<'_>, mut known: ErasedText) -> ErasedText {
    let history = place.history;
    // Each mark, with the number of messages that it shows to be erased whole.
    let mut marks: Vec<(Digest, usize)> = Vec::new();
    if let Some(parent) = place.parent
        && !known.is_present
    {
        marks.push((Mark::History(parent).name(), 0));
    }
    if let Some(seen) = place.unseen_from {
        let settled = history.settled();
        let is_border = |at: &usize| history.reply_ends_at(*at) || history.reply_starts_at(*at);
        let turns = (seen + 1..settled)
            .rev()
            .filter(is_border)
            .take(2 * MOST_TURNS);
        marks.extend(turns.map(|depth| (place.chain[depth], settled)));
        // A client that rewrites its history is known by the replies of its erased turn.
        let asked = sightings::last_reply(history).unwrap_or(0);
        let replies = sightings::Key::of_held_replies(history, asked, place.chain[0]);
        marks.extend(replies.map(|key| (key.digest, settled)));
        // This very turn was erased, and is asked for again.
        marks.push((place.chain[settled], history.len()));
        // A client that rewrites its history matches no turn, so an erased user's is taken for
        // erased.
        if !place.owner.user.is_empty() {
            marks.push((Mark::User(place.owner).name(), settled));
            marks.push((Mark::User(&in_any_tenant(place.owner)).name(), settled));
        }
    }
    if marks.is_empty() {
        return known;
    }
    let query = erased::times_of(marks.iter().map(|(name, _)| name));
    let set: Vec<(Digest, i64)> = access.urgent(query).await.unwrap_or_default();
    let set: HashSet<Digest> = set.into_iter().map(|(name, _)| name).collect();
    for (name, until) in marks {
        if set.contains(&name) {
            known.extend_to(until);
        }
    }
    known
}
