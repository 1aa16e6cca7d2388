//! Running work so that it holds up no other request, and takes none down with it.

use std::future::Future;
use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use tokio::sync::Semaphore;

/// Work on fewer bytes than this is quicker than handing it to another thread. A higher value
/// saves hand-overs, and holds up the other requests on a thread for longer. Chosen by judgement.
const INLINE_BYTES: usize = 16 << 10;
/// The sizes at which the second and the third lane begin. They are chosen by judgement, to part
/// ordinary chats from long histories, and those from the very largest bodies.
const LANE_BYTES: [usize; 2] = [128 << 10, 2 << 20];

/// A bounded pool with three lanes. Work waits only behind work of about its own size, so a burst
/// of large requests holds up no chat.
pub struct Cpu {
    lanes: [Semaphore; 3],
}

impl Default for Cpu {
    fn default() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        // The larger lanes leave a core to the rest.
        let all_but_one = (cores - 1).max(1);
        Self {
            lanes: [cores, all_but_one, all_but_one].map(Semaphore::new),
        }
    }
}

impl Cpu {
    /// Runs work that costs about as much as counting the tokens in `bytes` of text.
    pub async fn run<T>(&self, bytes: usize, work: impl FnOnce() -> T) -> T {
        if bytes < INLINE_BYTES {
            return work();
        }
        let lane = LANE_BYTES.partition_point(|end| *end <= bytes);
        let _permit = self.lanes[lane].acquire().await;
        tokio::task::block_in_place(work)
    }
}

/// `None` where `work` panics. Shared state stays sound: locks do not poison, and caches hold only
/// finished values.
///
/// As an `async fn` this would hold `work` twice, and each request would copy that space.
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
        for lane in &cpu.lanes[1..] {
            lane.forget_permits(usize::MAX);
        }
        for (bytes, runs) in [
            (100, true),
            (100_000, true),
            (1_000_000, false),
            (10_000_000, false),
        ] {
            let has_run = cpu.run(bytes, || ()).now_or_never().is_some();
            assert_eq!(has_run, runs, "{bytes} bytes");
        }
    }
}
