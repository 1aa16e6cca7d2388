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
        let template = words::bare(prompt);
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
            if let Some(found) =
                pattern!(r"^\W{0,2}\[([0-9]{1,4})\]\W{0,3}?\s+(.+)").captures(&item)
            {
                let (old, new) = (
                    found[1].parse().ok().and_then(|number| shown.item(number)),
                    found[2].trim(),
                );
                let new = (!pattern!(r"(?i)^\W*(?:deleted?|removed?)\W*$").is_match(new))
                    .then(|| new.to_owned());
                answer
                    .corrections
                    .extend(old.map(|(section, old)| Correction {
                        section,
                        old: old.to_owned(),
                        new,
                    }));
                // A section in which single items are addressed is not given whole.
                open.into_iter()
                    .for_each(|(_, mode, _)| *mode = Mode::Append);
                continue;
            }
            let Some((_, mode, items)) = open else {
                continue;
            };
            let bare = words::bare(&item);
            let is_placeholder = pattern!(r"^(?:<[^>]*>|\[[^\]]*\]|\{[^}]*\})\.?$").is_match(&item);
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
                _ if is_placeholder || (bare.len() >= 16 && template.contains(&bare)) => {}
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
