//! Circuit breakers, which keep jobs away from an upstream that keeps failing.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// After this many failures in a row, an upstream gets no jobs for [`PAUSE`]. Fewer failures or a
/// longer pause spare a struggling upstream, and delay notes after a hiccup. Chosen by judgement.
const MOST_FAILURES: u32 = 5;
const PAUSE: Duration = Duration::from_secs(30);

/// One breaker for each host. The config bounds the hosts.
#[derive(Default)]
pub struct Breakers(Mutex<HashMap<String, Failures>>);

struct Failures {
    in_a_row: u32,
    latest: Instant,
}

impl Breakers {
    pub fn is_open(&self, host: &str) -> bool {
        self.0.lock().get(host).is_some_and(|failures| {
            failures.in_a_row >= MOST_FAILURES && failures.latest.elapsed() < PAUSE
        })
    }

    pub fn note_success(&self, host: &str) {
        self.0.lock().remove(host);
    }

    pub fn note_failure(&self, host: &str) {
        let mut hosts = self.0.lock();
        let before = hosts.get(host).map_or(0, |failures| failures.in_a_row);
        let failures = Failures {
            in_a_row: before.saturating_add(1),
            latest: Instant::now(),
        };
        hosts.insert(host.to_owned(), failures);
    }
}
