//! Exact arithmetic on numbers as JSON writes them.

use std::cmp::Ordering;

use bigdecimal::BigDecimal;

use crate::json;
use crate::text::clip;

/// An exact number has at most this many characters, and as many places on either side of its
/// point. That takes in money and 256-bit integers. Unbounded, `1e999999999` would fill the memory.
const MOST_DIGITS: usize = 100;

#[derive(Clone, Copy)]
pub struct Number<'a> {
    text: &'a str,
    rough: f64,
}

impl<'a> Number<'a> {
    /// `None` for a text that is no number in JSON.
    pub fn parse(text: &'a str) -> Option<Self> {
        if !json::is_number(text) {
            return None;
        }
        let rough = text.parse().ok()?;
        Some(Self { text, rough })
    }

    /// Floats are quick, and right wherever they differ.
    pub fn order(&self, other: &Self) -> Ordering {
        if self.rough == other.rough && self.text != other.text {
            self.exact().cmp(&other.exact())
        } else {
            self.rough.total_cmp(&other.rough)
        }
    }

    fn exact(&self) -> Option<BigDecimal> {
        if self.text.len() > MOST_DIGITS {
            return None;
        }
        let exact: BigDecimal = self.text.parse().ok()?;
        let places = exact.fractional_digit_count().unsigned_abs();
        (places <= MOST_DIGITS as u64).then_some(exact)
    }
}

/// Such as `sum 3.50, least 1, greatest 2.50`. `None` without any number.
pub fn totals(numbers: &[Number<'_>]) -> Option<String> {
    let least = numbers.iter().copied().min_by(Number::order)?;
    let greatest = numbers.iter().copied().max_by(Number::order)?;
    Some(format!(
        "sum {}, least {}, greatest {}",
        sum(numbers),
        clip(least.text, MOST_DIGITS),
        clip(greatest.text, MOST_DIGITS)
    ))
}

fn sum(numbers: &[Number<'_>]) -> String {
    if let Some(exact) = numbers
        .iter()
        .map(Number::exact)
        .sum::<Option<BigDecimal>>()
    {
        return exact.to_plain_string();
    }
    let rough: f64 = numbers.iter().map(|number| number.rough).sum();
    if rough.is_finite() {
        format!("about {rough:e}")
    } else {
        "out of range".into()
    }
}
