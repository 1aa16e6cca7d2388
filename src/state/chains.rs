//! Histories that a client leaves on the upstream's side. Unlike other state, no request could make
//! them again.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::lineage::Lineage;
use super::{Origin, Owner, Record, Store};
use crate::model::Digest;
use crate::wire::chain::Held;

/// A longer chain is relayed as it is.
const MOST_LINKS: usize = 20_000;

/// One request and its reply, as the client knows them.
#[derive(Deserialize, Serialize)]
pub struct Link {
    /// The id of the reply that it continues.
    pub parent: Option<String>,
    /// The request's new input and the reply's output, with commas between them.
    pub items: String,
    pub held: Held,
}

impl Record for Link {
    const KIND: &'static str = "link";

    fn weight(&self) -> usize {
        self.items.len()
    }
}

/// Where weir has its copy of a reply. The provider's own `DELETE` names only the reply and no
/// user, so this is filed under the tenant.
#[derive(Deserialize, Serialize)]
pub struct StoredReply {
    pub owner: Owner,
    pub conversation: String,
    /// The keys of the records that hold it.
    pub records: Vec<Digest>,
}

impl Record for StoredReply {
    const KIND: &'static str = "reply";
}

impl StoredReply {
    /// `owner` may lack its user.
    pub async fn find(store: &Store, owner: &Owner, route: &str, id: &str) -> Option<Arc<Self>> {
        if let Some(reply) = store.records.get(Self::key(store, owner, route, id)).await {
            return Some(reply);
        }
        // Format 3 stored only the link, which is found where the request names its user.
        let link = Chains::of(store, owner, false, route).0.with(id);
        let conversation = store.records.conversation_of(link).await.ok()??;
        Some(Arc::new(Self {
            owner: owner.clone(),
            conversation,
            records: vec![link],
        }))
    }

    fn key(store: &Store, owner: &Owner, route: &str, id: &str) -> Digest {
        store
            .access
            .key()
            .then(Digest::of(["reply", &owner.tenant, route, id]))
    }
}

/// One owner's chains on one route. Private ones are apart, so that no other chat takes their text
/// in.
#[derive(Clone, Copy, Eq, Hash, PartialEq)]
pub struct Chains(Digest);

impl Chains {
    pub fn of(store: &Store, owner: &Owner, is_private: bool, route: &str) -> Self {
        let kind = if is_private {
            "private chains"
        } else {
            "chains"
        };
        Self(
            store
                .access
                .key()
                .then(Digest::of([kind, &owner.tenant, &owner.user, route])),
        )
    }

    /// The links up to the reply `id`, oldest first. `None` where one is missing, or they are
    /// longer than `bytes`.
    pub async fn up_to(self, store: &Store, id: &str, mut bytes: usize) -> Option<Vec<Arc<Link>>> {
        let mut links = vec![store.records.get::<Link>(self.0.with(id)).await?];
        while let Some(last) = links.last() {
            if links.len() > MOST_LINKS {
                return None;
            }
            bytes = bytes.checked_sub(last.items.len())?;
            let Some(parent) = &last.parent else { break };
            links.push(store.records.get(self.0.with(parent)).await?);
        }
        links.reverse();
        Some(links)
    }

    /// For a fork, which has the replies `ids` in common with another conversation.
    pub fn share(self, store: &Store, origin: &Arc<Origin>, ids: &[String]) {
        if !origin.is_private() {
            store
                .records
                .share(origin, ids.iter().map(|id| self.0.with(id)).collect());
        }
    }

    /// Returns once it is written, or the store has had its time.
    pub async fn add(self, store: &Store, lineage: &Lineage, route: &str, id: &str, link: Link) {
        let origin = &lineage.origin;
        let key = StoredReply::key(store, &origin.owner, route, id);
        let reply = StoredReply {
            owner: origin.owner.clone(),
            conversation: origin.conversation.clone(),
            records: vec![key, self.0.with(id), lineage.alias_key(id)],
        };
        store.records.put(origin, key, Arc::new(reply));
        store.records.put(origin, self.0.with(id), Arc::new(link));
        if store.access.is_healthy() {
            store
                .access
                .queue
                .settle(store.access.request_deadline)
                .await;
        }
    }
}
