//! Upstreams that answer one call at a time, as Ollama does by default. A job's call there would
//! keep a client waiting, so it runs only while no client's call does.

use std::collections::HashMap;

use hyper::http::uri::Authority;
use hyper::{Method, Uri};
use parking_lot::RwLock;
use tokio::sync::watch;

use super::Target;
use super::headers::PURPOSE;
use crate::model::Api;

const OLLAMA_PORT: u16 = 11434;
/// Ollama's hosted service, which answers many calls at once.
const OLLAMA_CLOUD: &str = "ollama.com";

/// The slot of each such upstream. The config bounds the hosts.
#[derive(Default)]
pub struct Slots(RwLock<HashMap<Authority, Slot>>);

/// Counts the clients' calls that are under way at one upstream.
#[derive(Clone, Default)]
pub struct Slot(watch::Sender<usize>);

/// A client's call, which counts until this is dropped.
pub struct Occupant(Slot);

impl Slots {
    /// `None` unless Ollama is known to serve `uri`, or its port or its path says so.
    pub fn at(&self, uri: &Uri) -> Option<Slot> {
        let known = self.0.read().get(uri.authority()?).cloned();
        let looks_like_ollama =
            uri.port_u16() == Some(OLLAMA_PORT) || uri.path().ends_with(Api::Ollama.path());
        match known {
            None if looks_like_ollama => self.note_ollama(uri),
            known => known,
        }
    }

    pub fn note_ollama(&self, uri: &Uri) -> Option<Slot> {
        let host = uri.authority().filter(|host| host.host() != OLLAMA_CLOUD)?;
        Some(self.0.write().entry(host.clone()).or_default().clone())
    }

    /// `None` for a call that no job has to give way to.
    pub(super) fn occupy(&self, method: &Method, target: &Target) -> Option<Occupant> {
        if method != Method::POST || target.headers.contains_key(PURPOSE) {
            return None;
        }
        let slot = self.at(&target.uri)?;
        slot.0.send_modify(|calls| *calls += 1);
        Some(Occupant(slot))
    }
}

impl Slot {
    /// Makes a call once the slot is free. When a client's call comes, it hangs up, which frees the
    /// slot, and begins again afterwards. The caller bounds the time.
    pub async fn giving_way<F: Future>(&self, call: impl Fn() -> F) -> F::Output {
        loop {
            self.until(|calls| *calls == 0).await;
            tokio::select! {
                outcome = call() => return outcome,
                () = self.until(|calls| *calls > 0) => {}
            }
        }
    }

    async fn until(&self, holds: fn(&usize) -> bool) {
        // The wait cannot fail, since `self` is a sender.
        let _ = self.0.subscribe().wait_for(holds).await;
    }
}

impl Drop for Occupant {
    fn drop(&mut self) {
        let Slot(calls) = &self.0;
        calls.send_modify(|calls| *calls -= 1);
    }
}
