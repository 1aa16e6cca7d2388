//! What is learned of models. Each tenant learns for itself, so that nobody's request can change another's limits.

use std::sync::Arc;
use std::time::Duration;

use super::{Encoded, Origin, Record, Store, now};
use crate::db::Statement;
use crate::engine::limits::{Lesson, ModelProfile};
use crate::model::Digest;

/// A server may be restarted with other settings, so what its errors taught is dropped after this long.
const KEPT_FOR: Duration = Duration::from_secs(7 * 86_400);

impl Record for ModelProfile {
    const KIND: &'static str = "model";
}

impl Store {
    pub async fn model(&self, key: Digest) -> ModelProfile {
        let known = self.get::<ModelProfile>(key).await;
        let model = *known.unwrap_or_else(|| self.hold_unless_newer(key, Arc::new(ModelProfile::new(now()))));
        unless_outdated(Some(model))
    }

    /// Returns the profile as it is then.
    pub fn learn(&self, key: Digest, lessons: impl IntoIterator<Item = Lesson>) -> ModelProfile {
        static ONE_AT_A_TIME: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
        let (_turn, lessons) = (ONE_AT_A_TIME.lock(), Vec::from_iter(lessons));
        let before = unless_outdated(self.recent(key).as_deref().copied());
        let model = taught(before, &lessons);
        if model != before {
            self.hold(key, Arc::new(model));
            self.teach_later(key, lessons);
        }
        model
    }

    /// Lessons go on top of the stored profile, not in its place, since another replica may have learned more.
    pub(super) async fn teach(&self, key: Digest, lessons: &[Lesson]) -> anyhow::Result<Statement> {
        let model = taught(unless_outdated(self.record(&key.to_string()).await?), lessons);
        Ok(Encoded::new(key, &model).upsert(&Origin::default(), now()))
    }
}

fn unless_outdated(model: Option<ModelProfile>) -> ModelProfile {
    model.filter(|model| now() - model.since < KEPT_FOR.as_millis() as i64).unwrap_or_else(|| ModelProfile::new(now()))
}

fn taught(mut model: ModelProfile, lessons: &[Lesson]) -> ModelProfile {
    lessons.iter().for_each(|lesson| model.learn(*lesson));
    model
}
