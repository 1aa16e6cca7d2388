//! JSON and JSON Lines: the shape, counts, a few items, and the items that report an error.

use std::collections::BTreeMap;

use super::Sheet;
use crate::json::{self, Object};
use crate::text::{clip, counted, grouped, names, pattern};

/// These five are about what a preview has room to show.
const MOST_DEPTH: usize = 6;
const MOST_ERRORS: usize = 12;
/// An item up to this size is shown whole.
const ITEM_BYTES: usize = 420;

pub fn sheet(text: &str) -> Option<Sheet> {
    let text = text.trim();
    if !text.starts_with(['{', '[']) {
        return None;
    }
    let lines;
    let (root, kind) = if Object::parse(text).is_some() || json::items(text).is_some() {
        (text, "JSON")
    } else {
        let records = || {
            text.lines()
                .map(str::trim)
                .filter(|line| Object::parse(line).is_some())
        };
        // The last record may have been cut off.
        if records().count().max(1) * 10
            < text.lines().filter(|line| !line.trim().is_empty()).count() * 9
            || records().nth(1).is_none()
        {
            return None;
        }
        lines = json::array(records());
        (lines.as_str(), "JSON Lines")
    };
    let (path, bulk) = bulk(root);
    let mut sheet = match json::string(bulk).filter(|_| bulk.len() * 2 > root.len()) {
        Some(inner) => {
            let mut sheet = super::text_sheet(&inner);
            sheet.kind = format!("{kind} that wraps {} at {path}", sheet.kind);
            sheet
        }
        None => Sheet::new(kind).with_names(0.15),
    };
    sheet.push(0, &format!("Shape: {}", shape(&[root], 0)));
    let mut errors = Vec::new();
    find_errors(root, "$", 0, &mut errors);
    for (nth, (path, item)) in errors.iter().enumerate() {
        sheet.push(
            1 + nth * 2,
            &format!("Reports an error, {path}: {}", abridged(item)),
        );
    }
    match json::items(bulk) {
        Some(items) => {
            for (nth, line) in tallies(&items).iter().enumerate() {
                sheet.push(5 + nth * 4, line);
            }
            for (index, item) in items
                .iter()
                .enumerate()
                .filter(|(index, _)| *index < 60 || index + 1 == items.len())
            {
                let rank = if index > 1 && index + 1 == items.len() {
                    7
                } else {
                    2 + index * 4
                };
                sheet.push(rank, &format!("{path}[{index}]: {}", abridged(item)));
            }
        }
        None => {
            let (path, holder) = if bulk.starts_with('{') {
                (path.as_str(), bulk)
            } else {
                ("$", root)
            };
            for (nth, (key, value)) in Object::of(holder)
                .fields()
                .filter(|(_, value)| *value != bulk)
                .take(100)
                .enumerate()
            {
                sheet.push(2 + nth * 2, &format!("{path}.{key}: {}", abridged(value)));
            }
        }
    }
    if bulk.len() < root.len() && bulk.starts_with(['[', '{']) {
        let is_small = |(_, value): &(&str, &str)| value.len() <= ITEM_BYTES;
        let outer = Object::of(root);
        let rest: Object<'_> = outer.fields().filter(is_small).collect();
        if !rest.is_empty() {
            sheet.push(3, &format!("Other fields of $: {}", abridged(&rest.json())));
        }
    }
    Some(sheet)
}

/// The path and the value of the list or text that makes up most of the document.
fn bulk(root: &str) -> (String, &str) {
    let (mut path, mut value) = (String::from("$"), root);
    for _ in 0..MOST_DEPTH {
        let is_list = value.starts_with('[');
        let largest = children(value)
            .into_iter()
            .max_by_key(|(_, child)| child.len());
        match largest
            .filter(|(_, child)| child.len() * 10 > value.len() * if is_list { 9 } else { 5 })
        {
            Some((step, child)) => (path, value) = (path + &step.to_string(), child),
            None => break,
        }
    }
    (path, value)
}

enum Step<'a> {
    Key(&'a str),
    Index(usize),
}

impl std::fmt::Display for Step<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Key(key) => write!(formatter, ".{}", clip(key, 60)),
            Self::Index(index) => write!(formatter, "[{index}]"),
        }
    }
}

fn children(value: &str) -> Vec<(Step<'_>, &str)> {
    match json::items(value) {
        Some(items) => items
            .into_iter()
            .enumerate()
            .map(|(index, item)| (Step::Index(index), item))
            .collect(),
        None => json::fields(value)
            .into_iter()
            .map(|(key, child)| (Step::Key(key), child))
            .collect(),
    }
}

/// The common shape of sibling values, such as `[120 × {id, tags: [… × string]}]`.
fn shape(values: &[&str], depth: usize) -> String {
    const MOST_KEYS: usize = 16;
    const SAMPLE: usize = 50;
    match values
        .iter()
        .find(|value| **value != "null")
        .and_then(|value| value.chars().next())
    {
        Some('[') if depth > 4 => "[…]".into(),
        Some('[') => {
            let items: Vec<&str> = values
                .iter()
                .filter_map(|value| json::items(value))
                .flatten()
                .collect();
            let count = if values.len() == 1 {
                grouped(items.len())
            } else {
                "…".into()
            };
            if items.is_empty() {
                "[]".into()
            } else {
                format!(
                    "[{count} × {}]",
                    shape(&items[..items.len().min(SAMPLE)], depth + 1)
                )
            }
        }
        Some('{') if depth > 4 => "{…}".into(),
        Some('{') => {
            let mut keys: Vec<(&str, Vec<&str>)> = Vec::new();
            let mut has_more = false;
            for (key, value) in values.iter().flat_map(|value| json::fields(value)) {
                match keys.iter().position(|(known, _)| *known == key) {
                    Some(index) => keys[index].1.push(value),
                    None if keys.len() < MOST_KEYS => keys.push((key, vec![value])),
                    None => has_more = true,
                }
            }
            let field = |(key, values): &(&str, Vec<&str>)| match values
                .iter()
                .map(|value| value.len())
                .max()
            {
                Some(size) if values[0].starts_with(['[', '{']) && size > 4 * ITEM_BYTES => {
                    format!("{}: {}", clip(key, 40), shape(values, depth + 1))
                }
                _ => clip(key, 40).into_owned(),
            };
            format!(
                "{{{}{}}}",
                keys.iter().map(field).collect::<Vec<_>>().join(", "),
                if has_more { ", …" } else { "" }
            )
        }
        Some('"') => "string".into(),
        Some('t' | 'f') => "boolean".into(),
        Some(_) => "number".into(),
        None => "null".into(),
    }
    .chars()
    .take(2000)
    .collect()
}

/// For fields with only a few values, such as a status, how often each occurs.
fn tallies(items: &[&str]) -> Vec<String> {
    const MOST_VALUES: usize = 6;
    let mut fields: BTreeMap<&str, BTreeMap<&str, usize>> = BTreeMap::new();
    for (key, value) in items.iter().flat_map(|item| json::fields(item)) {
        if fields.len() < 64 || fields.contains_key(key) {
            let values = fields.entry(key).or_default();
            if values.len() <= MOST_VALUES {
                *values.entry(value).or_default() += 1;
            }
        }
    }
    let is_telling = |values: &BTreeMap<&str, usize>| {
        (2..=MOST_VALUES).contains(&values.len())
            && items.len() > 2 * MOST_VALUES
            && values
                .keys()
                .all(|value| value.len() < 32 && value.starts_with(['"', 't', 'f']))
    };
    let line = |(key, values): (&str, BTreeMap<&str, usize>)| {
        let counts: Vec<String> = values
            .iter()
            .map(|(value, count)| format!("{value} in {}", counted(*count, "item")))
            .collect();
        format!("Values of {key}: {}", counts.join(", "))
    };
    fields
        .into_iter()
        .filter(|(_, values)| is_telling(values))
        .take(3)
        .map(line)
        .collect()
}

fn error_sign(json: &str) -> Option<regex::Match<'_>> {
    pattern!(
        r#"(?ix) "[a-z_-]*(?:error|exception|failure|err)(?:s|_?message|_?msg)?"\s*:\s*(?:"[^"]|true|[1-9]|[\[{]\s*[^\]}\s])
        | "(?:status|state|level|health|result|conclusion|outcome|phase)"\s*:\s*(?:"(?:err|fail|fatal|crit|crash|down|unhealthy)|[45][0-9][0-9][^0-9])
        | "(?:ok|success|passed)"\s*:\s*false"#
    )
    .find(json)
}

/// Descends to the smallest items that still say what failed.
fn find_errors<'a>(value: &'a str, path: &str, depth: usize, found: &mut Vec<(String, &'a str)>) {
    if found.len() == MOST_ERRORS || error_sign(value).is_none() {
        return;
    }
    let before = found.len();
    if value.len() > ITEM_BYTES && depth < MOST_DEPTH {
        for (step, child) in children(value)
            .into_iter()
            .filter(|(_, child)| child.starts_with(['[', '{']))
        {
            find_errors(child, &format!("{path}{step}"), depth + 1, found);
        }
    }
    if found.len() == before {
        found.push((path.to_owned(), value));
    }
}

/// A value on one line: whole if it is small, else with its errors first and its long fields clipped.
fn abridged(value: &str) -> String {
    let whole = squeezed(value);
    let mut fields = json::fields(value);
    if whole.len() <= ITEM_BYTES || fields.is_empty() {
        return clip(&whole, ITEM_BYTES).into_owned();
    }
    fields.truncate(200);
    let mut lines: Vec<(bool, bool, String)> = fields
        .into_iter()
        .map(|(key, value)| {
            let field = format!("\"{key}\":{}", squeezed(value));
            // Links, hashes and nested values say least about an item.
            let is_opaque =
                value.len() > 24 && !value.contains(' ') && !names::find(value).any(names::is_path);
            let is_aside = is_opaque
                || value.starts_with(['{', '['])
                || value.starts_with("\"http")
                || matches!(value, "null" | "\"\"");
            (
                error_sign(&field).is_none_or(|sign| sign.start() > 0),
                is_aside,
                clip(&field, 100).into_owned(),
            )
        })
        .collect();
    lines.sort_by_key(|(is_ordinary, is_aside, _)| (*is_ordinary, *is_aside));
    clip(
        &format!(
            "{{{}}}",
            lines
                .into_iter()
                .map(|(_, _, field)| field)
                .collect::<Vec<_>>()
                .join(",")
        ),
        ITEM_BYTES,
    )
    .into_owned()
}

/// The opening of a value without its indentation.
fn squeezed(value: &str) -> String {
    value[..value.floor_char_boundary(ITEM_BYTES * 16)]
        .lines()
        .map(str::trim)
        .collect()
}
