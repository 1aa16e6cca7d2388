//! How far a replay has come, on standard error.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use parking_lot::Mutex;

/// Where there is no terminal to draw a bar on, a line is written this often.
const LINE_TIME: Duration = Duration::from_secs(2);

pub struct Progress {
    bar: ProgressBar,
    last_line: Mutex<Instant>,
}

impl Default for Progress {
    fn default() -> Self {
        let style = ProgressStyle::with_template("{bar:30} {pos}/{len} requests of {msg}")
            .unwrap_or_else(|_| ProgressStyle::default_bar());
        Self {
            bar: ProgressBar::new(0)
                .with_style(style)
                .with_finish(ProgressFinish::AndClear),
            last_line: Mutex::new(Instant::now()),
        }
    }
}

impl Progress {
    pub fn begin(&self, label: String, requests: usize) {
        self.bar.reset();
        self.bar.set_length(requests as u64);
        self.bar.set_message(label);
    }

    pub fn tick(&self) {
        self.bar.inc(1);
        let mut last_line = self.last_line.lock();
        if self.bar.is_hidden() && last_line.elapsed() >= LINE_TIME {
            eprintln!(
                "{}/{} requests of {}",
                self.bar.position(),
                self.bar.length().unwrap_or_default(),
                self.bar.message()
            );
            *last_line = Instant::now();
        }
    }

    /// Takes the bar off the screen while `write` prints.
    pub fn suspend<T>(&self, write: impl FnOnce() -> T) -> T {
        self.bar.suspend(write)
    }
}
