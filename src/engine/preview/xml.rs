//! XML as text: the elements that report a failure, the first few of each name, and their counts.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;

use quick_xml::Reader;
use quick_xml::escape::{escape, unescape};
use quick_xml::events::{BytesStart, Event};

use super::sheet::{Sheet, Style};
use crate::text::{counted, grouped, one_line};

/// These bound memory, on tags that never close and on names without end.
const MOST_DEPTH: usize = 64;
const MOST_NAMES: usize = 200;
/// So many names are listed with their counts, and so many attributes with an element.
const NAMES_LISTED: usize = 12;
const ATTRIBUTES_LISTED: usize = 10;
/// Lengths in characters, to which the parts of a line are clipped.
const LONGEST_NAME: usize = 60;
const LONGEST_VALUE: usize = 120;
const LONGEST_TEXT: usize = 240;
/// Each text ranks one worse than the one before, up to this penalty.
const MOST_TEXT_PENALTY: usize = 8;
const FAILURE_NAMES: [&str; 4] = ["error", "failure", "fault", "exception"];

pub fn sheet(text: &str) -> Sheet {
    let mut reader = Reader::from_str(text);
    reader.config_mut().check_end_names = false;
    reader.config_mut().allow_dangling_amp = true;
    let mut document = Document {
        sheet: Sheet::new("XML", Style::Summary),
        counts: BTreeMap::new(),
        open: Vec::new(),
        latest: None,
        text: String::new(),
        elements: 0,
        failures: 0,
        texts: 0,
    };
    loop {
        match reader.read_event() {
            Ok(Event::Start(tag)) => document.open(&tag),
            Ok(Event::Empty(tag)) => {
                document.add_element(&tag);
            }
            Ok(Event::End(_)) => document.close(),
            Ok(Event::Text(piece)) => document.text += &lossy(&*piece),
            Ok(Event::CData(piece)) => document.text += &escape(lossy(&*piece)),
            Ok(Event::GeneralRef(name)) => document.text += &format!("&{};", lossy(&*name)),
            Ok(Event::Eof) | Err(_) => return document.finish(),
            Ok(_) => {}
        }
    }
}

/// A document while it is read.
struct Document {
    sheet: Sheet,
    /// How many elements have each name.
    counts: BTreeMap<String, usize>,
    /// The lines of the elements that are open, the innermost last.
    open: Vec<String>,
    /// The latest element, until a text has been offered for it.
    latest: Option<Element>,
    /// The text since the last tag, still escaped.
    text: String,
    elements: usize,
    failures: usize,
    texts: usize,
}

struct Element {
    name: String,
    text_rank: usize,
}

impl Document {
    fn open(&mut self, tag: &BytesStart<'_>) {
        let line = self.add_element(tag);
        if self.open.len() < MOST_DEPTH {
            self.open.push(line);
        }
    }

    fn close(&mut self) {
        self.end_text();
        self.open.pop();
    }

    /// Offers an element, and returns its line.
    fn add_element(&mut self, tag: &BytesStart<'_>) -> String {
        self.end_text();
        let name = one_line(&lossy(tag.name().as_ref()), LONGEST_NAME);
        let line = line_of(&name, tag);
        let earlier = self.count(&name);
        let text_rank = if FAILURE_NAMES.contains(&&*name) {
            self.failures += 1;
            let parent = self.open.last().map_or("", String::as_str);
            self.sheet
                .push(self.failures, &format!("{line} in {parent}"));
            self.failures + 1
        } else if self.elements == 0 {
            self.sheet.push(0, &line);
            0
        } else {
            // The first of each name shows what such elements are like. Later ones add little.
            let rank = 4 + earlier.saturating_pow(2).min(10_000) * 20;
            let has_attributes = line != name;
            if has_attributes {
                self.sheet.push(rank, &line);
            }
            rank
        };
        self.elements += 1;
        self.latest = Some(Element { name, text_rank });
        line
    }

    /// Counts an element, and returns how many had its name before. Once there are too many names
    /// to count, all are taken to be common.
    fn count(&mut self, name: &str) -> usize {
        if self.counts.len() >= MOST_NAMES {
            return usize::MAX;
        }
        let count = self.counts.entry(name.to_owned()).or_default();
        *count += 1;
        *count - 1
    }

    fn end_text(&mut self) {
        if !self.text.trim().is_empty()
            && let Some(element) = self.latest.take()
        {
            let text = one_line(&unescaped(&self.text), LONGEST_TEXT);
            let rank = element.text_rank + self.texts.min(MOST_TEXT_PENALTY);
            self.sheet.push(rank, &format!("{}: {text}", element.name));
            self.texts += 1;
        }
        self.text.clear();
    }

    fn finish(mut self) -> Sheet {
        let mut counts: Vec<(String, usize)> = self.counts.into_iter().collect();
        counts.sort_by_key(|(_, count)| Reverse(*count));
        let listed: Vec<String> = counts
            .iter()
            .take(NAMES_LISTED)
            .map(|(name, count)| format!("{} {name}", grouped(*count)))
            .collect();
        self.sheet
            .push(0, &format!("Elements: {}", listed.join(", ")));
        self.sheet.kind = format!("XML with {}, as text", counted(self.elements, "element"));
        self.sheet
    }
}

/// An element's name with its attributes, such as `testcase name=sum time=0.1`.
fn line_of(name: &str, tag: &BytesStart<'_>) -> String {
    let mut line = name.to_owned();
    for attribute in tag.attributes().take(ATTRIBUTES_LISTED).flatten() {
        let value = one_line(&unescaped(&lossy(&*attribute.value)), LONGEST_VALUE);
        line += &format!(" {}={value}", lossy(attribute.key.as_ref()));
    }
    line
}

fn lossy(bytes: impl AsRef<[u8]>) -> String {
    String::from_utf8_lossy(bytes.as_ref()).into_owned()
}

fn unescaped(text: &str) -> Cow<'_, str> {
    unescape(text).unwrap_or(text.into())
}
