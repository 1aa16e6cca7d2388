//! The shape of a JSON document in one line, such as `[120 × {id, tags: [… × string]}]`.

use super::node::ITEM_BYTES;
use crate::json::{self, is_container};
use crate::text::{clip, grouped};

/// These keep a shape to a line that can be read. Lengths are in characters.
const MOST_DEPTH: usize = 4;
const MOST_KEYS: usize = 16;
const LONGEST_KEY: usize = 40;
const LONGEST_SHAPE: usize = 2000;
/// So many items of a list tell the shape of all. More would find rarer keys, and take longer.
const SAMPLE_ITEMS: usize = 50;
/// A smaller field is only named, since the items that are shown say enough about it.
const LARGE_FIELD_BYTES: usize = 4 * ITEM_BYTES;

pub fn of(json: &str) -> String {
    common_shape(&[json], 0)
}

/// The shape of sibling values, by the type of the first that is not null.
fn common_shape(values: &[&str], depth: usize) -> String {
    let first = values.iter().find(|value| **value != "null");
    let shape = match first.and_then(|value| value.chars().next()) {
        Some('[') if depth > MOST_DEPTH => "[…]".into(),
        Some('{') if depth > MOST_DEPTH => "{…}".into(),
        Some('[') => shape_of_lists(values, depth),
        Some('{') => shape_of_objects(values, depth),
        Some('"') => "string".into(),
        Some('t' | 'f') => "boolean".into(),
        Some(_) => "number".into(),
        None => "null".into(),
    };
    shape.chars().take(LONGEST_SHAPE).collect()
}

fn shape_of_lists(lists: &[&str], depth: usize) -> String {
    let items: Vec<&str> = lists
        .iter()
        .filter_map(|list| json::items(list))
        .flatten()
        .collect();
    if items.is_empty() {
        return "[]".into();
    }
    // Several lists have no one length.
    let count = if lists.len() == 1 {
        grouped(items.len())
    } else {
        "…".into()
    };
    let sample = &items[..items.len().min(SAMPLE_ITEMS)];
    format!("[{count} × {}]", common_shape(sample, depth + 1))
}

/// A key of sibling objects, with its value in each.
struct Field<'a> {
    key: &'a str,
    values: Vec<&'a str>,
}

fn shape_of_objects(objects: &[&str], depth: usize) -> String {
    let mut fields: Vec<Field<'_>> = Vec::new();
    let mut has_more = false;
    for (key, value) in objects.iter().flat_map(|object| json::fields(object)) {
        if let Some(field) = fields.iter_mut().find(|field| field.key == key) {
            field.values.push(value);
        } else if fields.len() < MOST_KEYS {
            fields.push(Field {
                key,
                values: vec![value],
            });
        } else {
            has_more = true;
        }
    }
    let shapes: Vec<String> = fields
        .iter()
        .map(|field| shape_of_field(field, depth))
        .collect();
    let more = if has_more { ", …" } else { "" };
    format!("{{{}{more}}}", shapes.join(", "))
}

fn shape_of_field(field: &Field<'_>, depth: usize) -> String {
    let key = clip(field.key, LONGEST_KEY);
    let is_large = field
        .values
        .iter()
        .any(|value| value.len() > LARGE_FIELD_BYTES);
    if is_large && is_container(field.values[0]) {
        format!("{key}: {}", common_shape(&field.values, depth + 1))
    } else {
        key.into_owned()
    }
}
