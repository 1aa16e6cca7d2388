//! A chat from before weir, on its way into memory.

use anyhow::Result;
use jiff::Timestamp;

use crate::engine::memory::Passage;
use crate::engine::memory::log::{self, Entry};
use crate::json::Object;
use crate::model::{Api, Digest, Tags};
use crate::state::{Origin, Owner, Store, now};
use crate::wire::measures::Measures;
use crate::wire::read::Parsed;

const FORM: &str = r#"the body must be JSON like {"messages": [{"role": "user", "content": "…", "time": "2026-03-01T09:30:00Z"}]}"#;

pub struct PastChat {
    /// Made from its opening, so that it is the same when it is imported again.
    pub conversation: String,
    /// Of its oldest message.
    pub began: i64,
    entries: Vec<Entry>,
}

impl PastChat {
    /// A message without a time has that of the one before it.
    pub fn read(
        store: &Store,
        owner: &Owner,
        tags: Tags,
        body: bytes::Bytes,
    ) -> Result<Self, String> {
        let Parsed { request, .. } =
            Parsed::from_bytes(Api::Chat, body, &Measures::default()).ok_or(FORM)?;
        let (history, imported_at) = (&request.conversation, now());
        let time_of = |(index, entry): (usize, &crate::model::Entry)| {
            let message = Object::of(&entry.raw);
            let time = message
                .has("time")
                .then(|| message.text("time").trim().parse::<Timestamp>());
            let fault = |_| {
                format!(
                    "message {}: write its time like 2026-03-01T09:30:00Z",
                    request.number_of(index)
                )
            };
            Ok(time
                .transpose()
                .map_err(fault)?
                .map(|time| time.as_millisecond().clamp(0, imported_at)))
        };
        let stated: Vec<Option<i64>> = history
            .entries
            .iter()
            .enumerate()
            .map(time_of)
            .collect::<Result<_, String>>()?;
        let first = stated.iter().flatten().next().copied();
        let carried = |latest: &mut i64, time: &Option<i64>| {
            *latest = time.unwrap_or(*latest);
            Some(*latest)
        };
        let times: Vec<i64> = stated
            .iter()
            .scan(first.unwrap_or(imported_at), carried)
            .collect();
        let seed = Digest::of([
            &*owner.tenant,
            &owner.user,
            &tags.to_string(),
            &first.unwrap_or(0).to_string(),
        ]);
        // Many chats open on the same small talk.
        let opening =
            log::thread(history, "", &Default::default()).map_or(0, |(first, _)| first) + 2;
        let name = history
            .entries
            .iter()
            .take(opening)
            .fold(store.access.key().then(seed), |name, entry| {
                name.then(entry.measure.digest)
            });
        let conversation = format!("import-{name}");
        let blank = Passage {
            conversation: conversation.clone(),
            thread: name.to_string(),
            tags,
            imported_at,
            ..Passage::default()
        };
        Ok(Self {
            conversation,
            began: times.iter().copied().min().unwrap_or(imported_at),
            entries: log::past(history, &times, &blank),
        })
    }

    /// Returns how many passages were new.
    pub async fn store(self, store: &Store, owner: &Owner) -> Result<u64> {
        store.sweeper.note_growth(
            owner,
            self.entries
                .iter()
                .map(|entry| entry.passage.text.len())
                .sum(),
        );
        store
            .passages
            .import(
                &Origin {
                    conversation: self.conversation,
                    ..Origin::of(owner)
                },
                self.entries,
            )
            .await
    }
}
