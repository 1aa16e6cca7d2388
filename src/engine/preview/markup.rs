//! HTML and XML, without their markup.

use std::collections::BTreeMap;

use html5gum::{DefaultEmitter, Token, Tokenizer};
use quick_xml::events::{BytesStart, Event};

use super::Sheet;
use crate::text::{counted, grouped, one_line, pattern};

/// Bounds memory on tags that never close.
const MOST_DEPTH: usize = 64;

pub fn sheet(text: &str, _sample: &[&str]) -> Option<Sheet> {
    let opening = &text[..text.floor_char_boundary(4000)];
    // Tools wrap plain output in a tag or two; markup has many.
    if !text.trim_start().starts_with('<')
        || text.bytes().filter(|byte| *byte == b'<').count() < 8 + text.lines().count() / 4
    {
        return None;
    }
    Some(
        if pattern!(r"(?i)<(?:!doctype html|html|body|div|p)[ >]").is_match(opening) {
            html(text)
        } else {
            xml(text)
        },
    )
}

fn html(text: &str) -> Sheet {
    let mut emitter = DefaultEmitter::default();
    emitter.naively_switch_states(true);
    let mut sheet = Sheet::new("an HTML page, as text").with_names(0.0);
    let (mut block, mut tag) = (String::new(), String::new());
    let (mut hidden_depth, mut headings, mut paragraphs) = (0usize, 0, 0);
    for token in Tokenizer::new_with_emitter(text, emitter)
        .flatten()
        .chain([Token::EndTag(Default::default())])
    {
        let (name, opens) = match &token {
            Token::String(bytes) if hidden_depth == 0 && block.len() < 4000 => {
                block.push_str(&String::from_utf8_lossy(bytes));
                continue;
            }
            Token::StartTag(start) if !start.self_closing => {
                (String::from_utf8_lossy(&start.name), true)
            }
            Token::EndTag(end) => (String::from_utf8_lossy(&end.name), false),
            _ => continue,
        };
        match &*name {
            "script" | "style" | "nav" | "aside" | "footer" | "svg" | "noscript" | "template"
            | "select" => {
                hidden_depth = if opens {
                    hidden_depth + 1
                } else {
                    hidden_depth.saturating_sub(1)
                };
            }
            "a" | "b" | "i" | "u" | "em" | "strong" | "span" | "code" | "small" | "sub" | "sup"
            | "img" => {}
            "td" | "th" | "br" => block.push(' '),
            _ => {
                let line = one_line(&std::mem::take(&mut block), 600);
                match tag.as_bytes() {
                    _ if line.is_empty() => {}
                    b"title" => sheet.push(0, &format!("Title: {line}")),
                    [b'h', level @ b'1'..=b'6'] => {
                        let level = usize::from(level - b'0');
                        sheet.push(
                            level * 2 + headings / 2,
                            &format!(
                                "{} {}",
                                "#".repeat(level),
                                line.trim_end_matches([' ', '#', '¶'])
                            ),
                        );
                        headings += 1;
                    }
                    _ => {
                        sheet.push(
                            1 + paragraphs * 3 + if line.len() < 24 { 40 } else { 0 },
                            &line,
                        );
                        paragraphs += usize::from(line.len() >= 24);
                    }
                }
                tag = if opens {
                    name.into_owned()
                } else {
                    String::new()
                };
            }
        }
    }
    sheet
}

fn xml(text: &str) -> Sheet {
    let mut sheet = Sheet::new("XML").with_names(0.0);
    let mut counts: BTreeMap<String, usize> = BTreeMap::new();
    let mut open: Vec<String> = Vec::new();
    let (mut elements, mut failures, mut texts) = (0, 0, 0);
    let mut text_rank = None;
    let mut reader = quick_xml::Reader::from_str(text);
    (
        reader.config_mut().check_end_names,
        reader.config_mut().allow_dangling_amp,
    ) = (false, true);
    let mut content = String::new();
    while let Some(event) = reader
        .read_event()
        .ok()
        .filter(|event| *event != Event::Eof)
    {
        let is_markup = matches!(event, Event::Start(_) | Event::Empty(_) | Event::End(_));
        if is_markup
            && !content.trim().is_empty()
            && let Some((rank, name)) = text_rank.take()
        {
            sheet.push(
                rank + texts.min(8),
                &format!("{name}: {}", one_line(&unescaped(&content), 240)),
            );
            texts += 1;
        }
        content.truncate(if is_markup { 0 } else { content.len() });
        match &event {
            Event::Start(start) | Event::Empty(start) => {
                let name = one_line(&lossy(start.name().as_ref()), 60);
                let line = element_line(&name, start);
                let seen = if counts.len() < 200 {
                    counts.entry(name.clone()).or_default()
                } else {
                    &mut 9
                };
                let rank = if ["error", "failure", "fault", "exception"].contains(&&*name) {
                    failures += 1;
                    sheet.push(
                        failures,
                        &format!("{line} in {}", open.last().map_or("", String::as_str)),
                    );
                    failures + 1
                } else {
                    let rank = if elements == 0 {
                        0
                    } else {
                        4 + *seen * *seen * 20
                    };
                    sheet.push(
                        if line == name && elements > 0 {
                            usize::MAX
                        } else {
                            rank
                        },
                        &line,
                    );
                    rank
                };
                text_rank = Some((rank, name));
                *seen += 1;
                elements += 1;
                if matches!(event, Event::Start(_)) && open.len() < MOST_DEPTH {
                    open.push(line);
                }
            }
            Event::End(_) => drop(open.pop()),
            Event::Text(piece) => content.push_str(&lossy(&**piece)),
            Event::CData(piece) => content.push_str(&quick_xml::escape::escape(lossy(&**piece))),
            Event::GeneralRef(name) => content.extend(["&", &lossy(&**name), ";"]),
            _ => {}
        }
    }
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    let listed: Vec<String> = counts
        .iter()
        .take(12)
        .map(|(name, count)| format!("{} {name}", grouped(*count)))
        .collect();
    sheet.kind = format!("XML with {}, as text", counted(elements, "element"));
    sheet.push(0, &format!("Elements: {}", listed.join(", ")));
    sheet
}

fn element_line(name: &str, start: &BytesStart<'_>) -> String {
    let attributes = start.attributes().take(10).flatten();
    let attributes = attributes.map(|one| {
        format!(
            " {}={}",
            lossy(one.key.as_ref()),
            one_line(&unescaped(&lossy(&*one.value)), 120)
        )
    });
    std::iter::once(name.to_owned()).chain(attributes).collect()
}

fn lossy(bytes: impl AsRef<[u8]>) -> String {
    String::from_utf8_lossy(bytes.as_ref()).into_owned()
}

fn unescaped(text: &str) -> std::borrow::Cow<'_, str> {
    quick_xml::escape::unescape(text).unwrap_or(text.into())
}
