//! The profiles of models, which weir learns from errors and usage. Each tenant learns for itself,
//! so that nobody's request can change another's limits.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::records::{Encoded, Record, Records};
use crate::engine::limits::{Lesson, ModelProfile};
use crate::model::{Digest, Owner};
use crate::state::access::{Access, now};
use crate::state::gate::Origin;

/// A server may be restarted with other settings, so what its errors taught is dropped after this
/// long.
const KEPT_FOR: Duration = Duration::from_secs(7 * 86_400);

impl Record for ModelProfile {
    const KIND: &'static str = "model";
}

pub struct Models {
    access: Arc<Access>,
    records: Arc<Records>,
    /// The lessons that the writer has yet to store.
    lessons: Arc<Mutex<BTreeMap<Digest, Vec<Lesson>>>>,
}

impl Models {
    pub(in crate::state) fn new(access: Arc<Access>, records: Arc<Records>) -> Self {
        Self {
            access,
            records,
            lessons: Arc::default(),
        }
    }

    pub async fn get(&self, key: Digest) -> ModelProfile {
        let profile = self.records.get(key).await.unwrap_or_else(|| {
            // A blank is held, so that the next request does not ask the database again.
            let blank = Arc::new(ModelProfile::new(now()));
            self.records.hold_unless_newer(&nobodys(), key, blank)
        });
        unless_outdated(Some(*profile))
    }

    /// Returns the profile as it is then.
    pub fn learn(&self, key: Digest, lessons: impl IntoIterator<Item = Lesson>) -> ModelProfile {
        let lessons = Vec::from_iter(lessons);
        let mut pending = self.lessons.lock();
        let before = unless_outdated(self.records.recent(key).as_deref().copied());
        let model = taught(before, &lessons);
        if model != before {
            self.records.hold(&nobodys(), key, Arc::new(model));
            if !pending.is_empty() || self.store_later() {
                pending.entry(key).or_default().extend(lessons);
            }
        }
        model
    }

    /// Lessons go on top of the stored profile, not in its place, since another replica may have
    /// learned more.
    fn store_later(&self) -> bool {
        let records = self.records.clone();
        let pending = self.lessons.clone();
        self.access.queue.push_update(Box::pin(async move {
            let all = std::mem::take(&mut *pending.lock());
            let mut writes = Vec::new();
            for (key, lessons) in all {
                let model = taught(
                    unless_outdated(records.read(&key.to_string()).await?),
                    &lessons,
                );
                writes.push(Encoded::new(key, &model).upsert(&nobodys(), now()));
            }
            Ok(writes)
        }))
    }
}

/// The origin of a profile, which holds no user's data and so is never erased.
fn nobodys() -> Arc<Origin> {
    Arc::new(Origin::of(&Owner::default()))
}

fn unless_outdated(model: Option<ModelProfile>) -> ModelProfile {
    model
        .filter(|model| now() - model.since < KEPT_FOR.as_millis() as i64)
        .unwrap_or_else(|| ModelProfile::new(now()))
}

fn taught(mut model: ModelProfile, lessons: &[Lesson]) -> ModelProfile {
    for lesson in lessons {
        model.learn(*lesson);
    }
    model
}
