//! What weir had cut from a conversation stays within reach after its client has replaced the history with a summary.
//! The link is filed under the owner, the route and the project, like all state, and leads to the archive.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::archive::Original;
use super::lineage::Lineage;
use super::{Record, Store};
use crate::engine::summaries;
use crate::model::{Conversation, Digest};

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
        Self(
            [latest]
                .into_iter()
                .chain(earlier)
                .take(MOST_ANCESTORS)
                .map(str::to_owned)
                .collect(),
        )
    }
}

fn key(lineage: &Lineage, mark: Digest) -> Digest {
    lineage.snapshot.chain[0].with("ancestors").then(mark)
}

async fn ancestors(
    store: &Store,
    lineage: &Lineage,
    conversation: &Conversation,
    run: Option<&[u8]>,
) -> Arc<Ancestors> {
    let marks = run
        .map(|run| Digest::of([run]))
        .into_iter()
        .chain(summaries::marks_of_opening(
            conversation,
            lineage.snapshot.prefix.map_or(0, |prefix| prefix.met_at),
            lineage.snapshot.has_user,
        ));
    let keys: Vec<Digest> = marks.map(|mark| key(lineage, mark)).collect();
    store
        .records
        .first(&keys)
        .await
        .map(|(_, ancestors)| ancestors)
        .unwrap_or_default()
}

/// For a reply that may be a summary.
pub async fn leave_to_summary(
    store: &Store,
    lineage: &Lineage,
    conversation: &Conversation,
    reply: &str,
) {
    let marks = summaries::marks_of_reply(reply, lineage.snapshot.has_user);
    if !marks.is_empty() {
        let all = Arc::new(
            ancestors(store, lineage, conversation, None)
                .await
                .with(&lineage.origin.conversation),
        );
        marks.into_iter().for_each(|mark| {
            store
                .records
                .put(&lineage.origin, key(lineage, mark), all.clone())
        });
    }
}

/// For a summary that the provider seals, which only the agent's `run` connects with what it replaced.
pub fn leave_to_run(store: &Store, lineage: &Lineage, run: &[u8]) {
    let change =
        |held: Option<Arc<Ancestors>>| held.unwrap_or_default().with(&lineage.origin.conversation);
    store
        .records
        .update(&lineage.origin, key(lineage, Digest::of([run])), change);
}

/// What weir cut from the conversations that this one goes on from, the newest first. Give `run` only where the
/// history has a sealed summary.
pub async fn originals(
    store: &Store,
    lineage: &Lineage,
    conversation: &Conversation,
    run: Option<&[u8]>,
) -> Vec<Original> {
    let (mut originals, mut bytes) = (Vec::new(), 0);
    for id in ancestors(store, lineage, conversation, run)
        .await
        .0
        .iter()
        .filter(|id| **id != lineage.origin.conversation)
    {
        for offset in (0..).step_by(PAGE) {
            let page = store
                .records
                .of_conversation::<Original>(id, PAGE, offset)
                .await
                .unwrap_or_default();
            let is_last = page.len() < PAGE;
            bytes += page
                .iter()
                .map(|(_, original)| original.text.len())
                .sum::<usize>();
            originals.extend(page.into_iter().map(|(_, original)| original));
            if originals.len() >= MOST_ORIGINALS || bytes >= MOST_BYTES {
                return originals;
            } else if is_last {
                break;
            }
        }
    }
    originals
}
