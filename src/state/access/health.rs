//! Whether the database answers and takes writes, as far as this replica has seen.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use tokio::sync::Notify;

#[derive(Default)]
pub struct Health {
    pub is_up: AtomicBool,
    pub writes_fail: AtomicBool,
    pub went_down: Notify,
    /// When the database last failed, and why.
    pub last_failure: Mutex<Option<(i64, String)>>,
    /// Counts the answers to chat requests, which tell a busy store from a lost one.
    pub answers: AtomicU64,
}

impl Health {
    pub fn ensure_up(&self) -> Result<()> {
        ensure!(self.is_up.load(Relaxed), "the store is unavailable");
        Ok(())
    }
}
