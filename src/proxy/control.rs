//! The pause and the latest request, which a person can switch and see while weir runs.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::engine::Decision;
use crate::engine::recall::Library;
use crate::engine::turn::TurnState;
use crate::model::{Digest, Kind, Part, Role};
use crate::state::{Origin, Store};
use crate::text::{counted, grouped};
use crate::wire::measures::Measures;
use crate::wire::read::Parsed;
use crate::wire::write::{self, Extras};

#[derive(Default)]
pub struct Control {
    is_paused: AtomicBool,
    latest: Mutex<Option<Arc<Latest>>>,
}

/// The latest request, held only under `weir run`, where all requests are one person's.
pub struct Latest {
    pub origin: Arc<Origin>,
    pub parsed: Arc<Parsed>,
    pub decision: Decision,
    /// The key of its turn state.
    pub turn: Digest,
}

impl Control {
    pub fn is_paused(&self) -> bool {
        self.is_paused.load(Relaxed)
    }

    pub fn set_paused(&self, is_paused: bool) {
        self.is_paused.store(is_paused, Relaxed);
    }

    /// An agent's side requests, such as for a title, have no tools, and do not take the place of
    /// its work.
    pub fn note(&self, latest: Latest) {
        let mut held = self.latest.lock();
        if latest.has_tools() || !held.as_deref().is_some_and(Latest::has_tools) {
            *held = Some(Arc::new(latest));
        }
    }

    /// `None` once something of its owner has been erased.
    pub fn latest(&self, store: &Store) -> Option<Arc<Latest>> {
        let mut held = self.latest.lock();
        held.take_if(|latest| !latest.origin.is_current(&store.access));
        held.clone()
    }
}

impl Latest {
    /// When the provider's cache of this request expires, in Unix milliseconds.
    pub fn cold_at(&self, store: &Store) -> i64 {
        let pinged = store
            .records
            .recent::<TurnState>(self.turn)
            .and_then(|state| Some(state.carryovers.first()?.last.warmed_at));
        let lifetime =
            i64::try_from(self.decision.economy.terms.lifetime.as_millis()).unwrap_or(i64::MAX);
        self.decision
            .next
            .last
            .at
            .max(pinged.unwrap_or(0))
            .saturating_add(lifetime)
    }

    /// The history as the model saw it, and then a list of what left.
    pub fn describe(&self) -> Option<String> {
        let request = &self.parsed.request;
        let view = &self.decision.view;
        let body = write::write(&self.parsed, view, Extras::default());
        let seen = Parsed::from_bytes(request.api, body.into(), &Measures::default())?.request;
        let mut text = format!(
            "The agent sent {}, and the model saw {}. Of those, {} were the system prompt and \
             tools, which are not shown.\n",
            counted(request.tokens, "token"),
            grouped(self.decision.tokens),
            grouped(seen.fixed_tokens)
        );
        for entry in &seen.conversation.entries {
            for part in &entry.message().parts {
                if !part.text.is_empty() || !part.attachments.is_empty() {
                    text += &describe_part(part, entry.role());
                }
            }
        }
        let checkpoint = self.decision.checkpoint.as_deref();
        let library = Library::new(&request.conversation, view, checkpoint, &[], &[]);
        Some(format!("{text}\n════ {}", library.listing().text))
    }

    fn has_tools(&self) -> bool {
        !self.parsed.request.envelope.tools.is_empty()
    }
}

fn describe_part(part: &Part, role: Role) -> String {
    let heading = match part.kind {
        Kind::Call => format!("call of {}", part.name),
        Kind::Result => "result".into(),
        kind if kind.is_reasoning() => "reasoning".into(),
        _ => format!("{role:?}").to_lowercase(),
    };
    let mut text = format!("\n──── {heading}\n{}", part.text.trim_end());
    for attachment in &part.attachments {
        text += &format!("\n[{}]", attachment.label);
    }
    text + "\n"
}
