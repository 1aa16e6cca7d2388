//! The log, on standard error.

use std::io::{self, BufWriter, Stderr, Write};
use std::time::Duration;

use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::EnvFilter;

use crate::config::LogFormat;

/// A log that nobody reads loses lines past this many rather than stall requests.
const MOST_LINES: usize = 8192;
/// The rest after each batch. A longer one saves wake-ups, and delays lines. Chosen by judgement.
const PAUSE: Duration = Duration::from_millis(10);

/// Pauses the log's thread after each batch, so that a busy weir does not wake it for every line.
struct Batched(BufWriter<Stderr>);

impl Write for Batched {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.0.write(line)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()?;
        std::thread::sleep(PAUSE);
        Ok(())
    }
}

/// Starts the log, which is flushed when the guard is dropped.
pub fn start(format: LogFormat) -> WorkerGuard {
    let (writer, guard) = NonBlockingBuilder::default()
        .buffered_lines_limit(MOST_LINES)
        .finish(Batched(BufWriter::new(io::stderr())));
    let level = std::env::var("WEIR_LOG")
        .ok()
        .and_then(|level| level.trim().parse().ok())
        .unwrap_or(LevelFilter::INFO);
    // Only weir's own lines: a library's debug output may hold headers or rows.
    let filter = EnvFilter::new(format!("weir_proxy={level}"));
    let subscriber = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_target(false)
        .with_writer(writer);
    match format {
        LogFormat::Text => subscriber.init(),
        LogFormat::Json => subscriber.json().flatten_event(true).init(),
    }
    guard
}
