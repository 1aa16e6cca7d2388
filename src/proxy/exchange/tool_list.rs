//! Defers a request's tools where its route says so, and books what that saves or would save.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::{Arrival, Exchange};
use crate::engine::catalog;
use crate::engine::state::Snapshot;
use crate::engine::tools::MOST_REFUSALS;
use crate::model::{Catalog, Kind, Usage};
use crate::proxy::deferral::Deferrals;
use crate::proxy::{Proxy, advice};
use crate::wire::calls::Dispatch;
use crate::wire::read::Parsed;

/// A list that weir defers, or could.
pub struct LargeList {
    catalog: Arc<Catalog>,
    /// The request with all of its tools.
    pub whole: Arc<Parsed>,
    /// Whether the model's next turn reaches the client however wrong its calls are. The relay reads it as that turn arrives.
    passes_any_call: Arc<AtomicBool>,
}

impl Arrival {
    pub(super) async fn defer_tools(
        &mut self,
        proxy: &Proxy,
        snapshot: &Snapshot,
    ) -> Option<LargeList> {
        let (route, whole) = (&self.route, self.parsed.clone());
        let key =
            Deferrals::key(&whole, route).filter(|_| !route.engine.policy.is_window_only())?;
        let deferral = match proxy.deferrals.known(key) {
            Some(known) => known?,
            None => {
                let read = || proxy.deferrals.read(key, &whole, route);
                let new = Box::pin(proxy.cpu.run(4 * whole.request.tools_tokens, read)).await?;
                proxy.store.tools.declare(&route.name, new.catalog.clone());
                new
            }
        };
        let catalog = deferral.catalog.clone();
        if route.engine.defers_tools
            && snapshot
                .prefix
                .is_none_or(|prefix| prefix.tool_refusals < MOST_REFUSALS)
        {
            self.parsed = Arc::new(deferral.apply(&whole));
        }
        Some(LargeList {
            catalog,
            whole,
            passes_any_call: Arc::default(),
        })
    }
}

impl Exchange {
    /// `None` for a request without deferred tools.
    pub(super) fn dispatch(&self) -> Option<Dispatch> {
        let parsed = self.arrival.parsed.clone();
        let deferred = parsed.request.catalog.clone()?;
        let passes_any_call = self.large_list.as_ref()?.passes_any_call.clone();
        Some(Dispatch(Arc::new(move |wrapped| {
            match catalog::dispatch(&deferred, &parsed.request.envelope.tools, wrapped) {
                Ok(call) => Some(call),
                Err(_) if passes_any_call.load(Ordering::Relaxed) => {
                    Some(catalog::dispatch_unchecked(wrapped))
                }
                Err(_) => None,
            }
        })))
    }

    /// Comes before each call to the model, so that the relay and the hidden round judge its turn alike.
    pub(super) fn settle_dispatch(&self) {
        if let Some(list) = &self.large_list {
            list.passes_any_call
                .store(!self.tool_loop.may_correct(), Ordering::Relaxed);
        }
    }

    pub(super) fn book_tools(&self) {
        let Some(LargeList { catalog, .. }) = &self.large_list else {
            return;
        };
        let (route, request) = (&self.arrival.route, &self.arrival.parsed.request);
        // The list opens the prompt, so it is nearly always read from the cache.
        let cost = self.tariff.cost(&Usage {
            input: catalog.saved,
            cached: catalog.saved,
            ..Usage::default()
        });
        let is_deferred = request.catalog.is_some() && self.arrival.mode.changes_request();
        if !route.engine.defers_tools {
            advice::on_large_list(&self.proxy.telemetry, route, catalog, cost);
        }
        let last_reply = request
            .conversation
            .request_lengths()
            .nth(1)
            .map_or(&[][..], |at| request.conversation.reply_at(at));
        let calls = last_reply
            .iter()
            .flat_map(|entry| &entry.measure.parts)
            .filter(|part| part.kind == Kind::Call);
        let called = calls
            .filter_map(|call| Some(catalog.get(&call.name)?.name.clone()))
            .collect();
        self.proxy
            .store
            .tools
            .count(&route.name, is_deferred, catalog.saved, cost, called);
    }
}
