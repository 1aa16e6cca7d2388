//! How two values in a filter compare.

use std::cmp::Ordering;

use jsonpath_rust::parser::model::Comparison;

use super::numbers::Number;
use super::syntax::is_long_number;
use crate::json;

/// The sides are JSON text, or `None` where a query selected nothing.
pub fn holds(comparison: &Comparison, left: Option<&str>, right: Option<&str>) -> bool {
    let order = match (left, right) {
        (Some(left), Some(right)) => order(left, right),
        (None, None) => Some(Ordering::Equal),
        _ => None,
    };
    match comparison {
        Comparison::Eq(..) => order.is_some_and(Ordering::is_eq),
        Comparison::Ne(..) => !order.is_some_and(Ordering::is_eq),
        Comparison::Lt(..) => order.is_some_and(Ordering::is_lt),
        Comparison::Lte(..) => order.is_some_and(Ordering::is_le),
        Comparison::Gt(..) => order.is_some_and(Ordering::is_gt),
        Comparison::Gte(..) => order.is_some_and(Ordering::is_ge),
    }
}

/// Only two strings or two numbers have an order. Other values are equal, or else unrelated.
fn order(left: &str, right: &str) -> Option<Ordering> {
    if left == right {
        Some(Ordering::Equal)
    } else if left.starts_with('"') && right.starts_with('"') {
        Some(json::string(left).cmp(&json::string(right)))
    } else if json::is_container(left) && json::is_container(right) {
        (json::value(left)? == json::value(right)?).then_some(Ordering::Equal)
    } else {
        Some(number(left)?.order(&number(right)?))
    }
}

/// A long number of a path comes in quotes.
fn number(json: &str) -> Option<Number<'_>> {
    let unquoted = json::escaped(json);
    Number::parse(if is_long_number(unquoted) {
        unquoted
    } else {
        json
    })
}
