//! One request's place in its conversation: it fetches the state that the engine takes up, and stores what it leaves.

use std::sync::Arc;

use super::profiles::{self, Use};
use super::resent::{self, Place};
use super::tables::quotes::{self, Quoted};
use super::turns::{self, Alias, BareAlias};
use super::{Origin, Owner, Storage, Store, now, older, shown};
use crate::cost::trial::Group;
use crate::engine::memory::addition::Addition;
use crate::engine::resume::{self, RoundCandidate};
use crate::engine::state::{
    Checkpoint, ErasedText, HiddenRound, Snapshot, StoredFacts, StoredNotes, may_serve,
};
use crate::engine::turn::{self, Filed, Standing, TurnState, Visit};
use crate::engine::{Decision, Mode};
use crate::model::{Digest, Request, Tags, Zone};

/// Who sent a request, and when.
pub struct Sender {
    pub owner: Owner,
    pub tags: Tags,
    pub zone: Zone,
    /// It is told nothing of its user, and leaves no text.
    pub is_private: bool,
    pub arrived: i64,
}

/// A state, with the number of messages that it is filed under.
type Found = Option<(usize, Arc<TurnState>)>;

pub struct Lineage {
    pub snapshot: Snapshot,
    pub origin: Arc<Origin>,
    /// For a continuation of a reply that came out of a hidden round.
    pub alias: Option<Arc<Alias>>,
    /// The state of its own turn, and that of the latest turn before it.
    same: Found,
    earlier: Found,
    standing: Standing,
    /// Nothing in the snapshot was read before this time.
    read_at: i64,
    /// Whether an earlier request had this history up to its last two replies, so that it only grows at its end.
    pub is_growing: bool,
    /// Its place in the trial, which a fork takes from the conversation that it branches off.
    pub group: Option<Group>,
}

impl Lineage {
    /// `space` keeps conversations apart that must not share state, such as those of two routes.
    pub async fn load(
        store: &Store,
        request: &Request,
        Sender {
            owner,
            tags,
            zone,
            is_private,
            arrived,
        }: Sender,
        space: &[&str],
    ) -> Self {
        let (history, records) = (&request.conversation, &store.records);
        let seed = store.access.key().then(Digest::of(
            [&*owner.tenant, &owner.user]
                .into_iter()
                .chain(space.iter().copied()),
        ));
        let chain: Arc<[Digest]> = history.chain(seed).into();
        let mut snapshot = Snapshot {
            chain: chain.clone(),
            has_user: !owner.user.is_empty() && !is_private,
            tags,
            zone,
            ..Snapshot::default()
        };
        // Without a user there are no facts, but another replica may have erased something.
        let asks_at_once = snapshot.has_user || (store.access.is_shared() && history.settled() > 0);
        if asks_at_once {
            let profile = store.profiles.for_chat(&owner).await;
            snapshot.facts = profile.map_or(StoredFacts::Unavailable, |known| {
                known.map_or(StoredFacts::Absent, StoredFacts::Known)
            });
        }
        if is_private {
            snapshot.facts = StoredFacts::Absent;
        }
        let alias = match request.envelope.continues.as_ref().map(|id| seed.with(id)) {
            Some(key) if let Some(alias) = records.get(key).await => Some(alias),
            Some(key) => records
                .get::<BareAlias>(key.with("bare"))
                .await
                .map(|bare| bare.0.clone()),
            None => None,
        };

        let mut found = None;
        if !request.envelope.is_continuation {
            found = turns::find(store, history, &chain).await;
            // A short history with its state at hand has no text in the cache, and saves this query.
            let is_plain = found
                .as_ref()
                .is_some_and(|(_, state)| !state.points_to_text());
            if !asks_at_once
                && !is_plain
                && history.settled() > 0
                && store.access.ask_for_erasures(&owner).await
            {
                found = turns::find(store, history, &chain).await;
            }
        }
        let (same, earlier) = match found {
            Some(same) if history.settled() == 0 => (Some(same), None),
            // Another request after the same reply may have had no use for the round that this reply came out of.
            Some(same) if same.0 >= history.settled() => {
                let depth = turn::previous_depth(history);
                (
                    Some(same),
                    records.get(chain[depth]).await.map(|state| (depth, state)),
                )
            }
            earlier => (None, earlier),
        };
        let parent = filed(&same).or(filed(&earlier));
        if let Some(parent) = parent.filter(|_| history.settled() > 0) {
            take_up(
                store,
                request,
                parent.1,
                filed(&earlier).unwrap_or(parent),
                &mut snapshot,
            )
            .await;
        }
        let replies_after =
            |depth: usize| (depth + 1..history.len()).filter(|index| history.reply_ends_at(*index));
        let is_growing = parent.is_some_and(|(depth, _)| replies_after(depth).nth(2).is_none());

        let storage = if is_private {
            Storage::Nothing
        } else {
            Storage::Everything
        };
        let mut origin = Origin {
            owner,
            conversation: String::new(),
            began: arrived,
            storage,
        };
        let standing = claim(store, request, &chain, &origin, &same, &earlier);
        origin.conversation = standing
            .conversation()
            .map_or_else(|| turns::new_conversation_id(now()), String::from);
        let group = match &standing {
            Standing::Next(id) | Standing::Again(id) | Standing::Fork(id) => {
                let mut visits = [&same, &earlier]
                    .into_iter()
                    .flatten()
                    .flat_map(|(_, state)| &state.visits);
                visits
                    .find(|visit| visit.conversation == *id)
                    .and_then(|visit| visit.group)
            }
            Standing::First { .. } => None,
        };
        let mut lineage = Self {
            snapshot,
            origin: Arc::new(origin),
            alias,
            same,
            earlier,
            standing,
            read_at: arrived,
            is_growing,
            group,
        };
        let erased = lineage.erased_text(store, request).await;
        lineage.note_erased(erased);
        lineage
    }

    /// Keeps whatever is made from erased text out of the database.
    pub fn note_erased(&mut self, erased: ErasedText) {
        self.snapshot.erased = erased;
        if erased.is_present && !self.origin.is_private() {
            Arc::make_mut(&mut self.origin).storage = Storage::WithoutText;
        }
    }

    async fn erased_text(&self, store: &Store, request: &Request) -> ErasedText {
        let history = &request.conversation;
        if history.settled() == 0 {
            return ErasedText::default();
        }
        let known = self
            .parent()
            .map(|(_, state)| state.erased)
            .unwrap_or_default();
        if !self.origin.follows_an_erasure(&store.access) {
            return known;
        }
        let seen = self.parent().map_or(0, |(depth, _)| depth);
        let is_in_step = self.parent().is_some() && seen >= turn::previous_depth(history);
        let place = Place {
            owner: &self.origin.owner,
            history,
            chain: &self.snapshot.chain,
            parent: self.standing.parent(),
            unseen_from: (!is_in_step).then_some(seen),
        };
        resent::erased_text(&store.access, place, known).await
    }

    pub fn is_new_conversation(&self) -> bool {
        self.standing.conversation().is_none()
    }

    /// Whether it goes on from nothing that weir has seen.
    pub fn is_first(&self) -> bool {
        matches!(self.standing, Standing::First { .. })
    }

    /// A conversation that opened just as this one does, and has not gone on.
    pub fn repeats(&self) -> Option<&str> {
        if let Standing::First { repeats } = &self.standing {
            repeats.as_deref()
        } else {
            None
        }
    }

    /// Whether its turn has been asked for before.
    pub fn is_repeat(&self) -> bool {
        matches!(self.standing, Standing::Again(_))
    }

    /// How many of the messages an earlier request of its conversation had too.
    pub fn known_messages(&self) -> usize {
        self.own_parent().map_or(0, |(depth, state)| {
            depth.max(state.messages).min(self.snapshot.chain.len() - 1)
        })
    }

    /// Whether the conversation's previous request showed the model something else than `decision` does.
    pub fn shows_news(&self, decision: &Decision) -> bool {
        shown::name(decision)
            .is_some_and(|name| Some(name) != self.own_parent().and_then(|(_, state)| state.shown))
    }

    /// Whether plain requests are made of this history too.
    pub fn has_plain_requests(&self) -> bool {
        self.parent()
            .is_some_and(|(_, state)| state.prefixes.iter().any(|prefix| !prefix.is_structured))
    }

    /// Whether something of its owner was erased since it arrived, as far as this replica knows.
    fn is_outdated(&self, store: &Store) -> bool {
        !self.origin.is_current(&store.access)
    }

    /// Forgets what it took from the store, if something of its owner was erased since. Returns whether it did.
    pub async fn renew(&mut self, store: &Store) -> bool {
        let (owner, read_at) = (&self.origin.owner, now());
        let facts = store.profiles.for_chat(owner).await;
        let is_outdated = !store.access.gate.is_current(owner, self.read_at);
        if is_outdated {
            self.snapshot.forget();
            (self.snapshot.facts, self.read_at) = (
                facts
                    .ok()
                    .flatten()
                    .map_or(StoredFacts::Absent, StoredFacts::Known),
                read_at,
            );
        }
        is_outdated
    }

    fn parent(&self) -> Option<Filed<'_>> {
        filed(&self.same).or(filed(&self.earlier))
    }

    /// The latest state of its own conversation.
    fn own_parent(&self) -> Option<Filed<'_>> {
        let is_own = |(_, state): &Filed<'_>| {
            state
                .visits
                .last()
                .is_some_and(|visit| visit.conversation == self.origin.conversation)
        };
        filed(&self.same)
            .filter(is_own)
            .or(filed(&self.earlier).filter(is_own))
    }

    /// Stores what `decision` leaves, once the upstream has accepted it.
    pub async fn commit(
        &mut self,
        store: &Store,
        request: &Request,
        decision: &Decision,
        mode: Mode,
    ) {
        let Decision {
            prefix,
            checkpoint,
            facts,
            ..
        } = decision;
        let is_stored = !self.origin.is_private();
        if is_stored {
            self.inherit_quotes(store);
        }
        if let (Some(key), Some(checkpoint), Some(_)) =
            (prefix.checkpoint, checkpoint, decision.compaction)
        {
            store.records.put(&self.origin, key, checkpoint.clone());
        }
        let is_pinned =
            facts.as_ref().map(Arc::as_ptr) == self.snapshot.pinned_facts.as_ref().map(Arc::as_ptr);
        if let (Some(key), Some(facts), false) = (prefix.facts, facts, is_pinned) {
            let pinned = Origin {
                conversation: profiles::pinned_under(&self.origin.owner),
                ..Origin::clone(&self.origin)
            };
            store.records.put(&Arc::new(pinned), key, facts.clone());
            if let (StoredFacts::Known(profile), true) = (&self.snapshot.facts, is_stored) {
                store.profiles.note_use(
                    &self.origin,
                    profile.facts.iter().filter(|fact| facts.shows(fact)),
                    Use::Shown,
                );
            }
        }
        // A state that only repeats its parent's can be lost to a crash without harm.
        let has_news = decision.compaction.is_some()
            || self
                .snapshot
                .prefix
                .is_some_and(|before| !decision.extends(&before));

        let snapshot = &mut self.snapshot;
        (snapshot.prefix, snapshot.checkpoint, snapshot.pinned_facts) =
            (Some(*prefix), checkpoint.clone(), facts.clone());
        (snapshot.has_lost_round, snapshot.notes) = (false, StoredNotes::NotFetched);
        let rounds_from = snapshot.rounds_from();
        snapshot.rounds.retain(|placed| placed.at >= rounds_from);
        snapshot
            .additions
            .retain(|addition| !decision.view.gone.contains(addition.message));
        let additions = snapshot
            .additions
            .iter()
            .map(|addition| Addition {
                text: None,
                ..addition.clone()
            })
            .collect();
        self.mark_gone_on(store);
        self.same = Some(self.change_turn(store, request, |state| {
            state.add_prefix(request, *prefix);
            (state.additions, state.shown, state.is_observed) =
                (additions, shown::name(decision), mode.is_observed());
            (state.messages, state.received, state.forwarded) =
                (request.conversation.len(), request.tokens, decision.tokens);
            state.compaction = decision.compaction.map(|cause| cause.name().to_owned());
        }));
        if has_news || store.access.is_shared() || self.is_outdated(store) {
            store.access.settle().await;
        }
    }

    /// Stores the round that this request's reply came out of.
    pub async fn commit_round(&self, store: &Store, request: &Request, round: HiddenRound) {
        let key = self.snapshot.chain[request.conversation.len()].then(Digest::random());
        store.records.put(&self.origin, key, Arc::new(round));
        self.change_turn(store, request, |state| state.add_reply(key));
        store.access.settle().await;
    }

    /// Its reply is all that tells a new chat from another that opened alike.
    pub fn note_reply(&self, store: &Store, request: &Request, reply: Digest) {
        if matches!(self.standing, Standing::First { .. }) && self.same.is_some() {
            self.change_turn(store, request, |state| {
                state
                    .visit_of(&self.origin.conversation)
                    .into_iter()
                    .for_each(|visit| visit.reply = Some(reply))
            });
        }
    }

    pub(super) fn alias_key(&self, shown_id: &str) -> Digest {
        self.snapshot.chain[0].with(shown_id)
    }

    /// Lets a continuation of the reply that the client knows as `shown_id` find the true one.
    pub fn commit_alias(&self, store: &Store, shown_id: &str, alias: Alias, bare: Alias) {
        let key = self.alias_key(shown_id);
        store.records.put(&self.origin, key, Arc::new(alias));
        store.records.put(
            &self.origin,
            key.with("bare"),
            Arc::new(BareAlias(Arc::new(bare))),
        );
    }

    /// The hidden rounds that left with a cut.
    pub async fn retired_rounds(&self, store: &Store, request: &Request) -> Vec<Arc<HiddenRound>> {
        let mut rounds = Vec::new();
        for key in self
            .snapshot
            .checkpoint
            .iter()
            .flat_map(|checkpoint| &checkpoint.retired_rounds)
        {
            rounds.extend(
                store
                    .records
                    .get::<HiddenRound>(*key)
                    .await
                    .filter(|round| may_serve(round.bound_to, request)),
            );
        }
        rounds
    }

    /// It may repeat what the other conversations on its history were shown.
    fn inherit_quotes(&self, store: &Store) {
        let visits = [&self.same, &self.earlier]
            .into_iter()
            .flatten()
            .flat_map(|(_, state)| &state.visits);
        let others = visits.filter(|visit| {
            self.snapshot.has_user
                && self.snapshot.prefix.is_some()
                && visit.conversation != self.origin.conversation
        });
        let mut writes: Vec<_> = others
            .map(|visit| quotes::inherit(&self.origin, &visit.conversation))
            .collect();
        if let Standing::Fork(parent) = &self.standing
            && self.snapshot.has_user
        {
            writes.push(quotes::add(&self.origin, Quoted::Conversation(parent)));
        }
        if !writes.is_empty() {
            store.access.queue.push(0, || writes);
        }
    }

    fn mark_gone_on(&self, store: &Store) {
        if let (Some((depth, found)), Standing::Next(id)) = (&self.earlier, &self.standing) {
            store
                .records
                .update(&self.origin, self.snapshot.chain[*depth], |held| {
                    let mut state = TurnState::clone(newer(&held, found));
                    state
                        .visit_of(id)
                        .into_iter()
                        .for_each(|visit| visit.has_gone_on = true);
                    state
                });
        }
    }

    fn change_turn(
        &self,
        store: &Store,
        request: &Request,
        change: impl FnOnce(&mut TurnState),
    ) -> (usize, Arc<TurnState>) {
        let (chain, depth, length) = (
            &self.snapshot.chain,
            turn::depth(&request.conversation),
            request.conversation.len(),
        );
        let changed = store.records.update(&self.origin, chain[depth], |held| {
            let mut state = match (&self.same, &held) {
                (Some((_, found)), _) => TurnState::clone(newer(&held, found)),
                (None, Some(held)) => TurnState::clone(held),
                _ => TurnState {
                    prefixes: self
                        .earlier
                        .iter()
                        .flat_map(|(_, state)| state.prefixes.clone())
                        .collect(),
                    ..TurnState::default()
                },
            };
            let (conversation, is_first) = (
                self.origin.conversation.clone(),
                matches!(self.standing, Standing::First { .. }),
            );
            state.add_visit(Visit {
                conversation,
                history: Some((length, chain[length])),
                is_first,
                group: self.group,
                ..Visit::default()
            });
            state.add_rounds(&self.snapshot);
            state.erased = self.snapshot.erased;
            state.at = now();
            change(&mut state);
            state
        });
        (depth, changed)
    }
}

fn filed(found: &Found) -> Option<Filed<'_>> {
    found.as_ref().map(|(depth, state)| (*depth, &**state))
}

/// Another request may have changed a state since it was `found`, here or on another replica.
fn newer<'a>(held: &'a Option<Arc<TurnState>>, found: &'a TurnState) -> &'a TurnState {
    held.as_deref()
        .filter(|held| held.at >= found.at)
        .unwrap_or(found)
}

/// Where several conversations wait at a turn, two requests that come at once must not take the same.
fn claim(
    store: &Store,
    request: &Request,
    chain: &[Digest],
    origin: &Origin,
    same: &Found,
    earlier: &Found,
) -> Standing {
    let standing = |earlier: Option<Filed<'_>>| {
        turn::standing(request, chain, filed(same).map(|(_, state)| state), earlier)
    };
    let Some((depth, found)) = earlier.as_ref().filter(|(_, state)| state.visits.len() > 1) else {
        return standing(filed(earlier));
    };
    let _turn = store.records.lock(chain[*depth]);
    let mut state = TurnState::clone(newer(&store.records.recent(chain[*depth]), found));
    let standing = standing(Some((*depth, &state)));
    standing
        .conversation()
        .and_then(|id| state.visit_of(id))
        .into_iter()
        .for_each(|visit| visit.is_claimed = true);
    store
        .records
        .hold(&Arc::new(origin.clone()), chain[*depth], Arc::new(state));
    standing
}

/// Fetches what `state` points to, and the round that the reply to the turn `asked` came out of.
async fn take_up(
    store: &Store,
    request: &Request,
    state: &TurnState,
    asked: Filed<'_>,
    snapshot: &mut Snapshot,
) {
    let (history, records, chain) = (
        &request.conversation,
        &store.records,
        snapshot.chain.clone(),
    );
    snapshot.prefix = resume::prefix(request, state);
    if let Some(key) = snapshot.prefix.and_then(|prefix| prefix.checkpoint) {
        snapshot.checkpoint = records
            .get::<Checkpoint>(key)
            .await
            .filter(|checkpoint| checkpoint.serves(request, &chain));
    }
    if let Some(key) = snapshot.prefix.and_then(|prefix| prefix.facts) {
        snapshot.pinned_facts = records.get(key).await;
    }
    snapshot.additions = state
        .additions
        .iter()
        .filter(|addition| chain.get(addition.message + 1) == Some(&addition.link))
        .cloned()
        .collect();

    let unlisted = asked
        .1
        .has_unlisted_reply
        .then(|| resume::reply_after(history, asked.0))
        .flatten();
    let unlisted = unlisted.map(|at| RoundCandidate {
        at,
        key: older::round_key(chain[at], &resume::reply_parts(history, at)),
        is_certain: true,
    });
    let mut fetched = Vec::new();
    for candidate in resume::round_candidates(history, state, asked)
        .into_iter()
        .chain(unlisted)
    {
        let round = records.get(candidate.key).await;
        fetched.push((candidate, round));
    }
    resume::place_rounds(request, snapshot, fetched);
}
