//! CSV and other delimited tables: the columns, the number of rows, the first and last rows, and
//! rows with errors.

use csv::{ByteRecord, ReaderBuilder};

use super::output::Output;
use super::sheet::{Ranks, Sheet, Style};
use super::troubles;
use crate::text::counted;

const DELIMITERS: [u8; 4] = [b'\t', b'|', b';', b','];
/// So many records from the top tell whether a delimiter gives regular columns.
const SAMPLE_RECORDS: usize = 50;
/// Fewer records show no pattern.
const LEAST_RECORDS: usize = 4;
/// A longer field is no name of a column.
const LONGEST_NAME: usize = 60;

const HEAD_RANKS: Ranks = Ranks { first: 0, step: 3 };
const TAIL_RANKS: Ranks = Ranks { first: 5, step: 6 };
const BEST_ERROR_RANK: usize = 14;

pub fn sheet(output: &Output<'_>) -> Option<Sheet> {
    let text = output.text;
    let tables = DELIMITERS
        .into_iter()
        .filter_map(|delimiter| Table::split_by(text, delimiter));
    let table = tables.max_by_key(|table| table.width)?;
    let header = table.records().next().filter(is_header)?;
    let kind = format!(
        "a table of {} and {}",
        counted(table.columns(&header), "column"),
        counted(table.rows(), "row")
    );
    let mut sheet = Sheet::new(kind, Style::Excerpt);
    troubles::put(&mut sheet, text, BEST_ERROR_RANK);
    sheet.put_head(text, HEAD_RANKS);
    sheet.put_tail(text, TAIL_RANKS);
    Some(sheet)
}

struct Table<'a> {
    text: &'a str,
    delimiter: u8,
    /// The number of fields in a record.
    width: usize,
}

impl<'a> Table<'a> {
    /// The table, if `delimiter` gives nine in ten records the same width. The others may be a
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

    /// The records of the table's width, of which the header is the first.
    fn records(&self) -> impl Iterator<Item = ByteRecord> {
        all_records(self.text, self.delimiter).filter(|record| record.len() == self.width)
    }

    fn columns(&self, header: &ByteRecord) -> usize {
        if self.delimiter != b'|' {
            return self.width;
        }
        // The bars at the edges of a drawn table enclose no column.
        header
            .iter()
            .filter(|field| !field.trim_ascii().is_empty())
            .count()
    }

    fn rows(&self) -> usize {
        let with_header = self.records().filter(|record| !is_rule(record)).count();
        with_header.saturating_sub(1)
    }
}

/// Log lines, sentences and numbered source lines can have a regular number of delimiters too.
fn is_header(record: &ByteRecord) -> bool {
    if record.len() == 2 {
        let is_numbered = record[0].trim_ascii().iter().all(u8::is_ascii_digit);
        let is_sentence = record
            .iter()
            .any(|field| field.is_empty() || field.starts_with(b" "));
        if is_numbered || is_sentence {
            return false;
        }
    }
    record
        .iter()
        .all(|field| field.len() <= LONGEST_NAME && !field.contains(&b':'))
}

/// A line that is drawn between rows, such as `|---|---|`.
fn is_rule(record: &ByteRecord) -> bool {
    record.as_slice().iter().all(|byte| b"-:+= ".contains(byte))
}

fn all_records(text: &str, delimiter: u8) -> impl Iterator<Item = ByteRecord> {
    let reader = ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes());
    reader.into_byte_records().map_while(Result::ok)
}
