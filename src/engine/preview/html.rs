//! HTML pages as text: the title, the headings and the first paragraphs.

use html5gum::{DefaultEmitter, Token, Tokenizer};

use super::sheet::{Ranks, Sheet, Style};
use crate::text::{one_line, pattern};

/// A page shows what it is within this many bytes.
const OPENING_BYTES: usize = 4000;
/// Bounds memory on a block that never ends.
const LONGEST_BLOCK_BYTES: usize = 4000;
/// So many characters of a block are offered.
const LONGEST_LINE: usize = 600;
/// A block of fewer bytes is a button or a label, and ranks worse by the penalty.
const SHORTEST_PARAGRAPH: usize = 24;
const LABEL_PENALTY: usize = 40;
const PARAGRAPH_RANKS: Ranks = Ranks { first: 1, step: 3 };

/// Elements whose text is not the page's content.
const HIDDEN: [&str; 9] = [
    "script", "style", "nav", "aside", "footer", "svg", "noscript", "template", "select",
];
/// Elements that stand within a line.
const INLINE: [&str; 12] = [
    "a", "b", "i", "u", "em", "strong", "span", "code", "small", "sub", "sup", "img",
];
/// Elements that only part words, so that a table's row is one line.
const SPACING: [&str; 3] = ["td", "th", "br"];

/// Whether markup is HTML, and not XML.
pub fn is_page(markup: &str) -> bool {
    let opening = &markup[..markup.floor_char_boundary(OPENING_BYTES)];
    pattern!(r"(?i)<(?:!doctype html|html|body|div|p)[ >]").is_match(opening)
}

pub fn sheet(text: &str) -> Sheet {
    let mut emitter = DefaultEmitter::default();
    // Without this, a `<` in a script would open a tag.
    emitter.naively_switch_states(true);
    let mut page = Page {
        sheet: Sheet::new("an HTML page, as text", Style::Summary),
        block: String::new(),
        block_tag: String::new(),
        hidden_depth: 0,
        headings: 0,
        paragraphs: 0,
    };
    for token in Tokenizer::new_with_emitter(text, emitter).flatten() {
        match token {
            Token::String(bytes) => page.add_text(&bytes),
            Token::StartTag(tag) if !tag.self_closing => {
                page.open(&String::from_utf8_lossy(&tag.name))
            }
            Token::EndTag(tag) => page.close(&String::from_utf8_lossy(&tag.name)),
            _ => {}
        }
    }
    page.end_block();
    page.sheet
}

/// A page while it is read. Each block of text, such as a paragraph, becomes one line.
struct Page {
    sheet: Sheet,
    block: String,
    /// The element that opened the block. Empty for text after an end tag.
    block_tag: String,
    /// How many [`HIDDEN`] elements are open.
    hidden_depth: usize,
    headings: usize,
    paragraphs: usize,
}

impl Page {
    fn add_text(&mut self, bytes: &[u8]) {
        if self.hidden_depth == 0 && self.block.len() < LONGEST_BLOCK_BYTES {
            self.block += &String::from_utf8_lossy(bytes);
        }
    }

    fn open(&mut self, tag: &str) {
        if HIDDEN.contains(&tag) {
            self.hidden_depth += 1;
        } else if SPACING.contains(&tag) {
            self.block.push(' ');
        } else if !INLINE.contains(&tag) {
            self.end_block();
            self.block_tag.push_str(tag);
        }
    }

    fn close(&mut self, tag: &str) {
        if HIDDEN.contains(&tag) {
            self.hidden_depth = self.hidden_depth.saturating_sub(1);
        } else if SPACING.contains(&tag) {
            self.block.push(' ');
        } else if !INLINE.contains(&tag) {
            self.end_block();
        }
    }

    fn end_block(&mut self) {
        let line = one_line(&self.block, LONGEST_LINE);
        match self.block_tag.as_bytes() {
            _ if line.is_empty() => {}
            b"title" => self.sheet.push(0, &format!("Title: {line}")),
            [b'h', level @ b'1'..=b'6'] => self.add_heading(usize::from(level - b'0'), &line),
            _ => self.add_paragraph(&line),
        }
        self.block.clear();
        self.block_tag.clear();
    }

    /// The higher and the earlier headings go first.
    fn add_heading(&mut self, level: usize, line: &str) {
        let without_anchor = line.trim_end_matches([' ', '#', '¶']);
        let heading = format!("{} {without_anchor}", "#".repeat(level));
        self.sheet.push(level * 2 + self.headings / 2, &heading);
        self.headings += 1;
    }

    fn add_paragraph(&mut self, line: &str) {
        let rank = PARAGRAPH_RANKS.nth(self.paragraphs);
        if line.len() < SHORTEST_PARAGRAPH {
            self.sheet.push(rank + LABEL_PENALTY, line);
        } else {
            self.sheet.push(rank, line);
            self.paragraphs += 1;
        }
    }
}
