//! Finds the items of a JSON document that report an error.

use super::node::{ITEM_BYTES, MOST_DEPTH, Node};
use crate::json::is_container;
use crate::text::pattern;

/// More would not fit a preview.
const MOST_ERRORS: usize = 12;

/// The smallest items that still say what failed.
pub fn find<'a>(root: &Node<'a>) -> Vec<Node<'a>> {
    let mut found = Vec::new();
    if sign(root.json).is_some() {
        descend(root.clone(), 0, &mut found);
    }
    found
}

/// The first field that reports an error.
pub fn sign(json: &str) -> Option<regex::Match<'_>> {
    pattern!(
        r#"(?ix) "[a-z_-]*(?:error|exception|failure|err)(?:s|_?message|_?msg)?"\s*:\s*
            (?:"[^"]|true|[1-9]|[\[{]\s*[^\]}\s])                # anything but an empty value
        | "(?:status|state|level|health|result|conclusion|outcome|phase)"\s*:\s*
            (?:"(?:err|fail|fatal|crit|crash|down|unhealthy)|[45][0-9][0-9][^0-9])
        | "(?:ok|success|passed)"\s*:\s*false"#
    )
    .find(json)
}

/// Adds the children of `node` that report an error, or else `node`, which is known to.
fn descend<'a>(node: Node<'a>, depth: usize, found: &mut Vec<Node<'a>>) {
    let found_before = found.len();
    if node.json.len() > ITEM_BYTES && depth < MOST_DEPTH {
        for (step, child) in node.children() {
            if found.len() < MOST_ERRORS && is_container(child) && sign(child).is_some() {
                descend(node.child(step, child), depth + 1, found);
            }
        }
    }
    if found.len() == found_before {
        found.push(node);
    }
}
