//! CSV and other delimited tables. As JSON, a table is a list with one object for each row.

use std::borrow::Cow;

use csv::{ReaderBuilder, StringRecord};
use foldhash::HashSet;

use crate::json;

const DELIMITERS: [u8; 4] = [b'\t', b'|', b';', b','];
/// So many records from the top tell whether a delimiter gives regular columns.
const SAMPLE_RECORDS: usize = 50;
/// Fewer records show no pattern.
const LEAST_RECORDS: usize = 4;
/// A longer field is no name of a column.
const LONGEST_NAME: usize = 60;
/// As JSON each row repeats the columns' names, so a table may grow fiftyfold. This bounds the
/// memory for that. Chosen by judgement: no path could pass over much more within its work.
const MOST_JSON_BYTES: usize = 64 << 20;

pub struct Table<'a> {
    pub columns: Vec<Column>,
    grid: Grid<'a>,
}

pub struct Column {
    /// The header's field, or a numbered name where that is empty or taken.
    pub name: String,
    index: usize,
}

impl<'a> Table<'a> {
    pub fn read(text: &'a str) -> Option<Self> {
        let grids = DELIMITERS
            .into_iter()
            .filter_map(|delimiter| Grid::split_by(text, delimiter));
        let grid = grids.max_by_key(|grid| grid.width)?;
        let header = grid.records().next().filter(is_header)?;
        Some(Self {
            columns: grid.columns(&header),
            grid,
        })
    }

    pub fn rows(&self) -> impl Iterator<Item = StringRecord> {
        self.grid.records().skip(1).filter(|row| !is_rule(row))
    }

    /// `None` where that would be too large.
    pub(super) fn json(&self) -> Option<String> {
        let mut objects = Vec::new();
        let mut bytes = 0;
        for row in self.rows() {
            let fields: Vec<String> = self
                .columns
                .iter()
                .map(|column| column.field(&row))
                .collect();
            let object = format!("{{{}}}", fields.join(","));
            bytes += object.len();
            if bytes > MOST_JSON_BYTES {
                return None;
            }
            objects.push(object);
        }
        Some(json::array(objects))
    }

    /// How many records are no rows, since they have too many fields or too few.
    pub(super) fn irregular_records(&self) -> usize {
        all_records(self.grid.text, self.grid.delimiter)
            .filter(|record| record.len() != self.grid.width && !is_rule(record))
            .count()
    }
}

impl Column {
    pub fn cell<'r>(&self, row: &'r StringRecord) -> &'r str {
        row.get(self.index).unwrap_or_default().trim()
    }

    fn field(&self, row: &StringRecord) -> String {
        format!(
            "{}:{}",
            json::quote(&self.name),
            cell_as_json(self.cell(row))
        )
    }
}

/// A cell is a number only where JSON would write it so, which keeps the zeros of `007`.
pub fn cell_as_json(cell: &str) -> Cow<'_, str> {
    if json::is_number(cell) {
        cell.into()
    } else {
        json::quote(cell).into()
    }
}

/// A text that one delimiter splits into regular records.
struct Grid<'a> {
    text: &'a str,
    delimiter: u8,
    /// The number of fields in a record.
    width: usize,
}

impl<'a> Grid<'a> {
    /// The grid, if `delimiter` gives nine in ten records the same width. The others may be a
    /// title above the header.
    fn split_by(text: &'a str, delimiter: u8) -> Option<Self> {
        let sample = all_records(text, delimiter).take(SAMPLE_RECORDS);
        let widths: Vec<usize> = sample.map(|record| record.len()).collect();
        let width = *widths.get(widths.len() / 2)?;
        let agreeing = widths.iter().filter(|other| **other == width).count();
        let is_regular = agreeing >= LEAST_RECORDS && agreeing * 10 >= widths.len() * 9;
        (width > 1 && is_regular).then_some(Self {
            text,
            delimiter,
            width,
        })
    }

    /// The records of the grid's width, of which the header is the first.
    fn records(&self) -> impl Iterator<Item = StringRecord> {
        all_records(self.text, self.delimiter).filter(|record| record.len() == self.width)
    }

    fn columns(&self, header: &StringRecord) -> Vec<Column> {
        let mut columns = Vec::new();
        let mut taken = HashSet::default();
        for (index, field) in header.iter().map(str::trim).enumerate() {
            // The bars at the edges of a drawn table enclose no column.
            if field.is_empty() && self.delimiter == b'|' {
                continue;
            }
            let is_new = taken.insert(field);
            let name = match field {
                "" => format!("column_{}", index + 1),
                _ if is_new => field.to_owned(),
                _ => format!("{field}_{}", index + 1),
            };
            columns.push(Column { name, index });
        }
        columns
    }
}

/// Log lines, sentences and numbered source lines can have a regular number of delimiters too.
fn is_header(record: &StringRecord) -> bool {
    if record.len() == 2 {
        let is_numbered = record[0].trim().bytes().all(|byte| byte.is_ascii_digit());
        let is_sentence = record
            .iter()
            .any(|field| field.is_empty() || field.starts_with(' '));
        if is_numbered || is_sentence {
            return false;
        }
    }
    record
        .iter()
        .all(|field| field.len() <= LONGEST_NAME && !field.contains(':'))
}

/// A line that is drawn between rows, such as `|---|---|`.
fn is_rule(record: &StringRecord) -> bool {
    record.as_slice().chars().all(|c| "-:+= ".contains(c))
}

fn all_records(text: &str, delimiter: u8) -> impl Iterator<Item = StringRecord> {
    let reader = ReaderBuilder::new()
        .delimiter(delimiter)
        .quoting(has_quoting(text, delimiter))
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes());
    reader.into_records().map_while(Result::ok)
}

/// Tables with bars have no quoting, and many with tabs have none. Read as a quote, a lone mark in
/// one would swallow the rows after it.
fn has_quoting(text: &str, delimiter: u8) -> bool {
    match delimiter {
        b'|' => false,
        b'\t' => text
            .lines()
            .all(|line| line.matches('"').count().is_multiple_of(2)),
        _ => true,
    }
}
