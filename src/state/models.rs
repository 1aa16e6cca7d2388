//! What is learned of models. Each tenant learns for itself, so that nobody's request can change another's limits.

use std::sync::Arc;
use std::time::Duration;

use super::{Record, Store, now};
use crate::engine::limits::{Lesson, ModelProfile};
use crate::model::Digest;

/// A server may be restarted with other settings, so what its errors taught is dropped after this long.
const KEPT_FOR: Duration = Duration::from_secs(7 * 86_400);

impl Record for ModelProfile {
    const KIND: &'static str = "model";
}

impl Store {
    pub async fn model(&self, key: Digest) -> ModelProfile {
        let known =
            self.get::<ModelProfile>(key).await.filter(|model| now() - model.since < KEPT_FOR.as_millis() as i64);
        known.map(|model| *model).unwrap_or_else(|| {
            let model = ModelProfile::new(now());
            self.hold(key, Arc::new(model));
            model
        })
    }

    /// Returns the profile as it is then.
    pub fn learn(&self, key: Digest, lessons: impl IntoIterator<Item = Lesson>) -> ModelProfile {
        let before = self.recent::<ModelProfile>(key).map_or_else(|| ModelProfile::new(now()), |model| *model);
        let mut model = before;
        lessons.into_iter().for_each(|lesson| model.learn(lesson));
        if model != before {
            self.put(&Arc::default(), key, Arc::new(model));
        }
        model
    }
}
