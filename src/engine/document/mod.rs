//! A tool's output as one JSON value, whether it came as JSON, as JSON Lines or as a table.
//!
//! Previews and paths both read an output through this module, so a path that a preview shows
//! means the same to `weir_read`.

mod table;

use std::borrow::Cow;

pub use table::{Table, cell_as_json};

use crate::json::{self, Object};

pub struct Document<'a> {
    /// Such as `JSON Lines`.
    pub format: &'static str,
    /// A list or an object.
    pub json: Cow<'a, str>,
    /// The lines of the output that hold no record, such as a title or a last line that was cut.
    pub skipped_lines: usize,
}

impl<'a> Document<'a> {
    pub fn read(text: &'a str) -> Option<Self> {
        Self::read_json(text).or_else(|| Self::read_table(text))
    }

    /// JSON as it is, or JSON Lines as a list.
    pub fn read_json(text: &'a str) -> Option<Self> {
        let text = text.trim();
        if !json::is_container(text) {
            None
        } else if is_record(text) {
            Some(Self {
                format: "JSON",
                json: text.into(),
                skipped_lines: 0,
            })
        } else {
            Self::read_lines(text)
        }
    }

    /// The records, if nine in ten lines are one. The last may have been cut off.
    fn read_lines(text: &str) -> Option<Self> {
        let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
        let records: Vec<&str> = lines.clone().filter(|line| is_record(line)).collect();
        let lines = lines.count();
        let is_json_lines = records.len() > 1 && records.len() * 10 >= lines * 9;
        is_json_lines.then(|| Self {
            format: "JSON Lines",
            json: json::array(&records).into(),
            skipped_lines: lines - records.len(),
        })
    }

    fn read_table(text: &str) -> Option<Self> {
        let table = Table::read(text)?;
        Some(Self {
            format: "a table",
            json: table.json()?.into(),
            skipped_lines: table.irregular_records(),
        })
    }
}

/// An output without its byte order mark and a terminal's colours.
pub fn plain(output: &str) -> String {
    anstream::adapter::strip_str(output.trim_start_matches('\u{feff}')).to_string()
}

fn is_record(text: &str) -> bool {
    Object::parse(text).is_some() || json::items(text).is_some()
}
