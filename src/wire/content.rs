//! Content that is a string or a list of blocks, as OpenAI's and Anthropic's formats have it.

use crate::json::{self, Object};
use std::borrow::Cow;

use super::markers;
use crate::model::{ATTACHMENT_TOKENS, Attachment, Digest, Kind, Level, Part};
use crate::text::{one_line, tokens};

#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Side {
    Head,
    Tail,
}

/// A message with more blocks or calls makes its request unreadable, which bounds the memory that it takes.
pub const MOST_BLOCKS: usize = 10_000;

/// A message as an object, unless it is none or has too many blocks.
pub fn message(raw: &str) -> Option<Object<'_>> {
    let is_bounded = |message: &Object<'_>| {
        ["content", "tool_calls", "output"]
            .iter()
            .all(|key| message.items(key).len() <= MOST_BLOCKS)
    };
    Object::parse(raw).filter(|message| raw.len() < 2 * MOST_BLOCKS || is_bounded(message))
}

/// The text and the attachments of a content value. Blocks of other types are the caller's, except in a result.
pub fn read(kind: Kind, content: Option<&str>) -> Part {
    let content = content.unwrap_or("[]");
    let Some(blocks) = json::items(content).filter(|blocks| blocks.len() <= MOST_BLOCKS) else {
        return Part::new(
            kind,
            json::string(content).unwrap_or_else(|| content.to_owned()),
        );
    };
    let blocks: Vec<Object<'_>> = blocks.into_iter().map(block).collect();
    let mut part = gather(kind, &blocks);
    if kind == Kind::Result {
        part.unreadable_tokens = unknown(blocks)
            .map(|part| tokens::count(&part.text) + part.unreadable_tokens)
            .sum();
    }
    part
}

pub fn gather(kind: Kind, blocks: &[Object<'_>]) -> Part {
    let attachments = blocks
        .iter()
        .filter(|block| is_attachment(block))
        .map(attachment)
        .collect();
    Part {
        attachments,
        ..Part::new(kind, joined_text(blocks))
    }
}

/// Parts for the blocks that are neither text nor attachments.
pub fn unknown_blocks(content: Option<&str>) -> Vec<Part> {
    unknown(
        content
            .and_then(json::items)
            .unwrap_or_default()
            .into_iter()
            .map(block),
    )
    .collect()
}

/// Something that weir only carries. Pictures and encrypted data in it are priced by a guess, and the rest as text.
pub fn opaque(mut block: Object<'_>) -> Part {
    const ENCODED_RUN: usize = 1024;
    block.remove("cache_control");
    let (json, mut part) = (block.json(), Part::new(Kind::Opaque, String::new()));
    let is_picture = ["image", "computer"]
        .iter()
        .any(|word| block.word("type").contains(word));
    for run in json.split_inclusive(|c: char| !c.is_ascii_alphanumeric() && !"+/=_-".contains(c)) {
        let before = &part.text[part
            .text
            .floor_char_boundary(part.text.len().saturating_sub(24))..];
        part.unreadable_tokens += match run.len() >= ENCODED_RUN {
            true if is_picture || before.ends_with("base64,") => ATTACHMENT_TOKENS,
            true if before.contains("encrypted") => encrypted_tokens(run),
            _ => {
                part.text.push_str(run);
                continue;
            }
        };
        part.text
            .push_str(&format!("[encoded data {}]\"", Digest::of([run])));
    }
    part
}

/// Some servers take a bare string for a text block.
fn block(raw: &str) -> Object<'_> {
    if raw.starts_with('"') {
        [("type", r#""text""#), ("text", raw)].into_iter().collect()
    } else {
        Object::of(raw)
    }
}

fn unknown<'a>(blocks: impl IntoIterator<Item = Object<'a>>) -> impl Iterator<Item = Part> {
    blocks
        .into_iter()
        .filter(|block| !is_text(block) && !is_attachment(block))
        .map(opaque)
}

fn joined_text(blocks: &[Object<'_>]) -> String {
    blocks
        .iter()
        .filter(|block| is_text(block))
        .map(|block| block.text(text_key(block)))
        .collect::<Vec<_>>()
        .join("\n")
}

/// Base64 of text at about four bytes a token.
pub fn encrypted_tokens(encoded: &str) -> usize {
    encoded.len() / 6
}

/// What a signature carries beyond the `shown` text. Providers bill the whole thinking, even where they omit or abridge it.
pub fn signed_tokens(signature: &str, shown: &str) -> usize {
    /// A signature that carries nothing is about this long.
    const BARE_SIGNATURE: usize = 400;
    encrypted_tokens(signature.get(BARE_SIGNATURE..).unwrap_or_default())
        .saturating_sub(shown.len() / 4)
}

pub fn is_text(block: &Object<'_>) -> bool {
    matches!(
        block.word("type"),
        "text" | "input_text" | "output_text" | "summary_text" | "reasoning_text" | "refusal"
    )
}

pub fn is_attachment(block: &Object<'_>) -> bool {
    let kind = block.word("type");
    [
        "image",
        "audio",
        "video",
        "file",
        "document",
        "search_result",
    ]
    .iter()
    .any(|name| kind.contains(name))
}

pub fn text_block(block_type: &str, text: &str) -> String {
    format!(r#"{{"type":"{block_type}","text":{}}}"#, json::quote(text))
}

/// The content with its text replaced. The first text block takes all of it, and keeps its cache marker.
pub fn change(content: Option<&str>, level: &Level, block_type: &str) -> String {
    let (text, keeps_attachments) = (
        level.text().map_or("", |new| &new.text),
        matches!(level, Level::Shortened(_)),
    );
    let Some(blocks) = content.and_then(json::items) else {
        return json::quote(text);
    };
    let mut new = Object::of(r#"{"type":"","text":""}"#)
        .with("type", json::quote(block_type))
        .with("text", json::quote(text));
    let (mut kept, mut place) = (Vec::new(), None);
    for raw in blocks {
        let block = block(raw);
        if is_text(&block) || (is_attachment(&block) && !keeps_attachments) {
            place.get_or_insert(kept.len());
            for (key, marker) in block
                .fields()
                .filter(|(key, _)| markers::KEYS.contains(key))
            {
                new.set(key, marker.to_owned());
            }
        } else {
            kept.push(raw.to_owned());
        }
    }
    kept.insert(place.unwrap_or(kept.len()), new.json());
    json::array(kept)
}

/// Content as blocks, however it was spelled.
pub fn blocks<'a>(content: Option<&'a str>, block_type: &str) -> Vec<Cow<'a, str>> {
    match content.and_then(json::items) {
        Some(blocks) => blocks.into_iter().map(Cow::Borrowed).collect(),
        None => content
            .filter(|text| !json::escaped(text).is_empty())
            .map(|text| format!(r#"{{"type":"{block_type}","text":{text}}}"#).into())
            .into_iter()
            .collect(),
    }
}

/// The block of the attachment with this digest in a message, without a cache marker.
pub fn attachment_block(raw: &str, digest: Digest) -> Option<String> {
    fn inner(holder: &str) -> Vec<&str> {
        let lists = json::fields(holder)
            .into_iter()
            .filter(|(key, _)| matches!(*key, "content" | "output"));
        lists
            .filter_map(|(_, list)| json::items(list))
            .flatten()
            .collect()
    }
    let mut blocks = inner(raw)
        .into_iter()
        .flat_map(|raw| std::iter::once(raw).chain(inner(raw)))
        .map(Object::of);
    let mut found =
        blocks.find(|block| is_attachment(block) && attachment(block).digest == digest)?;
    markers::KEYS.iter().for_each(|key| found.remove(key));
    Some(found.json())
}

/// The content with more text before or after it. Blocks that have to come first stay there.
/// What was there keeps its exact escapes.
pub fn add(content: Option<&str>, text: &str, side: Side, block_type: &str) -> String {
    let content = content.unwrap_or(r#""""#);
    if let Some(mut blocks) = json::items(content) {
        let block = text_block(block_type, text);
        let leads =
            |raw: &&&str| matches!(Object::of(raw).word("type"), "tool_result" | "compaction");
        blocks.insert(
            if side == Side::Head {
                blocks.iter().take_while(leads).count()
            } else {
                blocks.len()
            },
            &block,
        );
        return json::array(blocks);
    }
    let added = json::quote(text);
    match (json::escaped(content), json::escaped(&added), side) {
        ("", _, _) => added,
        (old, new, Side::Head) => format!(r#""{new}\n\n{old}""#),
        (old, new, Side::Tail) => format!(r#""{old}\n\n{new}""#),
    }
}

/// A message with more text in its `content` field.
pub fn add_to_message(raw: &str, text: &str, side: Side, block_type: &str) -> String {
    let message = Object::of(raw);
    let content = add(message.get("content"), text, side, block_type);
    message.with("content", content).json()
}

fn text_key(block: &Object<'_>) -> &'static str {
    if block.word("type") == "refusal" {
        "refusal"
    } else {
        "text"
    }
}

fn attachment(block: &Object<'_>) -> Attachment {
    let kind = block.word("type");
    let nested = [block.object(kind), block.object("source")];
    let find = |keys: &[&str]| {
        let holders = || nested.iter().chain([block]);
        keys.iter()
            .find_map(|key| holders().find_map(|holder| holder.string(key)))
    };
    let source = find(&[
        "url",
        "image_url",
        "data",
        "file_data",
        "file_url",
        "file_id",
        "source",
    ])
    .unwrap_or_default();
    // Attachments within an attachment are not looked into, so that no nesting makes this recurse.
    let text_of = |content: &str| {
        let blocks = || {
            json::items(content)
                .unwrap_or_default()
                .into_iter()
                .take(MOST_BLOCKS)
                .map(Object::of)
                .collect::<Vec<_>>()
        };
        json::string(content).unwrap_or_else(|| joined_text(&blocks()))
    };
    let written = nested[1]
        .get("content")
        .or(block.get("content"))
        .map(text_of);
    let text = written.or_else(|| (nested[1].word("type") == "text").then(|| source.clone()));
    let inline_type = source
        .strip_prefix("data:")
        .and_then(|rest| rest.split([';', ',']).next())
        .map(str::to_owned);
    let origin = match source.starts_with("http") {
        true => Some(source.clone()),
        false => (source.len() > 256)
            .then(|| bytesize::ByteSize(source.len() as u64 / 4 * 3).to_string()),
    };
    let details = [
        find(&["filename", "title"]),
        inline_type.or_else(|| find(&["media_type", "format"])),
        origin,
    ];
    let details: Vec<String> = details
        .into_iter()
        .flatten()
        .map(|detail| one_line(&detail, 120))
        .collect();
    let noun = ["image", "audio", "video"]
        .into_iter()
        .find(|noun| kind.contains(noun))
        .unwrap_or("document");
    let label = if details.is_empty() {
        noun.to_owned()
    } else {
        format!("{noun} ({})", details.join(", "))
    };
    Attachment {
        label,
        is_document: noun == "document",
        digest: Digest::of([noun, &source, text.as_deref().unwrap_or_default()]),
        text,
    }
}
