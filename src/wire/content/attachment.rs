//! Reads pictures, sounds and documents from their blocks, and finds one again by its hash.

use super::block::{self, MARKER_KEYS, MOST_BLOCKS, is_attachment};
use crate::json::{self, Object};
use crate::model::{Attachment, Digest};
use crate::text::one_line;

/// The keys under which the formats give an attachment's data, address or id.
const SOURCE_KEYS: [&str; 7] = [
    "url",
    "image_url",
    "data",
    "file_data",
    "file_url",
    "file_id",
    "source",
];

pub fn read(block: &Object<'_>) -> Attachment {
    let kind = block.word("type");
    let fields = Fields {
        block,
        under_type: block.object(kind),
        under_source: block.object("source"),
    };
    let source = fields.find(&SOURCE_KEYS).unwrap_or_default();
    let text = fields.document_text(&source);
    let noun = media_noun(|noun| kind.contains(noun));
    Attachment {
        label: fields.label(noun, &source),
        is_document: noun == "document",
        digest: Digest::of([noun, &source, text.as_deref().unwrap_or_default()]),
        text,
    }
}

/// The first kind of media that `fits`, or else "document".
pub fn media_noun(fits: impl Fn(&str) -> bool) -> &'static str {
    ["image", "audio", "video"]
        .into_iter()
        .find(|noun| fits(noun))
        .unwrap_or("document")
}

/// The block of the attachment with this digest in a message, without a cache marker. The block
/// may be the message's own, or within a result.
pub fn attachment_block(raw: &str, digest: Digest) -> Option<String> {
    let mut found = blocks_within(raw)
        .into_iter()
        .flat_map(|block| std::iter::once(block).chain(blocks_within(block)))
        .map(Object::of)
        .find(|block| is_attachment(block) && read(block).digest == digest)?;
    found.remove_all(&MARKER_KEYS);
    Some(found.json())
}

fn blocks_within(holder: &str) -> Vec<&str> {
    json::fields(holder)
        .into_iter()
        .filter(|(key, _)| matches!(*key, "content" | "output"))
        .filter_map(|(_, list)| json::items(list))
        .flatten()
        .collect()
}

/// The three places where the formats keep an attachment's fields.
struct Fields<'a> {
    /// Chat Completions nests them under the block's type, such as `image_url`.
    under_type: Object<'a>,
    /// Messages nests them under `source`.
    under_source: Object<'a>,
    /// Responses has them in the block itself.
    block: &'a Object<'a>,
}

impl Fields<'_> {
    /// The string under the first of `keys` that any of the places has.
    fn find(&self, keys: &[&str]) -> Option<String> {
        let places = [&self.under_type, &self.under_source, self.block];
        keys.iter()
            .find_map(|key| places.iter().find_map(|place| place.string(key)))
    }

    /// The content of a document that is made of text.
    fn document_text(&self, source: &str) -> Option<String> {
        match self
            .under_source
            .get("content")
            .or(self.block.get("content"))
        {
            Some(content) => Some(text_of_content(content)),
            None if self.under_source.word("type") == "text" => Some(source.to_owned()),
            None => None,
        }
    }

    /// Such as `image (photo.png, image/png, 4.0 MiB)`.
    fn label(&self, noun: &str, source: &str) -> String {
        const LONGEST_DETAIL: usize = 120;
        let name = self.find(&["filename", "title"]);
        let media_type = type_of_data_url(source).or_else(|| self.find(&["media_type", "format"]));
        let details: Vec<String> = [name, media_type, address_or_size(source)]
            .into_iter()
            .flatten()
            .map(|detail| one_line(&detail, LONGEST_DETAIL))
            .collect();
        if details.is_empty() {
            noun.to_owned()
        } else {
            format!("{noun} ({})", details.join(", "))
        }
    }
}

/// Attachments within an attachment are not looked into, so that no nesting makes this recurse.
fn text_of_content(content: &str) -> String {
    if let Some(text) = json::string(content) {
        return text;
    }
    let items = json::items(content).unwrap_or_default();
    let blocks: Vec<Object<'_>> = items
        .into_iter()
        .take(MOST_BLOCKS)
        .map(Object::of)
        .collect();
    block::joined_text(&blocks)
}

fn type_of_data_url(source: &str) -> Option<String> {
    let media_type = source.strip_prefix("data:")?.split([';', ',']).next()?;
    Some(media_type.to_owned())
}

/// `None` for a file's id, which would tell the model nothing.
fn address_or_size(source: &str) -> Option<String> {
    /// A longer source that is no address is taken for base64.
    const LONGEST_ID: usize = 256;
    if source.starts_with("http") {
        Some(source.to_owned())
    } else if source.len() > LONGEST_ID {
        let decoded_bytes = source.len() as u64 / 4 * 3;
        Some(bytesize::ByteSize(decoded_bytes).to_string())
    } else {
        None
    }
}
