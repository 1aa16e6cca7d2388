//! A message's content, which is a string or a list of blocks in OpenAI's and Anthropic's formats.
//!
//! This file reads content into parts, and [`edit`] changes it.

mod attachment;
mod block;
mod edit;
mod unreadable;

use crate::json::{self, Object};
use crate::model::{Kind, Part};
use crate::text::tokens;
pub use attachment::{attachment_block, media_noun};
pub use block::{MARKER_KEYS, MOST_BLOCKS, is_attachment, is_text, text_block};
pub use edit::{Side, add, add_to_message, blocks, change};
pub use unreadable::{encrypted_tokens, opaque, signed_tokens};

/// A message as an object. `None` where it is no object, or has too many blocks.
pub fn message(raw: &str) -> Option<Object<'_>> {
    let message = Object::parse(raw)?;
    // A block and its comma take at least two bytes, so a short message needs no counting.
    let is_bounded = raw.len() < 2 * MOST_BLOCKS
        || ["content", "tool_calls", "output"]
            .iter()
            .all(|key| message.items(key).len() <= MOST_BLOCKS);
    is_bounded.then_some(message)
}

/// The text and the attachments of a content value, as one part. Blocks of other types are left to
/// the caller, except in a result, where they count as unreadable.
pub fn read(kind: Kind, content: Option<&str>) -> Part {
    let content = content.unwrap_or("[]");
    let Some(blocks) = json::items(content).filter(|blocks| blocks.len() <= MOST_BLOCKS) else {
        let text = json::string(content).unwrap_or_else(|| content.to_owned());
        return Part::new(kind, text);
    };
    let blocks: Vec<Object<'_>> = blocks.into_iter().map(block::parse).collect();
    let mut part = gather(kind, &blocks);
    if kind == Kind::Result {
        part.unreadable_tokens = unknown_parts(blocks)
            .map(|part| tokens::count(&part.text) + part.unreadable_tokens)
            .sum();
    }
    part
}

/// One part with the text and the attachments among `blocks`.
pub fn gather(kind: Kind, blocks: &[Object<'_>]) -> Part {
    let attachments = blocks.iter().filter(|block| is_attachment(block));
    Part {
        attachments: attachments.map(attachment::read).collect(),
        ..Part::new(kind, block::joined_text(blocks))
    }
}

/// A part for each block that is neither text nor an attachment.
pub fn unknown_blocks(content: Option<&str>) -> Vec<Part> {
    let blocks = content.and_then(json::items).unwrap_or_default();
    unknown_parts(blocks.into_iter().map(block::parse)).collect()
}

fn unknown_parts<'a>(blocks: impl IntoIterator<Item = Object<'a>>) -> impl Iterator<Item = Part> {
    blocks
        .into_iter()
        .filter(|block| !is_text(block) && !is_attachment(block))
        .map(opaque)
}
