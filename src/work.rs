//! Running work so that it holds up no other request, and takes none down with it.

use std::future::Future;
use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use tokio::sync::Semaphore;

/// Work on fewer bytes than this is quicker than handing it to another thread.
const INLINE_BYTES: usize = 16 << 10;
/// Work on more waits its turn, so that huge requests leave a core to the small ones.
const HEAVY_BYTES: usize = 2 << 20;

pub struct Cpu {
    heavy_turns: Semaphore,
}

impl Default for Cpu {
    fn default() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self { heavy_turns: Semaphore::new((cores - 1).max(1)) }
    }
}

impl Cpu {
    /// Runs work on about `bytes` of text.
    pub async fn run<T>(&self, bytes: usize, work: impl FnOnce() -> T) -> T {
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
