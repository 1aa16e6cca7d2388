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
    } else if let Some(order) = order_with_long_number(left, right) {
        Some(order)
    } else if left.starts_with('"') && right.starts_with('"') {
        Some(json::string(left).cmp(&json::string(right)))
    } else if json::is_container(left) && json::is_container(right) {
        (json::value(left)? == json::value(right)?).then_some(Ordering::Equal)
    } else {
        Some(Number::parse(left)?.order(&Number::parse(right)?))
    }
}

/// A long number of a path comes in quotes. It is compared by its value with any number, quoted or
/// not.
fn order_with_long_number(left: &str, right: &str) -> Option<Ordering> {
    let left = unquoted(left);
    let right = unquoted(right);
    if !is_long_number(left) && !is_long_number(right) {
        return None;
    }
    Some(Number::parse(left)?.order(&Number::parse(right)?))
}

fn unquoted(json: &str) -> &str {
    if json.starts_with('"') {
        json::escaped(json)
    } else {
        json
    }
}
