//! Reading a writer's reply into an [`Answer`], in the many ways that models spell the format.
//!
//! The format is a heading such as `## Key facts: APPEND` with items below it, or a line such as
//! `[12] new text` for one item of the notes.

use super::Notes;
use super::answer::{Answer, Change, Correction, Mode, Section};
use crate::text::{one_line, pattern, words};

/// In characters. A longer item is a model running on.
const LONGEST_ITEM: usize = 1000;
/// The words by which a model says that it has nothing for a section, without spaces and marks.
const NOTHING: [&str; 9] = [
    "",
    "none",
    "na",
    "keep",
    "unchanged",
    "nochange",
    "nochanges",
    "nothing",
    "tbd",
];
const FENCE: &str = "```";

impl Answer {
    /// `None` for a reply that says nothing in the format.
    ///
    /// Lines that only repeat `prompt` are a template, not content. Numbers name the items of the
    /// notes as the writer was `shown` them.
    pub fn parse(text: &str, prompt: &str, shown: &Notes) -> Option<Self> {
        let text = text.rsplit("</think>").next().unwrap_or(text);
        // Where the answer as a whole is fenced, the model's farewell follows the closing fence.
        let is_fenced = text.trim_start().starts_with(FENCE) || text.matches(FENCE).count() <= 2;
        let mut parser = Parser {
            prompt,
            shown,
            answer: Self::default(),
            open: None,
        };
        for line in text.lines() {
            let line = line.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
            if let Some(heading) = Heading::parse(line) {
                parser.open_section(&heading);
                parser.read_item(heading.rest);
            } else if !line.starts_with(FENCE) {
                parser.read_item(line);
            } else if is_fenced {
                parser.close_section();
            }
        }
        parser.close_section();
        let answer = parser.answer;
        (!answer.changes.is_empty() || !answer.corrections.is_empty()).then_some(answer)
    }
}

struct Parser<'a> {
    prompt: &'a str,
    shown: &'a Notes,
    answer: Answer,
    /// The section whose items are being read.
    open: Option<Change>,
}

impl Parser<'_> {
    fn open_section(&mut self, heading: &Heading<'_>) {
        self.close_section();
        self.open = Some(Change {
            section: heading.section,
            mode: heading.mode,
            items: Vec::new(),
        });
    }

    fn close_section(&mut self) {
        if let Some(change) = self.open.take()
            && !change.items.is_empty()
        {
            self.answer.changes.push(change);
        }
    }

    fn read_item(&mut self, line: &str) {
        let bullet = pattern!(r"^(?:[-*+•]|[0-9]{1,2}[.)]|#+)\s+");
        let item = one_line(&bullet.replace(line, ""), LONGEST_ITEM);
        let open_section = self.open.as_ref().map(|change| change.section);
        if let Some(correction) = correction(&item, open_section, self.shown) {
            self.answer.corrections.push(correction);
            // A section in which single items are addressed is not given whole.
            if let Some(change) = &mut self.open {
                change.mode = Mode::Append;
            }
            return;
        }
        let Some(change) = &mut self.open else {
            return;
        };
        match words::bare(&item).as_str() {
            // The mode may stand on a line of its own.
            "update" if change.items.is_empty() => change.mode = Mode::Update,
            "append" if change.items.is_empty() => change.mode = Mode::Append,
            bare if NOTHING.contains(&bare) => {}
            _ if is_template(&item, self.prompt) || is_stray_deletion(&item) => {}
            _ => change.items.push(item),
        }
    }
}

/// A section's name at the start of a line.
struct Heading<'a> {
    section: Section,
    mode: Mode,
    /// Any text after the name and the mode, which is the first item.
    rest: &'a str,
}

impl<'a> Heading<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let form = pattern!(
            r"(?ix) ^(?<mark>[\#*_\s]*) (?:[0-9][.)]\s*)? [*_]*
            (?<name> title | goals? | current\ state | key\ facts | standing\ instructions
                   | files\ (?:and|&)\ context | errors\ (?:and|&)\ corrections | open\ issues
                   | timeline )
            (?<gap>[\s*_:：(\[—–-]*)
            (?:(?<mode>update|append|replace|keep)(?:[*_)\]:]+\s*|\s*$|\s+[—–-]\s+))?
            (?<rest>.*)$"
        );
        let found = form.captures(line)?;
        let rest = found.name("rest")?.as_str();
        let mode = found.name("mode").map(|mode| mode.as_str());
        // An item may open with a section's name too, as in "* Goal is near".
        let is_bullet = found["mark"].trim() == "*" && found["mark"].len() > 1;
        let runs_on = !rest.is_empty() && mode.is_none() && !found["gap"].contains([':', '：']);
        if is_bullet || runs_on {
            return None;
        }
        let appends = mode.is_some_and(|mode| mode.eq_ignore_ascii_case("append"));
        Some(Self {
            section: section_named(&found["name"])?,
            mode: if appends { Mode::Append } else { Mode::Update },
            rest,
        })
    }
}

/// The first word tells the sections apart, in the singular or the plural.
fn section_named(name: &str) -> Option<Section> {
    let word = name
        .split(' ')
        .next()?
        .trim_end_matches(['s', 'S'])
        .to_lowercase();
    let mut sections = Section::ALL.into_iter();
    sections.find(|section| section.title().to_lowercase().starts_with(&word))
}

/// The number that opens a line, as in `[12] new text`, and the text after it.
fn numbered(line: &str) -> Option<(usize, &str)> {
    let found = pattern!(r"^\W{0,2}\[([0-9]{1,4})\]\W{0,3}?\s+(.+)").captures(line)?;
    Some((found[1].parse().ok()?, found.get(2)?.as_str().trim()))
}

fn says_delete(text: &str) -> bool {
    pattern!(r"(?i)^\W*(?:deleted?|removed?)\W*$").is_match(text)
}

/// `None` unless `line` addresses an item that the writer was shown.
///
/// Under a heading, the number must be that of an item of that section. Any other is text, such as
/// a year or a footnote.
fn correction(line: &str, open: Option<Section>, shown: &Notes) -> Option<Correction> {
    let (number, text) = numbered(line)?;
    let (section, old) = shown.item(number)?;
    let is_deletion = says_delete(text);
    if !is_deletion && open.is_some_and(|open| open != section) {
        return None;
    }
    Some(Correction {
        section,
        old: old.to_owned(),
        new: (!is_deletion).then(|| text.to_owned()),
    })
}

/// Whether `line` would remove an item, had there been one with its number.
fn is_stray_deletion(line: &str) -> bool {
    numbered(line).is_some_and(|(_, text)| says_delete(text))
}

/// Whether `item` is a placeholder such as `<the goal>`, or repeats a line of the prompt.
fn is_template(item: &str, prompt: &str) -> bool {
    let placeholder = pattern!(r"^[<\[{][\p{L} ,_'’]*[>\]}]\.?$");
    placeholder.is_match(item) || prompt.lines().any(|line| repeats(item, line))
}

/// Whether `item` is `line`, with or without the label before its colon.
fn repeats(item: &str, line: &str) -> bool {
    let line = line.trim().trim_start_matches("- ");
    let unlabelled = line.split_once(": ").map_or(line, |(_, rest)| rest);
    item.eq_ignore_ascii_case(line) || item.eq_ignore_ascii_case(unlabelled)
}
