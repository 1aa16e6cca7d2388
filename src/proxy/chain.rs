//! A request that sends only what is new. weir plans it with its whole history, and links it again wherever the
//! upstream already holds the opening of what is to be sent.

use std::time::Duration;

use super::Proxy;
use crate::config::Route;
use crate::model::Turn;
use crate::state::chains::{Chains, Link, StoredReply};
use crate::state::erasure::{self, Run, Target};
use crate::state::lineage::{Lineage, Sender};
use crate::state::{Origin, Owner, describe};
use crate::telemetry::problems::Trouble;
use crate::wire::chain::{self, Held, Sent};
use crate::wire::read::{Parsed, SCAN_SPEEDUP};

/// The owners that have sent a link lately. Of others, only the first request of a conversation is kept.
pub struct Linkers(moka::sync::Cache<Chains, ()>);

impl Default for Linkers {
    fn default() -> Self {
        Self(
            moka::sync::Cache::builder()
                .max_capacity(100_000)
                .time_to_idle(Duration::from_hours(7 * 24))
                .build(),
        )
    }
}

pub struct Chain {
    chains: Chains,
    /// The id that the client continues.
    pub parent: Option<String>,
    /// That one, and all before it.
    ancestors: Vec<String>,
    /// What the upstream holds for that id.
    held: Option<Held>,
    /// The client's new input, and then what it is given. `None` where the reply is not kept.
    items: Option<String>,
    sent: Option<Sent>,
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
        proxy.linkers.0.insert(chains, ());
        let links = chains
            .up_to(&proxy.store, &parent, proxy.limits.body.0)
            .await?;
        let new = chain::items(parsed);
        let body = chain::unlinked(parsed, links.iter().map(|link| &*link.items).chain([&*new]));
        let work = new.len() + body.len() / (SCAN_SPEEDUP / 4);
        let whole = proxy
            .cpu
            .run(work, || {
                Parsed::from_bytes(parsed.request.api, body.into(), &proxy.measures)
            })
            .await?;
        let held = links.last().map(|link| link.held.clone());
        let ancestors = links
            .iter()
            .filter_map(|link| link.parent.clone())
            .chain([parent.clone()])
            .collect();
        Some((
            Self {
                chains,
                parent: Some(parent),
                ancestors,
                held,
                items: envelope.is_kept.then_some(new),
                sent: None,
            },
            whole,
        ))
    }

    /// For a request with a whole history, which a later one may continue.
    pub fn begin(
        proxy: &Proxy,
        route: &Route,
        origin: &Origin,
        parsed: &Parsed,
        is_first: bool,
    ) -> Option<Self> {
        let envelope = &parsed.request.envelope;
        let chains = (envelope.is_kept && !envelope.is_continuation).then(|| {
            Chains::of(
                &proxy.store,
                &origin.owner,
                origin.is_private(),
                &route.name,
            )
        })?;
        (is_first || proxy.linkers.0.get(&chains).is_some()).then(|| Self {
            chains,
            parent: None,
            ancestors: Vec::new(),
            held: None,
            items: Some(chain::items(parsed)),
            sent: None,
        })
    }

    /// Notes a call's body. Returns it with a link, where that can stand for its opening.
    pub fn link(&mut self, body: &str) -> Option<String> {
        let (sent, linked) = chain::link(body, self.held.as_ref());
        self.sent = Some(sent);
        linked
    }

    pub fn add_shown(&mut self, item: &str) {
        self.items
            .iter_mut()
            .for_each(|items| items.extend([if items.is_empty() { "" } else { "," }, item]));
    }

    /// Files the reply, which ended on the turn `last`, under the id that the client knows.
    pub async fn close(
        self,
        proxy: &Proxy,
        route: &Route,
        lineage: &Lineage,
        shown_id: &str,
        last: &Turn,
    ) {
        let origin = &lineage.origin;
        if lineage.is_new_conversation() && !self.ancestors.is_empty() {
            self.chains.share(&proxy.store, origin, &self.ancestors);
        }
        if let Some((items, sent)) = self.items.zip(self.sent).filter(|_| !shown_id.is_empty()) {
            let link = Link {
                parent: self.parent,
                items,
                held: sent.held_as(last.id.clone(), &last.messages),
            };
            self.chains
                .add(&proxy.store, lineage, &route.name, shown_id, link)
                .await;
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
