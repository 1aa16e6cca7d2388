//! Reads a path, and writes the pieces of one.

use std::borrow::Cow;

use jsonpath_rust::parser::errors::JsonPathError;
use jsonpath_rust::parser::model::JpQuery;
use jsonpath_rust::parser::parse_json_path;
use pest::error::InputLocation;
use regex::{Captures, Regex};

use super::refusal::Refusal;
use crate::json;
use crate::text::{one_line, pattern};

/// In bytes. That is room for about forty conditions.
pub const LONGEST_PATH: usize = 1000;
/// The parser backtracks, and each level of brackets may triple its time. Two filters, one inside
/// the other and both in parentheses, with a function of a quoted key, take this many.
const MOST_NESTING: usize = 6;
/// So many characters of a wrong path show the model where its fault is.
const QUOTED_CHARACTERS: usize = 24;

pub fn parse(path: &str) -> Result<JpQuery, Refusal> {
    if path.len() > LONGEST_PATH || nesting(path) > MOST_NESTING {
        return Err(Refusal::Size);
    }
    let path = with_long_numbers_quoted(path.trim());
    if let Some(position) = space_between_words(&path) {
        return Err(fault(&path, position));
    }
    parse_json_path(&path).map_err(|error| fault(&path, position(&error)))
}

/// The segment that leads to a key: `.total`, or `['unit price']`.
pub fn member(key: &str) -> String {
    let is_word = key.chars().all(|c| c.is_alphanumeric() || c == '_');
    if is_word && key.starts_with(|c: char| !c.is_ascii_digit()) {
        format!(".{key}")
    } else {
        format!("[{}]", quoted(key))
    }
}

/// A string in single quotes, which the model need not escape in its call's arguments.
pub fn quoted(text: &str) -> String {
    let json = json::quote(text);
    let escaped = json::escaped(&json).replace("\\\"", "\"");
    format!("'{}'", escaped.replace('\'', "\\'"))
}

/// Whether a string is a number that [`with_long_numbers_quoted`] would have put in quotes.
pub fn is_long_number(text: &str) -> bool {
    pattern!(r"^-?[0-9]{16}").is_match(text) && json::is_number(text)
}

/// The parser refuses numbers past 2^53, which many ids are. In quotes they keep every digit.
fn with_long_numbers_quoted(path: &str) -> Cow<'_, str> {
    lexemes().replace_all(path, |found: &Captures<'_>| {
        if is_long_number(&found[0]) {
            quoted(&found[0])
        } else {
            found[0].to_owned()
        }
    })
}

/// The parser would take `@.id in ['a']` for a key "id in", and silently select nothing.
fn space_between_words(path: &str) -> Option<usize> {
    lexemes()
        .captures_iter(path)
        .find_map(|found| Some(found.name("stray")?.start()))
}

fn nesting(path: &str) -> usize {
    let mut depth: usize = 0;
    let mut deepest = 0;
    for lexeme in lexemes().find_iter(path) {
        match lexeme.as_str() {
            "[" | "(" => depth += 1,
            "]" | ")" => depth = depth.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}

/// Matches strings, brackets, and names or numbers. A string has to end just where the parser ends
/// it, and the parser skips white space after a backslash.
fn lexemes() -> &'static Regex {
    pattern!(r#"'(?:[^'\\]|\\\s*\S)*'|"(?:[^"\\]|\\\s*\S)*"|[\[\]()]|[\w.+-]+(?<stray>\s+\w+)?"#)
}

fn fault(path: &str, position: usize) -> Refusal {
    let rest = path.get(position..).filter(|rest| !rest.is_empty());
    Refusal::Syntax(one_line(rest.unwrap_or(path), QUOTED_CHARACTERS))
}

/// The byte at which the parser gave up, or else the start.
fn position(error: &JsonPathError) -> usize {
    let JsonPathError::PestError(error) = error else {
        return 0;
    };
    match error.location {
        InputLocation::Pos(start) | InputLocation::Span((start, _)) => start,
    }
}
