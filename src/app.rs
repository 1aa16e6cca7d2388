//! What all requests of one running weir share.

use std::future::Future;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use arc_swap::ArcSwap;
use futures_util::FutureExt;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::config::{Config, Secret};
use crate::http::intake::Intake;
use crate::jobs::Jobs;
use crate::state::Store;
use crate::telemetry::metrics::Metrics;
use crate::upstream;
use crate::wire::measures::Measures;

/// Work on fewer bytes than this is quicker than handing it to another thread.
const INLINE_BYTES: usize = 16 << 10;
/// Work on more waits its turn, so that huge requests leave a core to the small ones.
const HEAVY_BYTES: usize = 2 << 20;

pub struct App {
    pub config: ArcSwap<Config>,
    pub store: Arc<Store>,
    pub client: upstream::Client,
    pub lists: upstream::models::Lists,
    pub intake: Intake,
    pub measures: Measures,
    pub jobs: Jobs,
    pub metrics: Metrics,
    /// For when the config names no admin token.
    pub made_token: Option<Secret>,
    pub draining: CancellationToken,
    /// Reports of finished requests that are yet to be written.
    pub reports: TaskTracker,
    heavy_turns: Semaphore,
}

impl App {
    pub async fn start(config: Config, made_token: Option<Secret>) -> anyhow::Result<Arc<Self>> {
        let tokenizer = tokio::task::spawn_blocking(crate::text::tokens::warm_up);
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let app = Self {
            client: upstream::Client::new(&config)?,
            store: Store::start(&config).await?,
            lists: Default::default(),
            intake: Intake::new(&config.limits),
            measures: Measures::default(),
            jobs: Jobs::default(),
            metrics: Metrics::default(),
            made_token,
            draining: CancellationToken::new(),
            reports: TaskTracker::new(),
            heavy_turns: Semaphore::new((cores - 1).max(1)),
            config: ArcSwap::from_pointee(config),
        };
        tokenizer.await?;
        Ok(Arc::new(app))
    }

    /// Runs work on about `bytes` of text without holding up other requests.
    pub async fn compute<T>(&self, bytes: usize, work: impl FnOnce() -> T) -> T {
        if bytes < INLINE_BYTES {
            return work();
        }
        let _turn = if bytes > HEAVY_BYTES { self.heavy_turns.acquire().await.ok() } else { None };
        tokio::task::block_in_place(work)
    }
}

/// `None` where `work` panics. Shared state stays sound: locks do not poison, and caches hold only finished values.
pub async fn contained<T>(work: impl Future<Output = T>) -> Option<T> {
    AssertUnwindSafe(work).catch_unwind().await.ok()
}

#[cfg(test)]
mod tests {
    #[tokio::test(flavor = "multi_thread")]
    async fn a_panic_stays_within_its_own_work() {
        let broken = super::contained(async { tokio::task::block_in_place(|| -> u8 { panic!("on purpose") }) });
        assert_eq!(tokio::join!(broken, super::contained(async { 7 })), (None, Some(7)));
    }
}
