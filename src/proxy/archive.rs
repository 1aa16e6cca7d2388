//! The archive of originals that left a request. It is for people; recall never needs it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::exchange::{Arrival, Exchange};
use crate::model::Digest;
use crate::state::{Encoded, Record};
use crate::text::one_line;

#[derive(Deserialize, Serialize)]
pub struct Original {
    pub text: String,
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

/// Queues what this request is the first to leave out.
pub fn queue(exchange: &Exchange) {
    let Arrival { app, route, request, .. } = &exchange.arrival;
    let plan = &exchange.layout.plan;
    let is_laid_anew = exchange.state.trail.compacted;
    let seen = exchange.parent.as_ref().filter(|_| !is_laid_anew).map_or(0, |(length, _)| *length);
    let edits: Vec<_> = plan.edits.iter().filter(|edit| edit.message >= seen).cloned().collect();
    let cut = if is_laid_anew { exchange.archived_until..plan.cut().resume } else { 0..0 };
    if !route.archive || (edits.is_empty() && cut.is_empty()) {
        return;
    }
    let (request, origin) = (request.clone(), exchange.origin.clone());
    let space = app.store.key().then(Digest::of([&origin.owner.tenant, &origin.owner.user]));
    app.store.put_later(&exchange.origin, request.size, move || {
        let conversation = &request.conversation;
        let original = |message: usize, part: usize| {
            let entry = &conversation.entries[message];
            Encoded::new(
                space.then(entry.measure.parts[part].content),
                &Original { text: entry.message().parts[part].text.clone() },
            )
        };
        let mut records = Vec::new();
        for message in cut {
            let parts = conversation.entries[message].measure.parts.iter().enumerate();
            records.extend(parts.filter(|(_, part)| part.text_tokens > 0).map(|(part, _)| original(message, part)));
        }
        for edit in edits {
            let Some(text) = edit.change.text() else { continue };
            let part = &conversation.entries[edit.message].measure.parts[edit.part];
            let preview = Preview {
                message: edit.message + 1,
                tool: one_line(conversation.tool_name(edit.message + 1, &part.id).unwrap_or_default(), 64),
                reference: part.reference().to_string(),
                tokens: crate::text::tokens::count(text),
                text: text.into(),
                original_tokens: part.text_tokens,
                original: space.then(part.content),
            };
            records.extend([
                Encoded::new(preview.original.with(&origin.conversation), &preview),
                original(edit.message, edit.part),
            ]);
        }
        records
    });
}
