//! The items of a list or the fields of an object, and the ways to pick among them.

use std::borrow::Cow;
use std::iter::Copied;
use std::slice::Iter;

use super::refusal::Refusal;
use super::work::{STEP, Work};
use crate::json;

#[derive(Default)]
pub struct Children<'a> {
    pub values: Vec<&'a str>,
    /// One for each value of an object, and none for a list.
    keys: Vec<Cow<'a, str>>,
}

impl<'a> Children<'a> {
    /// Any value but a list or an object has none.
    pub fn of(json: &'a str, work: &mut Work) -> Result<Self, Refusal> {
        let mut children = Self::default();
        if !json::is_container(json) {
            return Ok(children);
        }
        work.spend(json.len())?;
        children.values = json::items(json).unwrap_or_default();
        for (key, value) in json::fields(json) {
            children.keys.push(json::unescaped(key));
            children.values.push(value);
        }
        work.spend((children.values.len() + 1) * STEP)?;
        Ok(children)
    }

    /// Where a key is repeated, the last value counts.
    pub fn named(&self, name: &str, work: &mut Work) -> Result<Option<&'a str>, Refusal> {
        work.spend(self.keys.len())?;
        let index = self.keys.iter().rposition(|key| key == name);
        Ok(index.map(|index| self.values[index]))
    }

    pub fn at(&self, index: i64) -> Option<&'a str> {
        let index = usize::try_from(self.counted_from_start(index)).ok()?;
        self.items().get(index).copied()
    }

    /// The items from `start` to just before `end`. A negative step goes backwards.
    pub fn slice(&self, start: Option<i64>, end: Option<i64>, step: i64) -> Vec<&'a str> {
        let stride = usize::try_from(step.unsigned_abs()).unwrap_or(usize::MAX);
        match step {
            0 => Vec::new(),
            1.. => self.between(start, end, 0).step_by(stride).collect(),
            _ => self.between(end, start, 1).rev().step_by(stride).collect(),
        }
    }

    fn items(&self) -> &[&'a str] {
        if self.keys.is_empty() {
            &self.values
        } else {
            &[]
        }
    }

    /// The items from `low` to before `high`, or with a `shift` of one from after `low` to `high`.
    fn between(
        &self,
        low: Option<i64>,
        high: Option<i64>,
        shift: i64,
    ) -> Copied<Iter<'_, &'a str>> {
        let items = self.items();
        let from = low.map_or(0, |index| self.boundary(index, shift));
        let to = high.map_or(items.len(), |index| self.boundary(index, shift));
        items.get(from..to).unwrap_or_default().iter().copied()
    }

    fn boundary(&self, index: i64, shift: i64) -> usize {
        let place = self.counted_from_start(index) + shift;
        usize::try_from(place).unwrap_or(0).min(self.items().len())
    }

    fn counted_from_start(&self, index: i64) -> i64 {
        if index < 0 {
            index + self.items().len() as i64
        } else {
            index
        }
    }
}
