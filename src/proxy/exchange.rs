//! One client request from its arrival to its reply, with the state that it takes up and leaves.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::layout::{Layout, Restraints};
use super::rounds::Pending;
use super::trail::{self, Alias, PinnedFacts, Round, SavedCheckpoint, Trail};
use crate::app::App;
use crate::config::Route;
use crate::engine::facts::Profile;
use crate::model::{Digest, reply_digest};
use crate::state::{Origin, Owner, now};
use crate::text::tokens::Tokens;
use crate::upstream::Target;
use crate::upstream::models::Model;
use crate::wire::Endpoint;
use crate::wire::read::Request;

/// A smaller request fits any model's window, so there is no need to ask for it yet.
const FITS_ANY_WINDOW: Tokens = 1024;
/// How long the first large request for a model waits for the upstream's list of models.
const LIST_WAIT: Duration = Duration::from_millis(800);

pub struct Arrival {
    pub app: Arc<App>,
    pub route: Arc<Route>,
    pub target: Target,
    pub request: Arc<Request>,
    /// The body as the client sent it, perhaps compressed.
    pub sent: Bytes,
    pub endpoint: Endpoint,
}

impl Arrival {
    /// The upstream's path without the endpoint.
    fn base_path(&self) -> &str {
        self.target.uri.path().split(self.request.format.path()).next().unwrap_or_default()
    }
}

/// All that a layout may change. It is saved only once the upstream has accepted the request.
#[derive(Default)]
pub struct State {
    pub trail: Trail,
    pub checkpoint: Option<Arc<SavedCheckpoint>>,
    pub facts: Option<Arc<PinnedFacts>>,
    pub rounds: Vec<(usize, Digest, Arc<Round>)>,
}

pub enum Facts {
    /// There is no user, or nothing is stored about them.
    Absent,
    Known(Profile),
    /// The store did not answer, so what is pinned stays.
    Unavailable,
}

pub struct Exchange {
    pub arrival: Arrival,
    pub origin: Arc<Origin>,
    pub chain: Arc<[Digest]>,
    /// The request that this one extends or repeats, with its number of messages.
    pub parent: Option<(usize, Arc<Trail>)>,
    pub facts: Facts,
    pub model: Model,
    pub model_key: Digest,
    pub alias: Option<Arc<Alias>>,
    pub state: State,
    pub restraints: Restraints,
    pub layout: Layout,
    pub pending: Pending,
    /// How many calls have gone to the upstream.
    pub calls: usize,
    /// Where the cut stood before this request.
    pub archived_until: usize,
}

impl Exchange {
    /// Takes up the conversation's state, and lays the request out.
    pub async fn open(arrival: Arrival, owner: Owner) -> Self {
        let Arrival { app, route, request, .. } = &arrival;
        let (store, conversation) = (&app.store, &request.conversation);
        // An observing route keeps its own state, since none of it was ever sent.
        let space = [
            &*owner.tenant,
            &owner.user,
            &route.name,
            request.format.path(),
            if route.observe { "observed" } else { "" },
        ];
        let chain: Arc<[Digest]> = conversation.chain(store.key().then(Digest::of(space))).into();
        let name = request.envelope.model.as_deref().unwrap_or_default();
        let model_key =
            store.key().then(Digest::of([&*owner.tenant, route.upstream.origin(), arrival.base_path(), name]));
        let model = model(&arrival, model_key).await;
        let facts = match owner.user.is_empty() {
            true => Facts::Absent,
            false => store
                .profile(&owner)
                .await
                .map_or(Facts::Unavailable, |profile| profile.map_or(Facts::Absent, Facts::Known)),
        };
        let parent =
            if request.envelope.is_continuation { None } else { trail::find(store, conversation, &chain).await };
        let alias = match &request.envelope.continues {
            Some(id) => store.get(chain[0].with(id)).await,
            None => None,
        };
        let mut state = match parent.as_ref().filter(|_| conversation.first_reply().is_some()) {
            Some((length, trail)) => inherit(&arrival, &chain, *length, trail).await,
            None => State::default(),
        };
        let continued = parent.as_ref().filter(|(_, trail)| !trail.is_extended);
        state.trail.conversation =
            continued.map_or_else(|| trail::new_conversation_id(now()), |(_, trail)| trail.conversation.clone());
        state.trail.system = request.system_digest;
        let origin = Arc::new(Origin { owner, conversation: state.trail.conversation.clone() });
        let mut exchange = Self {
            archived_until: state.checkpoint.as_ref().map_or(0, |saved| saved.checkpoint.cut.resume),
            arrival,
            origin,
            chain,
            parent,
            facts,
            model,
            model_key,
            alias,
            state,
            restraints: Restraints::default(),
            layout: Layout::default(),
            pending: Pending::default(),
            calls: 0,
        };
        exchange.lay_out().await;
        exchange
    }

    /// Whether this request leaves anything behind.
    pub fn stores(&self) -> bool {
        !self.arrival.endpoint.counts_only && !self.arrival.request.envelope.is_continuation
    }

    /// The hash of the whole history.
    pub fn head(&self) -> Digest {
        self.chain[self.chain.len() - 1]
    }

    /// Leaves the trail for the next request.
    pub async fn save(&mut self) {
        if !self.stores() {
            return;
        }
        let Arrival { app, request, .. } = &self.arrival;
        let trail = &mut self.state.trail;
        trail.rounds = self.state.rounds.iter().map(|(at, key, _)| (*at, *key)).collect();
        (trail.at, trail.messages, trail.received, trail.forwarded) =
            (now(), request.conversation.len(), request.tokens(), self.layout.tokens);
        let parent = self.parent.as_ref().filter(|(length, parent)| *length < trail.messages && !parent.is_extended);
        if let Some((length, parent)) = parent {
            app.store.put(
                &self.origin,
                self.chain[*length],
                Arc::new(Trail { is_extended: true, ..Trail::clone(parent) }),
            );
        }
        // Another chat with the same history may have left a round here.
        trail.has_round |= app.store.recent::<Trail>(self.chain[trail.messages]).is_some_and(|other| other.has_round);
        app.store.put(&self.origin, self.chain[trail.messages], Arc::new(trail.clone()));
        // A trail that only repeats its parent's can be lost to a crash without harm.
        let has_news = trail.compacted
            || trail.has_round
            || self.parent.as_ref().is_some_and(|(_, parent)| parent.pins != trail.pins);
        if has_news || app.store.is_shared() {
            app.store.settle().await;
        }
    }
}

async fn inherit(Arrival { app, request, .. }: &Arrival, chain: &[Digest], length: usize, parent: &Trail) -> State {
    let (store, conversation) = (&app.store, &request.conversation);
    let is_retry = length == conversation.len();
    let mut trail = Trail {
        is_extended: false,
        has_round: is_retry && parent.has_round,
        compacted: false,
        system_varies: parent.system_varies || parent.system != request.system_digest,
        ..parent.clone()
    };
    if parent.has_round && !is_retry {
        let reply = conversation.reply_at(length).iter().flat_map(|entry| &entry.message().parts);
        trail.rounds.push((length, chain[length].then(reply_digest(reply))));
    }
    let mut rounds = Vec::new();
    for (at, key) in &trail.rounds {
        rounds.extend(
            store
                .get::<Round>(*key)
                .await
                .filter(|round| round.is_for(request.system_digest))
                .map(|round| (*at, *key, round)),
        );
    }
    let mut checkpoint: Option<Arc<SavedCheckpoint>> = None;
    if let Some(key) = trail.checkpoint {
        // Without a user, another system prompt may mean another person.
        let is_for_them = |saved: &Arc<SavedCheckpoint>| {
            saved
                .checkpoint
                .written
                .as_ref()
                .and_then(|written| written.bound_to)
                .is_none_or(|system| system == request.system_digest)
        };
        checkpoint = store.get(key).await.filter(is_for_them);
    }
    trail.checkpoint = trail.checkpoint.filter(|_| checkpoint.is_some());
    let facts = match trail.pins.facts {
        Some(key) => store.get(key).await,
        None => None,
    };
    State { trail, checkpoint, facts, rounds }
}

/// What is known of the model, after a look at the upstream's list where that is due.
async fn model(arrival: &Arrival, key: Digest) -> Model {
    let Arrival { app, route, request, target, .. } = arrival;
    let known = Model::load(&app.store, key).await;
    let may_overflow = request.tokens() + request.envelope.max_output.unwrap_or(0) > FITS_ANY_WINDOW;
    if route.window.is_some() || !may_overflow || !app.lists.claim(key) {
        return known;
    }
    let base = arrival.base_path();
    let query = target.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    let Ok(uri) = format!("{}{base}/models{query}", route.upstream.origin()).parse() else { return known };
    let (shared, list, name) = (
        app.clone(),
        Target { uri, headers: target.headers.clone() },
        request.envelope.model.clone().unwrap_or_default(),
    );
    let looked_up =
        tokio::spawn(async move { shared.lists.look_up(&shared.client, &shared.store, key, list, &name).await });
    if known.window().is_some() || known.has_been_listed {
        return known;
    }
    let _ = tokio::time::timeout(LIST_WAIT, looked_up).await;
    Model::update(&app.store, key, |model| model.has_been_listed = true)
}
