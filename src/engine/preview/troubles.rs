//! Errors and warnings from anywhere in an output, each once, with the lines that explain them.

use foldhash::HashMap;

use super::output::{is_indented, opening};
use super::sheet::{Ranks, Sheet};
use crate::text::counted;
use crate::text::trouble::{self, Trouble};

/// Bounds memory on a huge output.
pub const MOST_FORMS: usize = 2000;
/// Lines that agree in this many letters are alike.
const FORM_LETTERS: usize = 120;
/// A warning ranks this much worse than an error in its place would.
const WARNING_PENALTY: usize = 20;
/// So many indented lines after an error are offered with it, such as the top of a stack trace.
const CONTEXT_LINES: usize = 3;
/// The ranks of those lines, counted from the rank of their error.
const CONTEXT_RANKS: Ranks = Ranks { first: 16, step: 6 };

/// Offers the troubles of `text` from `best_rank` on. Returns the number of error lines.
pub fn put(sheet: &mut Sheet, text: &str, best_rank: usize) -> usize {
    put_except(sheet, text, best_rank, |_| false)
}

/// As [`put`], without the lines that the caller offers itself.
pub fn put_except(
    sheet: &mut Sheet,
    text: &str,
    best_rank: usize,
    is_excepted: fn(&str) -> bool,
) -> usize {
    let groups = groups(text, is_excepted);
    let ranks = Ranks {
        first: best_rank,
        step: 2,
    };
    let mut by_place = HashMap::default();
    for (nth, group) in groups.iter().enumerate() {
        let penalty = if group.is_error() { 0 } else { WARNING_PENALTY };
        by_place.insert(group.place, (group, ranks.nth(nth) + penalty));
    }
    let mut lines = text.lines().enumerate().peekable();
    while let Some((place, line)) = lines.next() {
        let Some(&(group, rank)) = by_place.get(&place) else {
            continue;
        };
        sheet.put(place, rank, line);
        if group.count > 1 {
            sheet.note(place, repeats(group.count));
        }
        if !group.is_error() && !line.starts_with("Traceback") {
            continue;
        }
        for nth in 0..CONTEXT_LINES {
            let context =
                lines.next_if(|(place, line)| is_indented(line) && !by_place.contains_key(place));
            if let Some((place, line)) = context {
                sheet.put(place, rank + CONTEXT_RANKS.nth(nth), line);
            }
        }
    }
    let errors = groups.iter().filter(|group| group.is_error());
    errors.map(|group| group.count).sum()
}

/// A line without the words that hold digits, such as times and ids. A form only groups lines; the
/// line that is shown for a group is a real one.
pub fn form(line: &str) -> String {
    let words = opening(line)
        .split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.bytes().any(|byte| byte.is_ascii_digit()));
    words.flat_map(str::chars).take(FORM_LETTERS).collect()
}

/// The note under the first of `count` lines of one form.
pub fn repeats(count: usize) -> String {
    format!("{} like it", counted(count - 1, "more line"))
}

/// The lines of one form.
struct Group {
    /// The place of the first line.
    place: usize,
    count: usize,
    trouble: Trouble,
}

impl Group {
    fn is_error(&self) -> bool {
        self.trouble == Trouble::Error
    }
}

/// Errors and then warnings, each in the order in which they first appear.
fn groups(text: &str, is_excepted: fn(&str) -> bool) -> Vec<Group> {
    let mut by_form: HashMap<String, Group> = HashMap::default();
    for (place, line) in text.lines().map(opening).enumerate() {
        if let Some(trouble) = trouble::of(line)
            && !is_excepted(line)
        {
            let form = form(line);
            if let Some(group) = by_form.get_mut(&form) {
                group.count += 1;
            } else if by_form.len() < MOST_FORMS {
                by_form.insert(
                    form,
                    Group {
                        place,
                        count: 1,
                        trouble,
                    },
                );
            }
        }
    }
    let mut groups: Vec<Group> = by_form.into_values().collect();
    groups.sort_by_key(|group| (group.trouble, group.place));
    groups
}
