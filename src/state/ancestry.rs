//! The text that weir had cut from a conversation stays within reach after its client has replaced
//! the history with a summary. The link is filed under the owner, the route and the project, like
//! all state, and under the same binding as notes. It leads to the archive.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::archive::Original;
use super::lineage::Lineage;
use super::tables::quotes::{self, Quoted};
use super::{Record, Store};
use crate::engine::summaries;
use crate::model::{Digest, Request};

/// So many compactions of a client's are followed back.
const MOST_ANCESTORS: usize = 8;
const MOST_ORIGINALS: usize = 4000;
const MOST_BYTES: usize = 16 << 20;
const PAGE: usize = 200;

/// Conversations, the latest first.
#[derive(Default, Deserialize, Serialize)]
struct Ancestors(Vec<String>);

impl Record for Ancestors {
    const KIND: &'static str = "ancestors";
}

impl Ancestors {
    fn with(&self, latest: &str) -> Self {
        let earlier = self.0.iter().map(String::as_str).filter(|id| *id != latest);
        let all = [latest].into_iter().chain(earlier);
        Self(all.take(MOST_ANCESTORS).map(str::to_owned).collect())
    }
}

/// For a reply that may be a summary.
pub async fn leave_to_summary(store: &Store, lineage: &Lineage, request: &Request, reply: &str) {
    let marks = summaries::marks_of_reply(reply, lineage.snapshot().has_user);
    if marks.is_empty() {
        return;
    }
    let earlier = ancestors(store, lineage, request, None).await;
    let all = Arc::new(earlier.with(&lineage.origin.conversation));
    for mark in marks {
        let key = key(lineage, mark, lineage.snapshot().binding(request));
        store.records.put(&lineage.origin, key, all.clone());
    }
}

/// For a summary that the provider seals, which only the agent's `run` connects with what it
/// replaced.
pub fn leave_to_run(store: &Store, lineage: &Lineage, run: &[u8]) {
    let key = key(lineage, Digest::of([run]), None);
    store
        .records
        .update(&lineage.origin, key, |held: Option<Arc<Ancestors>>| {
            held.unwrap_or_default().with(&lineage.origin.conversation)
        });
}

/// The originals that weir cut from the conversations that this one goes on from, the newest first.
/// Give `run` only where the history has a sealed summary.
pub async fn originals(
    store: &Store,
    lineage: &Lineage,
    request: &Request,
    run: Option<&[u8]>,
) -> Vec<Original> {
    let origin = &lineage.origin;
    let ancestors = ancestors(store, lineage, request, run).await;
    let mut originals = Vec::new();
    let mut bytes = 0;
    for id in &ancestors.0 {
        // A conversation keeps its id where its client keeps the last replies beside the summary.
        let is_own = *id == origin.conversation;
        if is_own && !lineage.driver.has_dropped_messages() {
            continue;
        }
        if !is_own && !origin.is_private() {
            let link = quotes::add(origin, Quoted::Conversation(id));
            store.access.queue.push(0, || vec![link]);
        }
        for offset in (0..).step_by(PAGE) {
            let page = store
                .records
                .of_conversation::<Original>(id, PAGE, offset)
                .await;
            let page = page.unwrap_or_default();
            let is_last = page.len() < PAGE;
            bytes += page
                .iter()
                .map(|(_, original)| original.text.len())
                .sum::<usize>();
            originals.extend(page.into_iter().map(|(_, original)| original));
            if originals.len() >= MOST_ORIGINALS || bytes >= MOST_BYTES {
                return originals;
            }
            if is_last {
                break;
            }
        }
    }
    originals
}

async fn ancestors(
    store: &Store,
    lineage: &Lineage,
    request: &Request,
    run: Option<&[u8]>,
) -> Arc<Ancestors> {
    let snapshot = lineage.snapshot();
    let met_at = snapshot
        .previous
        .map_or(0, |previous| previous.prefix.met_at);
    // A client may ask for its summary without its tools.
    let mut bindings = vec![snapshot.binding(request)];
    if !snapshot.has_user && request.system_digest != request.fixed_digest {
        bindings.push(Some(request.system_digest));
    }
    let mut keys = Vec::from_iter(run.map(|run| key(lineage, Digest::of([run]), None)));
    for mark in summaries::marks_of_opening(&request.conversation, met_at, snapshot.has_user) {
        keys.extend(bindings.iter().map(|binding| key(lineage, mark, *binding)));
    }
    let found = store.records.first(&keys).await;
    found.map(|(_, ancestors)| ancestors).unwrap_or_default()
}

fn key(lineage: &Lineage, mark: Digest, binding: Option<Digest>) -> Digest {
    let unbound = lineage.snapshot().chain[0].with("ancestors").then(mark);
    binding.map_or(unbound, |binding| unbound.then(binding))
}
