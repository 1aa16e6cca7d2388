//! CSV and other delimited tables: the columns, the number of rows, the first and last rows, and
//! rows with an error or a rare value.

use super::output::Output;
use super::sheet::{Ranks, Sheet, Style};
use super::tallies::{RARE_RANKS, TALLY_RANKS, Tallies, Tally};
use super::{example, troubles};
use crate::engine::document::{Table, cell_as_json};
use crate::engine::path;
use crate::text::counted;

const HEAD_RANKS: Ranks = Ranks { first: 0, step: 3 };
const TAIL_RANKS: Ranks = Ranks { first: 5, step: 6 };
const BEST_ERROR_RANK: usize = 14;

pub fn sheet(output: &Output<'_>) -> Option<Sheet> {
    let text = output.text;
    let table = Table::read(text)?;
    let tallies = tally_columns(&table);
    let kind = format!(
        "a table of {} and {}",
        counted(table.columns.len(), "column"),
        counted(tallies.items, "row")
    );
    let mut sheet = Sheet::new(kind, Style::Excerpt);
    sheet.example = example(&table, &tallies);
    troubles::put(&mut sheet, text, BEST_ERROR_RANK);
    sheet.put_head(text, HEAD_RANKS);
    sheet.put_tail(text, TAIL_RANKS);
    for (nth, row) in tallies.rare_items().iter().enumerate() {
        put_row(&mut sheet, text, row.place, RARE_RANKS.nth(nth));
    }
    for (nth, line) in tallies.lines().enumerate() {
        sheet.push(TALLY_RANKS.nth(nth), &format!("[{line}]"));
    }
    Some(sheet)
}

/// The place of a row is the byte at which the reader began it.
fn tally_columns(table: &Table<'_>) -> Tallies {
    let fields = table
        .columns
        .iter()
        .map(|column| path::member(&column.name));
    let mut tallies: Vec<Tally> = fields.map(Tally::new).collect();
    let mut rows = 0;
    for row in table.rows() {
        rows += 1;
        let place = row
            .position()
            .map_or(0, |position| position.byte() as usize);
        for (column, tally) in table.columns.iter().zip(&mut tallies) {
            if tally.is_open() {
                tally.add(&cell_as_json(column.cell(&row)), place);
            }
        }
    }
    Tallies::new(tallies, rows)
}

/// Offers the first line of the row at `byte`. The reader counts the breaks before a row to it.
fn put_row(sheet: &mut Sheet, text: &str, byte: usize, rank: usize) {
    let row = text
        .get(byte..)
        .unwrap_or_default()
        .trim_start_matches(['\r', '\n']);
    let place = text[..text.len() - row.len()].matches('\n').count();
    sheet.put(place, rank, row.lines().next().unwrap_or_default());
}

fn example(table: &Table<'_>, tallies: &Tallies) -> Option<String> {
    let first = table.rows().next()?;
    let columns = table.columns.iter();
    let cells: Vec<_> = columns
        .map(|column| (&column.name, column.cell(&first)))
        .collect();
    Some(example::over_items("$", tallies, &cells))
}
