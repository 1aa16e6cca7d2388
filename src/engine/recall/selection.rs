//! The answer of `weir_read` for a `path`: the values that it selects, with their count and totals.

use crate::engine::document::{self, Document};
use crate::engine::path::{self, Number};
use crate::engine::preview;
use crate::json;
use crate::text::{counted, grouped};

pub struct Selection {
    /// One line that is true of all values, however few of them a page holds.
    pub summary: String,
    /// One to a line, as JSON.
    pub values: String,
}

impl Selection {
    /// An error is a message for the model.
    pub fn new(output: &str, path: &str) -> Result<Self, String> {
        let plain = document::plain(output);
        let document = Document::read(&plain).ok_or(
            "A path needs JSON, JSON Lines or CSV with a header, and this text does not read as \
             one. Call weir_read without \"path\", or use weir_search.",
        )?;
        let values = match path::select(path, &document.json) {
            Ok(values) if !values.is_empty() => values,
            Ok(_) => return Err(with_guide("The path selects 0 values.", &document)),
            Err(refusal) => return Err(with_guide(&refusal.to_string(), &document)),
        };
        Ok(Self {
            summary: format!(
                "[The path selects {}{}.{}]",
                counted(values.len(), "value"),
                details(&values).unwrap_or_default(),
                skipped(&document)
            ),
            values: one_to_a_line(&values),
        })
    }
}

fn one_to_a_line(values: &[&str]) -> String {
    let mut lines = String::new();
    for value in values {
        lines += &json::compact(value);
        lines.push('\n');
    }
    lines.pop();
    lines
}

fn with_guide(message: &str, document: &Document<'_>) -> String {
    format!(
        "{message}{}\n{}",
        skipped(document),
        preview::guide(&document.json)
    )
}

/// The totals of the numbers among `values`, or the length of a lone list.
fn details(values: &[&str]) -> Option<String> {
    if let [only] = values
        && let Some(items) = json::items(only)
    {
        return Some(format!(", a list of {}", counted(items.len(), "item")));
    }
    // Many APIs give money as strings.
    let unquoted = values.iter().map(|value| json::escaped(value));
    totals(values.iter().copied(), "numbers").or_else(|| totals(unquoted, "numbers in quotes"))
}

fn totals<'a>(texts: impl ExactSizeIterator<Item = &'a str>, noun: &str) -> Option<String> {
    let all = texts.len();
    let numbers: Vec<Number<'_>> = texts.filter_map(Number::parse).collect();
    let totals = path::totals(&numbers)?;
    Some(if numbers.len() == all {
        format!(", all {noun}: {totals}")
    } else {
        format!(", {} of them {noun}: {totals}", grouped(numbers.len()))
    })
}

/// A total that leaves out part of the output must not pass for the whole.
fn skipped(document: &Document<'_>) -> String {
    match document.skipped_lines {
        0 => String::new(),
        lines => format!(" It skips {} of another form.", counted(lines, "line")),
    }
}
