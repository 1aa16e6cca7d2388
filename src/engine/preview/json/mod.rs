//! JSON and JSON Lines: the shape, counts, a few items, and the items that report an error or have
//! a rare value.
//!
//! Values are handled as slices of the text, so a huge document is never built as a tree.

mod abridge;
mod categories;
mod errors;
mod node;
mod shape;

use abridge::abridged;
use node::{ITEM_BYTES, Node, Step};

use super::sheet::{Ranks, Sheet, Style};
use super::tallies::{RARE_RANKS, TALLY_RANKS, Tallies};
use super::{example, kinds};
use crate::engine::document::Document;
use crate::json::{self, Object};

/// More items or fields than these would never be reached.
const MOST_ITEMS: usize = 60;
const MOST_FIELDS: usize = 100;

const SHAPE_RANK: usize = 0;
const ERROR_RANKS: Ranks = Ranks { first: 1, step: 2 };
const ITEM_RANKS: Ranks = Ranks { first: 6, step: 4 };
const FIELD_RANKS: Ranks = Ranks { first: 2, step: 2 };
const OTHER_FIELDS_RANK: usize = 3;
const LAST_ITEM_RANK: usize = 11;

pub fn sheet(text: &str) -> Option<Sheet> {
    let document = Document::read_json(text)?;
    Some(sheet_of(document.format, &document.json))
}

/// Three lines for a model whose path went wrong: one that works, the shape, and a real value.
pub fn guide(json: &str) -> String {
    let bulk = Bulk::of(&Node::root(json));
    let first = if bulk.children.is_empty() {
        bulk.node.clone()
    } else {
        bulk.child(0)
    };
    let example = example::line(&bulk.example());
    format!("{example}\nShape: {}\n{}", shape::of(json), line_of(&first))
}

/// The value that makes up most of a document.
struct Bulk<'a> {
    node: Node<'a>,
    children: Vec<(Step<'a>, &'a str)>,
    tallies: Tallies,
}

impl<'a> Bulk<'a> {
    fn of(root: &Node<'a>) -> Self {
        let node = root.bulk();
        let children = node.children();
        Self {
            tallies: categories::of(children.iter().map(|(_, child)| *child)),
            node,
            children,
        }
    }

    fn example(&self) -> String {
        let Some((_, first)) = self.children.first() else {
            return example::short(self.node.path.clone());
        };
        let fields: Vec<_> = json::fields(first)
            .into_iter()
            .map(|(key, value)| (json::unescaped(key), value))
            .collect();
        example::over_items(&self.node.path, &self.tallies, &fields)
    }

    fn child(&self, index: usize) -> Node<'a> {
        let (step, child) = self.children[index];
        self.node.child(step, child)
    }
}

fn sheet_of(kind: &str, json: &str) -> Sheet {
    let root = Node::root(json);
    let bulk = Bulk::of(&root);
    let mut sheet =
        wrapped_text(kind, &root, &bulk.node).unwrap_or_else(|| Sheet::new(kind, Style::Summary));
    sheet.example = Some(bulk.example());
    sheet.push(SHAPE_RANK, &format!("Shape: {}", shape::of(json)));
    let mut shown = errors::find(&root);
    for (nth, error) in shown.iter().enumerate() {
        sheet.push(
            ERROR_RANKS.nth(nth),
            &format!("Reports an error, {}", line_of(error)),
        );
    }
    put_rare_items(&mut sheet, &bulk, &mut shown);
    match bulk.node.json.chars().next() {
        Some('[') => put_items(&mut sheet, &bulk, &shown),
        Some('{') => put_fields(&mut sheet, &bulk.node, &shown),
        _ => put_fields(&mut sheet, &root, std::slice::from_ref(&bulk.node)),
    }
    if bulk.node.json.len() < json.len() && json::is_container(bulk.node.json) {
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

/// Offers the tallies, and adds the items with a rare value to those that are `shown`.
fn put_rare_items<'a>(sheet: &mut Sheet, bulk: &Bulk<'a>, shown: &mut Vec<Node<'a>>) {
    for (nth, line) in bulk.tallies.lines().enumerate() {
        sheet.push(TALLY_RANKS.nth(nth), &line);
    }
    for (nth, rare) in bulk.tallies.rare_items().iter().enumerate() {
        let item = bulk.child(rare.place);
        if !item.is_among(shown) {
            // An abridged item may lack the very field, so the line names it.
            let line = format!("Rare ({}), {}", rare.reason, line_of(&item));
            sheet.push(RARE_RANKS.nth(nth), &line);
            shown.push(item);
        }
    }
}

/// Offers the first items of a list and its last, but for those that are `shown`.
fn put_items(sheet: &mut Sheet, list: &Bulk<'_>, shown: &[Node<'_>]) {
    let count = list.children.len();
    for index in 0..count {
        let rank = if index + 1 == count {
            LAST_ITEM_RANK.min(ITEM_RANKS.nth(index))
        } else if index < MOST_ITEMS {
            ITEM_RANKS.nth(index)
        } else {
            continue;
        };
        let item = list.child(index);
        if !item.is_among(shown) {
            sheet.push(rank, &line_of(&item));
        }
    }
}

/// Offers the fields of an object, but for those that are `shown`.
fn put_fields(sheet: &mut Sheet, object: &Node<'_>, shown: &[Node<'_>]) {
    let children = object.children().into_iter().take(MOST_FIELDS);
    let fields = children.map(|(step, value)| object.child(step, value));
    for (nth, field) in fields.filter(|field| !field.is_among(shown)).enumerate() {
        sheet.push(FIELD_RANKS.nth(nth), &line_of(&field));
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

fn line_of(node: &Node<'_>) -> String {
    format!("{}: {}", node.path, abridged(node.json))
}
