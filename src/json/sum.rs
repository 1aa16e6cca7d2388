//! Adds up JSON objects, such as the usage of several calls, without knowing their fields.

use super::object::Object;

/// Adds up the numbers of two values, at most `depth` levels down. Anything else is the later
/// value, unless that is `null`.
pub fn sum(earlier: &str, later: &str, depth: usize) -> String {
    if let Some(number) = sum_of_numbers(earlier, later) {
        return number;
    }
    if depth > 0
        && let Some(mut total) = Object::parse(earlier)
        && let Some(added) = Object::parse(later)
    {
        for (key, value) in added.fields() {
            total.set(key, sum(total.get(key).unwrap_or("null"), value, depth - 1));
        }
        return total.json();
    }
    let latest = if later == "null" { earlier } else { later };
    latest.to_owned()
}

fn sum_of_numbers(earlier: &str, later: &str) -> Option<String> {
    if let Ok(earlier) = earlier.parse::<u64>()
        && let Ok(later) = later.parse::<u64>()
    {
        return Some(earlier.saturating_add(later).to_string());
    }
    let sum = earlier.parse::<f64>().ok()? + later.parse::<f64>().ok()?;
    if !sum.is_finite() {
        return None;
    }
    // Twelve places hide the noise of binary fractions, and keep the price of a single token.
    let digits = format!("{sum:.12}");
    Some(
        digits
            .trim_end_matches('0')
            .trim_end_matches('.')
            .to_owned(),
    )
}
