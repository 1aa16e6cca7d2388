//! Erasure. Each one reads what there is (`survey`), becomes a plan without any I/O, and is
//! then one transaction behind the gate: whole, or not begun. A dry run stops before that
//! transaction.

mod execution;
mod facts;
mod plan;
mod statements;
mod survey;
mod target;

use anyhow::{Result, bail};
use execution::{ATTEMPTS, carry_out, pause_after};
pub use execution::{Erased, Run};
pub use facts::{change_facts, forget};
pub use target::Target;

use super::Store;
use super::access::PATIENCE;

/// `None` where a conversation or a passage that `target` names does not exist. Nothing goes then.
pub async fn erase(store: &Store, target: Target<'_>, run: Run) -> Result<Option<Erased>> {
    store.access.flush(PATIENCE).await;
    for attempt in 1..=ATTEMPTS {
        let Some(plan) = survey::plan_for(store, target).await? else {
            return Ok(None);
        };
        if let Some(erased) = carry_out(store, plan, run).await? {
            return Ok(Some(erased));
        }
        pause_after(attempt).await;
    }
    bail!("too many changes to this user's facts at once")
}
