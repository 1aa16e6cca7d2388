//! A request that sends only what is new, and names an earlier reply for the rest.
//!
//! weir plans it with its whole history, and links it again wherever the upstream already holds the
//! opening of what is to be sent.

use super::Proxy;
use crate::config::Route;
use crate::state::chains::{Chains, Link, StoredReply};
use crate::state::erasure::{self, Run, Target};
use crate::state::lineage::{Lineage, Sender};
use crate::state::{Owner, describe};
use crate::telemetry::problems::Trouble;
use crate::wire::chain::{self, Held, Sent};
use crate::wire::read::{Parsed, SCAN_SPEEDUP};

pub struct Chain {
    chains: Chains,
    /// The id of the reply that the client continues.
    pub parent: Option<String>,
    /// That id, and all before it.
    ancestors: Vec<String>,
    /// The history that the upstream holds for `parent`.
    held: Option<Held>,
    /// The client's new input, and then the items of the reply. `None` where the reply is not kept.
    items: Option<String>,
    /// The latest call to the upstream.
    sent: Option<Sent>,
    /// The upstream's id for the model's latest turn, and that turn's messages.
    last_turn: (String, Vec<String>),
}

impl Chain {
    /// The request with its whole history, if it continues a reply that weir knows.
    pub async fn resume(
        proxy: &Proxy,
        route: &Route,
        sender: &Sender,
        parsed: &Parsed,
    ) -> Option<(Self, Parsed)> {
        let envelope = &parsed.request.envelope;
        let parent = envelope.continues.clone()?;
        let chains = Chains::of(&proxy.store, &sender.owner, sender.is_private, &route.name);
        // The links come out of the cache, where another process may have erased them.
        proxy.store.access.ask_for_erasures(&sender.owner).await;
        proxy.linkers.add(chains);
        let links = chains
            .up_to(&proxy.store, &parent, proxy.limits.body.0)
            .await?;

        let new = chain::items(parsed);
        let body = chain::unlinked(parsed, links.iter().map(|link| &*link.items).chain([&*new]));
        // The old items have been measured before, but a new body has to be scanned more than once.
        let work = new.len() + 4 * body.len() / SCAN_SPEEDUP;
        let whole = proxy
            .cpu
            .run(work, || {
                Parsed::from_bytes(parsed.request.api, body.into(), &proxy.measures)
            })
            .await?;

        let mut ancestors: Vec<String> = links
            .iter()
            .filter_map(|link| link.parent.clone())
            .collect();
        ancestors.push(parent.clone());
        let chain = Self {
            parent: Some(parent),
            ancestors,
            held: links.last().map(|link| link.held.clone()),
            ..Self::new(chains, envelope.is_stored_upstream.then_some(new))
        };
        Some((chain, whole))
    }

    /// For a request with a whole history, which a later one may continue.
    pub fn begin(proxy: &Proxy, route: &Route, lineage: &Lineage, parsed: &Parsed) -> Option<Self> {
        let envelope = &parsed.request.envelope;
        if !envelope.is_stored_upstream || envelope.is_continuation {
            return None;
        }
        let origin = &lineage.origin;
        let chains = Chains::of(
            &proxy.store,
            &origin.owner,
            origin.is_private(),
            &route.name,
        );
        if !lineage.driver.relation.is_first() && !proxy.linkers.has(&chains) {
            return None;
        }
        Some(Self::new(chains, Some(chain::items(parsed))))
    }

    /// Notes a call's body. Returns it with a link, where that can stand for its opening.
    pub fn link(&mut self, body: &str) -> Option<String> {
        let (sent, linked) = chain::link(body, self.held.as_ref());
        self.sent = Some(sent);
        linked
    }

    /// Notes a turn of the model as the upstream now holds it.
    pub fn note_turn(&mut self, id: &str, messages: &[String]) {
        self.last_turn = (id.to_owned(), messages.to_vec());
    }

    /// Adds an item that the client is given.
    pub fn add_shown(&mut self, item: &str) {
        if let Some(items) = &mut self.items {
            if !items.is_empty() {
                items.push(',');
            }
            items.push_str(item);
        }
    }

    /// Files the reply under the id that the client knows.
    pub async fn close(self, proxy: &Proxy, route: &Route, lineage: &Lineage, shown_id: &str) {
        if lineage.is_new_conversation() && !self.ancestors.is_empty() {
            self.chains
                .share(&proxy.store, &lineage.origin, &self.ancestors);
        }
        if let Some(items) = self.items
            && let Some(sent) = self.sent
            && !shown_id.is_empty()
        {
            let (id, messages) = self.last_turn;
            let link = Link {
                parent: self.parent,
                items,
                held: sent.held_as(id, &messages),
            };
            self.chains
                .add(&proxy.store, lineage, &route.name, shown_id, link)
                .await;
        }
    }

    fn new(chains: Chains, items: Option<String>) -> Self {
        Self {
            chains,
            parent: None,
            ancestors: Vec::new(),
            held: None,
            items,
            sent: None,
            last_turn: Default::default(),
        }
    }
}

/// Erases weir's copy of a reply that the app has deleted at the provider.
pub async fn erase_reply(proxy: &Proxy, route: &Route, owner: &Owner, id: &str) {
    let Some(reply) = StoredReply::find(&proxy.store, owner, &route.name, id).await else {
        return;
    };
    let store = proxy.store.clone();
    let erasing = async move { erasure::erase(&store, Target::Reply(&reply), Run::Real).await };
    if let Some(Err(error)) = proxy.jobs.detached(erasing).await {
        let cause = format!(
            "weir still has its copy of a response that the app deleted: {}.",
            describe(&error)
        );
        proxy
            .telemetry
            .problems
            .note(Trouble::Memory, &route.name, &cause);
    }
}
