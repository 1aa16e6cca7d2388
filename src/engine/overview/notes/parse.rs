//! Reads a model's answer into changes per section, in the many ways that models spell the format.

use super::notes::{Notes, Section};
use crate::text::{one_line, pattern, words};

/// In characters. A longer item is a model running on.
const LONGEST_ITEM: usize = 1000;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Mode {
    Update,
    Append,
}

#[derive(Debug, Default)]
pub struct Answer {
    pub changes: Vec<(Section, Mode, Vec<String>)>,
    pub corrections: Vec<Correction>,
}

/// One item that the writer addressed by its number.
#[derive(Debug)]
pub struct Correction {
    pub section: Section,
    pub old: String,
    /// `None` removes the item.
    pub new: Option<String>,
}

impl Answer {
    /// `None` for an answer that says nothing in the format. Lines that only repeat `prompt` are a template, not content.
    /// Numbers name the items of the notes as the writer was `shown` them.
    pub fn parse(text: &str, prompt: &str, shown: &Notes) -> Option<Self> {
        let text = text.rsplit("</think>").next().unwrap_or(text);
        let mut answer = Self::default();
        let mut is_open = false;
        for line in text
            .lines()
            .map(|line| line.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}'))
        {
            let content = match heading(line) {
                Some((section, mode, rest)) => {
                    answer
                        .changes
                        .push((section, mode.unwrap_or(Mode::Update), Vec::new()));
                    is_open = true;
                    rest
                }
                // What follows a closing fence is the model's farewell.
                None if line.starts_with("```") => {
                    is_open &=
                        !text.trim_start().starts_with("```") && text.matches("```").count() > 2;
                    continue;
                }
                None => line,
            };
            let item = one_line(
                &pattern!(r"^(?:[-*+•]|[0-9]{1,2}[.)]|#+)\s+").replace(content, ""),
                LONGEST_ITEM,
            );
            let open = answer.changes.last_mut().filter(|_| is_open);
            let open_section = open.as_ref().map(|(section, ..)| *section);
            if let Some(correction) = correction(&item, open_section, shown) {
                answer.corrections.push(correction);
                // A section in which single items are addressed is not given whole.
                if let Some((_, mode, _)) = open {
                    *mode = Mode::Append;
                }
                continue;
            }
            let Some((_, mode, items)) = open else {
                continue;
            };
            let bare = words::bare(&item);
            match bare.as_str() {
                "update" | "append" if items.is_empty() => {
                    *mode = if bare == "append" {
                        Mode::Append
                    } else {
                        Mode::Update
                    }
                }
                "" | "none" | "na" | "keep" | "unchanged" | "nochange" | "nochanges"
                | "nothing" | "tbd" => {}
                _ if is_template(&item, prompt) || is_stray_deletion(&item) => {}
                _ => items.push(item),
            }
        }
        answer.changes.retain(|(_, _, items)| !items.is_empty());
        (!answer.changes.is_empty() || !answer.corrections.is_empty()).then_some(answer)
    }

    /// For an answer that was written beside an earlier one: it must not replace lists that it never saw.
    pub fn keep_what_it_has_not_seen(&mut self) {
        let lists = self.changes.iter_mut().filter(|(section, ..)| {
            !matches!(
                section,
                Section::Title | Section::Goal | Section::CurrentState
            )
        });
        lists.for_each(|(_, mode, _)| *mode = Mode::Append);
    }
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
/// Under a heading, the number must be that of an item of that section. Any other is text, such as a year or a footnote.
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

/// Whether `item` is a placeholder such as `<the goal>`, or repeats a line of the prompt, with or without its label.
fn is_template(item: &str, prompt: &str) -> bool {
    let is_repeated = |line: &str| {
        let line = line.trim().trim_start_matches("- ");
        let unlabelled = line.split_once(": ").map_or(line, |(_, rest)| rest);
        item.eq_ignore_ascii_case(line) || item.eq_ignore_ascii_case(unlabelled)
    };
    pattern!(r"^[<\[{][\p{L} ,_'’]*[>\]}]\.?$").is_match(item) || prompt.lines().any(is_repeated)
}

/// A section's name at the start of a line, its mode if given, and any text after them.
fn heading(line: &str) -> Option<(Section, Option<Mode>, &str)> {
    let form = pattern!(
        r"(?ix) ^(?<mark>[\#*_\s]*) (?:[0-9][.)]\s*)? [*_]*
        (?<name>title|goals?|current\ state|key\ facts|standing\ instructions|files\ (?:and|&)\ context|errors\ (?:and|&)\ corrections|open\ issues|timeline)
        (?<gap>[\s*_:：(\[—–-]*) (?:(?<mode>update|append|replace|keep)(?:[*_)\]:]+\s*|\s*$|\s+[—–-]\s+))? (?<rest>.*)$"
    );
    let found = form.captures(line)?;
    let (gap, rest) = (&found["gap"], found.name("rest")?.as_str());
    let is_bullet = found["mark"].trim() == "*" && found["mark"].len() > 1;
    let mode = found.name("mode").map(|mode| {
        if mode.as_str().eq_ignore_ascii_case("append") {
            Mode::Append
        } else {
            Mode::Update
        }
    });
    if is_bullet || !(rest.is_empty() || mode.is_some() || gap.contains([':', '：'])) {
        return None;
    }
    let first_word = found["name"]
        .split(' ')
        .next()?
        .trim_end_matches(['s', 'S'])
        .to_lowercase();
    let section = Section::ALL
        .into_iter()
        .find(|section| section.title().to_lowercase().starts_with(&first_word))?;
    Some((section, mode, rest))
}
