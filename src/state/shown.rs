//! A conversation's latest request as it was forwarded, for people to look at. What stayed whole is not stored.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::conversations::Summary;
use super::{Encoded, Origin, Record, Store};
use crate::engine::Decision;
use crate::model::{Counted, Digest, Kind, Level, PartMeasure, Request, Role};
use crate::text::one_line;
use crate::text::tokens::Tokens;

/// Of the parts that are gone, only the newest are listed.
const MOST_GONE: usize = 2000;

/// Messages are numbered as the client sent them, from 1.
#[derive(Default, Deserialize, Serialize)]
pub struct Shown {
    name: Digest,
    pub gone: Vec<Range<usize>>,
    pub gone_parts: Vec<Changed>,
    pub overview: Option<Counted>,
    pub shortened: Vec<Changed>,
    /// What memory added, with the number of its message.
    pub recalled: Vec<(usize, Counted)>,
    /// The key of the pinned facts. A copy here would outlive their deletion.
    pub facts: Option<Digest>,
}

/// A part that the model did not see whole.
#[derive(Deserialize, Serialize)]
pub struct Changed {
    pub message: usize,
    /// Such as `user`, or `shell result`.
    what: String,
    original_tokens: Tokens,
    /// The key of the original, where the archive took it.
    original: Option<Digest>,
    tokens: Tokens,
    text: Option<Arc<str>>,
}

impl Record for Shown {
    const KIND: &'static str = "shown";
}

/// Tells one view of a conversation from another. `None` where the view changes no text.
pub fn name(decision: &Decision) -> Option<Digest> {
    let (view, prefix) = (&decision.view, &decision.next.prefix);
    (view.leaves_out_anything() || view.facts.is_some() || !view.additions.is_empty()).then(|| {
        let replaced = view
            .replacements
            .iter()
            .flat_map(|one| [one.message, one.level.text().map_or(0, |text| text.tokens)]);
        let added = view
            .additions
            .iter()
            .flat_map(|(message, text)| [*message, text.tokens]);
        let numbers = [view.gone.end()].into_iter().chain(replaced).chain(added);
        let opening = prefix
            .checkpoint
            .unwrap_or_default()
            .then(prefix.facts.unwrap_or_default());
        opening.then(Digest::of(numbers.map(usize::to_le_bytes)))
    })
}

fn key(conversation: &str) -> Digest {
    Digest::of(["shown", conversation])
}

/// `has_archive` says whether the route keeps originals and previews.
pub fn put(
    store: &Store,
    origin: &Arc<Origin>,
    request: &Request,
    decision: &Decision,
    has_archive: bool,
) {
    let (conversation, view, originals) = (
        &request.conversation,
        &decision.view,
        super::archive::originals_of(store, &origin.owner),
    );
    let changed = |index: usize, part: &PartMeasure, level: &Level| Changed {
        message: request.number_of(index),
        what: match (part.kind, conversation.entries[index].role()) {
            (Kind::Call, _) => format!("{} call", one_line(&part.name, 64)),
            (Kind::Result, _) => {
                format!(
                    "{} result",
                    one_line(
                        conversation
                            .tool_name(index + 1, &part.id)
                            .unwrap_or("tool"),
                        64
                    )
                )
            }
            (kind, _) if kind.is_reasoning() => "reasoning".into(),
            (_, Role::User | Role::Tool) => "user".into(),
            (_, Role::Assistant) => "assistant".into(),
            _ => "system".into(),
        },
        original_tokens: part.tokens(),
        original: (has_archive && part.text_tokens > 0).then(|| originals.then(part.content)),
        tokens: level.tokens(part),
        text: level
            .text()
            .filter(|_| has_archive)
            .map(|text| text.text.clone()),
    };
    let parts_of = |index: usize| {
        conversation.entries[index]
            .measure
            .parts
            .iter()
            .map(move |part| (index, part))
    };
    // A message of results has an empty part for text of its own.
    let gone = view
        .gone
        .iter()
        .flat_map(parts_of)
        .filter(|(_, part)| part.kind != Kind::Text || part.text_tokens + part.attachments > 0)
        .rev()
        .take(MOST_GONE);
    let mut gone_parts: Vec<Changed> = gone
        .map(|(index, part)| changed(index, part, &Level::Gone))
        .collect();
    gone_parts.reverse();
    let kept = view.kept(conversation.len()).flat_map(parts_of);
    let shown = Shown {
        name: name(decision).unwrap_or_default(),
        gone: view
            .gone
            .runs()
            .iter()
            .map(|run| request.number_of(run.start)..request.number_of(run.end))
            .collect(),
        gone_parts,
        overview: view.overview.clone(),
        shortened: kept
            .filter_map(|(index, part)| {
                Some(changed(index, part, view.replacements.level(index, part)?))
            })
            .collect(),
        recalled: view
            .additions
            .iter()
            .map(|(index, text)| (request.number_of(*index), text.clone()))
            .collect(),
        facts: decision.next.prefix.facts,
    };
    let (key, bytes) = (
        key(&origin.conversation),
        shown.gone_parts.len() * size_of::<Changed>(),
    );
    store
        .records
        .put_later(origin, bytes, move || vec![Encoded::new(key, &shown)]);
}

/// `None` where it is not known, as for a conversation of format 1.
pub async fn get(store: &Store, conversation: &Summary) -> Result<Option<Shown>> {
    if conversation.shown.is_empty() {
        return Ok((conversation.messages > 0).then(Shown::default));
    }
    let stored = store
        .records
        .read::<Shown>(&key(&conversation.id).to_string())
        .await?;
    Ok(stored.filter(|shown| shown.name.to_string() == conversation.shown))
}
