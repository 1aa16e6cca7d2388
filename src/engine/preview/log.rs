//! Logs, and other lines that repeat in form: errors from anywhere, one line of each form, and the
//! closing lines.

use foldhash::{HashMap, HashSet};

use super::output::{Output, opening};
use super::sheet::{Ranks, Sheet, Style};
use super::troubles::{self, MOST_FORMS, form};
use crate::text::counted;
use crate::text::trouble::{self, Trouble};

/// Fewer lines show no pattern.
const LEAST_LINES: usize = 8;
/// Fewer lines of one form are not worth a note.
const LEAST_REPEATS: usize = 4;

/// The end of a log says how things came out, so it goes first.
const TAIL_RANKS: Ranks = Ranks { first: 0, step: 7 };
const BEST_ERROR_RANK: usize = 2;
const HEAD_RANKS: Ranks = Ranks {
    first: 9,
    step: 200,
};
const FORM_RANKS: Ranks = Ranks { first: 12, step: 6 };

pub fn sheet(output: &Output<'_>) -> Option<Sheet> {
    let is_log = output.sample.len() >= LEAST_LINES
        && (is_repetitive(output) || (is_terse(output) && has_errors(output)));
    is_log.then(|| of(output.text))
}

/// The sheet of a text that is known to be a log.
pub fn of(text: &str) -> Sheet {
    let mut sheet = Sheet::new("a log", Style::Excerpt);
    let errors = troubles::put(&mut sheet, text, BEST_ERROR_RANK);
    if errors > 0 {
        sheet.kind = format!("a log with {}", counted(errors, "error line"));
    }
    put_one_of_each_form(&mut sheet, text);
    sheet.put_head(text, HEAD_RANKS);
    sheet.put_tail(text, TAIL_RANKS);
    sheet
}

fn is_repetitive(output: &Output<'_>) -> bool {
    let forms: HashSet<String> = output.sample.iter().map(|line| form(line)).collect();
    forms.len() * 3 < output.sample.len()
}

/// Prose that speaks of errors has paragraphs and headings, which a log has not.
fn is_terse(output: &Output<'_>) -> bool {
    output.share(|line| line.len() > 200 || line.starts_with('#')) < 0.03
}

fn has_errors(output: &Output<'_>) -> bool {
    output
        .lines()
        .any(|line| trouble::of(line) == Some(Trouble::Error))
}

/// The ordinary lines of one form.
struct Group {
    /// The place of the first line.
    place: usize,
    count: usize,
}

fn put_one_of_each_form(sheet: &mut Sheet, text: &str) {
    let mut groups: HashMap<String, Group> = HashMap::default();
    for (place, line) in text.lines().enumerate() {
        if trouble::of(opening(line)).is_some() {
            continue;
        }
        let form = form(line);
        if let Some(group) = groups.get_mut(&form) {
            group.count += 1;
        } else if groups.len() < MOST_FORMS {
            sheet.put(place, FORM_RANKS.nth(groups.len()), line);
            groups.insert(form, Group { place, count: 1 });
        }
    }
    for group in groups.into_values() {
        if group.count >= LEAST_REPEATS {
            sheet.note(group.place, troubles::repeats(group.count));
        }
    }
}
