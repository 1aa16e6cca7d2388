//! CSV and text tables: the columns, the number of rows, and the first and last rows.

use super::{Sheet, log, share};
use crate::text::{counted, pattern};

pub fn delimited(text: &str, _sample: &[&str]) -> Option<Sheet> {
    let columns = |delimiter: u8| {
        let widths: Vec<usize> = records(text, delimiter)
            .take(50)
            .map(|record| record.len())
            .collect();
        // A title may stand above the header.
        let usual = *widths.get(widths.len() / 2)?;
        let agreeing = widths.iter().filter(|width| **width == usual).count();
        (usual > 1 && agreeing >= 4 && agreeing * 10 >= widths.len() * 9)
            .then_some((usual, delimiter))
    };
    let (width, delimiter) = [b'\t', b'|', b';', b',']
        .into_iter()
        .filter_map(columns)
        .max_by_key(|(width, _)| *width)?;
    let header = records(text, delimiter).find(|record| record.len() == width)?;
    // Log lines and numbered source lines can have a regular number of separators too.
    let is_name = |field: &[u8]| field.len() <= 60 && !field.contains(&b':');
    let is_numbered = width == 2
        && header
            .get(0)
            .is_some_and(|first| first.trim_ascii().iter().all(u8::is_ascii_digit));
    if is_numbered
        || !header.iter().all(is_name)
        || (width == 2
            && header
                .iter()
                .any(|field| field.is_empty() || field.starts_with(b" ")))
    {
        return None;
    }
    let is_row = |record: &csv::ByteRecord| {
        record.len() == width
            && record
                .as_slice()
                .iter()
                .any(|byte| !b"-:+= ".contains(byte))
    };
    let width = if delimiter == b'|' {
        header
            .iter()
            .filter(|field| !field.trim_ascii().is_empty())
            .count()
    } else {
        width
    };
    Some(build(
        text,
        width,
        records(text, delimiter)
            .filter(is_row)
            .count()
            .saturating_sub(1),
    ))
}

/// Columns that are lined up with spaces, under a header.
pub fn aligned(text: &str, sample: &[&str]) -> Option<Sheet> {
    let columns = |line: &str| pattern!(r" {2,}|\t").split(line.trim()).count();
    let header = sample
        .first()
        .filter(|header| !header.bytes().any(|byte| byte.is_ascii_digit()))?;
    let width = columns(header);
    let rows = || {
        text.lines()
            .filter(|line| line.chars().any(char::is_alphanumeric))
            .count()
            .saturating_sub(1)
    };
    (width >= 3
        && sample.len() >= 4
        && share(sample, |line| columns(line).abs_diff(width) <= 1) > 0.8)
        .then(|| build(text, width, rows()))
}

fn build(text: &str, columns: usize, rows: usize) -> Sheet {
    let kind = format!(
        "a table of {} and {}",
        counted(columns, "column"),
        counted(rows, "row")
    );
    let mut sheet = Sheet::new(kind).marking_gaps().with_names(0.0);
    log::put_troubles(&mut sheet, text, 14);
    sheet.put_ends(text, (0, 3), (5, 6));
    sheet
}

fn records(text: &str, delimiter: u8) -> impl Iterator<Item = csv::ByteRecord> {
    let reader = csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes());
    reader.into_byte_records().map_while(Result::ok)
}
