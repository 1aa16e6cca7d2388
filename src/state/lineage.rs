//! One request's place in its conversation: the state that it takes up, and the state that it leaves.

use std::sync::Arc;

use super::profiles::{self, Use};
use super::turns::{self, Alias, TurnState};
use super::{Origin, Owner, Store, now, older, shown};
use crate::engine::Decision;
use crate::engine::echo::Likeness;
use crate::engine::memory::unasked::Addition;
use crate::engine::state::{
    Checkpoint, HiddenRound, PlacedRound, PrefixState, Snapshot, StoredFacts, StoredNotes, may_serve,
};
use crate::model::{Digest, Kind, Part, Request, Tags};

/// A history is kept ready for this many kinds of request, such as a router's beside the chat's own.
const MOST_PREFIXES: usize = 3;
/// A client may come back with any of this many regenerated replies.
const MOST_REPLIES: usize = 4;

/// Who sent a request, and when.
pub struct Visitor {
    pub owner: Owner,
    pub tags: Tags,
    pub arrived: i64,
}

pub struct Lineage {
    pub snapshot: Snapshot,
    pub origin: Arc<Origin>,
    /// For a continuation of a reply that came out of a hidden round.
    pub alias: Option<Arc<Alias>>,
    /// The state that was found, with its depth. After a commit it is this request's own.
    parent: Option<(usize, Arc<TurnState>)>,
    is_new_conversation: bool,
    /// Whether an earlier request had this history up to its last two replies, so that it only grows at its end.
    pub is_growing: bool,
}

impl Lineage {
    /// `space` keeps conversations apart that must not share state, such as those of two routes.
    pub async fn load(
        store: &Store,
        request: &Request,
        Visitor { owner, tags, arrived }: Visitor,
        space: &[&str],
    ) -> Self {
        let conversation = &request.conversation;
        let seed =
            store.access.key().then(Digest::of([&*owner.tenant, &owner.user].into_iter().chain(space.iter().copied())));
        let mut snapshot = Snapshot {
            chain: conversation.chain(seed).into(),
            has_user: !owner.user.is_empty(),
            tags,
            ..Snapshot::default()
        };
        if snapshot.has_user {
            snapshot.facts = match store.profiles.for_chat(&owner).await {
                Ok(profile) => profile.map_or(StoredFacts::Absent, StoredFacts::Known),
                Err(_) => StoredFacts::Unavailable,
            };
        }
        let (parent, alias) = match &request.envelope.continues {
            Some(id) => (None, store.records.get(seed.with(id)).await),
            None if request.envelope.is_continuation => (None, None),
            None => (turns::find(store, conversation, &snapshot.chain).await, None),
        };
        if let Some((depth, state)) = parent.as_ref().filter(|_| conversation.settled() > 0) {
            take_up_prefix(store, request, state, &mut snapshot).await;
            let still_stands = |addition: &&Addition| snapshot.chain.get(addition.message + 1) == Some(&addition.link);
            snapshot.additions = state.additions.iter().filter(still_stands).cloned().collect();
            // Another request after the same reply may have had no use for the round that this reply came out of.
            let previous = (*depth >= conversation.settled()).then(|| turns::previous_depth(conversation));
            let previous = match previous {
                Some(depth) => store.records.get::<TurnState>(snapshot.chain[depth]).await.map(|state| (depth, state)),
                None => None,
            };
            let asked = previous.as_ref().map_or((*depth, &**state), |(depth, state)| (*depth, &**state));
            take_up_rounds(store, request, &state.rounds, asked, &mut snapshot).await;
        }
        // A request that is sent again, or with another tail, stays in its conversation.
        let is_same_turn = |depth: usize| conversation.settled() > 0 && depth >= conversation.settled();
        let continued = parent.as_ref().filter(|(depth, state)| !state.is_extended || is_same_turn(*depth));
        let conversation =
            continued.map_or_else(|| turns::new_conversation_id(now()), |(_, state)| state.conversation.clone());
        let is_new_conversation = continued.is_none();
        let replies_after = |depth: usize| {
            (depth + 1..request.conversation.len()).filter(|index| request.conversation.reply_ends_at(*index))
        };
        let is_growing = parent.as_ref().is_some_and(|(depth, _)| replies_after(*depth).nth(2).is_none());
        Self {
            snapshot,
            origin: Arc::new(Origin { owner, conversation, began: arrived }),
            alias,
            parent,
            is_new_conversation,
            is_growing,
        }
    }

    pub fn is_new_conversation(&self) -> bool {
        self.is_new_conversation
    }

    /// How many of the messages an earlier request had too.
    pub fn known_messages(&self) -> usize {
        self.parent.as_ref().map_or(0, |(depth, state)| (*depth).max(state.messages).min(self.snapshot.chain.len() - 1))
    }

    /// Whether the conversation's previous request showed the model something else than `decision` does.
    pub fn shows_news(&self, decision: &Decision) -> bool {
        let before = self.parent.as_ref().filter(|_| !self.is_new_conversation).and_then(|(_, state)| state.shown);
        shown::name(decision).is_some_and(|name| Some(name) != before)
    }

    /// Whether plain requests are made of this history too.
    pub fn has_plain_requests(&self) -> bool {
        self.parent.iter().flat_map(|(_, state)| &state.prefixes).any(|prefix| !prefix.is_structured)
    }

    /// Stores what `decision` leaves, once the upstream has accepted it.
    pub async fn commit(&mut self, store: &Store, request: &Request, decision: &Decision, is_observed: bool) {
        let Decision { prefix, checkpoint, facts, .. } = decision;
        if let (Some(key), Some(checkpoint), Some(_)) = (prefix.checkpoint, checkpoint, decision.compaction) {
            store.records.put(&self.origin, key, checkpoint.clone());
        }
        let is_pinned = facts.as_ref().map(Arc::as_ptr) == self.snapshot.pinned_facts.as_ref().map(Arc::as_ptr);
        if let (Some(key), Some(facts), false) = (prefix.facts, facts, is_pinned) {
            let pinned =
                Origin { conversation: profiles::pinned_under(&self.origin.owner), ..Origin::clone(&self.origin) };
            store.records.put(&Arc::new(pinned), key, facts.clone());
            if let StoredFacts::Known(profile) = &self.snapshot.facts {
                store.profiles.note_use(
                    &self.origin,
                    profile.facts.iter().filter(|fact| facts.shows(fact)),
                    Use::Shown,
                );
            }
        }
        // A state that only repeats its parent's can be lost to a crash without harm.
        let has_news =
            decision.compaction.is_some() || self.snapshot.prefix.is_some_and(|before| !decision.extends(&before));
        let snapshot = &mut self.snapshot;
        if checkpoint.as_ref().is_some_and(|checkpoint| checkpoint.recall) {
            snapshot.rounds.retain(|placed| checkpoint.iter().all(|checkpoint| placed.at >= checkpoint.rounds_from));
        }
        (snapshot.prefix, snapshot.checkpoint, snapshot.pinned_facts) =
            (Some(*prefix), checkpoint.clone(), facts.clone());
        snapshot.additions.retain(|addition| !decision.view.gone.contains(addition.message));
        let additions = snapshot.additions.iter().map(|addition| Addition { text: None, ..addition.clone() }).collect();
        (snapshot.has_lost_round, snapshot.notes) = (false, StoredNotes::NotFetched);
        self.put_turn(store, request, |state| {
            state.prefixes.retain(|other| !is_same_kind(other, request));
            state.prefixes.insert(0, *prefix);
            state.prefixes.truncate(MOST_PREFIXES);
            (state.additions, state.shown, state.is_observed) = (additions, shown::name(decision), is_observed);
            (state.messages, state.received, state.forwarded) =
                (request.conversation.len(), request.tokens, decision.tokens);
            state.compaction = decision.compaction.map(|cause| cause.name().to_owned());
        });
        if has_news || store.access.is_shared() {
            store.access.settle().await;
        }
    }

    /// Stores the round that this request's reply came out of.
    pub async fn commit_round(&mut self, store: &Store, request: &Request, round: HiddenRound) {
        let key = self.snapshot.chain[request.conversation.len()].then(Digest::random());
        store.records.put(&self.origin, key, Arc::new(round));
        self.put_turn(store, request, |state| {
            state.replies.insert(0, key);
            state.replies.truncate(MOST_REPLIES);
        });
        store.access.settle().await;
    }

    /// Lets a continuation of the reply that the client knows as `shown_id` find the true one.
    pub fn commit_alias(&self, store: &Store, shown_id: &str, alias: Alias) {
        store.records.put(&self.origin, self.snapshot.chain[0].with(shown_id), Arc::new(alias));
    }

    /// The hidden rounds that left with a cut.
    pub async fn retired_rounds(&self, store: &Store, request: &Request) -> Vec<Arc<HiddenRound>> {
        let mut rounds = Vec::new();
        for key in self.snapshot.checkpoint.iter().flat_map(|checkpoint| &checkpoint.retired_rounds) {
            rounds.extend(
                store.records.get::<HiddenRound>(*key).await.filter(|round| may_serve(round.bound_to, request)),
            );
        }
        rounds
    }

    fn put_turn(&mut self, store: &Store, request: &Request, change: impl FnOnce(&mut TurnState)) {
        let (chain, depth) = (&self.snapshot.chain, turns::depth(&request.conversation));
        let (earlier, same) = match self.parent.take() {
            Some((found_at, state)) if found_at < depth => (Some((found_at, state)), None),
            found => (None, found.map(|(_, state)| state)),
        };
        // Another request after the same reply may have come in meanwhile.
        let mut state = match (store.records.recent::<TurnState>(chain[depth]).or(same), &earlier) {
            (Some(same), _) => {
                TurnState { is_extended: same.is_extended && !self.is_new_conversation, ..TurnState::clone(&same) }
            }
            (None, Some((_, earlier))) => TurnState { prefixes: earlier.prefixes.clone(), ..TurnState::default() },
            (None, None) => TurnState::default(),
        };
        if let Some((found_at, earlier)) = earlier.filter(|(_, earlier)| !earlier.is_extended) {
            store.records.put(
                &self.origin,
                chain[found_at],
                Arc::new(TurnState { is_extended: true, ..TurnState::clone(&earlier) }),
            );
        }
        (state.conversation, state.at) = (self.origin.conversation.clone(), now());
        // A request that cannot replay a round must not take it from those that can.
        let rounds_from =
            self.snapshot.checkpoint.as_ref().filter(|laid| laid.recall).map_or(0, |laid| laid.rounds_from);
        state.rounds.retain(|(at, _)| *at >= rounds_from);
        state.rounds.extend(self.snapshot.rounds.iter().map(|placed| (placed.at, placed.key)));
        state.rounds.sort_unstable();
        state.rounds.dedup();
        change(&mut state);
        let state = Arc::new(state);
        store.records.put(&self.origin, chain[depth], state.clone());
        self.parent = Some((depth, state));
    }
}

fn is_same_kind(prefix: &PrefixState, request: &Request) -> bool {
    prefix.is_structured == request.envelope.wants_structure && may_serve(Some(prefix.fixed_digest), request)
}

/// Takes the prefix that was laid down for this kind of request, or else the nearest.
async fn take_up_prefix(store: &Store, request: &Request, state: &TurnState, snapshot: &mut Snapshot) {
    let distance = |prefix: &&PrefixState| {
        (prefix.is_structured != request.envelope.wants_structure, !is_same_kind(prefix, request))
    };
    let Some(mut prefix) = state.prefixes.iter().min_by_key(distance).copied() else { return };
    prefix.fixed_part_varies |= !may_serve(Some(prefix.fixed_digest), request);
    if let Some(key) = prefix.checkpoint {
        snapshot.checkpoint =
            store.records.get::<Checkpoint>(key).await.filter(|checkpoint| checkpoint.serves(request, &snapshot.chain));
    }
    if let Some(key) = prefix.facts {
        snapshot.pinned_facts = store.records.get(key).await;
    }
    snapshot.prefix = Some(prefix);
}

/// Takes the `listed` rounds, and the one that the reply to the turn at `depth` came out of.
async fn take_up_rounds(
    store: &Store,
    request: &Request,
    listed: &[(usize, Digest)],
    (depth, state): (usize, &TurnState),
    snapshot: &mut Snapshot,
) {
    let (conversation, chain) = (&request.conversation, &snapshot.chain);
    let reply =
        |at: usize| conversation.reply_at(at).iter().flat_map(|entry| &entry.message().parts).collect::<Vec<&Part>>();
    let likeness = |at: usize, round: &HiddenRound| round.echo.likeness(chain[at], &reply(at));
    let serves =
        |at: usize, round: &HiddenRound| may_serve(round.bound_to, request) || likeness(at, round) == Likeness::Proven;
    let mut rounds: Vec<PlacedRound> = Vec::new();
    let is_placed = |at: usize, rounds: &[PlacedRound]| rounds.last().is_some_and(|last| last.at == at);
    for (at, key) in listed.iter().copied().filter(|(at, _)| conversation.reply_starts_at(*at)) {
        let round =
            store.records.get::<HiddenRound>(key).await.filter(|round| !is_placed(at, &rounds) && serves(at, round));
        rounds.extend(round.map(|round| PlacedRound { at, key, round }));
    }
    let next_reply = (depth..conversation.len()).find(|at| conversation.reply_starts_at(*at));
    let next_reply = next_reply.filter(|_| state.has_unlisted_reply || !state.replies.is_empty());
    if let Some(at) = next_reply {
        let unlisted = state.has_unlisted_reply.then(|| older::round_key(chain[at], &reply(at)));
        for key in state.replies.iter().copied().chain(unlisted) {
            let is_it = |round: &Arc<HiddenRound>| Some(key) == unlisted || likeness(at, round) != Likeness::Different;
            let round = store
                .records
                .get::<HiddenRound>(key)
                .await
                .filter(|round| !is_placed(at, &rounds) && is_it(round) && serves(at, round));
            rounds.extend(round.map(|round| PlacedRound { at, key, round }));
        }
    }
    // Without its round, a reply holds the signed reasoning of several turns as if it were one.
    let is_lost = |at: usize| {
        rounds.iter().all(|placed| placed.at != at)
            && conversation.reply_at(at).iter().any(|entry| entry.measure.has(Kind::BoundReasoning))
    };
    let stale_before = snapshot.prefix.map_or(0, |prefix| prefix.stale_before);
    let expected = listed.iter().map(|(at, _)| *at).chain(next_reply);
    snapshot.has_lost_round = expected.filter(|at| (stale_before..conversation.len()).contains(at)).any(is_lost);
    snapshot.rounds = rounds;
}
