//! JSON and JSON Lines: the shape, counts, a few items, and the items that report an error.
//!
//! Values are handled as slices of the text, so a huge document is never built as a tree.

mod abridge;
mod errors;
mod node;
mod shape;
mod tallies;

use abridge::abridged;
use node::{ITEM_BYTES, Node};

use super::kinds;
use super::sheet::{Ranks, Sheet, Style};
use crate::json::{self, Object};

/// More items or fields than these would never be reached.
const MOST_ITEMS: usize = 60;
const MOST_FIELDS: usize = 100;

const SHAPE_RANK: usize = 0;
const ERROR_RANKS: Ranks = Ranks { first: 1, step: 2 };
const ITEM_RANKS: Ranks = Ranks { first: 2, step: 4 };
const FIELD_RANKS: Ranks = Ranks { first: 2, step: 2 };
const OTHER_FIELDS_RANK: usize = 3;
const TALLY_RANKS: Ranks = Ranks { first: 5, step: 4 };
const LAST_ITEM_RANK: usize = 7;

pub fn sheet(text: &str) -> Option<Sheet> {
    let text = text.trim();
    if !node::is_container(text) {
        None
    } else if Object::parse(text).is_some() || json::items(text).is_some() {
        Some(sheet_of("JSON", text))
    } else {
        Some(sheet_of("JSON Lines", &lines_as_array(text)?))
    }
}

/// The records, if nine in ten lines are objects. The last one may have been cut off.
fn lines_as_array(text: &str) -> Option<String> {
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
    let records: Vec<&str> = lines
        .clone()
        .filter(|line| Object::parse(line).is_some())
        .collect();
    let is_json_lines = records.len() > 1 && records.len() * 10 >= lines.count() * 9;
    is_json_lines.then(|| json::array(records))
}

fn sheet_of(kind: &str, json: &str) -> Sheet {
    let root = Node::root(json);
    let bulk = root.bulk();
    let mut sheet =
        wrapped_text(kind, &root, &bulk).unwrap_or_else(|| Sheet::new(kind, Style::Summary));
    sheet.push(SHAPE_RANK, &format!("Shape: {}", shape::of(json)));
    for (nth, error) in errors::find(&root).iter().enumerate() {
        let line = format!("Reports an error, {}: {}", error.path, abridged(error.json));
        sheet.push(ERROR_RANKS.nth(nth), &line);
    }
    if let Some(items) = json::items(bulk.json) {
        put_items(&mut sheet, &bulk.path, &items);
    } else {
        let holder = if bulk.json.starts_with('{') {
            &bulk
        } else {
            &root
        };
        put_fields(&mut sheet, holder, &bulk);
    }
    if bulk.json.len() < json.len() && node::is_container(bulk.json) {
        put_other_fields(&mut sheet, &root);
    }
    sheet
}

/// Where most of a document is one string, such as a file or a log, that is previewed as itself.
fn wrapped_text(kind: &str, root: &Node<'_>, bulk: &Node<'_>) -> Option<Sheet> {
    if bulk.json.len() * 2 <= root.json.len() {
        return None;
    }
    let mut sheet = kinds::sheet(&json::string(bulk.json)?);
    sheet.kind = format!("{kind} that wraps {} at {}", sheet.kind, bulk.path);
    Some(sheet)
}

/// Offers the tallies of a list, its first items and its last.
fn put_items(sheet: &mut Sheet, path: &str, items: &[&str]) {
    for (nth, line) in tallies::lines(items).iter().enumerate() {
        sheet.push(TALLY_RANKS.nth(nth), line);
    }
    for (index, item) in items.iter().enumerate() {
        let rank = if index + 1 == items.len() {
            LAST_ITEM_RANK.min(ITEM_RANKS.nth(index))
        } else if index < MOST_ITEMS {
            ITEM_RANKS.nth(index)
        } else {
            continue;
        };
        sheet.push(rank, &format!("{path}[{index}]: {}", abridged(item)));
    }
}

/// Offers the fields of an object, but for the `bulk`, which is shown already.
fn put_fields(sheet: &mut Sheet, object: &Node<'_>, bulk: &Node<'_>) {
    let parsed = Object::of(object.json);
    let fields = parsed.fields().filter(|(_, value)| *value != bulk.json);
    for (nth, (key, value)) in fields.take(MOST_FIELDS).enumerate() {
        let line = format!("{}.{key}: {}", object.path, abridged(value));
        sheet.push(FIELD_RANKS.nth(nth), &line);
    }
}

/// Offers the small fields beside the bulk, such as a total or the cursor of the next page.
fn put_other_fields(sheet: &mut Sheet, root: &Node<'_>) {
    let outer = Object::of(root.json);
    let small: Object<'_> = outer
        .fields()
        .filter(|(_, value)| value.len() <= ITEM_BYTES)
        .collect();
    if !small.is_empty() {
        let line = format!("Other fields of $: {}", abridged(&small.json()));
        sheet.push(OTHER_FIELDS_RANK, &line);
    }
}
