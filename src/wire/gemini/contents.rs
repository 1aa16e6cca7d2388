//! Reading and editing the contents of a Gemini request.
//!
//! A run of `model` contents is one message, since Google's library keeps each chunk of a stream as
//! a content. Clients invent the ids of calls, so calls and results pair by name and order.

use super::spelling::{get, has, inner, key};
use crate::json::{self, Cursor, Object};
use crate::model::{Attachment, Digest, Kind, Level, Message, Part, Role};
use crate::text::one_line;
use crate::wire::codec::Edit;
use crate::wire::content::{self, MOST_BLOCKS};

/// The parts are: all text and attachments, then each other part in order. [`edit`] relies on this.
pub fn decode(raw: &str) -> Option<Message> {
    let run = format!("[{raw}]");
    let first = Object::parse(json::items(&run)?.first()?)?;
    let raw_parts = parts(&run);
    if raw_parts.len() > MOST_BLOCKS {
        return None;
    }
    let all: Vec<Object<'_>> = raw_parts
        .into_iter()
        .map(Object::parse)
        .collect::<Option<_>>()?;
    let texts: Vec<String> = all
        .iter()
        .filter(|part| is_text(part))
        .map(|part| part.text("text"))
        .collect();
    // The model's texts are the chunks of one stream, and a user's are separate.
    let separator = if first.word("role") == "model" {
        ""
    } else {
        "\n"
    };
    let mut parts = vec![Part {
        attachments: all.iter().filter_map(attachment).collect(),
        ..Part::new(Kind::Text, texts.join(separator))
    }];
    parts.extend(all.into_iter().filter(is_separate_part).map(separate_part));

    let has_only_results =
        parts[0].text.trim().is_empty() && parts.iter().any(|part| part.kind == Kind::Result);
    let role = match first.word("role") {
        "model" => Role::Assistant,
        _ if has_only_results => Role::Tool,
        "user" | "" | "function" | "tool" => Role::User,
        _ => return None,
    };
    Some(Message {
        role,
        parts,
        ..Message::default()
    })
}

/// The edited message, as one content even where it was a run of them.
pub fn edit(edit: &Edit<'_>) -> String {
    let run = format!("[{}]", edit.raw);
    let mut edited = Vec::from_iter(edit.head.map(text_part));
    if let Some(text) = edit.new_text(0)
        && !text.is_empty()
    {
        edited.push(text_part(text));
    }
    let mut separate_parts = 0;
    for raw in parts(&run) {
        let part = Object::of(raw);
        let is_separate = is_separate_part(&part);
        separate_parts += usize::from(is_separate);
        let position = if is_separate { separate_parts } else { 0 };
        let remains = match edit.level(position) {
            Some(level) if is_separate => with_new_text(&part, level),
            Some(_) if is_text(&part) => signature_alone(part),
            Some(Level::Stub(_) | Level::Gone) if attachment(&part).is_some() => None,
            _ => Some(raw.to_owned()),
        };
        edited.extend(remains);
    }
    if edited.is_empty() {
        // The API refuses a content without parts.
        edited.push(text_part("…"));
    }
    let contents = json::items(&run).unwrap_or_default();
    let first = Object::of(contents.first().unwrap_or(&""));
    first.with("parts", json::array(edited)).json()
}

/// The part of the attachment with this digest in a message. It may be within a result.
pub fn attachment_part(raw: &str, digest: Digest) -> Option<String> {
    let run = format!("[{raw}]");
    for raw_part in parts(&run) {
        let part = Object::of(raw_part);
        let result = inner(&part, "functionResponse");
        for candidate in result.items("parts").into_iter().chain([raw_part]) {
            if attachment(&Object::of(candidate)).is_some_and(|found| found.digest == digest) {
                return Some(candidate.to_owned());
            }
        }
    }
    None
}

pub fn is_from_model(content: &str) -> bool {
    Object::of(content).word("role") == "model"
}

/// Whether `rest`, which follows a content in a list, goes on with one from the model.
pub fn next_is_from_model(rest: &str) -> bool {
    let mut cursor = Cursor(rest);
    cursor.take(',').is_some() && cursor.value().is_some_and(is_from_model)
}

/// The parts of one content, or of a list of contents.
pub fn parts(json: &str) -> Vec<&str> {
    match json::items(json) {
        Some(contents) => contents.into_iter().flat_map(parts_of_content).collect(),
        None => parts_of_content(json),
    }
}

pub fn text_part(text: &str) -> String {
    format!(r#"{{"text":{}}}"#, json::quote(text))
}

pub fn is_text(part: &Object<'_>) -> bool {
    part.has("text") && !part.is_true("thought")
}

/// A single part may stand in place of the list.
fn parts_of_content(content: &str) -> Vec<&str> {
    match json::fields(content)
        .into_iter()
        .find(|(key, _)| *key == "parts")
    {
        Some((_, parts)) => json::items(parts).unwrap_or_else(|| vec![parts]),
        None => Vec::new(),
    }
}

/// Whether a part stands by itself: it is no text, no attachment, and more than a signature.
fn is_separate_part(part: &Object<'_>) -> bool {
    !is_text(part)
        && attachment(part).is_none()
        && part
            .fields()
            .any(|(name, _)| !name.to_lowercase().ends_with("signature"))
}

fn separate_part(part: Object<'_>) -> Part {
    let call = inner(&part, "functionCall");
    if !call.is_empty() {
        let arguments = json::compact(call.get("args").unwrap_or("{}"));
        return Part {
            own_id: Some(call.text("id")),
            ..Part::call(call.text("name"), call.text("name"), arguments)
        };
    }
    let result = inner(&part, "functionResponse");
    if !result.is_empty() {
        result_part(&result)
    } else if !part.has("text") {
        content::opaque(part)
    } else if has(&part, "thoughtSignature") {
        Part::new(Kind::SealedReasoning, part.text("text"))
    } else {
        Part::new(Kind::Reasoning, part.text("text"))
    }
}

fn result_part(result: &Object<'_>) -> Part {
    let response = result.object("response");
    let text = match sole_text_key(&response) {
        Some(key) => response.text(key),
        None => json::compact(&response.json()),
    };
    Part {
        id: result.text("name"),
        name: result.text("name"),
        is_error: response.has("error"),
        attachments: result
            .objects("parts")
            .take(MOST_BLOCKS)
            .filter_map(|part| attachment(&part))
            .collect(),
        ..Part::new(Kind::Result, text)
    }
}

/// The key of a response that is one text, as most are.
fn sole_text_key<'a>(response: &'a Object<'_>) -> Option<&'a str> {
    let mut fields = response.fields();
    let (key, value) = fields.next()?;
    let is_sole = fields.next().is_none();
    (is_sole && value.starts_with('"')).then_some(key)
}

fn attachment(part: &Object<'_>) -> Option<Attachment> {
    const LONGEST_TYPE: usize = 60;
    let media = Object::parse(get(part, "inlineData").or_else(|| get(part, "fileData"))?)?;
    let media_type = json::escaped(get(&media, "mimeType").unwrap_or_default());
    let media_type = one_line(media_type, LONGEST_TYPE);
    let noun = content::media_noun(|noun| media_type.starts_with(noun));
    let source = media
        .get("data")
        .or_else(|| get(&media, "fileUri"))
        .unwrap_or_default();
    Some(Attachment {
        label: format!("{noun} ({media_type})"),
        text: None,
        digest: Digest::of([noun, source]),
        is_document: false,
    })
}

/// A signature stays on its part, whatever becomes of that part's text.
fn signature_alone(part: Object<'_>) -> Option<String> {
    has(&part, "thoughtSignature").then(|| part.with("text", r#""""#).json())
}

/// A separate part at `level`. `None` where nothing is left of it; calls and results always stay.
fn with_new_text(part: &Object<'_>, level: &Level) -> Option<String> {
    let text = level.text().map(|new| &*new.text);
    let call = inner(part, "functionCall");
    let mut result = inner(part, "functionResponse");
    let mut changed = part.clone();
    if !call.is_empty() {
        changed.set(
            &key(part, "functionCall"),
            call.with("args", text.unwrap_or("{}")).json(),
        );
    } else if !result.is_empty() {
        let old_response = result.object("response");
        let text_key = sole_text_key(&old_response).unwrap_or("output");
        let response = Object::default().with(text_key, json::quote(text.unwrap_or_default()));
        result.set("response", response.json());
        if !level.keeps_attachments() {
            result.remove("parts");
        }
        changed.set(&key(part, "functionResponse"), result.json());
    } else if part.has("text") {
        changed.set("text", json::quote(text?));
    } else {
        return text.map(text_part);
    }
    Some(changed.json())
}
