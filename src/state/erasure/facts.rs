//! Changes to a user's facts. One that takes a fact away is an erasure, since conversations and
//! memory may hold copies of it.

use anyhow::{Result, bail, ensure};

use super::execution::{ATTEMPTS, Erased, Run, carry_out, pause_after};
use super::plan::{Plan, ProfileChange};
use super::survey;
use crate::engine::facts::Profile;
use crate::engine::memory::removal::Removal;
use crate::state::records::encode;
use crate::state::{Origin, Store};
use crate::text::phrase::Phrase;

/// `change` may run more than once, each time on the latest facts.
pub async fn change_facts<T>(
    store: &Store,
    origin: &Origin,
    change: impl FnMut(&mut Profile) -> T,
) -> Result<T> {
    let (outcome, _) = forget(store, origin, &[], Run::Real, change).await?;
    Ok(outcome)
}

/// As [`change_facts`], and says what went. The user's `sentences` go from memory too.
pub async fn forget<T>(
    store: &Store,
    origin: &Origin,
    sentences: &[Phrase],
    run: Run,
    mut change: impl FnMut(&mut Profile) -> T,
) -> Result<(T, Erased)> {
    for attempt in 1..=ATTEMPTS {
        let read = store.profiles.versioned(&origin.owner).await?;
        let mut changed = read.profile.clone();
        let outcome = change(&mut changed);
        let change = ProfileChange { read, changed };
        if let Some(erased) = apply(store, origin, change, sentences, run).await? {
            return Ok((outcome, erased));
        }
        let is_admitted = origin.is_admitted(&store.access, false).await;
        ensure!(is_admitted, "the user was erased meanwhile");
        pause_after(attempt).await;
    }
    bail!("too many changes to this user's facts at once")
}

/// `None` where another change came first.
async fn apply(
    store: &Store,
    origin: &Origin,
    change: ProfileChange,
    sentences: &[Phrase],
    run: Run,
) -> Result<Option<Erased>> {
    let ProfileChange { read, changed } = &change;
    if change.withdrawn().is_empty() && sentences.is_empty() {
        let has_nothing_to_store = run == Run::Dry || encode(changed) == encode(&read.profile);
        let is_done = has_nothing_to_store || store.profiles.swap(origin, read, changed).await?;
        return Ok(is_done.then(|| Erased {
            owner: origin.owner.clone(),
            ..Erased::default()
        }));
    }
    store.access.flush(store.access.request_deadline).await;
    let deleted = changed.forgotten_since(&read.profile);
    let log = store.passages.all(&origin.owner).await?;
    let removal = Removal::of_facts(&log, deleted, sentences);
    let traces = survey::traces_of(store, &origin.owner, &removal).await?;
    let plan = Plan::for_texts(origin.clone(), removal, change, traces);
    carry_out(store, plan, run).await
}
