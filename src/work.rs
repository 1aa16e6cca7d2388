//! Running work so that it holds up no other request, and takes none down with it.

use std::future::Future;
use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use tokio::sync::Semaphore;

/// Work on fewer bytes than this is quicker than handing it to another thread.
const INLINE_BYTES: usize = 16 << 10;
/// Where one lane ends and the next begins.
const LANE_BYTES: [usize; 2] = [128 << 10, 2 << 20];

/// A bounded pool. Work waits only behind work of about its own size, so a burst of large requests holds up no chat.
pub struct Cpu {
    lanes: [Semaphore; 3],
}

impl Default for Cpu {
    fn default() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        // The larger lanes leave a core to the rest.
        Self {
            lanes: [cores, (cores - 1).max(1), (cores - 1).max(1)].map(Semaphore::new),
        }
    }
}

impl Cpu {
    /// Runs work that costs about as much as counting the tokens in `bytes` of text.
    pub async fn run<T>(&self, bytes: usize, work: impl FnOnce() -> T) -> T {
        if bytes < INLINE_BYTES {
            return work();
        }
        let _turn = self.lanes[LANE_BYTES.partition_point(|end| *end <= bytes)]
            .acquire()
            .await;
        tokio::task::block_in_place(work)
    }
}

/// `None` where `work` panics. Shared state stays sound: locks do not poison, and caches hold only finished values.
/// As an `async fn` it would hold `work` twice, and each request would copy that space.
pub fn contained<T>(work: impl Future<Output = T>) -> impl Future<Output = Option<T>> {
    AssertUnwindSafe(work).catch_unwind().map(Result::ok)
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    #[tokio::test(flavor = "multi_thread")]
    async fn a_panic_stays_within_its_own_work() {
        let broken = super::contained(async {
            tokio::task::block_in_place(|| -> u8 { panic!("on purpose") })
        });
        assert_eq!(
            tokio::join!(broken, super::contained(async { 7 })),
            (None, Some(7))
        );
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn small_work_passes_large_work_that_waits() {
        let cpu = super::Cpu::default();
        cpu.lanes[1..]
            .iter()
            .for_each(|lane| _ = lane.forget_permits(usize::MAX));
        let runs = |bytes: usize| cpu.run(bytes, || ()).now_or_never().is_some();
        assert_eq!(
            [100, 100_000, 1_000_000, 10_000_000].map(runs),
            [true, true, false, false]
        );
    }
}
