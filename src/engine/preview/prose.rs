//! YAML by its keys, and any other text by its headings, its opening and its end.

use pulldown_cmark::{Event, Tag};

use super::{Sheet, log, opening, share};
use crate::text::pattern;

/// One line of this length is most of what a preview shows.
const LONG_LINE: usize = 1500;
/// The parser holds a tree of all that it reads.
const LONGEST_MARKDOWN: usize = 1 << 20;

pub fn yaml(text: &str, sample: &[&str]) -> Option<Sheet> {
    let key = pattern!(r#"^\s*(?:- )?["']?[\w./-]+["']?:(?:\s|$)"#);
    if share(sample, |line| key.is_match(line)) < 0.6
        || share(sample, |line| line.starts_with(' ')) < 0.2
    {
        return None;
    }
    let mut sheet = Sheet::new("YAML, by its outer keys")
        .marking_gaps()
        .with_names(0.0);
    log::put_troubles(&mut sheet, text, 6);
    // For each depth: how many keys it has had, and the rank of the latest.
    let mut levels = [(0, 0); 8];
    for (place, line) in text
        .lines()
        .map(opening)
        .enumerate()
        .filter(|(_, line)| key.is_match(line))
    {
        let depth = (line.len() - line.trim_start_matches([' ', '-']).len()) / 2;
        if depth < levels.len() {
            let parent = levels[..depth]
                .iter()
                .map(|(_, rank)| *rank)
                .max()
                .unwrap_or(0);
            let seen = levels[depth].0;
            levels[depth] = (seen + 1, (depth * 8 + seen * (depth + 1)).max(parent + 1));
            sheet.put(place, levels[depth].1, line);
        }
    }
    Some(sheet)
}

pub fn sheet(text: &str) -> Sheet {
    let mut sheet = Sheet::new("text").marking_gaps();
    let (mut headings, mut place, mut counted_to) = (0, 0, 0);
    let markdown = &text[..text.floor_char_boundary(LONGEST_MARKDOWN)];
    for (event, bytes) in pulldown_cmark::Parser::new(markdown).into_offset_iter() {
        // A line of dashes makes a heading of any output above it, so only those with `#` count.
        if let Event::Start(Tag::Heading { level, .. }) = event
            && text[bytes.start..].starts_with('#')
        {
            place += text[std::mem::replace(&mut counted_to, bytes.start)..bytes.start]
                .matches('\n')
                .count();
            sheet.put(
                place,
                level as usize * 3 + headings / 2,
                text[bytes].trim_end(),
            );
            headings += 1;
        }
    }
    if headings < 2 {
        log::put_troubles(&mut sheet, text, 8);
    } else {
        sheet = sheet.with_names(0.0);
    }
    sheet.put_ends(text, (0, 5), if headings < 2 { (4, 12) } else { (30, 30) });
    if let Some(last) = text
        .lines()
        .next_back()
        .filter(|last| last.len() > LONG_LINE)
    {
        sheet.push(
            3,
            &format!("…{}", &last[last.ceil_char_boundary(last.len() - 240)..]),
        );
    }
    sheet
}
