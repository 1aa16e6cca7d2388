//! Any text of no other kind: its headings or else its errors, its opening and its end.

use pulldown_cmark::{Event, Parser, Tag};

use super::sheet::{Ranks, Sheet, Style};
use super::troubles;

/// Bounds memory, since the Markdown parser holds a tree of all that it reads.
const LONGEST_MARKDOWN: usize = 1 << 20;
/// A preview clips a line of this many bytes, so the end of the text would not be seen.
const LONG_LINE_BYTES: usize = 1500;
/// So much of the end of such a line is offered as a line of its own.
const ENDING_BYTES: usize = 240;

const HEAD_RANKS: Ranks = Ranks { first: 0, step: 5 };
const ENDING_RANK: usize = 3;
const TAIL_RANKS: Ranks = Ranks { first: 4, step: 12 };
const BEST_ERROR_RANK: usize = 8;
/// The end of a document says less than its headings do.
const DOCUMENT_TAIL_RANKS: Ranks = Ranks {
    first: 30,
    step: 30,
};

pub fn sheet(text: &str) -> Sheet {
    let mut sheet = Sheet::new("text", Style::Excerpt);
    let is_document = put_headings(&mut sheet, text) >= 2;
    sheet.put_head(text, HEAD_RANKS);
    if is_document {
        sheet.put_tail(text, DOCUMENT_TAIL_RANKS);
    } else {
        sheet.put_tail(text, TAIL_RANKS);
        troubles::put(&mut sheet, text, BEST_ERROR_RANK);
    }
    if let Some(last) = text.lines().next_back()
        && last.len() > LONG_LINE_BYTES
    {
        let ending = &last[last.ceil_char_boundary(last.len() - ENDING_BYTES)..];
        sheet.push(ENDING_RANK, &format!("…{ending}"));
    }
    sheet
}

/// Offers Markdown's headings, the higher and the earlier first. Returns how many there are.
fn put_headings(sheet: &mut Sheet, text: &str) -> usize {
    let markdown = &text[..text.floor_char_boundary(LONGEST_MARKDOWN)];
    let mut headings = 0;
    let mut place = 0;
    let mut previous_start = 0;
    for (event, bytes) in Parser::new(markdown).into_offset_iter() {
        // A line of dashes makes a heading of any output above it, so only those with `#` count.
        if let Event::Start(Tag::Heading { level, .. }) = event
            && text[bytes.start..].starts_with('#')
        {
            place += text[previous_start..bytes.start].matches('\n').count();
            previous_start = bytes.start;
            sheet.put(place, level as usize * 3 + headings / 2, &text[bytes]);
            headings += 1;
        }
    }
    headings
}
