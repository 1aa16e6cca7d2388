//! A value in a JSON document, with the path that leads to it.

use crate::engine::path;
use crate::json;
use crate::text::clip;

/// Bounds the descent into a document, each level of which reads its text again.
pub const MOST_DEPTH: usize = 6;
/// A value up to this size is shown whole. About five such fit a preview.
pub const ITEM_BYTES: usize = 420;
/// In characters, for a key in a path.
pub const LONGEST_KEY: usize = 60;

#[derive(Clone)]
pub struct Node<'a> {
    /// Such as `$.orders[3]`.
    pub path: String,
    pub json: &'a str,
}

/// The way from a value to one of its children.
#[derive(Clone, Copy)]
pub enum Step<'a> {
    Key(&'a str),
    Index(usize),
}

impl<'a> Node<'a> {
    pub fn root(json: &'a str) -> Self {
        Self {
            path: "$".into(),
            json,
        }
    }

    /// The list, object or string that makes up most of this value.
    pub fn bulk(&self) -> Self {
        let mut bulk = self.clone();
        for _ in 0..MOST_DEPTH {
            match bulk.dominant_child() {
                Some(child) => bulk = child,
                None => break,
            }
        }
        bulk
    }

    /// The items of a list or the fields of an object. Their paths are left to [`Self::child`],
    /// since few of them are ever needed.
    pub fn children(&self) -> Vec<(Step<'a>, &'a str)> {
        match json::items(self.json) {
            Some(items) => (0..).map(Step::Index).zip(items).collect(),
            None => json::fields(self.json)
                .into_iter()
                .map(|(key, child)| (Step::Key(key), child))
                .collect(),
        }
    }

    pub fn child(&self, step: Step<'_>, json: &'a str) -> Self {
        let path = match step {
            Step::Key(key) => {
                let member = path::member(&clip(&json::unescaped(key), LONGEST_KEY));
                format!("{}{member}", self.path)
            }
            Step::Index(index) => format!("{}[{index}]", self.path),
        };
        Self { path, json }
    }

    pub fn is_among(&self, others: &[Node<'_>]) -> bool {
        others.iter().any(|other| other.path == self.path)
    }

    /// A field that is over half of its object, or an item that is nearly all of its list.
    fn dominant_child(&self) -> Option<Self> {
        let least_tenths = if self.json.starts_with('[') { 9 } else { 5 };
        let (step, largest) = self
            .children()
            .into_iter()
            .max_by_key(|(_, child)| child.len())?;
        let is_dominant = largest.len() * 10 > self.json.len() * least_tenths;
        is_dominant.then(|| self.child(step, largest))
    }
}
