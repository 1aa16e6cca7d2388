//! The messages of a Gemini request. A run of `model` contents is one message, since Google's library keeps each
//! chunk of a stream as one. Clients invent the ids of calls, so calls and results pair by name and order.

use std::borrow::Cow;

use super::{get, inner, key};
use crate::json::{self, Object};
use crate::model::{Attachment, Digest, Kind, Level, Message, Part, Role};
use crate::text::one_line;
use crate::wire::content::{self, MOST_BLOCKS};
use crate::wire::write::Piece;

/// Opens a content of weir's own results. Its spacing tells it from a client's.
pub const RESULTS_OPENING: &str = r#"{ "role":"user", "parts":"#;

pub fn is_models(content: &str) -> bool {
    Object::of(content).word("role") == "model"
}

/// Those of one content, or of a run of them in a list.
pub fn parts(json: &str) -> Vec<&str> {
    let of_one = |content| {
        let own = json::fields(content)
            .into_iter()
            .find(|(key, _)| *key == "parts")
            .map(|(_, parts)| parts);
        own.map(|parts| json::items(parts).unwrap_or_else(|| vec![parts]))
            .unwrap_or_default()
    };
    json::items(json)
        .unwrap_or_else(|| vec![json])
        .into_iter()
        .flat_map(of_one)
        .collect()
}

pub fn text_part(text: &str) -> String {
    format!(r#"{{"text":{}}}"#, json::quote(text))
}

pub fn is_text(part: &Object<'_>) -> bool {
    part.has("text") && !part.is_true("thought")
}

fn is_own_part(part: &Object<'_>) -> bool {
    !is_text(part)
        && attachment(part).is_none()
        && part
            .fields()
            .any(|(name, _)| !name.to_lowercase().ends_with("signature"))
}

/// The parts are: all text and attachments, then each other part in order. `edit` relies on this.
pub fn decode(raw: &str) -> Option<Message> {
    let run = format!("[{raw}]");
    let first = Object::parse(json::items(&run)?.first()?)?;
    let all: Vec<Object<'_>> = Some(parts(&run))
        .filter(|all| all.len() <= MOST_BLOCKS)?
        .into_iter()
        .map(Object::parse)
        .collect::<Option<_>>()?;
    let is_models = first.word("role") == "model";
    let texts: Vec<String> = all
        .iter()
        .filter(|part| is_text(part))
        .map(|part| part.text("text"))
        .collect();
    let own = Part {
        attachments: all.iter().filter_map(attachment).collect(),
        ..Part::new(Kind::Text, texts.join(if is_models { "" } else { "\n" }))
    };
    let parts: Vec<Part> = [own]
        .into_iter()
        .chain(all.into_iter().filter(is_own_part).map(own_part))
        .collect();
    let role = match first.word("role") {
        "model" => Role::Assistant,
        _ if parts.iter().any(|part| part.kind == Kind::Result)
            && parts[0].text.trim().is_empty() =>
        {
            Role::Tool
        }
        "user" | "" | "function" | "tool" => Role::User,
        _ => return None,
    };
    Some(Message {
        role,
        parts,
        ..Message::default()
    })
}

fn own_part(part: Object<'_>) -> Part {
    let (call, result) = (
        inner(&part, "functionCall"),
        inner(&part, "functionResponse"),
    );
    if !call.is_empty() {
        let arguments = json::compact(call.get("args").unwrap_or("{}"));
        Part {
            own_id: Some(call.text("id")),
            ..Part::call(call.text("name"), call.text("name"), arguments)
        }
    } else if !result.is_empty() {
        let response = result.object("response");
        let text = sole_text(&response)
            .map_or_else(|| json::compact(&response.json()), |key| response.text(key));
        Part {
            id: result.text("name"),
            name: result.text("name"),
            is_error: response.has("error"),
            attachments: result
                .items("parts")
                .into_iter()
                .take(MOST_BLOCKS)
                .filter_map(|raw| attachment(&Object::of(raw)))
                .collect(),
            ..Part::new(Kind::Result, text)
        }
    } else if part.has("text") {
        Part::new(
            if get(&part, "thoughtSignature").is_some() {
                Kind::SealedReasoning
            } else {
                Kind::Reasoning
            },
            part.text("text"),
        )
    } else {
        content::opaque(part.clone())
    }
}

/// The key of a response that is one text, as most are.
fn sole_text<'a>(response: &'a Object<'_>) -> Option<&'a str> {
    let mut fields = response.fields();
    fields
        .next()
        .filter(|(_, value)| value.starts_with('"') && fields.next().is_none())
        .map(|(key, _)| key)
}

fn attachment(part: &Object<'_>) -> Option<Attachment> {
    let media = Object::parse(get(part, "inlineData").or_else(|| get(part, "fileData"))?)?;
    let kind = one_line(
        json::escaped(get(&media, "mimeType").unwrap_or_default()),
        60,
    );
    let noun = ["image", "audio", "video"]
        .into_iter()
        .find(|noun| kind.starts_with(noun))
        .unwrap_or("document");
    let source = media
        .get("data")
        .or_else(|| get(&media, "fileUri"))
        .unwrap_or_default();
    Some(Attachment {
        label: format!("{noun} ({kind})"),
        text: None,
        digest: Digest::of([noun, source]),
        is_document: false,
    })
}

pub fn attachment_part(raw: &str, digest: Digest) -> Option<String> {
    let run = format!("[{raw}]");
    let within = |raw: &str| {
        inner(&Object::of(raw), "functionResponse")
            .items("parts")
            .into_iter()
            .map(str::to_owned)
            .collect::<Vec<_>>()
    };
    let mut all = parts(&run)
        .into_iter()
        .flat_map(|raw| within(raw).into_iter().chain([raw.to_owned()]));
    all.find(|raw| attachment(&Object::of(raw)).is_some_and(|found| found.digest == digest))
}

/// A signature stays on its part, whatever becomes of that part's text.
pub fn edit(piece: &Piece<'_>) -> String {
    let run = format!("[{}]", piece.raw);
    let (mut number, mut edited) = (0, Vec::from_iter(piece.head.map(text_part)));
    edited.extend(
        piece
            .new_text(0)
            .filter(|text| !text.is_empty())
            .map(text_part),
    );
    for raw in parts(&run) {
        let part = Object::of(raw);
        number += usize::from(is_own_part(&part));
        let is_signed = get(&part, "thoughtSignature").is_some();
        edited.extend(
            match piece.level(if is_own_part(&part) { number } else { 0 }) {
                Some(level) if is_own_part(&part) => changed(&part, level),
                Some(_) if is_text(&part) => is_signed.then(|| part.with("text", r#""""#).json()),
                Some(Level::Stub(_) | Level::Gone) if attachment(&part).is_some() => None,
                _ => Some(raw.to_owned()),
            },
        );
    }
    if edited.is_empty() {
        edited.push(text_part("…"));
    }
    Object::of(json::items(&run).unwrap_or_default().first().unwrap_or(&""))
        .with("parts", json::array(edited))
        .json()
}

fn changed(part: &Object<'_>, level: &Level) -> Option<String> {
    let text = level.text().map(|text| &*text.text);
    let (call, mut result) = (inner(part, "functionCall"), inner(part, "functionResponse"));
    let (name, value) = if !call.is_empty() {
        (
            key(part, "functionCall"),
            call.with("args", text.unwrap_or("{}")).json(),
        )
    } else if !result.is_empty() {
        let response = Object::default()
            .with(
                sole_text(&result.object("response")).unwrap_or("output"),
                json::quote(text.unwrap_or_default()),
            )
            .json();
        if !matches!(level, Level::Shortened(_)) {
            result.remove("parts");
        }
        (
            key(part, "functionResponse"),
            result.with("response", response).json(),
        )
    } else if part.has("text") {
        ("text".into(), json::quote(text?))
    } else {
        return Some(text_part(text?));
    };
    Some(part.clone().with(&name, value).json())
}

/// All results of one turn belong in one content, in the order of their calls: weir's among the client's.
pub fn join_results(history: &mut Vec<Cow<'_, str>>) {
    let name = |part: &str, kind: &'static str| inner(&Object::of(part), kind).string("name");
    for at in (1..history.len().saturating_sub(1)).rev() {
        let [calls, ours, theirs] = &history[at - 1..=at + 1] else {
            continue;
        };
        if !ours.starts_with(RESULTS_OPENING)
            || is_models(theirs)
            || parts(theirs)
                .iter()
                .all(|part| name(part, "functionResponse").is_none())
        {
            continue;
        }
        let (mut results, mut joined): (Vec<&str>, Vec<&str>) = [parts(ours), parts(theirs)]
            .concat()
            .into_iter()
            .partition(|part| name(part, "functionResponse").is_some());
        for called in parts(calls)
            .into_iter()
            .filter_map(|part| name(part, "functionCall"))
        {
            let place = results
                .iter()
                .position(|result| name(result, "functionResponse").as_ref() == Some(&called));
            joined.extend(place.map(|place| results.remove(place)));
        }
        history[at] = Object::of(theirs)
            .with("parts", json::array([joined, results].concat()))
            .json()
            .into();
        history.remove(at + 1);
    }
}
