//! The archive of originals that left a request. It is for people, and for recall after a client's own compaction.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Encoded, Origin, Owner, Record, Store};
use crate::model::Digest;
use crate::model::{Counted, Entry, Kind, Reference, Request, Spans, View};
use crate::text::one_line;

#[derive(Deserialize, Serialize)]
pub struct Original {
    pub text: String,
    /// Format 2 has none.
    #[serde(default)]
    pub reference: Option<Reference>,
}

/// A text that the model was shown in place of an original.
#[derive(Deserialize, Serialize)]
pub struct Preview {
    pub message: usize,
    pub tool: String,
    pub reference: String,
    pub text: Arc<str>,
    pub tokens: usize,
    pub original_tokens: usize,
    /// The key of the original, which is stored once for each user.
    pub original: Digest,
}

impl Record for Original {
    const KIND: &'static str = "original";
}

impl Record for Preview {
    const KIND: &'static str = "preview";
}

/// With the digest of a part's content, it makes the key of that original.
pub(super) fn originals_of(store: &Store, owner: &Owner) -> Digest {
    store
        .access
        .key()
        .then(Digest::of([&*owner.tenant, &owner.user]))
}

/// Queues the originals that `view` leaves out : those of the messages that were not
/// `gone` before, and of the parts that it replaces from the message `seen` on.
pub fn put(
    store: &Store,
    origin: &Arc<Origin>,
    request: &Request,
    view: &View,
    gone: &Spans,
    seen: usize,
) {
    let conversation = &request.conversation;
    let mut previews: Vec<(usize, usize, Counted, String)> = Vec::new();
    for index in view
        .kept(conversation.len())
        .filter(|index| *index >= seen && !view.replacements.is_empty())
    {
        let measure = &conversation.entries[index].measure;
        for (position, level) in view.replacements.of_message(index, measure) {
            let tool = conversation
                .tool_name(
                    index + usize::from(measure.parts[position].kind == Kind::Call),
                    &measure.parts[position].id,
                )
                .unwrap_or_default();
            previews.extend(
                level
                    .text()
                    .map(|text| (index, position, text.clone(), one_line(tool, 64))),
            );
        }
    }
    let cut: Vec<usize> = if view.gone == *gone {
        Vec::new()
    } else {
        view.gone
            .iter()
            .filter(|index| !gone.contains(*index))
            .collect()
    };
    let wanted = cut
        .iter()
        .copied()
        .chain(previews.iter().map(|(index, ..)| *index));
    let entries: BTreeMap<usize, Entry> = wanted
        .map(|index| (index, conversation.entries[index].undecoded()))
        .collect();
    if entries.is_empty() {
        return;
    }
    let (space, own, first_number) = (
        originals_of(store, &origin.owner),
        origin.clone(),
        request.number_of(0),
    );
    store.records.put_later(
        origin,
        entries.values().map(|entry| entry.raw.len()).sum(),
        move || {
            let original = |entry: &Entry, position: usize| {
                let text = entry.message().parts[position].text.clone();
                Encoded::new(
                    space.then(entry.measure.parts[position].content),
                    &Original {
                        text,
                        reference: Some(entry.measure.parts[position].reference()),
                    },
                )
            };
            let mut records = Vec::new();
            for entry in cut.iter().map(|index| &entries[index]) {
                let parts = entry
                    .measure
                    .parts
                    .iter()
                    .enumerate()
                    .filter(|(_, part)| part.text_tokens > 0);
                records.extend(parts.map(|(position, _)| original(entry, position)));
            }
            for (index, position, Counted { text, tokens }, tool) in previews {
                let part = &entries[&index].measure.parts[position];
                let (reference, key) = (part.reference().to_string(), space.then(part.content));
                let preview = Preview {
                    message: first_number + index,
                    tool,
                    reference,
                    text,
                    tokens,
                    original_tokens: part.text_tokens,
                    original: key,
                };
                records.extend([
                    Encoded::new(key.with(&own.conversation), &preview),
                    original(&entries[&index], position),
                ]);
            }
            records
        },
    );
}
